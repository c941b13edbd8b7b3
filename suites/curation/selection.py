"""Which tasks the curator leaves alone."""

from collections.abc import Sequence
from enum import StrEnum, auto

from harness.storage.attempts import AttemptStarted
from harness.storage.curation import TaskCurated
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.hashing import hash_values
from suites.tasks.approvals import read_reviewed_task_ids
from suites.tasks.findings import read_task_check
from suites.tasks.sealed_ids import read_sealed_task_ids


class SkipReason(StrEnum):
    """Why a task is not curated. The values are printed by `suite curate --json`."""

    SEALED = auto()
    PERSON_WRITTEN = auto()
    AUTHOR_REVIEWED = auto()
    NO_TESTS = auto()
    INVALID = auto()
    ALREADY_CURATED = auto()
    ATTEMPTED = auto()
    """A new statement would set the task's attempts aside."""


def find_skip_reasons(
    trial: Trial, tasks: Sequence[Task], configuration: str, *, include_attempted: bool
) -> dict[str, SkipReason]:
    """Return, by id, why the curator with the hash `configuration` leaves some of `tasks` alone."""
    sealed_ids = read_sealed_task_ids(trial.ledger)
    reviewed_ids = read_reviewed_task_ids(trial.ledger)
    attempted_ids = {start.task for start in trial.ledger.read_records(AttemptStarted)}
    curation_by_task = {curation.task: curation for curation in trial.ledger.read_records(TaskCurated)}

    reasons = {}
    for task in tasks:
        if task.id in sealed_ids:
            reasons[task.id] = SkipReason.SEALED
        elif task.statement_by == "person":
            reasons[task.id] = SkipReason.PERSON_WRITTEN
        elif task.id in reviewed_ids:
            reasons[task.id] = SkipReason.AUTHOR_REVIEWED
        elif task.oracle_kind != "tests":
            reasons[task.id] = SkipReason.NO_TESTS
        elif task.invalid_reason:
            reasons[task.id] = SkipReason.INVALID
        elif curation_by_task.get(task.id) == build_curation_record(trial, task, configuration):
            reasons[task.id] = SkipReason.ALREADY_CURATED
        elif task.id in attempted_ids and not include_attempted:
            reasons[task.id] = SkipReason.ATTEMPTED
    return reasons


def build_curation_record(trial: Trial, task: Task, configuration: str) -> TaskCurated:
    """Return the record which states that the curator with the hash `configuration` produced `task`."""
    check = read_task_check(trial.blobs, task)
    request = check.request if check else None
    result = hash_values(request, task.statement_by, task.validated_oracle or task.oracle, task.oracle_patch)
    return TaskCurated(task=task.id, configuration=configuration, result=result)
