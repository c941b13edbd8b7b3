"""Appending to the ledger, verification of its chain, and the registry of record types."""

import json
import subprocess
import sys
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import IntegrityError, InvalidInputError
from harness.storage.ledger import RECORD_TYPES, Ledger, LedgerRecord
from harness.storage.tasks import TaskDropped
from harness.utils.hashing import hash_bytes, to_canonical_json

APPEND_SCRIPT = """\
import sys
from pathlib import Path

from harness.storage.ledger import Ledger
from harness.storage.tasks import TaskDropped

ledger = Ledger(Path(sys.argv[1]))
for number in range(25):
    ledger.append(TaskDropped(task=f"{sys.argv[2]}{number}", why=""))
"""


@pytest.fixture
def ledger_path(tmp_path):
    return tmp_path / "ledger.jsonl"


def append_task_ids(ledger_path, *task_ids):
    """Append one record for each id, each through a new `Ledger`."""
    for task_id in task_ids:
        Ledger(ledger_path).append(TaskDropped(task=task_id, why=""))


def read_task_ids(ledger_path):
    return [record.task for record in Ledger(ledger_path).read_records(TaskDropped)]


def rewrite_only_line(ledger_path, **fields):
    """Replace `fields` in a ledger of one line, and recompute that line's hash."""
    line = json.loads(ledger_path.read_text()) | fields
    del line["hash"]
    line["hash"] = hash_bytes(to_canonical_json(line))
    ledger_path.write_bytes(to_canonical_json(line) + b"\n")


@pytest.mark.slow
@given(task_ids=st.lists(st.text(), max_size=3))
def test_ledger_round_trips_any_text(tmp_path_factory, task_ids):
    ledger_path = tmp_path_factory.mktemp("ledger") / "ledger.jsonl"
    append_task_ids(ledger_path, *task_ids)

    assert read_task_ids(ledger_path) == task_ids


def test_ledger_ignores_and_overwrites_incomplete_last_line(ledger_path):
    append_task_ids(ledger_path, "one", "two")
    ledger_path.write_bytes(ledger_path.read_bytes()[:-20])
    assert read_task_ids(ledger_path) == ["one"]

    append_task_ids(ledger_path, "three")
    assert read_task_ids(ledger_path) == ["one", "three"]


@pytest.mark.parametrize(
    ("corrupt_lines", "expected_code", "record_number"),
    [
        (lambda lines: [lines[0].replace("one", "uno"), *lines[1:]], "ledger_record_modified", 1),
        (lambda lines: [lines[0], lines[2]], "ledger_chain_broken", 2),
        (lambda lines: [lines[1], lines[0], lines[2]], "ledger_chain_broken", 1),
        (lambda lines: [lines[0], "[]\n", *lines[1:]], "ledger_record_unreadable", 2),
    ],
    ids=["edited", "removed", "reordered", "inserted"],
)
def test_ledger_reports_corrupt_record(ledger_path, corrupt_lines, expected_code, record_number):
    append_task_ids(ledger_path, "one", "two", "three")
    lines = ledger_path.read_text().splitlines(keepends=True)
    ledger_path.write_text("".join(corrupt_lines(lines)))

    with pytest.raises(IntegrityError) as raised:
        read_task_ids(ledger_path)

    assert raised.value.code == expected_code
    assert f"Record {record_number} " in raised.value.cause


def test_ledger_reports_truncation_after_read(ledger_path):
    append_task_ids(ledger_path, "one")
    ledger = Ledger(ledger_path)
    ledger.read_lines()
    ledger_path.write_bytes(b"")

    with pytest.raises(IntegrityError) as raised:
        ledger.read_lines()

    assert raised.value.code == "ledger_truncated"


def test_ledger_reports_record_with_missing_fields(ledger_path):
    append_task_ids(ledger_path, "one")
    rewrite_only_line(ledger_path, data={})

    with pytest.raises(IntegrityError) as raised:
        read_task_ids(ledger_path)

    assert raised.value.code == "ledger_record_invalid"


def test_ledger_rejects_newer_format(ledger_path):
    append_task_ids(ledger_path, "one")
    rewrite_only_line(ledger_path, version=99)

    with pytest.raises(InvalidInputError) as raised:
        read_task_ids(ledger_path)

    assert raised.value.code == "ledger_format_unsupported"


@pytest.mark.slow
def test_ledger_serializes_appends_of_concurrent_processes(ledger_path):
    writers = [subprocess.Popen([sys.executable, "-c", APPEND_SCRIPT, ledger_path, prefix]) for prefix in "abc"]
    exit_codes = [writer.wait() for writer in writers]

    assert exit_codes == [0, 0, 0]
    assert len(set(read_task_ids(ledger_path))) == 75


def test_record_type_is_registered_under_its_kind():
    with mock.patch.dict(RECORD_TYPES):

        class ExampleRecord(LedgerRecord):
            kind = "example"

        assert RECORD_TYPES["example"] is ExampleRecord


def test_record_type_with_duplicate_kind_is_rejected():
    with pytest.raises(TypeError, match="task_dropped"):

        class DuplicateRecord(LedgerRecord):
            kind = "task_dropped"

    assert RECORD_TYPES["task_dropped"] is TaskDropped
