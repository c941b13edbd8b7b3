"""Rates and paired differences over tasks, each of which may have several runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import comb
from typing import NamedTuple

from harness.statistics.score_intervals import CONFIDENCE_LEVEL, SufficientStatistics
from harness.storage.ledger import FrozenModel

RunTally = tuple[int, int]
"""The resolved run count and the total run count of one agent on one task."""


class Interval(FrozenModel):
    """An estimate with its confidence bounds, and the effective sample size `n_eff` at which they were computed."""

    estimate: float
    low: float
    high: float
    n_eff: float


class _TaskGroup(NamedTuple):
    """Tasks that have the same value and run count."""

    value: Fraction
    reciprocal_run_count: Fraction
    task_count: int


def compute_rate_interval(tallies: Iterable[RunTally], level: float = CONFIDENCE_LEVEL) -> Interval:
    """Return the interval of the mean resolved fraction per task. At one run per task, it is Wilson's interval.

    `tallies` has an element per task, or is a `Counter` of them. Raise `ValueError` if it is empty or has an invalid
    tally.
    """
    groups = [
        _TaskGroup(_compute_resolved_fraction(tally), Fraction(1, tally[1]), task_count)
        for tally, task_count in Counter(tallies).items()
    ]
    statistics = _compute_sufficient_statistics(groups)
    low, high = statistics.compute_rate_bounds(level)
    return Interval(
        estimate=float(statistics.value_sum) / statistics.task_count,
        low=float(low),
        high=float(high),
        n_eff=float(statistics.compute_effective_sample_size()),
    )


def compute_paired_interval(
    challenger: Sequence[RunTally], incumbent: Sequence[RunTally], level: float = CONFIDENCE_LEVEL
) -> Interval:
    """Return the interval of the challenger's rate minus the incumbent's. At one run per task, it is Tango's interval.

    The sequences must list the same tasks in the same order. Raise `ValueError` if their lengths differ.
    """
    pairs = Counter(zip(challenger, incumbent, strict=True))
    _, interval = compute_paired_difference(pairs, level)
    return interval


def compute_paired_difference(
    pairs: Counter[tuple[RunTally, RunTally]], level: float = CONFIDENCE_LEVEL
) -> tuple[Fraction, Interval]:
    """Return the exact difference of rates and its interval, from the task count of each (challenger, incumbent) pair.

    The exact value is for comparison with a margin: 13 of 100 must never exceed 13 points through rounding. Raise
    `ValueError` if `pairs` is empty or has an invalid tally.
    """
    groups = []
    for (challenger, incumbent), task_count in pairs.items():
        difference = _compute_resolved_fraction(challenger) - _compute_resolved_fraction(incumbent)
        reciprocal_run_count = (Fraction(1, challenger[1]) + Fraction(1, incumbent[1])) / 2
        groups.append(_TaskGroup(difference, reciprocal_run_count, task_count))

    statistics = _compute_sufficient_statistics(groups)
    exact_difference = Fraction(sum(group.value * group.task_count for group in groups), statistics.task_count)
    low, high = statistics.compute_difference_bounds(level)
    interval = Interval(
        estimate=float(exact_difference),
        low=float(low),
        high=float(high),
        n_eff=float(statistics.compute_effective_sample_size()),
    )
    return exact_difference, interval


def estimate_pass_at_k(run_count: int, resolved_count: int, k: int) -> float:
    """Return the probability that at least one of `k` runs resolves the task (Chen et al. 2021)."""
    return 1 - estimate_pass_hat_k(run_count, run_count - resolved_count, k)


def estimate_pass_hat_k(run_count: int, resolved_count: int, k: int) -> float:
    """Return the probability that all of `k` runs resolve the task (Yao et al. 2024).

    Raise `ValueError` if `k` or `resolved_count` is out of range.
    """
    if not 1 <= k <= run_count:
        raise ValueError(f"k={k} must be between 1 and run_count={run_count}")
    if not 0 <= resolved_count <= run_count:
        raise ValueError(f"resolved_count={resolved_count} must be between 0 and run_count={run_count}")
    return comb(resolved_count, k) / comb(run_count, k)


def _compute_resolved_fraction(tally: RunTally) -> Fraction:
    resolved_count, run_count = tally
    if run_count < 1 or not 0 <= resolved_count <= run_count:
        raise ValueError(f"invalid tally: resolved_count={resolved_count}, run_count={run_count}")
    return Fraction(resolved_count, run_count)


def _compute_sufficient_statistics(groups: Sequence[_TaskGroup]) -> SufficientStatistics:
    task_count = sum(group.task_count for group in groups)
    if not task_count:
        raise ValueError("an interval requires at least one task")

    reciprocal_sum = sum(group.reciprocal_run_count * group.task_count for group in groups)
    return SufficientStatistics(
        task_count=task_count,
        harmonic_run_count=float(task_count**2 / reciprocal_sum),
        value_sum=float(sum(group.value * group.task_count for group in groups)),
        absolute_sum=float(sum(abs(group.value) * group.task_count for group in groups)),
        square_sum=float(sum(group.value**2 * group.task_count for group in groups)),
    )
