"""`suite export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from gates.screening import require_admitted_agents, screen_agents
from harness.trial import Trial
from suites.egress.recipients import parse_option_values, resolve_recipient
from suites.export.exporter import ExportRequest, export_dev_tasks


def export_suite(
    context: typer.Context,
    to: Annotated[str, typer.Option(metavar="RECIPIENT", help="A recipient that the protocol names.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty directory.")],
    format_name: Annotated[
        str, typer.Option("--format", metavar="F", help="kit, swe-bench, harbor or parquet.")
    ] = "kit",
    with_environments: Annotated[
        bool, typer.Option("--with-environments", help="Add the built dependencies, so that `setup` need not run.")
    ] = False,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="ID,...", help="Allow these harmless or revoked secrets in the export.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Export the dev tasks to a recipient. The export is checked for later tasks and secrets, and is recorded."""
    trial = open_trial(context)
    recipient = resolve_recipient(trial.protocol, to)
    agent_names = _list_admitted_agents(trial, recipient)
    accepted_secret_ids = parse_option_values(accept or ())
    request = ExportRequest(recipient, agent_names, out, format_name, with_environments, accepted_secret_ids)
    with open_progress_display() as progress:
        result = export_dev_tasks(trial, request, progress)

    def print_text() -> None:
        print_stdout(f"Wrote {len(result.tasks)} dev tasks for {recipient} to {out}, and recorded that.")
        for task_id, reason in result.left_out.items():
            print_stdout(f"Left out {task_id}: {reason}.")
        print_stdout(f"The check found no later task in it. Its canary is {result.canary}.")

    emit_result(as_json, {"recipient": recipient, "out": out, **asdict(result)}, print_text)


def _list_admitted_agents(trial: Trial, recipient: str) -> list[str]:
    """Return the recipient's agents that pass gate 0. Raise `InvalidInputError` if it declines them all."""
    screenings = screen_agents(trial.protocol)
    agent_names = [name for name in screenings if trial.protocol.get_recipient(name) == recipient]
    admitted_names = [name for name in agent_names if screenings[name].passed]
    if not admitted_names:
        require_admitted_agents(trial, agent_names)
    return admitted_names
