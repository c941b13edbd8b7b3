"""Runs that would expose sealed tasks to a vendor."""

import pytest

from harness.errors import InvalidInputError
from suites.tasks.tuning import log_tuning


@pytest.mark.parametrize("agent", ["vendor", "borrower"])
def test_run_rejects_held_out_task_while_vendor_is_tuning(tuning_builder, agent):
    with pytest.raises(InvalidInputError) as raised:
        tuning_builder.run_held_out(agent, task_ids=["held_out-3"])

    assert raised.value.code == "exposure_before_tuning"
    assert "4 of the held-out tasks" in raised.value.cause  # The task and its three ancestors.


def test_gate_3_rejects_exposing_held_out_tasks_while_vendor_is_tuning(tuning_builder):
    with pytest.raises(InvalidInputError) as raised:
        tuning_builder.run_gate_3()

    assert raised.value.code == "exposure_before_tuning"
    assert "20 of the held-out tasks" in raised.value.cause


def test_run_allows_incumbent_while_vendor_is_tuning(tuning_builder):
    assert tuning_builder.run_held_out("baseline").executed_count == 20


def test_run_rejects_borrowed_harness_before_vendor_has_run(tuning_builder):
    log_tuning(tuning_builder.open_trial(), "vendor", 8)

    with pytest.raises(InvalidInputError) as raised:
        tuning_builder.run_held_out("borrower")

    assert raised.value.code == "exposure_before_sealed_run"
    assert "vendor" in raised.value.next_step
