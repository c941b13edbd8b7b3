"""Determines whether retrying the attempts that ended in an error could change a verdict."""

import math
from collections import Counter
from itertools import product

import numpy as np
from numpy.typing import NDArray

from gates.resolution.results import RunCounts
from gates.rule.conditions import MetricValues, RateDifference
from gates.rule.decision import DecisionRule, RuleVerdict
from harness.statistics.score_intervals import SufficientStatistics

MAX_ENUMERATED_OUTCOMES = 500_000
# These two limits keep the sums of squared numerators within int64.
MAX_TASK_DENOMINATOR = 10**6
MAX_MEAN_DENOMINATOR = 10**9
ESTIMATE_GRID_DENOMINATOR = 10**6


def compute_verdicts_after_retries(
    paired_counts: Counter[tuple[RunCounts, RunCounts]], rule: DecisionRule, level: float, metric_values: MetricValues
) -> set[RuleVerdict]:
    """Return the verdicts that are possible once each error has become a resolved or an unresolved run.

    `paired_counts` counts tasks by (challenger's runs, incumbent's runs). Every combination of outcomes is evaluated,
    because an interval's bound is not monotonic in the outcome of one run. If there are too many combinations, the
    result is a superset of the possible verdicts.
    """
    task_count = paired_counts.total()
    denominator = math.lcm(*{run_counts.total for pair in paired_counts for run_counts in pair})
    sums = None
    if denominator <= MAX_TASK_DENOMINATOR and denominator * task_count <= MAX_MEAN_DENOMINATOR:
        sums = _enumerate_difference_sums(paired_counts, denominator)
    if sums is None:
        return _compute_verdict_superset(paired_counts, rule, level, metric_values)

    reciprocal_sum = sum(count / run_counts.total for pair, count in paired_counts.items() for run_counts in pair) / 2
    harmonic_run_count = task_count**2 / reciprocal_sum
    value_sums, absolute_sums, square_sums = sums.T
    statistics = SufficientStatistics(
        task_count,
        harmonic_run_count,
        value_sums / denominator,
        absolute_sums / denominator,
        square_sums / denominator**2,
    )
    low, high = statistics.compute_difference_bounds(level)
    differences = RateDifference(value_sums, denominator * task_count, low, high)
    return rule.compute_possible_verdicts(differences, metric_values)


def _enumerate_difference_sums(
    paired_counts: Counter[tuple[RunCounts, RunCounts]], denominator: int
) -> NDArray[np.int64] | None:
    """Return each distinct (sum, sum of magnitudes, sum of squares) of the tasks' differences that retries can give.

    Differences are numerators over `denominator`. Combinations with equal sums have equal intervals, so duplicates are
    dropped. Return None if that takes more than `MAX_ENUMERATED_OUTCOMES` steps.
    """
    sums = np.zeros((1, 3), dtype=np.int64)
    enumerated_count = 0
    for (challenger_counts, incumbent_counts), task_count in paired_counts.items():
        rate_pairs = product(
            _list_possible_rates(challenger_counts, denominator), _list_possible_rates(incumbent_counts, denominator)
        )
        differences = {challenger_rate - incumbent_rate for challenger_rate, incumbent_rate in rate_pairs}
        increments = np.array([(difference, abs(difference), difference**2) for difference in differences])
        if len(increments) == 1:
            sums = sums + task_count * increments
            continue

        for _ in range(task_count):
            enumerated_count += len(sums) * len(increments)
            if enumerated_count > MAX_ENUMERATED_OUTCOMES:
                return None
            combined_sums = (sums[:, np.newaxis] + increments).reshape(-1, 3)
            sums = np.unique(combined_sums, axis=0)
    return sums


def _list_possible_rates(run_counts: RunCounts, denominator: int) -> list[int]:
    """Return each resolution rate that one task can have after retries, as a numerator over `denominator`."""
    resolved_counts = range(run_counts.resolved, run_counts.resolved + run_counts.errors + 1)
    return [resolved_count * denominator // run_counts.total for resolved_count in resolved_counts]


def _compute_verdict_superset(
    paired_counts: Counter[tuple[RunCounts, RunCounts]], rule: DecisionRule, level: float, metric_values: MetricValues
) -> set[RuleVerdict]:
    """Evaluate every estimate between the extremes, with each bound at both its least and its greatest distance."""
    task_count = paired_counts.total()
    min_estimate, max_estimate = _compute_estimate_range(paired_counts)
    numerators = np.arange(
        math.floor(min_estimate * ESTIMATE_GRID_DENOMINATOR), math.ceil(max_estimate * ESTIMATE_GRID_DENOMINATOR) + 1
    )
    estimates = numerators / ESTIMATE_GRID_DENOMINATOR

    # The interval is widest with one run per task, on every one of which the agents disagree.
    worst_case = SufficientStatistics(task_count, task_count, 0, task_count, task_count)
    _, max_half_width = worst_case.compute_difference_bounds(level)
    max_width = 2 * float(max_half_width)

    verdicts: set[RuleVerdict] = set()
    for low_distance, high_distance in product((0, max_width), repeat=2):
        differences = RateDifference(
            numerators, ESTIMATE_GRID_DENOMINATOR, estimates - low_distance, estimates + high_distance
        )
        verdicts |= rule.compute_possible_verdicts(differences, metric_values)
    return verdicts


def _compute_estimate_range(paired_counts: Counter[tuple[RunCounts, RunCounts]]) -> tuple[float, float]:
    """Return the mean difference if every retry favours the incumbent, and if every retry favours the challenger."""
    min_terms = []
    max_terms = []
    for (challenger_counts, incumbent_counts), count in paired_counts.items():
        challenger_min, challenger_max = _compute_rate_range(challenger_counts)
        incumbent_min, incumbent_max = _compute_rate_range(incumbent_counts)
        min_terms.append(count * (challenger_min - incumbent_max))
        max_terms.append(count * (challenger_max - incumbent_min))
    task_count = paired_counts.total()
    return sum(min_terms) / task_count, sum(max_terms) / task_count


def _compute_rate_range(run_counts: RunCounts) -> tuple[float, float]:
    return run_counts.resolved / run_counts.total, (run_counts.resolved + run_counts.errors) / run_counts.total
