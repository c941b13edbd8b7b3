"""Validation of stored tasks under changed settings. Call it before a task is run, graded, exported or sealed.

A baseline is the part of validation that mining defers, so it is made here too, and its failure leaves a task out.
"""

from collections.abc import Sequence

from harness.errors import InvalidInputError
from harness.oracles.base import TaskContents
from harness.oracles.registry import is_timing_sensitive
from harness.oracles.timing_lock import acquire_timing_lock
from harness.runner.baselines import BaselineError, BaselineStore
from harness.runner.grading import INFRASTRUCTURE_ERROR_TYPES
from harness.runner.parallel import run_in_parallel
from harness.sandbox.backends import get_fork_capacity
from harness.storage.baselines import BaselineRecorded, find_version_baseline
from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from harness.utils.activity import track_activity
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from harness.workspace.environments import PreparationError
from harness.workspace.factory import WorkspaceFactory
from suites.custom_tasks.draft import DraftRejectedError
from suites.custom_tasks.revalidation import revalidate_custom_task
from suites.tasks.rejections import TaskRejectedError
from suites.tasks.validity import (
    TaskValidityIndex,
    attach_current_settings,
    derive_task_version,
    describe_invalid_reason,
)
from suites.validation.admission import (
    REJECTION_REASON_BY_STEP,
    convert_baseline_error,
    embed_baseline,
    revalidate_test_task,
)
from suites.validation.logs import format_preparation_log


def select_valid_tasks(
    trial: Trial, tasks: Sequence[Task], jobs: int | None = None, progress: ProgressReporter = NULL_PROGRESS
) -> list[Task]:
    """Validate the stale ones of `tasks`, and return the current versions of those that are valid, in order."""
    current_tasks = _update_tasks(trial, tasks, jobs, progress)
    if invalid_tasks := [task for task in current_tasks if task.invalid_reason]:
        progress.log_message(
            f"Left out, as not valid under the current settings: {len(invalid_tasks)} of {len(tasks)} tasks. "
            f"See `bakeoff suite show {invalid_tasks[0].id}`."
        )
    return [task for task in current_tasks if not task.invalid_reason]


def select_runnable_tasks(
    trial: Trial, tasks: Sequence[Task], jobs: int | None = None, progress: ProgressReporter = NULL_PROGRESS
) -> list[Task]:
    """Like `select_valid_tasks`, but also make the missing baselines. Call it before agents start on `tasks`.

    A task whose entire suite gives no results is left out. After any other failure it stays, without a baseline, so
    that its attempts end in an `error` before an agent starts, and can be retried.
    """
    valid_tasks = select_valid_tasks(trial, tasks, jobs, progress)
    missing_tasks = [
        task for task in valid_tasks if task.defers_baseline and not find_version_baseline(trial.ledger, task)
    ]
    if not missing_tasks:
        return valid_tasks
    _record_baselines(trial, missing_tasks, jobs, progress)
    return select_valid_tasks(trial, valid_tasks, jobs, progress)


def require_any_runnable_task(
    trial: Trial, tasks: Sequence[Task], jobs: int | None = None, progress: ProgressReporter = NULL_PROGRESS
) -> list[Task]:
    """Like `select_runnable_tasks`, but raise `InvalidInputError` if there are `tasks` and none is valid."""
    return select_runnable_tasks(trial, tasks, jobs, progress) or require_valid_tasks(trial, tasks, jobs, progress)


def select_first_runnable_tasks(
    trial: Trial, tasks: Sequence[Task], count: int, jobs: int | None, progress: ProgressReporter
) -> list[Task]:
    """Return up to `count` tasks as `select_runnable_tasks` does, without validating the later ones."""
    valid_tasks: list[Task] = []
    start_index = 0
    while len(valid_tasks) < count and start_index < len(tasks):
        end_index = start_index + count - len(valid_tasks)
        valid_tasks += select_runnable_tasks(trial, tasks[start_index:end_index], jobs, progress)
        start_index = end_index
    return valid_tasks


def require_valid_tasks(
    trial: Trial, tasks: Sequence[Task], jobs: int | None = None, progress: ProgressReporter = NULL_PROGRESS
) -> list[Task]:
    """Like `select_valid_tasks`, but raise `InvalidInputError` if one of `tasks` is not valid."""
    current_tasks = _update_tasks(trial, tasks, jobs, progress)
    for task in current_tasks:
        if task.invalid_reason:
            raise _build_invalid_task_error(task)
    return current_tasks


def require_any_valid_task(
    trial: Trial, tasks: Sequence[Task], jobs: int | None = None, progress: ProgressReporter = NULL_PROGRESS
) -> list[Task]:
    """Like `select_valid_tasks`, but raise `InvalidInputError` if there are `tasks` and none is valid."""
    return select_valid_tasks(trial, tasks, jobs, progress) or require_valid_tasks(trial, tasks, jobs, progress)


def retry_invalid_tasks(trial: Trial, jobs: int | None, progress: ProgressReporter) -> None:
    """Validate the tasks that are left out again, since the cause, such as a network failure, may have passed."""
    index = TaskValidityIndex(trial)
    invalid_tasks = []
    for task in read_tasks(trial.ledger).values():
        if task.invalid_reason and task.repository in trial.protocol.repositories:
            current_version = index.find_current_version(task)
            if current_version is None or current_version.invalid_reason:
                invalid_tasks.append(task)
    _validate_tasks(trial, index, invalid_tasks, jobs, progress, with_baselines=True)


def _build_invalid_task_error(task: Task) -> InvalidInputError:
    return InvalidInputError(
        f"Task {task.id} is not valid under the current settings: {describe_invalid_reason(task)}.",
        f"See `bakeoff suite show {task.id}`. Correct `repositories.{task.repository}` in protocol.yaml; "
        "or, if the cause was temporary, run `bakeoff suite mine`.",
        code="task_invalid",
    )


def _update_tasks(trial: Trial, tasks: Sequence[Task], jobs: int | None, progress: ProgressReporter) -> list[Task]:
    """Record a version for the current settings of each of `tasks` whose latest one is not, and return them all."""
    task_ids = [task.id for task in tasks]
    latest_tasks = read_tasks(trial.ledger)
    index = TaskValidityIndex(trial)
    stale_tasks = []
    for task_id in task_ids:
        task = latest_tasks.get(task_id)
        if task is None:
            continue
        current_version = index.find_current_version(task)
        if current_version is None:
            stale_tasks.append(task)
        elif current_version != task:
            _append_version(trial, task, current_version)
    _validate_tasks(trial, index, stale_tasks, jobs, progress)
    _update_baselines(trial, task_ids, jobs, progress)

    latest_tasks = read_tasks(trial.ledger)
    current_tasks = [latest_tasks[task_id] for task_id in task_ids if task_id in latest_tasks]
    index = TaskValidityIndex(trial)
    if any(index.find_current_version(task) != task for task in current_tasks):
        raise InvalidInputError(
            "Another command changed a task while it was validated.",
            "Run this command again.",
            code="task_changed_concurrently",
        )
    return current_tasks


def _update_baselines(trial: Trial, task_ids: Sequence[str], jobs: int | None, progress: ProgressReporter) -> None:
    """Make each baseline again that predates a setting, such as a sandbox limit, which no conditions hash covers.

    If its results differ, they are embedded in a new version of the task. So attempts with equal conditions are always
    graded by equal tests, and a seal detects the change.
    """
    store = BaselineStore(trial, WorkspaceFactory.from_trial(trial))
    ids_with_baseline = {record.task for record in trial.ledger.read_records(BaselineRecorded)}.intersection(task_ids)

    def list_outdated_tasks() -> list[Task]:
        tasks = [task for task in read_tasks(trial.ledger).values() if task.id in ids_with_baseline]
        return [task for task in tasks if _has_outdated_baseline(trial, store, task)]

    outdated_tasks = list_outdated_tasks()
    if not outdated_tasks:
        return
    missing_tasks = [task for task in outdated_tasks if not find_version_baseline(trial.ledger, task)]
    _record_baselines(trial, missing_tasks, jobs, progress, raises_errors=True)
    for task in list_outdated_tasks():
        if record := find_version_baseline(trial.ledger, task):
            _append_version(trial, task, embed_baseline(trial, task, record.read_results(trial.blobs)))


def _has_outdated_baseline(trial: Trial, store: BaselineStore, task: Task) -> bool:
    """Return whether grading would use a baseline that the settings which validated `task` have not confirmed."""
    if task.invalid_reason or task.repository not in trial.protocol.repositories:
        return False
    grading_record = store.find_grading_baseline(task)
    if grading_record is None:
        return False
    version_record = find_version_baseline(trial.ledger, task)
    return version_record is None or version_record.results != grading_record.results


def _record_baselines(
    trial: Trial, tasks: Sequence[Task], jobs: int | None, progress: ProgressReporter, *, raises_errors: bool = False
) -> None:
    """Make the baselines of `tasks` in parallel, and leave out each task whose entire suite gives no results.

    Any other failure is raised if `raises_errors` is true, and is otherwise only reported as progress.
    """
    if not tasks:
        return
    workspace_factory = WorkspaceFactory.from_trial(trial)
    workspace_factory.require_working_sandbox({task.repository for task in tasks})
    store = BaselineStore(trial, workspace_factory)

    def record_baseline(task: Task) -> str:
        try:
            with track_activity(task.id, "preparing its fork"), acquire_timing_lock(str(trial.state_directory)):
                store.record_baseline(task)
        except (BaselineError, *INFRASTRUCTURE_ERROR_TYPES) as error:
            if isinstance(error, BaselineError) and not error.selection and not error.test_run.was_killed:
                invalid_task = _mark_baseline_failure(trial, task, error)
                _append_version(trial, task, invalid_task)
                return f"{task.id}: left out, {describe_invalid_reason(invalid_task)}"
            if raises_errors:
                raise
            return f"{task.id}: no baseline. {error.cause.splitlines()[0]}"
        return task.id

    progress.begin("Running the entire suite under each reference patch", len(tasks))
    job_count = jobs or get_fork_capacity(trial.protocol.sandbox, trial.ray_address)
    with run_in_parallel(record_baseline, tasks, job_count) as progress_lines:
        for line in progress_lines:
            progress.advance(line)


def _mark_baseline_failure(trial: Trial, task: Task, error: BaselineError) -> Task:
    rejection = convert_baseline_error(trial.protocol.get_repository(task.repository), error)
    return _mark_invalid(trial, task, rejection.reason.value, rejection.log)


def _mark_invalid(trial: Trial, task: Task, reason: str, log: str) -> Task:
    return task.model_copy(update={"invalid_reason": reason, "invalid_log": trial.blobs.put(log) if log else None})


def _validate_tasks(
    trial: Trial,
    index: TaskValidityIndex,
    tasks: Sequence[Task],
    jobs: int | None,
    progress: ProgressReporter,
    *,
    with_baselines: bool = False,
) -> None:
    """Validate `tasks` in parallel. Each result is appended at once, so that an interrupted command resumes.

    If `with_baselines` is true, a task is valid only if its baseline can be made too.
    """
    if not tasks:
        return
    workspace_factory = WorkspaceFactory.from_trial(trial)
    workspace_factory.require_working_sandbox({task.repository for task in tasks})

    def validate_task(task: Task) -> tuple[Task, Task]:
        with (
            track_activity(task.id, "validating it"),
            acquire_timing_lock(str(trial.state_directory), exclusive=is_timing_sensitive(task)),
        ):
            return task, _validate_task(trial, workspace_factory, index.get_admitted_version(task), with_baselines)

    progress.begin("Validating tasks under the current settings", len(tasks))
    job_count = jobs or get_fork_capacity(trial.protocol.sandbox, trial.ray_address)
    with run_in_parallel(validate_task, tasks, job_count) as results:
        for task, validated in results:
            _append_version(trial, task, attach_current_settings(trial, validated))
            summary = f"left out, {describe_invalid_reason(validated)}" if validated.invalid_reason else "valid"
            progress.advance(f"{task.id}: {summary}")


def _validate_task(trial: Trial, workspace_factory: WorkspaceFactory, task: Task, with_baseline: bool) -> Task:
    """Return `task` with the oracle that validation gives, or with the reason why it gives none."""
    contents = TaskContents.from_blobs(trial.blobs, task)
    revalidate_task = revalidate_test_task if task.oracle_kind == "tests" else revalidate_custom_task
    try:
        validated = attach_current_settings(trial, revalidate_task(trial, workspace_factory, contents))
        if with_baseline and validated.defers_baseline and not find_version_baseline(trial.ledger, validated):
            BaselineStore(trial, workspace_factory).record_baseline(validated)
        return validated
    except TaskRejectedError as error:
        return _mark_invalid(trial, task, error.reason.value, error.log)
    except BaselineError as error:
        return _mark_baseline_failure(trial, task, error)
    except PreparationError as error:
        log = format_preparation_log(trial.protocol.get_repository(task.repository), task, error)
        return _mark_invalid(trial, task, REJECTION_REASON_BY_STEP[error.step].value, log)
    except DraftRejectedError as error:
        return _mark_invalid(trial, task, error.code, error.cause)


def _append_version(trial: Trial, previous: Task, validated: Task) -> None:
    """Append `validated` with the task's latest statement, unless the task was dropped or replaced since `previous`."""
    with trial.ledger.acquire_write_lock():
        latest = read_tasks(trial.ledger).get(previous.id)
        if latest is None or derive_task_version(latest, previous) != derive_task_version(latest, latest):
            return
        version = derive_task_version(latest, validated)
        if version != latest:
            trial.ledger.append(version)
