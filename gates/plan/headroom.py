"""The dev rates by size band, and the size floor that leaves a challenger room to win."""

from collections.abc import Mapping, Sequence

from gates.plan.dev_estimates import MIN_TASKS_FOR_ESTIMATE, DevRuns, TallyByTask, compute_mean_rate
from gates.rule.decision import DecisionRule
from gates.rule.power_analysis import is_winning_advantage
from gates.trial_history import TrialHistory
from harness.storage.ledger import FrozenModel
from harness.storage.task_sizes import SizeBand, get_size_band
from harness.storage.tasks import Task, read_tasks_in_split
from harness.trial import Trial

TARGET_RECOVERY_FRACTION = 0.5
"""A floor suffices if a challenger that resolves this fraction of the incumbent's failures would win."""


class DevRate(FrozenModel):
    """One agent's mean rate on some dev tasks."""

    rate: float
    tasks: int


class BandSummary(FrozenModel):
    """The eligible tasks of one size band."""

    band: SizeBand
    min_lines: int
    fresh_tasks: int
    rates: dict[str, DevRate]
    """The dev rate of each agent that has run tasks of the band, by name."""


class FloorRecommendation(FrozenModel):
    """A value for `suite.min_lines`, and what it would leave."""

    min_lines: int
    incumbent: DevRate
    """The incumbent's rate on the dev tasks of that size or more."""
    fresh_tasks: int
    """The number of eligible fresh tasks of that size or more."""


class Headroom(FrozenModel):
    """How the difficulty of the tasks depends on their size, according to dev runs."""

    min_lines: int
    """The protocol's current floor."""
    bands: tuple[BandSummary, ...]
    recommendation: FloorRecommendation | None
    """None if no floor with enough dev runs leaves a challenger room to win."""


def analyze_headroom(trial: Trial, rule: DecisionRule) -> Headroom | None:
    """Return the rates by band and a floor for `rule`, or None if the incumbent has run too few eligible dev tasks."""
    dev_runs = DevRuns(trial.protocol, TrialHistory(trial.ledger))
    if dev_runs.estimate_incumbent_rate(min_lines=0) is None:
        return None

    fresh_tasks = [task for task in read_tasks_in_split(trial.ledger, "fresh") if task.eligible]
    tallies_by_agent = dev_runs.count_runs(min_lines=0)
    bands = []
    for band in SizeBand:
        band_ids = {task.id for task in dev_runs.eligible_tasks if get_size_band(task) == band}
        fresh_count = sum(get_size_band(task) == band for task in fresh_tasks)
        rates = _compute_rates(tallies_by_agent, band_ids)
        bands.append(BandSummary(band=band, min_lines=band.min_lines, fresh_tasks=fresh_count, rates=rates))
    return Headroom(
        min_lines=trial.protocol.suite.min_lines,
        bands=tuple(bands),
        recommendation=_recommend_floor(dev_runs, fresh_tasks, rule),
    )


def _compute_rates(tallies_by_agent: Mapping[str, TallyByTask], task_ids: set[str]) -> dict[str, DevRate]:
    rates = {}
    for agent, tally_by_task in tallies_by_agent.items():
        if tallies := [tally for task_id, tally in tally_by_task.items() if task_id in task_ids]:
            rates[agent] = DevRate(rate=compute_mean_rate(tallies), tasks=len(tallies))
    return rates


def _recommend_floor(dev_runs: DevRuns, fresh_tasks: Sequence[Task], rule: DecisionRule) -> FloorRecommendation | None:
    """Return the lowest floor that suffices, since it keeps the most tasks; or else the one with the lowest rate."""
    candidates = []
    for band in SizeBand:
        tallies = dev_runs.list_incumbent_tallies(band.min_lines)
        if len(tallies) >= MIN_TASKS_FOR_ESTIMATE:
            dev_rate = DevRate(rate=compute_mean_rate(tallies), tasks=len(tallies))
            fresh_count = sum(task.lines_changed >= band.min_lines for task in fresh_tasks)
            candidates.append(
                FloorRecommendation(min_lines=band.min_lines, incumbent=dev_rate, fresh_tasks=fresh_count)
            )

    for candidate in candidates:
        if is_winning_advantage(rule, (1 - candidate.incumbent.rate) * TARGET_RECOVERY_FRACTION):
            return candidate
    hardest = min(candidates, key=lambda candidate: candidate.incumbent.rate)
    return hardest if is_winning_advantage(rule, 1 - hardest.incumbent.rate) else None
