"""Shorthands for decision rules, and for the rate differences that they evaluate."""

from fractions import Fraction

from gates.rule.conditions import RateDifference
from gates.rule.decision import DecisionRule, parse_rule
from gates.rule.text import build_rule_text
from harness.protocol.gates import Decision

CHALLENGER_ADVANTAGE = "resolution advantage > 13 points"
INCUMBENT_ADVANTAGE = "incumbent advantage > 13 points"


def build_rule(challenger_wins=CHALLENGER_ADVANTAGE, incumbent_holds=INCUMBENT_ADVANTAGE) -> DecisionRule:
    """Parse the two conditions, with the default tolerances."""
    return parse_rule(build_rule_text(Decision(challenger_wins=challenger_wins, incumbent_holds=incumbent_holds)))


def build_difference(points: int, half_width=5) -> RateDifference:
    """Return a difference of `points` percentage points, with an interval of `half_width` points on either side."""
    estimate = Fraction(points, 100)
    low = (points - half_width) / 100
    high = (points + half_width) / 100
    return RateDifference(estimate.numerator, estimate.denominator, low, high)
