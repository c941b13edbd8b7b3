"""Assignment of tasks to splits by date: dev is oldest, then held-out, then fresh.

An assigned task never moves to another split. It can only be retired.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from harness.errors import InvalidInputError
from harness.protocol.model import Protocol
from harness.storage.attempts import AttemptStarted
from harness.storage.egress import Egress
from harness.storage.ledger import Ledger, LedgerRecord
from harness.storage.tasks import HistoryPosition, Split, SplitName, Task, read_split, read_tasks
from harness.trial import Trial
from suites.tasks.ancestry import TaskAncestry
from suites.tasks.import_records import read_tuned_task_ids

DEFAULT_DEV_FRACTION = 60 / 187
"""The fraction of the tasks before the fresh window that are dev tasks, if `suite.dev` is not set."""
SPLIT_ORDER: tuple[SplitName, ...] = ("dev", "held_out", "fresh")
"""The splits from oldest to newest. A split's rank is its index here."""


class FreshWindow(NamedTuple):
    """The first and the last day of the fresh window, both inclusive. The field names are `--json` keys."""

    fresh_from: date
    as_of: date


def compute_fresh_window(protocol: Protocol, ledger: Ledger, today: date | None = None) -> FreshWindow:
    """Return the fresh window, which ends on `suite.as_of` or, if that is not set, on `today` (by default, in UTC).

    Once a split is recorded, the window's start is fixed and its end never moves back.
    """
    as_of = protocol.suite.as_of or today or datetime.now(UTC).date()
    last_split = ledger.find_last_record(Split)
    if last_split:
        return FreshWindow(last_split.fresh_from, max(last_split.as_of, as_of))

    # Ordinals are clamped, because a large `fresh_weeks` would overflow date arithmetic.
    day_before_window = date.fromordinal(max(1, as_of.toordinal() - 7 * protocol.suite.fresh_weeks))
    return FreshWindow(day_before_window + timedelta(days=1), as_of)


def split_suite(trial: Trial) -> dict[str, SplitName]:
    """Record the first split, or extend it to the tasks added since. Return the new assignments by task id."""
    with trial.ledger.acquire_write_lock():
        split = compute_next_split(trial.protocol, trial.ledger)
        records: list[LedgerRecord] = []
        records += TaskAncestry(trial.ledger, trial.protocol).list_unrecorded_shared_histories()
        if split.tasks:
            records.append(split)
        if records:
            trial.ledger.append(*records)
    return split.tasks


def assign_new_tasks_to_splits(trial: Trial) -> dict[str, SplitName]:
    """Call `split_suite` if the suite has been split, and otherwise do nothing. Call it after adding tasks."""
    if trial.ledger.find_last_record(Split) is None:
        return {}
    return split_suite(trial)


def compute_next_split(protocol: Protocol, ledger: Ledger) -> Split:
    """Return the record that would assign the unassigned tasks, without appending it.

    A task dated after the fresh window stays unassigned until the window reaches it. For the first split, raise
    `InvalidInputError` if there is no task to assign, or if `suite.dev` exceeds the number of older tasks.
    """
    ancestry = TaskAncestry(ledger, protocol)
    window = compute_fresh_window(protocol, ledger)
    last_split = ledger.find_last_record(Split)
    existing_splits = read_split(ledger)
    active_tasks = read_tasks(ledger)
    dates = ancestry.compute_effective_dates(
        task for task in ancestry.tasks.values() if task.id in active_tasks or task.id in existing_splits
    )

    unassigned_tasks = [task for task in active_tasks.values() if task.id not in existing_splits]
    new_tasks = [task for task in unassigned_tasks if dates[task.id].date() <= window.as_of]
    new_tasks.sort(key=lambda task: (dates[task.id], task.position))
    older_ids = [task.id for task in new_tasks if dates[task.id].date() < window.fresh_from]

    if last_split:
        dev_ids = _select_late_dev_ids(older_ids, existing_splits, dates)
        as_of = max([last_split.as_of, *(dates[task.id].date() for task in new_tasks)])
    else:
        _require_tasks(new_tasks, active_tasks, window)
        dev_ids = older_ids[: _compute_dev_count(protocol.suite.dev, len(older_ids), window)]
        as_of = window.as_of

    tuned_ids = read_tuned_task_ids(ledger)
    splits_by_date = _assign_by_date(new_tasks, older_ids, dev_ids, tuned_ids)
    new_splits = _correct_for_ancestry(ancestry, existing_splits, new_tasks, splits_by_date)
    for task_id in _list_ids_to_retire(ledger, existing_splits, new_splits, tuned_ids):
        new_splits[task_id] = "retired"
    return Split(as_of=as_of, fresh_from=window.fresh_from, tasks=new_splits)


def _require_tasks(new_tasks: Sequence[Task], active_tasks: Mapping[str, Task], window: FreshWindow) -> None:
    if not active_tasks:
        raise InvalidInputError(
            "There are no tasks to split.", "Run `bakeoff suite mine` or `bakeoff suite import PATH`.", code="no_tasks"
        )
    if not new_tasks:
        raise InvalidInputError(
            f"Every task is dated after {window.as_of}.", "Set `suite.as_of` to a later day.", code="tasks_after_as_of"
        )


def _compute_dev_count(dev_setting: int | float | None, older_count: int, window: FreshWindow) -> int:
    """Convert `suite.dev`, which is a count, a fraction or unset, to a number of tasks."""
    if isinstance(dev_setting, int):
        if dev_setting > older_count:
            raise InvalidInputError(
                f"`suite.dev` asks for {dev_setting} dev tasks, and {older_count} are older than the fresh window, "
                f"which starts on {window.fresh_from}.",
                "Mine more tasks, lower `suite.dev`, or omit it: by default it is about a third.",
                code="too_few_dev_tasks",
            )
        return dev_setting

    fraction = DEFAULT_DEV_FRACTION if dev_setting is None else dev_setting
    rounded_count = int(older_count * fraction + 0.5)
    min_count = 1 if fraction > 0 and older_count > 1 else 0
    return max(rounded_count, min_count)


def _select_late_dev_ids(
    older_ids: Sequence[str], existing_splits: Mapping[str, SplitName], dates: Mapping[str, datetime]
) -> list[str]:
    """Return those of `older_ids` that are dated before the newest existing dev task."""
    dev_dates = [dates[task_id] for task_id, split in existing_splits.items() if split == "dev"]
    if not dev_dates:
        return []
    newest_dev_date = max(dev_dates)
    return [task_id for task_id in older_ids if dates[task_id] < newest_dev_date]


def _assign_by_date(
    new_tasks: Sequence[Task], older_ids: Sequence[str], dev_ids: Sequence[str], tuned_ids: set[str]
) -> dict[str, SplitName]:
    """Return each new task's split before the ancestry correction. A task that was tuned on is never fresh."""
    splits: dict[str, SplitName] = {task.id: "held_out" if task.id in tuned_ids else "fresh" for task in new_tasks}
    for task_id in older_ids:
        splits[task_id] = "held_out"
    for task_id in dev_ids:
        splits[task_id] = "dev"
    return splits


class _SplitPositionRanges:
    """The lowest and highest task position of each split in each history."""

    def __init__(self, ancestry: TaskAncestry) -> None:
        self._ancestry = ancestry
        self._ranges: dict[tuple[str, SplitName], tuple[HistoryPosition, HistoryPosition]] = {}

    def add_task(self, task: Task, split: SplitName) -> None:
        """Extend the range of `split` to include `task`."""
        key = (self._ancestry.get_history_name(task), split)
        min_position, max_position = self._ranges.get(key, (task.position, task.position))
        self._ranges[key] = (min(min_position, task.position), max(max_position, task.position))

    def constrain_split(self, task: Task, split: SplitName) -> SplitName:
        """Return the split nearest to `split` that is not before an ancestor's split, nor after a descendant's.

        If the two limits conflict, the descendant's applies.
        """
        history_name = self._ancestry.get_history_name(task)
        min_rank = 0
        max_rank = len(SPLIT_ORDER) - 1
        for rank, other_split in enumerate(SPLIT_ORDER):
            position_range = self._ranges.get((history_name, other_split))
            if position_range is None:
                continue
            min_position, max_position = position_range
            if min_position < task.position:
                min_rank = max(min_rank, rank)
            if max_position > task.position:
                max_rank = min(max_rank, rank)

        rank = max(SPLIT_ORDER.index(split), min_rank)
        return SPLIT_ORDER[min(rank, max_rank)]


def _correct_for_ancestry(
    ancestry: TaskAncestry,
    existing_splits: Mapping[str, SplitName],
    new_tasks: Sequence[Task],
    splits_by_date: Mapping[str, SplitName],
) -> dict[str, SplitName]:
    """Adjust `splits_by_date`, so that no snapshot contains the reference patch of a task in a later split.

    A task that ancestry would force into the fresh split, but that does not qualify as fresh, is retired.
    """
    position_ranges = _SplitPositionRanges(ancestry)
    for task_id, split in existing_splits.items():
        position_ranges.add_task(ancestry.tasks[task_id], split)

    new_splits: dict[str, SplitName] = {}
    for task in new_tasks:
        split = position_ranges.constrain_split(task, splits_by_date[task.id])
        if split == "fresh" and splits_by_date[task.id] != "fresh":
            split = "retired"
        new_splits[task.id] = split
        position_ranges.add_task(task, split)
    return new_splits


def _list_ids_to_retire(
    ledger: Ledger, existing_splits: Mapping[str, SplitName], new_splits: Mapping[str, SplitName], tuned_ids: set[str]
) -> list[str]:
    """Return the new tasks outside dev that were already used, and the fresh tasks that now count as tuned on."""
    used_ids = _read_used_task_ids(ledger)
    used_new_ids = [task_id for task_id, split in new_splits.items() if split != "dev" and task_id in used_ids]
    tuned_fresh_ids = [task_id for task_id in tuned_ids if existing_splits.get(task_id) == "fresh"]
    return used_new_ids + tuned_fresh_ids


def _read_used_task_ids(ledger: Ledger) -> set[str]:
    """Return the ids of the tasks that were attempted, or that left the network.

    A rewritten statement and another trial's egress do not count: each exposes the task to one recipient only.
    """
    task_ids = {start_record.task for start_record in ledger.read_records(AttemptStarted)}
    for egress in ledger.read_records(Egress):
        if egress.route != "rewrite" and not egress.inherited:
            task_ids.update(egress.tasks)
    return task_ids
