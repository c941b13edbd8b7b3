"""A trial whose only tasks are metric and answer tasks, from `suite add` to the report."""

import pytest

from tests.support.metrics import SCORER_SCRIPT, SCORING_SETTINGS, build_code_patch, create_scored_repo

pytestmark = pytest.mark.slow

ANALYSIS_COMMAND = """echo "{\\"twice\\": $(($(cat /bakeoff/data/n) * 2))}" """
SOLVER_COMMAND = f"if [ -e /bakeoff/data ]; then {ANALYSIS_COMMAND} > answer.json; else echo ms=9 >> code.sh; fi"
METRIC_TASK = {
    "statement": "Make it faster.",
    "hidden": "secret.sh",
    "reference": "fix.patch",
    "metric": SCORING_SETTINGS | {"score": "sh /hidden/secret.sh"},
}
ANSWER_TASK = {
    "statement": "Double the number.",
    "reference_command": SOLVER_COMMAND,
    "answer": {
        "generate": "echo $BAKEOFF_SEED > $BAKEOFF_DATA/n",
        "compute": ANALYSIS_COMMAND,
        "files": "n",
        "figures": {"twice": "exact"},
    },
}
TASK_FILES = {"secret.sh": SCORER_SCRIPT, "fix.patch": build_code_patch("ms=5")}
AGENTS = {
    "ours": {"side": "incumbent", "simulated": True, "command": "echo ms=900 >> code.sh"},
    "theirs": {"side": "challenger", "simulated": True, "command": SOLVER_COMMAND},
}
GATE_3_SETTINGS = {
    "tasks": 2,
    "runs_per_task": 1,
    "decision": {
        "challenger_wins": "resolution advantage > 13 points",
        "incumbent_holds": "incumbent advantage > 13 points",
        "null_result": "otherwise",
    },
    "null_result_means": "We decide on price.",
}


@pytest.fixture
def repo(tmp_path):
    return create_scored_repo(tmp_path / "repo", older_count=1, fresh_count=1)


@pytest.mark.exhaustive
def test_custom_tasks_pass_through_split_gates_and_report(builder, add_task, tmp_path):
    builder.protocol["suite"]["dev"] = 2
    builder.update_protocol(agents=AGENTS, gate_1={"tasks": 2}, gate_3=GATE_3_SETTINGS)
    definitions = (METRIC_TASK, ANSWER_TASK)
    dev_ids = {add_task(definition | {"base": "HEAD~1"}, TASK_FILES).task.id for definition in definitions}
    fresh_ids = {add_task(definition | {"base": "HEAD"}, TASK_FILES).task.id for definition in definitions}

    split = builder.run_command_json("suite", "split", in_process=True)
    assert set(split["dev"]) == dev_ids
    assert set(split["fresh"]) == fresh_ids

    builder.register()
    gate_1_result = builder.run_command_json("gate", "1", in_process=True)
    assert gate_1_result["agents"]["theirs"]["passed"]

    gate_3_result = builder.run_command_json("gate", "3", in_process=True)
    assert {name: agent["rate"] for name, agent in gate_3_result["agents"].items()} == {"ours": 0, "theirs": 1}
    assert gate_3_result["label"] == "CAPABILITY"

    builder.run_command("report", "--no-pdf", "--out", tmp_path / "report", in_process=True)
    assert "CAPABILITY" in (tmp_path / "report/report.md").read_text()
