"""Simulated power under the default rule."""

import pytest

from gates.rule.power_analysis import ExperimentDesign, compute_power_forecast
from harness.statistics.simulation import SimulationParameters
from tests.support.rules import build_rule


def compute_default_forecast(design):
    return compute_power_forecast(SimulationParameters(), design, build_rule())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "expected_false_winner", "expected_power"),
    [
        (ExperimentDesign(40, 3), 0.012, {13: 0.49, 17: 0.77, 25: 0.99}),
        (ExperimentDesign(120, 1), 0.002, {13: 0.50, 17: 0.84, 25: 1.00}),
        (ExperimentDesign(20, 3), 0.026, {13: 0.32, 17: 0.55, 25: 0.88}),
        (ExperimentDesign(10, 3), 0.007, {13: 0.07, 17: 0.13, 25: 0.32}),
    ],
)
def test_compute_power_forecast_matches_values_behind_defaults(design, expected_false_winner, expected_power):
    forecast = compute_default_forecast(design)

    assert forecast.false_winner == pytest.approx(expected_false_winner, abs=0.008)
    assert forecast.false_winner_hard_case >= forecast.false_winner
    assert forecast.false_winner_hard_case < 0.06
    for points, power in expected_power.items():
        assert forecast.power[points] == pytest.approx(power, abs=0.03)
    min_detectable_points = round((forecast.smallest_gap or 1) * 100)
    for points, power in forecast.power.items():
        assert (power >= 0.8) == (points >= min_detectable_points)


@pytest.mark.slow
def test_compute_power_forecast_widens_interval_for_more_challengers():
    single_forecast = compute_default_forecast(ExperimentDesign(20, 3, challenger_count=1))
    multiple_forecast = compute_default_forecast(ExperimentDesign(20, 3, challenger_count=3))

    assert multiple_forecast.difference_half_width > single_forecast.difference_half_width


def test_compute_power_forecast_detects_no_effect_with_single_task():
    assert compute_default_forecast(ExperimentDesign(1, 1)).smallest_gap is None


@pytest.mark.parametrize(
    ("rate", "expected_points", "expected_headroom"),
    [(1, [], False), (0.95, [5], False), (0.87, [5, 10, 13], False), (0.8, [5, 10, 13, 17, 20], True)],
)
def test_compute_power_forecast_gives_no_power_for_impossible_gap(rate, expected_points, expected_headroom):
    forecast = compute_power_forecast(SimulationParameters(rate), ExperimentDesign(200, 1), build_rule())

    assert [points for points, power in forecast.power.items() if power is not None] == expected_points
    assert forecast.has_headroom == expected_headroom
    assert (forecast.smallest_gap is not None) == expected_headroom
    assert (forecast.smallest_gap or 0) <= forecast.max_gap
