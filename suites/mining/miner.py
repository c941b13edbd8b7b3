"""The mining loop. It validates candidates newest first: the whole fresh window, then a quota of older ones."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from harness.runner.parallel import run_in_parallel
from harness.sandbox.backends import get_fork_capacity
from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from harness.utils.activity import track_activity
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from harness.workspace.factory import WorkspaceFactory
from suites.editing.rewriting import rewrite_statements
from suites.mining.candidates import CandidateCommit, create_candidate_finders, resolve_candidates
from suites.mining.proposals import build_candidate_proposal
from suites.mining.recorder import MiningRecorder, MiningResult, format_candidate_label
from suites.mining.refresh import StatementRefresher
from suites.tasks.positions import update_task_positions
from suites.tasks.rejections import CandidateRejected, TaskRejectedError
from suites.tasks.split import assign_new_tasks_to_splits, compute_fresh_window
from suites.validation.admission import admit_proposal, store_rejection


def mine_tasks(
    trial: Trial,
    *,
    limit: int | None = None,
    commits: Sequence[str] = (),
    jobs: int | None = None,
    progress: ProgressReporter = NULL_PROGRESS,
) -> MiningResult:
    """Validate the candidates that earlier runs did not, and append the tasks and rejections to the ledger.

    Stop at `limit` tasks, including those of earlier runs; by default, at `suite.older_tasks` tasks before the fresh
    window. If `commits` are given, validate only those, even if they were rejected before. New tasks join an existing
    split, and are passed to `suite.rewrite_command`. Outdated statements of tasks without attempts are composed again.

    Raise `InvalidInputError` for an unknown commit, and `InfrastructureError` if a repository's settings gave no task.
    """
    miner = _Miner(trial, progress)
    candidates = resolve_candidates(miner.finders.values(), commits) if commits else miner.iter_candidates()
    miner.workspace_factory.require_working_sandbox(trial.protocol.repositories)
    update_task_positions(trial, miner.workspace_factory)

    progress.begin("Mining", len(commits) or miner.estimate_new_task_count(limit))
    quota = _TaskQuota(max_count=None) if commits and not limit else miner.create_quota(limit)
    job_count = jobs or get_fork_capacity(trial.protocol.sandbox, trial.ray_address)
    miner.validate_candidates(candidates, quota, job_count, retry_rejected=bool(commits))

    assign_new_tasks_to_splits(trial)
    miner.refresh_statements(progress)
    rewrite_statements(trial, miner.workspace_factory, progress)
    miner.recorder.flush_deferred_rejections()
    return miner.recorder.result


@dataclass
class _TaskQuota:
    """An upper limit on the number of tasks. A candidate holds a slot while it is validated, and a task keeps it."""

    max_count: int | None
    exempt_from: date | None = None
    """Candidates from this day or later need no slot."""
    reserved_count: int = 0

    def try_reserve_slot(self, candidate: CandidateCommit) -> bool:
        """Reserve a slot if `candidate` needs one. Return False if none is free."""
        if self._is_exempt(candidate):
            return True
        if self.max_count is not None and self.reserved_count >= self.max_count:
            return False
        self.reserved_count += 1
        return True

    def release_slot(self, candidate: CandidateCommit) -> None:
        """Undo a successful `try_reserve_slot(candidate)`."""
        if not self._is_exempt(candidate):
            self.reserved_count -= 1

    def _is_exempt(self, candidate: CandidateCommit) -> bool:
        return self.exempt_from is not None and candidate.commit.date.date() >= self.exempt_from


class _CandidateQueue:
    """Candidates in order, of which each is handed out once it has a slot in `quota`."""

    def __init__(self, candidates: Iterable[CandidateCommit], quota: _TaskQuota) -> None:
        self._candidates = iter(candidates)
        self._quota = quota
        self._next_candidate = next(self._candidates, None)

    def iter_reserved_candidates(self) -> Iterator[CandidateCommit]:
        """Yield candidates until one finds no free slot. A later call resumes with that candidate."""
        while self._next_candidate and self._quota.try_reserve_slot(self._next_candidate):
            candidate = self._next_candidate
            self._next_candidate = next(self._candidates, None)
            yield candidate


class _Miner:
    """The state of one call to `mine_tasks`."""

    def __init__(self, trial: Trial, progress: ProgressReporter) -> None:
        self.workspace_factory = WorkspaceFactory.from_trial(trial)
        self._trial = trial
        repositories = trial.protocol.repositories
        self._refresher = StatementRefresher(trial, self.workspace_factory)
        self._trackers = {name: self._refresher.get_tracker(name) for name in repositories}
        self.finders = create_candidate_finders(trial, self.workspace_factory.get_mirror)
        self._window = compute_fresh_window(trial.protocol, trial.ledger)
        self.recorder = MiningRecorder(trial, progress)

    def iter_candidates(self) -> Iterator[CandidateCommit]:
        """Yield the candidates of all repositories up to the end of the fresh window, newest first."""
        for candidate in heapq.merge(*self.finders.values(), key=lambda item: item.commit.date, reverse=True):
            if candidate.commit.date.date() <= self._window.as_of:
                yield candidate

    def create_quota(self, limit: int | None) -> _TaskQuota:
        """Return a quota of `limit` tasks or, by default, of `suite.older_tasks` tasks before the fresh window."""
        if limit:
            return _TaskQuota(limit)
        return _TaskQuota(self._trial.protocol.suite.older_tasks, exempt_from=self._window.fresh_from)

    def estimate_new_task_count(self, limit: int | None) -> int:
        """Return how many tasks this run would add if it rejected no candidate."""
        candidates = (candidate for candidate in self.iter_candidates() if not self.recorder.is_rejected(candidate))
        queue = _CandidateQueue(candidates, self.create_quota(limit))
        return sum(not self.recorder.has_task(candidate) for candidate in queue.iter_reserved_candidates())

    def validate_candidates(
        self, candidates: Iterable[CandidateCommit], quota: _TaskQuota, job_count: int, *, retry_rejected: bool
    ) -> None:
        """Validate and record `candidates`, `job_count` at a time, until they run out or `quota` is full of tasks."""
        queue = _CandidateQueue(candidates, quota)

        # A rejection frees a slot, possibly after the queue has stopped. So repeat until a pass has nothing to do.
        has_progressed = True
        while has_progressed:
            has_progressed = False
            pending_candidates = self._iter_pending_candidates(queue, quota, retry_rejected)
            with run_in_parallel(self._validate_candidate, pending_candidates, job_count) as results:
                for candidate, result in results:
                    has_progressed = True
                    is_task = self.recorder.record_result(candidate, result)
                    if not is_task:
                        quota.release_slot(candidate)

    def refresh_statements(self, progress: ProgressReporter) -> None:
        """Compose the outdated statements of earlier runs again, and add notes on them to the result."""
        self._refresher.cache_requests(self.recorder.result.tasks)
        new_ids = {task.id for task in self.recorder.result.tasks}
        earlier_tasks = [task for task in read_tasks(self._trial.ledger).values() if task.id not in new_ids]
        result = self._refresher.refresh_tasks(earlier_tasks, progress, include_used=False)
        self.recorder.result.notes += result.format_notes()

    def _iter_pending_candidates(
        self, queue: _CandidateQueue, quota: _TaskQuota, retry_rejected: bool
    ) -> Iterator[CandidateCommit]:
        """Yield the queue's candidates that need validation. One that is already a task keeps its slot."""
        for candidate in queue.iter_reserved_candidates():
            if self.recorder.has_task(candidate):
                continue
            is_ruled_out = self.recorder.is_rejected(candidate) or self.recorder.is_abandoned(candidate.repository)
            if is_ruled_out and not retry_rejected:
                quota.release_slot(candidate)
            else:
                yield candidate

    def _validate_candidate(self, candidate: CandidateCommit) -> tuple[CandidateCommit, Task | CandidateRejected]:
        """Return `candidate` with its record, which is not yet in the ledger. It runs on a worker thread."""
        with track_activity(format_candidate_label(candidate), "reading its history"):
            return candidate, self._admit_candidate(candidate)

    def _admit_candidate(self, candidate: CandidateCommit) -> Task | CandidateRejected:
        finder = self.finders[candidate.repository]
        reason = finder.find_rejection_reason(candidate)
        if reason:
            error = TaskRejectedError(reason)
            return store_rejection(self._trial, candidate.repository, candidate.commit.id, error)

        proposal = build_candidate_proposal(self._trial, finder, candidate, self._trackers[candidate.repository])
        return admit_proposal(self._trial, self.workspace_factory, proposal)
