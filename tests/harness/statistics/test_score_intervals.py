import subprocess
import sys
from statistics import NormalDist

import numpy as np
import pytest

from harness.statistics.score_intervals import compute_bonferroni_level, compute_tango_bounds, compute_wilson_bounds

LEVELS = [0.9, 0.95, 0.9875]
STORED_REPORT_TOLERANCE = 1e-9
"""`verify` accepts this difference between a stored bound and a recomputed one."""


def compute_released_wilson_bounds(rate, sample_size, level):
    """The closed form with which release 0.2.0 computed the rates in its reports."""
    weight = NormalDist().inv_cdf((1 + level) / 2) ** 2 / sample_size
    center = rate + weight / 2
    half_width = np.sqrt(weight * rate * (1 - rate) + weight**2 / 4)
    return (center - half_width) / (1 + weight), (center + half_width) / (1 + weight)


def compute_released_tango_upper_bound(gain_rate, loss_rate, sample_size, level):
    """The bisection with which release 0.2.0 computed the differences in its reports."""
    scale = sample_size / NormalDist().inv_cdf((1 + level) / 2) ** 2
    estimate = gain_rate - loss_rate
    high = np.ones_like(estimate)
    step = 1 - estimate
    for _ in range(34):
        step = step / 2
        difference = high - step
        spread = difference * (1 - difference)
        coefficient = (2 - estimate) * difference - gain_rate - loss_rate
        variance = (np.sqrt(np.maximum(coefficient**2 + 8 * loss_rate * spread, 0)) - coefficient) / 2 + spread
        high = np.where(scale * (estimate - difference) ** 2 > variance, difference, high)
    return high


@pytest.fixture(scope="module")
def random_trials():
    """Gain rates, loss rates and whole or fractional sample sizes. Many rates are exactly 0 or 1."""
    trial_count = 20_000
    rng = np.random.default_rng(1)
    task_counts = np.floor(10 ** rng.uniform(0, 4, trial_count)).astype(int)
    gain_counts = rng.binomial(task_counts, rng.beta(0.2, 0.2, trial_count))
    loss_counts = rng.binomial(task_counts - gain_counts, rng.beta(0.2, 0.2, trial_count))
    sample_sizes = task_counts * np.maximum(1, rng.uniform(0, 3, trial_count))
    return gain_counts / task_counts, loss_counts / task_counts, sample_sizes


@pytest.mark.parametrize("level", LEVELS)
def test_wilson_bounds_match_released_values(random_trials, level):
    rates, _, sample_sizes = random_trials

    low, high = compute_wilson_bounds(rates, sample_sizes, level)

    expected_bounds = compute_released_wilson_bounds(rates, sample_sizes, level)
    np.testing.assert_allclose((low, high), expected_bounds, rtol=0, atol=1e-12)
    assert np.all(low <= rates)
    assert np.all(high >= rates)


@pytest.mark.parametrize("level", LEVELS)
def test_tango_bounds_match_released_values(random_trials, level):
    gain_rates, loss_rates, sample_sizes = random_trials

    low, high = compute_tango_bounds(gain_rates, loss_rates, sample_sizes, level)

    expected_low = -compute_released_tango_upper_bound(loss_rates, gain_rates, sample_sizes, level)
    expected_high = compute_released_tango_upper_bound(gain_rates, loss_rates, sample_sizes, level)
    np.testing.assert_allclose(low, expected_low, rtol=0, atol=STORED_REPORT_TOLERANCE)
    np.testing.assert_allclose(high, expected_high, rtol=0, atol=STORED_REPORT_TOLERANCE)


@pytest.mark.parametrize(("comparison_count", "expected"), [(0, 0.95), (1, 0.95), (2, 0.975), (4, 0.9875)])
def test_bonferroni_level_divides_alpha(comparison_count, expected):
    assert compute_bonferroni_level(comparison_count) == expected


@pytest.mark.slow
def test_import_loads_neither_scipy_nor_statsmodels():
    script = "import sys, harness.statistics.simulation; print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert {"scipy", "statsmodels"}.isdisjoint(modules)
