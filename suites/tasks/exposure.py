"""Exposure: which tasks reached a party that could tune an agent on them.

It depends only on the ledger, so that `verify` can recompute it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from harness.storage.egress import Egress
from harness.storage.ledger import Ledger, LedgerEntry
from suites.tasks.ancestry import TaskAncestry

UNDATED_ROUTES = ("leak", "declared")
"""Egress by these routes is recorded an unknown time after it happened, so it counts from entry number 0."""


def compute_exposures(
    ledger: Ledger,
    *,
    agent: str,
    recipient: str,
    side: str,
    configuration: str,
    interleaved_agents: Collection[tuple[str, str]] = (),
) -> dict[str, int]:
    """Return, by task id, the ledger entry number from which the task is exposed to `agent`.

    Egress to `recipient` exposes a task, unless it is the agent's model API traffic under the hash `configuration`.
    Egress to an unknown recipient exposes it to every challenger. Recipients are compared without case.

    Another trial's traffic is never exempt for a challenger, which could otherwise repeat trials until it wins one.

    `interleaved_agents` has the name and configuration hash of each agent that was sealed with this one, and whose
    attempts are interleaved with its attempts. Their model API traffic is exempt too: it gives a shared recipient no
    more opportunity to tune than the agent's own traffic does.
    """
    exempt_senders = {(agent, configuration), *interleaved_agents}

    def is_exposing(egress: Egress) -> bool:
        if egress.recipient is None:
            return side == "challenger"
        if normalize_recipient(egress.recipient) != normalize_recipient(recipient):
            return False
        if egress.route != "model_api":
            return True
        sender = (egress.agent, egress.configuration)
        if egress.inherited:
            return side == "challenger" or sender != (agent, configuration)
        return sender not in exempt_senders

    entries = [entry for entry in ledger.read_entries(Egress) if is_exposing(entry.record)]
    entries.sort(key=_get_effective_entry_number)
    first_entries = find_first_egress_entries(TaskAncestry(ledger), entries)
    return {task_id: _get_effective_entry_number(entry) for task_id, entry in first_entries.items()}


def normalize_recipient(name: str | None) -> str | None:
    """Return the key by which recipients are compared. None stands for an unknown recipient."""
    return name.strip().casefold() if name else None


def find_first_egress_entries(
    ancestry: TaskAncestry, entries: Iterable[LedgerEntry[Egress]]
) -> dict[str, LedgerEntry[Egress]]:
    """Return, by task id, the first of `entries` that sent the task or a snapshot that contains its reference patch."""
    first_entries: dict[str, LedgerEntry[Egress]] = {}
    tasks_by_history = ancestry.group_by_history(ancestry.tasks.values())
    # By history, the index of the oldest task that no snapshot sent so far contains. Each task is visited once.
    next_indexes: dict[str, int] = defaultdict(int)

    for entry in entries:
        for task_id in entry.record.tasks:
            first_entries.setdefault(task_id, entry)
            task = ancestry.tasks.get(task_id)
            if task is None or "snapshot" not in entry.record.parts:
                continue

            history_name = ancestry.get_history_name(task)
            history_tasks = tasks_by_history[history_name]
            index = next_indexes[history_name]
            while history_tasks[index].position < task.position:
                first_entries.setdefault(history_tasks[index].id, entry)
                index += 1
            next_indexes[history_name] = index
    return first_entries


def _get_effective_entry_number(entry: LedgerEntry[Egress]) -> int:
    if entry.record.inherited:
        return entry.record.inherited.after_record
    return 0 if entry.record.route in UNDATED_ROUTES else entry.number
