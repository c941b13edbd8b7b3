"""Reuse of the grade of a diff that the trial has graded before."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from harness.git.trees import GitFile
from harness.oracles.base import Grade
from harness.oracles.grade_store import GRADES_DIRECTORY_NAME, GradeStore
from harness.oracles.test_runner import TestFork
from harness.runner.baselines import BaselineStore
from harness.runner.driver import AttemptRequest, run_attempts
from harness.runner.grading import PatchGrader
from harness.storage.reasons import GradeReason
from harness.storage.tasks import read_tasks
from harness.utils.cache import discard_entry
from harness.utils.cache_fingerprints import read_build_id
from harness.workspace.factory import WorkspaceFactory
from tests.support.trials import TrialBuilder, build_scripted_agent

FILE_MODE = 0o100644
FIX = {"src/feature_1.sh": GitFile(FILE_MODE, b"echo the answer of feature 1 is 7\n")}
RESOLVED_GRADE = Grade(outcome="resolved", reason=GradeReason.RESOLVED)


@pytest.fixture(scope="module")
def mined_builder(tmp_path_factory):
    return TrialBuilder.from_sample_repo(tmp_path_factory.mktemp("grade_store")).mine_tasks()


@pytest.fixture
def builder(mined_builder, tmp_path):
    return mined_builder.copy_to(tmp_path / "trial")


@pytest.fixture
def run_tests_spy():
    with mock.patch.object(TestFork, "run_tests", autospec=True, side_effect=TestFork.run_tests) as spy:
        yield spy


def read_task(builder):
    [task] = read_tasks(builder.open_trial().ledger).values()
    return task


def get_or_grade(builder, changes=FIX, new_grade=RESOLVED_GRADE, **task_fields):
    """Look `changes` up in a new `GradeStore`. On a miss, grading gives `new_grade`."""
    trial = builder.open_trial()
    task = read_task(builder).model_copy(update=task_fields)
    return GradeStore(trial, WorkspaceFactory.from_trial(trial)).get_or_grade(task, changes, lambda: new_grade)


@pytest.mark.parametrize(
    ("outcome", "reason", "expected_reuse"),
    [("resolved", "resolved", True), ("unresolved", "test_limit", True), ("error", "grading_failed", False)],
)
def test_store_reuses_wins_and_losses_but_not_errors(builder, outcome, reason, expected_reuse):
    get_or_grade(builder, new_grade=Grade(outcome=outcome, reason=reason))

    grade = get_or_grade(builder)

    assert grade.reused == expected_reuse
    assert grade.outcome == (outcome if expected_reuse else "resolved")


def test_store_misses_if_diff_or_task_differs(builder):
    get_or_grade(builder)
    [(path, file)] = FIX.items()

    for changes in ({path: file._replace(data=b"")}, {path: file._replace(mode=0o100755)}, FIX | {"src/base.sh": None}):
        assert not get_or_grade(builder, changes).reused
    for field in ("oracle", "oracle_patch", "solution", "base_commit", "environment_commit"):
        assert not get_or_grade(builder, **{field: "other"}).reused
    assert get_or_grade(builder, statement="other").reused


def test_store_misses_if_settings_toolchain_or_environment_differ(builder, tmp_path):
    get_or_grade(builder)
    (tmp_path / "tools").mkdir()
    settings = builder.protocol["repositories"]["sample"]
    updates = {"test_timeout": "9s", "env": {"A": "1"}, "toolchain": [str(tmp_path / "tools")], "setup": "true"}
    for name, value in updates.items():
        settings[name] = value
        assert not get_or_grade(builder).reused, name
    assert not get_or_grade(builder.update_protocol(sandbox={"memory": "1G"})).reused

    (tmp_path / "tools/compiler").touch()
    assert not get_or_grade(builder).reused

    environment = WorkspaceFactory.from_trial(builder.open_trial()).get_or_build_environment(read_task(builder))
    discard_entry(environment.directory, read_build_id(environment.directory))
    assert not get_or_grade(builder).reused
    assert get_or_grade(builder).reused


def test_store_is_not_shared_between_trials(builder, mined_builder, tmp_path):
    get_or_grade(builder)

    assert not get_or_grade(mined_builder.copy_to(tmp_path / "other")).reused


def test_store_replaces_truncated_file(builder):
    get_or_grade(builder)
    [path] = (builder.open_trial().state_directory / GRADES_DIRECTORY_NAME).iterdir()
    path.write_bytes(path.read_bytes()[:-1])

    assert not get_or_grade(builder).reused
    assert get_or_grade(builder).reused


def test_concurrent_graders_run_tests_for_one_of_equal_diffs(builder):
    trial = builder.open_trial()
    task = read_task(builder)

    with ThreadPoolExecutor(3) as executor:
        grades = list(executor.map(lambda _: PatchGrader(trial).grade_changes(task, FIX), range(3)))

    assert sorted(grade.reused for grade in grades) == [False, True, True]


def test_reused_grade_lists_protected_paths_of_its_own_diff(builder, run_tests_spy):
    grader = PatchGrader(builder.open_trial())
    task = read_task(builder)
    grader.grade_changes(task, FIX | {"tests/test_base.sh": None})
    run_tests_spy.reset_mock()

    grade = grader.grade_changes(task, FIX | {"run_tests.sh": None})

    assert grade.outcome == "resolved"
    assert grade.protected_paths_touched == ("run_tests.sh",)
    run_tests_spy.assert_not_called()


def test_attempt_does_not_inherit_termination_reason_of_other_side(builder):
    command = "echo wrong > src/feature_1.sh"
    builder.agents = {
        "ours": build_scripted_agent("incumbent", command=f"{command}; exit 1"),
        "theirs": build_scripted_agent("challenger", command=command),
    }
    trial = builder.open_trial()
    requests = [AttemptRequest(read_task(builder), agent, 1) for agent in builder.agents]

    attempts = run_attempts(trial, requests, purpose="run", jobs=1).attempts

    assert [attempt.grade.reason for attempt in attempts] == [GradeReason.CRASHED, GradeReason.TESTS_FAILED]
    assert Grade.model_validate_json(trial.blobs.get(attempts[1].grade.details)).reused


def test_regrade_runs_tests_and_leaves_stored_grade(builder, tmp_path):
    task = read_task(builder)
    patch_path = tmp_path / "fix.patch"
    patch_path.write_bytes(builder.open_trial().blobs.get(task.solution))
    trial = builder.open_trial()
    complete_task = BaselineStore(trial, WorkspaceFactory.from_trial(trial)).build_complete_task(task)
    stored_grade = Grade(outcome="unresolved", reason=GradeReason.TEST_LIMIT)
    get_or_grade(builder, new_grade=stored_grade, oracle=complete_task.oracle)

    result = builder.run_command_json("grade", task.id, patch_path, "--regrade", in_process=True)
    output = builder.run_command("grade", task.id, patch_path, expected_exit_code=1, in_process=True).stdout

    assert result["outcome"] == "resolved"
    assert "graded before" in output
