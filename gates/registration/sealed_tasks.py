"""The check that sealed tasks are valid under the current settings, of which a seal does not cover all."""

from collections.abc import Sequence

from gates.registration.changes import format_task_list, require_no_unsealed_changes, require_registration
from gates.registration.records import SEALED_COMPARISON_KINDS
from harness.errors import InvalidInputError
from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from harness.utils.progress import ProgressReporter
from suites.revalidation import select_runnable_tasks, select_valid_tasks


def require_valid_sealed_tasks(
    trial: Trial, task_ids: Sequence[str], jobs: int | None, progress: ProgressReporter
) -> list[Task]:
    """Return the tasks with `task_ids`, after validating the stale ones. The trial must match its seal.

    Raise `InvalidInputError` if validation changes a sealed task or leaves it out.
    """
    task_by_id = read_tasks(trial.ledger)
    previous_tasks = [task_by_id[task_id] for task_id in task_ids]
    tasks = select_valid_tasks(trial, previous_tasks, jobs, progress)
    if tasks != previous_tasks:
        require_no_unsealed_changes(trial)
    return tasks


def require_sealed_baselines(trial: Trial, tasks: Sequence[Task], jobs: int | None, progress: ProgressReporter) -> None:
    """Make the missing baselines of `tasks`, and of every sealed comparison that includes one of them.

    Any attempt on a comparison's task is a result, after which replacing a task lowers the label. So call this before
    the first attempt. Raise `InvalidInputError` if a sealed task is left out.
    """
    terms = require_registration(trial).terms
    task_ids = dict.fromkeys(task.id for task in tasks)
    for design in filter(None, map(terms.get_comparison, SEALED_COMPARISON_KINDS)):
        if not task_ids.keys().isdisjoint(design.tasks):
            task_ids |= dict.fromkeys(design.tasks)

    task_by_id = read_tasks(trial.ledger)
    previous_tasks = [task_by_id[task_id] for task_id in task_ids]
    runnable_tasks = select_runnable_tasks(trial, previous_tasks, jobs, progress)
    runnable_ids = {task.id for task in runnable_tasks}
    if left_out_ids := sorted(terms.tasks.keys() & (task_ids.keys() - runnable_ids)):
        raise InvalidInputError(
            f"No agent was started, since these sealed tasks cannot be graded: {format_task_list(left_out_ids)}.",
            f"See `bakeoff suite show {left_out_ids[0]}`. If the cause was temporary, run `bakeoff suite mine`. "
            'Otherwise seal the trial without them, with `bakeoff amend --why "..."`.',
            code="sealed_task_invalid",
        )
    if runnable_tasks != previous_tasks:
        require_no_unsealed_changes(trial)
