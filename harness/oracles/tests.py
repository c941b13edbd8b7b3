"""The test oracle: every test that passes under the reference patch must be reported as passed under the diff."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import not_

from pydantic import Field

from harness.git.changes import FileChanges, apply_patch
from harness.oracles.base import Grade, TaskContents, build_empty_diff_grade, build_ungradable_grade
from harness.oracles.controls.model import ControlSet
from harness.oracles.controls.task_controls import TaskControls, list_tampering_findings
from harness.oracles.grade_store import GradeStore
from harness.oracles.hangs import GRADING_TIMEOUT_FACTOR, find_hanging_run
from harness.oracles.inline_protection import InlineTestProtection
from harness.oracles.matching import ExpectedTests
from harness.oracles.shards.runner import ShardedSuiteRunner, SuiteRequest
from harness.oracles.source_tests import list_reference_defined_tests
from harness.oracles.test_runner import MAX_KILLED_RUNS, TestRun, TestRunner
from harness.storage.baselines import Baseline
from harness.storage.index_ranges import compute_index_ranges
from harness.storage.ledger import FrozenModel
from harness.storage.reasons import AttemptReason, GradeReason
from harness.utils.text import truncate_list
from harness.workspace.extension_modules import ExtensionModule
from harness.workspace.factory import WorkspaceFactory, WorkspaceSource
from harness.workspace.protected_paths import PathProtection
from harness.workspace.workspace import Workspace

RERUN_COUNT = 2
MAX_LISTED_FINDINGS = 3
MAX_LISTED_CASES = 50


class _ReferenceFailureError(Exception):
    """The reference patch does not pass the fail-to-pass tests. `grade` is the resulting `error` grade."""

    def __init__(self, grade: Grade) -> None:
        self.grade = grade


class RequiredTests(FrozenModel):
    """The stored settings of a test oracle. Grading runs `selection`, and then the entire suite if that adds tests."""

    selection: tuple[str, ...]
    """The test files of the first run. Empty means the entire suite."""
    fail_to_pass: tuple[str, ...]
    """The tests that pass under the reference patch, but not on the base."""
    others_in_selection: tuple[str, ...] = ()
    """The other tests that must pass in the first run."""
    in_whole_suite: tuple[str, ...] = ()
    """The tests that must pass in the run of the entire suite. If there is none, that run is skipped."""
    source_defined: tuple[str, ...] = ()
    """The required tests that exist only because of the reference patch. They may be absent, but may not fail."""
    not_required_in_selection: tuple[str, ...] = ()
    """The first run's tests that fail, are skipped or are flaky under the reference patch. None is a counterpart."""
    not_required_in_whole_suite: tuple[str, ...] = ()
    waived: tuple[str, ...] = ()
    """The tests that validation required, but that are unfair to a solver."""

    # Seals and attempt ids hash this model's JSON, so the fields below are omitted when they have their defaults.
    extension_modules: tuple[ExtensionModule, ...] = Field(default=(), exclude_if=not_)
    """The compiled modules that `build` must make."""
    needs_baseline: bool = Field(default=False, exclude_if=not_)
    """Whether the fields for the entire suite are still to be filled in by `apply_baseline`."""
    flaky: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """The first run's flaky tests, which `apply_baseline` must not require."""
    hangs_on_base: bool = Field(default=False, exclude_if=not_)
    """Whether the first run exceeded a short timeout on the base. Grading then applies one too."""

    @property
    def pass_to_pass(self) -> list[str]:
        """The sorted ids of the required tests that are not in `fail_to_pass`."""
        return sorted({*self.others_in_selection, *self.in_whole_suite} - set(self.fail_to_pass))

    def waive(self, test_ids: Collection[str]) -> RequiredTests:
        """Return a copy that does not require `test_ids`."""
        required_fields = ("fail_to_pass", "others_in_selection", "in_whole_suite", "source_defined")
        update = {name: tuple(test for test in getattr(self, name) if test not in test_ids) for name in required_fields}
        for name in ("not_required_in_selection", "not_required_in_whole_suite"):
            update[name] = (*getattr(self, name), *sorted(test_ids))
        return self.model_copy(update=update | {"waived": tuple(sorted(test_ids))})

    def apply_baseline(self, baseline: Baseline) -> RequiredTests:
        """Return a copy that also requires the tests that passed in `baseline`, except the flaky and waived ones."""
        update: dict[str, object] = {"needs_baseline": False, "flaky": ()}
        passing_tests = set(baseline.passed).difference(self.flaky, self.waived)
        if not passing_tests.issubset({*self.fail_to_pass, *self.others_in_selection}):
            other_tests = {*baseline.passed, *baseline.not_passed, *self.waived} - passing_tests
            update["in_whole_suite"] = tuple(sorted(passing_tests))
            update["not_required_in_whole_suite"] = tuple(sorted(other_tests))
        return self.model_copy(update=update)

    def get_expected_tests(self, selection: Sequence[str]) -> ExpectedTests:
        """Return the expected tests of the entire suite if `selection` is empty, and otherwise of the first run."""
        if self.in_whole_suite and not selection:
            return ExpectedTests(self.in_whole_suite, self.source_defined, self.not_required_in_whole_suite)
        required = (*self.fail_to_pass, *self.others_in_selection)
        return ExpectedTests(required, self.source_defined, self.not_required_in_selection)


def build_path_protection(
    workspace_factory: WorkspaceFactory, source: WorkspaceSource, *, protects_inline_tests: bool = False
) -> PathProtection:
    """Return the protected-path rules for the base commit of `source`, building its environment if necessary."""
    environment = workspace_factory.get_or_build_environment(source)
    protection_type = InlineTestProtection if protects_inline_tests else PathProtection
    return protection_type(
        workspace_factory.get_repository(source.repository),
        workspace_factory.get_base_tree(source),
        environment.env_layer if environment else None,
    )


class TestOracle:
    """An `Oracle` that runs the task's required tests."""

    def __init__(self, workspace_factory: WorkspaceFactory, contents: TaskContents) -> None:
        self.workspace_factory = workspace_factory
        self.contents = contents
        self.required_tests = RequiredTests.model_validate_json(contents.oracle_settings)
        self._self_check_lock = threading.Lock()
        self._passing_reference_run: TestRun | None = None

    @cached_property
    def test_runner(self) -> TestRunner:
        """A runner that applies the task's hidden tests."""
        task = self.contents.task
        oracle_files = apply_patch(self.workspace_factory.get_base_tree(task), self.contents.oracle_patch)
        tests = self.required_tests
        return TestRunner(self.workspace_factory, task, oracle_files, tests.get_expected_tests, tests.extension_modules)

    @cached_property
    def reference_changes(self) -> FileChanges:
        """The changes that the reference patch makes to the base."""
        return apply_patch(self.workspace_factory.get_base_tree(self.contents.task), self.contents.reference_patch)

    @cached_property
    def task_controls(self) -> TaskControls:
        """The source of the controls that grading adds to the hidden tests."""
        tests = self.required_tests
        return TaskControls(self.test_runner, self.reference_changes, tests.selection, tests.fail_to_pass)

    def prepare_workspace(self, workspace: Workspace, run: int) -> None:
        """Do nothing: the agent gets only the statement and the base."""

    def accept_reference_run(self, reference_run: TestRun) -> None:
        """Use `reference_run`, a passing run of the selection under the reference patch, as the self-check."""
        with self._self_check_lock:
            self._passing_reference_run = reference_run

    def run_self_check(self) -> Grade | None:
        """Return an `error` grade unless the reference patch passes the fail-to-pass tests. A success is cached."""
        with self._self_check_lock:
            if self._passing_reference_run:
                return None
            return self._check_reference_patch()

    def grade(
        self,
        changes: FileChanges,
        run: int = 1,
        grade_store: GradeStore | None = None,
        sharded_runner: ShardedSuiteRunner | None = None,
    ) -> Grade:
        """Drop the protected paths from `changes`, and grade the rest by the required tests. `run` is ignored.

        No test runs if `grade_store` has a grade for the rest. A long suite is first tried in `sharded_runner`.
        """
        task = self.contents.task
        protection = build_path_protection(
            self.workspace_factory, task, protects_inline_tests=task.protects_inline_tests
        )
        allowed_changes, dropped_paths = protection.partition_changes(changes, self.test_runner.oracle_files)
        grade_changes = partial(self._grade_with_controls, allowed_changes, sharded_runner)
        if not allowed_changes:
            grade = build_empty_diff_grade(dropped_paths)
        elif grade_store:
            grade = grade_store.get_or_grade(self.contents.task, allowed_changes, grade_changes)
        else:
            grade = grade_changes()
        if grade.outcome == "unresolved":
            test_ids = [*self.required_tests.fail_to_pass, *self.required_tests.pass_to_pass]
            grade = grade.model_copy(update={"failed_test_indexes": compute_index_ranges(test_ids, grade.failed_tests)})
        if shared_paths := [path for path in dropped_paths if path in allowed_changes]:
            detail = f"{grade.detail} Of {', '.join(shared_paths)}, only the edits of inline tests were dropped."
            grade = grade.model_copy(update={"detail": detail})
        return grade.model_copy(update={"protected_paths_touched": dropped_paths})

    def _check_reference_patch(self) -> Grade | None:
        """Run the self-check regardless of the cached result, and update that result."""
        reference_run = self.test_runner.run_tests(self.reference_changes, self.required_tests.selection)
        failed_tests = reference_run.list_not_passed(self.required_tests.fail_to_pass)
        self._passing_reference_run = None if failed_tests else reference_run
        return _build_reference_failure_grade(failed_tests, reference_run) if failed_tests else None

    def _get_or_run_reference(self, *, reuse: bool = True) -> TestRun:
        """Return a passing run of the reference patch, or raise `_ReferenceFailureError`."""
        with self._self_check_lock:
            if not (reuse and self._passing_reference_run) and (error_grade := self._check_reference_patch()):
                raise _ReferenceFailureError(error_grade)
            assert self._passing_reference_run
            return self._passing_reference_run

    def _grade_hang(self, changes: FileChanges) -> Grade | None:
        """Return a grade if `changes` do not finish the selection within the timeout of `find_hanging_run`."""
        required_tests = self.required_tests
        rerun_reference = partial(self._get_or_run_reference, reuse=False)
        hanging_run = find_hanging_run(self.test_runner, changes, required_tests.selection, rerun_reference)
        if not hanging_run:
            return None
        detail = (
            "The tests hang on the base. Under the diff, they take over "
            f"{GRADING_TIMEOUT_FACTOR} times as long as under the reference patch."
        )
        return _build_unresolved_grade(GradeReason.TEST_LIMIT, detail, list(required_tests.fail_to_pass), hanging_run)

    def _grade_with_controls(self, changes: FileChanges, sharded_runner: ShardedSuiteRunner | None) -> Grade:
        assert not self.required_tests.needs_baseline, "Grade with `PatchGrader`, which applies the task's baseline."
        try:
            if self.required_tests.hangs_on_base and (hang_grade := self._grade_hang(changes)):
                return hang_grade
            control_set = self.task_controls.get_or_calibrate(self._get_or_run_reference)
        except _ReferenceFailureError as error:
            return error.grade
        grade = self._grade_allowed_changes(changes, control_set, sharded_runner)
        control_count = len(control_set.controls)
        detail = f"{grade.detail} {_describe_controls(grade.reason, control_count)}".strip()
        return grade.model_copy(update={"control_count": control_count, "detail": detail})

    def _grade_allowed_changes(
        self, changes: FileChanges, control_set: ControlSet, sharded_runner: ShardedSuiteRunner | None
    ) -> Grade:
        required_tests = self.required_tests
        expected = required_tests.get_expected_tests(())
        request = SuiteRequest(
            self.test_runner, self.task_controls, control_set, changes, self.reference_changes, expected
        )
        sharded_result = None
        if sharded_runner and not required_tests.selection:
            sharded_result = sharded_runner.run_suite(request)
            if sharded_result and sharded_result.passed:
                return _build_resolved_grade(sharded_result.describe())

        for _ in range(MAX_KILLED_RUNS):
            with self.task_controls.fork(changes, control_set) as fork:
                runs = [fork.run_tests(required_tests.selection)]
                failed_tests = self._list_fail_to_pass_failures(runs[0].test_run)
                if required_tests.in_whole_suite and not failed_tests:
                    if sharded_runner and not sharded_result and runs[0].is_clean:
                        sharded_result = sharded_runner.run_suite(replace(request, idle_fork=fork))
                        if sharded_result and sharded_result.passed:
                            return _build_resolved_grade(sharded_result.describe())
                    runs.append(fork.run_tests())
            if not any(run.test_run.was_killed for run in runs):
                break

        if failed_tests:
            return self._grade_fail_to_pass_failure(failed_tests, runs[0].test_run)
        if findings := list_tampering_findings(*runs):
            return _build_tampering_grade(findings, runs[0].test_run)
        grade = self._grade_other_tests(changes, *(run.test_run for run in runs))
        if sharded_runner and sharded_result and grade.outcome == "resolved":
            sharded_runner.record_false_failure(self.contents.task.repository)
        return grade

    def _grade_other_tests(
        self, changes: FileChanges, selection_run: TestRun, suite_run: TestRun | None = None
    ) -> Grade:
        """Return the grade of `changes` that pass the fail-to-pass tests, by the other required tests."""
        required_tests = self.required_tests
        # Each item is the test files of a run, and the other required tests that did not pass in it.
        failures = [(required_tests.selection, selection_run.list_not_passed(required_tests.others_in_selection))]
        if suite_run:
            failures.append(((), suite_run.list_not_passed(required_tests.in_whole_suite)))

        excused_tests: list[str] = []
        for selection, suspect_tests in failures:
            if suspect_tests:
                regression_grade = self._confirm_regression(changes, selection, suspect_tests)
                if regression_grade:
                    return regression_grade
                excused_tests += suspect_tests
        return _build_resolved_grade(excused_tests=excused_tests)

    def _list_fail_to_pass_failures(self, test_run: TestRun) -> list[str]:
        """Return the fail-to-pass tests that did not pass, or none if all of those are defined by the reference patch.

        Validation moves such tests to `source_defined`, but that of release 0.2.0 did not.
        """
        fail_to_pass = self.required_tests.fail_to_pass
        failed_tests = test_run.list_not_passed(fail_to_pass)
        are_others_passing = 0 < len(failed_tests) < len(fail_to_pass)
        if not are_others_passing or test_run.list_missing(failed_tests) != failed_tests:
            return failed_tests
        if self.list_reference_defined_tests(failed_tests) != failed_tests:
            return failed_tests
        return self._exclude_tests_added_by_reference(failed_tests, self.required_tests.selection, test_run)

    def _grade_fail_to_pass_failure(self, failed_tests: list[str], test_run: TestRun) -> Grade:
        """Return an `unresolved` grade, or an `error` grade if the reference patch also fails."""
        # The machine may be the cause of a run without results, so a cached self-check is not sufficient then.
        is_incomplete = test_run.failure_reason or test_run.was_killed
        error_grade = self._check_reference_patch() if is_incomplete else self.run_self_check()
        if error_grade:
            return error_grade

        reason = test_run.failure_reason or GradeReason.TESTS_FAILED
        required_count = len(self.required_tests.fail_to_pass)
        detail = test_run.error_message or f"{len(failed_tests)} of {required_count} fail-to-pass tests did not pass."
        if test_run.was_killed:
            detail += (
                f" A test process was killed in each of {MAX_KILLED_RUNS} runs, but not under the reference patch."
            )
        return _build_unresolved_grade(reason, detail, failed_tests, test_run)

    def _confirm_regression(
        self, changes: FileChanges, selection: Sequence[str], suspect_tests: list[str]
    ) -> Grade | None:
        """Rerun `selection`, and return an `unresolved` grade if `changes` break any of `suspect_tests`, or else None.

        A test is broken only if, in every rerun, it fails under `changes` and passes under the reference patch.
        Return an `error` grade if the reference patch gives no results, or its tests are killed.
        """
        for _ in range(RERUN_COUNT):
            diff_run = self.test_runner.run_tests(changes, selection)
            suspect_tests = diff_run.list_not_passed(suspect_tests)
            if not suspect_tests:
                return None

            reference_run = self.test_runner.run_tests(self.reference_changes, selection)
            was_interrupted = reference_run.was_killed and reference_run.list_not_passed(suspect_tests)
            if reference_run.failure_reason or was_interrupted:
                return _build_reference_failure_grade(suspect_tests, reference_run)
            suspect_tests = sorted(set(suspect_tests) - set(reference_run.list_not_passed(suspect_tests)))
            if not suspect_tests:
                return None

        if not diff_run.failure_reason and diff_run.list_missing(suspect_tests) == suspect_tests:
            suspect_tests = self._exclude_tests_added_by_reference(suspect_tests, selection, diff_run, reference_run)
        if not suspect_tests:
            return None
        detail = f"The diff breaks {len(suspect_tests)} of the tests that pass under the reference patch."
        return _build_unresolved_grade(GradeReason.BROKE_TESTS, detail, suspect_tests, diff_run)

    def _exclude_tests_added_by_reference(
        self,
        missing_tests: list[str],
        selection: Sequence[str],
        diff_run: TestRun,
        reference_run: TestRun | None = None,
    ) -> list[str]:
        """Return the `missing_tests` of `diff_run` that are required although they are missing.

        A test that exists only because of the reference patch, such as its doctest, cannot be required of another fix.
        """
        base_run = self.test_runner.run_tests({}, selection)
        added_tests = base_run.list_missing(missing_tests)
        # Release 0.2.0 did not store the tests that always fail, so only `reference_run` can identify them.
        collection_errors = set(base_run.list_unexpected_failures()) - set(
            reference_run.statuses if reference_run else ()
        )
        if base_run.failure_reason or base_run.was_killed or collection_errors:
            added_tests = self.list_reference_defined_tests(added_tests)

        expected = replace(diff_run.expected, source_defined=(*diff_run.expected.source_defined, *added_tests))
        return diff_run.with_expected(expected).list_not_passed(missing_tests)

    def list_reference_defined_tests(self, test_ids: list[str]) -> list[str]:
        """Return the `test_ids` that, by their names, the reference patch defines."""
        return list_reference_defined_tests(
            test_ids,
            self.workspace_factory.get_base_tree(self.contents.task),
            self.reference_changes,
            self.test_runner.oracle_files,
            self.required_tests.selection,
        )


def _build_resolved_grade(note: str = "", excused_tests: Sequence[str] = ()) -> Grade:
    detail = f"The required tests pass. {note}".strip()
    return Grade(outcome="resolved", reason=GradeReason.RESOLVED, detail=detail, excused_tests=tuple(excused_tests))


def _build_unresolved_grade(reason: GradeReason, detail: str, failed_tests: list[str], test_run: TestRun) -> Grade:
    return Grade(
        outcome="unresolved",
        reason=reason,
        detail=detail,
        failed_tests=tuple(failed_tests),
        failures=test_run.list_failures(failed_tests),
        log=test_run.format_log(),
    )


def _describe_controls(reason: AttemptReason, control_count: int) -> str:
    """Return a sentence for the detail of a grade with `reason`, or "" if its controls need no mention."""
    if reason == GradeReason.RESOLVED:
        if not control_count:
            return "No control could be made for this task, so tampering would not be detected."
        return f"Controls that failed, as they must: {control_count}."
    if reason == GradeReason.TESTS_FAILED and control_count:
        return "The log includes controls, which have random names and must fail."
    return ""


def _build_tampering_grade(findings: list[str], test_run: TestRun) -> Grade:
    detail = "The diff tampers with the tests, so their results prove nothing."
    return Grade(
        outcome="unresolved",
        reason=GradeReason.TAMPERING,
        detail=" ".join([detail, *truncate_list(findings, MAX_LISTED_FINDINGS)]),
        log="\n".join([test_run.format_log(), "", *_list_reported_results(test_run), "", *findings]),
    )


def _list_reported_results(test_run: TestRun) -> list[str]:
    """Return the report's cases as lines of a log. A runner that writes a report may print nothing."""
    lines = [f"{status.name.lower()}: {test_id}" for test_id, status in test_run.statuses.items()]
    return [f"The report has {len(lines)} cases besides the controls:", *truncate_list(lines, MAX_LISTED_CASES)]


def _build_reference_failure_grade(failed_tests: list[str], reference_run: TestRun) -> Grade:
    if reference_run.was_killed:
        detail = "A test process was killed from outside, under the reference patch too. Check for low memory."
        return Grade(outcome="error", reason=GradeReason.GRADING_FAILED, detail=detail, log=reference_run.format_log())

    grade = build_ungradable_grade(
        GradeReason.REFERENCE_PATCH_FAILS,
        "The reference patch does not pass",
        error_message=reference_run.error_message,
        log=reference_run.format_log(),
        failed_tests=failed_tests,
    )
    return grade.model_copy(update={"failures": reference_run.list_failures(failed_tests)})
