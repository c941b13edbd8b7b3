"""Tests of `suite curate --write-tests`, with a script as the curator."""

import json
import shlex

import pytest

from gates.curation import run_curator
from harness.errors import InvalidInputError
from harness.oracles.base import TaskContents
from harness.storage.curation import CurationStep, CuratorRun
from harness.storage.tasks import MODEL_WRITTEN_TESTS_FLAG, read_tasks
from harness.workspace.factory import WorkspaceFactory
from suites.tasks.exposure import compute_exposures
from suites.tasks.rejections import RejectionReason
from suites.validation.admission import revalidate_test_task
from tests.support.model_server import ModelReply, ModelServer
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

PASSING_TEST_COMMAND = "echo true > tests/test_greeting.sh"
# It also applies the fix, deletes a test and edits the runner, none of which may reach the oracle.
FAILING_TEST_COMMAND = """
git apply "$BAKEOFF_CURATION_INPUT/reference.patch"; rm tests/test_base.sh; echo >> run_tests.sh
echo '[ "$(. src/greeting.sh)" = hello ]' > tests/test_greeting.sh
"""
MODEL_CALL_SCRIPT = """
import os, urllib.request
body = b'{"model": "curator-1", "messages": []}'
url = os.environ["BAKEOFF_API_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"})).read()
"""
VERDICTS = json.dumps({"verdicts": [{"tests": [1], "reason": "It is stated.", "entailed_by": "statement"}]})
TERMS = {"runs_in_our_sandbox": True, "non_interactive": True, "uploads_repository": False, "trains_on_code": False}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    """A repository whose only fresh fix that has behaviour is its last commit."""
    repo = create_sample_repo(tmp_path_factory.mktemp("untested") / "repo")
    repo.commit("Add an old greeting", {"src/greeting.sh": "echo hi\n"})
    repo.commit("Explain the base", {"src/base.sh": "# The base.\necho base\n"}, days_ago=9)
    repo.commit("Make the greeting print `hello` for each visitor", {"src/greeting.sh": "echo hello\n"}, days_ago=5)
    return repo


def build_curator(write_tests_command: str, **settings) -> dict:
    command = f"""case $BAKEOFF_CURATION_STEP in
      write_tests) {write_tests_command} ;;
      write) echo 'The greeting should print `hello` for each visitor.' > "$BAKEOFF_CURATION_ANSWER" ;;
      verify) echo {shlex.quote(VERDICTS)} > "$BAKEOFF_CURATION_ANSWER" ;;
    esac"""
    return {"command": command, "simulated": True, **settings}


def test_curator_corrects_test_that_does_not_fail_before_fix(tmp_path, repo):
    command = (
        f'if [ -f "$BAKEOFF_CURATION_INPUT/rejection.md" ]; then {FAILING_TEST_COMMAND} else {PASSING_TEST_COMMAND}; fi'
    )
    builder = TrialBuilder.from_repo(tmp_path, repo, curator=build_curator(command))
    trial = builder.open_trial()
    assert builder.run_command_json("status", in_process=True)["next"] == "bakeoff suite curate --write-tests"

    output = builder.run_command_json("suite", "curate", "--write-tests", in_process=True)

    [task] = read_tasks(trial.ledger).values()
    assert output["written_tests"] == {"tasks": [task.id], "rejected": [], "failed": []}
    assert output["simulated"]
    assert [run.step for run in trial.ledger.read_records(CuratorRun)] == [
        "write_tests",
        "write_tests",
        "write",
        "verify",
    ]
    assert MODEL_WRITTEN_TESTS_FLAG in task.flags
    assert task.check
    assert task.eligible
    assert trial.blobs.get_text(task.oracle_patch).count("diff --git") == 1
    contents = TaskContents.from_blobs(trial.blobs, task)
    assert revalidate_test_task(trial, WorkspaceFactory.from_trial(trial), contents) == task
    assert run_curator(trial, write_tests=True).usages == []


@pytest.mark.parametrize(
    ("command", "expected_reason"),
    [("true", RejectionReason.NO_TEST_CHANGE), ("echo false > tests/test_a.sh", RejectionReason.FAILS_AFTER_FIX)],
)
def test_fix_without_valid_test_is_rejected_once(tmp_path, repo, command, expected_reason):
    trial = TrialBuilder.from_repo(tmp_path, repo, curator=build_curator(command)).open_trial()

    result = run_curator(trial, write_tests=True)

    assert [rejection.reason for rejection in result.written_tests.rejections] == [expected_reason]
    assert not read_tasks(trial.ledger)
    assert run_curator(trial, write_tests=True).usages == []


def test_failed_curator_is_run_again(tmp_path, repo):
    trial = TrialBuilder.from_repo(tmp_path, repo, curator=build_curator("exit 1")).open_trial()

    for _ in range(2):
        assert list(run_curator(trial, write_tests=True).written_tests.failures) == [repo.run_git("rev-parse", "HEAD")]


def test_writing_tests_exposes_earlier_tasks_even_if_fix_is_rejected(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=1).mine_tasks()
    builder.repo.commit("Say hello", {"src/greeting.sh": "echo hello\n"}, days_ago=5)
    with ModelServer(lambda request: ModelReply()) as server:
        api = {"kind": "openai", "url": server.url, "providers": ["api.vendor.example"]}
        curator = build_curator(f"python3 -I -S -c {shlex.quote(MODEL_CALL_SCRIPT)}", model="curator-1", api=api)
        builder.update_protocol(curator=curator | {"terms": TERMS}, policy={"source_may_go_to": ["api.vendor.example"]})
        trial = builder.update_agent("theirs", model="vendor-1", recipient="vendor", api=api, terms=TERMS).open_trial()

        with pytest.raises(InvalidInputError) as raised:
            run_curator(trial, write_tests=True, commits=["HEAD"])
        assert raised.value.code == "curator_exposes_tasks"
        assert not server.calls

        run_curator(trial, write_tests=True, commits=["HEAD"], allow_exposure=True)

    assert [run.step for run in trial.ledger.read_records(CuratorRun)] == [CurationStep.WRITE_TESTS]
    exposures = compute_exposures(trial.ledger, agent="theirs", recipient="vendor", side="challenger", configuration="")
    assert exposures.keys() == read_tasks(trial.ledger).keys()
    assert len(exposures) == 1
