"""The ledger records of tasks and of their split, and the state that is folded from them."""

import math
from dataclasses import dataclass
from datetime import date, datetime
from functools import total_ordering
from typing import Literal

from harness.errors import InvalidInputError
from harness.storage.blobs import BlobId
from harness.storage.ledger import Ledger, LedgerRecord

SplitName = Literal["dev", "held_out", "fresh", "retired"]
MODEL_WRITTEN_TESTS_FLAG = "model_written_tests"
"""The flag of a task whose fix had no test, so that the curator wrote its tests."""


@total_ordering
@dataclass(frozen=True)
class HistoryPosition:
    """The position of a change in a history. A base can contain only the changes at smaller positions."""

    depth: int
    branch_order: int | None = None
    """None for a mainline change, which follows the other changes of its depth."""

    def __lt__(self, other: HistoryPosition) -> bool:
        return self._get_sort_key() < other._get_sort_key()

    def _get_sort_key(self) -> tuple[int, float]:
        return self.depth, math.inf if self.branch_order is None else self.branch_order


class Task(LedgerRecord):
    """A validated task. A later record with the same id replaces it."""

    kind = "task"

    id: str
    """The task's id."""
    repository: str
    """The repository's name in the protocol."""
    commit: str
    """The commit of the reference patch, or empty if that patch was never committed."""
    base_commit: str
    """The commit from which an agent starts."""
    date: datetime
    """The date by which the task is ordered and split."""
    depth: int
    """The number of mainline commits before the change. It orders one repository's tasks."""
    branch_order: int | None = None
    """For a change on another branch, its order among those of one depth. They precede the mainline's change."""
    statement: BlobId
    """The text that an agent is given."""
    oracle_kind: str = "tests"
    """The kind of oracle that grades the task."""
    oracle: BlobId
    """The oracle's settings, as JSON."""
    oracle_patch: BlobId
    """The oracle's files, as a patch against the base commit."""
    solution: BlobId
    """The reference patch, against the base commit."""
    protects_inline_tests: bool = False
    """Whether the tests inside source files belong to the oracle. If not, they count as source."""
    environment_commit: str
    """The commit at which `setup` runs. It is never later than the base commit."""
    origin: Literal["mined", "imported", "added"] = "mined"
    """How the task entered the suite."""
    statement_by: Literal["history", "person", "model"] = "history"
    """The source of the statement's text."""
    flags: tuple[str, ...] = ()
    """Warnings about the task or its statement, such as `agent_written`."""
    files_changed: int = 0
    """The number of files that the reference patch changes."""
    lines_changed: int = 0
    """The number of lines that the reference patch adds and removes."""
    fingerprint: str = ""
    """A hash of those lines, which identifies the same change in another repository."""
    settings: str = ""
    """A hash of the settings under which it was validated. Empty if release 0.2.0 or earlier validated it."""
    image_digest: str | None = None
    """The digest of the image in which it was validated, if the repository has one."""
    toolchain: str | None = None
    """The hash of the host toolchain in which it was validated, if an amendment has changed that toolchain."""
    revalidated: bool = False
    """Whether this version results from validating an earlier one under other settings."""
    invalid_reason: str | None = None
    """Why it failed validation under `settings`. If this is set, the task keeps its split, but is not used."""
    invalid_log: BlobId | None = None
    """The output of the step of that validation that failed."""
    eligible: bool = True
    """Whether a gate can draw the task."""
    check: BlobId | None = None
    """The findings of `suite check`, as JSON, if the task was checked."""
    validated_oracle: BlobId | None = None
    """The oracle's settings before tests were waived, if any were."""
    defers_baseline: bool = False
    """Whether `oracle` lists only the tests of the changed files, so that a `baseline` record must supply the rest."""

    @property
    def position(self) -> HistoryPosition:
        """The task's position in its history."""
        return HistoryPosition(self.depth, self.branch_order)


class TaskDropped(LedgerRecord):
    """A task was removed from the suite."""

    kind = "task_dropped"

    task: str
    """The task's id."""
    why: BlobId
    """The reason that the user gave."""


class Split(LedgerRecord):
    """Tasks were assigned to splits. Later records add tasks to the same window; a task moves only to `retired`."""

    kind = "split"

    as_of: date
    """The last day of the fresh window."""
    fresh_from: date
    """The first day of the fresh window."""
    tasks: dict[str, SplitName]
    """The split of each task that this record assigns, by task id."""


def read_tasks(ledger: Ledger) -> dict[str, Task]:
    """Return the latest version of every task that was not dropped, by id, oldest first.

    Stale and invalid tasks are included, since their contents stay private. `suites.revalidation` selects valid ones.
    """
    tasks_by_id = {task.id: task for task in ledger.read_records(Task)}
    for drop_record in ledger.read_records(TaskDropped):
        tasks_by_id.pop(drop_record.task, None)

    sorted_tasks = sorted(tasks_by_id.values(), key=lambda task: (task.date, task.position, task.id))
    return {task.id: task for task in sorted_tasks}


def read_split(ledger: Ledger) -> dict[str, SplitName]:
    """Return the current split of every assigned task, by id. The result is empty before the first split."""
    split_by_task: dict[str, SplitName] = {}
    for split_record in ledger.read_records(Split):
        split_by_task.update(split_record.tasks)
    return split_by_task


def read_tasks_in_split(ledger: Ledger, split_name: SplitName, *, include_invalid: bool = False) -> list[Task]:
    """Return the tasks of one split, oldest first. By default, omit those that failed their latest validation."""
    split_by_task = read_split(ledger)
    tasks = [task for task in read_tasks(ledger).values() if split_by_task.get(task.id) == split_name]
    return [task for task in tasks if include_invalid or not task.invalid_reason]


def get_task(ledger: Ledger, task_id: str) -> Task:
    """Return the task with `task_id`. Raise `InvalidInputError` if it does not exist or was dropped."""
    task = read_tasks(ledger).get(task_id)
    if task is None:
        raise InvalidInputError(
            f"There is no task {task_id!r}.", "Run `bakeoff suite list` to see the ids.", code="task_not_found"
        )
    return task
