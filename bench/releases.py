"""The options and the table of the benchmarks that measure this release, another release and a floor in one run."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from bakeoff.cli.output import print_table
from bench.measurement import ProcessUsage


def parse_release_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Add the common options to `parser`, and parse the command line."""
    parser.add_argument("clone", type=lambda text: Path(text).resolve())
    parser.add_argument("--directory", type=Path, help="Keeps the trial and the cache between runs.")
    parser.add_argument("--other-release", type=Path, metavar="BAKEOFF", help="Another release's executable.")
    parser.add_argument("--prepare-only", action="store_true", help="Fill --directory, and measure nothing.")
    return parser.parse_args()


def print_usage_table(usages: Mapping[str, ProcessUsage]) -> None:
    """Print one row for each of `usages`, of which the first is the floor."""
    floor_seconds = next(iter(usages.values())).wall_seconds
    rows = [
        (name, f"{usage.wall_seconds:.1f} s", f"{usage.cpu_seconds:.1f} s", f"{usage.wall_seconds / floor_seconds:.2f}")
        for name, usage in usages.items()
    ]
    print_table(("work", "wall", "CPU", "wall / floor"), rows)
