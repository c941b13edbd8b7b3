"""Line diffs, rename detection and text search, computed by git."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from gates.review.blinding.blinded_diff import ChangedLineRange
from harness.git.commands import run_git
from harness.git.trees import GitTree
from harness.utils.cache import create_scratch_directory

HUNK_HEADER_PATTERN = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
RENAME_STATUS_PATTERN = re.compile(rb"^R\d+\ta/a(\d+)\tb/b(\d+)$", re.MULTILINE)
CONTEXT_LINE_COUNT = 3


def find_changed_line_ranges(before: Sequence[str], after: Sequence[str]) -> list[ChangedLineRange]:
    """Return the ranges in which two lists of lines differ, in order."""
    if not before and not after:
        return []
    if not before or not after:
        return [ChangedLineRange(0, len(before), 0, len(after))]

    changed_ranges = []
    for header in HUNK_HEADER_PATTERN.finditer(_diff_lines(before, after, context_line_count=0)):
        before_start, before_end = _parse_hunk_range(header[1], header[2])
        after_start, after_end = _parse_hunk_range(header[3], header[4])
        changed_ranges.append(ChangedLineRange(before_start, before_end, after_start, after_end))
    return changed_ranges


def format_unified_hunks(before: Sequence[str], after: Sequence[str]) -> str:
    """Return the hunks of a unified diff, without git's file header, which holds object ids and modes."""
    diff = _diff_lines(before, after, CONTEXT_LINE_COUNT)
    first_header = HUNK_HEADER_PATTERN.search(diff)
    return diff[first_header.start() :].decode(errors="replace") if first_header else ""


def find_renames(deleted_files: Mapping[str, bytes], added_files: Mapping[str, bytes]) -> dict[str, str]:
    """Return the old path of each added file that git detects as a rename of a deleted file, by new path."""
    if not deleted_files or not added_files:
        return {}

    output = _run_git_diff(
        deleted_files.values(), added_files.values(), "--find-renames", "--name-status", use_distinct_names=True
    )
    old_paths = list(deleted_files)
    new_paths = list(added_files)
    index_pairs = RENAME_STATUS_PATTERN.findall(output)
    return {new_paths[int(new_index)]: old_paths[int(old_index)] for old_index, new_index in index_pairs}


def find_files_containing(tree: GitTree, text: str, *grep_options: str) -> list[str]:
    """Return the paths of the text files in `tree` that contain the fixed string `text`."""
    arguments = ["grep", "-lzIF", *grep_options, "-e", text, tree.id, "--"]
    output = run_git(tree.git_directory, *arguments, allowed_exit_codes=(0, 1))
    # Each entry has the form TREE:PATH.
    return [os.fsdecode(entry.partition(b":")[2]) for entry in output.split(b"\0") if entry]


def _parse_hunk_range(line_number: bytes, length: bytes | None) -> tuple[int, int]:
    """Convert a hunk header's one-based `line_number` and optional `length` to a zero-based, half-open range."""
    line_count = int(length or 1)
    # For an empty range, git gives the number of the preceding line.
    start = int(line_number) - 1 if line_count else int(line_number)
    return start, start + line_count


def _diff_lines(before: Sequence[str], after: Sequence[str], context_line_count: int) -> bytes:
    before_content = "".join(f"{line}\n" for line in before).encode()
    after_content = "".join(f"{line}\n" for line in after).encode()
    return _run_git_diff([before_content], [after_content], "--text", "--histogram", f"--unified={context_line_count}")


def _run_git_diff(
    before: Iterable[bytes], after: Iterable[bytes], *options: str, use_distinct_names: bool = False
) -> bytes:
    """Write two lists of file contents to the scratch directories `a` and `b`, and return git's diff of them.

    Files are named by index, so that no path chosen by an agent reaches the host's file system. `use_distinct_names`
    prefixes each name with its directory's, so that git does not pair the files that have the same index.
    """
    with create_scratch_directory() as directory:
        for side, contents in (("a", before), ("b", after)):
            (directory / side).mkdir()
            prefix = side if use_distinct_names else ""
            for index, content in enumerate(contents):
                (directory / side / f"{prefix}{index}").write_bytes(content)
        return run_git(directory, "diff", "--no-index", *options, "a", "b", cwd=directory, allowed_exit_codes=(0, 1))
