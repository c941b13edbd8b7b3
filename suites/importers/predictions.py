"""Grading of patches that were made outside bakeoff. Their attempts are stored as imported."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness.errors import InvalidInputError
from harness.git.changes import apply_patch, format_patch
from harness.protocol.model import Protocol
from harness.runner.attempt_identity import ATTEMPT_ID_LENGTH, resolve_conditions_hash
from harness.runner.egress import record_egress
from harness.runner.grading import PatchGrader
from harness.runner.parallel import run_in_parallel
from harness.runner.recording import store_grade
from harness.sandbox.backends import get_fork_capacity
from harness.storage.attempts import Attempt, AttemptCaptured, AttemptStarted, read_attempts
from harness.storage.egress import Egress
from harness.storage.reasons import GradeReason
from harness.storage.tasks import SplitName, Task, read_split, read_tasks
from harness.trial import Trial
from harness.utils.hashing import hash_bytes, hash_values
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from suites.revalidation import require_any_valid_task
from suites.tasks.import_records import read_imported_task_ids
from suites.tasks.row_readers import read_source_rows
from suites.tasks.source_rows import SourceRow

EGRESS_NOTE = "Patches made elsewhere were imported."
"""Stored, and compared with existing records to avoid duplicates, so it must not change."""


class Prediction(NamedTuple):
    """A patch for one run of one task."""

    task: Task
    agent: str
    run: int
    patch: bytes
    model: str
    """The row's `model_name_or_path`."""


@dataclass
class ParsedPredictions:
    """The contents of a predictions file."""

    matched: list[Prediction] = field(default_factory=list)
    unmatched_ids: list[str] = field(default_factory=list)
    """The ids that name no task of this trial."""


def read_predictions(trial: Trial, path: Path, agent: str | None = None, first_run: int = 1) -> ParsedPredictions:
    """Read SWE-bench predictions, under the name `agent` or else under each row's model.

    Different patches of one model for one task are successive runs from `first_run`. A repeated patch counts once.
    """
    if path.suffix.lower() in (".patch", ".diff"):
        next_step = f"Use `bakeoff grade TASK {path}`."
        raise InvalidInputError(f"{path} is a patch, and no task is named.", next_step, code="patch_as_predictions")

    tasks = read_tasks(trial.ledger)
    task_id_by_source_id = read_imported_task_ids(trial)
    result = ParsedPredictions()
    models = set()
    model_by_patch_by_key: dict[tuple[str, str], dict[bytes, str]] = defaultdict(dict)
    for row in read_source_rows(path, "predictions file"):
        source_id = row.get_identifier("instance_id")
        _require_model_patch(row)
        model = row.get_text("model_name_or_path") if agent else row.get_identifier("model_name_or_path")
        models.add(model)
        task_id = task_id_by_source_id.get(source_id, source_id)
        if task_id in tasks:
            model_by_patch_by_key[task_id, agent or model][row.get_patch("model_patch")] = model
        else:
            result.unmatched_ids.append(source_id)

    if agent and len(models) > 1:
        cause = f"{path} holds {len(models)} models, and --agent names one."
        raise InvalidInputError(cause, "Omit --agent.", code="ambiguous_prediction_agent")
    if not model_by_patch_by_key:
        raise InvalidInputError(
            f"No prediction in {path} is for a task of this trial. The first is for {result.unmatched_ids[0]!r}.",
            "Import their tasks first, with `bakeoff suite import PATH`.",
            code="no_rows_for_trial",
        )

    for (task_id, agent_name), model_by_patch in model_by_patch_by_key.items():
        for run, (patch, model) in enumerate(model_by_patch.items(), start=first_run):
            result.matched.append(Prediction(tasks[task_id], agent_name, run, patch, model))
    return result


def _require_model_patch(row: SourceRow) -> None:
    if "model_patch" in row.fields:
        return
    description = "it is missing"
    if "test_patch" in row.fields:
        description += ". This looks like a file of tasks, which `bakeoff suite import` reads"
    raise row.build_field_error("model_patch", description)


def grade_predictions(
    trial: Trial,
    predictions: list[Prediction],
    *,
    allow_exposure: bool = False,
    jobs: int | None = None,
    progress: ProgressReporter = NULL_PROGRESS,
) -> list[Attempt]:
    """Grade and record the predictions that have no outcome yet, and return an attempt for each whose task is valid.

    Their tasks are recorded as exposed. For a fresh task, raise `InvalidInputError` unless `allow_exposure` is true.
    """
    predictions = _select_valid_predictions(trial, predictions, jobs, progress)
    split_by_task = read_split(trial.ledger)
    starts = {
        prediction: _build_start_record(trial, prediction, split_by_task.get(prediction.task.id))
        for prediction in predictions
    }
    final_ids = {attempt.id for attempt in read_attempts(trial.ledger).values() if attempt.final}
    pending = [prediction for prediction, start in starts.items() if start.attempt not in final_ids]

    fresh_task_ids = {prediction.task.id for prediction in pending if starts[prediction].split == "fresh"}
    if fresh_task_ids and not allow_exposure:
        raise InvalidInputError(
            f"{len(fresh_task_ids)} of the predictions' tasks are fresh, such as {min(fresh_task_ids)}, "
            "and only gate 3 runs fresh tasks.",
            "If an agent did see them, add --anyway: that is recorded, and they no longer count as fresh.",
            code="fresh_tasks_reserved",
        )

    if pending:
        grader = PatchGrader(trial)
        grader.workspace_factory.require_working_sandbox({prediction.task.repository for prediction in pending})
        _record_egress(trial, pending)
        progress.begin("Grading", len(pending))
        job_count = jobs or get_fork_capacity(trial.protocol.sandbox, trial.ray_address)
        with run_in_parallel(partial(_grade_and_record, grader, starts), pending, job_count) as messages:
            for message in messages:
                progress.advance(message)

    attempts = read_attempts(trial.ledger)
    return [attempts[start.attempt] for start in starts.values()]


def _select_valid_predictions(
    trial: Trial, predictions: list[Prediction], jobs: int | None, progress: ProgressReporter
) -> list[Prediction]:
    """Return the predictions whose tasks are valid, each with its task's current version."""
    tasks = list(dict.fromkeys(prediction.task for prediction in predictions))
    task_by_id = {task.id: task for task in require_any_valid_task(trial, tasks, jobs, progress)}
    return [
        prediction._replace(task=task_by_id[prediction.task.id])
        for prediction in predictions
        if prediction.task.id in task_by_id
    ]


def _build_start_record(trial: Trial, prediction: Prediction, split: SplitName | None) -> AttemptStarted:
    task = prediction.task
    conditions_hash = resolve_conditions_hash(trial, task)
    key_hash = hash_values(
        "imported", task.id, prediction.agent, prediction.run, hash_bytes(prediction.patch), conditions_hash
    )
    agent = trial.protocol.agents.get(prediction.agent)
    return AttemptStarted(
        attempt=key_hash[:ATTEMPT_ID_LENGTH],
        task=task.id,
        agent=prediction.agent,
        run=prediction.run,
        configuration="imported",
        conditions=conditions_hash,
        purpose="imported",
        split=split,
        simulated=bool(agent and agent.simulated),
    )


def _grade_and_record(grader: PatchGrader, starts: dict[Prediction, AttemptStarted], prediction: Prediction) -> str:
    """Append the prediction's three attempt records in one write, and return a progress message."""
    grade = grader.grade_patch(prediction.task, prediction.patch, prediction.run, must_apply=False)
    diff = prediction.patch
    if grade.reason != GradeReason.DOES_NOT_APPLY:
        # Stored in the canonical form of an agent's diff.
        base_tree = grader.workspace_factory.get_base_tree(prediction.task)
        diff = format_patch(base_tree, apply_patch(base_tree, diff))

    blobs = grader.trial.blobs
    start = starts[prediction]
    empty_blob = blobs.put(b"")
    capture = AttemptCaptured(
        attempt=start.attempt,
        diff=blobs.put(diff),
        stdout=empty_blob,
        stderr=empty_blob,
        exit_code=None,
        stopped_by=None,
        seconds=0,
    )
    graded = store_grade(grader.trial, start.attempt, grade)
    grader.trial.ledger.append(start, capture, graded)
    return f"{prediction.task.id} {prediction.agent}: {grade.outcome}"


def _record_egress(trial: Trial, predictions: list[Prediction]) -> None:
    """Record that the author of each patch had the task's statement and snapshot."""
    task_ids_by_recipient: dict[str | None, list[str]] = defaultdict(list)
    for prediction in predictions:
        for recipient in _list_recipients(trial.protocol, prediction):
            task_ids_by_recipient[recipient].append(prediction.task.id)

    note = trial.blobs.put(EGRESS_NOTE)
    for recipient, task_ids in task_ids_by_recipient.items():
        unique_task_ids = tuple(dict.fromkeys(task_ids))
        egress = Egress(
            tasks=unique_task_ids, recipient=recipient, route="declared", parts=("statement", "snapshot"), note=note
        )
        if egress not in trial.ledger.read_records(Egress):
            record_egress(trial, egress)


def _list_recipients(protocol: Protocol, prediction: Prediction) -> Sequence[str | None]:
    """Return the recipients of the agents that the prediction's agent or model names.

    If it names none, return its agent's name and None, which counts against every challenger.
    A predictions file usually names a model, often with its provider as a prefix.
    """
    if prediction.agent in protocol.agents:
        return [protocol.get_recipient(prediction.agent)]

    model_components = re.split("/|__", prediction.model)
    prediction_names = {name.casefold() for name in (prediction.agent, prediction.model, *model_components)}
    recipients = []
    for agent_name, agent in protocol.agents.items():
        recipient = protocol.get_recipient(agent_name)
        if any(name.casefold() in prediction_names for name in (agent_name, recipient, *agent.pinned_models)):
            recipients.append(recipient)
    return recipients or [prediction.agent, None]
