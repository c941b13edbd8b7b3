"""Measure `plan`, and `compare` against the script that a team would write instead.

Usage: python -m bench.verdict [--rows 1000000] [--peer PYTHON]

PYTHON is the interpreter for that script, by default this one. It needs pandas and statsmodels.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bakeoff.cli.output import print_table
from bench.measurement import BAKEOFF_EXECUTABLE, Command, measure_process

REPEAT_COUNT = 3
AGENT_OPTIONS = ("--incumbent", "ours", "--challenger", "vendor")
PEER_SCRIPT = """
import sys, pandas
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.weightstats import DescrStatsW

path = sys.argv[1]
readers = {
    "csv": pandas.read_csv,
    "parquet": pandas.read_parquet,
    "jsonl": lambda path: pandas.read_json(path, lines=True),
}
rows = readers[path.rsplit(".")[-1]](path)
if "agent" not in rows:
    rows = rows.melt("task", var_name="agent", value_name="resolved").assign(run=1)
assert not rows.duplicated(["task", "agent", "run"]).any()

task_rates = rows.groupby(["task", "agent"]).resolved.mean().unstack().dropna()
print(proportion_confint(task_rates.sum(), len(task_rates), method="wilson"))
print(DescrStatsW(task_rates["vendor"] - task_rates["ours"]).tconfint_mean())
"""


def measure_fastest_run(command: Command, directory: Path) -> str:
    """Run `command` repeatedly in `directory`, and return the fastest run's formatted times. Exit if it fails."""
    usages = []
    for _ in range(REPEAT_COUNT):
        usage = measure_process(command, cwd=directory, stderr=None)
        if usage.exit_code != 0:
            raise SystemExit(f"`{command[0]} {command[1]}` exited with {usage.exit_code}.")
        usages.append(usage)

    fastest_usage = min(usages, key=lambda usage: usage.wall_seconds)
    return f"{fastest_usage.wall_seconds:.2f} s ({fastest_usage.cpu_seconds:.2f} s CPU)"


def write_result_files(directory: Path, row_count: int) -> list[Path]:
    """Write random results in each layout and format to the empty `directory`, and return the sorted paths.

    The long layout has one row for each attempt, with two agents and two runs. The wide layout has one for each task.
    """
    rng = np.random.default_rng(0)
    row_indexes = np.arange(row_count)
    task_ids = "service-" + pd.Series(row_indexes).astype(str)
    long_table = pd.DataFrame(
        {
            "task": task_ids[row_indexes // 4].to_numpy(),
            "agent": np.where(row_indexes % 2, "vendor", "ours"),
            "run": row_indexes // 2 % 2 + 1,
            "resolved": rng.integers(0, 2, row_count),
        }
    )
    wide_table = pd.DataFrame(
        {"task": task_ids, "ours": rng.integers(0, 2, row_count), "vendor": rng.integers(0, 2, row_count)}
    )

    long_table.head(1000).to_csv(directory / "1000-rows.csv", index=False)
    long_table.to_csv(directory / "long.csv", index=False)
    wide_table.to_csv(directory / "wide.csv", index=False)
    long_table.to_parquet(directory / "long.parquet")
    long_table.to_json(directory / "long.jsonl", orient="records", lines=True)
    return sorted(directory.iterdir())


def main() -> None:
    """Print one row for `plan`, and one for `compare` on each result file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--peer", default=sys.executable)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        rows = [["plan", measure_fastest_run([BAKEOFF_EXECUTABLE, "plan"], directory), ""]]
        for path in write_result_files(directory, options.rows):
            bakeoff_times = measure_fastest_run([BAKEOFF_EXECUTABLE, "compare", path, *AGENT_OPTIONS], directory)
            peer_times = measure_fastest_run([options.peer, "-c", PEER_SCRIPT, path], directory)
            rows.append([f"compare {path.name}", bakeoff_times, peer_times])
    print_table(["", "bakeoff", "pandas and statsmodels"], rows)


if __name__ == "__main__":
    main()
