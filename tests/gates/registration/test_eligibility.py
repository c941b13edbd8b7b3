"""Tasks that are not eligible, or are below the size floor, are neither drawn nor counted."""

from datetime import date

import pytest

from gates.compatibility.gate import run_gate_1
from gates.plan.inputs import collect_plan_inputs
from gates.registration.changes import list_unsealed_changes
from gates.stages import list_trial_stages
from harness.errors import InvalidInputError
from tests.support.resolution import BOTH_AGENTS


def list_ids(split, *range_arguments):
    return tuple(f"{split}-{index}" for index in range(*range_arguments))


def test_register_draws_only_eligible_tasks(builder):
    builder.update_tasks([*list_ids("fresh", 4), *list_ids("held_out", 3)], eligible=False)
    builder.update_protocol(held_out={"runs_per_task": 1})

    terms = builder.register().read_registration().terms

    assert terms.gate_3.tasks == list_ids("fresh", 4, 24)
    assert terms.held_out.tasks == terms.held_out_tasks == list_ids("held_out", 3, 20)


def test_run_held_out_runs_sealed_comparison_without_excluded_tasks(builder):
    builder.update_tasks(list_ids("held_out", 2, 20), lines_changed=20).update_tasks(["held_out-2"], eligible=False)
    builder.update_protocol(gate_3=None, held_out={"runs_per_task": 1}, suite={"min_lines": 20}).register()

    result = builder.run_held_out(*BOTH_AGENTS)

    assert {attempt.start.task for attempt in result.attempts} == set(list_ids("held_out", 3, 20))
    assert [comparison.label for comparison in result.comparisons] == ["CAPABILITY"]


def test_register_counts_excluded_tasks_and_names_repairs(builder):
    builder.update_tasks(list_ids("fresh", 2, 24), lines_changed=5).update_tasks(list_ids("fresh", 5), eligible=False)
    builder.update_protocol(suite={"min_lines": 5})

    with pytest.raises(InvalidInputError, match=r"\b20\b.*\b19\b.*3 not eligible and 2 below") as raised:
        builder.register()

    assert raised.value.code == "too_few_fresh_tasks"
    assert "bakeoff suite edit" in raised.value.next_step
    assert "suite.min_lines" in raised.value.next_step


def test_gate_1_does_not_count_ineligible_tasks(builder):
    builder.update_tasks(list_ids("dev", 2), eligible=False).update_protocol(gate_1={"tasks": 5})

    with pytest.raises(InvalidInputError, match=r"\b5\b.*\b4\b.*2 not eligible") as raised:
        run_gate_1(builder.open_trial())

    assert raised.value.code == "too_few_dev_tasks"


def test_status_plan_and_split_count_only_available_tasks(builder):
    builder.update_tasks(["dev-0", "held_out-0", *list_ids("fresh", 2)], eligible=False)
    builder.update_protocol(held_out={"runs_per_task": 1}, suite={"as_of": date(2027, 1, 4)})
    trial = builder.open_trial()

    [detail] = [stage.detail for stage in list_trial_stages(trial) if stage.name == "split"]
    inputs = collect_plan_inputs(trial, {})
    split = builder.run_command_json("suite", "split", "--dry-run", in_process=True)

    assert "22 fresh (not counted: 2 not eligible)" in detail
    assert inputs["fresh_tasks"].value == 22
    assert inputs["held_out_attempts"].value == 2 * 19
    assert split["available"] == {"dev": 5, "held_out": 19, "fresh": 22}
    assert len(split["fresh"]) == 24


def test_status_asks_for_check_of_drawable_tasks_until_they_are_sealed(builder):
    builder.update_tasks(list_ids("fresh", 21), lines_changed=5).update_tasks(["fresh-0"], eligible=False)
    builder.update_protocol(suite={"min_lines": 5})

    stage = next(stage for stage in list_trial_stages(builder.open_trial()) if stage.next)

    assert stage.next == "bakeoff suite check"
    assert " 20 " in stage.detail
    assert stage.next not in [stage.next for stage in list_trial_stages(builder.register().open_trial())]


def test_size_floor_is_sealed(builder):
    builder.update_tasks([*list_ids("fresh", 4, 24), *list_ids("held_out", 1, 20)], lines_changed=20).register()

    builder.update_protocol(suite={"min_lines": 20})

    assert list_unsealed_changes(builder.open_trial()) == [
        "suite.min_lines: not set → 20",
        "held-out tasks no longer used: held_out-0",
    ]
    terms = builder.amend_registration("Small tasks are too easy").read_registration().terms
    assert terms.gate_3.tasks == list_ids("fresh", 4, 24)


@pytest.mark.slow
def test_amend_keeps_drawn_tasks_below_new_floor_after_gate_3_starts(builder):
    builder.update_tasks(list_ids("fresh", 4, 24), lines_changed=20).register().run_gate_3()
    sample = builder.read_registration().terms.gate_3.tasks
    assert sample != list_ids("fresh", 4, 24)

    builder.update_protocol(suite={"min_lines": 20}).amend_registration("Small tasks are too easy")

    assert builder.read_registration().terms.gate_3.tasks == sample
