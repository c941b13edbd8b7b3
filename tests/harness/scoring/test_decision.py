import random
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.scoring.comparison import CALIBRATION_RUNS
from harness.scoring.decision import CandidateReason, MetricFinding, decide_candidate_verdict, evaluate_metric
from harness.scoring.settings import Metric
from harness.storage.reasons import GradeReason

QUALITY = Metric("accuracy", "quality")
SPEED = Metric("ms", "speed")
CONTROL = Metric("rows", "control", "5%")


def evaluate_scores(metric, base_scores, candidate_scores):
    """`base_scores` starts with the calibration runs."""
    base = [Decimal(str(score)) for score in base_scores]
    candidate = [Decimal(str(score)) for score in candidate_scores]
    return evaluate_metric(metric, base[:CALIBRATION_RUNS], base[CALIBRATION_RUNS:], candidate)


@pytest.mark.parametrize(
    ("metric", "base_scores", "candidate_scores", "expected"),
    [
        (QUALITY, [0.8] * 10, [0.8] * 7, "same"),
        (QUALITY, [0.8] * 10, [0.7999] * 7, "worse"),
        (QUALITY, [0.8] * 10, [0.8001] * 7, "better"),
        (QUALITY, [0.8] * 10, [0.9] * 6 + [0.79], "worse"),
        (QUALITY, [0.1 + 0.2] * 10, [0.3] * 7, "same"),
        (QUALITY, [-2.0] * 10, [-1.5] * 7, "better"),
        (QUALITY, [0.78, 0.82] * 5, [0.79] * 7, "within noise"),
        (QUALITY, [0.78, 0.82] * 5, [0.70] * 7, "worse"),
        (QUALITY, [0.7] + [0.8] * 9, [0.79] * 7, "within noise"),
        (SPEED, [100, 104] * 5, [100] * 7, "within noise"),
        (SPEED, [100, 104] * 5, [99] * 7, "better"),
        (SPEED, [100, 104] * 5, [109] * 7, "worse"),
        (SPEED, [3] * 10, [2] * 7, "within noise"),
        (SPEED, [3] * 10, [1] * 7, "better"),
        (SPEED, [0.03125] * 10, [0.015625] * 5 + [0.03125] * 2, "within noise"),
        (SPEED, [0] * 10, [0] * 7, "same"),
        (CONTROL, [100] * 10, [105] * 7, "same"),
        (CONTROL, [100] * 10, [94.9] * 7, "moved"),
        (CONTROL, [0] * 10, [0.001] * 7, "moved"),
    ],
)
def test_evaluate_metric_classifies_difference(metric, base_scores, candidate_scores, expected):
    assert evaluate_scores(metric, base_scores, candidate_scores).finding is MetricFinding(expected)


@pytest.mark.parametrize(
    ("quality", "speed", "control", "expected"),
    [
        (0.5, 50, 10, "improved"),
        (0.6, 100, 10, "improved"),
        (0.5, 100, 10, "no_gain"),
        (0.49, 1, 10, "quality_worse"),
        (0.9, 150, 10, "speed_worse"),
        (0.9, 50, 11, "control_moved"),
    ],
)
def test_verdict_requires_improvement_without_regression(quality, speed, control, expected):
    evaluations = [
        evaluate_scores(QUALITY, [0.5] * 10, [quality] * 7),
        evaluate_scores(SPEED, [100] * 10, [speed] * 7),
        evaluate_scores(CONTROL, [10] * 10, [control] * 7),
    ]

    reason, _ = decide_candidate_verdict(evaluations)

    assert reason is CandidateReason(expected)


def test_discard_reasons_are_grade_reasons():
    assert set(CandidateReason) - set(GradeReason) == {CandidateReason.IMPROVED}


@pytest.mark.parametrize(
    "draw_timing",
    [
        lambda rng: rng.gauss(100, 3),
        lambda rng: 100 + rng.expovariate(0.1),
        lambda rng: round(rng.gauss(3.5, 0.3)),
        lambda rng: round(rng.gauss(3.5, 0.3)) * 0.015625,
    ],
    ids=["normal", "long tail", "integer milliseconds", "coarse clock"],
)
def test_evaluate_metric_has_low_false_positive_rate(draw_timing):
    rng = random.Random(1)
    findings = []
    for _ in range(2000):
        timings = [draw_timing(rng) for _ in range(17)]
        findings.append(evaluate_scores(SPEED, timings[:10], timings[10:]).finding)

    assert findings.count(MetricFinding.BETTER) <= 10


@pytest.mark.slow
@given(st.lists(st.integers(0, 1000), min_size=17, max_size=17))
def test_evaluate_metric_treats_speed_as_negated_noisy_quality(scores):
    scores[:2] = [0, 1]  # Makes the base nondeterministic.
    negated_scores = [-score for score in scores]

    speed = evaluate_scores(SPEED, scores[:10], scores[10:])
    quality = evaluate_scores(QUALITY, negated_scores[:10], negated_scores[10:])

    assert speed.finding is quality.finding
