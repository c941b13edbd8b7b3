"""Parsing of `git log`, and lazy access to a branch's first-parent commits."""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count

from harness.git.mirror import RepositoryMirror

# The output is a sequence of NUL-separated fields. An empty field precedes each commit's five header fields, and
# the changed paths follow them.
LOG_OPTIONS = (
    "-z",
    "--name-only",
    "--no-renames",
    "--diff-merges=first-parent",
    "--encoding=UTF-8",
    "--format=%x00%x00%H%x00%P%x00%ct%x00%an <%ae>%x00%B",
)
MIN_BATCH_COMMITS = 500


@dataclass(frozen=True)
class CommitLogEntry:
    """One commit's metadata."""

    id: str
    parents: list[str]
    date: datetime
    """The committer date, in UTC."""
    author: str
    """`Name <email>`."""
    message: str
    changed_paths: list[str]
    """The paths that differ from the first parent."""


def read_commit_log(mirror: RepositoryMirror, *arguments: str, stdin: bytes = b"") -> list[CommitLogEntry]:
    """Return the commits that `git log arguments...` lists, in its order."""
    fields = iter(mirror.run_git("log", *LOG_OPTIONS, *arguments, "--", stdin=stdin).split(b"\0"))
    commits: list[CommitLogEntry] = []
    follows_empty_field = False
    for field in fields:
        if field and follows_empty_field:
            commits.append(_parse_commit_header(field, fields))
        elif field:
            changed_paths = commits[-1].changed_paths
            # git prints a newline between the header and the first path.
            path = field if changed_paths else field.removeprefix(b"\n")
            changed_paths.append(os.fsdecode(path))
        follows_empty_field = not field
    return commits


def _parse_commit_header(commit_id: bytes, fields: Iterator[bytes]) -> CommitLogEntry:
    """Consume the four fields that follow `commit_id`, and return an entry that has no changed paths yet."""
    parents, timestamp, author, message = (next(fields).decode(errors="replace") for _ in range(4))
    return CommitLogEntry(
        id=commit_id.decode(),
        parents=parents.split(),
        date=datetime.fromtimestamp(int(timestamp or 0), UTC),
        author=author,
        message=message.strip(),
        changed_paths=[],
    )


class Mainline:
    """The first-parent chain from `tip_commit`, which has index 0. It is read in batches on demand. Thread-safe."""

    def __init__(self, mirror: RepositoryMirror, tip_commit: str) -> None:
        self.mirror = mirror
        self.tip_commit = tip_commit
        self._commits: list[CommitLogEntry] = []
        self._first_unread_commit: str | None = tip_commit
        self._lock = threading.Lock()

    def get_commit(self, index: int) -> CommitLogEntry | None:
        """Return the commit `index` steps before the tip, or None if the chain is shorter."""
        with self._lock:
            while index >= len(self._commits) and self._first_unread_commit:
                self._read_batch(self._first_unread_commit)
            return self._commits[index] if index < len(self._commits) else None

    def iter_commits(self, start_index: int = 0) -> Iterator[tuple[int, CommitLogEntry]]:
        """Yield each index and commit, from `start_index` back to the root commit."""
        for index in count(start_index):
            commit = self.get_commit(index)
            if commit is None:
                return
            yield index, commit

    def _read_batch(self, first_commit: str) -> None:
        """Read as many commits as have been read so far, so that the number of git calls grows logarithmically."""
        batch_size = max(MIN_BATCH_COMMITS, len(self._commits))
        self._commits += read_commit_log(self.mirror, "--first-parent", f"--max-count={batch_size}", first_commit)
        parents = self._commits[-1].parents
        self._first_unread_commit = parents[0] if parents else None
