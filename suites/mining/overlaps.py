"""Detection of changes that repeat, revert or reveal each other, across all branches of a history."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

from harness.git.mirror import RepositoryMirror
from harness.git.trees import GitTree
from harness.languages.inline_tests import can_have_inline_tests, replace_inline_tests
from suites.mining.branch_history import BranchChange, BranchHistory, CandidateCommit, read_merged_commits
from suites.tasks.edits import FileLineEdit, compute_edit_fingerprint
from suites.tasks.mainline import CommitLogEntry, read_commit_log
from suites.tasks.path_roles import PathClassifier
from suites.tasks.rejections import RejectionReason

COMPARISON_WINDOW_COMMITS = 300
"""How many changes before and after a candidate are searched for a revert or a duplicate."""
BACKPORT_WINDOW = timedelta(days=365)
"""Earlier changes are searched at least this far back, since a backport can follow its original by months."""
REVERTED_COMMIT_PATTERN = re.compile(r"This reverts (?:merge )?commit ([0-9a-f]{7,64})")

type _CommitIndex = dict[frozenset[str], list[CommitLogEntry]]
"""Commits by the source paths that they change."""


class _Fingerprints(NamedTuple):
    """The fingerprint of a commit's source change, and of the change that would revert it."""

    forward: str
    inverse: str


class OverlapDetector:
    """Compares candidates with the other changes of `history`, and with `task_commits`, which already are tasks.

    Of the candidates that it accepts, none has the fix of another, and no base has the fix of a later one.
    """

    def __init__(
        self,
        mirror: RepositoryMirror,
        path_classifier: PathClassifier,
        history: BranchHistory,
        task_commits: Collection[str],
    ) -> None:
        self._mirror = mirror
        self._path_classifier = path_classifier
        self._history = history
        self._task_commits = task_commits
        self._source_paths_by_commit: dict[str, frozenset[str]] = {}
        self._fingerprints_by_commit: dict[str, _Fingerprints] = {}

    def get_source_paths(self, commit: CommitLogEntry) -> frozenset[str]:
        """Return the source files that `commit` changes."""
        if commit.id not in self._source_paths_by_commit:
            self._source_paths_by_commit[commit.id] = frozenset(
                path for path in commit.changed_paths if self._path_classifier.get_role(path) == "source"
            )
        return self._source_paths_by_commit[commit.id]

    def find_rejection_reason(self, candidate: CandidateCommit) -> RejectionReason | None:
        """Return why `candidate` cannot be a task beside the other changes, or None."""
        if reason := self._find_revert_or_duplicate(candidate) or self._find_conflict_with_task(candidate):
            return reason
        return RejectionReason.LATER_FIX_IN_BASE if self._has_later_commit_in_base(candidate) else None

    def _iter_changes_in_window(
        self, candidate: CandidateCommit, first_index: int
    ) -> Iterator[tuple[int, BranchChange]]:
        """Yield the changes from `first_index` to the oldest with which `candidate` is compared."""
        last_index = candidate.history_index + COMPARISON_WINDOW_COMMITS
        oldest_date = candidate.commit.date - BACKPORT_WINDOW
        for index, change in candidate.history.iter_changes(first_index):
            if index > last_index and change.commit.date < oldest_date:
                return
            yield index, change

    def _find_revert_or_duplicate(self, candidate: CandidateCommit) -> RejectionReason | None:
        """Compare `candidate` with the changes around it, newest first. Of several copies, the earliest is kept."""
        candidate_ids = [commit.id for commit in candidate.change.commits]
        own_commits = self._index_commits(candidate.change.patch_commits)
        first_index = max(0, candidate.history_index - COMPARISON_WINDOW_COMMITS)

        for index, other in self._iter_changes_in_window(candidate, first_index):
            if index == candidate.history_index or not other.patch_commits:
                continue

            is_other_later = index < candidate.history_index
            if is_other_later and _is_revert_of_any(other.commit, candidate_ids):
                return RejectionReason.REVERTED
            if self._is_inverse(candidate.commit, other.commit):
                return RejectionReason.REVERTED if is_other_later else RejectionReason.REVERT
            for copy in () if is_other_later else other.patch_commits:
                for commit in self._iter_copies(copy, own_commits):
                    # A topic commit whose copy is in the base adds nothing to the merge.
                    if commit is candidate.commit or not self._is_in_base(copy, candidate.change):
                        return RejectionReason.DUPLICATE
        return None

    def _has_later_commit_in_base(self, candidate: CandidateCommit) -> bool:
        """Return whether the base has a source commit of a later change, as of a topic branch that was merged twice."""
        history = candidate.history
        position = candidate.change.position
        # Whatever the mainline had merged by `position` belongs to earlier changes.
        for commit_id in history.graph.iter_unmerged_ancestors(candidate.commit.parents[0], position.depth):
            change = history.find_change(commit_id)
            if change and change.position >= position:
                commit = next((commit for commit in change.patch_commits if commit.id == commit_id), None)
                if commit and self.get_source_paths(commit):
                    return True
        return False

    def _find_conflict_with_task(self, candidate: CandidateCommit) -> RejectionReason | None:
        """Compare `candidate` with each task: the earlier of the two must not contain a part of the later one's fix.

        The other checks do not suffice for a task that was mined from another state of the branch, or with `--commit`.
        """
        if not self._task_changes:
            return None
        graph = self._history.graph
        own_change = BranchChange(
            candidate.commit, graph.get_position(candidate.commit.id), candidate.change.topic_commits
        )
        changes = [*self._task_changes, *(change for _, change in self._iter_changes_in_window(candidate, 0))]
        known_commits = self._index_commits(commit for change in changes for commit in change.patch_commits)

        def list_fix_commits(change: BranchChange) -> list[CommitLogEntry]:
            copies = [copy for commit in change.patch_commits for copy in self._iter_copies(commit, known_commits)]
            return [copy for copy in copies if not self._is_in_base(copy, change)]

        own_fix_commits = list_fix_commits(own_change)
        for task in self._task_changes:
            if task.commit.id == candidate.commit.id:
                continue
            if task.position <= own_change.position and any(
                graph.is_ancestor(commit.id, task.commit.id) for commit in own_fix_commits
            ):
                return RejectionReason.DUPLICATE
            if task.position < own_change.position:
                continue
            contained_commits = [
                commit for commit in list_fix_commits(task) if graph.is_ancestor(commit.id, candidate.commit.id)
            ]
            if contained_commits:
                is_own_fix = not all(self._is_in_base(commit, own_change) for commit in contained_commits)
                return RejectionReason.DUPLICATE if is_own_fix else RejectionReason.LATER_FIX_IN_BASE
        return None

    @cached_property
    def _task_changes(self) -> list[BranchChange]:
        """The change of each of `task_commits` that this repository has."""
        changes = []
        for commit_id in self._task_commits:
            if not commit_id or not self._mirror.object_reader.find_object(f"{commit_id}^"):
                continue
            position = self._history.graph.get_position(commit_id)
            change = self._history.find_change(commit_id)
            if not change or change.is_branch_sync or position.branch_order is not None:
                [commit] = read_commit_log(self._mirror, "--max-count=1", commit_id)
                change = BranchChange(commit, position, tuple(read_merged_commits(self._mirror, commit)))
            changes.append(change)
        return changes

    def _index_commits(self, commits: Iterable[CommitLogEntry]) -> _CommitIndex:
        index = defaultdict(list)
        for commit in commits:
            if paths := self.get_source_paths(commit):
                index[paths].append(commit)
        return index

    def _iter_copies(self, commit: CommitLogEntry, index: _CommitIndex) -> Iterator[CommitLogEntry]:
        """Yield the commits of `index` that make the same source change as `commit`, which may be one of them."""
        for other in index.get(self.get_source_paths(commit), ()):
            if other.id == commit.id:
                yield other
                continue
            fingerprint = self._get_fingerprints(commit).forward
            if fingerprint and fingerprint == self._get_fingerprints(other).forward:
                yield other

    def _is_inverse(self, commit: CommitLogEntry, other: CommitLogEntry) -> bool:
        if self.get_source_paths(other) != self.get_source_paths(commit):
            return False
        fingerprint = self._get_fingerprints(commit).forward
        return bool(fingerprint) and fingerprint == self._get_fingerprints(other).inverse

    def _is_in_base(self, commit: CommitLogEntry, change: BranchChange) -> bool:
        return self._history.graph.is_ancestor(commit.id, change.commit.parents[0])

    def _get_fingerprints(self, commit: CommitLogEntry) -> _Fingerprints:
        if commit.id not in self._fingerprints_by_commit:
            parent_tree = self._mirror.get_raw_tree(commit.parents[0])
            commit_tree = self._mirror.get_raw_tree(commit.id)
            edits = [
                FileLineEdit.from_contents(path, _read_code(parent_tree, path), _read_code(commit_tree, path))
                for path in self.get_source_paths(commit)
            ]
            self._fingerprints_by_commit[commit.id] = _Fingerprints(
                forward=compute_edit_fingerprint(edits),
                inverse=compute_edit_fingerprint(edit.to_inverse() for edit in edits),
            )
        return self._fingerprints_by_commit[commit.id]


def _read_code(tree: GitTree, path: str) -> bytes | None:
    """Return the file's contents without its inline tests, or None if there is no file."""
    source = tree.read_bytes(path)
    return replace_inline_tests(source, b"") if source and can_have_inline_tests(path) else source


def _is_revert_of_any(commit: CommitLogEntry, commit_ids: Sequence[str]) -> bool:
    """Return whether the message of `commit` says that it reverts one of `commit_ids`."""
    reverted_prefixes = tuple(REVERTED_COMMIT_PATTERN.findall(commit.message))
    return any(commit_id.startswith(reverted_prefixes) for commit_id in commit_ids)
