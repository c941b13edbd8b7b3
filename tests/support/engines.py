"""Sandbox backends, an isolated container engine, an unprivileged user and minimal root filesystems."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.backends import open_cluster_sandbox
from harness.sandbox.base import WORKSPACE_PATH, CommandResult, ForkSpec, Sandbox
from harness.sandbox.bubblewrap import BubblewrapSandbox
from harness.sandbox.container.backend import ContainerSandbox
from harness.sandbox.host_root import build_host_root

PROJECT_ROOT = Path(__file__).parents[2]
RUN_ALL_BACKEND_TESTS = bool(os.environ.get("BAKEOFF_TEST_EVERYTHING"))
"""Whether to run every conformance test on every backend, and not only the tests in which backends differ."""
UNPRIVILEGED_UID = 54321
_CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "{directory}/tmp"
lock_type = "file"
[network]
network_config_dir = "{directory}/networks"
"""
_STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "{directory}/root"
rootless_storage_path = "{directory}/root"
runroot = "{directory}/run"
[storage.options.overlay]
skip_mount_home = "true"
"""


def _configure_podman(directory):
    """Write a configuration that confines Podman's storage to `directory`, and return the variables that select it."""
    (directory / "containers.conf").write_text(_CONTAINERS_CONF.format(directory=directory))
    (directory / "storage.conf").write_text(_STORAGE_CONF.format(directory=directory))
    (directory / "config.json").write_text("{}")
    return {"CONTAINERS_CONF": f"{directory}/containers.conf", "CONTAINERS_STORAGE_CONF": f"{directory}/storage.conf"}


@contextmanager
def isolate_container_engine(name):
    """Hide the user's images and containers from Podman and Docker, and yield `name`.

    Docker needs a daemon, so it works only if BAKEOFF_TEST_DOCKER names one that is dedicated to tests.
    """
    directory = Path(subprocess.check_output(["mktemp", "-d"], text=True).strip())  # Podman needs a short path
    with pytest.MonkeyPatch.context() as patch:
        env = _configure_podman(directory)
        env["DOCKER_HOST"] = os.environ.get("BAKEOFF_TEST_DOCKER") or f"unix://{directory}/none"
        env["DOCKER_CONFIG"] = str(directory)
        for variable, value in env.items():
            patch.setenv(variable, value)
        try:
            yield name
        finally:
            subprocess.run(["rm", "-rf", directory], stderr=subprocess.DEVNULL)


def open_sandbox_backend(name) -> Sandbox:
    """Return the backend `name`: "ray", "podman", "docker", or one of bubblewrap's overlay modes."""
    if name == "ray":
        return open_cluster_sandbox(os.environ["BAKEOFF_TEST_RAY"], SandboxSettings())
    if name in ("podman", "docker"):
        return ContainerSandbox(name)
    return BubblewrapSandbox(name)


def build_single_layer_spec(layer) -> ForkSpec:
    """Return the spec of a fork on the host root, with default limits and the directory `layer` as its workspace."""
    return ForkSpec(build_host_root(set(), ()), {WORKSPACE_PATH: [layer]}, SandboxSettings())


def run_in_workspace(fork, command_line, timeout=60, env=None, supervisor=None) -> CommandResult:
    """Run `command_line` in `fork`, with /workspace as its working directory."""
    return fork.run_command(command_line, env=env or {}, cwd=WORKSPACE_PATH, timeout=timeout, supervisor=supervisor)


def wrap_as_unprivileged_user(command, home):
    """Chown `home` to UNPRIVILEGED_UID, and return an argv that runs `command` as that user.

    The interpreter and the project are bind-mounted if one of their parent directories is not world-searchable.
    """
    os.chown(home, UNPRIVILEGED_UID, UNPRIVILEGED_UID)
    required_paths = [Path(sys.base_prefix).resolve(), Path(sys.base_prefix), Path(sys.prefix), PROJECT_ROOT, home]
    parents = {parent for path in required_paths for parent in path.parents}
    inaccessible_parents = {parent for parent in parents if not parent.stat().st_mode & 0o001}

    mounts = []
    for parent in sorted(inaccessible_parents):
        mounts += ["--tmpfs", parent]
    for path in required_paths:
        if inaccessible_parents.intersection(path.parents):
            for parent in reversed(path.parents):
                mounts += ["--dir", parent]
            mounts += ["--bind", path, path]

    setpriv_command = [
        "setpriv",
        f"--reuid={UNPRIVILEGED_UID}",
        f"--regid={UNPRIVILEGED_UID}",
        "--clear-groups",
        "--inh-caps=-all",
    ]
    variables = [f"HOME={home}", f"TMPDIR={home}", f"BAKEOFF_CACHE={home}/cache", "PATH=/usr/bin:/bin:/usr/sbin"]
    bubblewrap_command = ["bwrap", "--dev-bind", "/", "/", *mounts, "--cap-add", "ALL"]
    return [*bubblewrap_command, *setpriv_command, "env", "-i", *variables, *command]


def create_busybox_root(directory, files=()):
    """Create a root filesystem of static BusyBox and `files` (path to text) in `directory`, and return it."""
    (directory / "bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", directory / "bin")
    for name in subprocess.check_output(["/bin/busybox", "--list"], text=True).split():
        if name != "busybox":
            (directory / "bin" / name).symlink_to("busybox")

    for path, text in dict(files).items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)
    return directory
