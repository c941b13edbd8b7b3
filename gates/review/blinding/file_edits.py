"""The blinding steps that work on entire files: folding, rename detection and formatting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from gates.review.blinding.blinded_diff import FileStatus, FoldReason
from gates.review.blinding.file_filter import MAX_DISPLAYED_FILE_BYTES, FileFilter
from gates.review.blinding.git_diff import find_renames
from harness.git.changes import FileChanges
from harness.git.trees import SYMLINK_MODE, GitFile, GitTree

MAX_DISPLAYED_DIFF_BYTES = 8_000_000
MAX_DISPLAYED_DIFF_FILES = 500

FileContentsByPath = Mapping[str, bytes]
FormatFunction = Callable[[FileContentsByPath], FileContentsByPath]
"""Runs the repository's formatter. A file that it cannot format is omitted from the result."""


@dataclass(frozen=True)
class FileEdit:
    """One file's content before and after a change, or None where it does not exist. File modes are ignored."""

    path: str
    before: bytes | None
    after: bytes | None
    renamed_from: str | None = None
    fold_reason: FoldReason | None = None
    is_displayable: bool = True
    """False if reviewers get only the file's path, and none of its lines."""

    @property
    def size(self) -> int:
        """The size of the larger version, in bytes."""
        return max(len(self.before or b""), len(self.after or b""))

    @property
    def status(self) -> FileStatus:
        """The kind of change."""
        if self.before is None:
            return "added"
        if self.after is None:
            return "deleted"
        return "renamed" if self.renamed_from else "modified"


def list_file_edits(base_tree: GitTree, changes: FileChanges) -> list[FileEdit]:
    """Return an edit, relative to `base_tree`, for each file in `changes`."""
    return [
        FileEdit(path, before=_get_display_content(base_tree.read_file(path)), after=_get_display_content(file))
        for path, file in changes.items()
    ]


def _get_display_content(file: GitFile | None) -> bytes | None:
    """Return the file's content, or for a symbolic link a line that names its target."""
    if file is None:
        return None
    if file.mode == SYMLINK_MODE:
        return b"(a symbolic link to %s)\n" % file.data
    return file.data


def apply_folding(edits: Sequence[FileEdit], file_filter: FileFilter) -> list[FileEdit]:
    """Return the edits with `fold_reason` and `is_displayable` set.

    When a diff exceeds the display limits, folded files lose their lines first, then new files, largest first.
    """
    classified_edits = [
        replace(edit, fold_reason=file_filter.get_fold_reason(edit.path, edit.before or b"", edit.after or b""))
        for edit in edits
    ]
    classified_edits.sort(key=lambda edit: (bool(edit.fold_reason), edit.before is None, edit.size, edit.path))

    limited_edits = []
    remaining_bytes = MAX_DISPLAYED_DIFF_BYTES
    for index, edit in enumerate(classified_edits):
        size_limit = min(remaining_bytes, MAX_DISPLAYED_FILE_BYTES)
        if edit.fold_reason != FoldReason.BINARY and edit.size <= size_limit and index < MAX_DISPLAYED_DIFF_FILES:
            remaining_bytes -= edit.size
            limited_edits.append(edit)
        else:
            fold_reason = edit.fold_reason or FoldReason.TOO_LARGE
            limited_edits.append(replace(edit, fold_reason=fold_reason, is_displayable=False))
    return limited_edits


def merge_renames(edits: Sequence[FileEdit]) -> list[FileEdit]:
    """Replace each deletion and addition of similar content with one rename. Folded files are not considered."""
    unfolded_edits = [edit for edit in edits if not edit.fold_reason]
    deleted_files = {edit.path: edit.before for edit in unfolded_edits if edit.before and edit.after is None}
    added_files = {edit.path: edit.after for edit in unfolded_edits if edit.after and edit.before is None}
    old_path_by_new_path = find_renames(deleted_files, added_files)

    merged_edits = []
    for edit in edits:
        if edit.path in old_path_by_new_path:
            old_path = old_path_by_new_path[edit.path]
            merged_edits.append(replace(edit, before=deleted_files[old_path], renamed_from=old_path))
        elif edit.path not in old_path_by_new_path.values():
            merged_edits.append(edit)
    return merged_edits


def apply_formatter(edits: Sequence[FileEdit], format_files: FormatFunction) -> list[FileEdit]:
    """Format both versions of each unfolded file. If either version cannot be formatted, the edit is unchanged.

    The base version is formatted too, so that the formatter's changes to it are not attributed to the agent.
    """
    formatted_after = format_files({edit.path: edit.after for edit in edits if edit.after and not edit.fold_reason})
    formatted_before = format_files(
        {edit.path: edit.before for edit in edits if edit.before and edit.path in formatted_after}
    )

    formatted_edits = []
    for edit in edits:
        if edit.path in formatted_after and (edit.path in formatted_before or not edit.before):
            before = formatted_before.get(edit.path, edit.before)
            formatted_edits.append(replace(edit, before=before, after=formatted_after[edit.path]))
        else:
            formatted_edits.append(edit)
    return formatted_edits
