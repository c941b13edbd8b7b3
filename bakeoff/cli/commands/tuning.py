"""`tuning log` and `tuning show`."""

from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result, print_table
from bakeoff.cli.trials import open_trial
from harness.errors import InvalidInputError
from harness.utils.csv_tables import parse_number
from suites.tasks.tuning import list_tuning_efforts, log_tuning


def log_tuning_days(
    context: typer.Context,
    agent: Annotated[str, typer.Argument(metavar="AGENT")],
    days: Annotated[str, typer.Option(metavar="D", help="The days spent, such as 1.5.")],
    note: Annotated[str, typer.Option(metavar="TEXT", help="What was done. It stays private.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Subtract that many days, logged by mistake.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Record days spent tuning an agent, against its budget."""
    try:
        day_count = parse_number(days)
    except ValueError as error:
        next_step = "Give the days spent, such as --days 1.5."
        raise InvalidInputError(f"--days: {error}.", next_step, code="invalid_option") from None
    log_tuning(open_trial(context), agent, day_count, note, undo)
    show_tuning(context, as_json)


def show_tuning(context: typer.Context, as_json: JsonOption = False) -> None:
    """Show each agent's tuning effort, side by side."""
    efforts = list_tuning_efforts(open_trial(context))
    rows = [(effort.agent, effort.side, effort.format_summary()) for effort in efforts]
    result = {"agents": {effort.agent: effort.model_dump(exclude={"agent"}) for effort in efforts}}
    emit_result(as_json, result, lambda: print_table(("agent", "side", "tuning (declared)"), rows))
