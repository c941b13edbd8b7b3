"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption, NoPdfOption
from bakeoff.cli.output import emit_result, print_stdout
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.reports import print_published_report, serialize_published_report
from reports.publish import publish_report
from reports.rendering.internal_view import write_internal_view
from suites.egress.inheritance import inherit_exposure


def write_report(
    context: typer.Context,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: `report` in the trial directory.")] = None,
    no_pdf: NoPdfOption = False,
    bundle: Annotated[bool, typer.Option("--bundle", help="Also write evidence.zip, for an auditor.")] = False,
    internal: Annotated[
        bool, typer.Option("--internal", help="Also write the lead's private view of diffs and transcripts.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write the report as HTML, Markdown, JSON, PDF and CSV. It holds no source, so it can be passed on."""
    trial = open_trial(context)
    inherit_exposure(trial)
    published = publish_report(trial, out, include_pdf=not no_pdf, include_bundle=bundle)
    internal_view_path = write_internal_view(trial) if internal else None

    def print_text() -> None:
        print_published_report(published)
        if internal_view_path:
            print_stdout(f"Internal view, not to be passed on: {internal_view_path}")

    emit_result(as_json, serialize_published_report(published) | {"internal": internal_view_path}, print_text)
