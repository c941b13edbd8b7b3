"""`doctor`."""

import http.server
import os
import socket
import threading

import pytest

from harness.runner.diagnostics import run_network_checks
from harness.workspace.network_settings import NETWORK_VARIABLE_PATTERN
from tests.support.cli import run_bakeoff_json
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder


@pytest.mark.slow
def test_doctor_passes_without_a_trial(tmp_path):
    assert run_bakeoff_json(tmp_path, "doctor")["ok"]


@pytest.mark.slow
def test_doctor_gives_a_fix_for_each_failure(tmp_path):
    submodule = create_sample_repo(tmp_path / "inner")
    repo = create_sample_repo(tmp_path / "repo")
    repo.run_git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},inner")
    (repo.directory / ".gitmodules").write_text(f'[submodule "inner"]\npath = inner\nurl = {submodule.directory}\n')
    repo.run_git("add", ".gitmodules")
    repo.run_git("commit", "-qm", "Add a submodule")
    agents = {"ours": {"side": "incumbent", "command": "true", "mounts": ["missing"]}}
    builder = TrialBuilder.from_repo(tmp_path / "trial", repo, {"build": "echo no compiler; false"}, agents=agents)

    checks = builder.run_command_json("doctor", expected_exit_code=1)["checks"]

    failures = {check["name"]: check for check in checks if not check["ok"]}
    assert list(failures) == ["sample: submodules and LFS", "sample: setup and build", "agent ours"]
    assert "no compiler" in failures["sample: setup and build"]["detail"]
    assert all(check["fix"] for check in failures.values())


def test_network_checks_try_the_configured_indexes_and_certificates(tmp_path, monkeypatch):
    for name in filter(NETWORK_VARIABLE_PATTERN.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    certificate_path = str(tmp_path / "missing.pem")
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)

    with server, socket.socket() as refusing_socket:
        threading.Thread(target=server.handle_request, daemon=True).start()
        refusing_socket.bind(("127.0.0.1", 0))
        reachable_url = f"http://127.0.0.1:{server.server_port}/simple"
        unreachable_url = f"http://127.0.0.1:{refusing_socket.getsockname()[1]}/simple"
        monkeypatch.setenv("PIP_INDEX_URL", reachable_url.replace("//", "//lead:index-password@"))
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", unreachable_url)
        monkeypatch.setenv("PIP_CERT", certificate_path)
        results = {check.detail.partition(": ")[0]: check.ok for check in run_network_checks()}

    assert results == {certificate_path: False, reachable_url: True, unreachable_url: False}
