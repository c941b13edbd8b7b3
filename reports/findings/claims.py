"""Each comparison as a claim, with the statements that its label permits and forbids."""

from collections.abc import Collection, Iterator, Mapping

from gates.labels import LabelFacts, LabelName
from gates.resolution.comparisons import compute_trial_comparisons
from gates.resolution.formatting import (
    describe_comparison_verdict,
    describe_excluded_differences,
    describe_saturation,
    format_comparison_headline,
    format_percent,
    format_percentage_points,
)
from gates.resolution.results import Comparison
from gates.resolution.task_difficulty import find_saturation
from gates.rule.conditions import METRIC_KEY_BY_NAME, MetricAspect, MetricKey, RuleMetric
from harness.storage.attempts import Attempt
from harness.storage.ledger import Ledger
from reports.findings.grading import summarize_grading
from reports.findings.task_profile import TaskProfiler
from reports.formatting import (
    format_confidence_level,
    format_interval_bounds,
    format_signed_points,
    format_task_count,
    join_with_conjunction,
)
from reports.model import Claim, Grading

FIGURE_TEMPLATES: dict[MetricKey, str] = {
    (RuleMetric.REVIEW_TIME, MetricAspect.ABSOLUTE): "review time ({value:.1f} minutes)",
    (RuleMetric.REVIEW_TIME, MetricAspect.RELATIVE): "review time ({value:.2f} times the incumbent's)",
    (RuleMetric.REJECTION_RATE, MetricAspect.ABSOLUTE): "rejection rate ({percent:.1f}%)",
    (RuleMetric.REJECTION_RATE, MetricAspect.RELATIVE): "rejection rate ({percent:+.1f} points on the incumbent's)",
    (RuleMetric.WALL_TIME, MetricAspect.ABSOLUTE): "wall time ({value:.1f} minutes)",
    (RuleMetric.WALL_TIME, MetricAspect.RELATIVE): "wall time ({value:.2f} times the incumbent's)",
    (RuleMetric.COST_PER_RESOLVED_TASK, MetricAspect.ABSOLUTE): "cost per resolved task ({value:,.2f})",
    (
        RuleMetric.COST_PER_RESOLVED_TASK,
        MetricAspect.RELATIVE,
    ): "cost per resolved task ({value:.2f} times the incumbent's)",
}
NULL_CAUSES_WITH_DETECTED_DIFFERENCE = ("under_margin", "review_time_worse", "other_condition")
SIMULATION_RESTRICTION = "Anything about a real product: a script stood in for an agent or a reviewer."


def build_claims(
    ledger: Ledger, incumbent: str | None, flagged_task_ids: Collection[str], attempts: Mapping[str, Attempt]
) -> tuple[Claim, ...]:
    """Return a claim for each of the trial's comparisons, numbered from 1."""
    comparisons = compute_trial_comparisons(ledger, incumbent=incumbent)
    profiler = TaskProfiler(ledger, incumbent, attempts)
    return tuple(
        _build_claim(number, comparison, profiler, flagged_task_ids, summarize_grading(comparison, attempts))
        for number, comparison in enumerate(comparisons, start=1)
    )


def _build_claim(
    number: int,
    comparison: Comparison,
    profiler: TaskProfiler,
    flagged_task_ids: Collection[str],
    grading: Grading | None,
) -> Claim:
    permitted_statements = _iter_permitted_statements(comparison)
    return Claim(
        number=number,
        label=comparison.label,
        simulated=comparison.simulated,
        text=f"{format_comparison_headline(comparison)} {describe_comparison_verdict(comparison)}",
        reasons=comparison.reasons,
        may_say=tuple(add_simulation_prefix(statement, comparison.simulated) for statement in permitted_statements),
        may_not_say=tuple(_iter_forbidden_statements(comparison)),
        verdict=comparison.verdict,
        comparison=comparison,
        without_flagged=profiler.compare_without_tasks(comparison, flagged_task_ids),
        task_profile=profiler.build_profile(comparison),
        grading=grading,
    )


def describe_label_conditions(label: LabelName, facts: LabelFacts) -> str:
    """Return the opening clause that a statement needs in order to be true under `label`."""
    if label == "CAPABILITY":
        return "With each agent in its own harness"
    if label == "EXPLORATORY":
        return "In exploratory runs, which decide nothing"

    sides = (facts.incumbent, facts.challenger)
    if any(side.harness for side in sides):
        harness_owners = dict.fromkeys(side.harness or side.name for side in sides)
        harness_clause = f"In the harness of {join_with_conjunction(harness_owners, 'and that of')}"
    else:
        harness_clause = "Each in its own harness"
    tuning = "; ".join(f"{side.name}: {side.describe_tuning()}" for side in sides)
    return f"{harness_clause}, and with their tuning on this suite ({tuning})"


def describe_resolution_rates(comparison: Comparison) -> str:
    """Return one sentence with both rates, their difference and the conditions under which they hold."""
    incumbent = comparison.incumbent
    challenger = comparison.challenger
    difference = comparison.difference
    if not difference:
        return f"The comparison of {challenger} with {incumbent} has no result yet."

    conditions = describe_label_conditions(comparison.label, comparison.facts)
    challenger_rate = format_percent(comparison.agents[challenger].rate)
    incumbent_rate = format_percent(comparison.agents[incumbent].rate)
    tasks = format_task_count(comparison.paired_tasks, comparison.kind)
    return (
        f"{conditions}, {challenger} resolved {challenger_rate} of {tasks} and {incumbent} {incumbent_rate}: "
        f"a difference of {format_signed_points(difference.estimate)} points "
        f"({format_confidence_level(comparison.level)} interval {format_interval_bounds(difference)})."
    )


def describe_secondary_figures(comparison: Comparison) -> str:
    """Return a sentence with the metrics that the rule used besides the rates, or "" if it used none."""
    if not comparison.figures:
        return ""
    figures = [
        FIGURE_TEMPLATES[METRIC_KEY_BY_NAME[name]].format(value=value, percent=value * 100)
        for name, value in comparison.figures.items()
    ]
    return f"The rule also read the challenger's {join_with_conjunction(figures)}."


def add_simulation_prefix(statement: str, simulated: bool) -> str:
    """Qualify `statement` as a simulation's result if `simulated` is true."""
    return f"In a simulation: {statement}" if simulated else statement


def _iter_permitted_statements(comparison: Comparison) -> Iterator[str]:
    yield describe_resolution_rates(comparison)
    if comparison.label == "CAPABILITY" and comparison.difference and "errors" not in comparison.waiting_for:
        yield describe_comparison_verdict(comparison)
        yield describe_excluded_differences(comparison) or describe_saturation(comparison) or ""


def _iter_forbidden_statements(comparison: Comparison) -> Iterator[str]:
    difference = comparison.difference
    if comparison.verdict == "pending":
        yield "That the rule has chosen either agent, or that the result is null."
    yield from iter_label_restrictions(comparison.label, comparison.facts, "is the more capable")

    if difference and comparison.verdict == "null_result":
        yield "That the trial showed the two agents to be interchangeable."
        if comparison.null_cause in NULL_CAUSES_WITH_DETECTED_DIFFERENCE:
            yield "That nothing was detected: the interval excludes zero."
        elif not find_saturation(comparison):
            max_advantage = format_percentage_points(max(difference.high, -difference.low))
            yield f"That either agent leads, or that neither does: the interval allows a lead of up to {max_advantage}."

    if find_saturation(comparison):
        yield "That the trial excludes a lead for either agent: these tasks left no room for one."

    if difference and comparison.label == "CAPABILITY":
        if comparison.verdict in ("challenger_wins", "incumbent_holds"):
            estimate = format_percentage_points(difference.estimate)
            yield f"That the gap is exactly {estimate}, or that it holds on other teams' code."
        yield f"That the result carries over to another version or model of {comparison.challenger}."

    if comparison.simulated:
        yield SIMULATION_RESTRICTION


def iter_label_restrictions(label: LabelName, facts: LabelFacts, predicate: str) -> Iterator[str]:
    """Yield the statements that `label` forbids. `predicate` completes "That either agent ..."."""
    if label == "FIT":
        has_borrowed_harness = facts.challenger.harness or facts.incumbent.harness
        measured_property = "fit to a harness" if has_borrowed_harness else "fit to this suite"
        yield f"That either agent {predicate}. This measures {measured_property}."
        yield "Either figure on its own, without the harness and both sides' tuning."
    elif label == "EXPLORATORY":
        yield f"That either agent {predicate}. This describes these runs only."
