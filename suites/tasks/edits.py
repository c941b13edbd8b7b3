"""The lines that a change adds and removes, ignoring their order and indentation."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from harness.git.changes import FileChanges
from harness.git.trees import GitTree
from harness.utils.hashing import hash_values


@dataclass(frozen=True)
class FileLineEdit:
    """The non-blank lines, stripped, that a change adds to and removes from one file. A moved line is in neither."""

    path: str
    added_lines: list[str]
    removed_lines: list[str]
    new_content: bytes = b""

    @classmethod
    def from_contents(cls, path: str, old_content: bytes | None, new_content: bytes | None) -> Self:
        """Compare two versions of a file. None means that it does not exist. A binary file has no lines."""
        old_line_counts = _count_lines(old_content)
        new_line_counts = _count_lines(new_content)
        added_lines = list((new_line_counts - old_line_counts).elements())
        removed_lines = list((old_line_counts - new_line_counts).elements())
        return cls(path, added_lines, removed_lines, new_content or b"")

    def to_inverse(self) -> FileLineEdit:
        """Return the edit that reverts this one. Its `new_content` is empty."""
        return FileLineEdit(self.path, self.removed_lines, self.added_lines)


def compute_file_edits(base_tree: GitTree, changes: FileChanges) -> list[FileLineEdit]:
    """Return an edit, relative to `base_tree`, for each file in `changes`."""
    return [
        FileLineEdit.from_contents(path, base_tree.read_bytes(path), file.data if file else None)
        for path, file in changes.items()
    ]


def count_changed_lines(edits: Iterable[FileLineEdit]) -> int:
    """Return the total number of added and removed lines."""
    return sum(len(edit.added_lines) + len(edit.removed_lines) for edit in edits)


def compute_edit_fingerprint(edits: Iterable[FileLineEdit]) -> str:
    """Return a hash that identifies a change, or "" if it only moves lines or changes only binary files."""
    # The hash is stored in `Task.fingerprint`, so its input must not change.
    normalized_edits = sorted(
        (edit.path, sorted(edit.added_lines), sorted(edit.removed_lines))
        for edit in edits
        if edit.added_lines or edit.removed_lines
    )
    return hash_values(normalized_edits) if normalized_edits else ""


def _count_lines(content: bytes | None) -> Counter[str]:
    """Return how often each stripped, non-blank line occurs. Absent or binary content has none."""
    if content is None or b"\0" in content:
        return Counter()
    stripped_lines = map(str.strip, content.decode(errors="replace").splitlines())
    return Counter(line for line in stripped_lines if line)
