"""Estimate the intervals' coverage, and the default rule's false-winner rate and power, by seeded simulation.

Usage: python -m bench.simulation [--trials 5000]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np

from bakeoff.cli.output import print_table
from gates.rule.conditions import RateDifference
from gates.rule.decision import parse_rule
from gates.rule.power_analysis import ExperimentDesign, compute_win_probabilities, simulate_rate_differences
from gates.rule.text import build_rule_text
from harness.statistics.score_intervals import FloatArray, compute_wilson_bounds
from harness.statistics.simulation import SimulationParameters, simulate_rates

DEFAULT_RULE = parse_rule(build_rule_text())
DEFAULT_PARAMETERS = SimulationParameters()
DEFAULT_DESIGN = ExperimentDesign(task_count=40, runs_per_task=3)
COVERAGE_DESIGNS = [
    ExperimentDesign(task_count, run_count) for task_count, run_count in product((10, 20, 40, 120), (1, 3, 5))
]
RULE_DESIGNS = [
    DEFAULT_DESIGN,
    ExperimentDesign(task_count=80, runs_per_task=1),
    ExperimentDesign(task_count=120, runs_per_task=1),
    ExperimentDesign(task_count=20, runs_per_task=3),
    ExperimentDesign(task_count=10, runs_per_task=3),
]
RATES = (0.1, 0.3, 0.5, 0.7, 0.9)
RUN_CORRELATIONS = (0.1, 0.4, 0.7, 0.9)
DIFFICULTY_CORRELATIONS = (0.5, 0.9)
COVERAGE_DIFFERENCES = (0, 0.17)
POWER_DIFFERENCES = (0.13, 0.17, 0.25)


def compute_coverage(bounds: tuple[FloatArray, FloatArray], true_value: float) -> float:
    """Return the fraction of the intervals, given as lower and upper `bounds`, that contain `true_value`."""
    low, high = bounds
    return float(np.mean((low <= true_value) & (true_value <= high)))


def simulate_coverage_cells(trial_count: int) -> Iterator[tuple[str, ExperimentDesign, float]]:
    """Yield the interval's name, the design and the coverage for each cell of the parameter grid."""
    for seed, (design, rate, run_correlation) in enumerate(product(COVERAGE_DESIGNS, RATES, RUN_CORRELATIONS)):
        parameters = SimulationParameters(rate, run_correlation)
        statistics = simulate_rates(parameters, design.task_count, design.runs_per_task, trial_count, seed)
        yield "rate", design, compute_coverage(statistics.compute_rate_bounds(), rate)

        for difficulty_correlation, true_difference in product(DIFFICULTY_CORRELATIONS, COVERAGE_DIFFERENCES):
            paired_parameters = SimulationParameters(rate, run_correlation, difficulty_correlation)
            differences = simulate_rate_differences(paired_parameters, design, true_difference, trial_count, seed)
            yield "difference", design, compute_coverage((differences.low, differences.high), true_difference)

        observed_rates = statistics.value_sum / design.task_count
        pooled_bounds = compute_wilson_bounds(observed_rates, design.task_count * design.runs_per_task)
        yield "pooled runs", design, compute_coverage(pooled_bounds, rate)


def print_coverage_table(trial_count: int) -> None:
    """Print each interval's mean and minimum coverage over the grid, and its minimum at the default design."""
    all_coverages = defaultdict(list)
    default_design_coverages = defaultdict(list)
    for interval_name, design, coverage in simulate_coverage_cells(trial_count):
        all_coverages[interval_name].append(coverage)
        if design == DEFAULT_DESIGN:
            default_design_coverages[interval_name].append(coverage)

    rows = []
    for interval_name, coverages in all_coverages.items():
        summary = (np.mean(coverages), min(coverages), min(default_design_coverages[interval_name]))
        rows.append([interval_name, len(coverages), *(f"{coverage:.1%}" for coverage in summary)])
    print_table(["coverage of a 95% interval", "cells", "mean", "worst", "worst at 40 × 3"], rows)


def print_default_intervals(trial_count: int) -> None:
    """Print the half-width and coverage of a rate's interval at the defaults, with and without pooling the runs."""
    task_count = DEFAULT_DESIGN.task_count
    run_count = DEFAULT_DESIGN.runs_per_task
    statistics = simulate_rates(DEFAULT_PARAMETERS, task_count, run_count, trial_count, seed=0)
    bounds_by_method = {
        "effective n": statistics.compute_rate_bounds(),
        "pooled": compute_wilson_bounds(statistics.value_sum / task_count, task_count * run_count),
    }

    for method, (low, high) in bounds_by_method.items():
        half_width_points = np.mean(high - low) / 2 * 100
        coverage = compute_coverage((low, high), DEFAULT_PARAMETERS.rate)
        print(f"{task_count} × {run_count}, {method}: ±{half_width_points:.1f} points, covers {coverage:.1%}")


def simulate_false_winner_rates(
    parameters: SimulationParameters, design: ExperimentDesign, trial_count: int
) -> tuple[float, float]:
    """Return how often one of two equal agents wins: by the margin alone, and by the margin with the interval."""
    differences = simulate_rate_differences(parameters, design, 0, trial_count)
    estimates = differences.numerator / differences.denominator
    point_differences = RateDifference(differences.numerator, differences.denominator, low=estimates, high=estimates)

    _, margin_only_rate = compute_win_probabilities(DEFAULT_RULE, point_differences)
    _, with_interval_rate = compute_win_probabilities(DEFAULT_RULE, differences)
    return margin_only_rate, with_interval_rate


def simulate_power(design: ExperimentDesign, true_difference: float, trial_count: int) -> float:
    """Return how often the challenger wins when its true rate exceeds the incumbent's by `true_difference`."""
    differences = simulate_rate_differences(DEFAULT_PARAMETERS, design, true_difference, trial_count)
    challenger_win_rate, _ = compute_win_probabilities(DEFAULT_RULE, differences)
    return challenger_win_rate


def build_rule_row(design: ExperimentDesign, trial_count: int) -> list[str]:
    """Return the row for `design`: both false-winner rates, each with its maximum over the grid, then the power."""
    default_rates = simulate_false_winner_rates(DEFAULT_PARAMETERS, design, trial_count)
    grid_rates = []
    for rate, run_correlation, difficulty_correlation in product(RATES, RUN_CORRELATIONS, DIFFICULTY_CORRELATIONS):
        parameters = SimulationParameters(rate, run_correlation, difficulty_correlation)
        grid_rates.append(simulate_false_winner_rates(parameters, design, trial_count))
    max_rates = np.max(grid_rates, axis=0)
    powers = [simulate_power(design, true_difference, trial_count) for true_difference in POWER_DIFFERENCES]

    row = [f"{design.task_count} × {design.runs_per_task}"]
    for default_rate, max_rate in zip(default_rates, max_rates, strict=True):
        row.append(f"{default_rate:.1%} ({max_rate:.1%})")
    row.append(" / ".join(f"{power:.0%}" for power in powers))
    return row


def print_rule_table(trial_count: int) -> None:
    """Print the default rule's false-winner rates and power for each of `RULE_DESIGNS`."""
    header = ["design", "false winner, margin alone (worst)", "with the interval (worst)", "power at 13 / 17 / 25"]
    print_table(header, [build_rule_row(design, trial_count) for design in RULE_DESIGNS])


def main() -> None:
    """Print the coverage results, then the rule's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000, help="The number of simulated trials for each cell.")
    options = parser.parse_args()

    print_coverage_table(options.trials)
    print_default_intervals(options.trials)
    print()
    print_rule_table(options.trials)


if __name__ == "__main__":
    main()
