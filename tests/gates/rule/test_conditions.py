"""The stored names of metric keys."""

from gates.rule.conditions import METRIC_KEY_BY_NAME, MetricAspect, RuleMetric, format_metric_key


def test_format_metric_key_returns_stored_name():
    assert format_metric_key((RuleMetric.REVIEW_TIME, MetricAspect.ABSOLUTE)) == "review time (own)"


def test_metric_key_by_name_maps_stored_name_to_key():
    assert METRIC_KEY_BY_NAME["wall time (relative)"] == (RuleMetric.WALL_TIME, MetricAspect.RELATIVE)
