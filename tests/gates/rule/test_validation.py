"""The rejection of ambiguous and unsatisfiable rules."""

import pytest

from gates.rule.validation import validate_rule
from harness.errors import InvalidInputError
from tests.support.rules import CHALLENGER_ADVANTAGE, INCUMBENT_ADVANTAGE, build_rule


@pytest.mark.parametrize(
    ("challenger_wins", "incumbent_holds"),
    [
        (f"{CHALLENGER_ADVANTAGE} OR review time better", INCUMBENT_ADVANTAGE),
        (CHALLENGER_ADVANTAGE, f"{INCUMBENT_ADVANTAGE} OR review time worse"),
        (CHALLENGER_ADVANTAGE, "resolution advantage > 30 points"),
        ("resolution advantage > -10 points", "incumbent advantage > 5 points"),
        ("wall time <= 1x", "wall time >= 1x"),
    ],
)
def test_validate_rule_rejects_overlapping_conditions(challenger_wins, incumbent_holds):
    with pytest.raises(InvalidInputError) as raised:
        validate_rule(build_rule(challenger_wins, incumbent_holds), "gate_3")

    assert raised.value.code == "rule_ambiguous"


def test_validate_rule_rejects_unsatisfiable_condition():
    rule = build_rule(f"{CHALLENGER_ADVANTAGE} and review time better and review time worse")

    with pytest.raises(InvalidInputError) as raised:
        validate_rule(rule, "gate_3")

    assert raised.value.code == "rule_unsatisfiable"
    assert "gate_3.decision.challenger_wins" in raised.value.cause


def test_validate_rule_accepts_mutually_exclusive_conditions():
    rule = build_rule(
        f"{CHALLENGER_ADVANTAGE} and review time not worse", f"{INCUMBENT_ADVANTAGE} or review time worse"
    )
    validate_rule(rule, "gate_3")
