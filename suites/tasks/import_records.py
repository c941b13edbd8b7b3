"""The ledger record of an import, and queries over it."""

import json

from harness.storage.blobs import BlobId
from harness.storage.ledger import Ledger, LedgerRecord
from harness.storage.tasks import Task
from harness.trial import Trial


class TasksImported(LedgerRecord):
    """`suite import` matched the rows of a source to tasks."""

    kind = "imported"

    tasks: tuple[str, ...]
    """The task ids, including those that the suite already had."""
    names: BlobId
    """A JSON object that maps each id in the source to its task id."""
    never_tuned: bool
    """Whether the user declared that no agent was tuned on these tasks."""


def read_tuned_task_ids(ledger: Ledger) -> set[str]:
    """Return the ids of the tasks on which an agent is assumed to have been tuned.

    A team tunes its agent on its existing suite, so every imported task counts, unless its latest import declares
    `never_tuned`.
    """
    is_tuned_by_task = {task.id: task.origin == "imported" for task in ledger.read_records(Task)}
    for record in ledger.read_records(TasksImported):
        is_tuned_by_task |= dict.fromkeys(record.tasks, not record.never_tuned)
    return {task_id for task_id, is_tuned in is_tuned_by_task.items() if is_tuned}


def read_imported_task_ids(trial: Trial) -> dict[str, str]:
    """Return the task id for each id in an imported source. A later import overrides an earlier one."""
    task_ids: dict[str, str] = {}
    for record in trial.ledger.read_records(TasksImported):
        task_ids |= json.loads(trial.blobs.get(record.names))
    return task_ids
