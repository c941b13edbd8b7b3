"""Measure long runs of `bakeoff gate 3`: many sleeping agents, the driver's memory, and kills at random times.

Usage: python -m bench.long_runs waiting | memory | kills
On two Ray nodes: python -m tests.support.cluster DIR python -m bench.long_runs waiting
"""

import argparse
import os
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from bench.measurement import BAKEOFF_EXECUTABLE, create_scratch_directory
from harness.storage.attempts import read_attempts
from harness.trial import Trial
from tests.support.cli import run_bakeoff, run_bakeoff_json
from tests.support.crash_recovery import (
    assert_no_repeated_steps,
    create_sealed_trial,
    kill_gate_3_repeatedly,
    read_outcomes,
)

AGENT_COUNT = 2
MAX_RUNS_PER_TASK = 100
MARKER_SLEEP_SECONDS = "0.0517"
"""An unusual argument to `sleep`, which identifies the agents' processes."""
# Zero-based indexes of utime and stime in /proc/PID/stat.
USER_TICKS_INDEX = 13
SYSTEM_TICKS_INDEX = 14


class DriverUsage(NamedTuple):
    """The resources used by one `gate 3`. `cpu_seconds` excludes the driver's children."""

    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def read_cpu_seconds(pid: int) -> float:
    """Return the CPU time of the process `pid`, without that of its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    tick_count = int(fields[USER_TICKS_INDEX]) + int(fields[SYSTEM_TICKS_INDEX])
    return tick_count / os.sysconf("SC_CLK_TCK")


def measure_gate_3(trial: Trial, jobs: int) -> DriverUsage:
    """Run gate 3 to completion, on the Ray cluster at $BAKEOFF_TEST_RAY if that is set, and return its usage."""
    command: list[str | Path] = [BAKEOFF_EXECUTABLE, "-C", trial.directory, "gate", "3", f"--jobs={jobs}"]
    if ray_address := os.environ.get("BAKEOFF_TEST_RAY"):
        command += ["--ray", ray_address]

    started_at = time.perf_counter()
    driver = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    # WNOWAIT leaves the driver unreaped, so that its entry in /proc can still be read.
    os.waitid(os.P_PID, driver.pid, os.WEXITED | os.WNOWAIT)
    wall_seconds = time.perf_counter() - started_at
    cpu_seconds = read_cpu_seconds(driver.pid)
    _, wait_status, usage = os.wait4(driver.pid, 0)

    assert wait_status == 0
    assert all(attempt.final for attempt in read_attempts(trial.ledger).values())
    return DriverUsage(wall_seconds, cpu_seconds, peak_megabytes=usage.ru_maxrss / 1024)


def measure_sleeping_agents(directory: Path, sleep_seconds: int) -> None:
    """Run 64 concurrent attempts that each sleep for `sleep_seconds`, and print the total time."""
    task_count = 8
    run_count = 4
    attempt_count = task_count * run_count * AGENT_COUNT
    trial = create_sealed_trial(directory, task_count, run_count, command_prefix=f"sleep {sleep_seconds}")

    usage = measure_gate_3(trial, jobs=attempt_count)
    slowdown = usage.wall_seconds / sleep_seconds
    print(
        f"{attempt_count} agents that wait {sleep_seconds} s: {usage.wall_seconds:.1f} s, "
        f"{slowdown:.2f} × the ideal; driver's CPU {usage.cpu_seconds:.1f} s"
    )


def measure_driver_memory(directory: Path, requested_attempt_count: int) -> None:
    """Run `requested_attempt_count` attempts, rounded down to hundreds, and print the peak memory and CPU time."""
    task_count = 50
    run_count = requested_attempt_count // (task_count * AGENT_COUNT)
    trial = create_sealed_trial(directory, task_count, run_count)

    usage = measure_gate_3(trial, jobs=2)
    attempt_count = len(read_outcomes(trial))
    cpu_milliseconds_per_attempt = usage.cpu_seconds / attempt_count * 1000
    print(
        f"{attempt_count:,} attempts in {usage.wall_seconds:.0f} s: {usage.peak_megabytes:.0f} MB at most, "
        f"{cpu_milliseconds_per_attempt:.1f} ms of CPU each"
    )


def check_crash_recovery(directory: Path, kill_count: int) -> None:
    """Signal gate 3 `kill_count` times, verify the trial after each signal, then complete it and print the outcomes."""
    run_count = min(kill_count, MAX_RUNS_PER_TASK)
    command_prefix = f"sleep {MARKER_SLEEP_SECONDS}"
    trial = create_sealed_trial(directory, task_count=5, run_count=run_count, command_prefix=command_prefix)

    def verify_trial() -> None:
        assert run_bakeoff_json(trial.directory, "verify")["ok"]

    hit_count = kill_gate_3_repeatedly(
        trial.directory, kill_count, seed=7, process_marker=MARKER_SLEEP_SECONDS, after_kill=verify_trial
    )
    run_bakeoff(trial.directory, "gate", "3")
    assert_no_repeated_steps(trial.ledger)
    verify_trial()

    restart_count = sum(attempt.starts - 1 for attempt in read_attempts(trial.ledger).values())
    outcome_counts = Counter((agent, outcome) for (_, agent, _), outcome in read_outcomes(trial).items())
    print(
        f"{hit_count} of {kill_count} kills hit a running driver; {restart_count} interruptions recorded; "
        "verify passed after each"
    )
    print(dict(outcome_counts))


def main() -> None:
    """Run the scenario that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=["waiting", "memory", "kills"])
    parser.add_argument("size", type=int, nargs="?", help="Seconds to sleep, or the number of attempts or of kills.")
    options = parser.parse_args()

    with create_scratch_directory() as directory:
        match options.scenario:
            case "waiting":
                measure_sleeping_agents(directory, sleep_seconds=options.size or 60)
            case "memory":
                measure_driver_memory(directory, requested_attempt_count=options.size or 10_000)
            case "kills":
                check_crash_recovery(directory, kill_count=options.size or 100)


if __name__ == "__main__":
    main()
