"""Regrading of the stored diffs, for `verify --regrade`. No record is appended, so no outcome changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.oracles.base import Grade
from harness.runner.regrading import grade_stored_diffs, group_attempts_by_job
from harness.storage.attempts import GRADING_RULES_VERSION, Attempt, read_attempts
from harness.trial import Trial
from harness.utils.progress import ProgressReporter


@dataclass
class RegradeResult:
    """How the new grades compare with the recorded outcomes."""

    matching_count: int = 0
    mismatches: list[str] = field(default_factory=list)
    """A message for each differing outcome that was recorded under the current grading rules."""
    rule_differences: list[str] = field(default_factory=list)
    """A message for each differing outcome that was recorded under other rules, which this release cannot apply."""
    errors: list[str] = field(default_factory=list)
    """A message for each attempt that an infrastructure error kept from being graded."""
    outdated_count: int = 0
    """Attempts that were skipped because they ran under other repository settings than the protocol's current ones."""

    def record_grade(self, attempts: Sequence[Attempt], grade: Grade) -> None:
        """Compare the recorded outcome of each of `attempts` with the new `grade`."""
        for attempt in attempts:
            if grade.outcome == "error":
                self.errors.append(f"Attempt {attempt.id} could not be graded again. {grade.detail}")
            elif grade.outcome == attempt.outcome:
                self.matching_count += 1
            elif attempt.grade and attempt.grade.rules != GRADING_RULES_VERSION:
                self.rule_differences.append(
                    f"Attempt {attempt.id} is {attempt.outcome} under grading rules {attempt.grade.rules}, and "
                    f"{grade.outcome} under this release's rules {GRADING_RULES_VERSION}. {grade.detail}"
                )
            else:
                self.mismatches.append(
                    f"Attempt {attempt.id} is {attempt.outcome} in the ledger, and {grade.outcome} when graded again. "
                    f"{grade.detail}"
                )


def regrade_attempts(trial: Trial, jobs: int | None, progress: ProgressReporter) -> RegradeResult:
    """Grade the diff of every final attempt again, in up to `jobs` forks (default: the sandbox's capacity)."""
    attempts_by_job, outdated_count = group_attempts_by_job(trial, read_attempts(trial.ledger).values())
    result = RegradeResult(outdated_count=outdated_count)
    if not attempts_by_job:
        return result

    progress.begin("Different diffs to grade", len(attempts_by_job))
    with grade_stored_diffs(trial, attempts_by_job, jobs) as graded_jobs:
        for job, grade in graded_jobs:
            progress.advance(job.task.id)
            result.record_grade(attempts_by_job[job], grade)
    return result
