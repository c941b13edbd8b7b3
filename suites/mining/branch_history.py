"""The changes of a branch: its first-parent commits, and those of each long-lived branch that was merged into it."""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from harness.git.mirror import RepositoryMirror
from harness.storage.tasks import HistoryPosition
from suites.tasks.commit_graph import get_commit_graph
from suites.tasks.mainline import MIN_BATCH_COMMITS, CommitLogEntry, read_commit_log

MAX_MERGED_COMMITS = 100
MAX_MERGED_PULL_REQUESTS = 2
"""A merge that brings in more pull requests than this merges an integration branch, whatever its name."""

SHARED_BRANCH_REGEX = r"stable|staging|production|integration|(release|maint\w*)([/-]v?\d\S*)?|v?\d+\.[\dx]+(\.x)?"
DEFAULT_BRANCH_REGEX = r"main|master|trunk|develop|dev|next"
"""A pull request from a fork's branch with such a name is an ordinary change."""
BRANCH_SYNC_PATTERN = re.compile(
    r"(?im)\A(merge pull request .*\s+)?(merge|sync)( remote-tracking)?( from)?( branch| tag)? "
    rf"['`\"]?(origin/|upstream/)?({DEFAULT_BRANCH_REGEX}|{SHARED_BRANCH_REGEX})['`\"]?"
    r"( (into|to|of|with|back)\b|\.?\s*(\(#\d+\))?$)"
    rf"|\Amerge pull request #\d+ from [^/\s]+/({SHARED_BRANCH_REGEX})$"
)
MERGED_PULL_REQUEST_PATTERN = re.compile(
    r"\A(Merge pull request|Merged PR |Merged in )|\A.*\(#\d+\)$|^See merge request ", re.MULTILINE
)


@dataclass(frozen=True)
class BranchChange:
    """A commit on the first-parent chain of the mainline, or of a long-lived branch."""

    commit: CommitLogEntry
    position: HistoryPosition
    topic_commits: tuple[CommitLogEntry, ...] = ()
    """If it merges a topic branch, the commits that no earlier merge brought in."""
    is_branch_sync: bool = False
    """Whether it only brings in changes that are listed separately, or that belong to an unrelated project."""

    @property
    def commits(self) -> tuple[CommitLogEntry, ...]:
        """`commit`, followed by `topic_commits`."""
        return (self.commit, *self.topic_commits)

    @property
    def patch_commits(self) -> list[CommitLogEntry]:
        """The commits whose differences from their first parents are this change, or parts of it."""
        if self.is_branch_sync or not self.commit.parents:
            return []
        return [self.commit, *(commit for commit in self.topic_commits if len(commit.parents) == 1)]


class BranchHistory:
    """The changes up to `tip_commit`, which has index 0, by descending position. It is read on demand. Thread-safe.

    Each commit belongs to one change: the first that brought it into the branch.
    """

    def __init__(self, mirror: RepositoryMirror, tip_commit: str) -> None:
        self.graph = get_commit_graph(mirror, tip_commit)
        self._mirror = mirror
        self._unread_depth = len(self.graph.mainline)
        self._changes: list[BranchChange] = []
        self._pending_changes: list[BranchChange] = []
        """The changes of merged branches that precede a mainline commit that is not read yet."""
        self._change_by_commit: dict[str, BranchChange] = {}
        self._lock = threading.Lock()

    def iter_changes(self, start_index: int = 0) -> Iterator[tuple[int, BranchChange]]:
        """Yield each index and change, from `start_index` back to the root commit."""
        for index in count(start_index):
            with self._lock:
                while index >= len(self._changes) and self._unread_depth:
                    self._read_batch()
            if index >= len(self._changes):
                return
            yield index, self._changes[index]

    def find_change(self, commit_id: str) -> BranchChange | None:
        """Return the change to which the commit belongs, or None if the branch does not contain the commit."""
        if commit_id not in self.graph.merge_depths:
            return None
        with self._lock:
            while commit_id not in self._change_by_commit:
                self._read_batch()
            return self._change_by_commit[commit_id]

    def _read_batch(self) -> None:
        """Read as many mainline commits as have been read so far, so that git calls grow logarithmically."""
        graph = self.graph
        batch_size = max(MIN_BATCH_COMMITS, len(graph.mainline) - self._unread_depth)
        depths = range(max(0, self._unread_depth - batch_size) + 1, self._unread_depth + 1)
        ids_by_depth: dict[int, set[str]] = {depth: set() for depth in depths}
        for commit_id, depth in graph.merge_depths.items():
            if depth in depths:
                ids_by_depth[depth].add(commit_id)
        revisions = "".join(f"{commit_id}\n" for commit_ids in ids_by_depth.values() for commit_id in commit_ids)
        log = read_commit_log(self._mirror, "--no-walk=unsorted", "--stdin", stdin=revisions.encode())
        commit_by_id = {commit.id: commit for commit in log}

        for depth, commit_ids in ids_by_depth.items():
            for change in self._iter_new_changes(graph.mainline[depth - 1], commit_ids, commit_by_id):
                self._change_by_commit |= {commit.id: change for commit in change.commits}
                self._pending_changes.append(change)

        self._unread_depth = depths.start - 1
        changes = sorted(self._pending_changes, key=lambda change: (change.position, change.commit.id), reverse=True)
        self._changes += [change for change in changes if change.position.depth >= self._unread_depth]
        self._pending_changes = [change for change in changes if change.position.depth < self._unread_depth]

    def _iter_new_changes(
        self, mainline_commit: str, new_ids: set[str], commit_by_id: dict[str, CommitLogEntry]
    ) -> Iterator[BranchChange]:
        """Divide `new_ids`, which are `mainline_commit` and the commits that it brings in, into changes."""
        pending_items = [(mainline_commit, new_ids)]
        while pending_items:
            commit_id, commit_ids = pending_items.pop()
            commit = commit_by_id[commit_id]
            position = self.graph.get_position(commit_id)
            merged_ids = commit_ids - {commit_id}
            merged_commits = tuple(commit_by_id[merged_id] for merged_id in sorted(merged_ids))
            if not _is_branch_sync(commit, merged_commits):
                yield BranchChange(commit, position, merged_commits)
                continue

            for tip in commit.parents[1:]:
                for branch_commit in self._list_branch_commits(tip, merged_ids):
                    branch_ids = set(self.graph.iter_ancestors([branch_commit], merged_ids.__contains__))
                    merged_ids -= branch_ids
                    pending_items.append((branch_commit, branch_ids))
            unrelated_commits = tuple(merged for merged in merged_commits if merged.id in merged_ids)
            yield BranchChange(commit, position, unrelated_commits, is_branch_sync=True)

    def _list_branch_commits(self, tip: str, new_ids: set[str]) -> list[str]:
        """Return the first-parent chain of `tip` within `new_ids`, oldest first, unless it has another root commit."""
        chain = []
        commit_id = tip
        while commit_id in new_ids:
            chain.append(commit_id)
            if not self.graph.parents[commit_id]:
                return []
            commit_id = self.graph.parents[commit_id][0]
        return chain[::-1]


@dataclass(frozen=True)
class CandidateCommit:
    """A change that may become a task, with its index in `history`."""

    repository: str
    change: BranchChange
    history_index: int
    history: BranchHistory

    @property
    def commit(self) -> CommitLogEntry:
        """The commit whose difference from its first parent is the change."""
        return self.change.commit


def read_merged_commits(mirror: RepositoryMirror, commit: CommitLogEntry) -> list[CommitLogEntry]:
    """Return the last `MAX_MERGED_COMMITS` commits that a merge brought in, oldest first. Otherwise return none."""
    if len(commit.parents) < 2:
        return []
    first_parent, *merged_parents = commit.parents
    max_count_option = f"--max-count={MAX_MERGED_COMMITS}"
    return read_commit_log(mirror, "--reverse", max_count_option, *merged_parents, f"^{first_parent}")


def _is_branch_sync(commit: CommitLogEntry, merged_commits: tuple[CommitLogEntry, ...]) -> bool:
    """Return whether `commit` merges a long-lived branch. `merged_commits` are those that it is first to bring in."""
    if BRANCH_SYNC_PATTERN.search(commit.message):
        return True
    if len(commit.parents) > 1 and not merged_commits:
        return True

    # A merge of a topic branch has its second parent among `merged_commits`. One that updates a branch does not.
    merged_ids = {merged.id for merged in merged_commits}
    pull_request_count = sum(
        bool(MERGED_PULL_REQUEST_PATTERN.search(merged.message))
        or (not merged_ids.isdisjoint(merged.parents[1:]) and not BRANCH_SYNC_PATTERN.search(merged.message))
        for merged in merged_commits
    )
    return pull_request_count > MAX_MERGED_PULL_REQUESTS
