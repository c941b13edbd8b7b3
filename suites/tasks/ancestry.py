"""Ancestry between tasks: a snapshot counts as containing the reference patch of every earlier task of its history.

That includes the earlier tasks of a parallel branch, whose fixes may have been backported in another form.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from itertools import groupby

from harness.protocol.model import Protocol
from harness.storage.ledger import Ledger, LedgerRecord
from harness.storage.tasks import Task


class SharedHistory(LedgerRecord):
    """Several repositories of the protocol have the same source, as the packages of a monorepo do.

    A snapshot of one of them contains the earlier commits of the others.
    """

    kind = "shared_history"

    first_with_source: dict[str, str]
    """Maps a repository's name to the name of the first repository with the same source."""


class TaskAncestry:
    """Groups and orders the ledger's tasks by git history.

    If `protocol` is given, repositories that have the same source in it share a history, even if the ledger does not
    record that yet. `tasks` maps ids to tasks. It includes dropped tasks, whose snapshots may have been sent.
    """

    def __init__(self, ledger: Ledger, protocol: Protocol | None = None) -> None:
        self.tasks = {task.id: task for task in ledger.read_records(Task)}

        self._recorded_history_names: dict[str, str] = {}
        for record in ledger.read_records(SharedHistory):
            self._recorded_history_names |= record.first_with_source

        self._history_names = dict(self._recorded_history_names)
        if protocol:
            self._add_shared_sources(protocol)

    def list_unrecorded_shared_histories(self) -> list[SharedHistory]:
        """Return the record to append if the protocol has shared sources that the ledger lacks, else an empty list."""
        if self._history_names == self._recorded_history_names:
            return []
        return [SharedHistory(first_with_source=self._history_names)]

    def get_history_name(self, task: Task) -> str:
        """Return the name of the first repository that has the same source as the repository of `task`."""
        return self._history_names.get(task.repository, task.repository)

    def group_by_history(self, tasks: Iterable[Task]) -> dict[str, list[Task]]:
        """Return `tasks` by history name. Each list is ordered by position, oldest first."""
        tasks_by_history = defaultdict(list)
        for task in sorted(tasks, key=lambda task: (task.position, task.date, task.id)):
            tasks_by_history[self.get_history_name(task)].append(task)
        return tasks_by_history

    def collect_ancestor_ids(self, tasks: Iterable[Task]) -> set[str]:
        """Return the ids of the tasks whose reference patches the snapshots of `tasks` count as containing."""
        max_positions = {name: group[-1].position for name, group in self.group_by_history(tasks).items()}
        return {
            task.id
            for task in self.tasks.values()
            if task.position < max_positions.get(self.get_history_name(task), task.position)
        }

    def compute_effective_dates(self, tasks: Iterable[Task]) -> dict[str, datetime]:
        """Return, by task id, the earliest of the task's date and the dates of its descendants among `tasks`.

        Commit dates can be wrong, and ancestry cannot.
        """
        effective_dates: dict[str, datetime] = {}
        for history_tasks in self.group_by_history(tasks).values():
            upper_bound: datetime | None = None
            for _, siblings in groupby(reversed(history_tasks), key=lambda task: task.position):
                sibling_dates = {task.id: min(task.date, upper_bound or task.date) for task in siblings}
                upper_bound = min(sibling_dates.values())
                effective_dates |= sibling_dates
        return effective_dates

    def _add_shared_sources(self, protocol: Protocol) -> None:
        history_names_by_source: dict[str, str] = {}
        for name, repository in protocol.repositories.items():
            history_name = history_names_by_source.setdefault(repository.source, self._history_names.get(name, name))
            if history_name != name:
                self._history_names[name] = history_name
