"""`suite check`."""

from typing import Annotated

import typer

from bakeoff.cli.options import JobsOption, JsonOption
from bakeoff.cli.output import ExitCode, emit_result, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.findings import format_findings
from harness.storage.tasks import get_task, read_tasks
from harness.workspace.factory import WorkspaceFactory
from suites.checking import CheckedTask, check_tasks
from suites.mining.refresh import StatementRefresher

HUNK_COUNT_FIELDS = {"hunks", "tried_hunks", "undetected_hunks"}


def check_suite(
    context: typer.Context,
    task_ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Default: every task.")] = None,
    static: Annotated[bool, typer.Option("--static", help="Run no test, so find no weak oracle.")] = False,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find what required tests need and the statements lack, and repair the tasks that are not sealed.

    Then find weak oracles among the named tasks, or those that a gate can draw.
    """
    trial = open_trial(context)
    tasks = [get_task(trial.ledger, task_id) for task_id in dict.fromkeys(task_ids or read_tasks(trial.ledger))]
    with open_progress_display() as progress:
        refresher = StatementRefresher(trial, WorkspaceFactory.from_trial(trial))
        for note in refresher.refresh_tasks(tasks, progress, include_used=True).format_notes():
            progress.log_message(note)
        results = check_tasks(
            trial, tasks, progress, run_tests=not static, include_undrawable=bool(task_ids), jobs=jobs
        )
    exit_code = ExitCode.UNFINISHED if any(result.error for result in results) else ExitCode.SUCCESS
    emit_result(as_json, {"tasks": list(map(_serialize_result, results))}, lambda: _print_results(results), exit_code)


def _serialize_result(result: CheckedTask) -> dict[str, object]:
    check = result.check.model_dump(mode="json", include={"findings", "skipped_checks"})
    oracle_check = result.oracle_check
    return {
        "id": result.task.id,
        "eligible": result.task.eligible,
        "applied": result.is_applied,
        **check,
        "oracle_strength": oracle_check.model_dump(include=HUNK_COUNT_FIELDS) if oracle_check else None,
        "error": result.error,
    }


def _print_results(results: list[CheckedTask]) -> None:
    for result in results:
        if lines := format_findings(result.check):
            suffix = "" if result.is_applied else " is sealed, so these repairs were not made"
            print_stdout("\n  ".join([f"{result.task.id}{suffix}:", *lines]))
    eligible_count = sum(result.task.eligible for result in results)
    print_stdout(f"Eligible: {eligible_count} of {len(results)} tasks.")

    if oracle_checks := [result.oracle_check for result in results if result.oracle_check]:
        weak_count = sum(oracle_check.undetected_hunks > 0 for oracle_check in oracle_checks)
        print_stdout(f"Weak oracles: {weak_count} of the {len(oracle_checks)} tasks that were checked for one.")
    for result in results:
        if result.error:
            print_stdout(f"Not checked for a weak oracle: {result.task.id}. {result.error}")
    if any(result.error for result in results):
        print_stdout("Run `bakeoff suite check` again to try those tasks.")
