"""The result of a comparison, as commands print it and reports store it."""

from typing import Any, Literal, NamedTuple

from pydantic import Field

from gates.labels import LabelFacts, LabelName, Reason, find_label_reasons, select_label
from gates.rule.decision import DecisionRule, NullCause, RuleVerdict
from harness.statistics.intervals import Interval, RunTally
from harness.storage.ledger import FrozenModel

ComparisonKind = Literal["gate_3", "held_out", "dev", "imported"]
PendingCause = Literal["attempts", "regrading", "errors", "reviews", "cost", "wall_time"]


class RunCounts(NamedTuple):
    """The outcomes of one agent's runs, on one task or summed over tasks. `graded` includes `resolved`."""

    resolved: int = 0
    graded: int = 0
    errors: int = 0

    @property
    def total(self) -> int:
        """The number of runs, including those that ended in an error."""
        return self.graded + self.errors

    @property
    def tally(self) -> RunTally:
        """The resolved and graded counts."""
        return self.resolved, self.graded


class Side(FrozenModel):
    """One agent's results in a comparison."""

    rate: float
    """The mean, over the paired tasks, of the fraction of runs that resolved. Errors are excluded, not losses."""
    low: float
    """The lower bound of the rate's 95% interval."""
    high: float
    """The upper bound of the rate's 95% interval."""
    resolved: int
    """The number of resolved runs. Like `graded` and `errors`, it covers every task, paired or not."""
    graded: int
    """The number of runs that are resolved or unresolved."""
    errors: int
    """The number of runs that ended in an error."""
    pass_at_k: dict[int, float]
    """By k, the estimated probability that at least one of k runs resolves a task."""
    pass_hat_k: dict[int, float]
    """By k, the estimated probability that all of k runs resolve a task."""
    cost: float | None
    """The total cost of the graded runs. None unless each of them has a cost."""
    cost_per_resolved: float | None
    """`cost` divided by `resolved`. None if the cost is unknown or no run resolved."""
    mean_seconds: float | None
    """The mean duration of the graded runs. None unless each of them has a duration."""


class ComparisonAnalysis(FrozenModel):
    """The statistics and the verdict of a comparison."""

    verdict: RuleVerdict
    agents: dict[str, Side] = {}
    """The results by agent. Empty until every attempt has been made."""
    difference: Interval | None = None
    """The challenger's rate minus the incumbent's. None while `agents` is empty.

    A null result rules out only the differences outside this interval.
    """
    null_cause: NullCause | None = None
    """Why the verdict is a null result, if it is one."""
    waiting_for: tuple[PendingCause, ...] = ()
    """Why the verdict is pending, if it is."""
    paired_tasks: int = 0
    """The number of tasks on which both agents have a graded run."""
    lacking: dict[str, tuple[str, ...]] = {}
    """By agent, the tasks on which it has no graded run. They are excluded from the rates of both agents."""
    figures: dict[str, float] = {}
    """The metric values that the rule read, by names such as "review time (relative)"."""


class FirstRule(FrozenModel):
    """The result under the seal that was in force when the first result was recorded."""

    seal: str
    """The hash of that seal."""
    rule: tuple[str, ...]
    """Its decision rule, in plain English."""
    verdict: RuleVerdict
    difference: Interval | None


class Comparison(ComparisonAnalysis):
    """The labelled result of one challenger against the incumbent."""

    kind: ComparisonKind
    incumbent: str
    challenger: str
    label: LabelName
    reasons: tuple[Reason, ...]
    """Every reason why the label is not CAPABILITY, in order of precedence."""
    facts: LabelFacts
    """The facts from which the label follows."""
    simulated: bool = False
    """Whether either agent, or a review that the rule read, was simulated."""
    level: float
    """The confidence level of `difference`: above 95% with several challengers. Each rate's interval is at 95%."""
    rule: tuple[str, ...]
    """The decision rule, in plain English."""
    challenger_margin: float | None
    """The smallest advantage that the rule requires of the challenger, as a fraction."""
    incumbent_margin: float | None
    """The smallest advantage that the rule requires of the incumbent, as a fraction."""
    runs_per_task: int
    attempts_done: int
    """The number of attempts of the two agents that have an outcome, including errors."""
    attempts_needed: int
    grading_rules: int | None = Field(default=None, exclude=True)
    """The version of the rules that gave its grades. None while it is incomplete or mixes versions, or if unknown."""
    seal: str | None = None
    """The hash of the seal that defines the comparison. None if it is not sealed."""
    null_result_means: str | None = None
    """What the team declared that it would do after a null result."""
    first_rule: FirstRule | None = None
    """The result under the earlier seal, if an amendment changed the comparison after it had results."""
    tasks: tuple[str, ...] = ()
    """The ids of the tasks."""
    attempts: tuple[str, ...] = ()
    """The ids of the attempts that were counted. Empty until every attempt has been made."""


def build_labeled_comparison(
    analysis: ComparisonAnalysis, facts: LabelFacts, rule: DecisionRule, **fields: Any
) -> Comparison:
    """Return a `Comparison` whose label is computed from `facts`. `fields` are its remaining fields.

    Construct comparisons only through this function, so that a label always follows from its facts.
    """
    reasons = find_label_reasons(facts)
    return Comparison(
        **dict(analysis),
        **fields,
        incumbent=facts.incumbent.name,
        challenger=facts.challenger.name,
        facts=facts,
        reasons=reasons,
        label=select_label(reasons),
        rule=tuple(rule.describe_rule()),
        challenger_margin=rule.get_margin("challenger"),
        incumbent_margin=rule.get_margin("incumbent"),
    )
