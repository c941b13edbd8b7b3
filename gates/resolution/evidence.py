"""Converts attempts and reviews into the inputs of the analysis and of the label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gates.labels import SideFacts
from gates.registration.freshness import find_first_exposures
from gates.registration.records import AgentFacts
from gates.resolution.analysis import AgentResults
from gates.resolution.results import ComparisonAnalysis, RunCounts
from gates.review.results import ReviewResult
from gates.rule.conditions import MetricAspect, MetricValues, RuleMetric
from harness.storage.attempts import Attempt
from harness.storage.ledger import Ledger
from suites.tasks.tuning import sum_tuning_days

MIXED_RULES_ANALYSIS = ComparisonAnalysis(verdict="pending", waiting_for=("regrading",))
"""The analysis of a comparison whose grades were made under different rules. It has no totals."""


@dataclass(frozen=True)
class AgentEvidence:
    """One side of a comparison: an agent and the attempts that count for it."""

    name: str
    facts: AgentFacts | None
    """None for an agent that appears only in imported results."""
    attempts: Sequence[Attempt]
    interleaved_agents: Sequence[tuple[str, str]] = ()
    """The (name, configuration) pairs whose requests to the same recipient do not expose a task to this agent."""

    @property
    def simulated(self) -> bool:
        """Whether the agent or any of its attempts is simulated."""
        return bool(self.facts and self.facts.simulated) or any(attempt.start.simulated for attempt in self.attempts)

    def select_grades(self, rules: int) -> AgentEvidence:
        """Return this evidence with each attempt's grade under version `rules`, where it has one."""
        return replace(self, attempts=[attempt.select_grade(rules) for attempt in self.attempts])

    def collect_results(self, task_ids: Sequence[str]) -> AgentResults:
        """Return the run counts on each of `task_ids`, with the total cost and duration of the graded attempts.

        A total is None unless every graded attempt has a value. Imported attempts have none.
        """
        outcome_counts = Counter((attempt.start.task, attempt.outcome) for attempt in self.attempts)
        run_counts_by_task = []
        for task_id in task_ids:
            resolved_count = outcome_counts[task_id, "resolved"]
            graded_count = resolved_count + outcome_counts[task_id, "unresolved"]
            run_counts_by_task.append(RunCounts(resolved_count, graded_count, outcome_counts[task_id, "error"]))

        graded_attempts = [attempt for attempt in self.attempts if attempt.final]
        captures = [
            attempt.capture for attempt in graded_attempts if attempt.capture and attempt.start.purpose != "imported"
        ]
        costs = [capture.usage.cost for capture in captures if capture.usage.cost is not None]
        durations = [capture.seconds for capture in captures]
        return AgentResults(
            self.name,
            run_counts_by_task,
            cost=sum(costs) if len(costs) == len(graded_attempts) else None,
            seconds=sum(durations) if len(durations) == len(graded_attempts) else None,
        )

    def build_side_facts(self, ledger: Ledger, task_ids: Sequence[str]) -> SideFacts:
        """Return the agent's label facts for a comparison on `task_ids`."""
        if self.facts is None:
            return SideFacts(name=self.name)

        usages = [attempt.capture.usage for attempt in self.attempts if attempt.capture]
        unpinned_models = {model for usage in usages for model in usage.models_outside_pin}
        first_attempt_number = min((attempt.number for attempt in self.attempts), default=None)
        return SideFacts(
            name=self.name,
            harness=self.facts.harness,
            exposed_tasks=self._count_exposed_tasks(ledger, self.facts, task_ids),
            ways_to_later_code=self.facts.ways_to_later_code,
            models_outside_pin=tuple(sorted(unpinned_models)),
            tuned_months=self.facts.tuned_months,
            tuned_commits=self.facts.tuned_commits,
            budget_days=self.facts.budget_days,
            tuned_days=sum_tuning_days(ledger, self.name, first_attempt_number),
        )

    def _count_exposed_tasks(self, ledger: Ledger, facts: AgentFacts, task_ids: Sequence[str]) -> int:
        """Count the exposed tasks, except those exposed only after the agent's last attempt on them had started."""
        exposure_numbers = find_first_exposures(ledger, self.name, facts, self.interleaved_agents)
        last_start_numbers = {attempt.start.task: attempt.number for attempt in self.attempts}
        exposed_task_ids = [task_id for task_id in task_ids if task_id in exposure_numbers]
        return sum(
            task_id not in last_start_numbers or exposure_numbers[task_id] < last_start_numbers[task_id]
            for task_id in exposed_task_ids
        )


def extract_review_metrics(review: ReviewResult | None) -> MetricValues:
    """Return the values of the metrics that gate 2 measures, or no values if `review` has no findings."""
    if review is None or review.findings is None:
        return {}

    findings = review.findings
    challenger_rejection_rate = findings.challenger.verdicts["reject"].share
    incumbent_rejection_rate = findings.incumbent.verdicts["reject"].share
    return {
        (RuleMetric.REVIEW_TIME, MetricAspect.RELATIVE): findings.ratio.estimate,
        (RuleMetric.REVIEW_TIME, MetricAspect.ABSOLUTE): findings.challenger.mean_minutes,
        (RuleMetric.REJECTION_RATE, MetricAspect.RELATIVE): challenger_rejection_rate - incumbent_rejection_rate,
        (RuleMetric.REJECTION_RATE, MetricAspect.ABSOLUTE): challenger_rejection_rate,
    }
