"""The examples in examples/, run with the commands that the manual shows."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml

from harness.scoring.settings import MIN_ROUNDS
from tests.support.python_project import INTERPRETER_MOUNTS, PYTEST_OPTIONS
from tests.support.repos import GitRepo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


def copy_example(name: str, parent_directory: Path) -> TrialBuilder:
    """Copy an example, and commit its repository. It uses this environment's packages instead of `setup`."""
    directory = parent_directory / name
    repo = GitRepo(directory / "repository")
    shutil.copytree(EXAMPLES_DIRECTORY / name, directory, dirs_exist_ok=True)
    repo.commit("Start", {})

    builder = TrialBuilder.from_directory(directory)
    for settings in builder.protocol["repositories"].values():
        settings["setup"] = None
        settings["toolchain"] = [sys.prefix, *INTERPRETER_MOUNTS]
        settings["env"] = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": PYTEST_OPTIONS}
    return builder.update_protocol(suite={"repeats": 1})


def add_example_task(builder: TrialBuilder) -> str:
    """Add the example's task.yaml to its suite, and return the task id."""
    return builder.run_command_json("suite", "add", builder.directory / "task.yaml")["task"]


def run_all_agents(builder: TrialBuilder, task_id: str) -> dict[str, str]:
    """Run each agent once on the task, and return the reason of its attempt by agent name."""
    agent_options = [f"--agent={name}" for name in builder.agents]
    attempts = builder.run_command_json("run", "--task", task_id, *agent_options)["attempts"]
    return {attempt["agent"]: attempt["reason"] for attempt in attempts}


def test_ranker_example_ab_discards_faster_but_worse_patch(tmp_path):
    builder = copy_example("ranker", tmp_path)
    directory = builder.directory
    patch_paths = [directory / "faster-but-worse.patch", directory / "better.patch"]
    scorer_options = ["--hidden", directory / "hidden", "--score", "python3 /hidden/score.py"]
    scorer_options += ["--generate", "python3 /hidden/generate.py", "--run", "python3 rank_queries.py"]
    metric_options = ["--quality", "mrr", "--speed", "run_seconds", "--control", "results_per_query"]
    metric_options += ["--rounds", MIN_ROUNDS]

    result = builder.run_command_json("ab", directory / "repository", *patch_paths, *scorer_options, *metric_options)

    worse_candidate, better_candidate = result["candidates"]
    assert worse_candidate["verdict"] == "DISCARD"
    assert worse_candidate["reason"] == "quality_worse"
    assert better_candidate["verdict"] == "KEEP"


@pytest.mark.exhaustive
def test_ranker_example_task_resolves_only_without_quality_loss(tmp_path):
    builder = copy_example("ranker", tmp_path)
    task_path = builder.directory / "task.yaml"
    task = yaml.safe_load(task_path.read_text())
    task["metric"]["rounds"] = MIN_ROUNDS
    task_path.write_text(yaml.safe_dump(task))

    reasons = run_all_agents(builder, add_example_task(builder))

    assert reasons == {"cuts-corners": "quality_worse", "weighs-words": "resolved"}


@pytest.mark.exhaustive
def test_incident_example_task_rejects_wrong_and_replayed_figures(tmp_path):
    builder = copy_example("incident", tmp_path)
    task_id = add_example_task(builder)

    assert run_all_agents(builder, task_id) == {
        "careful": "resolved",
        "keeps-the-ramp": "wrong_figures",
        "splits-a-minute-late": "wrong_figures",
        "quotes-old-figures": "wrong_figures",
    }

    # This agent replays the reference's answer for run 1, and prints what it can see.
    first_run_solution = builder.run_command_json("suite", "show", task_id)["solution"]
    (builder.directory / "run-1.patch").write_text(first_run_solution)
    builder.agents["replays"] = builder.agents["careful"] | {
        "files": {"~/run-1.patch": "run-1.patch"},
        "command": "git apply ~/run-1.patch; samples | wc -l; env",
    }
    run_options = ["--task", task_id, "--agent", "replays", "--runs", 2]
    attempts = builder.run_command_json("run", *run_options, env={"MONITORING_TOKEN": "dummy-token"})["attempts"]
    assert [attempt["reason"] for attempt in attempts] == ["resolved", "wrong_figures"]

    agent_stdout = builder.run_command_json("attempt", attempts[0]["id"])["stdout"]
    assert agent_stdout.startswith("62\n")
    assert "dummy-token" not in agent_stdout
