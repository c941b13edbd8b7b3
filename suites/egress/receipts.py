"""Egress receipts: who received each task, when, by which route, and which parts of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Final

from harness.storage.egress import Egress
from harness.storage.ledger import Ledger, LedgerEntry
from harness.storage.tasks import read_split
from suites.tasks.ancestry import TaskAncestry
from suites.tasks.exposure import find_first_egress_entries

UNKNOWN_RECIPIENT = "(unknown)"
RECEIPT_SPLITS = ("dev", "held_out", "fresh")
UNPLACED = "unplaced"
EGRESS_PARTS: Final = ("statement", "snapshot", "oracle", "solution")


@dataclass(frozen=True)
class EgressReceipt:
    """One task that reached one recipient by one route. The fields are keys of `egress audit --json`."""

    task: str
    split: str | None
    recipient: str
    time: datetime
    """The time of the first record."""
    route: str
    parts: tuple[str, ...]
    times: int
    """The number of records that name the task: 0 if it left only inside a later task's snapshot."""
    inherited: bool
    """Whether the first record came from another trial."""


def list_egress_receipts(ledger: Ledger) -> list[EgressReceipt]:
    """Return the receipts, sorted by recipient, route and task date."""
    entries_by_destination: dict[tuple[str, str], list[LedgerEntry[Egress]]] = defaultdict(list)
    for entry in ledger.read_entries(Egress):
        entries_by_destination[entry.record.recipient or UNKNOWN_RECIPIENT, entry.record.route].append(entry)

    receipts: list[EgressReceipt] = []
    for (recipient, route), entries in sorted(entries_by_destination.items()):
        receipts += _iter_route_receipts(ledger, recipient, route, entries)
    return receipts


def _iter_route_receipts(
    ledger: Ledger, recipient: str, route: str, entries: list[LedgerEntry[Egress]]
) -> Iterator[EgressReceipt]:
    ancestry = TaskAncestry(ledger)
    split_by_task = read_split(ledger)
    records_by_task: dict[str, list[Egress]] = defaultdict(list)
    snapshot_tasks = []
    for entry in entries:
        for task_id in entry.record.tasks:
            records_by_task[task_id].append(entry.record)
            if "snapshot" in entry.record.parts:
                snapshot_tasks.append(ancestry.tasks[task_id])

    ancestor_ids = ancestry.collect_ancestor_ids(snapshot_tasks)
    first_entries = find_first_egress_entries(ancestry, entries)
    tasks = [ancestry.tasks[task_id] for task_id in first_entries]
    for task in sorted(tasks, key=lambda task: (task.date, task.position)):
        records = records_by_task[task.id]
        parts: set[str] = {part for record in records for part in record.parts}
        # A later snapshot holds the fix and the tests of every task that came from a commit.
        if task.origin != "added" and task.id in ancestor_ids:
            parts |= {"oracle", "solution"}
        first_entry = first_entries[task.id]
        inherited = first_entry.record.inherited
        yield EgressReceipt(
            task=task.id,
            split=split_by_task.get(task.id),
            recipient=recipient,
            time=inherited.time if inherited else first_entry.time,
            route=route,
            parts=tuple(part for part in EGRESS_PARTS if part in parts),
            times=len(records),
            inherited=inherited is not None,
        )


def group_tasks_by_recipient(receipts: Sequence[EgressReceipt]) -> dict[str, dict[str, list[str]]]:
    """Return the distinct task ids by split, for each recipient.

    Each of `RECEIPT_SPLITS` is always a key. `retired` and `UNPLACED` are keys only if they have tasks.
    """
    groups: dict[str, dict[str, list[str]]] = {}
    for receipt in receipts:
        task_ids_by_split = groups.setdefault(receipt.recipient, {split: [] for split in RECEIPT_SPLITS})
        task_ids = task_ids_by_split.setdefault(receipt.split or UNPLACED, [])
        if receipt.task not in task_ids:
            task_ids.append(receipt.task)
    return groups
