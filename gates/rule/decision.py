"""The decision rule, and the verdicts that it gives for complete and for partly unknown results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from itertools import pairwise, product
from typing import Literal

import numpy as np

from gates.rule.conditions import (
    AdvantageCondition,
    MetricAspect,
    MetricKey,
    MetricValues,
    RateDifference,
    RuleCondition,
    RuleMetric,
    SideName,
    ThresholdCondition,
    iter_leaf_conditions,
)
from gates.rule.text import RuleText

DEFAULT_MARGIN_POINTS = 13

RuleVerdict = Literal["challenger_wins", "incumbent_holds", "null_result", "pending"]
NullCause = Literal[
    "nothing_detected", "interval_includes_zero", "under_margin", "review_time_worse", "other_condition"
]


@dataclass(frozen=True)
class DecisionRule:
    """The conditions under which each side wins. A result that satisfies neither is a null result."""

    challenger_wins: RuleCondition
    incumbent_holds: RuleCondition

    @property
    def thresholds(self) -> list[ThresholdCondition]:
        """The threshold conditions of both sides."""
        leaves = iter_leaf_conditions(self.challenger_wins, self.incumbent_holds)
        return [leaf for leaf in leaves if isinstance(leaf, ThresholdCondition)]

    @property
    def metric_keys(self) -> list[MetricKey]:
        """The distinct keys of the metric values that the rule reads, in order of appearance."""
        return list(dict.fromkeys(threshold.metric_key for threshold in self.thresholds))

    @property
    def metrics(self) -> set[RuleMetric]:
        """The metrics that the rule reads besides the resolution rates."""
        return {threshold.metric for threshold in self.thresholds}

    def get_margin(self, side: SideName) -> float | None:
        """Return the smallest advantage that the winning condition of `side` requires, or None if it names none."""
        condition = self.challenger_wins if side == "challenger" else self.incumbent_holds
        leaves = iter_leaf_conditions(condition)
        margins = [leaf.margin for leaf in leaves if isinstance(leaf, AdvantageCondition) and leaf.side == side]
        return float(min(margins)) if margins else None

    def describe_rule(self) -> list[str]:
        """Return the rule as three sentences in plain English."""
        # Reports store these sentences, and verification compares them. Do not reword.
        return [
            f"The challenger wins when {self.challenger_wins.describe_condition()}.",
            f"The incumbent holds when {self.incumbent_holds.describe_condition()}.",
            "Anything else is a null result.",
        ]

    def iter_metric_completions(self, metric_values: MetricValues) -> Iterator[MetricValues]:
        """Yield `metric_values` with the missing keys filled in, once for each combination that the rule separates."""
        missing_keys = sorted(key for key in self.metric_keys if key not in metric_values)
        candidates_by_key = [self._list_representative_values(key) for key in missing_keys]
        for values in product(*candidates_by_key):
            yield {**metric_values, **dict(zip(missing_keys, values, strict=True))}

    def compute_possible_verdicts(self, difference: RateDifference, metric_values: MetricValues) -> set[RuleVerdict]:
        """Return every verdict that any element of `difference` gives, for any values of the missing metrics."""
        verdicts: set[RuleVerdict] = set()
        for completed_values in self.iter_metric_completions(metric_values):
            challenger_wins = self.challenger_wins.is_satisfied(difference, completed_values)
            incumbent_holds = self.incumbent_holds.is_satisfied(difference, completed_values)
            if np.any(challenger_wins):
                verdicts.add("challenger_wins")
            if np.any(incumbent_holds):
                verdicts.add("incumbent_holds")
            if not np.all(challenger_wins | incumbent_holds):
                verdicts.add("null_result")
        return verdicts

    def determine_null_cause(self, difference: RateDifference, metric_values: MetricValues) -> NullCause:
        """Return why the side with the higher rate did not win. `difference` is scalar, and gave a null result."""
        favors_challenger = difference.numerator > 0
        favored_verdict: RuleVerdict = "challenger_wins" if favors_challenger else "incumbent_holds"

        if difference.low <= 0 <= difference.high:
            margin = self.get_margin("challenger" if favors_challenger else "incumbent")
            estimate = difference.numerator / difference.denominator
            point_estimate = replace(difference, low=estimate, high=estimate)
            has_positive_margin = margin is not None and margin > 0
            if has_positive_margin and favored_verdict in self.compute_possible_verdicts(point_estimate, {}):
                return "interval_includes_zero"
            return "nothing_detected"

        if favored_verdict not in self.compute_possible_verdicts(difference, {}):
            return "under_margin"

        review_time_ratio = metric_values.get((RuleMetric.REVIEW_TIME, MetricAspect.RELATIVE), 0)
        if favors_challenger and review_time_ratio > 1:
            other_values = {key: value for key, value in metric_values.items() if key[0] != RuleMetric.REVIEW_TIME}
            if favored_verdict in self.compute_possible_verdicts(difference, other_values):
                return "review_time_worse"
        return "other_condition"

    def _list_representative_values(self, key: MetricKey) -> list[float]:
        """Return one value of the metric for each distinct combination of outcomes of its thresholds."""
        thresholds = [threshold for threshold in self.thresholds if threshold.metric_key == key]
        value_by_outcomes = {}
        for value in map(float, list_boundary_values(Fraction(threshold.limit) for threshold in thresholds)):
            outcomes = tuple(threshold.accepts_value(value) for threshold in thresholds)
            value_by_outcomes[outcomes] = value
        return list(value_by_outcomes.values())


def build_margin_rule(margin_points: float = DEFAULT_MARGIN_POINTS) -> DecisionRule:
    """Return the rule under which either side wins by an advantage of more than `margin_points` percentage points."""
    margin = Fraction(f"{margin_points:.4f}") / 100
    return DecisionRule(
        challenger_wins=AdvantageCondition("challenger", margin, inclusive=False),
        incumbent_holds=AdvantageCondition("incumbent", margin, inclusive=False),
    )


@cache
def parse_rule(text: RuleText, section: str = "gate_3") -> DecisionRule:
    """Parse both conditions of `text`. If one is invalid, raise `InvalidInputError` naming the protocol `section`."""
    # Imported lazily: lark is slow to import, and `build_margin_rule` does not need it.
    from gates.rule.grammar import parse_condition

    return DecisionRule(
        challenger_wins=parse_condition(text.challenger_wins, text, f"{section}.decision.challenger_wins"),
        incumbent_holds=parse_condition(text.incumbent_holds, text, f"{section}.decision.incumbent_holds"),
    )


def list_boundary_values(limits: Iterable[Fraction]) -> list[Fraction]:
    """Return the distinct `limits`, the midpoints between them and one value beyond each end, in ascending order."""
    sorted_limits = sorted(set(limits))
    midpoints = [(lower + upper) / 2 for lower, upper in pairwise(sorted_limits)]
    return sorted([sorted_limits[0] - 1, *sorted_limits, *midpoints, sorted_limits[-1] + 1])
