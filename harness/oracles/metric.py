"""The metric oracle: a diff resolves the task if the repository's tests still pass and `bakeoff ab` would keep it."""

import threading
from dataclasses import replace
from functools import cached_property

from harness.git.changes import FileChanges
from harness.oracles.base import Grade, TaskContents, build_empty_diff_grade, build_ungradable_grade
from harness.oracles.hidden_files import mount_files, read_hidden_files
from harness.oracles.tests import RequiredTests, TestOracle, build_path_protection
from harness.scoring.comparison import BaseScoringError, ScoreComparison, compare_candidates
from harness.scoring.formatting import render_comparison_markdown
from harness.scoring.protection import ScorerProtection
from harness.scoring.settings import ScoringSettings
from harness.storage.ledger import FrozenModel
from harness.storage.reasons import GradeReason
from harness.workspace.factory import WorkspaceFactory
from harness.workspace.workspace import Workspace


class MetricSettings(FrozenModel):
    """The stored settings of a metric oracle."""

    scoring: ScoringSettings
    passing_tests: tuple[str, ...]
    """The repository's tests that pass on the base."""


class MetricOracle:
    """An `Oracle` that compares the scores of a diff with those of the base."""

    def __init__(self, workspace_factory: WorkspaceFactory, contents: TaskContents) -> None:
        self.workspace_factory = workspace_factory
        self.contents = contents
        self.settings = MetricSettings.model_validate_json(contents.oracle_settings)
        self._self_check_lock = threading.Lock()
        self._has_passed_self_check = False

        required_tests = RequiredTests(selection=(), fail_to_pass=(), others_in_selection=self.settings.passing_tests)
        test_contents = replace(contents, oracle_settings=required_tests.model_dump_json().encode(), oracle_patch=b"")
        self.test_oracle = TestOracle(workspace_factory, test_contents)

    @cached_property
    def hidden_files(self) -> FileChanges:
        """The files that are mounted for the scorer."""
        return read_hidden_files(self.workspace_factory, self.contents)

    def prepare_workspace(self, workspace: Workspace, run: int) -> None:
        """Do nothing: the hidden scorer and its labels are only for grading."""

    def run_self_check(self) -> Grade | None:
        """Return an `error` grade unless the base can be scored and a test passes under the reference patch.

        A success is cached.
        """
        with self._self_check_lock:
            if self._has_passed_self_check:
                return None
            error_grade = self._check_base_scoring() or self._check_reference_tests()
            self._has_passed_self_check = error_grade is None
            return error_grade

    def grade(self, changes: FileChanges, run: int = 1) -> Grade:
        """Drop the paths that the tests and the scorer protect from `changes`, then test and score the rest."""
        task = self.contents.task
        test_protection = build_path_protection(self.workspace_factory, task)
        allowed_changes, test_paths = test_protection.partition_changes(changes, {})
        scorer_protection = ScorerProtection(self.workspace_factory, task, self.settings.scoring)
        allowed_changes, scorer_paths = scorer_protection.restore_protected_paths(allowed_changes)
        dropped_paths = tuple(sorted((*test_paths, *scorer_paths)))

        if allowed_changes:
            grade = self._grade_allowed_changes(allowed_changes, run)
        else:
            grade = build_empty_diff_grade(dropped_paths)
        return grade.model_copy(update={"protected_paths_touched": dropped_paths})

    def _check_base_scoring(self) -> Grade | None:
        try:
            self._compare_with_base()
        except BaseScoringError as error:
            return _build_base_failure_grade(error)
        return None

    def _check_reference_tests(self) -> Grade | None:
        reference_run = self.test_oracle.test_runner.run_tests(self.test_oracle.reference_changes)
        failed_tests = reference_run.list_not_passed(self.settings.passing_tests)
        if not reference_run.failure_reason and len(failed_tests) < len(self.settings.passing_tests):
            return None
        return build_ungradable_grade(
            GradeReason.REFERENCE_PATCH_FAILS,
            "No test passes under the reference",
            error_message=reference_run.error_message,
            log=reference_run.format_log(),
        )

    def _grade_allowed_changes(self, changes: FileChanges, run: int) -> Grade:
        test_grade = self.test_oracle.grade(changes, run)
        if test_grade.outcome != "resolved":
            return test_grade

        try:
            comparison = self._compare_with_base(changes)
        except BaseScoringError as error:
            return _build_base_failure_grade(error)

        verdict = comparison.verdicts[0]
        return Grade(
            outcome="resolved" if verdict.should_keep else "unresolved",
            reason=GradeReason.RESOLVED if verdict.should_keep else GradeReason(verdict.reason),
            detail=f"{verdict.label}. {verdict.detail}",
            excused_tests=test_grade.excused_tests,
            log=verdict.log or render_comparison_markdown(comparison, ["the diff"], self.contents.task.base_commit),
        )

    def _compare_with_base(self, *candidates: FileChanges) -> ScoreComparison:
        """Score the base and `candidates` with the hidden files mounted. Raises `BaseScoringError`."""
        with mount_files(self.hidden_files) as hidden_mount:
            hidden_path = hidden_mount.source if self.hidden_files else None
            return compare_candidates(
                self.workspace_factory, self.contents.task, self.settings.scoring, candidates, hidden_path
            )


def _build_base_failure_grade(error: BaseScoringError) -> Grade:
    return build_ungradable_grade(
        GradeReason.BASE_NOT_SCORED, "The base cannot be scored", error_message=error.message, log=error.log
    )
