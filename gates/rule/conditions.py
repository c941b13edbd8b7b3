"""The conditions of a parsed decision rule. Each evaluates one rate difference, or an array of them at once."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from functools import reduce
from itertools import product
from typing import Any, Literal

SideName = Literal["challenger", "incumbent"]


class RuleMetric(StrEnum):
    """A quantity that a rule can test besides the resolution rates. The values are stored, and shown in reports."""

    REVIEW_TIME = "review time"
    REJECTION_RATE = "rejection rate"
    COST_PER_RESOLVED_TASK = "cost per resolved task"
    WALL_TIME = "wall time"


class MetricAspect(StrEnum):
    """Whether a metric's value is relative to the incumbent's. The values are stored."""

    RELATIVE = "relative"
    """The challenger's value divided by the incumbent's, or for the rejection rate their difference."""
    ABSOLUTE = "own"
    """The challenger's value."""


MetricKey = tuple[RuleMetric, MetricAspect]
MetricValues = Mapping[MetricKey, float]


def format_metric_key(key: MetricKey) -> str:
    """Return the name under which `Comparison.figures` stores `key`, such as "review time (own)"."""
    metric, aspect = key
    return f"{metric} ({aspect})"


METRIC_KEY_BY_NAME: dict[str, MetricKey] = {format_metric_key(key): key for key in product(RuleMetric, MetricAspect)}
"""The inverse of `format_metric_key`."""

REVIEW_METRICS = frozenset({RuleMetric.REVIEW_TIME, RuleMetric.REJECTION_RATE})
"""The metrics that gate 2 measures."""

THRESHOLD_DECIMALS = 9
OPERATOR_BY_SYMBOL = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
OPERATOR_PHRASE_BY_SYMBOL = {">": "more than", ">=": "at least", "<": "less than", "<=": "at most"}


@dataclass(frozen=True)
class RateDifference:
    """The challenger's resolution rate minus the incumbent's, as an exact fraction with its confidence interval.

    `numerator`, `low` and `high` are either scalars or numpy arrays of one shape.
    """

    numerator: Any
    denominator: int
    low: Any
    high: Any

    def swap_sides(self) -> RateDifference:
        """Return the incumbent's rate minus the challenger's."""
        return RateDifference(-self.numerator, self.denominator, -self.high, -self.low)


# The results of the `describe_condition` methods are stored in reports, as part of `Comparison.rule`. Do not reword.


@dataclass(frozen=True)
class AdvantageCondition:
    """Requires the resolution rate of `side` to exceed the other side's by `margin`."""

    side: SideName
    margin: Fraction
    """A negative margin is a non-inferiority bound, which the interval must exclude in place of zero."""
    inclusive: bool
    """Whether an advantage of exactly `margin` satisfies the condition."""

    def is_satisfied(self, difference: RateDifference, metric_values: MetricValues) -> Any:
        """Return whether the estimate passes the margin and the interval excludes zero, as a bool or an array."""
        advantage = difference if self.side == "challenger" else difference.swap_sides()
        # Cross-multiplication keeps the comparison of the two fractions exact.
        excess = advantage.numerator * self.margin.denominator - self.margin.numerator * advantage.denominator
        passes_margin = excess >= 0 if self.inclusive else excess > 0
        is_significant = advantage.low > min(0.0, float(self.margin))
        return passes_margin & is_significant

    def describe_condition(self) -> str:
        """Return the condition as a clause in plain English."""
        points = _format_quantity(abs(float(self.margin)) * 100, "point")
        if self.margin < 0:
            other_side = "incumbent" if self.side == "challenger" else "challenger"
            return f"the interval rules out a lead of {points} or more for the {other_side}"
        phrase = "at least" if self.inclusive else "more than"
        return f"the {self.side}'s resolution rate is higher by {phrase} {points}, with an interval that excludes zero"


@dataclass(frozen=True)
class ThresholdCondition:
    """Compares the value of a metric with `limit`."""

    metric_key: MetricKey
    operator_symbol: str
    limit: float

    @property
    def metric(self) -> RuleMetric:
        """The metric of `metric_key`."""
        return self.metric_key[0]

    def accepts_value(self, value: float) -> bool:
        """Return whether `value`, a value of the metric, satisfies the condition."""
        compare = OPERATOR_BY_SYMBOL[self.operator_symbol]
        # Rounding makes 25 minutes against 20 exactly 1.25, although the ratio is computed from logarithms.
        return bool(compare(round(value, THRESHOLD_DECIMALS), round(self.limit, THRESHOLD_DECIMALS)))

    def is_satisfied(self, difference: RateDifference, metric_values: MetricValues) -> Any:
        """Return whether the value in `metric_values`, which must contain `metric_key`, satisfies the condition."""
        return self.accepts_value(metric_values[self.metric_key])

    def describe_condition(self) -> str:
        """Return the condition as a clause in plain English."""
        phrase = OPERATOR_PHRASE_BY_SYMBOL[self.operator_symbol]
        subject = f"the challenger's {self.metric}"
        match self.metric_key:
            case (RuleMetric.REJECTION_RATE, MetricAspect.RELATIVE):
                subject += " minus the incumbent's"
                limit_text = _format_quantity(self.limit * 100, "point")
            case (_, MetricAspect.RELATIVE):
                limit_text = f"{self.limit:g} times the incumbent's"
            case (RuleMetric.REJECTION_RATE, _):
                limit_text = f"{self.limit * 100:g}%"
            case (RuleMetric.COST_PER_RESOLVED_TASK, _):
                limit_text = f"{self.limit:g}"
            case _:
                limit_text = f"{_format_quantity(self.limit, 'minute')} on average"
        return f"{subject} is {phrase} {limit_text}"


@dataclass(frozen=True)
class NegatedCondition:
    """The logical negation of `operand`."""

    operand: RuleCondition

    def is_satisfied(self, difference: RateDifference, metric_values: MetricValues) -> Any:
        """Return whether `operand` is not satisfied, as a bool or an array."""
        # Unlike `not` and `~`, exclusive or negates both a bool and an array.
        return self.operand.is_satisfied(difference, metric_values) ^ True

    def describe_condition(self) -> str:
        """Return the condition as a clause in plain English."""
        return f"it is not so that ({self.operand.describe_condition()})"


@dataclass(frozen=True)
class CompoundCondition:
    """The conjunction or disjunction of `operands`."""

    connective: Literal["and", "or"]
    operands: tuple[RuleCondition, ...]

    def is_satisfied(self, difference: RateDifference, metric_values: MetricValues) -> Any:
        """Return whether all operands ("and") or any operand ("or") is satisfied, as a bool or an array."""
        combine = operator.and_ if self.connective == "and" else operator.or_
        return reduce(combine, (operand.is_satisfied(difference, metric_values) for operand in self.operands))

    def describe_condition(self) -> str:
        """Return the condition as a clause in plain English, with nested compounds in parentheses."""
        clauses = []
        for operand in self.operands:
            clause = operand.describe_condition()
            clauses.append(f"({clause})" if isinstance(operand, CompoundCondition) else clause)
        return f", {self.connective} ".join(clauses)


LeafCondition = AdvantageCondition | ThresholdCondition
RuleCondition = LeafCondition | NegatedCondition | CompoundCondition


def iter_leaf_conditions(*conditions: RuleCondition) -> Iterator[LeafCondition]:
    """Yield the leaves of the condition trees, from left to right."""
    for condition in conditions:
        if isinstance(condition, CompoundCondition):
            yield from iter_leaf_conditions(*condition.operands)
        elif isinstance(condition, NegatedCondition):
            yield from iter_leaf_conditions(condition.operand)
        else:
            yield condition


def _format_quantity(amount: float, unit: str) -> str:
    plural_suffix = "" if abs(amount) == 1 else "s"
    return f"{amount:g} {unit}{plural_suffix}"
