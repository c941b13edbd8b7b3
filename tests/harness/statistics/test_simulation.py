import numpy as np
import pytest

from harness.statistics.score_intervals import compute_wilson_bounds
from harness.statistics.simulation import (
    MAX_CORRELATION,
    SimulationParameters,
    estimate_difficulty_correlation,
    estimate_run_correlation,
    simulate_differences,
    simulate_rates,
)

DESIGN = {"task_count": 40, "run_count": 3, "trial_count": 4000, "seed": 1}


def compute_coverage(bounds, true_value):
    low, high = bounds
    return np.mean((low <= true_value) & (true_value <= high))


@pytest.mark.parametrize(
    "parameters",
    [
        SimulationParameters(),
        SimulationParameters(0.2, 0.3, 0.5),
        SimulationParameters(0.9, 0.95, 0),
        SimulationParameters(0.5, 1, 1),
        SimulationParameters(0.5, 0, 1),
    ],
)
def test_joint_probabilities_have_requested_rates_and_run_correlation(parameters):
    probabilities = parameters.compute_joint_probabilities(difference=0.1, run_count=2)

    challenger = probabilities.sum(axis=1)
    incumbent = probabilities.sum(axis=0)
    resolved_fractions = np.array([0, 0.5, 1])
    challenger_rate = parameters.rate + 0.05
    run_correlation = (challenger[2] - challenger_rate**2) / (challenger_rate * (1 - challenger_rate))
    assert challenger @ resolved_fractions == pytest.approx(challenger_rate, abs=1e-3)
    assert incumbent @ resolved_fractions == pytest.approx(parameters.rate - 0.05, abs=1e-3)
    assert run_correlation == pytest.approx(parameters.run_correlation, abs=5e-3)


def test_rate_interval_has_nominal_coverage():
    statistics = simulate_rates(SimulationParameters(rate=0.6), **DESIGN)

    assert 0.94 < compute_coverage(statistics.compute_rate_bounds(), 0.6) < 0.98


def test_interval_over_pooled_runs_has_low_coverage():
    statistics = simulate_rates(SimulationParameters(rate=0.6), **DESIGN)

    assert compute_coverage(compute_wilson_bounds(statistics.value_sum / 40, 120), 0.6) < 0.85


def test_difference_interval_has_nominal_coverage():
    _, statistics = simulate_differences(SimulationParameters(), 0.17, **DESIGN)

    assert 0.94 < compute_coverage(statistics.compute_difference_bounds(), 0.17) < 0.99


def test_correlation_estimates_recover_simulation_parameters():
    probabilities = SimulationParameters(0.5, 0.6, 0.7).compute_joint_probabilities(0, 3).ravel()
    cells = np.random.default_rng(1).choice(16, size=5000, p=probabilities / probabilities.sum())
    challenger = [(int(cell // 4), 3) for cell in cells]
    incumbent = [(int(cell % 4), 3) for cell in cells]

    assert estimate_run_correlation([challenger, incumbent]) == pytest.approx(0.6, abs=0.03)
    assert estimate_difficulty_correlation(challenger, incumbent, 0.6) == pytest.approx(0.7, abs=0.04)


def test_run_correlation_is_none_without_repeated_runs_that_vary():
    assert estimate_run_correlation([[(1, 1), (0, 1)], [(3, 3), (3, 3)]]) is None


@pytest.mark.parametrize(("incumbent", "expected"), [([(0, 1), (1, 1)], 0), ([(1, 1), (0, 1)], MAX_CORRELATION)])
def test_difficulty_correlation_is_clamped_without_root(incumbent, expected):
    assert estimate_difficulty_correlation([(1, 1), (0, 1)], incumbent, 0.7) == pytest.approx(expected, abs=1e-4)
