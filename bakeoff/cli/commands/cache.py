"""`cache list` and `cache prune`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

import typer
from rich.filesize import decimal

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result, print_stdout, print_table
from harness.utils.cache import get_cache_directory
from harness.utils.cache_usage import CacheUsage, measure_cache_usage, prune_cache


def list_cache(as_json: JsonOption = False) -> None:
    """Show the disk space that each kind of entry uses."""
    _emit_usages(measure_cache_usage(), "used", as_json)


def prune_cache_entries(
    unused_days: Annotated[float, typer.Option(min=0, help="Keep what was used in this many days.")] = 0,
    include_all: Annotated[bool, typer.Option("--all", help="Also installed agents and repository mirrors.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Free disk space. A removed entry is rebuilt when a trial next needs it."""
    _emit_usages(prune_cache(unused_days, include_all), "freed", as_json)


def _emit_usages(usages: Sequence[CacheUsage], verb: str, as_json: bool) -> None:
    total_bytes = sum(usage.bytes for usage in usages)
    cache_directory = get_cache_directory()

    def print_text() -> None:
        if usages:
            rows = [(usage.kind, usage.entries, decimal(usage.bytes)) for usage in usages]
            print_table(("kind", "entries", "size"), rows)
        print_stdout(f"{decimal(total_bytes)} {verb} in {cache_directory}.")

    result = {"folder": cache_directory, "bytes": total_bytes, "kinds": [asdict(usage) for usage in usages]}
    emit_result(as_json, result, print_text)
