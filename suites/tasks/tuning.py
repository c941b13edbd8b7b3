"""The tuning effort spent on each agent. Users declare it, because bakeoff cannot observe it."""

from harness.errors import InvalidInputError
from harness.storage.blobs import BlobId
from harness.storage.ledger import FrozenModel, Ledger, LedgerRecord
from harness.trial import Trial

MAX_TUNING_DAYS = 10_000
DAY_TOTAL_DECIMALS = 6
"""Totals are rounded, so that floating-point error cannot leave one just below a budget."""


class TuningLogged(LedgerRecord):
    """A user declared days spent on tuning an agent."""

    kind = "tuning_logged"

    agent: str
    """The agent's name in the protocol."""
    days: float
    """The number of days. It is negative if the record undoes days that were logged in error."""
    note: BlobId | None = None
    """The user's description of the work."""


class TuningEffort(FrozenModel):
    """An agent's tuning before and during the trial. The field names are `--json` keys."""

    agent: str
    side: str
    months: float | None
    """Months of tuning before the trial."""
    commits: int | None
    """Tuning commits before the trial."""
    budget_days: float | None
    """Days of tuning that the protocol grants during the trial."""
    days: float
    """Days of tuning logged during the trial."""

    def format_summary(self) -> str:
        """Return a phrase such as `14 months and 63 commits before the trial` or `3 of 8 budgeted days`."""
        phrases = [self._format_prior_tuning(), self._format_logged_days()]
        return "; ".join(filter(None, phrases)) or "none recorded"

    def _format_prior_tuning(self) -> str:
        amounts_by_unit = {"months": self.months, "commits": self.commits}
        amounts = [f"{amount:g} {unit}" for unit, amount in amounts_by_unit.items() if amount]
        return f"{' and '.join(amounts)} before the trial" if amounts else ""

    def _format_logged_days(self) -> str:
        if not self.budget_days:
            return f"{self.days:g} days, with no budget set" if self.days else ""
        phrase = f"{self.days:g} of {self.budget_days:g} budgeted days"
        if self.days > self.budget_days:
            phrase += f", {self.days - self.budget_days:g} over"
        return phrase


def sum_tuning_days(ledger: Ledger, agent: str, before_entry_number: int | None = None) -> float:
    """Return the days logged for `agent`, or only those logged before the ledger entry `before_entry_number`.

    Undone days are always subtracted, even if they were undone after that entry.
    """
    day_counts = []
    for entry in ledger.read_entries(TuningLogged):
        is_in_range = before_entry_number is None or entry.number < before_entry_number
        is_undo = entry.record.days < 0
        if entry.record.agent == agent and (is_in_range or is_undo):
            day_counts.append(entry.record.days)
    return max(0.0, round(sum(day_counts), DAY_TOTAL_DECIMALS))


def read_tuning_effort(trial: Trial, agent: str) -> TuningEffort:
    """Return the tuning that the protocol declares for `agent`, with the days logged in the ledger."""
    settings = trial.protocol.get_agent(agent)
    return TuningEffort(
        agent=agent,
        side=settings.side,
        months=settings.tuning.months,
        commits=settings.tuning.commits,
        budget_days=settings.tuning.budget_days,
        days=sum_tuning_days(trial.ledger, agent),
    )


def list_tuning_efforts(trial: Trial) -> list[TuningEffort]:
    """Return the tuning effort of every agent, the incumbent first."""
    incumbents = trial.protocol.list_agents_on_side("incumbent")
    challengers = trial.protocol.list_agents_on_side("challenger")
    return [read_tuning_effort(trial, agent) for agent in [*incumbents, *challengers]]


def log_tuning(trial: Trial, agent: str, days: float, note: str = "", undo: bool = False) -> None:
    """Append a record that adds `days` to the total of `agent` or, if `undo` is true, subtracts them.

    Raise `InvalidInputError` if the agent is unknown, `days` is out of range, or more days are undone than are logged.
    """
    trial.protocol.get_agent(agent)  # Raises if the agent is unknown.
    if not 0 < days <= MAX_TUNING_DAYS:
        raise InvalidInputError(
            f"--days is {days:g}; it must be above 0 and at most {MAX_TUNING_DAYS:,}.",
            "Give the days spent, such as --days 1.5. To subtract days logged in error, add --undo.",
            code="invalid_tuning_days",
        )

    with trial.ledger.acquire_write_lock():
        logged_days = sum_tuning_days(trial.ledger, agent)
        if undo and days > logged_days:
            raise InvalidInputError(
                f"Cannot undo {days:g} days: only {logged_days:g} are logged for {agent}.",
                f"Set --days to at most {logged_days:g}.",
                code="undo_exceeds_logged_days",
            )
        note_blob = trial.blobs.put(note) if note else None
        trial.ledger.append(TuningLogged(agent=agent, days=-days if undo else days, note=note_blob))
