"""Capture of an agent's changes from its fork's files. Its `.git` is never read, and no symlink is followed."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from harness.git.attributes import convert_to_blobs
from harness.git.changes import FileChanges, read_file_from_disk
from harness.git.trees import DIRECTORY_MODE, GitTree, join_tree_path, list_parent_directories
from harness.sandbox.overlay_layers import is_opaque_directory
from harness.utils.filesystem import restore_owner_permissions
from harness.utils.path_patterns import GitIgnoreFile

MAX_CAPTURE_BYTES = 128 * 1024**2
MAX_CAPTURE_FILES = 50_000
MAX_CAPTURE_PATH_LENGTH = 1024
TOOL_CACHE_DIRECTORIES = {
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".tox",
    ".venv",
    "node_modules",
}


class IgnoredPathMatcher:
    """Identifies the new paths that a diff omits: tool caches, and what the .gitignore files of `base_tree` ignore."""

    def __init__(self, base_tree: GitTree) -> None:
        self.base_tree = base_tree
        self._read_ignore_file = cache(self._parse_ignore_file)
        self._is_ignored_directly = cache(self._match_ignore_files)

    def __call__(self, path: str) -> bool:
        """Return whether the file `path`, or any of its parent directories, is ignored."""
        return any(map(self.is_ignored_directory, list_parent_directories(path))) or self.is_ignored_file(path)

    def is_ignored_directory(self, path: str) -> bool:
        """Return whether `path` is an untracked directory whose content is ignored."""
        if self.base_tree.find_entry(path):
            return False
        if os.path.basename(path) in TOOL_CACHE_DIRECTORIES:
            return True
        return self._is_ignored_by_git(path, is_directory=True) and not self._has_tracked_ignored_sibling(path)

    def is_ignored_file(self, path: str) -> bool:
        """Return whether `path` is an untracked file that the .gitignore files ignore."""
        if self.base_tree.has_file(path):
            return False
        return self._is_ignored_by_git(path) and not self._has_tracked_ignored_sibling(path)

    def _is_ignored_by_git(self, path: str, is_directory: bool = False) -> bool:
        if any(self._is_ignored_directly(parent, True) for parent in list_parent_directories(path)):
            return True
        return self._is_ignored_directly(path, is_directory)

    def _match_ignore_files(self, path: str, is_directory: bool) -> bool:
        """Return whether a rule ignores `path` itself. The innermost .gitignore with a matching rule decides."""
        prefixes = ["", *(f"{parent}/" for parent in list_parent_directories(path))]
        for prefix in reversed(prefixes):
            is_ignored = self._read_ignore_file(prefix).match_path(path.removeprefix(prefix), is_directory)
            if is_ignored is not None:
                return is_ignored
        return False

    def _parse_ignore_file(self, prefix: str) -> GitIgnoreFile:
        return GitIgnoreFile(self.base_tree.read_text(f"{prefix}.gitignore"))

    def _has_tracked_ignored_sibling(self, path: str) -> bool:
        """Return whether the same directory tracks an ignored file with the same extension.

        A team that commits such files despite its own .gitignore would commit this one too.
        """
        _, extension = os.path.splitext(path)
        if not extension:
            return False

        directory = os.path.dirname(path)
        return any(
            name.endswith(extension) and self._is_ignored_by_git(join_tree_path(directory, name))
            for name in self.base_tree.list_directory(directory)
        )


@dataclass(frozen=True)
class CaptureResult:
    """The changes that were captured, sorted by path, and the files that were too many or too large to capture."""

    changes: FileChanges
    omitted_paths: list[str]


def capture_layer_changes(
    upper_directory: Path,
    is_full_copy: bool,
    base_tree: GitTree,
    prepared_layers: Sequence[Path],
    deleted_paths: Sequence[str] = (),
) -> CaptureResult:
    """Return the changes in `upper_directory` relative to `base_tree`, as `git add` stores them, without ignored files.

    `is_full_copy` means that `upper_directory` is a complete tree and not an overlay's upper layer. `prepared_layers`
    have the outputs of `setup` and `build`, which are not the agent's changes. `deleted_paths` are deletions for which
    `upper_directory` has no whiteout. Unreadable files are made readable.
    """
    collect_changes = partial(
        _collect_changes, upper_directory, is_full_copy, base_tree, prepared_layers, deleted_paths
    )
    try:
        capture = collect_changes()
    except PermissionError:
        restore_owner_permissions(upper_directory)
        capture = collect_changes()

    stored_files = convert_to_blobs(base_tree, capture.changes)
    changes = {
        path: file
        for path, file in stored_files.items()
        if file is capture.changes[path] or file != base_tree.read_file(path)
    }
    return CaptureResult(changes, capture.omitted_paths)


def _collect_changes(
    upper_directory: Path,
    is_full_copy: bool,
    base_tree: GitTree,
    prepared_layers: Sequence[Path],
    deleted_paths: Sequence[str],
) -> CaptureResult:
    """Return the files that differ from their blobs, with the content that they have on disk."""
    size_by_path: dict[str, int | None] = dict.fromkeys(filter(base_tree.has_file, deleted_paths))
    size_by_path.update(_iter_candidate_paths(upper_directory, "", is_full_copy, IgnoredPathMatcher(base_tree)))

    def get_priority(path: str) -> tuple[bool, int, str]:
        """Order tracked files first and then small ones, so that the limits omit large new files."""
        return not base_tree.has_file(path), size_by_path[path] or 0, path

    changes: FileChanges = {}
    omitted_paths = []
    remaining_bytes = MAX_CAPTURE_BYTES
    for path in sorted(size_by_path, key=get_priority):
        size = size_by_path[path]
        base_file = base_tree.read_file(path)
        prepared_paths = [layer / path for layer in prepared_layers if os.path.lexists(layer / path)]
        if base_file is None and prepared_paths:
            continue
        if size is not None and (size > remaining_bytes or len(changes) >= MAX_CAPTURE_FILES):
            omitted_paths.append(path)
            continue

        file = None if size is None else read_file_from_disk(upper_directory / path)
        if file == base_file:
            continue
        if prepared_paths and file == read_file_from_disk(prepared_paths[-1]):
            continue
        changes[path] = file
        remaining_bytes -= size or 0
    return CaptureResult(dict(sorted(changes.items())), omitted_paths)


def _iter_candidate_paths(
    upper_directory: Path, directory: str, hides_lower_layers: bool, ignore_matcher: IgnoredPathMatcher
) -> Iterator[tuple[str, int | None]]:
    """Yield each file under `directory` that may have changed, with its size, or with None if it was deleted.

    If `hides_lower_layers` is true, a tracked file that is absent from `upper_directory` was deleted.
    """
    base_tree = ignore_matcher.base_tree
    tracked_entries = base_tree.list_directory(directory)
    upper_entries = {
        entry.name: entry for entry in os.scandir(upper_directory / directory) if entry.name.lower() != ".git"
    }
    names = set(upper_entries)
    if hides_lower_layers:
        names.update(tracked_entries)

    for name in names:
        path = join_tree_path(directory, name)
        if len(path) > MAX_CAPTURE_PATH_LENGTH:
            continue
        entry = upper_entries.get(name)
        is_directory = entry is not None and entry.is_dir(follow_symlinks=False)
        was_directory = name in tracked_entries and tracked_entries[name].mode == DIRECTORY_MODE

        if was_directory and not is_directory:
            for deleted_path in base_tree.iter_file_paths(path):
                yield deleted_path, None

        if entry and (entry.is_symlink() or entry.is_file(follow_symlinks=False)):
            if not ignore_matcher.is_ignored_file(path):
                yield path, entry.stat(follow_symlinks=False).st_size
        elif base_tree.has_file(path):
            yield path, None

        if entry and is_directory and not ignore_matcher.is_ignored_directory(path):
            is_opaque = hides_lower_layers or is_opaque_directory(entry.path)
            yield from _iter_candidate_paths(upper_directory, path, is_opaque, ignore_matcher)
