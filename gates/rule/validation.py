"""Checks that a decision rule is satisfiable and unambiguous, by evaluating every class of result that it separates."""

from fractions import Fraction
from itertools import combinations_with_replacement

import numpy as np

from gates.rule.conditions import AdvantageCondition, MetricValues, RateDifference, iter_leaf_conditions
from gates.rule.decision import DecisionRule, list_boundary_values
from harness.errors import InvalidInputError

DIFFERENCE_DENOMINATOR = 2 * 10**6
"""Represents every boundary value exactly: a margin has at most four decimals of a point, and a midpoint halves it."""


def validate_rule(rule: DecisionRule, section: str) -> None:
    """Raise `InvalidInputError` if one side can never win under `rule`, or if both sides can win at once.

    `section` is the protocol section that the error names.
    """
    differences = _build_representative_differences(rule)

    possible_verdicts = rule.compute_possible_verdicts(differences, {})
    for verdict in ("challenger_wins", "incumbent_holds"):
        if verdict not in possible_verdicts:
            raise InvalidInputError(
                f"No result can satisfy `{section}.decision.{verdict}`.",
                "Correct its conditions.",
                code="rule_unsatisfiable",
            )

    for metric_values in rule.iter_metric_completions({}):
        if example := _describe_overlap(rule, differences, metric_values):
            raise InvalidInputError(
                f"Under `{section}.decision` both sides could win, for example when {example}.",
                "Add a condition to one side, so that the two are mutually exclusive.",
                code="rule_ambiguous",
            )


def _describe_overlap(rule: DecisionRule, differences: RateDifference, metric_values: MetricValues) -> str | None:
    """Describe the smallest of `differences` that satisfies the conditions of both sides, or return None."""
    challenger_wins = rule.challenger_wins.is_satisfied(differences, metric_values)
    incumbent_holds = rule.incumbent_holds.is_satisfied(differences, metric_values)
    # A condition on metrics alone evaluates to a scalar.
    overlaps = np.broadcast_to(challenger_wins & incumbent_holds, differences.low.shape)
    if not overlaps.any():
        return None

    estimate = min(differences.numerator[overlaps], key=abs) / differences.denominator
    clauses = [f"the challenger's advantage is {estimate * 100:+.3g} points"]
    for threshold in rule.thresholds:
        if threshold.is_satisfied(differences, metric_values):
            clauses.append(threshold.describe_condition())
    return ", and ".join(dict.fromkeys(clauses))


def _build_representative_differences(rule: DecisionRule) -> RateDifference:
    """Return every ordered (low, estimate, high) triple of the boundary values of the rule's margins and of zero."""
    limits = [Fraction(-1), Fraction(0), Fraction(1)]
    for leaf in iter_leaf_conditions(rule.challenger_wins, rule.incumbent_holds):
        if isinstance(leaf, AdvantageCondition):
            limits.append(leaf.margin if leaf.side == "challenger" else -leaf.margin)

    numerators = [int(value * DIFFERENCE_DENOMINATOR) for value in list_boundary_values(limits) if abs(value) <= 1]
    low, estimate, high = np.array(list(combinations_with_replacement(numerators, 3))).T
    return RateDifference(estimate, DIFFERENCE_DENOMINATOR, low / DIFFERENCE_DENOMINATOR, high / DIFFERENCE_DENOMINATOR)
