"""Read-only snapshots of a ledger."""

import pytest

from harness.storage.ledger import Ledger
from harness.storage.ledger_snapshot import LedgerSnapshot
from harness.storage.tasks import TaskDropped

FIRST_RECORD = TaskDropped(task="first", why="")
SECOND_RECORD = TaskDropped(task="second", why="")


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path / "ledger.jsonl")
    ledger.append(FIRST_RECORD)
    return ledger


def test_snapshot_excludes_later_records(ledger):
    snapshot = LedgerSnapshot(ledger)
    ledger.append(SECOND_RECORD)

    assert snapshot.read_records(TaskDropped) == [FIRST_RECORD]


def test_snapshot_with_record_count_reproduces_earlier_file(ledger):
    earlier_content = ledger.path.read_bytes()
    earlier_head_hash = ledger.read_head_hash()
    ledger.append(SECOND_RECORD)

    snapshot = LedgerSnapshot(ledger, record_count=1)

    assert snapshot.to_bytes() == earlier_content
    assert snapshot.read_head_hash() == earlier_head_hash


def test_snapshot_rejects_append(ledger):
    original_content = ledger.path.read_bytes()

    with pytest.raises(TypeError):
        LedgerSnapshot(ledger).append(SECOND_RECORD)

    assert ledger.path.read_bytes() == original_content
