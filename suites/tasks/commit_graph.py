"""One order for all commits of a branch, merged ones included, in which every commit follows its ancestors.

The mainline keeps its own order. Any other commit is placed by its date, between the latest mainline commit that it
contains and the one that merged it. So a snapshot can contain only fixes that are earlier in this order, even if they
were backported, and later merges do not change the order.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from harness.git.commands import run_git
from harness.git.mirror import RepositoryMirror
from harness.protocol.model import Protocol
from harness.storage.tasks import HistoryPosition


class CommitGraph:
    """The commits that are reachable from `tip_commit`, a full id. Thread-safe. Use `get_commit_graph`."""

    def __init__(self, git_directory: Path, tip_commit: str) -> None:
        self._git_directory = git_directory
        self.tip_commit = tip_commit
        self.parents, timestamps = self._read_commits(tip_commit)
        """The parents of each commit that has a position."""

        self.mainline = [tip_commit]
        """The first-parent chain, root first. The depth of a commit is its index plus one."""
        while self.parents[self.mainline[-1]]:
            self.mainline.append(self.parents[self.mainline[-1]][0])
        self.mainline.reverse()
        self._mainline_timestamps = [timestamps[commit] for commit in self.mainline]

        self.merge_depths: dict[str, int] = {}
        """For each commit, the depth of the first mainline commit that contains it."""
        self._positions: dict[str, HistoryPosition] = {}
        for depth, commit in enumerate(self.mainline, start=1):
            self._positions[commit] = HistoryPosition(depth - 1)
            pending_commits = [commit]
            while pending_commits:
                ancestor = pending_commits.pop()
                if ancestor not in self.merge_depths:
                    self.merge_depths[ancestor] = depth
                    pending_commits += self.parents[ancestor]
        self._place_commits(self.parents, timestamps)

    def get_position(self, commit: str) -> HistoryPosition:
        """Return the position of `commit`, a full id, which need not be merged."""
        if commit not in self._positions:
            parents_by_commit, timestamps = self._read_commits(commit, f"^{self.tip_commit}")
            self.parents |= parents_by_commit
            self._place_commits(parents_by_commit, timestamps)
        return self._positions[commit]

    def get_position_after(self, commit: str) -> HistoryPosition:
        """Return the position of a change whose base is `commit`, and that has no commit of its own."""
        position = self.get_position(commit)
        if position.branch_order is None:
            return HistoryPosition(position.depth + 1)
        return HistoryPosition(position.depth, position.branch_order + 1)

    def is_ancestor(self, ancestor: str, commit: str) -> bool:
        """Return whether `commit` is `ancestor` or descends from it."""
        min_position = self.get_position(ancestor)
        position = self.get_position(commit)
        if position.branch_order is None:
            return self.merge_depths.get(ancestor, math.inf) <= position.depth + 1
        return ancestor in self.iter_ancestors([commit], lambda other: self._positions[other] >= min_position)

    def iter_ancestors(self, tips: Iterable[str], is_included: Callable[[str], bool]) -> Iterator[str]:
        """Yield `tips` and their ancestors, each once. The walk stops at a commit for which `is_included` is false."""
        visited_commits = set()
        pending_commits = list(tips)
        while pending_commits:
            commit = pending_commits.pop()
            if commit not in visited_commits and is_included(commit):
                visited_commits.add(commit)
                pending_commits += self.parents[commit]
                yield commit

    def iter_unmerged_ancestors(self, commit: str, depth: int) -> Iterator[str]:
        """Yield `commit` and its ancestors, except those that the mainline commit at `depth` contains."""
        return self.iter_ancestors([commit], lambda ancestor: self.merge_depths[ancestor] > depth)

    def _read_commits(self, *revisions: str) -> tuple[dict[str, list[str]], dict[str, int]]:
        """Return the parents and the committer timestamp of each commit in `revisions`, ancestors first."""
        options = ("--topo-order", "--reverse", "--parents", "--timestamp")
        output = run_git(self._git_directory, "rev-list", *options, *revisions, "--")
        parents_by_commit = {}
        timestamps = {}
        for timestamp, commit, *parents in map(str.split, output.decode().splitlines()):
            parents_by_commit[commit] = parents
            timestamps[commit] = int(timestamp)
        return parents_by_commit, timestamps

    def _place_commits(self, parents_by_commit: Mapping[str, Sequence[str]], timestamps: Mapping[str, int]) -> None:
        """Give a position to each commit that has none. `parents_by_commit` is ordered ancestors first."""
        for commit, parents in parents_by_commit.items():
            if commit in self._positions:
                continue
            lower_bounds = [self.get_position_after(parent) for parent in parents]
            min_depth = max((bound.depth for bound in lower_bounds), default=0)
            max_depth = self.merge_depths.get(commit, len(self.mainline) + 1) - 1
            depth = bisect_right(self._mainline_timestamps, timestamps[commit], min_depth, max_depth)
            branch_order = max([timestamps[commit], *(bound.branch_order or 0 for bound in lower_bounds)])
            self._positions[commit] = HistoryPosition(depth, branch_order)


def get_commit_graph(mirror: RepositoryMirror, tip_commit: str) -> CommitGraph:
    """Return the graph of `tip_commit`, a full id. The most recently used graphs are cached."""
    return _get_cached_graph(mirror.directory, tip_commit)


_get_cached_graph = lru_cache(maxsize=32)(CommitGraph)


def get_ordering_graph(protocol: Protocol, repository: str, mirror: RepositoryMirror) -> CommitGraph:
    """Return the graph that orders the tasks of `repository`. Repositories with one source use the first's `branch`."""
    source = protocol.get_repository(repository).source
    branch = next(settings.branch for settings in protocol.repositories.values() if settings.source == source)
    return get_commit_graph(mirror, mirror.resolve_commit(branch))


def compute_task_position(
    graph: CommitGraph, mirror: RepositoryMirror, base_commit: str, commit: str = ""
) -> HistoryPosition:
    """Return the position of the task on `base_commit` whose fix is `commit`, which is empty if it has none."""
    first_parent = mirror.object_reader.find_object(f"{commit}^") if commit else None
    if first_parent and first_parent[0] == base_commit:
        return graph.get_position(commit)
    return graph.get_position_after(base_commit)
