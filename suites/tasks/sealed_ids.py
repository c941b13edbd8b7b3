"""The tasks that a seal fixes. Only a person's explicit edit may change one."""

from harness.storage.ledger import Ledger

SEAL_RECORD_KIND = "registration"
"""The record's type is defined in `gates`, which this package cannot import."""


def read_sealed_task_ids(ledger: Ledger) -> set[str]:
    """Return the ids of the tasks in any registration or amendment."""
    seals = (line for line in ledger.read_lines() if line["kind"] == SEAL_RECORD_KIND)
    return {task_id for seal in seals for task_id in seal["data"]["terms"]["tasks"]}


def is_registered(ledger: Ledger) -> bool:
    """Return whether the ledger has a seal."""
    return any(line["kind"] == SEAL_RECORD_KIND for line in ledger.read_lines())
