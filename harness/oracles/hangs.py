"""Timeouts for tests that hang without the reference patch, relative to how long they take with it.

Validation cannot tell a hang from code that is only slow. So a diff must beat half of validation's timeout, and a diff
that changes nothing fails in both cases.
"""

from collections.abc import Callable, Sequence

from harness.git.changes import FileChanges
from harness.oracles.test_runner import TestRun, TestRunner

GRADING_TIMEOUT_FACTOR = 3
GRADING_TIMEOUT_SLACK_SECONDS = 3.0
VALIDATION_TIMEOUT_FACTOR = 2
TIMED_RUN_COUNT = 2
"""Tests hang only if this many consecutive runs time out, since load on the machine can delay one."""


def compute_grading_timeout(reference_run: TestRun) -> float:
    """Return the seconds within which a diff must finish the tests of `reference_run`."""
    return GRADING_TIMEOUT_FACTOR * reference_run.command_result.seconds + GRADING_TIMEOUT_SLACK_SECONDS


def compute_validation_timeout(reference_run: TestRun) -> float:
    """Return the seconds after which the tests of `reference_run` count as hanging on the base."""
    return VALIDATION_TIMEOUT_FACTOR * compute_grading_timeout(reference_run)


def find_hanging_run(
    test_runner: TestRunner, changes: FileChanges, selection: Sequence[str], run_reference: Callable[[], TestRun]
) -> TestRun | None:
    """Return the last run of `selection` under `changes` if each of `TIMED_RUN_COUNT` runs timed out, or else None.

    `run_reference` returns a new, passing run under the reference patch, or raises. It is called before each run.
    """
    for _ in range(TIMED_RUN_COUNT):
        diff_run = test_runner.run_tests(changes, selection, timeout=compute_grading_timeout(run_reference()))
        if not diff_run.has_timed_out:
            return None
    return diff_run
