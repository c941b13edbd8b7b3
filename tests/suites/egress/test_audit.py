"""The audit of files for confidential tasks, and the receipts of what was sent."""

import base64
import json

import pytest

from harness.errors import InvalidInputError
from harness.gateway.transcript import ModelCall, Transcript, TranscriptPart
from harness.storage.attempts import AttemptCaptured, AttemptStarted, AttemptUsage
from harness.storage.egress import Egress
from harness.storage.tasks import read_tasks, read_tasks_in_split
from harness.trial import Trial
from suites.egress.audit import EgressAuditResult, audit_paths
from suites.egress.receipts import group_tasks_by_recipient, list_egress_receipts
from suites.egress.recipients import record_declared_egress
from suites.tasks.exposure import compute_exposures
from tests.support.repos import create_sample_repo
from tests.support.tasks import ZERO_DIGEST, record_feature_tasks
from tests.support.trials import TrialBuilder

SHARED_LINE = "helper_that_every_test_of_this_repository_calls --with-the-usual-options\n"
SHORT_LINE = "set_log_level_to_warning_now\n"
TEST_LINES = [f"check_that_invoice_number_{index}_rounds_half_to_even_in_every_currency\n" for index in range(5)]
SOLUTION_LINES = [
    f"round_invoice_{index} even --every-currency --as-the-tax-office-of-the-region-{index}-requires\n"
    for index in range(5)
]


@pytest.fixture(scope="module")
def template_builder(tmp_path_factory) -> TrialBuilder:
    """Task 0 is dev, 1 to 3 are held out, and 4 is fresh. Each appends `SHARED_LINE` and its own line to one test."""
    directory = tmp_path_factory.mktemp("audit")
    repo = create_sample_repo(directory / "repo")
    extra_line_by_index = {2: SHORT_LINE, 3: TEST_LINES[1]}
    test_script = ""
    for index, test_line in enumerate(TEST_LINES):
        test_script += SHARED_LINE + test_line + extra_line_by_index.get(index, "")
        files = {"tests/test_all.sh": test_script, f"src/{index}.sh": SOLUTION_LINES[index]}
        repo.commit(f"Round {index}", files, days_ago=100 - 12 * index)

    builder = TrialBuilder.from_repo(directory / "trial", repo, suite={"dev": 1})
    record_feature_tasks(builder.open_trial(), repo)
    return builder.split_tasks()


@pytest.fixture
def builder(template_builder: TrialBuilder, tmp_path) -> TrialBuilder:
    return template_builder.copy_to(tmp_path / "trial")


@pytest.fixture
def trial(builder: TrialBuilder) -> Trial:
    return builder.open_trial()


@pytest.fixture
def task_ids(trial: Trial) -> list[str]:
    return list(read_tasks(trial.ledger))


@pytest.fixture
def leaking_log_path(tmp_path):
    """A log whose second line holds the test of task 4."""
    path = tmp_path / "proxy.log"
    path.write_text(f"GET /\n{json.dumps({'body': SHARED_LINE + TEST_LINES[4]})}\n")
    return path


def audit_text(trial: Trial, text: str) -> EgressAuditResult:
    """Audit a file named proxy.log that holds `text`."""
    path = trial.directory.with_name("proxy.log")
    path.write_text(text)
    return audit_paths(trial, [path])


def get_task_ids(findings) -> list[str]:
    return [finding.task_id for finding in findings]


def find_exposed_task_ids(trial: Trial, side="challenger") -> set[str]:
    return set(compute_exposures(trial.ledger, agent="x", recipient="theirs", side=side, configuration=""))


def encode_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def record_attempt_with_model_call(trial: Trial, task_id: str, prompt: str) -> None:
    """Record an attempt of the agent `theirs` that sent `prompt` through the gateway."""
    call = ModelCall(
        api="",
        path="",
        model=None,
        status=None,
        tokens=None,
        cost=None,
        at=0,
        seconds=0,
        bytes_sent=0,
        bytes_received=0,
        answered_by=(),
        faults=(),
        parts=[TranscriptPart.from_text("user", prompt)],
    )
    usage = AttemptUsage(transcript=trial.blobs.put(Transcript(events=[call]).model_dump_json()))
    sender = {"agent": "theirs", "configuration": "a"}
    output_blobs = dict.fromkeys(("diff", "stdout", "stderr"), ZERO_DIGEST)
    trial.ledger.append(
        AttemptStarted(
            attempt="a", task=task_id, run=1, conditions="", purpose="run", split=None, simulated=True, **sender
        ),
        Egress(tasks=[task_id], recipient="theirs", route="model_api", parts=("statement", "snapshot"), **sender),
        AttemptCaptured(attempt="a", exit_code=0, stopped_by=None, seconds=1, usage=usage, **output_blobs),
    )


def test_audit_command_records_nothing_in_dry_run(builder, trial, task_ids, leaking_log_path):
    result = builder.run_command(
        "egress", "audit", leaking_log_path, "--dry-run", expected_exit_code=1, in_process=True
    )

    assert task_ids[4] in result.stdout
    assert "Nothing was recorded" in result.stdout
    assert find_exposed_task_ids(trial) == set()


def test_audit_command_records_leak_once_and_exposes_task(builder, trial, task_ids, leaking_log_path):
    for paths in ([leaking_log_path], [leaking_log_path], []):
        result = builder.run_command_json("egress", "audit", *paths, expected_exit_code=1, in_process=True)
        [leak] = result["leaks"]
        assert leak["task"] == task_ids[4]
        assert leak["where"] == f"{leaking_log_path}:2"

    assert result["recipients"] == {"(unknown)": {"dev": [], "held_out": [], "fresh": [task_ids[4]]}}
    assert find_exposed_task_ids(trial) == {task_ids[4]}
    assert find_exposed_task_ids(trial, "incumbent") == set()


def test_audit_command_exits_3_for_unreadable_file(builder, tmp_path):
    path = tmp_path / "logs.7z"
    path.write_bytes(b"7z\xbc\xaf\x27\x1c")

    result = builder.run_command("egress", "audit", path, expected_exit_code=3, in_process=True)

    assert "logs.7z" in result.stdout
    assert "unpack it first" in result.stdout


@pytest.mark.slow
def test_audit_command_lowers_label_after_leak(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=3, held_out={"runs_per_task": 1})
    builder.mine_tasks().split_tasks().register()
    run_arguments = ("run", "--agent", "ours", "--agent", "theirs", "--split", "held_out")
    assert builder.run_command_json(*run_arguments, in_process=True)["label"] == "CAPABILITY"

    leaked_task = read_tasks_in_split(builder.open_trial().ledger, "held_out")[0]
    (tmp_path / "tuning.md").write_text(f"Special case for {leaked_task.id}")
    builder.run_command("egress", "audit", tmp_path / "tuning.md", expected_exit_code=1, in_process=True)

    assert builder.run_command_json(*run_arguments, in_process=True)["label"] == "EXPLORATORY"


def test_audit_paths_reports_log_line_of_base64_leak(trial, task_ids):
    body = encode_base64(SHARED_LINE + TEST_LINES[4])

    [leak] = audit_text(trial, f"GET /\nPOST /\n{json.dumps({'body': body})}\n").leaks

    assert leak.task_id == task_ids[4]
    assert leak.location_with_line.endswith("/proxy.log!base64:3")


def test_audit_paths_attributes_line_to_first_task_that_added_it(trial, task_ids):
    assert get_task_ids(audit_text(trial, TEST_LINES[1]).leaks) == [task_ids[1]]


def test_audit_paths_does_not_count_dev_text_or_short_line_as_leak(trial, task_ids):
    result = audit_text(trial, f"{SHARED_LINE}{TEST_LINES[0]}{task_ids[0]}\n{SHORT_LINE}")
    assert result.leaks == []
    assert get_task_ids(result.inconclusive_findings) == [task_ids[2]]


def test_audit_paths_finds_task_id_and_reference_patch(trial, task_ids):
    leaks = audit_text(trial, f"/tasks/{task_ids[2]}/run\n{SOLUTION_LINES[3]}").leaks
    assert get_task_ids(leaks) == task_ids[2:4]
    assert [leak.parts for leak in leaks] == [("id",), ("solution",)]
    assert [leak.line_number for leak in leaks] == [1, 2]


def test_audit_paths_finds_task_id_in_file_name(trial, task_ids, tmp_path):
    (tmp_path / "harness/hints").mkdir(parents=True)
    (tmp_path / f"harness/hints/{task_ids[1]}.md").touch()
    assert get_task_ids(audit_paths(trial, [tmp_path / "harness"]).leaks) == [task_ids[1]]


@pytest.mark.parametrize("prompt", [TEST_LINES[1], encode_base64(TEST_LINES[1])], ids=["text", "base64"])
def test_audit_paths_separates_gateway_traffic_from_leaks(trial, task_ids, prompt):
    record_attempt_with_model_call(trial, task_ids[3], prompt)

    result = audit_text(trial, f"{prompt} {TEST_LINES[2]}{TEST_LINES[3]}")

    assert get_task_ids(result.gateway_findings) == [task_ids[1]]
    assert get_task_ids(result.leaks) == task_ids[2:4]


def test_audit_paths_attributes_only_accessible_text_to_truncated_transcript(trial, task_ids):
    record_attempt_with_model_call(trial, task_ids[3], "x" * 30_000)
    assert get_task_ids(audit_text(trial, "".join(TEST_LINES)).leaks) == task_ids[3:5]


def test_audit_paths_rejects_directories_that_store_tasks(builder, trial):
    for path in (trial.directory, trial.state_directory / "blobs", builder.repo.directory):
        with pytest.raises(InvalidInputError) as raised:
            audit_paths(trial, [path])
        assert raised.value.code == "audit_path_overlaps_trial"


def test_audit_paths_rejects_missing_path(trial, tmp_path):
    with pytest.raises(InvalidInputError) as raised:
        audit_paths(trial, [tmp_path / "missing"])
    assert raised.value.code == "file_not_found"


def test_audit_paths_rejects_trial_without_tasks(template_builder, tmp_path):
    trial = TrialBuilder.from_repo(tmp_path / "trial", template_builder.repo).open_trial()
    with pytest.raises(InvalidInputError) as raised:
        audit_text(trial, "anything")
    assert raised.value.code == "no_tasks"


def test_record_command_lists_recipients_for_misspelt_name(builder, task_ids):
    arguments = ("egress", "record", "--to", "thiers", "--task", task_ids[2])
    error = builder.run_command_json(*arguments, expected_exit_code=2, in_process=True)
    assert error["code"] == "recipient_not_found"
    assert "theirs" in error["next"]


def test_declared_snapshot_exposes_ancestor_tasks(builder, trial, task_ids):
    arguments = ("egress", "record", "--to", "Theirs", "--task", task_ids[2], "--part", "statement, snapshot")
    builder.run_command(*arguments, in_process=True)
    record_declared_egress(trial, "ours", (), "Held-Out", ["statement"], "")

    receipts = list_egress_receipts(trial.ledger)

    assert group_tasks_by_recipient(receipts) == {
        "ours": {"dev": [], "held_out": task_ids[1:4], "fresh": []},
        "theirs": {"dev": task_ids[:1], "held_out": task_ids[1:3], "fresh": []},
    }
    ancestor_receipt, declared_receipt = receipts[-2:]
    assert ancestor_receipt.parts == ("oracle", "solution")
    assert ancestor_receipt.times == 0
    assert declared_receipt.parts == ("statement", "snapshot")
    assert declared_receipt.times == 1
    assert find_exposed_task_ids(trial) == set(task_ids[:3])
