"""Gate 3, with a fake runner."""

import pytest

from gates.compatibility.status import Compatibility
from gates.resolution.comparisons import compute_trial_comparisons
from gates.resolution.formatting import format_comparison_headline
from gates.resolution.gate import run_gate_3
from harness.agents.configuration import compute_configuration_hash
from harness.errors import InvalidInputError
from harness.storage.attempts import AttemptUsage
from tests.support.resolution import STUB_API


def record_gate_1_result(builder, agent, passed):
    configuration = compute_configuration_hash(builder.open_trial(), agent)
    record = Compatibility(
        agent=agent, configuration=configuration, passed=passed, checks=(), attempts=(), model_location="none"
    )
    builder.add_records(record)


def test_run_gate_3_requires_registration(builder):
    with pytest.raises(InvalidInputError) as raised:
        builder.run_gate_3()

    assert raised.value.code == "not_registered"


@pytest.mark.slow
def test_run_gate_3_runs_each_attempt_once(builder):
    builder.update_agent("vendor", api=STUB_API).register()

    (comparison,), executed_count = run_gate_3(builder.open_trial())
    repeated_comparisons, repeated_count = run_gate_3(builder.open_trial())

    assert comparison.verdict == "challenger_wins"
    assert comparison.label == "CAPABILITY"
    assert comparison.simulated
    assert executed_count == 80
    assert repeated_comparisons == [comparison]
    assert repeated_count == 0


def test_run_gate_3_runs_oldest_task_first_and_rotates_agents(builder):
    builder.register().run_gate_3()

    task_ids, agents, _ = zip(*builder.execution_order, strict=True)
    sample = builder.read_registration().terms.gate_3.tasks
    assert list(task_ids[::4]) == sorted(sample, key=lambda task_id: int(task_id.removeprefix("fresh-")))
    assert agents[:4] == ("baseline", "vendor", "vendor", "baseline")
    assert agents[4:8] == ("vendor", "baseline", "baseline", "vendor")


def test_run_gate_3_hides_totals_until_last_attempt(builder):
    builder.max_attempts = 79

    comparison = builder.register().run_gate_3()

    assert comparison.verdict == "pending"
    assert comparison.agents == {}
    assert comparison.difference is None
    assert comparison.attempts == ()
    assert compute_trial_comparisons(builder.open_trial().ledger) == [comparison]
    assert builder.run_gate_3().verdict == "challenger_wins"


def test_run_gate_3_requires_gate_1(builder):
    builder.update_protocol(gate_1={"tasks": 1}).register()

    with pytest.raises(InvalidInputError) as raised:
        builder.run_gate_3()

    assert raised.value.code == "gate_1_not_run"
    assert "baseline" in raised.value.cause


@pytest.mark.slow
def test_run_gate_3_omits_challenger_that_failed_gate_1(builder):
    builder.update_agent("second", side="challenger", command="second", simulated=True)
    builder.update_protocol(gate_1={"tasks": 1}).register()
    record_gate_1_result(builder, "baseline", passed=True)
    record_gate_1_result(builder, "vendor", passed=False)
    record_gate_1_result(builder, "second", passed=True)

    assert builder.run_gate_3().challenger == "second"
    comparisons = compute_trial_comparisons(builder.open_trial().ledger)
    assert [comparison.challenger for comparison in comparisons] == ["second"]


def test_run_gate_3_is_pending_until_required_reviews_exist(builder):
    builder.gate_3["decision"] = {"challenger_wins": "resolution advantage > 13 points AND review time not worse"}

    comparison = builder.update_protocol(gate_2={"tasks": 5}).register().run_gate_3()

    assert comparison.verdict == "pending"
    assert comparison.waiting_for == ("reviews",)


@pytest.mark.slow
def test_run_gate_3_reports_cost_and_duration(builder):
    builder.usage = AttemptUsage(cost=0.5)

    vendor = builder.register().run_gate_3().agents["vendor"]

    assert vendor.cost_per_resolved == 0.5
    assert vendor.mean_seconds == 120


def test_run_gate_3_lowers_label_for_model_outside_pin(builder):
    builder.usage = AttemptUsage(models_outside_pin=("larger",))

    comparison = builder.register().run_gate_3()

    assert {reason.code for reason in comparison.reasons} == {"outside_pin"}


def test_run_gate_3_labels_borrowed_harness_fit(builder):
    builder.agents["vendor"] = {"side": "challenger", "harness": "baseline", "model": "rival"}

    comparison = builder.register().run_gate_3()

    assert format_comparison_headline(comparison).startswith("FIT, SIMULATED: in the harness of baseline")
