"""Baselines, which are made on first use and kept in the ledger.

A task's record never holds its baseline, so making one changes neither a seal nor an attempt's id.
"""

import threading
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from harness.errors import InfrastructureError
from harness.oracles.base import Grade, TaskContents, build_ungradable_grade
from harness.oracles.junit import CaseStatus
from harness.oracles.test_runner import MAX_KILLED_RUNS, TestRun
from harness.oracles.tests import RequiredTests, TestOracle
from harness.runner.attempt_identity import resolve_conditions_hash
from harness.storage.baselines import Baseline, BaselineRecorded, hash_task_version
from harness.storage.reasons import GradeReason
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.activity import set_current_step
from harness.utils.hashing import hash_values
from harness.utils.text import get_last_lines
from harness.workspace.environments import ERROR_LOG_LINE_COUNT
from harness.workspace.factory import WorkspaceFactory

_selection_runs_by_trial: WeakKeyDictionary[Trial, dict[str, TestRun]] = WeakKeyDictionary()
"""The passing runs of the selection that preceded this command's baselines, by `hash_task_version`."""


class BaselineError(InfrastructureError):
    """The baseline of `task` cannot be made, because of `test_run`, a run of `selection`.

    If `selection` is empty, the entire suite gave no results. Otherwise the fail-to-pass tests failed, which shows
    that this machine cannot grade the task.
    """

    code = "baseline_failed"

    def __init__(self, task: Task, selection: Sequence[str], test_run: TestRun) -> None:
        self.selection = selection
        self.test_run = test_run
        self.condition = "The reference patch does not pass" if selection else "The entire suite gives no results"
        super().__init__(
            f"{self.condition} for task {task.id}.\n{get_last_lines(test_run.format_log(), ERROR_LOG_LINE_COUNT)}",
            f"Check `repositories.{task.repository}` in protocol.yaml and `bakeoff doctor`, then retry the command.",
        )

    def to_grade(self) -> Grade:
        """Return the `error` grade of an attempt or a diff on the task."""
        return build_ungradable_grade(
            GradeReason.REFERENCE_PATCH_FAILS,
            self.condition,
            error_message=self.test_run.error_message,
            log=self.test_run.format_log_with_failures(),
        )


def hash_environment(trial: Trial, task: Task) -> str:
    """Return the value of `BaselineRecorded.environment`. Without `setup`, a repository has one environment."""
    has_setup = bool(trial.protocol.get_repository(task.repository).setup)
    environment_commit = task.environment_commit if has_setup else None
    return hash_values(task.repository, environment_commit, task.settings, task.image_digest, task.toolchain)


class BaselineStore:
    """Finds, makes and applies the baselines of a trial's tasks. Threads and processes may share the trial."""

    def __init__(self, trial: Trial, workspace_factory: WorkspaceFactory) -> None:
        self._trial = trial
        self._workspace_factory = workspace_factory
        self._lock_by_task: dict[str, threading.Lock] = {}
        self._suite_failure_by_task: dict[Task, TestRun] = {}

    def find_grading_baseline(self, task: Task) -> BaselineRecorded | None:
        """Return the baseline by which `task` is graded under the current settings, or None if it has none yet."""
        records = [record for record in self._trial.ledger.read_records(BaselineRecorded) if record.task == task.id]
        if not records:
            return None
        conditions = self._hash_conditions(task)
        return next((record for record in records if record.conditions == conditions), None)

    def is_baseline_missing(self, task: Task) -> bool:
        """Return whether `build_complete_task` would run the entire suite."""
        return task.defers_baseline and not self.find_grading_baseline(task)

    def build_complete_task(self, task: Task) -> Task:
        """Return a copy of `task` whose oracle lists every required test, after making its baseline if it has none.

        The copy is for grading and export, and not for the ledger. Raise as `run_baseline` does.
        """
        if not task.defers_baseline:
            return task
        with self._lock_by_task.setdefault(task.id, threading.Lock()):
            if not self.find_grading_baseline(task):
                self.record_baseline(task)
        record = self.find_grading_baseline(task)  # Another process may have appended first.
        assert record
        return self._apply_baseline(task, record.read_results(self._trial.blobs))

    def pop_selection_run(self, task: Task) -> TestRun | None:
        """Return the passing run of the selection, once, if this command has made the baseline of `task`."""
        selection_runs = _selection_runs_by_trial.get(self._trial)
        return selection_runs.pop(hash_task_version(task), None) if selection_runs else None

    def build_partial_task(self, task: Task) -> Task:
        """Return a copy of `task` that requires only its selection. A diff that fails this copy fails `task` too."""
        return self._apply_baseline(task, Baseline(passed=(), not_passed=()))

    def record_baseline(self, task: Task) -> BaselineRecorded:
        """Call `run_baseline`, and append and return its record."""
        record = BaselineRecorded(
            task=task.id,
            conditions=self._hash_conditions(task),
            version=hash_task_version(task),
            environment=hash_environment(self._trial, task),
            results=self._trial.blobs.put(self.run_baseline(task).model_dump_json()),
        )
        self._trial.ledger.append(record)
        return record

    def run_baseline(self, task: Task) -> Baseline:
        """Run the selection and then the entire suite under the reference patch, in one fork as grading does.

        Raise `BaselineError`, `PreparationError` or `SandboxError`. A suite without results is not run a second time.
        """
        if suite_run := self._suite_failure_by_task.get(task):
            raise BaselineError(task, (), suite_run)

        oracle = TestOracle(self._workspace_factory, TaskContents.from_blobs(self._trial.blobs, task))
        required_tests = oracle.required_tests
        set_current_step("running the entire suite under the reference patch")
        for _ in range(MAX_KILLED_RUNS):
            with oracle.test_runner.fork(oracle.reference_changes) as fork:
                selection_run = fork.run_tests(required_tests.selection)
                # On a machine where these fail, others would too, and would then never be required.
                has_failures = selection_run.list_not_passed(required_tests.fail_to_pass)
                suite_run = None if has_failures else fork.run_tests()
            if not (selection_run.was_killed or (suite_run and suite_run.was_killed)):
                break

        if suite_run is None:
            raise BaselineError(task, required_tests.selection, selection_run)
        if suite_run.failure_reason:
            self._suite_failure_by_task[task] = suite_run
            raise BaselineError(task, (), suite_run)
        _selection_runs_by_trial.setdefault(self._trial, {})[hash_task_version(task)] = selection_run
        passed = set(suite_run.list_tests_with_status(CaseStatus.PASSED))
        return Baseline(passed=tuple(sorted(passed)), not_passed=tuple(sorted(suite_run.statuses.keys() - passed)))

    def _apply_baseline(self, task: Task, baseline: Baseline) -> Task:
        blobs = self._trial.blobs
        required_tests = RequiredTests.model_validate_json(blobs.get(task.oracle)).apply_baseline(baseline)
        return task.model_copy(update={"oracle": blobs.put(required_tests.model_dump_json()), "defers_baseline": False})

    def _hash_conditions(self, task: Task) -> str:
        """Hash an attempt's conditions, without the statement and the waived tests, and with the reference patch."""
        validated_task = task.model_copy(update={"statement": "", "oracle": task.validated_oracle or task.oracle})
        return hash_values(resolve_conditions_hash(self._trial, validated_task), task.solution)
