"""The protocol's recipients, and records of tasks that were sent to them outside bakeoff."""

from collections.abc import Sequence

from harness.errors import InvalidInputError
from harness.protocol.model import Protocol
from harness.runner.egress import record_egress
from harness.storage.egress import Egress
from harness.storage.ledger import Ledger
from harness.storage.tasks import Task, read_split, read_tasks
from harness.trial import Trial
from suites.egress.receipts import EGRESS_PARTS


def list_recipients(protocol: Protocol) -> list[str]:
    """Return the distinct recipients of the protocol's agents."""
    return list(dict.fromkeys(map(protocol.get_recipient, protocol.agents)))


def resolve_recipient(protocol: Protocol, name: str) -> str:
    """Return the recipient that `name` means, ignoring case and surrounding spaces.

    Raise `InvalidInputError` if there is none, because a record with a misspelt recipient would expose nothing.
    """
    recipients = list_recipients(protocol)
    if name in recipients:
        return name
    matches = [recipient for recipient in recipients if recipient.casefold() == name.strip().casefold()]
    if len(matches) == 1:
        return matches[0]

    if name in protocol.agents:
        next_step = f"Use its recipient: {protocol.get_recipient(name)}."
        raise InvalidInputError(f"{name} is an agent, not a recipient.", next_step, code="recipient_not_found")
    next_step = "Add its agent under `agents`."
    if recipients:
        next_step = f"Use one of: {', '.join(recipients)}; or add its agent under `agents`."
    raise InvalidInputError(f"The protocol names no recipient {name!r}.", next_step, code="recipient_not_found")


def resolve_recipient_or_unknown(protocol: Protocol, name: str) -> str | None:
    """Call `resolve_recipient`, or return None for `unknown`, which counts against every challenger."""
    if name.lower() == "unknown" and name not in list_recipients(protocol):
        return None
    return resolve_recipient(protocol, name)


def record_declared_egress(
    trial: Trial, recipient: str | None, task_ids: Sequence[str], split: str | None, parts: Sequence[str], note: str
) -> Egress:
    """Append a record that `task_ids` and the tasks of `split` were sent. Empty `parts` means all parts.

    The record counts from the start of the trial, and cannot be undone.
    """
    selected_ids = _select_tasks(trial.ledger, parse_option_values(task_ids), split)
    part_names = parse_option_values(parts) or EGRESS_PARTS
    for part_name in part_names:
        if part_name not in EGRESS_PARTS:
            next_step = f"Use any of: {', '.join(EGRESS_PARTS)}."
            raise InvalidInputError(f"A task has no part {part_name!r}.", next_step, code="invalid_option")

    note_blob = trial.blobs.put(note) if note else None
    egress = Egress.model_validate(
        {"tasks": selected_ids, "recipient": recipient, "route": "declared", "parts": part_names, "note": note_blob}
    )
    record_egress(trial, egress)
    return egress


def parse_option_values(values: Sequence[str]) -> list[str]:
    """Return the distinct lowercase words of a repeatable option, whose values may be comma-separated."""
    words = " ".join(values).lower().replace(",", " ").split()
    return list(dict.fromkeys(words))


def _select_tasks(ledger: Ledger, task_ids: list[str], split: str | None) -> tuple[str, ...]:
    """Return `task_ids`, which may include dropped tasks, followed by the tasks of `split`."""
    existing_ids = {task.id for task in ledger.read_records(Task)}
    for task_id in task_ids:
        if task_id not in existing_ids:
            next_step = "Run `bakeoff suite list` to see the ids."
            raise InvalidInputError(f"There is no task {task_id!r}.", next_step, code="task_not_found")

    split_task_ids = []
    if split_name := (split or "").strip().lower().replace("-", "_"):
        split_by_task = read_split(ledger)
        split_task_ids = [task_id for task_id in read_tasks(ledger) if split_by_task.get(task_id) == split_name]
        if not split_task_ids:
            next_step = "Use dev, held_out or fresh, once the suite is split."
            raise InvalidInputError(f"No task is in a split named {split!r}.", next_step, code="empty_split")

    if not task_ids and not split_task_ids:
        raise InvalidInputError("No task was specified.", "Give --task ID or --split S.", code="invalid_usage")
    return tuple(dict.fromkeys([*task_ids, *split_task_ids]))
