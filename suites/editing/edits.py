"""Editing and dropping tasks. Each change is a new record, so the ledger keeps the previous version."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence

from harness.errors import InvalidInputError
from harness.storage.tasks import Task, TaskDropped, get_task
from harness.trial import Trial
from harness.utils.cache import create_scratch_directory
from harness.utils.filesystem import read_text_with_limit
from harness.workspace.factory import WorkspaceFactory
from suites.checks.checker import NewRequest, TaskChecker
from suites.statements.closing_request import extract_request
from suites.tasks.findings import Finding, FindingSource

MAX_STATEMENT_BYTES = 1024**2
EDITOR_ALTERNATIVE = "Or use --statement TEXT or --file PATH."


def update_task(
    checker: TaskChecker,
    task_id: str,
    new_request: NewRequest | None = None,
    new_findings: Mapping[FindingSource, Sequence[Finding]] | None = None,
    precondition: Callable[[Task], bool] | None = None,
) -> Task:
    """Return what `TaskChecker.check_task` makes of a task's latest version, and append it if it differs.

    If `precondition`, which is called under the ledger's lock, is false for that version, return it unchanged.
    """
    ledger = checker.trial.ledger
    while True:
        task = get_task(ledger, task_id)
        checked_task = checker.check_task(task, new_request, new_findings)
        # The check takes too long to hold the lock, so it is repeated if another command changed the task meanwhile.
        with ledger.acquire_write_lock():
            if get_task(ledger, task_id) == task:
                if precondition and not precondition(task):
                    return task
                if checked_task != task:
                    ledger.append(checked_task)
                return checked_task


def edit_statement(trial: Trial, task: Task, text: str) -> Task:
    """Append and return a version of `task` whose statement a person wrote as `text`.

    If `text` equals the current statement, append nothing and return `task`. Raise `InvalidInputError` if it is blank.
    """
    checker = TaskChecker(trial, WorkspaceFactory.from_trial(trial))
    old_request = checker.read_request(task)
    old_text = extract_request(trial.blobs.get_text(task.statement))
    # The generated sections are generated again, unless the person changed them.
    generated_sections = old_text.removeprefix(old_request).strip()
    request = extract_request(text).removesuffix(generated_sections).strip()
    if not request:
        raise InvalidInputError(
            "The new statement is empty.",
            "Write one, or remove the task with `bakeoff suite drop`.",
            code="empty_statement",
        )

    if extract_request(text) == old_text:
        return task
    return update_task(checker, task.id, NewRequest(request, "person"))


def read_statement_from_editor(trial: Trial, task: Task) -> str:
    """Open the task's statement in $VISUAL or $EDITOR, and return the saved text without recording it.

    Raise `InvalidInputError` if neither variable is set, or if the editor fails.
    """
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor:
        raise InvalidInputError("No editor is set.", f"Set $EDITOR. {EDITOR_ALTERNATIVE}", code="editor_not_set")

    with create_scratch_directory() as scratch_directory:
        draft_path = scratch_directory / f"{task.id}.md"
        draft_path.write_bytes(trial.blobs.get(task.statement))

        # The editor needs the terminal, so `run_subprocess` cannot start it. A shell splits its arguments.
        exit_code = subprocess.run(["/bin/sh", "-c", f'{editor} "$0"', draft_path]).returncode
        if exit_code != 0:
            raise InvalidInputError(
                f"The editor exited with code {exit_code}, so nothing changed.",
                f"Try again. {EDITOR_ALTERNATIVE}",
                code="editor_failed",
            )
        return read_text_with_limit(draft_path, MAX_STATEMENT_BYTES, "statement")


def drop_task(trial: Trial, task_id: str, reason: str) -> None:
    """Permanently remove a task from the suite. Raise `InvalidInputError` if there is no such task."""
    task = get_task(trial.ledger, task_id)
    trial.ledger.append(TaskDropped(task=task.id, why=trial.blobs.put(reason)))
