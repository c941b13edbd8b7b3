"""The findings of `build_report`, on trials with known outcomes."""

import re

import pytest
from statsmodels.stats.proportion import proportion_confint

from harness.storage.tasks import read_tasks_in_split
from reports.rendering.documents import render_report_markdown
from reports.rendering.outline import build_report_outline
from tests.support.reports import (
    NULL_RESULT_MEANING,
    SCENARIOS,
    ReportTrialBuilder,
    build_report_agent,
    create_gate_3_trial,
)
from tests.support.trials import SYNTHETIC_USAGE, resolve_first

pytestmark = pytest.mark.slow

NULL_CAUSES = ("nothing_detected", "interval_includes_zero", "under_margin", "review_time_worse", "other_condition")
"""Each is also the name of a scenario."""
EXPECTED_OUTCOME_AND_LABEL = {
    "win": ("challenger_wins", "CAPABILITY"),
    "hold": ("incumbent_holds", "CAPABILITY"),
    **dict.fromkeys(NULL_CAUSES, ("null_result", "CAPABILITY")),
    "fit_only": ("no_decision", "FIT"),
    "amended_late": ("no_decision", "EXPLORATORY"),
    "declined": ("declined", None),
    "not_registered": ("pending", None),
    "unfinished": ("pending", None),
    "errors": ("pending", "CAPABILITY"),
}
EQUIVALENCE_PATTERN = re.compile(r"(?i)\b(equal|equivalent|tied?|as good|on a par|identical)\b")


def render_markdown(report):
    return render_report_markdown(build_report_outline(report))


@pytest.mark.parametrize("name", SCENARIOS)
def test_decision_matches_scenario_and_never_claims_equivalence(get_scenario, name):
    expected_outcome, expected_label = EXPECTED_OUTCOME_AND_LABEL[name]

    report = get_scenario(name).build_report()

    markdown = render_markdown(report)
    assert report.decision.outcome == expected_outcome
    assert report.decision.label == expected_label
    assert (NULL_RESULT_MEANING in markdown) == (name in NULL_CAUSES)
    assert not EQUIVALENCE_PATTERN.search(markdown)
    if name in NULL_CAUSES:
        assert report.claims[0].comparison.null_cause == name
        assert ("no difference was detected" in markdown) == (name == "nothing_detected")


def test_decision_states_excluded_range(get_scenario):
    decision = get_scenario("under_margin").build_report().decision

    assert decision.text.endswith(
        "The trial rules out a lead of more than 26.1 points for vendor, and any lead for ours."
    )


def test_decision_gives_first_verdict_after_late_amendment(get_scenario):
    report = get_scenario("amended_late").build_report()

    assert report.claims[0].verdict == "challenger_wins"
    assert report.decision.text.endswith("null result.")
    assert report.seals[1].why == "The margin was too strict."


def test_decision_gives_value_of_failed_condition(get_scenario):
    decision = get_scenario("other_condition").build_report().decision

    assert "wall time (5.3 minutes)" in decision.text


def test_decision_prefers_winner_regardless_of_protocol_order(tmp_path):
    builder = ReportTrialBuilder(tmp_path, run_count=1)
    builder.agents["second"] = build_report_agent("challenger")
    builder.register().add_gate_3_attempts(resolve_first(20), resolve_first(5))
    builder.add_synthetic_attempts("second", resolve_first(36))

    report = builder.build_report()

    assert report.decision.title == "The challenger wins: second"
    assert "vendor: incumbent holds" in build_report_outline(report).other_results[0]


def test_decision_ignores_result_without_flagged_tasks(tmp_path):
    builder = create_gate_3_trial(tmp_path, lambda index, run: 12 <= index < 25, resolve_first(25), run_count=1)
    fresh_tasks = read_tasks_in_split(builder.open_trial().ledger, "fresh")
    builder.add_records(*(task.model_copy(update={"flags": ("vague",)}) for task in fresh_tasks[:12]))

    report = builder.build_report()

    without_flagged = report.claims[0].without_flagged
    assert report.decision.outcome == "challenger_wins"
    assert without_flagged.tasks == 28
    assert without_flagged.difference.estimate == 0
    assert "on the other 28 is 0.0 points" in render_markdown(report)


def test_fit_rate_is_always_stated_with_conditions(get_scenario):
    markdown = render_markdown(get_scenario("fit_only").build_report())

    lines_with_rate = [line for line in markdown.splitlines() if "25%" in line and not line.startswith("|")]
    assert not re.search(r"\b(better|worse)\b", markdown)
    assert len(lines_with_rate) >= 4
    for line in lines_with_rate:
        assert "the harness of ours" in line
        assert "14 months and 63 commits" in line
        assert "none recorded" in line


def test_unfinished_comparison_has_no_running_total(get_scenario):
    report = get_scenario("unfinished").build_report()

    assert report.rounds == ()
    assert report.claims[0].comparison.agents == {}
    assert "171 of 240" in report.decision.text


def test_round_totals_match_independent_calculation(tmp_path):
    def get_challenger_result(task_index, run):
        return "timeout" if 24 <= task_index < 38 else task_index < 24

    report = create_gate_3_trial(tmp_path, resolve_first(20), get_challenger_result, run_count=1).build_report()

    incumbent, challenger = report.rounds[0].agents
    challenger_rate = report.claims[0].comparison.agents["vendor"]
    expected_low, expected_high = proportion_confint(24, 40, method="wilson")
    assert challenger_rate.low == pytest.approx(expected_low)
    assert challenger_rate.high == pytest.approx(expected_high)
    assert challenger.by_reason == {"timeout": 14, "tests_failed": 2}
    assert challenger.stopped_by == {"timeout": 14}
    assert incumbent.cost == 20
    assert incumbent.cost_per_resolved == 1
    assert incumbent.tokens == 400_000
    assert incumbent.median_seconds == 319.5
    assert "| Time | 30 min, never hit | **30 min, hit 14 times** |" in render_markdown(report)


def test_run_counts_are_shown_with_and_without_errors(get_scenario):
    markdown = render_markdown(get_scenario("errors").build_report())

    assert "72 of 102 (72 of 120 with errors)" in markdown


def test_total_cost_is_unknown_if_any_attempt_cost_is_unknown(tmp_path):
    builder = ReportTrialBuilder(tmp_path, run_count=1).register()
    builder.add_gate_3_attempts(resolve_first(9), lambda index, run: True if index > 0 else None)
    unpriced_usage = SYNTHETIC_USAGE.model_copy(update={"cost": None})
    builder.add_synthetic_attempts("vendor", lambda index, run: True if index == 0 else None, usage=unpriced_usage)

    incumbent, challenger = builder.build_report().rounds[0].agents

    assert incumbent.cost == 20
    assert challenger.cost is None


def test_first_year_extra_includes_switching_cost(get_scenario):
    incumbent, challenger = get_scenario("not_registered").build_report().prices

    assert incumbent.per_year == 60_000
    assert challenger.per_year == 140_000
    assert challenger.first_year_extra == 140_000 + 8 * 4000 - 60_000


def test_side_price_applies_only_to_sole_challenger(tmp_path):
    builder = ReportTrialBuilder(tmp_path).update_protocol(costs={"challenger_per_year": "140k"})
    assert [price.per_year for price in builder.build_report().prices] == [None, 140_000]

    builder.agents["second"] = build_report_agent("challenger")
    assert [price.per_year for price in builder.build_report().prices] == [None, None, None]


@pytest.fixture
def vendor_claims_trial(tmp_path):
    """The difference's interval is +2.6 to +26.1 points, and that of the challenger's rate is 47% to 76%."""
    builder = create_gate_3_trial(tmp_path, resolve_first(20), resolve_first(25))
    values = [{"gain": "30 points"}, {"gain": "20"}, {"gain": "2 pp"}, {"score": "80%"}, {"score": "70,5 %"}]
    return builder.update_protocol(vendor_claims=[{"agent": "vendor", **value} for value in values])


def test_vendor_claims_are_classified_by_interval(vendor_claims_trial):
    findings = vendor_claims_trial.build_report().vendor_claims

    assert [finding.status for finding in findings] == [
        "ruled_out",
        "not_ruled_out",
        "met",
        "ruled_out",
        "not_ruled_out",
    ]


def test_vendor_claims_are_not_tested_after_leak(vendor_claims_trial):
    report = vendor_claims_trial.record_egress("fresh", None, "leak").build_report()

    assert {finding.status for finding in report.vendor_claims} == {"not_tested"}
    assert "leaked" in build_report_outline(report).warnings[0]


def test_attribution_steps_sum_to_difference_on_both_routes(tmp_path):
    builder = ReportTrialBuilder(tmp_path).update_protocol(held_out={})
    builder.agents["theirs-in-ours"] = build_report_agent("challenger", harness="ours", model="their-model")
    builder.agents["ours-in-theirs"] = build_report_agent("challenger", harness="vendor", model="our-model")
    builder.register()
    for name, resolved_count in {"ours": 14, "vendor": 12, "theirs-in-ours": 4, "ours-in-theirs": 9}.items():
        builder.add_synthetic_attempts(name, resolve_first(resolved_count), "held_out")

    report = builder.build_report()

    [attribution] = report.attributions
    comparison = next(claim.comparison for claim in report.claims if claim.comparison.kind == "held_out")
    assert [route.model.estimate for route in attribution.routes] == pytest.approx([-0.5, 0.15])
    assert [route.harness.estimate for route in attribution.routes] == pytest.approx([0.4, -0.25])
    assert attribution.gap == comparison.difference
    assert attribution.label == "FIT"


def test_delivery_includes_earlier_tasks_in_snapshot(tmp_path):
    builder = ReportTrialBuilder(tmp_path).record_egress("held_out", "vendor", "model_api")

    [delivery] = builder.build_report().deliveries

    assert {split: len(task_ids) for split, task_ids in delivery.tasks.items()} == {"dev": 4, "held_out": 20}
