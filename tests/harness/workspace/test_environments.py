"""Environments: what `setup` sees, what is preserved from it, and when it runs again."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness.runner.driver import AttemptRequest, run_attempts
from harness.storage.reasons import Termination
from harness.storage.tasks import read_tasks
from harness.workspace.environments import PreparationError
from harness.workspace.factory import WorkspaceFactory
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder, create_trial

pytestmark = pytest.mark.slow


class EchoProxyHandler(BaseHTTPRequestHandler):
    """Responds with the requested URL, and forwards nothing."""

    def do_GET(self):
        self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\nproxied {self.path}".encode())


@pytest.fixture
def repo(tmp_path):
    return create_sample_repo(tmp_path / "repo")


@pytest.fixture
def index_url_with_password(isolated_network_settings, monkeypatch):
    """Set PIP_INDEX_URL. The tests only print it."""
    monkeypatch.setenv("PIP_INDEX_URL", "https://user:index-password@index.example/simple")


def test_environment_is_shared_until_dependency_file_changes(tmp_path):
    repo = create_sample_repo(tmp_path / "repo", older_count=2, files={"requirements.txt": "old\n"})
    repo.commit("Upgrade", {"requirements.txt": "new\n"}, days_ago=10)
    repo.add_feature(3)
    setup = "{ cat requirements.txt; echo $BAKEOFF_AS_OF; } > /env/inputs"
    trial = TrialBuilder.from_repo(tmp_path / "trial", repo, {"setup": setup}).mine_tasks().open_trial()

    first, second, third = [
        WorkspaceFactory.from_trial(trial).get_or_build_environment(task) for task in read_tasks(trial.ledger).values()
    ]

    assert first == second
    assert (second.env_layer / "inputs").read_text().startswith("old\n2025-05-27")
    assert (third.env_layer / "inputs").read_text().startswith("new\n2026-06-21")


def test_snapshot_of_untagged_repository_has_no_tags(tmp_path, repo, run_in_fork):
    trial = create_trial(tmp_path / "trial", repo)

    assert run_in_fork(trial, "git tag") == ""


def test_setup_sees_past_tags_and_preserves_version_file(tmp_path, repo, run_in_fork):
    repo.run_git("tag", "v1.2")
    trial = create_trial(tmp_path / "trial", repo, {"setup": "git describe --tags > src/_version.py"})

    assert run_in_fork(trial, "cat src/_version.py") == "v1.2\n"


def test_setup_changes_are_excluded_from_agent_diff(tmp_path):
    repo = create_sample_repo(tmp_path / "repo", older_count=1)
    setup = "echo '# set up' >> src/base.sh; mkdir node_modules; touch node_modules/a"
    trial = TrialBuilder.from_repo(tmp_path / "trial", repo, {"setup": setup}).mine_tasks().open_trial()
    [task] = read_tasks(trial.ledger).values()

    [attempt] = run_attempts(trial, [AttemptRequest(task, "theirs", 1)], purpose="run").attempts

    assert attempt.outcome == "resolved"
    assert trial.blobs.get_text(attempt.capture.diff).count("diff --git") == 1


def test_setup_is_retried_without_release_cutoff_after_failure(tmp_path, repo, run_in_fork):
    setup = '[ -z "$BAKEOFF_AS_OF" ] && echo retried > /env/result'
    trial = create_trial(tmp_path / "trial", repo, {"setup": setup})

    assert run_in_fork(trial, "cat /env/result") == "retried\n"


def test_setup_is_not_retried_after_timeout(tmp_path, repo, run_in_fork):
    settings = {"setup": '[ -z "$BAKEOFF_AS_OF" ] || sleep 30', "setup_timeout": "500ms"}
    trial = create_trial(tmp_path / "trial", repo, settings)

    with pytest.raises(PreparationError) as raised:
        run_in_fork(trial, "true")

    assert raised.value.step == "setup"
    assert raised.value.stopped_by == Termination.TIMEOUT


@pytest.mark.usefixtures("isolated_network_settings")
def test_proxy_is_visible_only_to_setup(tmp_path, repo, run_in_fork, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), EchoProxyHandler) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        address = f"127.0.0.1:{proxy.server_port}"
        monkeypatch.setenv("http_proxy", f"http://user:proxy-password@{address}")
        script = f"from urllib.request import urlopen; print(urlopen('http://{address}/index').read().decode())"
        trial = create_trial(tmp_path / "trial", repo, {"setup": f'python3 -c "{script}" > /env/response'})

        output = run_in_fork(trial, "cat /env/response; env")

    assert output.startswith(f"proxied http://{address}/index\n")
    assert "proxy-password" not in output


@pytest.mark.usefixtures("index_url_with_password")
def test_environment_with_credential_is_rejected(tmp_path, repo, run_in_fork):
    trial = create_trial(tmp_path / "trial", repo, {"setup": "echo $PIP_INDEX_URL > /env/pip.conf"})

    with pytest.raises(PreparationError) as raised:
        run_in_fork(trial, "true")

    assert raised.value.code == "preparation_failed"
    assert "/env/pip.conf" in raised.value.cause


@pytest.mark.usefixtures("index_url_with_password")
def test_setup_log_redacts_credential(tmp_path, repo, run_in_fork):
    trial = create_trial(tmp_path / "trial", repo, {"setup": "echo $PIP_INDEX_URL; false"})

    with pytest.raises(PreparationError) as raised:
        run_in_fork(trial, "true")

    assert "user:[secret]@index.example" in raised.value.cause
    assert "index-password" not in raised.value.log
