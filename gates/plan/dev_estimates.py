"""Estimates a plan's inputs from dev runs. Held-out and fresh attempts are never read, so a plan reveals no result."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from gates.trial_history import TrialHistory
from harness.protocol.model import Protocol
from harness.statistics.intervals import RunTally
from harness.statistics.simulation import (
    SimulationParameters,
    estimate_difficulty_correlation,
    estimate_run_correlation,
)
from harness.storage.attempts import Attempt
from harness.storage.tasks import read_split, read_tasks

MIN_TASKS_FOR_ESTIMATE = 5
"""With fewer tasks, an estimate is less reliable than the default assumption."""
MIN_TASKS_FOR_DIFFICULTY_CORRELATION = 4 * MIN_TASKS_FOR_ESTIMATE
# Five failures out of five do not show that an agent never succeeds, and a rate of 0 would imply no variance. A high
# rate is not limited in the same way, since that would give power for advantages that the observed rate rules out.
MIN_ESTIMATED_RATE = 0.1

TallyByTask = Mapping[str, RunTally]


class DevRuns:
    """The graded dev attempts of a trial. Rates count only eligible tasks, since an unfair loss is no headroom."""

    def __init__(self, protocol: Protocol, history: TrialHistory) -> None:
        self._protocol = protocol
        self._attempts_by_agent = _collect_dev_attempts(protocol, history)
        tasks = read_tasks(history.ledger).values()
        self.eligible_tasks = [task for task in tasks if task.eligible and not task.invalid_reason]

    def count_runs(self, min_lines: int) -> dict[str, TallyByTask]:
        """Return each agent's tallies on the eligible tasks that change at least `min_lines` lines."""
        return {agent: _count_runs_by_task(attempts) for agent, attempts in self._select_attempts(min_lines).items()}

    def list_incumbent_tallies(self, min_lines: int) -> list[RunTally]:
        """Return the incumbent's part of `count_runs`."""
        incumbents = self._protocol.list_agents_on_side("incumbent")
        return list(self.count_runs(min_lines).get(incumbents[0], {}).values()) if incumbents else []

    def estimate_incumbent_rate(self, min_lines: int) -> float | None:
        """Return the incumbent's rate on the tasks of at least `min_lines` lines, or None if it ran too few."""
        tallies = self.list_incumbent_tallies(min_lines)
        if len(tallies) < MIN_TASKS_FOR_ESTIMATE:
            return None
        return max(compute_mean_rate(tallies), MIN_ESTIMATED_RATE)

    def estimate_plan_inputs(self) -> dict[str, float | None]:
        """Return estimates for the protocol's size floor, by plan input name. None means too little data."""
        min_lines = self._protocol.suite.min_lines
        tallies_by_agent = {
            agent: tallies
            for agent, tallies in self.count_runs(min_lines).items()
            if len(tallies) >= MIN_TASKS_FOR_ESTIMATE
        }
        run_correlation = _estimate_run_correlation(tallies_by_agent.values())

        # Any attempt says more about time and cost than the default assumption.
        selected_attempts = self._select_attempts(min_lines)
        minutes, cost = _estimate_minutes_and_cost(
            [selected_attempts[agent] or attempts for agent, attempts in self._attempts_by_agent.items()]
        )
        return {
            "rate": self.estimate_incumbent_rate(min_lines),
            "correlation": run_correlation,
            "shared": _estimate_difficulty_correlation(self._protocol, tallies_by_agent, run_correlation),
            "minutes": minutes,
            "cost": cost,
        }

    def _select_attempts(self, min_lines: int) -> dict[str, list[Attempt]]:
        task_ids = {task.id for task in self.eligible_tasks if task.lines_changed >= min_lines}
        return {
            agent: [attempt for attempt in attempts if attempt.start.task in task_ids]
            for agent, attempts in self._attempts_by_agent.items()
        }


def compute_mean_rate(tallies: Collection[RunTally]) -> float:
    """Return the mean of the tasks' rates. `tallies` must not be empty."""
    return fmean(_list_task_rates(tallies))


def _collect_dev_attempts(protocol: Protocol, history: TrialHistory) -> dict[str, list[Attempt]]:
    """Return the graded dev attempts of each own-harness agent that has any, under the configuration it last ran."""
    split_by_task = read_split(history.ledger)
    attempts_by_agent = {}
    for name, agent in protocol.agents.items():
        attempts = [
            attempt
            for attempt in history.attempts_by_agent[name]
            if attempt.final
            and attempt.start.purpose in ("run", "gate_1")
            and split_by_task.get(attempt.start.task, "dev") == "dev"
        ]
        if attempts and not agent.harness:
            configuration = attempts[-1].start.configuration
            attempts_by_agent[name] = [attempt for attempt in attempts if attempt.start.configuration == configuration]
    return attempts_by_agent


def _count_runs_by_task(attempts: Sequence[Attempt]) -> dict[str, RunTally]:
    outcomes_by_task = defaultdict(list)
    for attempt in attempts:
        outcomes_by_task[attempt.start.task].append(attempt.outcome)
    return {task_id: (outcomes.count("resolved"), len(outcomes)) for task_id, outcomes in outcomes_by_task.items()}


def _list_task_rates(tallies: Collection[RunTally]) -> list[float]:
    return [resolved_count / run_count for resolved_count, run_count in tallies]


def _estimate_run_correlation(agent_tallies: Collection[TallyByTask]) -> float | None:
    samples = []
    for tallies in agent_tallies:
        repeated_tallies = [(resolved, run_count) for resolved, run_count in tallies.values() if run_count > 1]
        if len(repeated_tallies) >= MIN_TASKS_FOR_ESTIMATE:
            samples.append(repeated_tallies)
    return estimate_run_correlation(samples)


def _estimate_difficulty_correlation(
    protocol: Protocol, tallies_by_agent: Mapping[str, TallyByTask], run_correlation: float | None
) -> float | None:
    """Return the lowest correlation of task difficulty between the incumbent and any challenger."""
    incumbents = [name for name in protocol.list_agents_on_side("incumbent") if name in tallies_by_agent]
    if not incumbents:
        return None
    incumbent_tallies = tallies_by_agent[incumbents[0]]
    if run_correlation is None:
        run_correlation = SimulationParameters.run_correlation

    estimates = []
    for challenger in protocol.list_agents_on_side("challenger"):
        challenger_tallies = tallies_by_agent.get(challenger, {})
        shared_task_ids = sorted(incumbent_tallies.keys() & challenger_tallies.keys())
        if len(shared_task_ids) < MIN_TASKS_FOR_DIFFICULTY_CORRELATION:
            continue
        challenger_sample = [challenger_tallies[task_id] for task_id in shared_task_ids]
        incumbent_sample = [incumbent_tallies[task_id] for task_id in shared_task_ids]
        if _has_variance(challenger_sample) and _has_variance(incumbent_sample):
            estimates.append(estimate_difficulty_correlation(challenger_sample, incumbent_sample, run_correlation))
    return min(estimates, default=None)


def _has_variance(tallies: Collection[RunTally]) -> bool:
    return len(set(_list_task_rates(tallies))) > 1


def _estimate_minutes_and_cost(agent_attempts: Collection[Sequence[Attempt]]) -> tuple[float | None, float | None]:
    """Return the mean duration and cost of an attempt. The cost is None unless every agent has a known cost."""
    minutes_by_agent = []
    costs_by_agent = []
    for attempts in agent_attempts:
        if captures := [attempt.capture for attempt in attempts if attempt.capture]:
            minutes_by_agent.append(fmean(capture.seconds / 60 for capture in captures))
            costs_by_agent.append([capture.usage.cost for capture in captures if capture.usage.cost is not None])

    if not minutes_by_agent:
        return None, None
    mean_cost = fmean(fmean(costs) for costs in costs_by_agent) if all(costs_by_agent) else None
    return fmean(minutes_by_agent), mean_cost
