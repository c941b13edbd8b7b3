"""Sentences that describe a comparison to the report's readers, in plain English.

Every sentence is built from the comparison's facts, so none can claim more than its label allows.
"""

from gates.labels import LabelFacts, format_label
from gates.resolution.results import Comparison
from gates.resolution.task_difficulty import TaskDifficulty, find_saturation
from harness.statistics.intervals import Interval

PENDING_CAUSE_DESCRIPTIONS = {
    "attempts": "{done_count} of {required_count} attempts are made, and totals stay hidden until all are",
    "regrading": "some attempts were graded under earlier rules, and totals stay hidden until they are graded again",
    "errors": "attempts that ended in an error could still change it",
    "reviews": "the rule needs gate 2's reviews of these two configurations",
    "cost": "the rule needs the cost of every attempt, and some are unknown",
    "wall_time": "the rule needs the time of every attempt, and some are unknown",
}
NULL_CAUSE_DESCRIPTIONS = {
    "nothing_detected": "no difference was detected, which does not show that there is none",
    "interval_includes_zero": "{agent} leads by {points}, which meets the margin, but the interval includes zero",
    "under_margin": "a lead of {points} for {agent} was detected, but it does not pass the margin",
    "review_time_worse": "{agent} resolved more, by {points}, but its review time was worse",
    "other_condition": "{agent} resolved more, by {points}, but another condition of the rule failed",
}
DIFFICULTY_PHRASES = {TaskDifficulty.TOO_EASY: "too easy to tell", TaskDifficulty.TOO_HARD: "too hard to tell"}
TASK_SPLIT_PREFIXES = {"fresh": "fresh ", "held_out": "held-out ", "dev": "dev ", "other": ""}


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage with at most one decimal, such as "62.5%" or "50%"."""
    return f"{fraction * 100:.1f}".removesuffix(".0") + "%"


def format_percentage_points(difference: float) -> str:
    """Format the magnitude of a difference between two fractions, such as "13.0 points"."""
    return f"{abs(difference) * 100:.1f} points"


def format_difference_interval(interval: Interval) -> str:
    """Format the signed bounds of `interval`, such as "-2.0 to +14.5 points"."""
    return f"{interval.low * 100:+.1f} to {interval.high * 100:+.1f} points"


def describe_comparison_tuning(facts: LabelFacts) -> str:
    """Describe the tuning of the incumbent, then of the challenger."""
    return "; ".join(f"{side.name}, {side.describe_tuning()}" for side in (facts.incumbent, facts.challenger))


def format_comparison_headline(comparison: Comparison) -> str:
    """Return the label and the two resolution rates, with the conditions under which they hold."""
    facts = comparison.facts
    label = format_label(comparison.label, comparison.simulated)
    if not comparison.agents:
        return f"{label}: {comparison.challenger} against {comparison.incumbent} has no result yet."

    rates = _describe_rates(comparison)
    tuning = f" (tuning on this suite: {describe_comparison_tuning(facts)})"
    if facts.incumbent.harness or facts.challenger.harness:
        harness_owners = {side.harness or side.name for side in (facts.incumbent, facts.challenger)}
        owner_names = " and that of ".join(sorted(harness_owners))
        if not facts.imported:
            rates += tuning
        return f"{label}: in the harness of {owner_names}, {rates}. This measures fit to that harness, not the agents."
    if comparison.label == "FIT":
        return f"{label}: each in its own harness, {rates}{tuning}. This measures fit to this suite."
    if comparison.label == "EXPLORATORY":
        return f"{label}: {rates}. This describes these runs only, and does not show which agent is better."
    return f"{label}: each in its own harness, {rates}."


def describe_comparison_verdict(comparison: Comparison) -> str:
    """Return the verdict as a sentence, with the cause of a pending or null result."""
    if comparison.verdict == "pending":
        counts = {"done_count": comparison.attempts_done, "required_count": comparison.attempts_needed}
        causes = [PENDING_CAUSE_DESCRIPTIONS[cause].format_map(counts) for cause in comparison.waiting_for]
        return f"Pending: {'; '.join(causes)}."

    qualifier = "" if comparison.label == "CAPABILITY" else f", under these {comparison.label} conditions only"
    if comparison.verdict == "null_result":
        return f"Null result{qualifier}: {_describe_null_cause(comparison)}."
    if comparison.verdict == "challenger_wins":
        return f"The challenger, {comparison.challenger}, wins by the rule{qualifier}."
    return f"The incumbent, {comparison.incumbent}, holds by the rule{qualifier}."


def describe_excluded_range(comparison: Comparison) -> str | None:
    """Return the differences outside the interval as a noun phrase with a full stop.

    Return None without an interval, and if the tasks left no room for the margin.
    """
    interval = comparison.difference
    if interval is None or find_saturation(comparison):
        return None

    max_advantage_by_agent = {comparison.challenger: interval.high, comparison.incumbent: -interval.low}
    phrases = []
    for agent, max_advantage in max_advantage_by_agent.items():
        if max_advantage <= 0:
            phrases.append(f"any lead for {agent}")
        elif round(max_advantage, 3) < 1:  # A bound that prints as 100.0 points excludes nothing.
            phrases.append(f"a lead of more than {format_percentage_points(max_advantage)} for {agent}")
    return f"{', and '.join(phrases) or 'nothing'}."


def describe_excluded_differences(comparison: Comparison) -> str | None:
    """Return `describe_excluded_range` as a sentence, or None if it gives none."""
    excluded_range = describe_excluded_range(comparison)
    return f"Ruled out: {excluded_range}" if excluded_range else None


def describe_saturation(comparison: Comparison) -> str | None:
    """Return the sentences that say that the tasks were too easy or too hard, or None if they were neither."""
    saturation = find_saturation(comparison)
    if saturation is None:
        return None

    rate = format_percent(comparison.agents[saturation.agent].rate)
    lead = f"a lead of more than {saturation.margin * 100:.4g} points" if saturation.margin else "a lead"
    if saturation.difficulty == TaskDifficulty.TOO_EASY:
        cause = f"{saturation.agent} resolved {rate}, which leaves no room for {lead}"
        other_tasks = "harder"
    else:
        cause = f"neither agent resolved more than {rate}, which leaves no room for {lead}"
        other_tasks = "easier"
    return (
        f"These tasks were {DIFFICULTY_PHRASES[saturation.difficulty]}: {cause}. "
        f"Either agent may lead on {other_tasks} tasks."
    )


def _describe_rates(comparison: Comparison) -> str:
    incumbent_rate = format_percent(comparison.agents[comparison.incumbent].rate)
    challenger_rate = format_percent(comparison.agents[comparison.challenger].rate)
    tasks = f"{comparison.paired_tasks:,} {TASK_SPLIT_PREFIXES[comparison.facts.tasks]}tasks"
    return f"{comparison.incumbent} resolved {incumbent_rate} and {comparison.challenger} {challenger_rate} of {tasks}"


def _describe_null_cause(comparison: Comparison) -> str:
    estimate = comparison.difference.estimate if comparison.difference else 0
    favored_agent = comparison.challenger if estimate > 0 else comparison.incumbent
    template = NULL_CAUSE_DESCRIPTIONS[comparison.null_cause or "nothing_detected"]
    return template.format(agent=favored_agent, points=format_percentage_points(estimate))
