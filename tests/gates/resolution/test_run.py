"""The `run` command on dev and held-out tasks, with a fake runner."""

import pytest

from gates.resolution.comparisons import compute_trial_comparisons
from gates.resolution.formatting import format_comparison_headline
from gates.resolution.gate import run_gate_3
from gates.scheduling import interleave_attempts
from harness.errors import InvalidInputError
from harness.storage.tasks import read_tasks_in_split
from suites.tasks.tuning import log_tuning
from tests.support.resolution import BOTH_AGENTS, STUB_API, ResolutionTrialBuilder


def assert_run_rejected(builder, agents=BOTH_AGENTS, **options) -> InvalidInputError:
    """Assert that the run fails and appends nothing, and return its error."""
    head_hash = builder.read_head_hash()
    with pytest.raises(InvalidInputError) as raised:
        builder.run_agents(*agents, **options)
    assert builder.read_head_hash() == head_hash
    return raised.value


def list_reason_codes(result):
    """Return the label reasons of the first comparison of `result`."""
    return [reason.code for reason in result.comparisons[0].reasons]


@pytest.mark.parametrize(
    ("options", "expected_code"),
    [
        ({"split": "fresh"}, "fresh_tasks_reserved"),
        ({"task_ids": ["dev-0", "fresh-0"]}, "fresh_tasks_reserved"),
        ({"split": "Held-Out"}, "not_registered"),
        ({"task_ids": ["held_out-0"]}, "not_registered"),
        ({"split": "dev", "task_ids": ["held_out-0"]}, "task_split_mismatch"),
        ({"split": "test"}, "invalid_split"),
    ],
)
def test_run_agents_rejects_unavailable_tasks(builder, options, expected_code):
    assert assert_run_rejected(builder, **options).code == expected_code


def test_run_agents_rejects_unknown_agent(builder):
    error = assert_run_rejected(builder, agents=["nobody"])

    assert error.code == "agent_not_found"
    assert "baseline, vendor" in error.next_step


def test_run_agents_rejects_unknown_task(builder):
    error = assert_run_rejected(builder, task_ids=["dev-99"])

    assert error.code == "task_not_found"
    assert "dev-99" in error.cause


def test_run_agents_requires_gate_0_but_not_gate_1(builder):
    builder.update_protocol(gate_1={"tasks": 1})
    builder.update_agent("vendor", api=STUB_API | {"url": "https://api.vendor.example/v1"})

    error = assert_run_rejected(builder)

    assert error.code == "agent_declined"
    assert "vendor" in error.cause
    assert builder.run_agents("baseline").executed_count == 6


def test_run_agents_requires_task_id_before_split(tmp_path, monkeypatch):
    builder = ResolutionTrialBuilder(tmp_path, record_split=False)
    monkeypatch.setattr("gates.resolution.run.run_attempts", builder.run_attempts)

    error = assert_run_rejected(builder)

    assert error.code == "suite_not_split"
    assert "--task" in error.next_step
    assert builder.run_agents(*BOTH_AGENTS, task_ids=["fresh-3"]).executed_count == 2


def test_dev_comparison_is_exploratory_and_never_mixes_configurations(builder):
    (original_comparison,) = builder.run_agents(*BOTH_AGENTS, runs_per_task=2).comparisons
    assert original_comparison.kind == "dev"
    assert original_comparison.label == "EXPLORATORY"
    assert original_comparison.agents["vendor"].rate == 1

    builder.update_agent("vendor", command="worse")
    builder.get_outcome = lambda task, agent, run: "unresolved"
    (changed_comparison,) = builder.run_agents("vendor", task_ids=["dev-3", "dev-1"]).comparisons
    assert changed_comparison.tasks == ("dev-1", "dev-3")
    assert changed_comparison.agents["vendor"].graded == 2
    assert changed_comparison.agents["vendor"].rate == 0

    reverted_result = builder.update_agent("vendor", command="vendor").run_agents("vendor")
    assert reverted_result.executed_count == 0
    assert reverted_result.comparisons == [original_comparison]


def test_dev_comparison_reuses_attempts_of_gate_1(builder):
    trial = builder.open_trial()
    tasks = read_tasks_in_split(trial.ledger, "dev")[:2]
    builder.run_attempts(trial, interleave_attempts(tasks, BOTH_AGENTS, 1), purpose="gate_1")
    assert compute_trial_comparisons(trial.ledger) == []

    result = builder.run_agents(*BOTH_AGENTS)

    assert result.executed_count == 8
    assert result.comparisons[0].paired_tasks == 6


@pytest.mark.slow
def test_held_out_comparison_after_tuning_budget_is_capability_only_in_native_harness(tuning_builder):
    tuning_builder.run_held_out("baseline")
    tuning_builder.update_agent("vendor", command="tuned").amend_registration("Tuned on dev")
    log_tuning(tuning_builder.open_trial(), "vendor", 8)

    vendor_comparison, borrower_comparison = tuning_builder.run_held_out("borrower", "vendor").comparisons

    assert vendor_comparison.label == "CAPABILITY"
    assert vendor_comparison.level == 0.975
    assert borrower_comparison.label == "FIT"
    headline = format_comparison_headline(borrower_comparison)
    assert "in the harness of baseline" in headline
    assert "14 months and 63 commits" in headline
    assert tuning_builder.run_gate_3().label == "CAPABILITY"


@pytest.mark.slow
def test_held_out_comparison_before_tuning_budget_stays_below_capability(tuning_builder):
    assert list_reason_codes(tuning_builder.run_held_out(*BOTH_AGENTS, allow_exposure=True)) == ["no_tuning_budget"]

    log_tuning(tuning_builder.open_trial(), "vendor", 8)
    assert tuning_builder.run_held_out(*BOTH_AGENTS).comparisons[0].label == "FIT"

    tuning_builder.update_agent("vendor", command="tuned").amend_registration("Tuned")
    assert set(list_reason_codes(tuning_builder.run_held_out(*BOTH_AGENTS))) == {"amended", "exposed"}


@pytest.mark.slow
def test_held_out_comparison_is_capability_only_with_sealed_tasks_and_run_count(builder):
    builder.update_protocol(held_out={"runs_per_task": 2}).register()

    (subset_comparison,) = builder.run_held_out(*BOTH_AGENTS, task_ids=["held_out-0"]).comparisons
    assert subset_comparison.label == "EXPLORATORY"
    assert subset_comparison.agents["baseline"].graded == 2

    (sealed_comparison,) = builder.run_held_out(*BOTH_AGENTS).comparisons
    assert sealed_comparison.label == "CAPABILITY"
    assert sealed_comparison.agents["baseline"].graded == 40

    comparisons = builder.run_held_out(*BOTH_AGENTS, runs_per_task=3).comparisons
    assert [comparison.label for comparison in comparisons] == ["CAPABILITY", "EXPLORATORY"]
    assert [comparison.agents["baseline"].graded for comparison in comparisons] == [40, 60]


@pytest.mark.slow
def test_agents_with_shared_recipient_are_exposed_only_by_intermediate_tuning(builder):
    builder.update_agent("vendor", api=STUB_API)
    builder.agents["second"] = builder.agents["vendor"] | {"command": "second", "recipient": "vendor"}
    builder.update_protocol(held_out={"runs_per_task": 1}).register()
    assert builder.run_held_out(*BOTH_AGENTS).comparisons[0].label == "CAPABILITY"

    builder.update_agent("second", command="tuned").amend_registration("Tuned")
    assert list_reason_codes(builder.run_held_out("second")) == ["exposed"]

    gate_3_comparisons, _ = run_gate_3(builder.open_trial())
    assert [comparison.label for comparison in gate_3_comparisons] == ["CAPABILITY", "CAPABILITY"]
