"""Power analysis: simulates a design with the intervals and the decision rule that will judge it."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from gates.rule.conditions import RateDifference
from gates.rule.decision import DecisionRule
from harness.statistics.score_intervals import SufficientStatistics, compute_bonferroni_level
from harness.statistics.simulation import SimulationParameters, simulate_differences, simulate_rates
from harness.storage.ledger import FrozenModel

SIMULATION_COUNT = 4000
SIMULATION_SEED = 1
EFFECT_SIZES_POINTS = (5, 10, 13, 17, 20, 25, 30)
GAP_DECIMALS = 9
"""A difference is rounded to this many decimals, so that 1 - 0.87 is exactly 13 points."""
TARGET_POWER = 0.8
PESSIMISTIC_PARAMETERS = SimulationParameters(rate=0.5, run_correlation=0.9, difficulty_correlation=0.5)
"""The agents often differ in which tasks are difficult, and a second run adds little information."""


@dataclass(frozen=True)
class ExperimentDesign:
    """The size of a comparison between one incumbent and `challenger_count` challengers."""

    task_count: int
    runs_per_task: int
    challenger_count: int = 1

    @property
    def attempt_count(self) -> int:
        """The number of attempts of all agents together."""
        return self.task_count * self.runs_per_task * (self.challenger_count + 1)


class PowerForecast(FrozenModel):
    """The simulated precision and power of a design.

    Rates and differences are fractions. Probabilities are for one challenger, and assume that every condition on a
    metric is in the winner's favour.
    """

    tasks: int
    runs_per_task: int
    attempts: int
    rate_half_width: float
    """The mean half-width of one agent's interval."""
    difference_half_width: float
    """The mean half-width of the difference's interval."""
    smallest_gap: float | None
    """The smallest true difference with a power of at least 80%. None if no possible difference reaches it."""
    power: dict[int, float | None]
    """The probability that the challenger wins, by its true advantage in percentage points. None above `max_gap`."""
    max_gap: float
    """The largest possible advantage, which is 1 minus the incumbent's rate."""
    has_headroom: bool
    """Whether an advantage of `max_gap` satisfies the rule. If not, a challenger can win only by sampling error."""
    false_winner: float
    """The probability that either side wins when the true rates are equal."""
    false_winner_hard_case: float
    """The greater of `false_winner` and the same probability under pessimistic correlations."""
    hours: float | None = None
    cost: float | None = None


def simulate_rate_differences(
    parameters: SimulationParameters,
    design: ExperimentDesign,
    true_difference: float,
    simulation_count: int = SIMULATION_COUNT,
    seed: int = SIMULATION_SEED,
) -> RateDifference:
    """Return the observed differences and intervals of `simulation_count` simulated trials, as arrays."""
    numerators, statistics = simulate_differences(
        parameters, true_difference, design.task_count, design.runs_per_task, simulation_count, seed
    )
    low, high = statistics.compute_difference_bounds(compute_bonferroni_level(design.challenger_count))
    return RateDifference(numerators, design.task_count * design.runs_per_task, low, high)


def estimate_half_width(parameters: SimulationParameters, design: ExperimentDesign) -> float:
    """Return the mean half-width of the difference's interval when the true rates are equal."""
    differences = simulate_rate_differences(parameters, design, true_difference=0)
    return float(np.mean(differences.high - differences.low)) / 2


def compute_win_probabilities(rule: DecisionRule, differences: RateDifference) -> tuple[float, float]:
    """Return the fractions of `differences` for which the challenger can win, and for which either side can."""
    challenger_wins = np.zeros(len(differences.low), dtype=bool)
    incumbent_holds = np.zeros(len(differences.low), dtype=bool)
    for metric_values in rule.iter_metric_completions({}):
        challenger_wins |= rule.challenger_wins.is_satisfied(differences, metric_values)
        incumbent_holds |= rule.incumbent_holds.is_satisfied(differences, metric_values)
    return float(challenger_wins.mean()), float((challenger_wins | incumbent_holds).mean())


def can_give_winner(rule: DecisionRule, design: ExperimentDesign) -> bool:
    """Return whether either side can win under `rule`, by resolving every run of some tasks that the other fails."""
    won_task_counts = np.arange(-design.task_count, design.task_count + 1)
    statistics = SufficientStatistics(
        task_count=design.task_count,
        harmonic_run_count=design.task_count * design.runs_per_task,
        value_sum=won_task_counts.astype(float),
        absolute_sum=np.abs(won_task_counts).astype(float),
        square_sum=np.abs(won_task_counts).astype(float),
    )
    low, high = statistics.compute_difference_bounds(compute_bonferroni_level(design.challenger_count))
    _, winner_fraction = compute_win_probabilities(rule, RateDifference(won_task_counts, design.task_count, low, high))
    return winner_fraction > 0


def is_winning_advantage(rule: DecisionRule, advantage: float) -> bool:
    """Return whether the challenger could win under `rule` if `advantage`, a fraction, were measured without error."""
    denominator = 10**GAP_DECIMALS
    difference = RateDifference(round(advantage * denominator), denominator, low=advantage, high=advantage)
    return "challenger_wins" in rule.compute_possible_verdicts(difference, {})


def compute_power_forecast(
    parameters: SimulationParameters, design: ExperimentDesign, rule: DecisionRule
) -> PowerForecast:
    """Simulate `design` under `rule`. The result is deterministic, and its `hours` and `cost` are None.

    `parameters.rate` is the incumbent's rate. The challenger's is that plus its advantage, and cannot exceed 1.
    """
    max_gap = round(1 - parameters.rate, GAP_DECIMALS)
    max_points = math.floor(round(max_gap * 100, GAP_DECIMALS))

    @cache
    def compute_power(effect_points: int) -> float:
        advantage = effect_points / 100
        mean_parameters = replace(parameters, rate=parameters.rate + advantage / 2)
        differences = simulate_rate_differences(mean_parameters, design, advantage)
        challenger_probability, _ = compute_win_probabilities(rule, differences)
        return challenger_probability

    false_winner_probability = _estimate_false_winner_probability(parameters, design, rule)
    pessimistic_probability = _estimate_false_winner_probability(PESSIMISTIC_PARAMETERS, design, rule)
    return PowerForecast(
        tasks=design.task_count,
        runs_per_task=design.runs_per_task,
        attempts=design.attempt_count,
        rate_half_width=_estimate_rate_half_width(parameters, design),
        difference_half_width=estimate_half_width(parameters, design),
        smallest_gap=_find_minimum_detectable_effect(compute_power, max_points),
        power={points: compute_power(points) if points <= max_points else None for points in EFFECT_SIZES_POINTS},
        max_gap=max_gap,
        has_headroom=is_winning_advantage(rule, max_gap),
        false_winner=false_winner_probability,
        false_winner_hard_case=max(false_winner_probability, pessimistic_probability),
    )


def propose_alternative_designs(design: ExperimentDesign) -> list[ExperimentDesign]:
    """Return up to three other designs, which show that more tasks always give more power than more runs.

    For a design with repeated runs, they need at most as many attempts, exactly as many, and more.
    """
    task_count = design.task_count
    run_count = design.runs_per_task
    if run_count > 1:
        sizes = [(2 * task_count, 1), (task_count * run_count, 1), (2 * task_count, run_count)]
    else:
        sizes = [(task_count, 3), (2 * task_count, 1), (3 * task_count, 1)]
    return [replace(design, task_count=tasks, runs_per_task=runs) for tasks, runs in dict.fromkeys(sizes)]


def _estimate_rate_half_width(parameters: SimulationParameters, design: ExperimentDesign) -> float:
    statistics = simulate_rates(parameters, design.task_count, design.runs_per_task, SIMULATION_COUNT, SIMULATION_SEED)
    low, high = statistics.compute_rate_bounds()
    return float(np.mean(high - low)) / 2


def _estimate_false_winner_probability(
    parameters: SimulationParameters, design: ExperimentDesign, rule: DecisionRule
) -> float:
    differences = simulate_rate_differences(parameters, design, true_difference=0)
    _, either_side_probability = compute_win_probabilities(rule, differences)
    return either_side_probability


def _find_minimum_detectable_effect(compute_power: Callable[[int], float], max_points: int) -> float | None:
    """Return the smallest whole number of points up to `max_points` with `TARGET_POWER`, as a fraction, or None."""

    def is_underpowered(effect_points: int) -> bool:
        return compute_power(effect_points) < TARGET_POWER

    # Simulated power is not strictly monotonic. Bracketing by the tabulated effect sizes keeps the two consistent.
    possible_sizes = [points for points in EFFECT_SIZES_POINTS if points <= max_points]
    lower_points = max(filter(is_underpowered, possible_sizes), default=-1)
    larger_sizes = [points for points in possible_sizes if points > lower_points]
    upper_points = min(larger_sizes, default=max_points)

    descending_points = range(upper_points - 1, lower_points, -1)
    effect_points = upper_points - bisect_left(descending_points, True, key=is_underpowered)
    return None if is_underpowered(effect_points) else effect_points / 100
