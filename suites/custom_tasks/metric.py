"""Validation of a metric task."""

from harness.git.changes import FileChanges
from harness.git.trees import REGULAR_FILE_MODE, GitFile
from harness.oracles.base import Grade
from harness.oracles.junit import CaseStatus
from harness.oracles.metric import MetricOracle, MetricSettings
from harness.oracles.test_runner import TestRunner
from harness.oracles.tests import build_path_protection
from harness.scoring.settings import ScoringSettings
from harness.storage.reasons import GradeReason
from harness.utils.progress import ProgressReporter
from suites.custom_tasks.draft import TaskDraft, ValidatedDraft, build_draft_error

NO_OP_CHANGES: FileChanges = {".bakeoff-unchanged": GitFile(REGULAR_FILE_MODE, b"")}
"""A change that has no effect, but is scored. An empty diff would be graded unresolved without scoring."""
UNSTABLE_SCORE_REASONS = (GradeReason.CONTROL_MOVED, GradeReason.SCORER_FAILED)


def validate_metric_task(
    draft: TaskDraft, scoring: ScoringSettings, repeat_count: int, progress: ProgressReporter
) -> ValidatedDraft:
    """Check the tests, the reference and unchanged code. Raise `InvalidInputError` at the first check that fails.

    The tests that pass on the base in each of `repeat_count` runs become required. The reference must pass them and
    resolve the task, and unchanged code must not resolve it.
    """
    progress.begin("Checks", 3)
    test_runner = TestRunner(draft.workspace_factory, draft.task, {})
    passing_tests = _find_passing_tests(test_runner, repeat_count)
    _require_reference_passes(draft, test_runner, passing_tests)
    progress.advance("the repository's tests")

    settings = MetricSettings(scoring=scoring, passing_tests=passing_tests)
    contents = draft.build_contents(settings, draft.reference_changes)
    oracle = MetricOracle(draft.workspace_factory, contents)
    reference_grade = _grade_reference(oracle, draft.reference_changes)
    progress.advance("the reference")

    unchanged_grade = _grade_unchanged_code(oracle)
    progress.advance("unchanged code")

    check_descriptions = [
        f"Tests that pass on the base, and must go on passing: {len(passing_tests)}.",
        f"The reference is resolved: {reference_grade.detail}",
        f"Unchanged code is unresolved: {unchanged_grade.detail}",
    ]
    return ValidatedDraft(contents, check_descriptions)


def _find_passing_tests(test_runner: TestRunner, repeat_count: int) -> tuple[str, ...]:
    """Return the tests that pass on the base in every run. Raise `InvalidInputError` if there are none."""
    test_runs = [test_runner.run_tests({}, hash_seed=hash_seed) for hash_seed in range(repeat_count)]
    passing_tests_by_run = [set(test_run.list_tests_with_status(CaseStatus.PASSED)) for test_run in test_runs]
    passing_tests = set.intersection(*passing_tests_by_run)
    if not passing_tests:
        raise build_draft_error(
            "No test passes on the base, so no test would detect a regression.",
            "Correct the repository's `test` in protocol.yaml, or name another `base`.",
            code="no_passing_tests",
            log=test_runs[-1].format_log(),
        )
    return tuple(sorted(passing_tests))


def _require_reference_passes(draft: TaskDraft, test_runner: TestRunner, passing_tests: tuple[str, ...]) -> None:
    """Raise `InvalidInputError` if one of `passing_tests` fails twice with the reference.

    The oracle cannot check this, because grading excuses a test that also fails with the reference.
    """
    protection = build_path_protection(draft.workspace_factory, draft.task)
    graded_changes, _ = protection.partition_changes(draft.reference_changes, {})
    failed_tests = test_runner.run_tests(graded_changes).list_not_passed(passing_tests)
    if not failed_tests:
        return

    second_run = test_runner.run_tests(graded_changes)
    broken_tests = second_run.list_not_passed(failed_tests)
    if broken_tests:
        raise build_draft_error(
            f"The reference breaks {len(broken_tests)} of the tests that pass on the base, such as {broken_tests[0]}.",
            "Correct the `reference`.",
            code="reference_breaks_tests",
            log=second_run.format_log(),
        )


def _grade_reference(oracle: MetricOracle, reference_changes: FileChanges) -> Grade:
    """Return the grade of the reference. Raise `InvalidInputError` unless it is resolved."""
    grade = oracle.grade(reference_changes)
    if grade.outcome == "error":
        raise build_draft_error(
            "The task cannot be graded.", "Correct `metric.score` or its keys.", code="task_not_gradable", grade=grade
        )
    if grade.outcome != "resolved":
        raise build_draft_error(
            "The reference does not resolve the task.",
            "Give a better `reference`, or a score that distinguishes it from the base.",
            code="reference_unresolved",
            grade=grade,
        )
    return grade


def _grade_unchanged_code(oracle: MetricOracle) -> Grade:
    """Return the grade of a no-op change. Raise `InvalidInputError` unless it scores as the base does."""
    grade = oracle.grade(NO_OP_CHANGES)
    if grade.outcome != "unresolved" or grade.reason in UNSTABLE_SCORE_REASONS:
        raise build_draft_error(
            "Unchanged code does not score as the base does.",
            "Reduce the score's variance, or raise `rounds` or a control's tolerance.",
            code="unstable_score",
            grade=grade,
        )
    return grade
