"""Grading of a patch, whether an agent just made it, the ledger stores it or a user supplies it."""

import threading
from functools import lru_cache

from harness.git.changes import FileChanges, PatchError, apply_patch
from harness.oracles.base import Grade, Oracle, TaskContents
from harness.oracles.grade_store import GradeStore
from harness.oracles.registry import create_oracle, is_timing_sensitive
from harness.oracles.shards.runner import ShardedSuiteRunner
from harness.oracles.tests import TestOracle
from harness.oracles.timing_lock import acquire_timing_lock
from harness.runner.baselines import BaselineError, BaselineStore
from harness.sandbox.base import SandboxError
from harness.storage.attempts import AttemptCaptured
from harness.storage.reasons import INFRASTRUCTURE_TERMINATIONS, GradeReason, Termination
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.workspace.environments import PreparationError
from harness.workspace.factory import WorkspaceFactory

INFRASTRUCTURE_ERROR_TYPES = (SandboxError, PreparationError)
"""The exceptions that give the outcome `error`, and that a retry may avoid."""
MAX_CACHED_ORACLES = 256


class PatchGrader:
    """Grades patches against the tasks of `trial`. It is thread-safe, and appends no attempt to the ledger.

    Unless `regrade` is true, the test oracle's grades are stored and reused, and its long suites may run in shards.
    A metric task is always measured again.
    """

    def __init__(
        self, trial: Trial, workspace_factory: WorkspaceFactory | None = None, *, regrade: bool = False
    ) -> None:
        self.trial = trial
        self.workspace_factory = workspace_factory or WorkspaceFactory.from_trial(trial)
        self._grade_store = None if regrade else GradeStore(trial, self.workspace_factory)
        self._sharded_runner = None if regrade else ShardedSuiteRunner(self.workspace_factory)
        self._baseline_store = BaselineStore(trial, self.workspace_factory)
        self._lock = threading.Lock()
        self._get_cached_oracle = lru_cache(maxsize=MAX_CACHED_ORACLES)(self._create_oracle)

    def get_oracle(self, task: Task) -> Oracle:
        """Return the oracle of `task`. Callers share it, so that its self-check runs once.

        A missing baseline is made first, which can raise `BaselineError` or one of `INFRASTRUCTURE_ERROR_TYPES`.
        """
        complete_task = self._baseline_store.build_complete_task(task)
        with self._lock:
            oracle = self._get_cached_oracle(complete_task)
        if isinstance(oracle, TestOracle) and (selection_run := self._baseline_store.pop_selection_run(task)):
            oracle.accept_reference_run(selection_run)
        return oracle

    def run_self_check(self, task: Task) -> Grade | None:
        """Return an `error` grade if `task` cannot be graded. The caller holds the trial's timing lock."""
        try:
            return self.get_oracle(task).run_self_check()
        except BaselineError as error:
            return error.to_grade()
        except INFRASTRUCTURE_ERROR_TYPES as error:
            return build_error_grade(GradeReason.SANDBOX_FAILED, error)

    def _create_oracle(self, task: Task) -> Oracle:
        contents = TaskContents.from_blobs(self.trial.blobs, task)
        return create_oracle(self.workspace_factory, contents)

    def grade_patch(self, task: Task, patch: bytes, run: int = 1, *, must_apply: bool = True) -> Grade:
        """Apply `patch` to the task's base, and grade the result as `grade_changes` does.

        A patch that does not apply raises `PatchError` if `must_apply` is true, and is unresolved otherwise.
        """
        base_tree = self.workspace_factory.get_base_tree(task)
        try:
            changes = apply_patch(base_tree, patch)
        except PatchError as error:
            if must_apply:
                raise
            return Grade(outcome="unresolved", reason=GradeReason.DOES_NOT_APPLY, detail=error.cause)
        return self.grade_changes(task, changes, run)

    def grade_changes(self, task: Task, changes: FileChanges, run: int = 1) -> Grade:
        """Grade `changes` as run number `run` of `task`. A sandbox or preparation failure gives an `error` grade.

        Holds the trial's timing lock, exclusively for a timing-sensitive task, so the caller must not hold it.
        """
        if not self._baseline_store.is_baseline_missing(task):
            return self._grade_with_oracle(task, changes, run)

        # A diff that fails the changed tests needs no baseline.
        partial_grade = self._grade_with_oracle(self._baseline_store.build_partial_task(task), changes, run)
        if partial_grade.outcome != "resolved":
            return partial_grade
        return self._grade_with_oracle(task, changes, run).model_copy(update={"reused": False})

    def _grade_with_oracle(self, task: Task, changes: FileChanges, run: int) -> Grade:
        with acquire_timing_lock(str(self.trial.state_directory), exclusive=is_timing_sensitive(task)):
            try:
                oracle = self.get_oracle(task)
                if isinstance(oracle, TestOracle):
                    return oracle.grade(changes, run, self._grade_store, self._sharded_runner)
                return oracle.grade(changes, run)
            except BaselineError as error:
                return error.to_grade()
            except INFRASTRUCTURE_ERROR_TYPES as error:
                return build_error_grade(GradeReason.GRADING_FAILED, error)


def build_error_grade(reason: GradeReason, error: SandboxError | PreparationError) -> Grade:
    """Return the grade of an attempt that `error` prevented."""
    return Grade(outcome="error", reason=reason, detail=str(error))


def build_void_grade(termination: Termination | None) -> Grade | None:
    """Return the `error` grade of a try that ended with `termination`, or None if the try counts.

    The diff is not an input, so a provider's faults give a side no second try after a loss that a win would not get.
    """
    if termination is None or termination not in INFRASTRUCTURE_TERMINATIONS:
        return None
    return Grade(outcome="error", reason=termination, detail="The try is void, so its diff was not graded.")


def apply_termination_reason(grade: Grade, capture: AttemptCaptured) -> Grade:
    """Return `grade`, with the agent's termination or crash as its reason if it is unresolved.

    If the try is void, return its `error` grade instead, whatever the outcome of `grade` is.
    """
    void_grade = build_void_grade(capture.stopped_by)
    if void_grade:
        return void_grade
    if grade.outcome != "unresolved" or not (capture.stopped_by or capture.exit_code):
        return grade
    return grade.model_copy(update={"reason": capture.stopped_by or GradeReason.CRASHED})
