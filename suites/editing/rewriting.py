"""Rewriting of mined statements by the user's `suite.rewrite_command`."""

import json
from functools import partial

from harness.errors import InfrastructureError
from harness.runner.egress import record_egress
from harness.storage.attempts import AttemptStarted
from harness.storage.egress import Egress
from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from harness.utils.progress import ProgressReporter
from harness.utils.subprocesses import run_subprocess
from harness.workspace.factory import WorkspaceFactory
from suites.checks.checker import NewRequest, TaskChecker
from suites.editing.edits import MAX_STATEMENT_BYTES, update_task
from suites.tasks.approvals import read_reviewed_task_ids
from suites.tasks.sealed_ids import read_sealed_task_ids

REWRITE_TIMEOUT_SECONDS = 600
MAX_STDERR_CHARACTERS = 1000


def rewrite_statements(trial: Trial, workspace_factory: WorkspaceFactory, progress: ProgressReporter) -> None:
    """Pass each mined statement that was never edited, reviewed, run or sealed through `suite.rewrite_command`.

    The command receives the statement and the reference patch, which is recorded as egress before it starts.
    Raise `InfrastructureError` if it fails; the statements rewritten until then are kept.
    """
    suite = trial.protocol.suite
    if not suite.rewrite_command:
        return
    pending_tasks = _list_pending_tasks(trial)
    if not pending_tasks:
        return

    checker = TaskChecker(trial, workspace_factory)
    progress.begin("Rewriting statements", len(pending_tasks))
    for task in pending_tasks:
        request = {"statement": checker.read_request(task), "solution": trial.blobs.get_text(task.solution)}
        egress = Egress(
            tasks=(task.id,), recipient=suite.rewrite_recipient, route="rewrite", parts=("statement", "solution")
        )
        record_egress(trial, egress)

        statement = _run_rewrite_command(trial, suite.rewrite_command, task, request)
        update_task(checker, task.id, NewRequest(statement, "model"))
        progress.advance(task.id)


def _list_pending_tasks(trial: Trial) -> list[Task]:
    fixed_ids = {start_record.task for start_record in trial.ledger.read_records(AttemptStarted)}
    fixed_ids |= read_sealed_task_ids(trial.ledger) | read_reviewed_task_ids(trial.ledger)
    tasks = read_tasks(trial.ledger).values()
    return [task for task in tasks if task.statement_by == "history" and task.id not in fixed_ids]


def _run_rewrite_command(trial: Trial, command: str, task: Task, request: dict[str, str]) -> str:
    """Run the shell `command` in the trial directory with `request` as JSON on stdin, and return its stdout."""
    result = run_subprocess(
        ["/bin/sh", "-c", command],
        stdin=json.dumps(request).encode(),
        cwd=trial.directory,
        timeout=REWRITE_TIMEOUT_SECONDS,
        allowed_exit_codes=None,
        build_error=partial(_build_rewrite_error, task),
    )
    if result.returncode != 0 or not result.stdout.strip() or len(result.stdout) > MAX_STATEMENT_BYTES:
        stderr = result.stderr.decode(errors="replace").strip()[-MAX_STDERR_CHARACTERS:]
        raise _build_rewrite_error(task, f"exit code {result.returncode}, {len(result.stdout)} bytes printed. {stderr}")
    return result.stdout.decode(errors="replace")


def _build_rewrite_error(task: Task, detail: str) -> InfrastructureError:
    return InfrastructureError(
        f"The rewrite of {task.id} gave no statement: {detail}",
        "Correct `suite.rewrite_command`, then run `bakeoff suite mine` again.",
        code="rewrite_failed",
    )
