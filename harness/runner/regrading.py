"""Grading of stored diffs under the current rules, so that no comparison mixes two versions. No agent is run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from harness.oracles.base import Grade
from harness.runner.attempt_identity import resolve_conditions_hash
from harness.runner.grading import PatchGrader, apply_termination_reason
from harness.runner.parallel import run_in_parallel
from harness.runner.recording import store_grade
from harness.sandbox.backends import get_fork_capacity
from harness.storage.attempts import GRADING_RULES_VERSION, Attempt, AttemptGraded, find_common_rules, read_attempts
from harness.storage.reasons import INFRASTRUCTURE_TERMINATIONS
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS, ProgressReporter


class RegradeJob(NamedTuple):
    """The inputs of one grading. Attempts with equal inputs are graded once."""

    task: Task
    diff_blob_id: str
    run: int


def unify_grading_rules(
    trial: Trial, attempts: Sequence[Attempt], jobs: int | None = None, progress: ProgressReporter = NULL_PROGRESS
) -> list[Attempt]:
    """If `attempts` mix grading rules, supersede their outdated grades. Return their current state, in order.

    An attempt keeps its outdated grade if grading ends in an error, or if it ran under other repository settings.
    """
    if find_common_rules(attempts) is not None:
        return list(attempts)

    outdated_attempts = [attempt for attempt in attempts if attempt.has_outdated_grade]
    attempts_by_job, skipped_count = group_attempts_by_job(trial, outdated_attempts)
    if skipped_count:
        progress.log_message(
            f"Attempts that cannot be graded again, since they ran under other repository settings: {skipped_count}. "
            "Run their tasks again, or restore those settings."
        )

    progress.begin("Grading stored diffs under the current rules", len(attempts_by_job))
    with grade_stored_diffs(trial, attempts_by_job, jobs) as graded_jobs:
        for job, grade in graded_jobs:
            if grade.outcome == "error":
                progress.advance(f"{job.task.id}: error, {grade.reason}. {grade.detail}")
                continue
            for attempt in attempts_by_job[job]:
                _supersede_grade(trial, attempt, grade)
            progress.advance(job.task.id)  # The gates hide outcomes until the comparison is complete.

    current_attempts = read_attempts(trial.ledger)
    return [current_attempts[attempt.id] for attempt in attempts]


def group_attempts_by_job(trial: Trial, attempts: Iterable[Attempt]) -> tuple[dict[RegradeJob, list[Attempt]], int]:
    """Return the final `attempts` by job, and the number of those whose conditions match no version of their task."""
    task_versions = {
        (task.id, resolve_conditions_hash(trial, task)): task
        for task in trial.ledger.read_records(Task)
        if task.repository in trial.protocol.repositories
    }
    attempts_by_job: dict[RegradeJob, list[Attempt]] = defaultdict(list)
    skipped_count = 0
    for attempt in attempts:
        if not (attempt.final and attempt.capture):
            continue
        task = task_versions.get((attempt.start.task, attempt.start.conditions))
        if task is None:
            skipped_count += 1
            continue
        # The test oracle ignores the run number. Other oracles select their data by it.
        run = 1 if task.oracle_kind == "tests" else attempt.start.run
        attempts_by_job[RegradeJob(task, attempt.capture.diff, run)].append(attempt)
    return attempts_by_job, skipped_count


@contextmanager
def grade_stored_diffs(
    trial: Trial, regrade_jobs: Iterable[RegradeJob], jobs: int | None
) -> Iterator[Iterator[tuple[RegradeJob, Grade]]]:
    """Yield an iterator over each of `regrade_jobs` with its grade, in up to `jobs` forks.

    No stored grade is reused, and no grade is recorded.
    """
    grader = PatchGrader(trial, regrade=True)

    def grade_job(job: RegradeJob) -> tuple[RegradeJob, Grade]:
        # An imported prediction is stored even if it does not apply.
        return job, grader.grade_patch(job.task, trial.blobs.get(job.diff_blob_id), job.run, must_apply=False)

    worker_count = jobs or get_fork_capacity(trial.protocol.sandbox, trial.ray_address)
    with run_in_parallel(grade_job, regrade_jobs, worker_count) as graded_jobs:
        yield graded_jobs


def _supersede_grade(trial: Trial, attempt: Attempt, grade: Grade) -> None:
    """Append `grade` for `attempt`, unless a concurrent command has superseded its grade."""
    # The try has already counted, so an infrastructure termination must not turn its new grade into an error.
    if attempt.capture and attempt.capture.stopped_by not in INFRASTRUCTURE_TERMINATIONS:
        grade = apply_termination_reason(grade, attempt.capture)

    record = store_grade(trial, attempt.id, grade)
    with trial.ledger.acquire_write_lock():
        is_superseded = any(
            existing.attempt == attempt.id and existing.outcome != "error" and existing.rules >= GRADING_RULES_VERSION
            for existing in trial.ledger.read_records(AttemptGraded)
        )
        if not is_superseded:
            trial.ledger.append(record)
