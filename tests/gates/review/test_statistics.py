"""The review time ratio and the agreement statistics."""

import random

import pytest

from gates.review.statistics import compute_krippendorff_alpha, compute_raw_agreement, compute_review_time_ratio


def test_review_time_ratio_averages_reviewers_per_task():
    ratio = compute_review_time_ratio(
        [[(35, 18), (30, 20), (41, 17)], [(22, 15), (28, 12)], [(50, 31)], [(19, 21), (33, 16), (27, 14)]]
    )
    assert ratio.estimate == pytest.approx(1.7204395352567134, abs=1e-12)
    assert ratio.low == pytest.approx(1.4508459045559972, abs=1e-12)
    assert ratio.high == pytest.approx(2.040128579595887, abs=1e-12)
    assert not ratio.is_at_most(1.25)


def test_review_time_ratio_equal_to_limit_is_at_most_limit():
    ratio = compute_review_time_ratio([[(25, 20)], [(10, 8)]])
    assert ratio.is_at_most(1.25)
    assert not ratio.is_at_most(1.2499)
    assert ratio.low == pytest.approx(1.25)
    assert ratio.high == pytest.approx(1.25)


def test_review_time_ratio_has_no_interval_for_single_task():
    ratio = compute_review_time_ratio([[(2, 1), (8, 1)]])
    assert ratio.estimate == pytest.approx(4)
    assert ratio.low is None
    assert ratio.high is None


@pytest.mark.parametrize("pairs_per_task", [[], [[]], [[(0, 5)], [(4, 5)]]])
def test_review_time_ratio_rejects_missing_or_zero_times(pairs_per_task):
    with pytest.raises(ValueError):
        compute_review_time_ratio(pairs_per_task)


def test_review_time_interval_has_nominal_coverage_with_correlated_reviewers():
    rng = random.Random(1)
    true_ratio = 1.5
    simulation_count = 600
    covered_count = 0
    for _ in range(simulation_count):
        task_effects = [rng.lognormvariate(0, 0.5) for _ in range(20)]
        pairs_per_task = [
            [(true_ratio * effect * rng.lognormvariate(0, 0.2), 1) for _ in range(3)] for effect in task_effects
        ]
        ratio = compute_review_time_ratio(pairs_per_task)
        covered_count += ratio.low <= true_ratio <= ratio.high
    assert 0.92 < covered_count / simulation_count < 0.98


def test_krippendorff_alpha_matches_example_in_krippendorff_2011():
    ratings_per_unit = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11", "3"]
    assert compute_krippendorff_alpha(ratings_per_unit) == pytest.approx(0.743, abs=5e-4)


@pytest.mark.parametrize("ratings_per_unit", [["aaa", "aa"], ["a", "b"]], ids=["all equal", "single rater"])
def test_krippendorff_alpha_is_undefined_without_variation_in_pairable_ratings(ratings_per_unit):
    assert compute_krippendorff_alpha(ratings_per_unit) is None


@pytest.mark.parametrize(
    ("ratings_per_unit", "expected"), [(["aaa", "aa"], 1), (["a", "b"], None), (["aab", "ab"], pytest.approx(1 / 6))]
)
def test_raw_agreement_averages_units_with_multiple_ratings(ratings_per_unit, expected):
    assert compute_raw_agreement(ratings_per_unit) == expected
