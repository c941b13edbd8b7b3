"""The commands from `run` to `amend` in order, on a real repository with real sandboxes."""

import pytest

from gates.review.simulation import submit_simulated_reviews
from tests.support.trials import TrialBuilder, build_scripted_agent

pytestmark = pytest.mark.slow

MARGIN_CONDITION = "resolution advantage > 13 points"


def create_split_trial(directory):
    """Return a trial whose incumbent leaves a diff but resolves nothing, and whose rule limits review time."""
    incumbent = build_scripted_agent("incumbent", "false")
    incumbent["command"] = incumbent["command"].replace("if false", "echo '# tried' >> notes.txt; if false")
    builder = TrialBuilder.from_sample_repo(
        directory,
        older_count=3,
        fresh_count=4,
        agents={"baseline": incumbent, "vendor": build_scripted_agent("challenger")},
        suite={"dev": 1},
        gate_2={"tasks": 2, "reviewers": 1},
        gate_3={
            "tasks": 4,
            "runs_per_task": 1,
            "decision": {"challenger_wins": f"{MARGIN_CONDITION} AND review time not worse"},
            "null_result_means": "Price decides.",
        },
    )
    return builder.mine_tasks().split_tasks()


def test_gate_3_gives_null_result_for_worse_review_time_until_amended(tmp_path):
    builder = create_split_trial(tmp_path)
    assert builder.run_command_json("gate", "3", expected_exit_code=2)["code"] == "not_registered"

    dev_attempts = builder.run_command_json("run", "--agent", "baseline", "--agent", "vendor")["attempts"]
    assert [attempt["agent"] for attempt in dev_attempts] == ["baseline", "vendor"]
    assert [attempt["outcome"] for attempt in dev_attempts] == ["unresolved", "resolved"]

    registration_output = builder.run_command("register").stdout
    assert "review time is at most 1.25 times" in registration_output
    assert builder.open_trial().ledger.read_head_hash() in registration_output

    pending_result = builder.run_command("gate", "3", expected_exit_code=3)
    assert "resolved" not in pending_result.stderr
    assert "gate 2's reviews" in pending_result.stdout

    builder.run_command("gate", "2", expected_exit_code=3)
    submit_simulated_reviews(builder.open_trial(), {"baseline": 18, "vendor": 35})
    comparison = builder.run_command_json("gate", "3")
    assert comparison["verdict"] == "null_result"
    assert comparison["null_cause"] == "review_time_worse"
    assert comparison["label"] == "CAPABILITY"
    assert comparison["difference"]["estimate"] == 1
    assert comparison["attempts_run"] == 0
    assert comparison["simulated"] is True

    builder.protocol["gate_3"]["decision"]["challenger_wins"] = MARGIN_CONDITION
    assert "review time not worse" in builder.run_command("gate", "3", expected_exit_code=2).stderr
    assert "EXPLORATORY" in builder.run_command("amend", "--why", "Reviews no longer matter").stdout

    amended_output = builder.run_command("gate", "3").stdout
    assert amended_output.startswith("EXPLORATORY, SIMULATED")
    assert "wins by the rule" in amended_output
    assert "): null_result" in amended_output
