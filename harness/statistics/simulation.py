"""Simulated trials, for power analysis.

Each task has a normally distributed difficulty for each agent, and the two difficulties are correlated. A run resolves
the task with a probability that is a probit function of the difficulty. The probability of each pair of resolved counts
is integrated over a grid, so a trial is one multinomial draw, regardless of its task count.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import comb, sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from harness.statistics.intervals import RunTally
from harness.statistics.score_intervals import FloatArray, SufficientStatistics

DIFFICULTY_GRID = np.linspace(-5, 5, 201)
DIFFICULTY_DENSITY = np.exp(-(DIFFICULTY_GRID**2) / 2) / np.exp(-(DIFFICULTY_GRID**2) / 2).sum()
MAX_CORRELATION = 0.998
"""The highest correlation that `DIFFICULTY_GRID` can resolve."""
CORRELATION_RESOLUTION = MAX_CORRELATION / 2**15
"""The last step of the bisection for a correlation. Changing it changes the seeded results of `plan`."""
MIN_RATE = 1e-9
"""Rates are kept this far from 0 and 1, where the normal quantile is infinite."""


@dataclass(frozen=True)
class SimulationParameters:
    """The distribution from which the runs of two agents are drawn."""

    rate: float = 0.6
    """The mean of the two agents' true rates."""
    run_correlation: float = 0.7
    """The correlation between two runs of one agent on one task."""
    difficulty_correlation: float = 0.9
    """The correlation between a task's difficulties for the two agents."""

    def compute_true_rates(self, difference: float) -> tuple[float, float]:
        """Return the challenger's and the incumbent's rates, both shifted if one would be outside [0, 1]."""
        half_difference = abs(difference) / 2
        mean_rate = min(max(self.rate, half_difference), 1 - half_difference)
        return mean_rate + difference / 2, mean_rate - difference / 2

    def compute_joint_probabilities(self, difference: float, run_count: int) -> FloatArray:
        """Return a matrix of the probabilities `[c, i]` that the challenger resolves c runs and the incumbent i."""
        challenger_rate, incumbent_rate = self.compute_true_rates(difference)
        challenger = _compute_count_probabilities(challenger_rate, self.run_correlation, run_count)
        incumbent = _compute_count_probabilities(incumbent_rate, self.run_correlation, run_count)
        return np.asarray(challenger.T @ _compute_joint_density(self.difficulty_correlation) @ incumbent)


def simulate_rates(
    parameters: SimulationParameters, task_count: int, run_count: int, trial_count: int, seed: int
) -> SufficientStatistics:
    """Simulate `trial_count` trials of one agent whose true rate is `parameters.rate`."""
    probabilities = parameters.compute_joint_probabilities(0, run_count).sum(axis=1)
    resolved_counts = np.arange(run_count + 1)
    _, statistics = _draw_trials(probabilities, resolved_counts, task_count, run_count, trial_count, seed)
    return statistics


def simulate_differences(
    parameters: SimulationParameters, difference: float, task_count: int, run_count: int, trial_count: int, seed: int
) -> tuple[NDArray[np.int64], SufficientStatistics]:
    """Simulate `trial_count` trials of two agents whose true rates differ by `difference`.

    Return the challenger's resolved run count minus the incumbent's in each trial, and the sums for the intervals.
    """
    joint_probabilities = parameters.compute_joint_probabilities(difference, run_count)
    count_differences = np.arange(-run_count, run_count + 1)
    probabilities = np.array([joint_probabilities.trace(-offset) for offset in count_differences])
    return _draw_trials(probabilities, count_differences, task_count, run_count, trial_count, seed)


def _draw_trials(
    probabilities: FloatArray, values: NDArray[np.int64], task_count: int, run_count: int, trial_count: int, seed: int
) -> tuple[NDArray[np.int64], SufficientStatistics]:
    """Draw one of `values` for each task of each trial. Return each trial's total and sufficient statistics."""
    rng = np.random.default_rng(seed)
    value_counts = rng.multinomial(task_count, probabilities / probabilities.sum(), size=trial_count)
    totals = value_counts @ values
    statistics = SufficientStatistics(
        task_count=task_count,
        harmonic_run_count=task_count * run_count,
        value_sum=totals / run_count,
        absolute_sum=value_counts @ abs(values) / run_count,
        square_sum=value_counts @ values**2 / run_count**2,
    )
    return totals, statistics


def estimate_run_correlation(tallies_by_agent: Sequence[Sequence[RunTally]]) -> float | None:
    """Return the correlation between runs of one task, pooled over agents, or None without repeated runs that vary."""
    within_task_variance = 0.0
    total_variance = 0.0
    for tallies in tallies_by_agent:
        repeated_tallies = [(resolved, runs) for resolved, runs in tallies if runs > 1]
        if len(repeated_tallies) < 2:
            continue
        rate = sum(resolved / runs for resolved, runs in repeated_tallies) / len(repeated_tallies)
        within_task_variance += sum(
            resolved * (runs - resolved) / (runs * (runs - 1)) for resolved, runs in repeated_tallies
        )
        total_variance += len(repeated_tallies) * rate * (1 - rate)

    if not total_variance:
        return None
    return max(0.0, 1 - within_task_variance / total_variance)


def estimate_difficulty_correlation(
    challenger: Sequence[RunTally], incumbent: Sequence[RunTally], run_correlation: float
) -> float:
    """Return the `difficulty_correlation` at which both agents would resolve a task as often as was observed."""
    challenger_fractions = np.array([resolved / runs for resolved, runs in challenger])
    incumbent_fractions = np.array([resolved / runs for resolved, runs in incumbent])
    mean_rate = float(challenger_fractions.mean() + incumbent_fractions.mean()) / 2
    difference = float(challenger_fractions.mean() - incumbent_fractions.mean())

    def compute_joint_rate(difficulty_correlation: float) -> float:
        parameters = SimulationParameters(mean_rate, run_correlation, difficulty_correlation)
        return float(parameters.compute_joint_probabilities(difference, 1)[1, 1])

    observed_joint_rate = float((challenger_fractions * incumbent_fractions).mean())
    return _solve_for_correlation(compute_joint_rate, observed_joint_rate)


def _solve_for_correlation(increasing_function: Callable[[float], float], target: float) -> float:
    """Return the correlation at which `increasing_function` equals `target`, or the nearest limit if there is none."""
    from scipy.optimize import bisect  # Slow to import.

    def compute_residual(correlation: float) -> float:
        return increasing_function(correlation) - target

    if compute_residual(0) >= 0:
        return CORRELATION_RESOLUTION
    if compute_residual(MAX_CORRELATION) <= 0:
        return MAX_CORRELATION - CORRELATION_RESOLUTION
    return float(bisect(compute_residual, 0, MAX_CORRELATION, xtol=CORRELATION_RESOLUTION))


@cache
def _compute_joint_density(correlation: float) -> FloatArray:
    """Return the bivariate normal density of two difficulties on the grid, normalized to sum to 1."""
    correlation = min(correlation, MAX_CORRELATION)
    cross_term = 2 * correlation * np.outer(DIFFICULTY_GRID, DIFFICULTY_GRID)
    quadratic_form = DIFFICULTY_GRID[:, None] ** 2 - cross_term + DIFFICULTY_GRID**2
    density = np.exp(-quadratic_form / (2 * (1 - correlation * correlation)))
    return np.asarray(density / density.sum())


@cache
def _compute_resolve_probabilities(rate: float, run_correlation: float) -> FloatArray:
    """Return the probability that one run resolves a task, for each difficulty on the grid."""
    normal = NormalDist()
    threshold = normal.inv_cdf(min(max(rate, MIN_RATE), 1 - MIN_RATE))

    def compute_probabilities(latent_correlation: float) -> FloatArray:
        z_scores = (threshold - sqrt(latent_correlation) * DIFFICULTY_GRID) / sqrt(1 - latent_correlation)
        return np.array([normal.cdf(z_score) for z_score in z_scores.tolist()])

    def compute_joint_rate(latent_correlation: float) -> float:
        return float(DIFFICULTY_DENSITY @ compute_probabilities(latent_correlation) ** 2)

    target_joint_rate = rate**2 + run_correlation * rate * (1 - rate)
    return compute_probabilities(_solve_for_correlation(compute_joint_rate, target_joint_rate))


def _compute_count_probabilities(rate: float, run_correlation: float, run_count: int) -> FloatArray:
    """Return a matrix of the probabilities `[d, k]` that k runs resolve a task whose difficulty has grid index d."""
    success = _compute_resolve_probabilities(rate, run_correlation)[:, None]
    failure = 1 - success
    resolved_counts = np.arange(run_count + 1)
    coefficients = np.array([float(comb(run_count, count)) for count in range(run_count + 1)])
    binomial = coefficients * success**resolved_counts * failure ** (run_count - resolved_counts)

    # The grid cannot represent a correlation near 1. The remainder comes from tasks whose runs all have one outcome.
    unanimous = success * (resolved_counts == run_count) + failure * (resolved_counts == 0)
    grid_discordance = float(DIFFICULTY_DENSITY @ (success * failure)[:, 0])
    target_discordance = (1 - run_correlation) * rate * (1 - rate)
    unanimous_weight = max(0.0, 1 - target_discordance / grid_discordance) if grid_discordance else 0.0
    return np.asarray((1 - unanimous_weight) * binomial + unanimous_weight * unanimous)
