"""Redaction of the commit ids of unrun tasks from the ledger of a bundle that is written before the result.

A redacted line keeps its original hash, so the seal and every later record can be verified, but its own content
cannot. A report that has its result therefore never uses redaction.
"""

import json
from collections.abc import Mapping
from typing import Any, override

from harness.storage.attempts import read_attempts
from harness.storage.ledger import Ledger, LedgerLine, serialize_line
from harness.storage.tasks import Task, read_split
from harness.utils.hashing import hash_bytes, to_canonical_json
from reports.model import Report

REDACTED_KEY = "redacted"


def permits_redaction(report: Report) -> bool:
    """Return whether the trial has neither a verdict nor a result of gate 3, so that unrun tasks may still be run."""
    if report.decision.outcome in ("challenger_wins", "incumbent_holds", "null_result"):
        return False
    return not any(claim.comparison.kind == "gate_3" and claim.comparison.difference for claim in report.claims)


def serialize_redacted_ledger(ledger: Ledger) -> bytes:
    """Return the ledger's file with a serial number instead of each commit id of an unrun task that is not dev."""
    commits = _list_unrun_commits(ledger)
    replacement_by_commit = {commit: f"withheld-{number}" for number, commit in enumerate(commits, start=1)}
    lines = []
    for line in ledger.read_lines():
        data = _replace_strings(line["data"], replacement_by_commit)
        lines.append(line if data == line["data"] else line | {"data": data, REDACTED_KEY: True})
    return b"".join(map(serialize_line, lines))


def find_last_redacted_number(ledger: Ledger) -> int | None:
    """Return the number of the last redacted record, or None if there is none."""
    return max((line["number"] for line in ledger.read_lines() if REDACTED_KEY in line), default=None)


class RedactedLedger(Ledger):
    """A bundle's ledger. The hash of a redacted line is accepted as stated; its position is still verified."""

    @override
    def _verify_next_line(self, raw_line: bytes) -> LedgerLine:
        try:
            line = json.loads(raw_line)
            stated_hash = line.pop("hash")
            rehashed_line = serialize_line(line | {"hash": hash_bytes(to_canonical_json(line))})
            # A seal is the hash of a registration, so it must always cover that record's content.
            is_redacted = REDACTED_KEY in line and line["kind"] != "registration" and isinstance(stated_hash, str)
        except ValueError, KeyError, TypeError, AttributeError, RecursionError:
            is_redacted = False
        if not is_redacted:
            return super()._verify_next_line(raw_line)
        return super()._verify_next_line(rehashed_line) | {"hash": stated_hash}


def _list_unrun_commits(ledger: Ledger) -> list[str]:
    split_by_task = read_split(ledger)
    run_task_ids = {attempt.start.task for attempt in read_attempts(ledger).values()}
    commits: list[str] = []
    for task in ledger.read_records(Task):
        if task.id not in run_task_ids and split_by_task.get(task.id) != "dev":
            commits += [task.commit, task.base_commit]
    return list(dict.fromkeys(filter(None, commits)))


def _replace_strings(value: Any, replacements: Mapping[str, str]) -> Any:
    """Return the JSON `value` with each string and object key that is in `replacements` replaced."""
    if isinstance(value, dict):
        return {replacements.get(key, key): _replace_strings(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_strings(item, replacements) for item in value]
    return replacements.get(value, value) if isinstance(value, str) else value
