"""The behavioural hunks of a reference patch, and the patch without each one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from io import BytesIO

from harness.git.changes import FileChanges
from harness.git.trees import SYMLINK_MODE, GitFile, GitTree
from harness.languages.base import iter_descendants
from harness.languages.normalization import normalize_source
from harness.languages.syntax import is_function
from harness.utils.path_patterns import compile_path_patterns
from suites.checks.changed_files import ChangedFile

MAX_GAP_LINES = 6
"""As in `git diff`, edits that are separated by at most this many lines form one hunk."""
NON_BEHAVIOURAL_PATTERNS = (
    "*.pyi",
    "*.d.ts",
    "README*",
    "docs/",
    "/example/",
    "/examples/",
    "/benches/",
    "/benchmarks/",
)


@dataclass(frozen=True)
class FileEdit:
    """One text file before and after the reference patch. None means that it does not exist."""

    path: str
    base_file: GitFile | None
    file: GitFile | None

    @cached_property
    def base_lines(self) -> list[bytes]:
        """The lines before the patch, with their line endings."""
        return BytesIO(self.base_file.data).readlines() if self.base_file else []

    @cached_property
    def lines(self) -> list[bytes]:
        """The lines after the patch, with their line endings."""
        return BytesIO(self.file.data).readlines() if self.file else []

    @cached_property
    def tokens(self) -> list[str]:
        """The normalized source after the patch."""
        return normalize_source(self.path, b"".join(self.lines))


@dataclass(frozen=True)
class Hunk:
    """The replacement of the zero-based `base_rows` of a file by `rows`."""

    edit: FileEdit
    base_rows: range
    rows: range

    @property
    def line_count(self) -> int:
        """The number of lines before and after the replacement."""
        return len(self.base_rows) + len(self.rows)

    def describe_location(self) -> str:
        """Return the file and the lines, which are numbered from 1 as after the patch unless they were removed."""
        rows = self.rows or self.base_rows
        numbers = f"line {rows.stop}" if len(rows) == 1 else f"lines {rows.start + 1} to {rows.stop}"
        action = "change" if self.rows else "removal"
        return f"the {action} of {numbers} of {self.edit.path}"

    def build_undone_source(self) -> bytes:
        """Return the file with every other hunk applied."""
        lines = self.edit.lines
        restored_lines = self.edit.base_lines[self.base_rows.start : self.base_rows.stop]
        return b"".join([*lines[: self.rows.start], *restored_lines, *lines[self.rows.stop :]])

    def undo_in_changes(self, changes: FileChanges) -> FileChanges:
        """Return `changes`, which are those of the entire reference patch, without this hunk."""
        edit = self.edit
        source = self.build_undone_source()
        if edit.file is None or source == b"".join(edit.base_lines):
            return {path: file for path, file in changes.items() if path != edit.path}
        return changes | {edit.path: edit.file._replace(data=source)}


def list_text_edits(base_tree: GitTree, changes: FileChanges) -> list[FileEdit]:
    """Return the edits in `changes`, except those of binary files, symlinks, type stubs and examples."""
    non_behavioural_spec = compile_path_patterns(NON_BEHAVIOURAL_PATTERNS)
    edits = []
    for path, file in changes.items():
        base_file = base_tree.read_file(path)
        is_text = all(item.mode != SYMLINK_MODE and b"\0" not in item.data for item in (base_file, file) if item)
        if is_text and not non_behavioural_spec.match_file(path):
            edits.append(FileEdit(path, base_file, file))
    return edits


def list_behavioural_hunks(edits: Sequence[FileEdit]) -> list[Hunk]:
    """Return the hunks that change the normalized source, except the removal of lines that were moved elsewhere."""
    added_lines: Counter[bytes] = Counter()
    hunks = [hunk for edit in edits for hunk in iter_hunks(edit)]
    for hunk in hunks:
        added_lines.update(hunk.edit.lines[row].strip() for row in hunk.rows)

    behavioural_hunks = []
    for hunk in hunks:
        removed_lines = Counter(filter(None, (hunk.edit.base_lines[row].strip() for row in hunk.base_rows)))
        is_move = not hunk.rows and removed_lines <= added_lines
        if not is_move and normalize_source(hunk.edit.path, hunk.build_undone_source()) != hunk.edit.tokens:
            behavioural_hunks.append(hunk)
    return behavioural_hunks


def iter_hunks(edit: FileEdit) -> Iterator[Hunk]:
    """Yield the hunks of `edit` in order. Edits on both sides of a function's start or end are separate hunks."""
    boundary_rows = _list_function_boundary_rows(edit)
    hunk = None
    for operation, base_start, base_stop, start, stop in SequenceMatcher(
        None, edit.base_lines, edit.lines
    ).get_opcodes():
        if operation == "equal":
            continue
        if hunk:
            is_near = start - hunk.rows.stop <= MAX_GAP_LINES
            if is_near and boundary_rows.isdisjoint(range(hunk.rows.stop, start + 1)):
                hunk = Hunk(edit, range(hunk.base_rows.start, base_stop), range(hunk.rows.start, stop))
                continue
            yield hunk
        hunk = Hunk(edit, range(base_start, base_stop), range(start, stop))
    if hunk:
        yield hunk


def _list_function_boundary_rows(edit: FileEdit) -> set[int]:
    """Return the first row of each function after the patch, and the row that follows its last one."""
    root = ChangedFile(edit.path, None, b"".join(edit.lines)).root
    functions = filter(is_function, iter_descendants(root)) if root else ()
    return {row for node in functions for row in (node.start_point.row, node.end_point.row + 1)}
