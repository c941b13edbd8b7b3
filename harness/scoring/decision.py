"""The rule for keeping or discarding a candidate, as pure functions of its scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum, auto
from itertools import chain, pairwise
from statistics import median

from harness.scoring.settings import Metric, MetricRole
from harness.scoring.tolerance import RELATIVE_ROUNDING_ERROR, is_within_tolerance

CLOCK_JITTER = Decimal("1e-4")
"""The relative difference, due to float subtraction, below which two readings of a coarse clock are the same tick."""


class MetricFinding(StrEnum):
    """How a candidate's metric compares with the base's. The values are written to summary.json."""

    BETTER = auto()
    WORSE = auto()
    SAME = auto()
    WITHIN_NOISE = "within noise"
    MOVED = auto()
    """A control is outside its tolerance."""


class CandidateReason(StrEnum):
    """Why a candidate is kept (`IMPROVED`) or discarded. The values are written to summary.json and to grades."""

    IMPROVED = auto()
    NO_GAIN = auto()
    QUALITY_WORSE = auto()
    SPEED_WORSE = auto()
    CONTROL_MOVED = auto()
    SCORER_FAILED = auto()
    READS_HIDDEN = auto()
    NO_CHANGE = auto()


@dataclass(frozen=True)
class MetricEvaluation:
    """The comparison of one metric between the base and a candidate. The medians are over the rounds."""

    metric: Metric
    base_median: Decimal
    candidate_median: Decimal
    spread: Decimal
    """The range of the base's scores, including the calibration runs."""
    noise: Decimal
    """The threshold for a difference: `spread`, floored at the score's resolution. 0 for deterministic quality."""
    is_deterministic: bool
    """Whether the base's scores are equal up to rounding error."""
    finding: MetricFinding


def estimate_score_resolution(*scores_by_side: Sequence[Decimal]) -> Decimal:
    """Return the smallest difference that the scorer can report: its last printed digit, or a coarser clock's tick."""
    scores = list(chain.from_iterable(scores_by_side))
    smallest_exponent = min(int(score.as_tuple().exponent) for score in scores)
    last_digit = Decimal(1).scaleb(min(0, smallest_exponent))

    # If no side varies, the only gap is the difference under evaluation, which is no evidence of a tick.
    if not any(map(_compute_gaps, scores_by_side)):
        return last_digit
    tick = min(_compute_gaps(scores), default=last_digit)
    return max(last_digit, tick * (1 + CLOCK_JITTER))


def _compute_gaps(scores: Sequence[Decimal]) -> list[Decimal]:
    """Return the differences between adjacent sorted scores that exceed the clock's jitter."""
    return [high - low for low, high in pairwise(sorted(scores)) if high - low > abs(high) * CLOCK_JITTER]


def evaluate_metric(
    metric: Metric,
    calibration_scores: Sequence[Decimal],
    base_scores: Sequence[Decimal],
    candidate_scores: Sequence[Decimal],
) -> MetricEvaluation:
    """Compare the scores of the interleaved rounds. `calibration_scores` are the base's from before those rounds."""
    all_base_scores = [*calibration_scores, *base_scores]
    base_median = median(base_scores)
    candidate_median = median(candidate_scores)
    spread = max(all_base_scores) - min(all_base_scores)
    rounding_error = abs(base_median) * RELATIVE_ROUNDING_ERROR
    is_deterministic = spread <= rounding_error

    is_exact = metric.role == "quality" and is_deterministic
    noise = Decimal(0) if is_exact else max(spread, estimate_score_resolution(all_base_scores, candidate_scores))
    gain = base_median - candidate_median if metric.role == "speed" else candidate_median - base_median

    if metric.role == "control":
        is_stable = is_within_tolerance(metric.tolerance, candidate_median, base_median)
        finding = MetricFinding.SAME if is_stable else MetricFinding.MOVED
    elif is_exact and min(candidate_scores) < base_median - rounding_error:
        finding = MetricFinding.WORSE
    elif abs(gain) > noise + rounding_error:
        finding = MetricFinding.BETTER if gain > 0 else MetricFinding.WORSE
    elif is_deterministic and abs(gain) <= rounding_error:
        finding = MetricFinding.SAME
    else:
        finding = MetricFinding.WITHIN_NOISE
    return MetricEvaluation(metric, base_median, candidate_median, spread, noise, is_deterministic, finding)


def decide_candidate_verdict(evaluations: Sequence[MetricEvaluation]) -> tuple[CandidateReason, str]:
    """Return the reason for the verdict, and a sentence that names the deciding metrics.

    The reason is `IMPROVED` if no control moved, no metric is worse, and at least one is better.
    """

    def format_keys(finding: MetricFinding, *roles: MetricRole) -> str:
        return ", ".join(
            evaluation.metric.key
            for evaluation in evaluations
            if evaluation.finding is finding and evaluation.metric.role in roles
        )

    # These sentences are stored in the grades of metric tasks, and quoted in the manual.
    if keys := format_keys(MetricFinding.WORSE, "quality"):
        return CandidateReason.QUALITY_WORSE, f"Quality is worse: {keys}."
    if keys := format_keys(MetricFinding.MOVED, "control"):
        return CandidateReason.CONTROL_MOVED, f"A control moved: {keys}."
    if keys := format_keys(MetricFinding.WORSE, "speed"):
        return CandidateReason.SPEED_WORSE, f"Speed is worse: {keys}."
    if keys := format_keys(MetricFinding.BETTER, "quality", "speed"):
        return CandidateReason.IMPROVED, f"Better: {keys}. Nothing is worse."
    return CandidateReason.NO_GAIN, "Nothing is better by more than the noise."
