"""Import of SWE-bench instances, and of bakeoff's own exports."""

import json
from datetime import timedelta

import pyarrow.parquet
import pytest

from harness.errors import InvalidInputError
from harness.storage.tasks import read_tasks
from harness.trial import Trial
from suites.export.exporter import ExportRequest, export_dev_tasks
from suites.importers import task_import
from suites.importers.loading import TaskImportOptions, TaskImportResult
from suites.importers.predictions import read_predictions
from suites.importers.task_import import import_tasks
from suites.statements.closing_request import CLOSING_REQUEST, format_statement
from suites.tasks import row_readers
from suites.tasks.row_readers import read_dataset_rows, read_source_rows
from suites.tasks.source_rows import SourceRow
from suites.tasks.split import split_suite
from tests.support.repos import AS_OF, GitRepo
from tests.support.tasks import record_feature_tasks, write_jsonl
from tests.support.trials import create_trial


@pytest.fixture(scope="module")
def instances(repo: GitRepo, commits) -> list[dict]:
    """An instance for each of the three features. Each gives AS_OF as `created_at`."""
    return [build_instance(repo, number, commit) for number, commit in enumerate(commits[1:], start=1)]


def build_instance(repo: GitRepo, number: int, commit: str) -> dict:
    return {
        "instance_id": f"acme__service-{number}",
        "repo": "acme/service",
        "base_commit": repo.run_git("rev-parse", f"{commit}^"),
        "problem_statement": f"Feature {number} is missing.\r\nAdd it.",
        "patch": repo.run_git("diff", f"{commit}^", commit, "--", "src"),
        "test_patch": repo.run_git("diff", f"{commit}^", commit, "--", "tests"),
        "FAIL_TO_PASS": json.dumps([f"tests/test_{number}.sh"]),
        "PASS_TO_PASS": [],
        "created_at": f"{AS_OF:%Y-%m-%d}",
    }


def import_rows(trial: Trial, rows, **options) -> TaskImportResult:
    path = write_jsonl(trial.directory / "rows.jsonl", rows)
    return import_tasks(trial, str(path), TaskImportOptions(**options))


@pytest.mark.slow
def test_import_command_validates_and_dates_instances(builder, trial, instances, tmp_path):
    passing_test_patch = "--- /dev/null\n+++ b/tests/test_x.sh\n@@ -0,0 +1 @@\n+true\n"
    passing_row = instances[0] | {"instance_id": "passing", "test_patch": passing_test_patch}
    unrelated_row = instances[0] | {"instance_id": "unrelated", "repo": "other/project", "base_commit": "1" * 40}
    path = write_jsonl(tmp_path / "rows.jsonl", [*instances, instances[0], passing_row, unrelated_row])

    result = builder.run_command_json("suite", "import", path, "--never-tuned", in_process=True)

    assert result["tasks"] == 3
    assert result["rejected"] == [{"id": "passing", "reason": "no_failing_test"}]
    assert len(result["skipped"]) == 2
    tasks = list(read_tasks(trial.ledger).values())
    # The reference patches were committed before the rows' `created_at`.
    assert [round((AS_OF - task.date) / timedelta(days=1)) for task in tasks] == [200, 100, 1]
    assert tasks[0].origin == "imported"
    assert tasks[0].flags == ()
    assert trial.blobs.get_text(tasks[0].statement) == format_statement("Feature 1 is missing.\nAdd it.")
    assert list(split_suite(trial).values()) == ["dev", "held_out", "fresh"]


@pytest.mark.slow
def test_import_tasks_is_idempotent(trial, instances):
    import_rows(trial, instances, never_tuned=True)
    split_suite(trial)
    head_hash = trial.ledger.read_head_hash()

    result = import_rows(trial, instances)

    assert len(result.existing_tasks) == 3
    assert trial.ledger.read_head_hash() == head_hash


@pytest.mark.slow
def test_import_tasks_maps_source_ids_for_predictions(trial, instances, tmp_path):
    result = import_rows(trial, instances[1:2])
    row = {"instance_id": "acme__service-2", "model_name_or_path": "m", "model_patch": None}

    [prediction] = read_predictions(trial, write_jsonl(tmp_path / "predictions.jsonl", [row])).matched

    assert prediction.task == read_tasks(trial.ledger)[result.new_tasks["acme__service-2"]]


@pytest.mark.slow
def test_import_tasks_flags_unconfirmed_fail_to_pass_tests(trial, instances):
    import_rows(trial, [instances[0] | {"FAIL_TO_PASS": ["tests/test_base.sh"]}])
    [task] = read_tasks(trial.ledger).values()
    assert task.flags == ("tests_differ",)


@pytest.mark.slow
def test_import_tasks_skips_duplicate_of_mined_task_and_makes_it_held_out(trial, repo, instances, tmp_path):
    other_trial = create_trial(tmp_path / "other", repo)
    import_rows(other_trial, instances[2:])
    [duplicate_task] = read_tasks(other_trial.ledger).values()
    trial.ledger.append(duplicate_task.model_copy(update={"id": "tmined", "origin": "mined"}))

    result = import_rows(trial, instances)

    assert result.existing_tasks == {"acme__service-3": "tmined"}
    assert duplicate_task.id not in read_tasks(trial.ledger)
    assert split_suite(trial)["tmined"] == "held_out"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("patch", None),
        ("patch", "--- /dev/null\n+++ b/../../escape\n@@ -0,0 +1 @@\n+x\n"),
        ("test_patch", "--- /dev/null\n+++ b/.git/hooks/pre-commit\n@@ -0,0 +1 @@\n+x\n"),
        ("base_commit", "f" * 40),
        ("base_commit", "--upload-pack=false"),
        ("base_commit", "main"),
        ("instance_id", "acme__service-1"),
        ("instance_id", None),
        ("problem_statement", " "),
        ("FAIL_TO_PASS", "[broken"),
        ("created_at", "03/04/2026"),
    ],
)
def test_import_tasks_names_invalid_field_and_records_nothing(trial, instances, field, value):
    with pytest.raises(InvalidInputError) as raised:
        import_rows(trial, [instances[0], instances[1] | {field: value}])

    assert raised.value.code == "invalid_rows"
    assert f"rows.jsonl, row 2, field `{field}`" in raised.value.cause
    assert trial.ledger.read_lines() == []


@pytest.mark.slow
def test_import_tasks_skips_invalid_and_unselected_rows(trial, instances):
    rows = [instances[0] | {"patch": None}, *instances[1:]]

    result = import_rows(trial, rows, skip_invalid_rows=True, source_ids=["acme__service-1", "acme__service-2"])

    assert list(result.new_tasks) == ["acme__service-2"]
    assert len(result.skipped_messages) == 1


@pytest.mark.slow
def test_import_tasks_records_no_task_when_interrupted_and_resumes(trial, instances, monkeypatch):
    admit_proposal = task_import.admit_proposal
    validated_ids = []

    def fail_second_call(trial, workspace_factory, proposal):
        validated_ids.append(proposal.source_id)
        if len(validated_ids) == 2:
            raise OSError
        return admit_proposal(trial, workspace_factory, proposal)

    monkeypatch.setattr(task_import, "admit_proposal", fail_second_call)
    with pytest.raises(OSError):
        import_rows(trial, instances[:2], jobs=1)
    assert [line["kind"] for line in trial.ledger.read_lines()] == ["baseline"]

    result = import_rows(trial, instances[:2], jobs=1)
    assert len(result.new_tasks) == 2
    assert validated_ids == ["acme__service-1", "acme__service-2", "acme__service-2"]


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["swe-bench", "harbor"])
def test_import_tasks_round_trips_export(trial, repo, tmp_path, format_name):
    exported_task = record_feature_tasks(trial, repo)[0]
    split_suite(trial)
    export_dev_tasks(trial, ExportRequest("theirs", ["theirs"], tmp_path / "export", format_name))
    other_trial = create_trial(tmp_path / "other", repo)

    import_tasks(other_trial, str(tmp_path / "export"), TaskImportOptions())

    [imported_task] = read_tasks(other_trial.ledger).values()
    assert imported_task.base_commit == exported_task.base_commit
    assert imported_task.date == exported_task.date
    assert imported_task.statement == exported_task.statement
    assert other_trial.blobs.get_text(imported_task.statement).count(CLOSING_REQUEST) == 1


@pytest.mark.parametrize("value", ["2020-12-30T03:14:33Z", "2020/12/30 4:14:33+01:00", 1609298073000, "1609298073"])
def test_get_datetime_parses_common_formats(value):
    row = SourceRow.from_value("", {"Created At": value})
    assert row.get_datetime("created_at").isoformat() == "2020-12-30T03:14:33+00:00"


@pytest.mark.slow
def test_read_source_rows_reads_parquet(instances, tmp_path):
    expected_rows = read_source_rows(write_jsonl(tmp_path / "rows.jsonl", instances), "file")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(instances), tmp_path / "rows.parquet")

    rows = read_source_rows(tmp_path / "rows.parquet", "file")

    assert [row.fields for row in rows] == [row.fields for row in expected_rows]


@pytest.mark.slow
def test_read_source_rows_limits_decoded_parquet_size(tmp_path, monkeypatch):
    monkeypatch.setattr(row_readers, "MAX_ROW_FILE_BYTES", 100_000)
    pyarrow.parquet.write_table(pyarrow.table({"patch": ["x" * 1000] * 1000}), tmp_path / "rows.parquet")

    with pytest.raises(InvalidInputError) as raised:
        read_source_rows(tmp_path / "rows.parquet", "file")

    assert raised.value.code == "file_too_large"


@pytest.mark.slow
def test_read_dataset_rows_reads_one_split_of_saved_dataset(instances, tmp_path):
    import datasets  # Slow to import.

    expected_rows = read_source_rows(write_jsonl(tmp_path / "rows.jsonl", instances), "file")
    datasets.DatasetDict(test=datasets.Dataset.from_list(instances)).save_to_disk(tmp_path / "saved")

    rows = read_dataset_rows(tmp_path / "saved", "test")
    assert [row.fields for row in rows] == [row.fields for row in expected_rows]

    with pytest.raises(InvalidInputError) as raised:
        read_dataset_rows(tmp_path / "saved", "dev")
    assert raised.value.code == "unreadable_dataset"
    assert "'dev'" in raised.value.cause
    assert raised.value.cause.endswith(" test")
