"""The effect of amendments on the label of a sealed comparison."""

import pytest

from gates.resolution.comparisons import compute_trial_comparisons
from gates.resolution.formatting import describe_comparison_verdict, describe_excluded_differences
from gates.resolution.gate import run_gate_3
from harness.errors import InvalidInputError
from tests.support.resolution import BOTH_AGENTS, STUB_API

STRICT_RULE = {"challenger_wins": "resolution advantage > 95 points"}


def test_amendment_after_only_errors_preserves_label(builder):
    builder.get_outcome = lambda task, agent, run: "error"
    assert builder.register().run_gate_3().waiting_for == ("errors",)

    del builder.get_outcome
    comparison = builder.update_agent("vendor", command="fixed").amend_registration("The path was wrong").run_gate_3()

    assert comparison.verdict == "challenger_wins"
    assert comparison.label == "CAPABILITY"


def test_amendment_after_tuning_on_dev_preserves_label(builder):
    builder.update_agent("vendor", api=STUB_API).register()
    for command in ("first version", "second version"):
        builder.update_agent("vendor", command=command).run_agents("vendor")
    with pytest.raises(InvalidInputError) as raised:
        builder.run_gate_3()
    assert raised.value.code == "unsealed_changes"

    comparison = builder.amend_registration("Tuned").run_gate_3()

    assert comparison.label == "CAPABILITY"
    assert comparison.first_rule is None


@pytest.mark.slow
def test_rule_amendment_lowers_label_permanently_only_after_results(builder):
    builder.register()
    builder.gate_3["decision"] = STRICT_RULE
    strict_comparison = builder.amend_registration("Stricter").run_gate_3()
    assert strict_comparison.null_cause == "under_margin"
    assert strict_comparison.label == "CAPABILITY"
    assert describe_excluded_differences(strict_comparison).endswith("and any lead for baseline.")

    del builder.gate_3["decision"]
    lenient_comparison = builder.amend_registration("We want a winner").run_gate_3()
    assert lenient_comparison.verdict == "challenger_wins"
    assert lenient_comparison.label == "EXPLORATORY"
    assert lenient_comparison.facts.late_changes == ("Amendment 2 changed the rule after there were results.",)
    assert lenient_comparison.first_rule.verdict == "null_result"
    assert lenient_comparison.first_rule.seal == strict_comparison.seal
    assert lenient_comparison.first_rule.seal != builder.seal
    assert "EXPLORATORY conditions only" in describe_comparison_verdict(lenient_comparison)

    builder.gate_3["decision"] = STRICT_RULE
    assert builder.amend_registration("Reverted").run_gate_3().label == "EXPLORATORY"


def test_agent_amendment_after_results_reruns_agent_and_retains_first_result(builder):
    original_comparison = builder.register().run_gate_3()
    builder.update_agent("baseline", command="improved").amend_registration("We can do better")
    builder.get_outcome = lambda task, agent, run: "resolved"

    (comparison,), executed_count = run_gate_3(builder.open_trial())

    assert executed_count == 40
    assert comparison.verdict == "null_result"
    assert comparison.label == "EXPLORATORY"
    assert comparison.first_rule.verdict == "challenger_wins"
    assert comparison.first_rule.difference == original_comparison.difference


@pytest.mark.slow
def test_withdrawing_challenger_retains_its_comparison_and_confidence_level(builder):
    builder.update_agent("second", side="challenger", command="second", simulated=True)
    builder.update_agent("borrower", side="challenger", harness="baseline", model="rival")
    original_comparisons, _ = run_gate_3(builder.register().open_trial())
    assert [comparison.challenger for comparison in original_comparisons] == ["vendor", "second"]
    assert {comparison.level for comparison in original_comparisons} == {0.975}

    del builder.agents["second"]
    result = builder.run_command("amend", "--why", "They left", in_process=True)

    assert "with a 97.5% interval" in result.stdout
    remaining_comparison, withdrawn_comparison = compute_trial_comparisons(builder.open_trial().ledger)
    assert remaining_comparison.difference == original_comparisons[0].difference
    assert remaining_comparison.label == "CAPABILITY"
    assert withdrawn_comparison.verdict == "challenger_wins"
    assert withdrawn_comparison.label == "EXPLORATORY"


def test_sealing_held_out_comparison_after_results_is_exploratory(builder):
    (unsealed_comparison,) = builder.register().run_held_out(*BOTH_AGENTS).comparisons
    assert unsealed_comparison.label == "EXPLORATORY"

    builder.update_protocol(held_out={"runs_per_task": 1}).amend_registration("It looked good")

    (sealed_comparison,) = builder.run_held_out(*BOTH_AGENTS).comparisons
    assert sealed_comparison.label == "EXPLORATORY"
