"""`attempt`: the details of one attempt."""

from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result, print_stdout
from bakeoff.cli.trials import open_trial
from gates.review.hidden_outcomes import require_visible_attempt
from harness.agents.attempt_details import AttemptDetails
from harness.storage.attempts import get_attempt


def show_attempt(
    context: typer.Context,
    attempt_id: Annotated[str, typer.Argument(metavar="ID")],
    full: Annotated[bool, typer.Option("--full", help="Truncate nothing.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show one attempt: its outcome, model calls, tool calls, refusals, tokens, output and diff."""
    trial = open_trial(context)
    attempt = get_attempt(trial.ledger, attempt_id.strip().lower())
    require_visible_attempt(trial.ledger, attempt)
    details = AttemptDetails.from_blobs(trial.blobs, attempt)
    emit_result(as_json, details.to_dict(), lambda: print_stdout(details.format_text(full)))
