"""Gate 2's statistics, as pure functions."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean

from harness.storage.ledger import FrozenModel

RATIO_RELATIVE_TOLERANCE = 1e-9
SIGNIFICANCE_LEVEL = 0.05

ReviewTimePair = tuple[float, float]
"""One reviewer's times for one task: the challenger's diff, then the incumbent's."""


class Ratio(FrozenModel):
    """The challenger's review time divided by the incumbent's, with its 95% interval. One task gives no interval."""

    estimate: float
    low: float | None
    high: float | None

    def is_at_most(self, limit: float) -> bool:
        """Return whether the estimate is at most `limit`, allowing for floating-point error."""
        return self.estimate <= limit * (1 + RATIO_RELATIVE_TOLERANCE)


def compute_review_time_ratio(pairs_per_task: Sequence[Sequence[ReviewTimePair]]) -> Ratio:
    """Return the geometric mean of the time ratios, with a 95% t interval over tasks.

    Each task has one pair for each reviewer who read both diffs. The reviewers of a task read the same diffs, so their
    ratios are averaged first and do not add to the sample size. Raise `ValueError` if there are no tasks, a task has no
    pairs, or a time is not positive.
    """
    if not pairs_per_task:
        raise ValueError("pairs_per_task is empty")

    log_ratios = [_compute_mean_log_ratio(pairs) for pairs in pairs_per_task]
    mean = fmean(log_ratios)
    if len(log_ratios) == 1:
        return Ratio(estimate=math.exp(mean), low=None, high=None)

    from statsmodels.stats.weightstats import DescrStatsW  # Lazy: it takes over a second to import.

    # Centred on `mean`, so that a rounding difference from statsmodels' mean cannot put the estimate outside.
    low, high = DescrStatsW(log_ratios).tconfint_mean(alpha=SIGNIFICANCE_LEVEL)
    half_width = (high - low) / 2
    return Ratio(estimate=math.exp(mean), low=math.exp(mean - half_width), high=math.exp(mean + half_width))


def _compute_mean_log_ratio(pairs: Sequence[ReviewTimePair]) -> float:
    if not pairs or not all(min(pair) > 0 for pair in pairs):
        raise ValueError(f"each task needs at least one pair of positive times, but one has {pairs!r}")
    return fmean(math.log(challenger_time / incumbent_time) for challenger_time, incumbent_time in pairs)


def compute_bang_index(correct_count: int, incorrect_count: int, unsure_count: int) -> float:
    """Return Bang's blinding index (Bang, Ni and Davis 2004): 0 if guesses are random, 1 if all are correct."""
    return (correct_count - incorrect_count) / (correct_count + incorrect_count + unsure_count)


def compute_krippendorff_alpha(ratings_per_unit: Iterable[Sequence[Hashable]]) -> float | None:
    """Return the nominal alpha (Krippendorff 2011), or None if all ratings are equal.

    Units with fewer than two ratings are ignored.
    """
    unit_counts = _count_pairable_ratings(ratings_per_unit)
    overall_counts: Counter[Hashable] = sum(unit_counts, Counter())
    expected_disagreement = _count_disagreeing_pairs(overall_counts)
    if not expected_disagreement:
        return None

    observed_disagreement = sum(_count_disagreeing_pairs(counts) / (counts.total() - 1) for counts in unit_counts)
    return 1 - (overall_counts.total() - 1) * observed_disagreement / expected_disagreement


def compute_raw_agreement(ratings_per_unit: Iterable[Sequence[Hashable]]) -> float | None:
    """Return the share of rater pairs that agree, averaged over the units with two or more ratings, or None if none."""
    shares = []
    for counts in _count_pairable_ratings(ratings_per_unit):
        pair_count = counts.total() * (counts.total() - 1)
        shares.append(1 - _count_disagreeing_pairs(counts) / pair_count)
    return fmean(shares) if shares else None


def _count_pairable_ratings(ratings_per_unit: Iterable[Sequence[Hashable]]) -> list[Counter[Hashable]]:
    """Return the frequency of each rating, for each unit that has two or more ratings."""
    return [Counter(ratings) for ratings in ratings_per_unit if len(ratings) > 1]


def _count_disagreeing_pairs(rating_counts: Counter[Hashable]) -> int:
    """Return the number of ordered pairs of ratings that differ."""
    return rating_counts.total() ** 2 - sum(count**2 for count in rating_counts.values())
