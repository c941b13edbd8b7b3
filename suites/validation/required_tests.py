"""Determination of the tests that a solution must pass, by running them without and with the reference patch."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from harness.git.changes import FileChanges
from harness.oracles.hangs import TIMED_RUN_COUNT, compute_validation_timeout
from harness.oracles.junit import CaseStatus
from harness.oracles.matching import ExpectedTests
from harness.oracles.source_tests import list_reference_defined_tests
from harness.oracles.test_runner import TestRun, TestRunner
from harness.oracles.tests import RequiredTests
from harness.protocol.repository import Repository
from harness.storage.reasons import Termination
from harness.utils.activity import set_current_step
from suites.tasks.rejections import RejectionReason, TaskRejectedError, format_step_log
from suites.validation.logs import describe_test_step, format_test_log
from suites.validation.selection import TestSelection, resolve_pytest_node_ids

logger = logging.getLogger(__name__)

MAX_PYTEST_NODE_IDS = 300
MAX_SKIPPED_FRACTION = 0.2
SELECTION_REJECTION_REASONS = (
    RejectionReason.NO_FAILING_TEST,
    RejectionReason.TESTS_SKIPPED,
    RejectionReason.FAILS_AFTER_FIX,
    RejectionReason.NO_REPORT,
)
"""The reasons that too narrow a selection can cause. After one of them, the next selection is tried."""


@dataclass(frozen=True)
class RequiredTestFinder:
    """Finds a change's required tests among those of a selection. The rest of the suite is left to the baseline.

    It uses the same forks and test runner as grading, applied to an empty diff and to `reference_changes`.
    """

    test_runner: TestRunner
    reference_changes: FileChanges
    repeat_count: int
    """How many times the fail-to-pass tests run on each side of the change, with a different hash seed each time."""
    limits_hangs: bool = True
    """Whether runs on the base get the timeout of `compute_validation_timeout`, and not only `test_timeout`."""

    def find_required_tests(self, selections: Sequence[TestSelection]) -> RequiredTests:
        """Return the required tests from the first of `selections` that has a stable fail-to-pass test.

        If the test command has no `{tests}`, run the whole suite instead. Raise `TaskRejectedError` if none has one.
        """
        if "{tests}" not in self._repository.test:
            selections = [()]

        log = format_step_log("selecting the tests to run", "No changed file is a test that exists after the commit.")
        last_error = TaskRejectedError(RejectionReason.NO_FAILING_TEST, log)
        for selection in selections:
            try:
                return self._evaluate_selection(selection)
            except TaskRejectedError as error:
                if error.reason not in SELECTION_REJECTION_REASONS:
                    raise
                last_error = error
        raise last_error

    @property
    def _repository(self) -> Repository:
        return self.test_runner.workspace_factory.get_repository(self.test_runner.start.repository)

    def _evaluate_selection(self, selection: TestSelection) -> RequiredTests:
        # The reference patch runs first, because its duration determines the timeout on the base.
        reference_run = self._run_on_reference(selection)
        if reference_run.failure_reason:  # Each failure reason is also a rejection reason.
            reason = RejectionReason(reference_run.failure_reason)
            raise self._build_rejection(reason, selection, reference_run, has_reference_patch=True)

        timeout = compute_validation_timeout(reference_run) if self.limits_hangs else math.inf
        has_short_timeout = timeout < self._repository.test_timeout
        for _ in range(TIMED_RUN_COUNT if has_short_timeout else 1):
            base_run = self._run_on_base(selection, timeout)
            if not base_run.has_timed_out:
                break
        self._require_failure(selection, base_run)

        fail_to_pass, source_defined = self._compare_with_base(selection, base_run, reference_run)
        if not fail_to_pass:
            reason = RejectionReason.FAILS_AFTER_FIX
            raise self._build_rejection(reason, selection, reference_run, has_reference_patch=True)

        expected = _build_expected_tests(reference_run)
        fail_to_pass, flaky_tests = self._repeat_runs(selection, base_run, fail_to_pass, expected, timeout)
        return RequiredTests(
            selection=selection,
            fail_to_pass=tuple(sorted(fail_to_pass)),
            others_in_selection=tuple(sorted(set(expected.required) - set(fail_to_pass) - flaky_tests)),
            source_defined=tuple(sorted(set(source_defined) - flaky_tests)),
            not_required_in_selection=tuple(sorted({*expected.not_required, *flaky_tests})),
            needs_baseline=bool(selection),
            flaky=tuple(sorted(flaky_tests)) if selection else (),
            hangs_on_base=has_short_timeout and base_run.has_timed_out,
        )

    def _require_failure(self, selection: TestSelection, base_run: TestRun) -> None:
        """Raise `TaskRejectedError` if `base_run` produced results, and no test in them failed."""
        if base_run.failure_reason or base_run.list_tests_with_status(CaseStatus.FAILED):
            return

        skipped_count = len(base_run.list_tests_with_status(CaseStatus.SKIPPED))
        are_many_skipped = skipped_count > len(base_run.statuses) * MAX_SKIPPED_FRACTION
        reason = RejectionReason.TESTS_SKIPPED if are_many_skipped else RejectionReason.NO_FAILING_TEST
        raise self._build_rejection(reason, selection, base_run, has_reference_patch=False)

    def _build_rejection(
        self, reason: RejectionReason, selection: TestSelection, test_run: TestRun, *, has_reference_patch: bool
    ) -> TaskRejectedError:
        step = describe_test_step(selection, has_reference_patch=has_reference_patch)
        return TaskRejectedError(reason, format_test_log(self._repository, step, test_run))

    def _compare_with_base(
        self, selection: TestSelection, base_run: TestRun, reference_run: TestRun
    ) -> tuple[list[str], list[str]]:
        """Return the fail-to-pass tests, and the passing tests that exist only because of the reference patch.

        A test that is absent from `base_run` counts as failed only if that run had no results, or a collection error.
        """
        expected = _build_expected_tests(reference_run)
        base_run = base_run.with_expected(expected)
        failed_tests = [test for test in expected.required if base_run.get_status(test) == CaseStatus.FAILED]
        absent_tests = base_run.list_missing(expected.required)
        source_defined = self._list_reference_defined_tests(selection, absent_tests)
        if base_run.failure_reason or base_run.list_unexpected_failures():
            failed_tests += sorted(set(absent_tests) - set(source_defined))
        return failed_tests, source_defined

    def _list_reference_defined_tests(self, selection: TestSelection, test_ids: list[str]) -> list[str]:
        if not test_ids:
            return []
        base_tree = self.test_runner.workspace_factory.get_base_tree(self.test_runner.start)
        oracle_files = self.test_runner.oracle_files
        return list_reference_defined_tests(test_ids, base_tree, self.reference_changes, oracle_files, selection)

    def _run_on_reference(self, selection: TestSelection, hash_seed: int = 0) -> TestRun:
        set_current_step(describe_test_step(selection, has_reference_patch=True))
        return self.test_runner.run_tests(self.reference_changes, selection, hash_seed=hash_seed)

    def _run_on_base(self, selection: TestSelection, timeout: float, hash_seed: int = 0) -> TestRun:
        set_current_step(describe_test_step(selection, has_reference_patch=False))
        run_tests = partial(self.test_runner.run_tests, {}, selection, hash_seed=hash_seed, timeout=timeout)
        test_run = run_tests()
        if test_run.command_result.stopped_by != Termination.MEMORY:
            return test_run

        # Under an allocation limit, only the test that exhausts memory fails, and the others are still reported.
        limit_bytes = self.test_runner.workspace_factory.sandbox_settings.memory // 2
        logger.debug("The base's tests exceeded the memory limit; retrying with allocations up to %d", limit_bytes)
        return run_tests(allocation_limit_bytes=limit_bytes)

    def _repeat_runs(
        self,
        selection: TestSelection,
        base_run: TestRun,
        fail_to_pass: list[str],
        expected: ExpectedTests,
        base_timeout: float,
    ) -> tuple[list[str], set[str]]:
        """Return the tests that fail on the base and pass with the reference every time, and the flaky tests."""
        flaky_tests: set[str] = set()
        for hash_seed in range(1, self.repeat_count):
            narrow_selection = self._narrow_selection(selection, fail_to_pass)

            # A run that timed out is not repeated, since it would take the whole timeout again.
            if base_run.command_result.stopped_by != Termination.TIMEOUT:
                were_all_collected = not base_run.with_expected(expected).list_missing(fail_to_pass)
                base_selection = narrow_selection if were_all_collected else selection
                if hash_seed == 1:
                    # In reverse order, a test passes if it failed only on state that an earlier failure left behind.
                    base_selection = base_selection[::-1]
                base_rerun = self._run_on_base(base_selection, base_timeout, hash_seed).with_expected(expected)
                fail_to_pass = base_rerun.list_not_passed(fail_to_pass)
                if not fail_to_pass:
                    reason = RejectionReason.UNSTABLE
                    raise self._build_rejection(reason, base_selection, base_rerun, has_reference_patch=False)

            if narrow_selection != selection:
                narrow_run = self._run_on_reference(narrow_selection, hash_seed)
                if not narrow_run.with_expected(expected).list_not_passed(fail_to_pass):
                    continue

            # A test that fails in isolation may only depend on others in the selection, which grading runs too.
            reference_run = self._run_on_reference(selection, hash_seed)
            flaky_tests.update(reference_run.with_expected(expected).list_not_passed(expected.required))
            fail_to_pass = [test for test in fail_to_pass if test not in flaky_tests]
            if not fail_to_pass:
                reason = RejectionReason.UNSTABLE
                raise self._build_rejection(reason, selection, reference_run, has_reference_patch=True)
        return fail_to_pass, flaky_tests

    def _narrow_selection(self, selection: TestSelection, test_ids: Sequence[str]) -> TestSelection:
        """Return a selection of only `test_ids` if the test command supports that, and otherwise `selection`."""
        if "pytest" not in self._repository.test or "{tests}" not in self._repository.test:
            return selection

        paths = list(selection)
        if not paths:
            base_tree = self.test_runner.workspace_factory.get_base_tree(self.test_runner.start)
            paths = [*self.test_runner.oracle_files, *base_tree.iter_file_paths()]
        node_ids = resolve_pytest_node_ids(paths, test_ids)
        return node_ids if 0 < len(node_ids) <= MAX_PYTEST_NODE_IDS else selection


def _build_expected_tests(reference_run: TestRun) -> ExpectedTests:
    """Return the ids of `reference_run`, in which the tests that passed are required."""
    other_tests = [test for test, status in reference_run.statuses.items() if status != CaseStatus.PASSED]
    return ExpectedTests(required=reference_run.list_tests_with_status(CaseStatus.PASSED), not_required=other_tests)
