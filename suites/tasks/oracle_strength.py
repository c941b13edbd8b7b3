"""The stored results of undoing the hunks of reference patches. Nothing here runs a test; `status` imports it."""

from collections.abc import Iterable

from harness.storage.blobs import BlobId
from harness.storage.ledger import Ledger, LedgerRecord
from harness.storage.tasks import Task, read_split, read_tasks
from harness.trial import Trial
from harness.utils.hashing import hash_values
from suites.tasks.availability import is_drawable

UNDRAWN_SPLITS = ("dev", "retired")


class OracleChecked(LedgerRecord):
    """The behavioural hunks of a task's reference patch were undone in turn, and each result was graded."""

    kind = "oracle_checked"

    task: str
    """The task's id."""
    inputs: str
    """A hash of the required tests, the oracle's files and the reference patch. The result holds only for these."""
    hunks: int
    """The number of behavioural hunks."""
    tried_hunks: int
    """How many of them were undone."""
    undetected_hunks: int
    """For how many of those the required tests still passed. The oracle is weak if there is one."""
    details: BlobId
    """The findings, which name the hunks, as JSON."""


def hash_oracle_inputs(task: Task) -> str:
    """Return the value of `OracleChecked.inputs`. It covers no commit id, since a bundle may withhold those."""
    return hash_values(task.oracle, task.oracle_patch, task.solution)


def read_oracle_checks(ledger: Ledger, tasks: Iterable[Task]) -> dict[str, OracleChecked]:
    """Return the result for each of these versions of `tasks` that has one, by task id."""
    record_by_key = {(record.task, record.inputs): record for record in ledger.read_records(OracleChecked)}
    return {task.id: record for task in tasks if (record := record_by_key.get((task.id, hash_oracle_inputs(task))))}


def filter_unchecked_tasks(trial: Trial, tasks: Iterable[Task]) -> list[Task]:
    """Return those of `tasks` that tests grade, that can be run, and that have no result for their required tests."""
    runnable_tasks = [
        task
        for task in tasks
        if task.oracle_kind == "tests" and not task.invalid_reason and task.repository in trial.protocol.repositories
    ]
    results = read_oracle_checks(trial.ledger, runnable_tasks)
    return [task for task in runnable_tasks if task.id not in results]


def list_unchecked_tasks(trial: Trial) -> list[Task]:
    """Return the tasks that a gate can draw, and whose oracle strength `suite check` has yet to measure."""
    split_by_task = read_split(trial.ledger)
    tasks = [task for task in read_tasks(trial.ledger).values() if is_drawable(trial.protocol, task)]
    drawable_tasks = [task for task in tasks if split_by_task.get(task.id) not in UNDRAWN_SPLITS]
    return filter_unchecked_tasks(trial, drawable_tasks)
