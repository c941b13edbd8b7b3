"""Tests of the proof that `init` runs in real forks, for an ecosystem of shell scripts."""

import json
import shlex

import pytest

from harness.agents.spending import compute_captured_cost
from harness.runner.egress import record_sent_snapshots
from harness.storage.egress import SnapshotSent
from harness.storage.exposure_record import read_disclosures
from harness.storage.tasks import read_tasks
from harness.trial import Trial
from harness.utils.cache import get_cache_directory
from suites.egress.inheritance import inherit_exposure
from suites.mining.miner import mine_tasks
from suites.scaffold.ecosystem import Ecosystem
from suites.tasks.exposure import compute_exposures
from tests.support.cli import run_bakeoff, run_bakeoff_json
from tests.support.model_server import ModelReply, ModelServer
from tests.support.repos import TEST_COMMAND, create_sample_repo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

WORKFLOW = "jobs: {test: {steps: [{run: mkdir data}, {run: sh run_tests.sh report.xml}]}}"
LOCKED_INSTALLER = {"name": "lock", "when": {"Gemfile.lock": ""}, "setup": "cp Gemfile.lock /env"}
BROKEN_INSTALLER = {"name": "broken", "setup": "echo No such package >&2; exit 1"}
PLAIN_INSTALLER = {"name": "plain", "setup": "touch /env/installed"}
CURATOR_SCRIPT = """
import json, os
from urllib.request import Request, urlopen
env = os.environ
messages = [{"role": "user", "content": open(env["BAKEOFF_CURATION_INPUT"] + "/failures.md").read()}]
body = json.dumps({"model": env["BAKEOFF_MODEL"], "messages": messages}).encode()
reply = json.load(urlopen(Request(env["BAKEOFF_API_URL"] + "/chat/completions", body)))
open(env["BAKEOFF_CURATION_ANSWER"], "w").write(reply["choices"][0]["message"]["content"])
"""


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    """Feature 1 precedes the lock file, and feature 2 follows it. One test needs the directory that CI creates."""
    files = {".github/workflows/ci.yml": WORKFLOW, "tests/test_data.sh": "[ -d data ]\n"}
    repo = create_sample_repo(tmp_path_factory.mktemp("proof") / "repo", older_count=1, files=files)
    repo.commit("Lock the dependencies", {"Gemfile.lock": "locked"})
    repo.add_feature(2)
    return repo


@pytest.fixture
def set_installers(monkeypatch):
    def replace_ecosystems(*installers):
        ecosystem = Ecosystem(
            marker_files=["run_tests.sh"],
            source_files=["*.sh"],
            installers=installers,
            runners=[{"evidence": "sh run_tests.sh", "run": TEST_COMMAND}],
            test_paths=["tests/"],
        )
        monkeypatch.setattr("suites.scaffold.detection.load_ecosystems", lambda: [ecosystem])

    return replace_ecosystems


def run_init(trial_directory, repo, *options) -> dict:
    return run_bakeoff_json(trial_directory, "init", repo.directory, *options, in_process=True)["proofs"]["repo"]


def list_environments() -> set[str]:
    return {path.name for path in (get_cache_directory() / "environments").iterdir() if path.is_dir()}


def list_exposed_task_ids(trial) -> list[str]:
    return list(
        compute_exposures(trial.ledger, agent="theirs", recipient="vendor", side="challenger", configuration="")
    )


def test_init_writes_proved_commands_whose_environments_mining_reuses(tmp_path, repo, set_installers):
    set_installers(LOCKED_INSTALLER, PLAIN_INSTALLER)
    (tmp_path / "protocol.yaml").write_text("suite: {repeats: 1}\n")

    proof = run_init(tmp_path, repo)

    settings = Trial(tmp_path).protocol.repositories["repo"]
    assert settings.setup == "if test -e Gemfile.lock; then cp Gemfile.lock /env; else touch /env/installed; fi"
    assert settings.build == "mkdir -p data"
    assert {key: proof["check"][key] for key in ("tests", "passed")} == {"tests": 3, "passed": 3}
    assert [check["failed_step"] for check in proof["other_commits"]] == [None]
    environments = list_environments()
    assert len(mine_tasks(Trial(tmp_path)).tasks) == 2
    assert list_environments() == environments


def test_init_writes_best_guess_and_shows_each_error(tmp_path, repo, set_installers):
    set_installers(BROKEN_INSTALLER, {"name": "other", "setup": "echo No compiler >&2; exit 1"})

    output = run_bakeoff(tmp_path, "init", repo.directory, in_process=True).stdout

    assert output.index("- broken") < output.index("\n    No such package") < output.index("- other")
    assert "\n    No compiler" in output
    assert Trial(tmp_path).protocol.repositories["repo"].setup == BROKEN_INSTALLER["setup"]


def test_init_replaces_edited_commands_only_if_they_fail(tmp_path, repo, set_installers):
    set_installers(PLAIN_INSTALLER)
    path = tmp_path / "protocol.yaml"
    entry = f"repositories:\n  repo:\n    source: {repo.directory}\n    env: {{OWN: value}}  # Keep it.\n"
    path.write_text(f"{entry}    test: {TEST_COMMAND} # Ours.\n")
    assert run_init(tmp_path, repo)["proved"]
    assert path.read_text() == f"{entry}    test: {TEST_COMMAND} # Ours.\n"

    path.write_text(f"{entry}    test: no-such-runner\n")
    assert run_init(tmp_path, repo)["proved"]
    assert "    env: {OWN: value}  # Keep it.\n    # test: no-such-runner\n" in path.read_text()
    assert Trial(tmp_path).protocol.repositories["repo"].test == TEST_COMMAND


def test_init_counts_tests_that_whole_suite_omits(tmp_path, repo):
    report = "echo \"<testsuite><testcase classname='${1:-other}' name='a'/></testsuite>\" > {junit}"
    TrialBuilder.from_repo(tmp_path, repo, {"test": f"set -- {{tests}}; {report}"}).write_protocol()

    (proof,) = run_bakeoff_json(tmp_path, "init", repo.directory, in_process=True)["proofs"].values()

    assert proof["check"]["omitted_from_whole_suite"] == 1


def test_curator_repair_is_proved_and_exposes_tasks_that_are_mined_later(tmp_path, repo, set_installers):
    set_installers(BROKEN_INSTALLER)
    answers = iter([{"test": "echo Wrong runner"}, {"test": TEST_COMMAND}])
    with ModelServer(lambda request: ModelReply(json.dumps(next(answers))), None) as server:
        curator = {
            "command": f"python3 -I -S -c {shlex.quote(CURATOR_SCRIPT)}",
            "model": "curator-1",
            "api": {"kind": "openai", "url": server.url},
            "recipient": "vendor",
            "simulated": True,
        }
        builder = TrialBuilder.from_repo(tmp_path, repo, {"test": "false"}, curator=curator, suite={"repeats": 1})
        builder.update_protocol(spending={"prices": {"curator-1": {"input": 1000, "output": 1000}}})
        builder.update_agent("theirs", recipient="vendor")
        (name,) = builder.open_trial().protocol.repositories

        refused_proof = builder.run_command_json("init", repo.directory, in_process=True)["proofs"][name]
        assert refused_proof["curator"]["errors"]
        assert server.calls == []
        output = builder.run_command("init", repo.directory, "--anyway", in_process=True).stdout

    trial = builder.open_trial()
    assert "SIMULATED. Runs of the curator: 2." in output
    assert "Wrong runner\n(exit code 0)" in server.calls[1].body["messages"][0]["content"]
    assert trial.protocol.repositories[name].test == TEST_COMMAND
    assert compute_captured_cost(trial.ledger) > 0
    assert read_disclosures() == []

    older_task, _ = sorted(mine_tasks(trial).tasks, key=lambda task: task.date)
    inherit_exposure(trial)
    assert list_exposed_task_ids(trial) == [older_task.id]


def test_sent_snapshot_exposes_tasks_of_another_trial(tmp_path, repo):
    first_trial = TrialBuilder.from_repo(tmp_path / "first", repo).open_trial()
    commit = repo.run_git("rev-parse", "HEAD")
    record = SnapshotSent(repository="sample", commit=commit, recipient="vendor", configuration="a", hosts=())
    builder = TrialBuilder.from_repo(tmp_path / "second", repo).update_agent("theirs", recipient="vendor")
    task_ids = list(read_tasks(builder.add_synthetic_tasks(fresh_count=1).open_trial().ledger))
    second_trial = builder.update_tasks(task_ids, commit=repo.run_git("rev-parse", "HEAD~2")).open_trial()

    record_sent_snapshots(first_trial, [record], is_simulated=False)
    inherit_exposure(second_trial)

    assert list_exposed_task_ids(second_trial) == task_ids
