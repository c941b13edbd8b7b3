"""The verdicts and descriptions of decision rules."""

import pytest

from gates.rule.conditions import MetricAspect, RuleMetric
from gates.rule.decision import build_margin_rule, parse_rule
from gates.rule.text import build_rule_text
from tests.support.rules import CHALLENGER_ADVANTAGE, build_difference, build_rule

REVIEW_RATIO = (RuleMetric.REVIEW_TIME, MetricAspect.RELATIVE)
COST_RATIO = (RuleMetric.COST_PER_RESOLVED_TASK, MetricAspect.RELATIVE)
COST = (RuleMetric.COST_PER_RESOLVED_TASK, MetricAspect.ABSOLUTE)
REJECTION_DIFFERENCE = (RuleMetric.REJECTION_RATE, MetricAspect.RELATIVE)
REJECTION_RATE = (RuleMetric.REJECTION_RATE, MetricAspect.ABSOLUTE)
WALL_MINUTES = (RuleMetric.WALL_TIME, MetricAspect.ABSOLUTE)


@pytest.mark.parametrize(
    ("challenger_wins", "difference", "expected_verdict"),
    [
        (CHALLENGER_ADVANTAGE, build_difference(14), "challenger_wins"),
        (CHALLENGER_ADVANTAGE, build_difference(13), "null_result"),
        (CHALLENGER_ADVANTAGE, build_difference(20, half_width=20), "null_result"),
        (CHALLENGER_ADVANTAGE, build_difference(-14), "incumbent_holds"),
        ("Challenger Advantage>=13 POINTS", build_difference(13), "challenger_wins"),
        ("resolution advantage > 13 percentage points", build_difference(14), "challenger_wins"),
        ("resolution advantage > 13pp", build_difference(13), "null_result"),
        ("resolution advantage > -5 points", build_difference(1), "challenger_wins"),
        ("resolution advantage > -5 points", build_difference(1, half_width=7), "null_result"),
        ("incumbent advantage < 5 points", build_difference(1, half_width=7), "null_result"),
    ],
)
def test_compute_possible_verdicts_applies_margin_and_interval(challenger_wins, difference, expected_verdict):
    assert build_rule(challenger_wins).compute_possible_verdicts(difference, {}) == {expected_verdict}


@pytest.mark.parametrize(
    ("suffix", "metric_values", "expected_verdict"),
    [
        ("AND review time not worse", {REVIEW_RATIO: 1.2500000000000002}, "challenger_wins"),
        ("and NOT review time worse", {REVIEW_RATIO: 1.26}, "null_result"),
        ("and review time better", {REVIEW_RATIO: 0.9}, "null_result"),
        ("and rejection rate <= 20%", {REJECTION_RATE: 0.2}, "challenger_wins"),
        ("and rejection rate not worse", {REJECTION_DIFFERENCE: 0.11}, "null_result"),
        ("and wall time < 10 minutes", {WALL_MINUTES: 10}, "null_result"),
        ("and cost per resolved task < $4.50", {COST: 4}, "challenger_wins"),
    ],
)
def test_compute_possible_verdicts_applies_thresholds(suffix, metric_values, expected_verdict):
    rule = build_rule(f"{CHALLENGER_ADVANTAGE} {suffix}")
    assert rule.compute_possible_verdicts(build_difference(20), metric_values) == {expected_verdict}


@pytest.mark.parametrize(
    ("suffix", "expected_verdict"),
    [
        ("and (review time < 1x or cost per resolved task ratio < 1)", "null_result"),
        ("and review time < 1x or cost per resolved task ratio < 1", "challenger_wins"),
    ],
)
def test_compute_possible_verdicts_follows_operator_precedence(suffix, expected_verdict):
    rule = build_rule(f"{CHALLENGER_ADVANTAGE} {suffix}")
    metric_values = {REVIEW_RATIO: 2, COST_RATIO: 0.5}
    assert rule.compute_possible_verdicts(build_difference(0), metric_values) == {expected_verdict}


@pytest.mark.parametrize(
    ("points", "expected_verdicts"),
    [(20, {"challenger_wins", "null_result"}), (5, {"null_result"}), (-20, {"incumbent_holds"})],
)
def test_compute_possible_verdicts_considers_every_value_of_missing_metric(points, expected_verdicts):
    rule = build_rule(f"{CHALLENGER_ADVANTAGE} AND review time not worse")
    assert rule.compute_possible_verdicts(build_difference(points), {}) == expected_verdicts


@pytest.mark.parametrize(
    ("difference", "metric_values", "expected_cause"),
    [
        (build_difference(4), {}, "nothing_detected"),
        (build_difference(0), {}, "nothing_detected"),
        (build_difference(15, half_width=18), {REVIEW_RATIO: 2, COST_RATIO: 1}, "interval_includes_zero"),
        (build_difference(-15, half_width=18), {}, "interval_includes_zero"),
        (build_difference(13), {REVIEW_RATIO: 2, COST_RATIO: 1}, "under_margin"),
        (build_difference(-8), {}, "under_margin"),
        (build_difference(20), {REVIEW_RATIO: 2, COST_RATIO: 1}, "review_time_worse"),
        (build_difference(20), {REVIEW_RATIO: 1.1, COST_RATIO: 2}, "other_condition"),
    ],
)
def test_determine_null_cause_identifies_failed_condition(difference, metric_values, expected_cause):
    rule = build_rule(f"{CHALLENGER_ADVANTAGE} and review time not worse and cost per resolved task not worse")
    assert rule.determine_null_cause(difference, metric_values) == expected_cause


def test_describe_rule_keeps_stored_wording():
    assert build_rule(f"{CHALLENGER_ADVANTAGE} AND review time not worse").describe_rule()[0] == (
        "The challenger wins when the challenger's resolution rate is higher by more than 13 points, with an interval "
        "that excludes zero, and the challenger's review time is at most 1.25 times the incumbent's."
    )


def test_describe_rule_uses_singular_units():
    rule = build_rule("resolution advantage > 1 point and wall time < 1 minute and rejection rate < 1 point")

    sentence = rule.describe_rule()[0]

    assert sentence.count("1 point") == 2
    assert "points" not in sentence
    assert "1 minute on average" in sentence


def test_build_margin_rule_defaults_to_protocol_rule():
    assert build_margin_rule() == parse_rule(build_rule_text())


def test_build_margin_rule_equals_parsed_rule():
    assert build_margin_rule(2.5) == build_rule("resolution advantage > 2.5 points", "incumbent advantage > 2.5 points")
