"""The logs of rejections. Each starts with the step that failed."""

from collections.abc import Sequence

from harness.oracles.test_runner import TestRun
from harness.protocol.repository import Repository
from harness.storage.reasons import GradeReason
from harness.utils.text import truncate_list
from harness.workspace.environments import PreparationError
from harness.workspace.factory import WorkspaceSource
from suites.tasks.rejections import format_step_log

MAX_LISTED_TEST_FILES = 3


def describe_test_step(selection: Sequence[str], *, has_reference_patch: bool) -> str:
    """Return the step that runs `selection`, as a phrase."""
    tests = ", ".join(truncate_list(selection, MAX_LISTED_TEST_FILES)) if selection else "the entire suite"
    return f"running {tests} {'under' if has_reference_patch else 'without'} the reference patch"


def format_test_log(repository: Repository, step: str, test_run: TestRun) -> str:
    """Return the log of a rejection that `test_run` caused in `step`."""
    output = test_run.format_log_with_failures()
    if test_run.failure_reason == GradeReason.BUILD_FAILED:
        return format_step_log(f"`build`, before {step}", output, repository.build)
    return format_step_log(f"`test`, {step}", output, repository.test)


def format_preparation_log(repository: Repository, source: WorkspaceSource, error: PreparationError) -> str:
    """Return the log of a rejection that `error` caused while a workspace of `source` was prepared."""
    if error.step == "setup":
        return format_step_log(f"`setup`, at commit {source.environment_commit}", error.log, repository.setup)
    command = repository.build if error.step == "build" else None
    return format_step_log(f"`{error.step}`, at the base commit {source.base_commit}", error.log, command)
