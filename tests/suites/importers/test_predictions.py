"""Grading of patches that were made outside bakeoff: single patches, and files of predictions."""

import json

import pytest

from harness.errors import InvalidInputError
from harness.git.changes import PatchError
from harness.runner.grading import PatchGrader
from harness.storage.attempts import read_attempts
from harness.storage.egress import Egress
from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from suites.importers.predictions import grade_predictions, read_predictions
from suites.tasks.exposure import compute_exposures
from tests.support.repos import create_sample_repo
from tests.support.tasks import record_feature_tasks, write_jsonl
from tests.support.trials import TrialBuilder

CRLF_CONTENTS = b"first=1\r\nvalue=wrong\r\nlast=3"
CRLF_PATCH = (
    b"--- a/src/dos.txt\n+++ b/src/dos.txt\n@@ -1,3 +1,3 @@\n"
    b" first=1\r\n-value=wrong\r\n+value=right\r\n last=3\n\\ No newline at end of file\n"
)
REFERENCE_PATCH = b"""\
diff --git a/src/lines.sh b/src/lines.sh
--- a/src/lines.sh
+++ b/src/lines.sh
@@ -1,3 +1,3 @@
 a=1
-b=wrong
+b=right
 c=3
"""


@pytest.fixture(scope="module")
def template_builder(tmp_path_factory) -> TrialBuilder:
    """Tasks 0 to 2 are dev, 3 is held out and 4 is fresh. `REFERENCE_PATCH` resolves 2, and `CRLF_PATCH` 3."""
    directory = tmp_path_factory.mktemp("predictions")
    initial_files = {"src/lines.sh": "a=1\nb=wrong\nc=3\n", "src/dos.txt": CRLF_CONTENTS}
    repo = create_sample_repo(directory / "repo", older_count=2, files=initial_files)
    lines_test = ". src/lines.sh; [ $b = right ]\n"
    repo.commit("Set b right", {"src/lines.sh": "a=1\nb=right\nc=3\n", "tests/test_b.sh": lines_test})
    crlf_test = '[ "$(cat src/dos.txt)" = "$(printf \'first=1\\r\\nvalue=right\\r\\nlast=3\')" ]\n'
    crlf_files = {"src/dos.txt": CRLF_CONTENTS.replace(b"wrong", b"right"), "tests/test_dos.sh": crlf_test}
    repo.commit("Set the value", crlf_files)
    repo.add_feature(9, days_ago=3)

    builder = TrialBuilder.from_repo(directory / "trial", repo, suite={"dev": 3})
    trial = builder.open_trial()
    # `record_feature_tasks` reads diffs as text, which drops carriage returns.
    crlf_task = record_feature_tasks(trial, repo)[3].model_copy(update={"solution": trial.blobs.put(CRLF_PATCH)})
    return builder.add_records(crlf_task).split_tasks()


@pytest.fixture
def builder(template_builder: TrialBuilder, tmp_path) -> TrialBuilder:
    return template_builder.copy_to(tmp_path / "trial")


@pytest.fixture
def tasks(trial: Trial) -> list[Task]:
    return list(read_tasks(trial.ledger).values())


def build_prediction_row(trial: Trial, task: Task, model="external-model", **fields) -> dict:
    """Return a row that holds the task's reference patch, unless `fields` override it."""
    row = {"instance_id": task.id, "model_name_or_path": model, "model_patch": trial.blobs.get_text(task.solution)}
    return row | fields


@pytest.mark.parametrize(
    "patch",
    [
        pytest.param(REFERENCE_PATCH.rstrip(), id="no trailing newline"),
        pytest.param(b"\n" + REFERENCE_PATCH, id="blank first line"),
        pytest.param(REFERENCE_PATCH.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(b"\xef\xbb\xbf" + REFERENCE_PATCH, id="byte order mark"),
        pytest.param(REFERENCE_PATCH.split(b"\n", 1)[1], id="plain diff"),
        pytest.param(
            b"From 1234 Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Fix\n\n---\n" + REFERENCE_PATCH + b"-- \n2.39.5\n",
            id="format-patch",
        ),
    ],
)
def test_grade_patch_accepts_common_patch_formats(trial, tasks, patch):
    assert PatchGrader(trial).grade_patch(tasks[2], patch).outcome == "resolved"


@pytest.mark.slow
def test_grade_patch_preserves_crlf_file_without_trailing_newline(trial, tasks):
    assert PatchGrader(trial).grade_patch(tasks[3], CRLF_PATCH).outcome == "resolved"


@pytest.mark.parametrize(
    "patch",
    [
        pytest.param(REFERENCE_PATCH.replace(b" a=1", b" a=2"), id="needs fuzz"),
        pytest.param(REFERENCE_PATCH.replace(b"-b=wrong\n+b=right", b"-b=right\n+b=wrong"), id="reversed"),
        pytest.param(b"--- /dev/null\n+++ b/../outside\n@@ -0,0 +1 @@\n+x\n", id="outside the repository"),
        pytest.param(b"I could not solve it.", id="prose"),
    ],
)
def test_grade_patch_rejects_patch_that_does_not_apply(trial, tasks, patch):
    with pytest.raises(PatchError) as raised:
        PatchGrader(trial).grade_patch(tasks[2], patch)
    assert raised.value.code == "patch_does_not_apply"


@pytest.mark.slow
def test_grade_command_reads_stdin_and_records_nothing(builder, trial, tasks):
    head_hash = trial.ledger.read_head_hash()
    test_override = "--- /dev/null\n+++ b/tests/test_b.sh\n@@ -0,0 +1 @@\n+true\n"

    result = builder.run_command_json("grade", tasks[2].id, "-", stdin=REFERENCE_PATCH.decode() + test_override)

    assert result["outcome"] == "resolved"
    assert result["protected_paths_touched"] == ["tests/test_b.sh"]
    assert trial.ledger.read_head_hash() == head_hash


def test_grade_command_exits_1_and_names_failing_test(builder, trial, tasks, tmp_path):
    head_hash = trial.ledger.read_head_hash()
    patch_path = tmp_path / "wrong.patch"
    patch_path.write_bytes(REFERENCE_PATCH.replace(b"right", b"left"))

    result = builder.run_command("grade", tasks[2].id, patch_path, expected_exit_code=1, in_process=True)

    assert "tests::test_b.sh" in result.stdout
    assert trial.ledger.read_head_hash() == head_hash


def test_grade_command_rejects_missing_patch_file(builder, trial, tasks, tmp_path):
    head_hash = trial.ledger.read_head_hash()
    patch_path = tmp_path / "missing"

    error = builder.run_command_json("grade", tasks[2].id, patch_path, expected_exit_code=2, in_process=True)

    assert error["code"] == "file_not_readable"
    assert str(patch_path) in error["error"]
    assert trial.ledger.read_head_hash() == head_hash


@pytest.mark.slow
def test_grade_predictions_records_each_distinct_patch_once(builder, trial, tasks, tmp_path):
    rows = [
        build_prediction_row(trial, tasks[0]),
        build_prediction_row(trial, tasks[0]),
        build_prediction_row(trial, tasks[0], model_patch="not a patch"),
        build_prediction_row(trial, tasks[1], model_patch=None),
        build_prediction_row(trial, tasks[1], instance_id="another-1"),
    ]
    path = write_jsonl(tmp_path / "predictions.jsonl", rows)

    result = builder.run_command_json("grade", path, in_process=True)

    assert [(attempt["task"], attempt["run"], attempt["reason"]) for attempt in result["attempts"]] == [
        (tasks[0].id, 1, "resolved"),
        (tasks[0].id, 2, "does_not_apply"),
        (tasks[1].id, 1, "empty_diff"),
    ]
    assert result["unknown"] == ["another-1"]
    assert {attempt.start.purpose for attempt in read_attempts(trial.ledger).values()} == {"imported"}

    head_hash = trial.ledger.read_head_hash()
    grade_predictions(trial, read_predictions(trial, path).matched)
    assert trial.ledger.read_head_hash() == head_hash


@pytest.mark.slow
def test_grade_predictions_requires_allow_exposure_for_fresh_task(trial, tasks, tmp_path):
    path = write_jsonl(tmp_path / "predictions.jsonl", [build_prediction_row(trial, task) for task in tasks[3:]])
    predictions = read_predictions(trial, path, agent="theirs").matched
    head_hash = trial.ledger.read_head_hash()

    with pytest.raises(InvalidInputError) as raised:
        grade_predictions(trial, predictions)
    assert raised.value.code == "fresh_tasks_reserved"
    assert trial.ledger.read_head_hash() == head_hash

    grade_predictions(trial, predictions, allow_exposure=True)
    [egress] = trial.ledger.read_records(Egress)
    assert egress.recipient == "theirs"
    assert egress.tasks == (tasks[3].id, tasks[4].id)


@pytest.mark.parametrize("model", ["big-2", "Acme/big-2", "acme__big-2", "Vendor"])
def test_grade_predictions_records_egress_to_recipient_of_model(builder, tasks, tmp_path, model):
    trial = builder.update_agent("theirs", model="big-2", recipient="vendor").open_trial()
    path = write_jsonl(tmp_path / "predictions.jsonl", [build_prediction_row(trial, tasks[3], model, model_patch=None)])

    grade_predictions(trial, read_predictions(trial, path).matched)

    assert [egress.recipient for egress in trial.ledger.read_records(Egress)] == ["vendor"]


def test_grade_predictions_under_unknown_name_exposes_task_to_every_challenger(trial, tasks, tmp_path):
    row = build_prediction_row(trial, tasks[3], "unlisted", model_patch=None)
    grade_predictions(trial, read_predictions(trial, write_jsonl(tmp_path / "predictions.jsonl", [row])).matched)

    assert tasks[3].id in compute_exposures(trial.ledger, agent="a", recipient="a", side="challenger", configuration="")
    assert not compute_exposures(trial.ledger, agent="a", recipient="a", side="incumbent", configuration="")


def test_read_predictions_accepts_every_json_layout(trial, tasks, tmp_path):
    rows = [build_prediction_row(trial, task) for task in tasks[:2]]
    expected = read_predictions(trial, write_jsonl(tmp_path / "predictions.jsonl", rows))
    assert len(expected.matched) == 2

    fields_by_id = {}
    for row in rows:
        fields = dict(row)
        fields_by_id[fields.pop("instance_id")] = fields
    windows_json_lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))
    path = tmp_path / "predictions.json"
    for text in (json.dumps(rows, indent=2), json.dumps(fields_by_id), windows_json_lines):
        path.write_text(text)
        assert read_predictions(trial, path) == expected


@pytest.mark.parametrize(
    ("text", "expected_code", "expected_detail"),
    [
        ("", "no_rows", "predictions.json"),
        ('{"instance_id": "a"}', "invalid_row", "row 1, field `model_patch`"),
        ('\n{"model_patch": ""}', "invalid_row", "row 2, field `instance_id`"),
        (
            '[{"instance_id": "a", "model_patch": "", "model_name_or_path": ["m"]}]',
            "invalid_row",
            "row 1, field `model_name_or_path`",
        ),
        ('{"instance_id": "a", "model_patch": "", "model_name_or_path": "m"}', "no_rows_for_trial", "'a'"),
        ('{"instance_id": "a", "test_patch": ""}', "invalid_row", "suite import"),
        ('{"a": {"model_patch": "1"}, "a": {"model_patch": "2"}}', "duplicate_key", "'a'"),
        ("[1]", "invalid_row", "row 1"),
        ('{"a": 1}\n{"b": ', "invalid_json", "line 2, column"),
        pytest.param("[" * 100_000, "invalid_json", "line 1", id="deep nesting"),
    ],
)
def test_read_predictions_reports_invalid_file(trial, tmp_path, text, expected_code, expected_detail):
    path = tmp_path / "predictions.json"
    path.write_text(text)

    with pytest.raises(InvalidInputError) as raised:
        read_predictions(trial, path)

    assert raised.value.code == expected_code
    assert expected_detail in raised.value.cause
