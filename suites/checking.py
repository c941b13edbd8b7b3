"""`suite check`: the check of stored tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.runner.grading import PatchGrader
from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from harness.utils.progress import ProgressReporter
from harness.workspace.factory import WorkspaceFactory
from suites.checks.checker import TaskChecker
from suites.editing.edits import update_task
from suites.strength.mutation import MutationDetails, measure_oracle_strength, read_mutation_details
from suites.tasks.findings import FindingSource, TaskCheck, read_task_check
from suites.tasks.oracle_strength import OracleChecked, list_unchecked_tasks, read_oracle_checks
from suites.tasks.sealed_ids import read_sealed_task_ids


@dataclass(frozen=True)
class CheckedTask:
    """A task's latest version, and its check."""

    task: Task
    check: TaskCheck
    is_applied: bool
    """False if the task is sealed, and the check would have changed it."""
    oracle_check: OracleChecked | None = None
    """The strength of the task's required tests, or None if it was not measured."""
    error: str | None = None
    """The infrastructure error that prevented that measurement."""


def check_tasks(
    trial: Trial,
    tasks: Sequence[Task],
    progress: ProgressReporter,
    *,
    run_tests: bool = True,
    include_undrawable: bool = False,
    jobs: int | None = None,
) -> list[CheckedTask]:
    """Check `tasks`, and record the repairs of those that are not sealed.

    If `run_tests` is true, also measure the oracle strength of those that a gate can draw, or of all of them if
    `include_undrawable` is true, in up to `jobs` forks.
    """
    checker = TaskChecker(trial, WorkspaceFactory.from_trial(trial))
    static_results = _check_statically(checker, tasks, progress)

    error_by_task = {}
    if run_tests:
        drawable_ids = {task.id for task in list_unchecked_tasks(trial)}
        measured_tasks = [item.task for item in static_results if include_undrawable or item.task.id in drawable_ids]
        failures = measure_oracle_strength(
            PatchGrader(trial, checker.workspace_factory), measured_tasks, jobs, progress
        )
        error_by_task = {failure.task_id: failure.cause for failure in failures}

    # The tests take long, so another command may have edited, dropped or sealed a task meanwhile.
    latest_tasks = read_tasks(trial.ledger)
    sealed_ids = read_sealed_task_ids(trial.ledger)
    oracle_checks = read_oracle_checks(trial.ledger, latest_tasks.values())
    results = []
    for result in static_results:
        task = latest_tasks.get(result.task.id)
        if task is None:
            continue
        oracle_check = oracle_checks.get(task.id)
        details = read_mutation_details(trial.blobs, oracle_check) if oracle_check else MutationDetails()
        check = _replace_mutation_findings(result.check, details)
        if task.id not in sealed_ids and set(check.findings) != set(result.check.findings):
            task = update_task(checker, task.id, new_findings={FindingSource.MUTATION: details.findings})
        results.append(CheckedTask(task, check, result.is_applied, oracle_check, error_by_task.get(task.id)))
    return results


def _check_statically(checker: TaskChecker, tasks: Sequence[Task], progress: ProgressReporter) -> list[CheckedTask]:
    sealed_ids = read_sealed_task_ids(checker.trial.ledger)
    results = []
    progress.begin("Checking tasks", len(tasks))
    for task in tasks:
        if task.id in sealed_ids:
            checked_task = checker.check_task(task)
            is_applied = (checked_task.statement, checked_task.oracle) == (task.statement, task.oracle)
        else:
            task = checked_task = update_task(checker, task.id)
            is_applied = True
        check = read_task_check(checker.trial.blobs, checked_task)
        assert check
        results.append(CheckedTask(task, check, is_applied))
        progress.advance()
    return results


def _replace_mutation_findings(check: TaskCheck, details: MutationDetails) -> TaskCheck:
    other_findings = [finding for finding in check.findings if finding.source != FindingSource.MUTATION]
    return check.model_copy(
        update={
            "findings": (*other_findings, *details.findings),
            "skipped_checks": (*check.skipped_checks, *details.skipped_checks),
        }
    )
