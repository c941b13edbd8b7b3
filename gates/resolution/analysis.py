"""Computes the rates, their difference and the verdict from the run counts of two agents."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gates.resolution.error_sensitivity import compute_verdicts_after_retries
from gates.resolution.results import ComparisonAnalysis, PendingCause, RunCounts, Side
from gates.rule.conditions import (
    REVIEW_METRICS,
    MetricAspect,
    MetricKey,
    MetricValues,
    RateDifference,
    RuleMetric,
    format_metric_key,
)
from gates.rule.decision import DecisionRule, RuleVerdict
from harness.statistics.intervals import (
    RunTally,
    compute_paired_difference,
    compute_rate_interval,
    estimate_pass_at_k,
    estimate_pass_hat_k,
)
from harness.statistics.score_intervals import CONFIDENCE_LEVEL

MAX_PASS_AT_K = 10

PairedRunCounts = Counter[tuple[RunCounts, RunCounts]]
"""The number of tasks, by (the challenger's run counts, the incumbent's run counts) on a task."""


@dataclass(frozen=True)
class AgentTotals:
    """One agent's results, summed over all tasks. `cost` and `seconds` cover the graded runs, and None is unknown."""

    name: str
    run_counts: RunCounts
    cost: float | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class AgentResults:
    """One agent's results on each task. `cost` and `seconds` are totals, as in `AgentTotals`."""

    name: str
    run_counts_by_task: Sequence[RunCounts]
    """In the order of the comparison's tasks."""
    cost: float | None = None
    seconds: float | None = None

    def compute_totals(self) -> AgentTotals:
        """Sum the run counts over all tasks."""
        run_counts = RunCounts(
            resolved=sum(counts.resolved for counts in self.run_counts_by_task),
            graded=sum(counts.graded for counts in self.run_counts_by_task),
            errors=sum(counts.errors for counts in self.run_counts_by_task),
        )
        return AgentTotals(self.name, run_counts, self.cost, self.seconds)


def analyze_agent_results(
    task_ids: Sequence[str],
    incumbent: AgentResults,
    challenger: AgentResults,
    rule: DecisionRule,
    level: float = CONFIDENCE_LEVEL,
    review_metrics: MetricValues | None = None,
) -> ComparisonAnalysis:
    """Analyze per-task results as `analyze_paired_counts` does, and list each agent's ungraded tasks in `lacking`."""
    paired_counts = Counter(zip(challenger.run_counts_by_task, incumbent.run_counts_by_task, strict=True))
    analysis = analyze_paired_counts(
        paired_counts, incumbent.compute_totals(), challenger.compute_totals(), rule, level, review_metrics
    )

    ungraded_tasks_by_agent = {}
    for results in (incumbent, challenger):
        counts_by_task = zip(task_ids, results.run_counts_by_task, strict=True)
        if ungraded_task_ids := tuple(task_id for task_id, counts in counts_by_task if not counts.graded):
            ungraded_tasks_by_agent[results.name] = ungraded_task_ids
    return analysis.model_copy(update={"lacking": ungraded_tasks_by_agent})


def analyze_paired_counts(
    paired_counts: PairedRunCounts,
    incumbent: AgentTotals,
    challenger: AgentTotals,
    rule: DecisionRule,
    level: float,
    review_metrics: MetricValues | None = None,
) -> ComparisonAnalysis:
    """Compute the rates and their difference on the tasks where both agents have a graded run, and apply `rule`.

    `level` is the confidence level of the difference's interval. The verdict is pending if retrying an error, or a
    metric value that is still unknown, could change it.
    """
    paired_tallies, challenger_tallies, incumbent_tallies = _count_graded_tallies(paired_counts)
    if not paired_tallies:
        return ComparisonAnalysis(verdict="pending", waiting_for=("errors",))

    exact_estimate, interval = compute_paired_difference(paired_tallies, level)
    difference = RateDifference(exact_estimate.numerator, exact_estimate.denominator, interval.low, interval.high)

    has_errors = bool(incumbent.run_counts.errors or challenger.run_counts.errors)
    metric_values = dict(review_metrics or {})
    if not has_errors:  # A retry would change the cost and the wall time.
        metric_values |= _compute_usage_metrics(incumbent, challenger)

    verdicts = rule.compute_possible_verdicts(difference, metric_values)
    depends_on_missing_metrics = len(verdicts) > 1
    if has_errors:
        verdicts |= compute_verdicts_after_retries(paired_counts, rule, level, metric_values)

    verdict: RuleVerdict = verdicts.pop() if len(verdicts) == 1 else "pending"
    pending_causes = _list_pending_causes(rule, metric_values, has_errors, depends_on_missing_metrics)
    return ComparisonAnalysis(
        verdict=verdict,
        agents={
            incumbent.name: _summarize_side(incumbent, incumbent_tallies),
            challenger.name: _summarize_side(challenger, challenger_tallies),
        },
        difference=interval,
        null_cause=rule.determine_null_cause(difference, metric_values) if verdict == "null_result" else None,
        waiting_for=pending_causes if verdict == "pending" else (),
        paired_tasks=paired_tallies.total(),
        figures=_select_reported_metrics(rule, metric_values),
    )


def _count_graded_tallies(
    paired_counts: PairedRunCounts,
) -> tuple[Counter[tuple[RunTally, RunTally]], Counter[RunTally], Counter[RunTally]]:
    """Count the tasks where both agents have a graded run: by both tallies, by the challenger's and the incumbent's."""
    paired_tallies: Counter[tuple[RunTally, RunTally]] = Counter()
    challenger_tallies: Counter[RunTally] = Counter()
    incumbent_tallies: Counter[RunTally] = Counter()
    for (challenger_counts, incumbent_counts), task_count in paired_counts.items():
        if challenger_counts.graded and incumbent_counts.graded:
            paired_tallies[challenger_counts.tally, incumbent_counts.tally] += task_count
            challenger_tallies[challenger_counts.tally] += task_count
            incumbent_tallies[incumbent_counts.tally] += task_count
    return paired_tallies, challenger_tallies, incumbent_tallies


def _summarize_side(totals: AgentTotals, tallies: Counter[RunTally]) -> Side:
    interval = compute_rate_interval(tallies)
    run_counts = totals.run_counts
    cost_per_resolved = None
    if totals.cost is not None and run_counts.resolved:
        cost_per_resolved = totals.cost / run_counts.resolved
    return Side(
        rate=interval.estimate,
        low=interval.low,
        high=interval.high,
        resolved=run_counts.resolved,
        graded=run_counts.graded,
        errors=run_counts.errors,
        pass_at_k=_compute_mean_by_k(estimate_pass_at_k, tallies),
        pass_hat_k=_compute_mean_by_k(estimate_pass_hat_k, tallies),
        cost=totals.cost,
        cost_per_resolved=cost_per_resolved,
        mean_seconds=None if totals.seconds is None else totals.seconds / run_counts.graded,
    )


def _compute_mean_by_k(estimator: Callable[[int, int, int], float], tallies: Counter[RunTally]) -> dict[int, float]:
    """Average `estimator(run_count, resolved_count, k)` over tasks, for each k that every task has enough runs for."""
    min_run_count = min(run_count for _, run_count in tallies)
    mean_by_k = {}
    for k in range(1, min(min_run_count, MAX_PASS_AT_K) + 1):
        estimate_sum = sum(
            task_count * estimator(run_count, resolved_count, k)
            for (resolved_count, run_count), task_count in tallies.items()
        )
        mean_by_k[k] = estimate_sum / tallies.total()
    return mean_by_k


def _compute_usage_metrics(incumbent: AgentTotals, challenger: AgentTotals) -> dict[MetricKey, float]:
    """Return the values of the cost and wall time metrics that are known."""
    incumbent_usage = _measure_usage(incumbent)
    metric_values: dict[MetricKey, float] = {}
    for metric, challenger_value in _measure_usage(challenger).items():
        metric_values[metric, MetricAspect.ABSOLUTE] = challenger_value
        if metric in incumbent_usage:
            metric_values[metric, MetricAspect.RELATIVE] = _compute_ratio(challenger_value, incumbent_usage[metric])
    return metric_values


def _measure_usage(totals: AgentTotals) -> dict[RuleMetric, float]:
    """Return the cost per resolved task and the mean wall time in minutes, omitting either if it is unknown."""
    usage = {}
    if totals.cost is not None:
        resolved_count = totals.run_counts.resolved
        usage[RuleMetric.COST_PER_RESOLVED_TASK] = totals.cost / resolved_count if resolved_count else math.inf
    if totals.seconds is not None:
        usage[RuleMetric.WALL_TIME] = totals.seconds / 60 / totals.run_counts.graded
    return usage


def _compute_ratio(numerator: float, denominator: float) -> float:
    """Divide, defining the ratio of equal values (even zeros or infinities) as 1, and any other over 0 as infinite."""
    if numerator == denominator:
        return 1
    return numerator / denominator if denominator else math.inf


def _select_reported_metrics(rule: DecisionRule, metric_values: MetricValues) -> dict[str, float]:
    """Return the values that `rule` reads, by stored name. JSON cannot represent infinite values, so omit them."""
    return {
        format_metric_key(key): metric_values[key]
        for key in rule.metric_keys
        if key in metric_values and math.isfinite(metric_values[key])
    }


def _list_pending_causes(
    rule: DecisionRule, metric_values: MetricValues, has_errors: bool, depends_on_missing_metrics: bool
) -> tuple[PendingCause, ...]:
    missing_metrics = {threshold.metric for threshold in rule.thresholds if threshold.metric_key not in metric_values}
    applies_by_cause: dict[PendingCause, bool] = {
        "errors": has_errors,
        "reviews": depends_on_missing_metrics and bool(missing_metrics & REVIEW_METRICS),
        "cost": not has_errors and RuleMetric.COST_PER_RESOLVED_TASK in missing_metrics,
        "wall_time": not has_errors and RuleMetric.WALL_TIME in missing_metrics,
    }
    return tuple(cause for cause, applies in applies_by_cause.items() if applies)
