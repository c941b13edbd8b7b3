"""`suite import`."""

from typing import Annotated

import typer

from bakeoff.cli.options import JobsOption, JsonOption, RayOption
from bakeoff.cli.output import ExitCode, emit_result, print_stdout, print_table
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from harness.utils.text import get_last_lines
from suites.importers.loading import TaskImportOptions, TaskImportResult
from suites.importers.task_import import import_tasks
from suites.tasks.rejections import REJECTION_DESCRIPTIONS

MAX_LOG_LINES = 25


def import_suite(
    context: typer.Context,
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file, a directory, or hf:OWNER/NAME.")],
    never_tuned: Annotated[
        bool,
        typer.Option("--never-tuned", help="Declare that no agent was tuned on them. Recent ones can then be fresh."),
    ] = False,
    only: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this row. Repeatable.")] = None,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="List invalid rows, and import the rest.")] = False,
    repository: Annotated[str | None, typer.Option(metavar="NAME", help="Look for commits only in this one.")] = None,
    split: Annotated[str, typer.Option(metavar="S", help="The part of a data set to read.")] = "test",
    base: Annotated[str | None, typer.Option(metavar="SHA", help="For Harbor tasks that name no commit.")] = None,
    jobs: JobsOption = None,
    ray: RayOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import SWE-bench instances, Harbor tasks or a CSV of commits. Each is validated as a mined task is."""
    trial = open_trial(context, ray)
    options = TaskImportOptions(never_tuned, skip_bad, only or (), repository, split, base, jobs)
    with open_progress_display() as progress:
        result = import_tasks(trial, path, options, progress)
    has_tasks = bool(result.new_tasks or result.existing_tasks)

    def print_text() -> None:
        _print_rows(result)
        if not has_tasks and result.last_log:
            print_stdout(f"\nThe last log ends:\n{get_last_lines(result.last_log, MAX_LOG_LINES)}")
        if result.new_tasks and not never_tuned:
            print_stdout("They count as tuned on, so none can be fresh. If that is wrong, repeat with --never-tuned.")

    values = {
        "rows": result.row_count,
        "tasks": len(result.new_tasks),
        "imported": result.new_tasks,
        "known": result.existing_tasks,
        "rejected": [{"id": source_id, "reason": reason} for source_id, reason in result.rejection_reasons.items()],
        "skipped": result.skipped_messages,
    }
    emit_result(as_json, values, print_text, ExitCode.SUCCESS if has_tasks else ExitCode.NEGATIVE)


def _print_rows(result: TaskImportResult) -> None:
    rows = [(source_id, task_id, "imported") for source_id, task_id in result.new_tasks.items()]
    rows += [(source_id, task_id, "already in the suite") for source_id, task_id in result.existing_tasks.items()]
    for source_id, reason in result.rejection_reasons.items():
        rows.append((source_id, "-", f"rejected: {REJECTION_DESCRIPTIONS[reason]}"))
    print_table(("id in the source", "task", ""), rows)
    print_stdout()
    for message in result.skipped_messages:
        print_stdout(f"Skipped: {message}")
    print_stdout(
        f"Rows: {result.row_count}. New tasks: {len(result.new_tasks)}. Rejected: {len(result.rejection_reasons)}."
    )
