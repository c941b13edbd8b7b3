"""Adding a task from a task file: validation by its oracle, then storage."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.errors import InvalidInputError
from harness.git.changes import apply_patch
from harness.oracles.answer import AnswerOracle
from harness.oracles.base import TaskContents
from harness.oracles.metric import MetricOracle
from harness.oracles.registry import create_oracle, is_timing_sensitive
from harness.oracles.timing_lock import acquire_timing_lock
from harness.protocol.yaml_loader import load_yaml_document
from harness.scoring.protection import require_protected_paths_exist
from harness.storage.tasks import SplitName, Task, TaskDropped, read_split, read_tasks
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from suites.custom_tasks.answer import append_answer_interface, validate_answer_task
from suites.custom_tasks.draft import TaskDraft, ValidatedDraft
from suites.custom_tasks.loading import load_task_draft
from suites.custom_tasks.metric import validate_metric_task
from suites.custom_tasks.task_file import TaskFile
from suites.tasks.edits import compute_edit_fingerprint, compute_file_edits, count_changed_lines
from suites.tasks.positions import update_task_positions
from suites.tasks.split import assign_new_tasks_to_splits
from suites.tasks.validity import attach_current_settings

AddTaskStatus = Literal["added", "replaced", "unchanged"]


@dataclass(frozen=True)
class AddTaskResult:
    """The task that a task file defines, and what adding it did."""

    task: Task
    status: AddTaskStatus
    split: SplitName | None
    """None if the task is not assigned to a split yet."""
    check_descriptions: list[str]
    """A sentence for each check that passed. It is empty if the task was unchanged, since no check ran."""


def add_custom_task(
    trial: Trial, path: Path, *, replace: bool = False, progress: ProgressReporter = NULL_PROGRESS
) -> AddTaskResult:
    """Validate the task that the file at `path` defines, append it to the ledger, and extend an existing split to it.

    The task id depends on the repository, base commit and statement. If the suite has that id with the same oracle,
    nothing changes; with another oracle, `replace` is required.
    Raise `InvalidInputError`, and append nothing, if the file is invalid or a check fails.
    """
    task_file = load_yaml_document(path, TaskFile, "task file")
    draft = load_task_draft(trial, task_file, path.absolute().parent)
    _require_not_dropped(trial, draft.task.id)

    existing_task = read_tasks(trial.ledger).get(draft.task.id)
    if existing_task and not replace:
        if not _has_same_oracle(trial, existing_task, draft, task_file):
            raise InvalidInputError(
                f"Task {existing_task.id} has the same statement and base, but another oracle.",
                "Add --replace to replace it, or give the new task a different statement.",
                code="task_already_exists",
            )
        return AddTaskResult(existing_task, "unchanged", read_split(trial.ledger).get(existing_task.id), [])

    with acquire_timing_lock(str(trial.state_directory), exclusive=is_timing_sensitive(draft.task)):
        validated_draft = _validate_draft(draft, task_file, trial.protocol.suite.repeats, progress)
    task = _store_task(trial, draft, task_file, validated_draft.contents)
    update_task_positions(trial, draft.workspace_factory)
    assign_new_tasks_to_splits(trial)
    return AddTaskResult(
        task=task,
        status="replaced" if existing_task else "added",
        split=read_split(trial.ledger).get(task.id),
        check_descriptions=validated_draft.check_descriptions,
    )


def _require_not_dropped(trial: Trial, task_id: str) -> None:
    if any(drop_record.task == task_id for drop_record in trial.ledger.read_records(TaskDropped)):
        raise InvalidInputError(
            f"Task {task_id} was dropped, and cannot be added again.", "Write another task.", code="task_dropped"
        )


def _has_same_oracle(trial: Trial, existing_task: Task, draft: TaskDraft, task_file: TaskFile) -> bool:
    """Return whether `existing_task` has the oracle kind, settings and hidden files of the new task."""
    if existing_task.oracle_kind != draft.task.oracle_kind:
        return False

    oracle = create_oracle(draft.workspace_factory, TaskContents.from_blobs(trial.blobs, existing_task))
    assert isinstance(oracle, MetricOracle | AnswerOracle)
    if oracle.hidden_files != draft.hidden_files:
        return False
    if isinstance(oracle, MetricOracle):
        return oracle.settings.scoring == task_file.metric
    return oracle.question == task_file.answer


def _validate_draft(
    draft: TaskDraft, task_file: TaskFile, repeat_count: int, progress: ProgressReporter
) -> ValidatedDraft:
    # An agent starts from the built base, so the base must build.
    with draft.workspace_factory.open_workspace(draft.task):
        pass

    if task_file.metric:
        require_protected_paths_exist(task_file.metric, draft.base_tree)
        return validate_metric_task(draft, task_file.metric, repeat_count, progress)

    assert task_file.answer
    reference_command = task_file.reference_command or task_file.answer.script or ""
    return validate_answer_task(draft, task_file.answer, reference_command, progress)


def _store_task(trial: Trial, draft: TaskDraft, task_file: TaskFile, contents: TaskContents) -> Task:
    """Store the task's blobs, append its record to the ledger, and return that record."""
    statement = task_file.statement
    if task_file.answer:
        statement = append_answer_interface(statement, task_file.answer)
    edits = compute_file_edits(draft.base_tree, apply_patch(draft.base_tree, contents.reference_patch))

    task = draft.task.model_copy(
        update={
            "statement": trial.blobs.put(statement + "\n"),
            "oracle": trial.blobs.put(contents.oracle_settings),
            "oracle_patch": trial.blobs.put(contents.oracle_patch),
            "solution": trial.blobs.put(contents.reference_patch),
            "files_changed": len(edits),
            "lines_changed": count_changed_lines(edits),
            "fingerprint": compute_edit_fingerprint(edits),
        }
    )
    task = attach_current_settings(trial, task)
    trial.ledger.append(task)
    return task
