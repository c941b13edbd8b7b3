"""The ledger records of attempts, and the state of each attempt that is folded from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from harness.errors import InvalidInputError
from harness.storage.blobs import BlobId
from harness.storage.index_ranges import IndexRanges
from harness.storage.ledger import FrozenModel, Ledger, LedgerEntry, LedgerRecord
from harness.storage.reasons import INFRASTRUCTURE_TERMINATIONS, AttemptReason, Termination
from harness.storage.tasks import SplitName

GRADING_RULES_VERSION = 2
"""Version 1, of releases up to 0.2.0, had no controls and identified a test by its class and name alone."""

AttemptOutcome = Literal["resolved", "unresolved", "error"]
AttemptPurpose = Literal["run", "gate_1", "gate_2", "held_out", "gate_3", "imported"]


class AttemptUsage(FrozenModel):
    """An attempt's use of the gateway. None means unknown, and is never shown as zero."""

    calls: int = 0
    """The number of model calls that were sent."""
    input_tokens: int | None = None
    """Input tokens that were not read from the provider's cache."""
    cached_tokens: int | None = None
    """Input tokens that were read from the provider's cache."""
    output_tokens: int | None = None
    """Output tokens, including reasoning."""
    cost: float | None = None
    """The cost of all calls, in the currency of `spending.prices`."""
    known_cost: float = 0
    """The part of the cost that is known. The spending caps count it."""
    models: tuple[str, ...] = ()
    """The models that the responses named."""
    models_outside_pin: tuple[str, ...] = ()
    """The models that responded but are not pinned."""
    refusals: int = 0
    """The number of requests that the gateway refused."""
    throttled_seconds: float = 0
    """Time spent waiting after the provider's faults and rate limits. It is excluded from the attempt's `seconds`."""
    transcript: BlobId | None = None
    """The gateway's transcript, as JSON."""


class AttemptStarted(LedgerRecord):
    """An agent was started on a task. A second record with the same `attempt` shows a retry or an interruption."""

    kind = "attempt_started"

    attempt: str
    """The attempt's id."""
    task: str
    """The task's id."""
    agent: str
    """The agent's name in the protocol."""
    run: int
    """The run's number, from 1."""
    configuration: str
    """The agent's configuration hash."""
    conditions: str
    """A hash of the result's other inputs: the statement, the oracle and the repository's settings."""
    purpose: AttemptPurpose
    """The command or gate that requested the attempt."""
    split: SplitName | None
    """The task's split at the time, if it had one."""
    simulated: bool
    """Whether the agent is a script."""


class AttemptCaptured(LedgerRecord):
    """An agent exited or was terminated, and its diff and output were stored."""

    kind = "attempt_captured"

    attempt: str
    """The attempt's id."""
    diff: BlobId
    """The agent's changes, as a patch against the base commit."""
    stdout: BlobId
    """The agent's standard output."""
    stderr: BlobId
    """The agent's standard error."""
    exit_code: int | None
    """The agent's exit code, or null if it did not exit by itself."""
    stopped_by: Termination | None
    """The limit or fault that terminated the agent, if any."""
    seconds: float
    """The agent's wall time."""
    usage: AttemptUsage = AttemptUsage.model_construct()
    """Model calls, tokens and cost."""
    diagnostics: BlobId | None = Field(default=None, exclude_if=lambda value: value is None)
    """The explanation of an infrastructure termination and the paths omitted from the diff, as JSON."""


class AttemptGraded(LedgerRecord):
    """An attempt was given an outcome. An `error` may be followed by a retry.

    Any other outcome is final: only a final grade of the same diff under higher `rules` supersedes it.
    """

    kind = "attempt_graded"

    attempt: str
    """The attempt's id."""
    outcome: AttemptOutcome
    """Whether the diff resolved the task. `error` is an infrastructure failure, and never counts as a loss."""
    reason: AttemptReason
    """Why the attempt has this outcome."""
    details: BlobId
    """The full `Grade`, as JSON."""
    rules: int = 1
    """The version of the grading rules that gave the outcome."""
    controls: int | None = None
    """How many controls the task has. Null if its oracle uses none, or if grading ended before that was known."""
    failed_tests: IndexRanges | None = Field(default=None, exclude_if=lambda value: value is None)
    """For an unresolved attempt, the required tests that failed, as half-open ranges of their indexes."""

    def supersedes(self, final_grade: AttemptGraded) -> bool:
        """Return whether this record may replace `final_grade` of the same attempt."""
        return self.outcome != "error" and self.rules > final_grade.rules


type _AttemptRecord = AttemptStarted | AttemptCaptured | AttemptGraded


@dataclass(frozen=True)
class Attempt:
    """The current state of one attempt. Its fields and properties are public API."""

    start: AttemptStarted
    """The record of its first start."""
    number: int
    """The number of that record in the ledger."""
    starts: int = 1
    """How many times the agent was started."""
    errors: int = 0
    """How many times the outcome was `error`."""
    capture: AttemptCaptured | None = None
    """The capture that followed the latest start, if any."""
    grade: AttemptGraded | None = None
    """The latest grade that followed the latest start, if any."""
    earlier_captures: tuple[AttemptCaptured, ...] = ()
    """The captures of the tries before the latest start."""
    superseded_grades: tuple[AttemptGraded, ...] = ()
    """The final grades under earlier grading rules, oldest first."""

    @property
    def id(self) -> str:
        """The attempt's id."""
        return self.start.attempt

    @property
    def outcome(self) -> AttemptOutcome | None:
        """The grade's outcome, or None while the attempt runs and after an interruption."""
        return self.grade.outcome if self.grade else None

    @property
    def final(self) -> bool:
        """Whether the agent will not run again, so that only new grading rules can change the outcome."""
        return self.outcome in ("resolved", "unresolved")

    @property
    def has_outdated_grade(self) -> bool:
        """Whether the grade is final, and was made under earlier rules than this release's."""
        return self.final and self.grade is not None and self.grade.rules < GRADING_RULES_VERSION

    @property
    def grade_by_rules(self) -> dict[int, AttemptGraded]:
        """`superseded_grades` and `grade`, by the version of their rules."""
        return {grade.rules: grade for grade in (*self.superseded_grades, self.grade) if grade}

    @property
    def void_captures(self) -> tuple[AttemptCaptured, ...]:
        """The captures of the tries that do not count, because an infrastructure fault occurred in them."""
        if self.capture and self.capture.stopped_by in INFRASTRUCTURE_TERMINATIONS and not self.final:
            return (*self.earlier_captures, self.capture)
        return self.earlier_captures

    def select_grade(self, rules: int | None) -> Attempt:
        """Return this attempt with its grade under version `rules`, or unchanged if it has no such grade."""
        if not self.superseded_grades or rules not in self.grade_by_rules:
            return self
        return replace(self, grade=self.grade_by_rules[rules])

    def to_summary(self) -> dict[str, object]:
        """Return the attempt's identity, outcome and reason, as `--json` prints them."""
        return {
            "id": self.id,
            "task": self.start.task,
            "agent": self.start.agent,
            "run": self.start.run,
            "outcome": self.outcome,
            "reason": self.grade.reason if self.grade else "unfinished",
        }


def read_attempts(ledger: Ledger) -> dict[str, Attempt]:
    """Return every attempt by id, in order of first start. After a final grade, only one that supersedes it counts."""
    # Later steps are read first, so that a concurrent writer cannot make a grade appear without its start.
    entries: list[LedgerEntry[_AttemptRecord]] = [
        *ledger.read_entries(AttemptGraded),
        *ledger.read_entries(AttemptCaptured),
        *ledger.read_entries(AttemptStarted),
    ]

    attempts: dict[str, Attempt] = {}
    for entry in sorted(entries, key=lambda entry: entry.number):
        record = entry.record
        attempt = attempts.get(record.attempt)
        if attempt is None:
            if isinstance(record, AttemptStarted):
                attempts[record.attempt] = Attempt(record, entry.number)
        elif not attempt.final:
            attempts[record.attempt] = _apply_record(attempt, record)
        elif isinstance(record, AttemptGraded) and attempt.grade and record.supersedes(attempt.grade):
            superseded_grades = (*attempt.superseded_grades, attempt.grade)
            attempts[record.attempt] = replace(attempt, grade=record, superseded_grades=superseded_grades)
    return attempts


def find_common_rules(attempts: Sequence[Attempt]) -> int | None:
    """Return the version of the grading rules under which `attempts` are compared, or None if they mix versions.

    It is the lowest version under which every final attempt has a grade, among those no earlier than any attempt's
    first grade. So a finished comparison keeps its grades even if another comparison supersedes some of them.
    """
    versions_by_attempt = [attempt.grade_by_rules.keys() for attempt in attempts if attempt.grade]
    min_version = max(map(min, versions_by_attempt), default=GRADING_RULES_VERSION)
    final_versions = [set(attempt.grade_by_rules) for attempt in attempts if attempt.final]
    if not final_versions:
        return min_version
    return min((version for version in set.intersection(*final_versions) if version >= min_version), default=None)


def _apply_record(attempt: Attempt, record: _AttemptRecord) -> Attempt:
    if isinstance(record, AttemptStarted):
        earlier_captures = attempt.earlier_captures
        if attempt.capture:
            earlier_captures += (attempt.capture,)
        return replace(attempt, starts=attempt.starts + 1, capture=None, grade=None, earlier_captures=earlier_captures)
    if isinstance(record, AttemptCaptured):
        return replace(attempt, capture=record)
    error_count = attempt.errors + 1 if record.outcome == "error" else attempt.errors
    return replace(attempt, grade=record, errors=error_count)


def get_attempt(ledger: Ledger, attempt_id: str) -> Attempt:
    """Return the attempt with `attempt_id`, or raise `InvalidInputError`."""
    attempt = read_attempts(ledger).get(attempt_id)
    if attempt is None:
        raise InvalidInputError(
            f"There is no attempt {attempt_id!r}.",
            'Run `bakeoff sql "from attempts"` to see the ids.',
            code="attempt_not_found",
        )
    return attempt
