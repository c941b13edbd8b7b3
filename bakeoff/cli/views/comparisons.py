"""The output of comparisons, for `gate 3`, `run` and `compare`."""

from collections.abc import Sequence
from typing import Any

from bakeoff.cli.output import ExitCode, print_stdout, print_table
from gates.resolution.formatting import (
    describe_comparison_verdict,
    describe_excluded_differences,
    describe_saturation,
    format_comparison_headline,
    format_difference_interval,
    format_percent,
)
from gates.resolution.results import Comparison, Side
from gates.resolution.task_difficulty import find_saturation
from gates.rule.conditions import METRIC_KEY_BY_NAME, MetricAspect, MetricKey, RuleMetric
from harness.storage.attempts import GRADING_RULES_VERSION
from harness.utils.text import truncate_list

MAX_LISTED_TASKS = 10


def serialize_comparisons(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    """Return the JSON result: every comparison under `comparisons`, and the first one's keys at the top level."""
    serialized_comparisons = [_serialize_comparison(comparison) for comparison in comparisons]
    return {**serialized_comparisons[0], "comparisons": serialized_comparisons}


def _serialize_comparison(comparison: Comparison) -> dict[str, Any]:
    values = comparison.model_dump(mode="json", exclude={"tasks", "attempts", "facts"})
    values["grading_rules"] = comparison.grading_rules
    values["sentence"] = f"{format_comparison_headline(comparison)} {describe_comparison_verdict(comparison)}"
    values["ruled_out"] = describe_excluded_differences(comparison)
    saturation = find_saturation(comparison)
    values["difficulty"] = saturation.difficulty if saturation else None
    return values


def get_comparison_exit_code(comparisons: Sequence[Comparison]) -> ExitCode:
    """Return `UNFINISHED` if any verdict is pending. Every other verdict is a success."""
    is_pending = any(comparison.verdict == "pending" for comparison in comparisons)
    return ExitCode.UNFINISHED if is_pending else ExitCode.SUCCESS


def print_comparisons(comparisons: Sequence[Comparison]) -> None:
    """Print each comparison's verdict, figures and caveats."""
    for index, comparison in enumerate(comparisons):
        if index:
            print_stdout()
        print_stdout(format_comparison_headline(comparison))
        print_stdout(describe_comparison_verdict(comparison))
        _print_figures(comparison)
        _print_caveats(comparison)


def _print_figures(comparison: Comparison) -> None:
    difference = comparison.difference
    if not difference:
        return
    print_stdout()
    _print_side_table(comparison)
    print_stdout(
        f"\nDifference, {comparison.challenger} minus {comparison.incumbent}: {difference.estimate * 100:+.1f} points "
        f"({comparison.level * 100:.4g}% interval {format_difference_interval(difference)})."
    )
    for name, value in comparison.figures.items():
        print_stdout(_describe_metric(comparison, METRIC_KEY_BY_NAME[name], value))
    if saturation_text := describe_saturation(comparison):
        print_stdout(saturation_text)
    if comparison.verdict != "null_result":
        return
    if excluded_differences := describe_excluded_differences(comparison):
        print_stdout(excluded_differences)
    if comparison.null_result_means:
        print_stdout(f"What the team said a null result means: {comparison.null_result_means}")


def _print_side_table(comparison: Comparison) -> None:
    """Print a row for each agent, with the columns for which at least one agent has a value."""
    common_run_count = min(max(side.pass_at_k) for side in comparison.agents.values())
    cells_by_agent = {name: _format_side_cells(side, common_run_count) for name, side in comparison.agents.items()}
    columns = list(dict.fromkeys(column for cells in cells_by_agent.values() for column in cells))
    rows = [[name, *(cells.get(column, "unknown") for column in columns)] for name, cells in cells_by_agent.items()]
    print_table(["agent", *columns], rows)


def _format_side_cells(side: Side, run_count: int) -> dict[str, str]:
    resolved_runs = f"{side.resolved}/{side.graded}"
    if side.errors:
        resolved_runs += f" ({side.resolved}/{side.graded + side.errors} with errors)"
    cells = {
        "rate": format_percent(side.rate),
        "95% interval": f"{format_percent(side.low)} to {format_percent(side.high)}",
        "runs resolved": resolved_runs,
    }
    if run_count > 1:
        cells[f"pass@{run_count}"] = format_percent(side.pass_at_k[run_count])
        cells[f"pass^{run_count}"] = format_percent(side.pass_hat_k[run_count])
    if side.cost is not None:
        cost = side.cost_per_resolved
        cells["cost per resolved task"] = "none resolved" if cost is None else f"{cost:,.2f}"
    return cells


def _describe_metric(comparison: Comparison, key: MetricKey, value: float) -> str:
    match key:
        case RuleMetric.REJECTION_RATE, MetricAspect.ABSOLUTE:
            amount = format_percent(value)
        case RuleMetric.COST_PER_RESOLVED_TASK, MetricAspect.ABSOLUTE:
            amount = f"{value:,.2f}"
        case _, MetricAspect.ABSOLUTE:
            amount = f"{value:.1f} minutes on average"
        case RuleMetric.REJECTION_RATE, _:
            amount = f"{value * 100:+.1f} points against {comparison.incumbent}"
        case _:
            amount = f"{value:.2f} times that of {comparison.incumbent}"
    metric, _ = key
    return f"{metric.capitalize()} of {comparison.challenger}: {amount}."


def _print_caveats(comparison: Comparison) -> None:
    error_count = sum(side.errors for side in comparison.agents.values())
    if error_count and comparison.verdict != "pending":
        print_stdout(
            f"Attempts that ended in an error: {error_count}. The verdict is the same however they would have ended."
        )
    for agent_name, task_ids in comparison.lacking.items():
        listed_tasks = ", ".join(truncate_list(task_ids, MAX_LISTED_TASKS))
        print_stdout(f"Left out for both, since {agent_name} has no result: {listed_tasks}.")
    if comparison.grading_rules not in (None, GRADING_RULES_VERSION):
        print_stdout(
            f"Graded under version {comparison.grading_rules} of the grading rules; this release has version "
            f"{GRADING_RULES_VERSION}. `bakeoff verify --regrade` lists the outcomes that would differ."
        )
    if first_rule := comparison.first_rule:
        rule_text = " ".join(first_rule.rule)
        print_stdout(f"Under the first rule (seal {first_rule.seal[:12]}): {first_rule.verdict}. {rule_text}")
    if comparison.reasons:
        print_stdout(f"\nWhy it is labelled {comparison.label}:")
        for reason in comparison.reasons:
            print_stdout(f"  - {reason.text} {reason.remedy}")
