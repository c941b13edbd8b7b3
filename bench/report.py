"""Measure `report`, `verify` and `sql` on 187 tasks × 3 runs × 4 agents, and on ten times as many tasks.

Usage: python -m bench.report [--repeats 3]

The floor is a process that imports the same libraries and parses the same ledger.
"""

import argparse
import random
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from bench.measurement import BAKEOFF_EXECUTABLE, Command
from tests.support.reports import ReportTrialBuilder, build_report_agent

SCALES = (1, 10)
TASK_COUNTS = {"dev": 60, "held_out": 87, "fresh": 40}
RUNS_PER_TASK = 3
RESOLUTION_RATE = 0.55
FLOOR_SCRIPT = "import json, sys, duckdb, jinja2, matplotlib.figure, pydantic; list(map(json.loads, open(sys.argv[1])))"
ARGUMENTS_BY_LABEL = {
    "report --no-pdf": ("report", "--no-pdf"),
    "report --bundle, with the PDF": ("report", "--bundle"),
    "verify": ("verify",),
    "sql": ("sql", "select agent, avg((outcome = 'resolved')::int) from attempts group by all"),
}


def is_resolved(agent: str, task_index: int, run: int) -> bool:
    """Return the outcome of a synthetic attempt, from a random generator seeded with the arguments."""
    rng = random.Random(f"{agent} {(task_index, run)}")
    return rng.random() < RESOLUTION_RATE


def create_synthetic_trial(directory: Path, scale: int) -> int:
    """Record a trial of four agents on `scale` times `TASK_COUNTS` tasks, and return its number of attempts."""
    task_counts = {split: task_count * scale for split, task_count in TASK_COUNTS.items()}
    builder = ReportTrialBuilder(
        directory,
        dev_count=task_counts["dev"],
        held_out_count=task_counts["held_out"],
        fresh_count=task_counts["fresh"],
    )
    builder.agents |= {agent: build_report_agent("challenger") for agent in ("second", "third")}
    builder.protocol["held_out"] = {"runs_per_task": RUNS_PER_TASK}
    builder.register()

    for agent in builder.agents:
        for split in task_counts:
            builder.add_synthetic_attempts(agent, partial(is_resolved, agent), split, run_count=RUNS_PER_TASK)
    builder.record_lineup()
    return sum(task_counts.values()) * RUNS_PER_TASK * len(builder.agents)


def get_child_cpu_seconds() -> float:
    """Return the total CPU time of this process's terminated children."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_best_times(command: Command, repeat_count: int) -> tuple[float, float]:
    """Run `command` `repeat_count` times, and return the minimum wall seconds and the minimum CPU seconds."""
    wall_times = []
    cpu_times = []
    for _ in range(repeat_count):
        initial_cpu_seconds = get_child_cpu_seconds()
        started_at = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        wall_times.append(time.perf_counter() - started_at)
        cpu_times.append(get_child_cpu_seconds() - initial_cpu_seconds)
    return min(wall_times), min(cpu_times)


def main() -> None:
    """Print one row for the floor and for each command, at each scale."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    print(f"{'attempts':>8}  {'command':<30}{'wall s':>8}{'CPU s':>8}")
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as directory:
            attempt_count = create_synthetic_trial(Path(directory), scale)
            ledger_path = f"{directory}/.bakeoff/ledger.jsonl"
            commands: dict[str, Command] = {"floor": [sys.executable, "-c", FLOOR_SCRIPT, ledger_path]}
            for label, arguments in ARGUMENTS_BY_LABEL.items():
                commands[label] = [BAKEOFF_EXECUTABLE, "-C", directory, *arguments]

            for label, command in commands.items():
                wall_seconds, cpu_seconds = measure_best_times(command, options.repeats)
                print(f"{attempt_count:>8,}  {label:<30}{wall_seconds:>8.2f}{cpu_seconds:>8.2f}", flush=True)


if __name__ == "__main__":
    main()
