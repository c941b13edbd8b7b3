"""`transcripts`: export of the attempts for other tools' viewers."""

from pathlib import Path
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result, print_stdout
from bakeoff.cli.trials import open_trial
from reports.rendering.harbor_jobs import export_harbor_jobs


def export_transcripts(
    context: typer.Context,
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty directory.")],
    agent_names: Annotated[
        list[str] | None, typer.Option("--agent", metavar="A", help="Only this agent. Repeatable.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write each graded attempt's transcript as ATIF, in directories that `harbor view` opens."""
    paths = export_harbor_jobs(open_trial(context), output_directory, agent_names or ())
    message = f"Transcripts in {output_directory}: {len(paths)}. They contain tasks and source, so do not pass them on."
    emit_result(as_json, {"transcripts": paths}, lambda: print_stdout(message))
