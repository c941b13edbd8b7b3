"""`suite list` and `suite show`."""

from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result, print_stdout, print_table
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.findings import format_findings, format_ineligibility
from bakeoff.cli.views.rejections import print_rejection_counts, serialize_rejections
from harness.storage.task_sizes import get_size_band
from harness.storage.tasks import SplitName, Task, read_split, read_tasks
from harness.trial import Trial
from suites.mining.rejection_lookup import find_rejection, matches_commit
from suites.tasks.findings import read_task_check
from suites.tasks.listing import describe_task, list_rejections, read_required_tests
from suites.tasks.rejections import REJECTION_DESCRIPTIONS
from suites.tasks.validity import describe_invalid_reason

TASK_TABLE_COLUMNS = ("id", "repository", "date", "split", "files", "lines", "size", "flags", "statement")
MAX_SUBJECT_CHARACTERS = 60
MAX_LISTED_TESTS = 20


def list_tasks(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the tasks, with the yield and the rejections by reason."""
    trial = open_trial(context)
    tasks = read_tasks(trial.ledger).values()
    split_by_task = read_split(trial.ledger)
    rejections = list_rejections(trial)

    def print_text() -> None:
        if tasks:
            rows = [_format_task_row(trial, task, split_by_task.get(task.id)) for task in tasks]
            print_table(TASK_TABLE_COLUMNS, rows)
            print_stdout()
        candidate_count = len(tasks) + len(rejections)
        if candidate_count:
            print_stdout(f"Tasks: {len(tasks)} of {candidate_count} candidates ({len(tasks) / candidate_count:.0%}).")
        else:
            print_stdout("No tasks yet.")
        for task in tasks:
            if task.invalid_reason:
                print_stdout(f"Left out {task.id}: {describe_invalid_reason(task)}.")
            elif not task.eligible and (check := read_task_check(trial.blobs, task)):
                print_stdout(format_ineligibility(task, check))
        print_rejection_counts(rejections)

    descriptions = [describe_task(trial, task, split_by_task.get(task.id)) for task in tasks] if as_json else []
    emit_result(as_json, {"tasks": descriptions, "rejected": serialize_rejections(rejections)}, print_text)


def _format_task_row(trial: Trial, task: Task, split: SplitName | None) -> list[object]:
    subject = trial.blobs.get_text(task.statement).partition("\n")[0]
    return [
        task.id,
        task.repository,
        f"{task.date:%Y-%m-%d}",
        split or "-",
        task.files_changed,
        task.lines_changed,
        get_size_band(task),
        ",".join(task.flags) or "-",
        subject[:MAX_SUBJECT_CHARACTERS],
    ]


def show_task(
    context: typer.Context,
    identifier: Annotated[str, typer.Argument(metavar="ID", help="A task's id, or a commit.")],
    as_json: JsonOption = False,
) -> None:
    """Show a task's statement, tests and reference patch; or why a commit was rejected."""
    trial = open_trial(context)
    task = _find_task(trial, identifier)
    if task:
        _emit_task(trial, task, as_json)
    else:
        _emit_rejection(trial, identifier, as_json)


def _find_task(trial: Trial, identifier: str) -> Task | None:
    """Return the task with the id `identifier`, or else the oldest whose commit starts with it."""
    tasks = read_tasks(trial.ledger)
    if identifier in tasks:
        return tasks[identifier]
    return next((task for task in tasks.values() if matches_commit(identifier, task.commit)), None)


def _emit_rejection(trial: Trial, commit: str, as_json: bool) -> None:
    rejection = find_rejection(trial, commit)
    text = f"{rejection.commit} was rejected: {REJECTION_DESCRIPTIONS[rejection.reason]}.\n\n{rejection.log}"
    emit_result(as_json, rejection._asdict(), text.strip())


def _emit_task(trial: Trial, task: Task, as_json: bool) -> None:
    split = read_split(trial.ledger).get(task.id)
    required_tests = read_required_tests(trial, task)
    reference_patch = trial.blobs.get_text(task.solution)
    check = read_task_check(trial.blobs, task)
    statement_source = "from history" if task.statement_by == "history" else f"{task.statement_by}-written"
    baseline_note = ", and the rest of the suite once it has run" if required_tests.needs_baseline else ""
    lines = [
        f"Task {task.id} of {task.repository}, {task.date:%Y-%m-%d}, {split or 'not yet in a split'}",
        f"Origin: {task.origin}. Decided by: {task.oracle_kind}.",
        f"Base {task.base_commit}",
        f"Fix  {task.commit or 'a patch'}",
        f"Flags: {', '.join(task.flags) or 'none'}",
        *(format_findings(check) if check else ()),
        f"\nStatement ({statement_source}):\n",
        trial.blobs.get_text(task.statement),
        f"Fail-to-pass tests: {len(required_tests.fail_to_pass)}. "
        f"Other required tests: {len(required_tests.pass_to_pass)}{baseline_note}.",
        *(f"  {test}" for test in required_tests.fail_to_pass[:MAX_LISTED_TESTS]),
        f"\nThe reference patch:\n\n{reference_patch}",
    ]
    invalid_log = trial.blobs.get_text(task.invalid_log) if task.invalid_log else ""
    if task.invalid_reason:
        lines.append(f"Left out by its latest validation: {describe_invalid_reason(task)}.\n\n{invalid_log}")
    patches = {"solution": reference_patch, "oracle_patch": trial.blobs.get_text(task.oracle_patch)}
    emit_result(as_json, describe_task(trial, task, split) | patches | {"log": invalid_log}, "\n".join(lines))
