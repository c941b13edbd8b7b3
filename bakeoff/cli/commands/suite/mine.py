"""`suite mine`."""

from typing import Annotated

import typer

from bakeoff.cli.options import JobsOption, JsonOption, RayOption
from bakeoff.cli.output import emit_result, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.rejections import print_rejection_counts, serialize_rejections
from harness.storage.tasks import read_tasks
from suites.mining.miner import mine_tasks
from suites.mining.next_step import find_step_without_tasks
from suites.revalidation import retry_invalid_tasks


def mine_suite(
    context: typer.Context,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop once the suite has its N newest tasks.")] = None,
    commit: Annotated[list[str] | None, typer.Option(metavar="SHA", help="Try only this commit. Repeatable.")] = None,
    jobs: JobsOption = None,
    ray: RayOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn commits into tasks, newest first: the fresh window, then `suite.older_tasks` more."""
    trial = open_trial(context, ray)
    with open_progress_display() as progress:
        if not commit:
            retry_invalid_tasks(trial, jobs, progress)
        result = mine_tasks(trial, limit=limit, commits=commit or (), jobs=jobs, progress=progress)
    new_task_count = len(result.tasks)
    candidate_count = new_task_count + len(result.rejections)
    total_task_count = len(read_tasks(trial.ledger))
    next_step = "bakeoff status" if total_task_count else find_step_without_tasks(trial).next_step

    def print_text() -> None:
        print_stdout(
            f"Candidates tried: {candidate_count}. New tasks: {new_task_count}. Tasks in the suite: {total_task_count}."
        )
        print_rejection_counts(result.rejections)
        for note in result.notes:
            print_stdout(note)
        print_stdout(f"Next: {next_step}")

    values = {
        "candidates": candidate_count,
        "tasks": new_task_count,
        "rejected": serialize_rejections(result.rejections),
        "total_tasks": total_task_count,
        "notes": result.notes,
        "next": next_step,
    }
    emit_result(as_json, values, print_text)
