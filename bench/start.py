"""Measure `bakeoff --help` and `bakeoff status`, against each peer's `--help`.

Usage: python -m bench.start [PEER_EXECUTABLE...]
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from bakeoff.cli.output import print_table
from bench.measurement import BAKEOFF_EXECUTABLE, Command, create_scratch_directory

ROUND_COUNT = 15


def measure_median_seconds(commands: dict[str, Command]) -> dict[str, float]:
    """Return the median wall seconds of each of `commands`, by label.

    The rounds interleave the commands, so that a change in system load affects them equally.
    """
    durations: dict[str, list[float]] = {label: [] for label in commands}
    for _ in range(ROUND_COUNT):
        for label, command in commands.items():
            started_at = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            durations[label].append(time.perf_counter() - started_at)
    return {label: statistics.median(samples) for label, samples in durations.items()}


def main() -> None:
    """Run the demo to obtain a trial, then print each command's median time."""
    with create_scratch_directory() as directory:
        trial_directory = directory / "trial"
        subprocess.run([BAKEOFF_EXECUTABLE, "demo", trial_directory, "--no-pdf"], check=True, capture_output=True)

        commands: dict[str, Command] = {
            "bakeoff --help": [BAKEOFF_EXECUTABLE, "--help"],
            "bakeoff status, on the demo's trial": [BAKEOFF_EXECUTABLE, "-C", trial_directory, "status"],
        }
        for peer_executable in sys.argv[1:]:
            commands[f"{Path(peer_executable).name} --help"] = [peer_executable, "--help"]
        medians = measure_median_seconds(commands)

    print_table(("command", "median, s"), [(label, f"{seconds:.3f}") for label, seconds in medians.items()])


if __name__ == "__main__":
    main()
