"""`status`, and errors for steps that are run out of order."""

import shlex

import pytest

from tests.support.cli import run_bakeoff_json
from tests.support.trials import TrialBuilder

MAX_STEPS = 10


@pytest.mark.slow
def test_status_leads_through_a_whole_trial(tmp_path):
    gate_3 = {"tasks": 4, "runs_per_task": 1, "null_result_means": "We keep ours."}
    builder = TrialBuilder.from_sample_repo(
        tmp_path, older_count=5, fresh_count=4, suite={"dev": 1}, gate_3=gate_3, held_out={}
    )
    builder.update_agent("theirs", tuning={"budget_days": 8})

    def get_next_command():
        return builder.run_command_json("status", in_process=True)["next"].removeprefix("bakeoff ")

    commands = []
    for _ in range(MAX_STEPS):
        command = get_next_command()
        if command == "report":
            break
        commands.append(command)
        builder.run_command(*shlex.split(command.replace("--days D", "--days 8")))

    assert commands == [
        "suite mine",
        "suite split",
        "suite check",
        "register",
        f"suite export --to theirs --out {builder.directory}/for-theirs",
        "tuning log theirs --days D",
        "run --split held_out --agent ours --agent theirs",
        "gate 3",
    ]
    assert builder.run_command_json("gate", "3", in_process=True)["attempts_run"] == 0

    builder.run_command("report", "--no-pdf", in_process=True)
    assert get_next_command() == "verify"

    builder.update_protocol(held_out={"runs_per_task": 2})
    assert get_next_command().startswith("amend")


def test_status_without_a_trial_suggests_init(tmp_path):
    error = run_bakeoff_json(tmp_path, "status", expected_exit_code=2, in_process=True)
    assert "bakeoff init" in error["next"]


@pytest.mark.slow
def test_gate_3_before_registration_suggests_register(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, gate_3={"null_result_means": "We keep ours."}).mine_tasks()
    error = builder.run_command_json("gate", "3", expected_exit_code=2, in_process=True)
    assert "bakeoff register" in error["next"]
