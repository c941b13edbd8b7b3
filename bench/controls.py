"""Measure what controls add to the time of grading a passing diff, on a real repository.

Usage: python -m bench.controls CLONE [--tasks 6] [--rounds 3]

CLONE is a repository that `init` can set up. Each task's reference patch is graded with and without controls, in turns.
"""

import argparse
import statistics
from dataclasses import dataclass
from pathlib import Path

from bakeoff.cli.output import print_table
from bench.measurement import BAKEOFF_EXECUTABLE, create_scratch_directory, measure_seconds
from bench.mining import init_trial, run_command
from harness.oracles.base import TaskContents
from harness.oracles.controls.task_controls import TaskControls
from harness.oracles.tests import TestOracle
from harness.runner.baselines import BaselineStore
from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory


@dataclass(frozen=True)
class GradingTimes:
    """The seconds that grading one task's reference patch takes."""

    without_controls: float
    with_controls: float
    first: float
    """The first grading with controls, which also selects and caches them."""


def measure_grading(oracle: TestOracle) -> float:
    """Return the seconds that `oracle` takes to grade its reference patch as resolved."""

    def grade_reference_patch() -> None:
        grade = oracle.grade(oracle.reference_changes)
        assert grade.outcome == "resolved", grade

    return measure_seconds(grade_reference_patch)


def measure_task(trial: Trial, task: Task, round_count: int) -> GradingTimes:
    """Return the medians of `round_count` gradings with and without controls."""
    workspace_factory = WorkspaceFactory.from_trial(trial)
    task = BaselineStore(trial, workspace_factory).build_complete_task(task)
    contents = TaskContents.from_blobs(trial.blobs, task)
    oracle = TestOracle(workspace_factory, contents)
    plain_oracle = TestOracle(workspace_factory, contents)
    plain_oracle.task_controls = TaskControls(oracle.test_runner, oracle.reference_changes, (), fail_to_pass=())

    first_seconds = measure_grading(oracle)
    samples = [(measure_grading(plain_oracle), measure_grading(oracle)) for _ in range(round_count)]
    without_controls, with_controls = map(statistics.median, zip(*samples, strict=True))
    return GradingTimes(without_controls, with_controls, first_seconds)


def format_row(name: str, times: GradingTimes) -> tuple[str, ...]:
    """Return the table row of `times`."""
    seconds = (times.without_controls, times.with_controls, times.first)
    overhead = times.with_controls / times.without_controls - 1
    return (name, *(f"{value:.2f}" for value in seconds), f"{overhead:+.0%}")


def main() -> None:
    """Mine the clone's newest tasks, and print one row for each and one for their sum."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--tasks", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    with create_scratch_directory() as directory:
        trial_directory = directory / "trial"
        init_trial(trial_directory, options.clone.resolve())
        run_command(BAKEOFF_EXECUTABLE, "-C", trial_directory, "suite", "mine", f"--limit={options.tasks}")
        trial = Trial(trial_directory)
        tasks = read_tasks(trial.ledger).values()
        times_by_task = {task.id: measure_task(trial, task, options.rounds) for task in tasks}

    total = GradingTimes(
        without_controls=sum(times.without_controls for times in times_by_task.values()),
        with_controls=sum(times.with_controls for times in times_by_task.values()),
        first=sum(times.first for times in times_by_task.values()),
    )
    rows = [format_row(name, times) for name, times in (times_by_task | {"all": total}).items()]
    print_table(("task", "without controls, s", "with controls, s", "the first time, s", "controls add"), rows)


if __name__ == "__main__":
    main()
