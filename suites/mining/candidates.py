"""Selection of the commits that are worth validating. It runs no tests, so rejecting a commit here is cheap."""

from collections.abc import Callable, Collection, Iterator, Sequence

from harness.errors import InvalidInputError
from harness.git.mirror import RepositoryMirror
from harness.protocol.repository import Repository
from harness.storage.tasks import Task
from harness.trial import Trial
from suites.mining.branch_history import BranchHistory, CandidateCommit, read_merged_commits
from suites.mining.inline_changes import collect_changed_roles
from suites.mining.overlaps import REVERTED_COMMIT_PATTERN, OverlapDetector
from suites.tasks.mainline import CommitLogEntry, Mainline
from suites.tasks.path_roles import PathClassifier, PathRole
from suites.tasks.rejections import RejectionReason
from suites.tasks.split import FreshWindow

__all__ = ["CandidateCommit", "CandidateFinder", "create_candidate_finders", "resolve_candidates"]

MAX_SOURCE_FILES = 200
MAX_MISDATED_CHANGES = 100
"""The search for the changes of a window ends at this many that are dated before it."""


class CandidateFinder:
    """Lists and screens the candidates of one repository. `task_commits` are the commits that already are tasks."""

    def __init__(
        self, repository_name: str, repository: Repository, mirror: RepositoryMirror, task_commits: Collection[str] = ()
    ) -> None:
        self.repository_name = repository_name
        self.mirror = mirror
        self.path_classifier = PathClassifier(repository)
        self._mainline = Mainline(mirror, mirror.resolve_commit(repository.branch))
        self._history = BranchHistory(mirror, self._mainline.tip_commit)
        self._roles_by_commit: dict[str, set[PathRole]] = {}
        self._overlaps = OverlapDetector(mirror, self.path_classifier, self._history, task_commits)

    def __iter__(self) -> Iterator[CandidateCommit]:
        """Yield the changes that modify both source and tests, newest first."""
        return (change for change in self.iter_all_changes() if not self.find_missing_change_reason(change.commit))

    def iter_all_changes(self) -> Iterator[CandidateCommit]:
        """Yield every change of the mainline and of the long-lived branches that it merged, newest first."""
        for index, change in self._history.iter_changes():
            yield CandidateCommit(self.repository_name, change, index, self._history)

    def iter_changes_in_window(self, window: FreshWindow) -> Iterator[CandidateCommit]:
        """Yield the items of `iter_all_changes` that are dated inside `window`."""
        older_count = 0
        for candidate in self.iter_all_changes():
            commit_date = candidate.commit.date.date()
            if window.fresh_from <= commit_date <= window.as_of:
                yield candidate
            older_count += commit_date < window.fresh_from
            if older_count > MAX_MISDATED_CHANGES:
                return

    def get_candidate(self, commit_id: str) -> CandidateCommit:
        """Return any commit, given by its full id, as a candidate. One of a topic branch gets its own history."""
        change = self._history.find_change(commit_id)
        history = self._history if change and change.commit.id == commit_id else BranchHistory(self.mirror, commit_id)
        return next(
            CandidateCommit(self.repository_name, change, index, history)
            for index, change in history.iter_changes()
            if change.commit.id == commit_id
        )

    def get_first_parent_chain(self, commit_id: str) -> tuple[Mainline, int]:
        """Return a first-parent chain that includes the commit, and its index in that chain."""
        graph = self._history.graph
        depth = graph.merge_depths.get(commit_id)
        if depth and graph.mainline[depth - 1] == commit_id:
            return self._mainline, len(graph.mainline) - depth
        return Mainline(self.mirror, commit_id), 0

    def list_merged_commits(self, commit: CommitLogEntry) -> list[CommitLogEntry]:
        """Return the result of `read_merged_commits` for this repository."""
        return read_merged_commits(self.mirror, commit)

    def find_missing_change_reason(self, commit: CommitLogEntry) -> RejectionReason | None:
        """Return why `commit` is not a candidate, or None if it changes both source and tests."""
        if not commit.parents:
            return RejectionReason.NO_PARENT
        if commit.id not in self._roles_by_commit:
            self._roles_by_commit[commit.id] = self._collect_changed_roles(commit)
        if "source" not in self._roles_by_commit[commit.id]:
            return RejectionReason.NO_SOURCE_CHANGE
        if "test" not in self._roles_by_commit[commit.id]:
            return RejectionReason.NO_TEST_CHANGE
        return None

    def find_metadata_rejection_reason(self, candidate: CandidateCommit) -> RejectionReason | None:
        """Return a reason to reject `candidate` that its message and changed paths show, without running git."""
        commit = candidate.commit
        if candidate.change.is_branch_sync:
            return RejectionReason.BRANCH_SYNC
        if REVERTED_COMMIT_PATTERN.search(commit.message) or commit.message.startswith('Revert "'):
            return RejectionReason.REVERT
        if len(self._overlaps.get_source_paths(commit)) > MAX_SOURCE_FILES:
            return RejectionReason.TOO_LARGE
        return None

    def find_screening_reason(self, candidate: CandidateCommit) -> RejectionReason | None:
        """Return why any change cannot be a task, without comparing it with other changes, or None."""
        return self.find_metadata_rejection_reason(candidate) or self.find_missing_change_reason(candidate.commit)

    def find_rejection_reason(self, candidate: CandidateCommit) -> RejectionReason | None:
        """Return a reason to reject `candidate` that the history shows, or None if it should be validated."""
        return self.find_missing_change_reason(candidate.commit) or self.find_history_rejection_reason(candidate)

    def find_history_rejection_reason(self, candidate: CandidateCommit) -> RejectionReason | None:
        """Like `find_rejection_reason`, but accept a candidate that changes no test."""
        if reason := self.find_metadata_rejection_reason(candidate):
            return reason

        own_ids = {commit.id for commit in candidate.change.commits}
        if any(merged.id not in own_ids for merged in self.list_merged_commits(candidate.commit)):
            return RejectionReason.BRANCH_SYNC
        return self._overlaps.find_rejection_reason(candidate)

    def _collect_changed_roles(self, commit: CommitLogEntry) -> set[PathRole]:
        """Return the roles of the code that `commit` changes. A source file's inline tests have the role `test`."""
        inline_paths = set(filter(self.path_classifier.may_have_inline_tests, commit.changed_paths))
        roles = {self.path_classifier.get_role(path) for path in commit.changed_paths if path not in inline_paths}
        if not inline_paths or roles >= {"source", "test"}:
            return roles

        parent_tree = self.mirror.get_raw_tree(commit.parents[0])
        commit_tree = self.mirror.get_raw_tree(commit.id)
        for path in sorted(inline_paths):
            roles |= collect_changed_roles(parent_tree, commit_tree, path)
            if roles >= {"source", "test"}:
                break
        return roles


def create_candidate_finders(trial: Trial, get_mirror: Callable[[str], RepositoryMirror]) -> dict[str, CandidateFinder]:
    """Return a finder for each repository of `trial`, by name. `get_mirror` takes that name."""
    task_commits = {task.commit for task in trial.ledger.read_records(Task)}
    repositories = trial.protocol.repositories
    return {
        name: CandidateFinder(name, settings, get_mirror(name), task_commits) for name, settings in repositories.items()
    }


def resolve_candidates(finders: Collection[CandidateFinder], revisions: Sequence[str]) -> list[CandidateCommit]:
    """Return a candidate for each distinct commit that `revisions` name, from the first finder that has it.

    Raise `InvalidInputError` if none has it.
    """
    candidates_by_id: dict[str, CandidateCommit] = {}
    for revision in revisions:
        for finder in finders:
            if commit_id := finder.mirror.find_commit(revision):
                candidates_by_id.setdefault(commit_id, finder.get_candidate(commit_id))
                break
        else:
            raise InvalidInputError(
                f"No repository of this trial has a commit {revision!r}.",
                "Check it with `git show`.",
                code="commit_not_found",
            )
    return list(candidates_by_id.values())
