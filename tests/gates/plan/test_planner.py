"""Plans, with and without a trial."""

import json
import subprocess
from datetime import date

import pytest

from gates.plan.planner import build_trial_plan
from tests.support.cli import BAKEOFF_EXECUTABLE
from tests.support.resolution import BOTH_AGENTS

pytestmark = pytest.mark.slow

MONDAY = date(2027, 1, 4)


def run_plan_command(working_directory, *options):
    """Run `bakeoff plan` without -C, which would require a trial."""
    command = [BAKEOFF_EXECUTABLE, "plan", "--json", *options]
    return subprocess.run(command, cwd=working_directory, capture_output=True, text=True)


def test_build_trial_plan_computes_duration_cost_and_schedule():
    options = {"minutes": 30, "jobs": 2, "cost": 1.5, "tuning_days": 5, "review_minutes": 15}

    plan = build_trial_plan(None, options, start=MONDAY, deadline=date(2027, 1, 31), access_ends=date(2027, 1, 23))

    assert plan.design.attempts == 240
    assert plan.design.hours == 60
    assert plan.design.cost == 360
    assert [step.days for step in plan.schedule.steps] == [1, 5, 1, 5, 3, 1]
    assert [step.name for step in plan.schedule.steps if not step.needs_vendor] == ["gate 2 reviews", "report"]
    final_deadline, access_deadline = plan.schedule.limits
    assert final_deadline.needed_until == date(2027, 1, 25)
    assert final_deadline.spare_days == 4
    assert access_deadline.needed_until == date(2027, 1, 22)
    assert access_deadline.spare_days == 0
    assert plan.schedule.fits


def test_build_trial_plan_estimates_inputs_only_from_dev_runs(builder):
    builder.register().run_gate_3()
    assert build_trial_plan(builder.open_trial(), {}, start=MONDAY).inputs["rate"].source == "assumed"

    builder.run_agents(*BOTH_AGENTS, runs_per_task=2)
    plan = build_trial_plan(builder.open_trial(), {}, start=MONDAY)

    estimates = {name: plan_input.value for name, plan_input in plan.inputs.items() if plan_input.source == "dev runs"}
    assert estimates == pytest.approx({"rate": 1 / 6, "correlation": 1, "minutes": 2})
    assert plan.design.attempts == 80
    assert [step.name for step in plan.schedule.steps] == ["report"]


def test_plan_command_runs_without_trial(tmp_path):
    design_options = ["--tasks", "10", "--rate", "1", "--correlation", "1"]

    process = run_plan_command(tmp_path, *design_options, "--start", "2027-1-4", "--deadline", "2027/01/05")

    assert process.returncode == 0
    plan = json.loads(process.stdout)
    assert plan["design"]["tasks"] == 10
    assert plan["design"]["cost"] is None
    assert plan["schedule"]["fits"] is False
    assert plan["inputs"]["rate"]["source"] == "option"
    assert plan["inputs"]["shared"]["source"] == "assumed"
    assert not list(tmp_path.iterdir())


def test_plan_command_rejects_ambiguous_date(tmp_path):
    process = run_plan_command(tmp_path, "--deadline", "01/02/2027")

    assert process.returncode == 2
    assert "code" in json.loads(process.stdout)
    assert not list(tmp_path.iterdir())
