"""Run the edit and the test of `bench.attempt` under Inspect and under Harbor."""

import json
import os
import subprocess
import tempfile
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from bench.measurement import Command, write_files

# The UUID keeps any two diffs from sharing a blob.
EDIT_COMMAND = "read unique < /proc/sys/kernel/random/uuid; echo new $unique > answer"
IMAGE_NAME = "localhost/bakeoff-bench"
ATTEMPT_COUNT = 4
INSPECT_SCRIPT = f"""
import sys, tempfile, time
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

sandbox_type = sys.argv[1]
source_path = sys.argv[2]  # The tree to copy for "local", or the Compose file for "docker".
attempt_count = int(sys.argv[3])
completion_times = []

@solver
def edit_answer():
    async def solve(state, generate):
        copy_prefix = f"cp -a {{source_path}}/. . && " if sandbox_type == "local" else ""
        await sandbox().exec(["sh", "-c", copy_prefix + {EDIT_COMMAND!r}])
        return state
    return solve

@scorer(metrics=[accuracy()])
def run_test():
    async def score(state, target):
        result = await sandbox().exec(["sh", "tests/test_answer.sh", "/dev/stdout"])
        completion_times.append(time.perf_counter())
        return Score(value=int("testcase" in result.stdout and "failure" not in result.stdout))
    return score

sandbox_spec = "local" if sandbox_type == "local" else ("docker", source_path)
samples = [Sample("Edit.") for _ in range(attempt_count)]
task = Task(samples, solver=edit_answer(), scorer=run_test(), sandbox=sandbox_spec)
with tempfile.TemporaryDirectory() as log_directory:
    [log] = eval(task, model="mockllm/model", max_samples=1, display="none", log_dir=log_directory)
assert log.results.scores[0].metrics["accuracy"].value == 1, log.error
print(*(later - earlier for earlier, later in zip(completion_times, completion_times[1:])))
"""
INSPECT_COMPOSE_YAML = f"""services:
  default: {{image: {IMAGE_NAME}, x-local: true, command: sleep 600, working_dir: /workspace, network_mode: none,
            stop_grace_period: 0s}}
"""
HARBOR_TEST_SCRIPT = """#!/bin/sh
sh tests/test_answer.sh report.xml
grep -v failure report.xml | grep -c testcase > /logs/verifier/reward.txt
"""
HARBOR_TASK_FILES = {
    "instruction.md": "Edit.\n",
    "task.toml": f'[environment]\ndocker_image = "{IMAGE_NAME}"\nworkdir = "/workspace"\n',
    "environment/docker-compose.yaml": "services: {main: {network_mode: none, init: true, stop_grace_period: 0s}}\n",
    "solution/solve.sh": f"#!/bin/sh\n{EDIT_COMMAND}\n",
    "tests/test.sh": HARBOR_TEST_SCRIPT,
}


def measure_inspect_attempts(venv: Path, backend: str, tree: Path, scratch_directory: Path) -> list[float]:
    """Run attempts under the Inspect in `venv`, and return the seconds between consecutive results.

    If `backend` is bubblewrap, Inspect works on a copy of `tree` with no isolation. Otherwise it uses Docker.
    """
    if backend == "bubblewrap":
        sandbox_arguments = ["local", str(tree)]
    else:
        compose_path = scratch_directory / "compose.yaml"
        compose_path.write_text(INSPECT_COMPOSE_YAML)
        sandbox_arguments = ["docker", str(compose_path)]

    command: Command = [venv / "bin/python", "-c", INSPECT_SCRIPT, *sandbox_arguments, str(ATTEMPT_COUNT)]
    stdout = subprocess.check_output(command, cwd=scratch_directory, text=True)
    last_line = stdout.splitlines()[-1]
    return [float(seconds) for seconds in last_line.split()]


def measure_harbor_attempts(venv: Path, scratch_directory: Path) -> list[float]:
    """Run attempts under the Harbor in `venv`, and return the seconds between consecutive results.

    Harbor's `oracle` agent runs the task's solution script, so no agent is installed.
    """
    task_directory = scratch_directory / "harbor"
    write_files(task_directory, HARBOR_TASK_FILES)

    with tempfile.TemporaryDirectory(dir=scratch_directory) as jobs_directory:
        command: list[str | Path] = [venv / "bin/harbor", "run", "-p", task_directory, "-a", "oracle"]
        command += ["-k", str(ATTEMPT_COUNT), "-n", "1", "-o", jobs_directory, "--no-delete"]
        subprocess.run(command, env=os.environ | {"HARBOR_TELEMETRY": "0"}, check=True, capture_output=True)
        results = [json.loads(path.read_text()) for path in Path(jobs_directory).glob("*/*/result.json")]

    rewards = [(result["verifier_result"] or {}).get("rewards") for result in results]
    assert rewards == [{"reward": 1}] * ATTEMPT_COUNT, results[0]["exception_info"]
    completion_times = sorted(datetime.fromisoformat(result["finished_at"]) for result in results)
    return [(later - earlier).total_seconds() for earlier, later in pairwise(completion_times)]
