"""`suite add`: tasks that tests cannot grade."""

from pathlib import Path
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from suites.custom_tasks.add import add_custom_task


def add_task(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The task, in YAML.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace the task with this statement and base.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Add a metric task or an answer task, once its reference resolves it and an empty solution does not."""
    trial = open_trial(context)
    with open_progress_display() as progress:
        result = add_custom_task(trial, file, replace=replace, progress=progress)

    task = result.task
    split_description = f"split: {result.split}" if result.split else "not yet in a split"
    lines = [
        *result.check_descriptions,
        f"{result.status.capitalize()}: {task.oracle_kind} task {task.id} ({split_description}).",
        "Next: bakeoff status",
    ]
    values = {
        "task": task.id,
        "kind": task.oracle_kind,
        "status": result.status,
        "split": result.split,
        "checks": result.check_descriptions,
    }
    emit_result(as_json, values, "\n".join(lines))
