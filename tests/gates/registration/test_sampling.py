"""The freshness of tasks, and the sample that gate 3 draws from them."""

from datetime import date

import pytest

from harness.errors import InvalidInputError
from harness.storage.egress import Egress


def record_leak(builder, task_id):
    builder.add_records(Egress(tasks=(task_id,), recipient="vendor", route="leak", parts=("oracle",)))


def read_sample(builder):
    return builder.read_registration().terms.gate_3.tasks


def test_register_reports_interval_of_too_few_fresh_tasks(builder):
    builder.gate_3["tasks"] = 40
    head_hash = builder.read_head_hash()

    with pytest.raises(InvalidInputError, match=r"\b40\b.*\b24\b.*±\d+ points") as raised:
        builder.register()

    assert raised.value.code == "too_few_fresh_tasks"
    assert builder.read_head_hash() == head_hash


def test_register_requires_training_cutoff_for_public_repository(builder):
    builder.protocol["repositories"]["service"]["public"] = True
    builder.update_agent("vendor", simulated=False)

    with pytest.raises(InvalidInputError) as raised:
        builder.register()

    assert raised.value.code == "training_cutoff_missing"
    assert "agents.vendor.training_cutoff" in raised.value.next_step


def test_register_draws_public_tasks_only_after_training_cutoff(builder):
    builder.protocol["repositories"]["service"]["public"] = True
    builder.update_agent("vendor", simulated=False, training_cutoff=date(2026, 12, 30))
    with pytest.raises(InvalidInputError, match=r"\b5\b.*\b19\b.*public") as raised:
        builder.register()
    assert raised.value.code == "too_few_fresh_tasks"

    builder.gate_3["tasks"] = 5
    builder.register()

    assert read_sample(builder) == tuple(f"fresh-{index}" for index in range(19, 24))


def test_register_draws_random_sample_without_exposed_task(builder):
    record_leak(builder, "fresh-0")

    sample = read_sample(builder.register())

    assert "fresh-0" not in sample
    assert sample != tuple(f"fresh-{index}" for index in range(1, 21))


def test_gate_3_rejects_exposed_task(builder):
    leaked_task_id = read_sample(builder.register())[0]
    record_leak(builder, leaked_task_id)

    with pytest.raises(InvalidInputError) as raised:
        builder.run_gate_3()

    assert raised.value.code == "sealed_tasks_stale"
    assert f"{leaked_task_id} (exposed to vendor)" in raised.value.cause
    assert not builder.execution_order


def test_amend_replaces_exposed_task_before_gate_3_starts(builder):
    original_sample = read_sample(builder.register())
    record_leak(builder, original_sample[0])

    amended_sample = read_sample(builder.amend_registration("A task leaked"))

    assert set(original_sample) - set(amended_sample) == {original_sample[0]}
    assert len(amended_sample) == 20
    assert builder.run_gate_3().label == "CAPABILITY"


@pytest.mark.slow
def test_amend_retains_exposed_task_after_gate_3_starts(builder):
    builder.register().run_gate_3()
    record_leak(builder, read_sample(builder)[0])

    with pytest.raises(InvalidInputError) as raised:
        builder.amend_registration("A task leaked")

    assert raised.value.code == "nothing_to_amend"
    assert [reason.code for reason in builder.run_gate_3().reasons] == ["exposed"]


def test_gate_3_with_allow_exposure_runs_exposed_task_as_exploratory(builder):
    record_leak(builder, read_sample(builder.register())[0])

    assert builder.run_gate_3(allow_exposure=True).label == "EXPLORATORY"

    builder.execution_order.clear()
    builder.run_gate_3()
    assert not builder.execution_order
