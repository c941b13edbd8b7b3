import random
from collections import Counter
from fractions import Fraction

import pytest

from harness.statistics.intervals import (
    compute_paired_difference,
    compute_paired_interval,
    compute_rate_interval,
    estimate_pass_at_k,
    estimate_pass_hat_k,
)
from harness.statistics.score_intervals import compute_bonferroni_level

PASS = (1, 1)
FAIL = (0, 1)


def expand_groups(*groups):
    """Return the challenger's and the incumbent's tallies from (task count, challenger tally, incumbent tally)."""
    challenger = []
    incumbent = []
    for task_count, challenger_tally, incumbent_tally in groups:
        challenger += [challenger_tally] * task_count
        incumbent += [incumbent_tally] * task_count
    return challenger, incumbent


def generate_tallies(rng, task_count):
    return [(rng.randint(0, run_count), run_count) for run_count in rng.choices([1, 2, 3, 5], k=task_count)]


def get_interval_fields(interval):
    return interval.estimate, interval.low, interval.high, interval.n_eff


@pytest.mark.parametrize(
    ("groups", "expected_rate", "expected_difference"),
    [
        pytest.param(
            [
                (16, (3, 3), (3, 3)),
                (6, (3, 3), (1, 3)),
                (4, (2, 3), (0, 3)),
                (3, (3, 3), (0, 3)),
                (2, (1, 3), (2, 3)),
                (9, (0, 3), (0, 3)),
            ],
            (0.708333, 0.566232, 0.818781, 46.725044),
            (0.225, 0.109439, 0.355518, 56.060226),
            id="clear win",
        ),
        pytest.param(
            [(40, (0, 3), (0, 3))], (0.0, 0.0, 0.087622, 40.0), (0.0, -0.087622, 0.087622, 40.0), id="no resolved run"
        ),
        pytest.param(
            [(40, (3, 3), (0, 3))], (1.0, 0.912378, 1.0, 40.0), (1.0, 0.824757, 1.0, 40.0), id="all against none"
        ),
        pytest.param(
            [(40, (2, 3), (1, 3))],
            (0.666667, 0.578311, 0.744683, 120.0),
            (0.333333, 0.255317, 0.421689, 120.0),
            id="no variance between tasks",
        ),
        pytest.param(
            [(39, (3, 3), (3, 3)), (1, (2, 3), (3, 3))],
            (0.991667, 0.911221, 0.999276, 48.02005),
            (-0.008333, -0.088779, 0.066355, 48.02005),
            id="single failure",
        ),
        pytest.param(
            [(4, (1, 1), (2, 3)), (3, (1, 2), (0, 3)), (5, (2, 3), (2, 2)), (2, (5, 5), (1, 3)), (3, (0, 3), (1, 2))],
            (0.637255, 0.450648, 0.790011, 27.310437),
            (0.058824, -0.171346, 0.283034, 32.486038),
            id="unequal run counts",
        ),
        pytest.param(
            [(1, (2, 3), (0, 3))],
            (0.666667, 0.110611, 0.969846, 1.222222),
            (0.666667, -0.597716, 0.969846, 1.222222),
            id="single task",
        ),
    ],
)
def test_intervals_match_worked_examples(groups, expected_rate, expected_difference):
    challenger, incumbent = expand_groups(*groups)

    rate = compute_rate_interval(challenger)
    difference = compute_paired_interval(challenger, incumbent)

    assert get_interval_fields(rate) == pytest.approx(expected_rate, abs=1e-6)
    assert get_interval_fields(difference) == pytest.approx(expected_difference, abs=1e-6)


@pytest.mark.slow
def test_paired_interval_excludes_zero_exactly_when_mcnemar_rejects():
    from statsmodels.stats.contingency_tables import mcnemar  # Slow to import.

    for gain_count in range(1, 15):
        for loss_count in range(0, 15, 2):
            tallies = expand_groups((gain_count, PASS, FAIL), (loss_count, FAIL, PASS), (9, PASS, PASS))
            interval = compute_paired_interval(*tallies)
            mcnemar_result = mcnemar([[9, gain_count], [loss_count, 0]], exact=False, correction=False)

            excludes_zero = interval.low > 0 or interval.high < 0
            assert excludes_zero == (mcnemar_result.pvalue < 0.05)


@pytest.mark.parametrize(
    ("resolved_count", "task_count", "expected_bounds"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_rate_interval_matches_newcombe_1998(resolved_count, task_count, expected_bounds):
    interval = compute_rate_interval([PASS] * resolved_count + [FAIL] * (task_count - resolved_count))

    assert (interval.low, interval.high) == pytest.approx(expected_bounds, abs=5e-5)


@pytest.mark.parametrize(
    ("gain_count", "loss_count", "tie_count", "level", "expected_bounds"),
    [(9, 3, 20, 0.95, (-0.027, 0.39)), (0, 1, 43, 0.9, (-0.096, 0.037))],
)
def test_paired_interval_matches_tango_1998(gain_count, loss_count, tie_count, level, expected_bounds):
    tallies = expand_groups((gain_count, PASS, FAIL), (loss_count, FAIL, PASS), (tie_count, FAIL, FAIL))

    interval = compute_paired_interval(*tallies, level)

    assert (interval.low, interval.high) == pytest.approx(expected_bounds, abs=5e-4)


def test_effective_sample_size_is_task_count_when_runs_always_agree():
    assert compute_rate_interval([(3, 3)] * 24 + [(0, 3)] * 16).n_eff == pytest.approx(40)


def test_effective_sample_size_is_run_count_when_tasks_do_not_vary():
    assert compute_rate_interval([(2, 3)] * 40).n_eff == pytest.approx(120)


def test_paired_interval_has_nonzero_width_when_agents_always_agree():
    interval = compute_paired_interval([(3, 3)] * 40, [(3, 3)] * 40)

    assert (interval.low, interval.high) == pytest.approx((-0.087622, 0.087622), abs=1e-6)


@pytest.mark.slow
def test_paired_interval_invariants_hold_for_random_tallies():
    rng = random.Random(2)
    for _ in range(100):
        task_count = rng.randint(1, 30)
        challenger = generate_tallies(rng, task_count)
        incumbent = generate_tallies(rng, task_count)

        interval = compute_paired_interval(challenger, incumbent)
        swapped_interval = compute_paired_interval(incumbent, challenger)
        corrected_interval = compute_paired_interval(challenger, incumbent, compute_bonferroni_level(3))
        rate_difference = compute_rate_interval(challenger).estimate - compute_rate_interval(incumbent).estimate

        assert -1 <= interval.low <= interval.estimate <= interval.high <= 1
        assert interval.low == pytest.approx(-swapped_interval.high)
        assert interval.high == pytest.approx(-swapped_interval.low)
        assert interval.estimate == pytest.approx(rate_difference)
        assert corrected_interval.low <= interval.low
        assert corrected_interval.high >= interval.high


def test_paired_difference_is_exact():
    difference, _ = compute_paired_difference(Counter({(PASS, FAIL): 13, (PASS, PASS): 87}))

    assert difference == Fraction(13, 100)


def test_pass_at_k_matches_closed_form():
    assert estimate_pass_at_k(10, 3, 5) == pytest.approx(11 / 12)
    assert estimate_pass_at_k(3, 1, 3) == 1


def test_pass_hat_k_matches_closed_form():
    assert estimate_pass_hat_k(3, 2, 2) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (compute_rate_interval, ([],)),
        (compute_rate_interval, ([(4, 3)],)),
        (compute_rate_interval, ([(0, 0)],)),
        (compute_paired_interval, ([PASS], [PASS, FAIL])),
        (estimate_pass_at_k, (3, 1, 4)),
    ],
)
def test_estimators_reject_invalid_counts(function, arguments):
    with pytest.raises(ValueError):
        function(*arguments)
