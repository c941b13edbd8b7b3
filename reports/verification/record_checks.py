"""Consistency checks between ledger records. They detect edits even if the hash chain was recomputed."""

from collections.abc import Iterator
from enum import Enum, auto

# A record type registers itself in RECORD_TYPES on import. These modules define the types not imported by name below.
import gates.compatibility.status  # noqa: F401
import harness.agents.pins
import harness.agents.spending
import harness.workspace.images.pins
import harness.workspace.toolchain_pins  # noqa: F401
import suites.tasks.ancestry
import suites.tasks.approvals
import suites.tasks.import_records
import suites.tasks.oracle_strength
import suites.tasks.rejections
import suites.tasks.tuning  # noqa: F401
from gates.registration.draws import has_reproducible_draws
from gates.registration.records import Registration
from gates.review.records import ReviewSetClosed, SubmittedReview
from harness.runner.attempt_identity import compute_attempt_id
from harness.storage.attempts import GRADING_RULES_VERSION, AttemptCaptured, AttemptGraded, AttemptStarted
from harness.storage.baselines import BaselineRecorded
from harness.storage.egress import Egress
from harness.storage.ledger import RECORD_TYPES, Ledger, LedgerEntry, LedgerRecord
from harness.storage.tasks import Task

SEALED_ATTEMPT_PURPOSES = ("gate_2", "gate_3", "held_out")

type AttemptRecord = AttemptStarted | AttemptCaptured | AttemptGraded


def list_entries_in_order(ledger: Ledger) -> list[LedgerEntry[LedgerRecord]]:
    """Parse the entries of every record type, oldest first. Raise `IntegrityError` if a record is invalid."""
    entries: list[LedgerEntry[LedgerRecord]] = []
    for record_type in list(RECORD_TYPES.values()):
        entries += ledger.read_entries(record_type)
    return sorted(entries, key=lambda entry: entry.number)


def find_ledger_inconsistencies(ledger: Ledger) -> Iterator[str]:
    """Yield a message for each record that bakeoff could not have written at its position in the ledger."""
    validator = _RecordSequenceValidator()
    for entry in list_entries_in_order(ledger):
        if violation := validator.find_violation(entry.record):
            yield f"Record {entry.number} {violation}."
        validator.apply_record(entry.record)


class _AttemptState(Enum):
    STARTED = auto()
    CAPTURED = auto()
    FINAL = auto()


class _RecordSequenceValidator:
    """Tracks the state that the records so far establish, and checks the next record against it."""

    def __init__(self) -> None:
        self._task_ids: set[str] = set()
        self._deferring_task_ids: set[str] = set()
        """The tasks of which every version so far defers its baseline."""
        self._task_ids_with_baseline: set[str] = set()
        self._task_by_attempt: dict[str, str] = {}
        self._closed_review_set_ids: set[str] = set()
        self._state_by_attempt: dict[str, _AttemptState] = {}
        self._final_grade_by_attempt: dict[str, AttemptGraded] = {}
        self._registration: Registration | None = None

    def apply_record(self, record: LedgerRecord) -> None:
        """Update the state with `record`, whether or not it is valid."""
        match record:
            case Task():
                if not record.defers_baseline:
                    self._deferring_task_ids.discard(record.id)
                elif record.id not in self._task_ids:
                    self._deferring_task_ids.add(record.id)
                self._task_ids.add(record.id)
            case BaselineRecorded():
                self._task_ids_with_baseline.add(record.task)
            case Registration():
                self._registration = record
            case ReviewSetClosed():
                self._closed_review_set_ids.add(record.review_set)
            case AttemptStarted() | AttemptCaptured() | AttemptGraded():
                if isinstance(record, AttemptStarted):
                    self._task_by_attempt[record.attempt] = record.task
                if isinstance(record, AttemptGraded) and record.outcome != "error":
                    self._final_grade_by_attempt[record.attempt] = record
                self._state_by_attempt[record.attempt] = self._get_next_state(record)

    def _get_next_state(self, record: AttemptRecord) -> _AttemptState:
        if record.attempt in self._final_grade_by_attempt:
            return _AttemptState.FINAL
        if isinstance(record, AttemptCaptured) or self._state_by_attempt.get(record.attempt) is _AttemptState.CAPTURED:
            return _AttemptState.CAPTURED
        return _AttemptState.STARTED

    def find_violation(self, record: LedgerRecord) -> str | None:
        """Return why `record` cannot come next, as the predicate of a sentence, or None if it can."""
        match record:
            case SubmittedReview() if record.review_set in self._closed_review_set_ids:
                return "adds a review after its set was closed"
            case Registration() if not has_reproducible_draws(record, self._registration):
                return "seals tasks that its seed does not draw"
            case Egress() if not self._task_ids.issuperset(record.tasks):
                return "sends a task that the ledger does not have"
            case AttemptStarted():
                return self._find_order_violation(record) or self._find_start_violation(record)
            case AttemptGraded() if not 1 <= record.rules <= GRADING_RULES_VERSION:
                return f"grades attempt {record.attempt} under rules {record.rules}, which this release does not have"
            case AttemptGraded() if record.outcome == "resolved" and self._lacks_baseline(record.attempt):
                return f"resolves attempt {record.attempt}, whose task has no baseline"
            case AttemptCaptured() | AttemptGraded():
                return self._find_order_violation(record)
        return None

    def _lacks_baseline(self, attempt_id: str) -> bool:
        task_id = self._task_by_attempt.get(attempt_id)
        return task_id in self._deferring_task_ids and task_id not in self._task_ids_with_baseline

    def _find_order_violation(self, record: AttemptRecord) -> str | None:
        state = self._state_by_attempt.get(record.attempt)
        if state is _AttemptState.FINAL:
            if isinstance(record, AttemptGraded) and record.supersedes(self._final_grade_by_attempt[record.attempt]):
                return None
            return f"continues attempt {record.attempt}, which already had its outcome"
        if state is None and not isinstance(record, AttemptStarted):
            return f"belongs to attempt {record.attempt}, whose start is missing"
        if isinstance(record, AttemptGraded) and record.outcome != "error" and state is not _AttemptState.CAPTURED:
            return f"grades attempt {record.attempt}, whose diff is missing"
        return None

    def _find_start_violation(self, start: AttemptStarted) -> str | None:
        if start.task not in self._task_ids:
            return f"runs {start.task}, a task that the ledger does not have"
        if start.purpose in SEALED_ATTEMPT_PURPOSES and self._registration is None:
            return "starts a sealed comparison before the registration"
        if start.purpose == "imported":  # Its id hashes the imported patch, which is not in the ledger.
            return None
        if start.attempt != compute_attempt_id(
            start.task, start.agent, start.run, start.configuration, start.conditions
        ):
            return f"gives attempt {start.attempt} another task, agent, run or configuration than its id was made from"
        return None
