"""Tests of the oracle strength that `suite check` measures."""

from unittest import mock

import pytest

from harness.git.trees import GitFile
from harness.runner.grading import PatchGrader
from harness.runner.recording import store_grade
from harness.sandbox.base import SandboxError
from harness.storage.tasks import Split, read_tasks
from harness.workspace.factory import WorkspaceFactory
from suites.checks.checker import TaskChecker
from suites.editing.edits import update_task
from suites.tasks.findings import Finding, FindingAction, FindingKind, FindingSource
from suites.tasks.oracle_strength import list_unchecked_tasks
from tests.support.repos import AS_OF, create_sample_repo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

OPEN_WORKSPACE = "harness.workspace.factory.WorkspaceFactory.open_workspace"
WEAK_DETAIL = "The required tests still pass without the change of line 1 of src/untested.sh."


@pytest.fixture(scope="module")
def mined_builder(tmp_path_factory):
    """One task with four hunks: one for its own tests, one for an unchanged test, one for none, and a comment."""
    directory = tmp_path_factory.mktemp("mutation")
    base_files = {
        "src/part.sh": "part=1\n",
        "src/rest.sh": "rest=9\n",
        "src/untested.sh": "echo old\n",
        "tests/test_total.sh": ". src/part.sh; . src/rest.sh; [ $((part + rest)) = 10 ]\n",
    }
    repo = create_sample_repo(directory / "repo", files=base_files)
    files = {
        "src/part.sh": "part=2\n",
        "src/rest.sh": "rest=8\n",
        "src/untested.sh": "echo new\n",
        "src/base.sh": "# Print the name.\necho base\n",
        "tests/test_part.sh": ". src/part.sh; [ $part = 2 ]\n",
        "tests/test_even.sh": ". src/part.sh; [ $((part % 2)) = 0 ]\n",
    }
    repo.commit("The part should be 2 instead of 1, and the total should stay 10", files)
    return TrialBuilder.from_repo(directory / "trial", repo).mine_tasks()


@pytest.fixture(scope="module")
def checked_builder(mined_builder, tmp_path_factory):
    builder = mined_builder.copy_to(tmp_path_factory.mktemp("checked") / "trial")
    run_check(builder, "--jobs", "1")
    return builder


def run_check(builder, *arguments, **options):
    [result] = builder.run_command_json("suite", "check", *arguments, in_process=True, **options)["tasks"]
    return result


def list_weak_details(result):
    return [finding["detail"] for finding in result["findings"] if finding["kind"] == "weak_oracle"]


def read_task(builder):
    [task] = read_tasks(builder.open_trial().ledger).values()
    return task


def test_only_untested_hunk_is_found_and_repeat_runs_nothing(checked_builder):
    head_hash = checked_builder.open_trial().ledger.read_head_hash()

    with mock.patch(OPEN_WORKSPACE, side_effect=AssertionError):
        result = run_check(checked_builder)

    assert list_weak_details(result) == [WEAK_DETAIL]
    assert result["oracle_strength"] == {"hunks": 3, "tried_hunks": 3, "undetected_hunks": 1}
    assert result["eligible"]
    assert "weak_oracle" in read_task(checked_builder).flags
    assert checked_builder.open_trial().ledger.read_head_hash() == head_hash


def test_grade_identifies_failed_tests_by_index(checked_builder):
    trial = checked_builder.open_trial()
    changes = {"src/part.sh": GitFile(0o100644, b"part=4\n")}

    grade = PatchGrader(trial).grade_changes(read_task(checked_builder), changes)

    assert grade.failed_tests == ("tests::test_part.sh",)
    assert store_grade(trial, "attempt", grade).failed_tests == ((1, 2),)


def test_result_is_stale_once_required_tests_change(checked_builder, tmp_path):
    trial = checked_builder.copy_to(tmp_path / "trial").open_trial()
    assert list_unchecked_tasks(trial) == []
    waiver = Finding(
        kind=FindingKind.UNSTATED_REQUIREMENT, detail="", test="tests::test_even.sh", action=FindingAction.WAIVED
    )

    checker = TaskChecker(trial, WorkspaceFactory.from_trial(trial))
    task = update_task(checker, read_task(checked_builder).id, new_findings={FindingSource.AUTHOR: [waiver]})

    assert list_unchecked_tasks(trial) == [task]
    assert "weak_oracle" not in task.flags


def test_sandbox_fault_leaves_task_unchecked(mined_builder, tmp_path):
    builder = mined_builder.copy_to(tmp_path / "trial")

    with mock.patch(OPEN_WORKSPACE, side_effect=SandboxError("No space.", "Free some.")):
        result = run_check(builder, expected_exit_code=3)

    assert "No space." in result["error"]
    assert list_weak_details(result) == []
    assert len(list_unchecked_tasks(builder.open_trial())) == 1


def test_dev_task_is_checked_only_by_name_and_up_to_the_limit(mined_builder, tmp_path, monkeypatch):
    monkeypatch.setattr("suites.strength.mutation.MAX_TRIED_HUNKS", 1)
    builder = mined_builder.copy_to(tmp_path / "trial")
    task_id = read_task(builder).id
    builder.add_records(Split(as_of=AS_OF.date(), fresh_from=AS_OF.date(), tasks={task_id: "dev"}))

    assert run_check(builder)["oracle_strength"] is None
    assert run_check(builder, task_id, "--static")["oracle_strength"] is None
    assert run_check(builder, task_id)["skipped_checks"] == ["Only the 1 largest of 3 behavioural hunks were undone."]


def test_sealed_task_is_measured_but_not_changed(mined_builder, tmp_path):
    builder = mined_builder.copy_to(tmp_path / "trial").update_protocol(suite={"dev": 0, "repeats": 1}, held_out={})
    sealed_task = read_task(builder.split_tasks().register())

    assert list_weak_details(run_check(builder)) == [WEAK_DETAIL]
    assert read_task(builder) == sealed_task
