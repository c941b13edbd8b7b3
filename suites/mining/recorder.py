"""Recording of mining results, and detection of failures that the protocol causes rather than the commits."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from harness.errors import InfrastructureError
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.progress import ProgressReporter
from harness.utils.text import get_last_lines
from suites.mining.candidates import CandidateCommit
from suites.tasks.rejections import (
    CONFIGURATION_REJECTION_REASONS,
    REJECTION_DESCRIPTIONS,
    CandidateProvisionallyRejected,
    CandidateRejected,
    RejectionReason,
    TaskRejectedError,
    format_step_log,
)
from suites.validation.admission import hash_mining_settings, store_rejection

MAX_FAILURES_BEFORE_FIRST_TASK = 6
"""This many configuration failures in a repository with no task indicate an error in the protocol."""
MAX_CONSECUTIVE_FAILURES = 20
"""This many configuration failures since the last task indicate commits too old for the current `setup` and `test`."""
LOG_TAIL_LINES = 30


@dataclass
class MiningResult:
    """The tasks and rejections of one mining run, in order of completion."""

    tasks: list[Task] = field(default_factory=list)
    rejections: list[CandidateRejected] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """A message for each repository that was abandoned, and on outdated statements."""


class MiningRecorder:
    """Appends tasks and rejections to the ledger, reports them as progress, and collects them in `result`.

    While a repository has no task, its rejections for `CONFIGURATION_REJECTION_REASONS` are provisional, because the
    protocol may be at fault. They become final once a task shows that the protocol works. Not thread-safe.
    """

    def __init__(self, trial: Trial, progress: ProgressReporter) -> None:
        self.result = MiningResult()
        self._trial = trial
        self._progress = progress
        self._task_keys = {(task.repository, task.commit) for task in trial.ledger.read_records(Task)}
        self._rejected_keys = _read_rejected_keys(trial)
        self._deferred_rejections: dict[str, list[CandidateRejected]] = defaultdict(list)
        self._failure_counts: Counter[str] = Counter()
        self._abandoned_repositories: set[str] = set()

    def has_task(self, candidate: CandidateCommit) -> bool:
        """Return whether `candidate` has become a task, even one that was dropped since."""
        return (candidate.repository, candidate.commit.id) in self._task_keys

    def is_rejected(self, candidate: CandidateCommit) -> bool:
        """Return whether an earlier run rejected `candidate` under the current settings."""
        return (candidate.repository, candidate.commit.id) in self._rejected_keys

    def is_abandoned(self, repository: str) -> bool:
        """Return whether too many consecutive candidates of `repository` could not be run."""
        return repository in self._abandoned_repositories

    def record_result(self, candidate: CandidateCommit, result: Task | CandidateRejected) -> bool:
        """Record the result of validating `candidate`, and return whether it added a task. A duplicate is rejected."""
        if isinstance(result, Task) and (original := self._find_original_task(result)):
            explanation = f"Task {original.id} of {original.repository} changes the same lines."
            log = format_step_log("comparing it with the suite's tasks", explanation)
            error = TaskRejectedError(RejectionReason.DUPLICATE, log)
            result = store_rejection(self._trial, result.repository, result.commit, error)

        if isinstance(result, Task):
            self._record_task(candidate, result)
            return True
        self._record_rejection(candidate, result)
        return False

    def flush_deferred_rejections(self) -> None:
        """Append the deferred rejections, or raise `InfrastructureError` if they point to an error in the protocol."""
        for repository, rejections in self._deferred_rejections.items():
            [(reason, reason_count)] = Counter(rejection.reason for rejection in rejections).most_common(1)
            candidate_count = sum(rejection.repository == repository for rejection in self.result.rejections)
            is_dominant = reason != RejectionReason.FAILS_AFTER_FIX and reason_count * 2 > candidate_count
            if is_dominant or self.is_abandoned(repository):
                example = next(rejection for rejection in rejections if rejection.reason == reason)
                raise self._build_configuration_error(example, reason_count, candidate_count)
            self._trial.ledger.append(*rejections)

    def _find_original_task(self, task: Task) -> Task | None:
        """Compare `task` with all tasks. `CandidateFinder` sees only nearby commits of one branch of one repository."""
        if not task.fingerprint:
            return None
        existing_tasks = self._trial.ledger.read_records(Task)
        return next((existing for existing in existing_tasks if existing.fingerprint == task.fingerprint), None)

    def _record_task(self, candidate: CandidateCommit, task: Task) -> None:
        deferred_rejections = self._deferred_rejections.pop(task.repository, [])
        self._trial.ledger.append(*deferred_rejections, task)
        self._task_keys.add((task.repository, task.commit))
        self._failure_counts[task.repository] = 0
        self.result.tasks.append(task)
        self._progress.advance(f"{format_candidate_label(candidate)}: task {task.id}")

    def _record_rejection(self, candidate: CandidateCommit, rejection: CandidateRejected) -> None:
        repository = candidate.repository
        self.result.rejections.append(rejection)
        self._progress.log_message(
            f"{format_candidate_label(candidate)}: rejected, {REJECTION_DESCRIPTIONS[rejection.reason]}"
        )

        if rejection.reason not in CONFIGURATION_REJECTION_REASONS:
            self._trial.ledger.append(rejection)
            return

        if any(task_repository == repository for task_repository, _ in self._task_keys):
            self._trial.ledger.append(rejection)
            max_failures = MAX_CONSECUTIVE_FAILURES
        else:
            self._trial.ledger.append(CandidateProvisionallyRejected(**rejection.model_dump()))
            self._deferred_rejections[repository].append(rejection)
            max_failures = MAX_FAILURES_BEFORE_FIRST_TASK

        self._failure_counts[repository] += 1
        if self._failure_counts[repository] >= max_failures and not self.is_abandoned(repository):
            self._abandon_repository(candidate)

    def _abandon_repository(self, last_candidate: CandidateCommit) -> None:
        commit = last_candidate.commit
        failure_count = self._failure_counts[last_candidate.repository]
        self._abandoned_repositories.add(last_candidate.repository)
        self.result.notes.append(
            f"Stopped at {format_candidate_label(last_candidate)}, of {commit.date:%Y-%m-%d}: {failure_count} "
            f"candidates in a row could not be run. `bakeoff suite show {commit.id[:10]}` has the last log."
        )

    def _build_configuration_error(
        self, example: CandidateRejected, reason_count: int, candidate_count: int
    ) -> InfrastructureError:
        log = self._trial.blobs.get_text(example.log) if example.log else ""
        step, _, output = log.partition("\n")
        return InfrastructureError(
            f"{example.repository} gave no task. For {reason_count} of {candidate_count} candidates, "
            f"{REJECTION_DESCRIPTIONS[example.reason]}. "
            f"`bakeoff suite show {example.commit[:10]}` has this log in full:\n{step}\n"
            f"{get_last_lines(output, LOG_TAIL_LINES)}",
            f"Correct `repositories.{example.repository}` in protocol.yaml, then run `bakeoff suite mine` again. "
            "Tests must import the code from /workspace, and a fork has none of the host's global packages.",
            code="no_tasks_mined",
        )


def _read_rejected_keys(trial: Trial) -> set[tuple[str, str]]:
    """Return the repository and commit of each rejection that was recorded under the current settings."""
    settings_hashes = {name: hash_mining_settings(trial.protocol, name) for name in trial.protocol.repositories}
    return {
        (rejection.repository, rejection.commit)
        for rejection in trial.ledger.read_records(CandidateRejected)
        if rejection.settings == settings_hashes.get(rejection.repository)
    }


def format_candidate_label(candidate: CandidateCommit) -> str:
    """Return the repository and the short commit id by which progress lines name `candidate`."""
    return f"{candidate.repository} {candidate.commit.id[:10]}"
