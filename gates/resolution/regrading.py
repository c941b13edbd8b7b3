"""Completion of the comparisons that an earlier release began under other grading rules."""

from collections.abc import Sequence

from gates.resolution.comparisons import compute_trial_comparisons
from harness.runner.regrading import unify_grading_rules
from harness.storage.attempts import Attempt, read_attempts
from harness.trial import Trial
from harness.utils.progress import ProgressReporter


def regrade_mixed_comparisons(
    trial: Trial, attempts: Sequence[Attempt], jobs: int | None, progress: ProgressReporter
) -> list[Attempt]:
    """Bring `attempts`, and each comparison that counts one of them, under one version of the grading rules.

    Return the current state of `attempts`, in order.
    """
    unify_grading_rules(trial, attempts, jobs, progress)

    attempt_by_id = read_attempts(trial.ledger)
    if any(attempt.has_outdated_grade for attempt in attempt_by_id.values()):
        requested_ids = {attempt.id for attempt in attempts}
        for comparison in compute_trial_comparisons(trial.ledger):
            # Diffs among `attempts` that could not be graded were already tried above.
            is_partly_requested = 0 < len(requested_ids.intersection(comparison.attempts)) < len(comparison.attempts)
            if is_partly_requested and "regrading" in comparison.waiting_for:
                counted_attempts = [attempt_by_id[attempt_id] for attempt_id in comparison.attempts]
                unify_grading_rules(trial, counted_attempts, jobs, progress)
                attempt_by_id = read_attempts(trial.ledger)
    return [attempt_by_id[attempt.id] for attempt in attempts]
