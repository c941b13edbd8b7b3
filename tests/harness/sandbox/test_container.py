"""Behaviour that is specific to the Podman and Docker backend."""

import shutil

import pytest

from harness.sandbox.base import SandboxError
from harness.sandbox.container import backend
from harness.sandbox.container.backend import ContainerSandbox
from harness.sandbox.container.fork import ContainerFork
from harness.sandbox.host_root import build_host_root
from tests.support.engines import build_single_layer_spec, isolate_container_engine
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow


def test_unavailable_engine_fails_before_any_work_and_doctor_gives_next_step(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, sandbox={"backend": "docker"})
    env = {"DOCKER_HOST": f"unix://{tmp_path}/missing", "DOCKER_CONFIG": str(tmp_path)}
    expected_code = "container_engine_failed" if shutil.which("docker") else "container_engine_not_installed"

    error = builder.run_command_json("suite", "mine", expected_exit_code=3, env=env)

    assert error["code"] == expected_code
    assert not builder.open_trial().ledger.read_lines()

    checks = builder.run_command_json("doctor", expected_exit_code=1, env=env)["checks"]
    [sandbox_check] = [check for check in checks if check["name"] == "sandbox"]

    assert sandbox_check["fix"] == error["next"]


def test_container_sandbox_uses_overlays_and_removes_only_orphaned_containers(tmp_path):
    spec = build_single_layer_spec(tmp_path)
    with isolate_container_engine("podman"):
        sandbox = ContainerSandbox("podman")
        with sandbox.create_fork(spec) as fork:
            assert not fork.is_full_copy

        runtime = sandbox.runtime
        live_container_name = f"{fork.directory.parent.name}-1"
        label_by_name = {
            "bakeoff-dead-1": runtime.container_label,
            live_container_name: runtime.container_label,
            "unrelated": "other=1",
        }
        image_name = runtime.get_or_import_empty_image(spec.root)
        for name, label in label_by_name.items():
            runtime.engine.run_checked_command("create", f"--name={name}", f"--label={label}", image_name, "true")

        ContainerSandbox("podman")
        remaining_names = runtime.engine.run_checked_command("ps", "--all", "--format={{.Names}}").split()

    assert set(remaining_names) == {live_container_name, "unrelated"}


def test_container_sandbox_rejects_engine_with_invisible_processes(monkeypatch):
    short_probe_script = backend.CONTAINER_PROBE_SCRIPT.replace("sleep 30", "sleep 0.6")
    monkeypatch.setattr(backend, "CONTAINER_PROBE_SCRIPT", short_probe_script)
    monkeypatch.setattr(ContainerFork, "find_procfs_path", lambda fork, init_pid: None)

    with isolate_container_engine("podman"), pytest.raises(SandboxError) as raised:
        ContainerSandbox("podman").require_available(build_host_root(set(), ()))

    assert raised.value.code == "containers_not_observable"
