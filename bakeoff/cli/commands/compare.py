"""`compare`: gate 3's analysis of existing results."""

from pathlib import Path
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import ExitCode, emit_result, print_stdout
from bakeoff.cli.views.comparisons import get_comparison_exit_code, print_comparisons, serialize_comparisons
from gates.compare.comparison import CompareRequest, compare_result_files


def compare_results(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Result files or directories.")],
    incumbent: Annotated[str, typer.Option(metavar="A", help="The agent that you have.")],
    challenger: Annotated[list[str], typer.Option(metavar="B", help="The agent to compare with it. Repeatable.")],
    harness: Annotated[str | None, typer.Option(metavar="A", help="Declares that all ran in this harness.")] = None,
    score: Annotated[str | None, typer.Option(metavar="NAME", help="The column, reward or scorer to read.")] = None,
    resolved_at: Annotated[float | None, typer.Option(help="The lowest score that counts as resolved.")] = None,
    tasks: Annotated[Path | None, typer.Option(metavar="FILE", help="The task ids to compare on.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare agents on results that you have already. It needs no trial.

    Reads CSV, Parquet or JSON Lines (task, agent, run, resolved; or one column an agent), SWE-bench result files, a
    Harbor job directory, or Inspect logs. An advantage must be over 13 points, with an interval that excludes zero.
    """
    request = CompareRequest(files, incumbent, challenger, harness, score, resolved_at, tasks)
    comparisons = compare_result_files(request)
    exit_code = get_comparison_exit_code(comparisons)

    def print_text() -> None:
        print_comparisons(comparisons)
        if exit_code == ExitCode.UNFINISHED:
            print_stdout("\nNext: repeat the runs that ended in an error, and compare again.")

    emit_result(as_json, serialize_comparisons(comparisons), print_text, exit_code)
