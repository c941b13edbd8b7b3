"""`suite edit` and `suite drop`."""

from pathlib import Path
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result
from bakeoff.cli.trials import open_trial
from harness.errors import InvalidInputError
from harness.storage.tasks import get_task
from harness.utils.filesystem import read_text_with_limit
from suites.editing.edits import MAX_STATEMENT_BYTES, drop_task, edit_statement, read_statement_from_editor

TaskIdArgument = Annotated[str, typer.Argument(metavar="ID", help="A task's id.")]


def edit_task(
    context: typer.Context,
    task_id: TaskIdArgument,
    statement: Annotated[str | None, typer.Option(metavar="TEXT", help="The new statement.")] = None,
    file: Annotated[Path | None, typer.Option(help="A file that holds it.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Replace a task's statement. Without an option, it opens in $EDITOR. The ledger records the edit."""
    trial = open_trial(context)
    task = get_task(trial.ledger, task_id)
    if statement is not None and file:
        cause = "--statement and --file each give the new statement."
        raise InvalidInputError(cause, "Omit one of them.", code="invalid_usage")
    if file:
        statement = read_text_with_limit(file, MAX_STATEMENT_BYTES, "statement")
    elif statement is None:
        statement = read_statement_from_editor(trial, task)

    has_changed = edit_statement(trial, task, statement) != task
    emit_result(as_json, {"task": task.id, "changed": has_changed}, "Recorded." if has_changed else "Nothing changed.")


def remove_task(
    context: typer.Context,
    task_id: TaskIdArgument,
    why: Annotated[str, typer.Option(metavar="TEXT", help="The reason.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Remove a task from the suite permanently. The ledger records it."""
    drop_task(open_trial(context), task_id, why)
    emit_result(as_json, {"task": task_id, "dropped": True}, f"Dropped {task_id}.")
