"""The curation of a batch of tasks. A task changes only once both runs have given a usable answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from harness.agents.launch import prepare_launch
from harness.protocol.agent import CURATOR_NAME
from harness.runner.grading import INFRASTRUCTURE_ERROR_TYPES
from harness.runner.parallel import run_in_parallel
from harness.sandbox.backends import get_fork_capacity
from harness.sandbox.base import CommandCancelledError
from harness.storage.curation import CurationStep
from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from harness.utils.progress import ProgressReporter
from harness.workspace.factory import WorkspaceFactory
from suites.checks.checker import TaskChecker
from suites.curation.answers import UnusableAnswerError
from suites.curation.drafts import Draft, build_draft, list_waivers
from suites.curation.inputs import build_verify_inputs, build_write_inputs
from suites.curation.runs import CuratorRunner, record_curator_start
from suites.curation.selection import build_curation_record, find_skip_reasons
from suites.editing.edits import update_task
from suites.tasks.findings import Finding, FindingSource


@dataclass(frozen=True)
class CurationFailure:
    """Why a task was left as it was."""

    step: CurationStep
    detail: str


class BatchCurator:
    """Curates `tasks` with the protocol's curator. The caller applies the policy, and holds the driver lock.

    Raises `InvalidInputError` for a setting or key that cannot work.
    """

    def __init__(self, trial: Trial, tasks: Sequence[Task], progress: ProgressReporter) -> None:
        self._trial = trial
        self._tasks = tasks
        self._progress = progress
        self._fatal_error: Exception | None = None
        self._failures: dict[str, CurationFailure] = {}

        self._launch = prepare_launch(trial, CURATOR_NAME)
        workspace_factory = WorkspaceFactory.from_trial(trial)
        workspace_factory.require_working_sandbox({task.repository for task in tasks})
        self._checker = TaskChecker(trial, workspace_factory)
        self._runner = CuratorRunner(trial, workspace_factory, self._launch)

    def curate_tasks(self, jobs: int | None) -> dict[str, CurationFailure]:
        """Curate the tasks, and return the failures by task id.

        After a fatal error, such as a refused key, no task starts; it is raised once the running ones are recorded.
        """
        record_curator_start(self._trial, self._launch)
        self._progress.begin("Curating tasks", len(self._tasks))
        jobs = jobs or get_fork_capacity(self._trial.protocol.sandbox, self._trial.ray_address)
        pending_tasks = takewhile(lambda _: not self._fatal_error, self._tasks)
        with run_in_parallel(self._process_task, pending_tasks, jobs) as progress_lines:
            for line in filter(None, progress_lines):
                self._progress.advance(line)
        if self._fatal_error:
            raise self._fatal_error
        return self._failures

    def _process_task(self, task: Task) -> str | None:
        """Curate `task`, and return its progress line, or None after a fatal error."""
        try:
            failure = self._curate_task(task)
        except CommandCancelledError:
            raise
        except Exception as error:
            self._fatal_error = self._fatal_error or error
            return None

        if not failure:
            return task.id
        self._failures[task.id] = failure
        first_line = failure.detail.partition("\n")[0]
        return f"{task.id} is left as it was. {first_line}"

    def _curate_task(self, task: Task) -> CurationFailure | None:
        checker = self._checker
        step = CurationStep.WRITE
        waivers = []
        try:
            write_inputs = build_write_inputs(checker, task)
            draft = self._runner.get_or_run_answer(write_inputs, partial(build_draft, checker, task))
            step = CurationStep.VERIFY
            if draft.test_ids:
                verify_inputs = build_verify_inputs(self._trial.blobs, draft.task)
                waivers = self._runner.get_or_run_answer(verify_inputs, partial(list_waivers, checker, draft))
        except (UnusableAnswerError, *INFRASTRUCTURE_ERROR_TYPES) as error:
            return CurationFailure(step, str(error))

        if not self._apply_answers(task, draft, waivers):
            return CurationFailure(step, "Another command changed, dropped or sealed the task while the curator ran.")
        return None

    def _apply_answers(self, task: Task, draft: Draft, waivers: Sequence[Finding]) -> bool:
        """Append the curated version of `task`, and return True, unless the task was changed or sealed meanwhile."""
        trial = self._trial
        configuration = self._launch.configuration_hash
        with trial.ledger.acquire_write_lock():
            is_changed = read_tasks(trial.ledger).get(task.id) != task
            if is_changed or find_skip_reasons(trial, [task], configuration, include_attempted=True):
                return False
            # The record comes first, so that no crash leaves a model's statement without its curator.
            trial.ledger.append(build_curation_record(trial, draft.task, configuration))
            update_task(self._checker, task.id, draft.request, {FindingSource.CURATOR: waivers})
        return True
