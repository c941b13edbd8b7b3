"""A custom task's hidden files. Like hidden tests, they are stored as a patch and never enter an agent's fork."""

import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.git.changes import FileChanges, apply_patch, format_patch, read_file_from_disk, write_files
from harness.git.trees import GitFile, GitTree
from harness.oracles.base import TaskContents
from harness.sandbox.base import Mount
from harness.scoring.settings import HIDDEN_MOUNT_POINT
from harness.utils.cache import create_scratch_directory
from harness.workspace.factory import WorkspaceFactory

HIDDEN_PATCH_PREFIX = ".bakeoff-hidden/"
"""The prefix of every path in stored patches, so it must not change."""
MAX_DIRECTORY_BYTES = 128 * 1024**2
MAX_DIRECTORY_FILES = 10_000


class SizeLimitError(Exception):
    """A directory has too many files or bytes. The message is a phrase that states the limits."""


def read_directory_files(root: Path, excluded_names: Collection[str] = ()) -> dict[str, GitFile]:
    """Return the files under `root` by relative path, without following symlinks. A non-directory has the key ".".

    Entries in `excluded_names` are skipped at every depth. Raises `SizeLimitError`.
    """
    files: dict[str, GitFile] = {}
    total_bytes = 0
    pending_paths = [root]
    while pending_paths:
        path = pending_paths.pop()
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            pending_paths += [entry for entry in path.iterdir() if entry.name not in excluded_names]
            continue

        total_bytes += status.st_size
        if total_bytes > MAX_DIRECTORY_BYTES or len(files) >= MAX_DIRECTORY_FILES:
            raise SizeLimitError(f"over {MAX_DIRECTORY_FILES:,} files or {MAX_DIRECTORY_BYTES:,} bytes")
        file = read_file_from_disk(path)
        if file:
            files[str(path.relative_to(root))] = file
    return files


def encode_hidden_files(base: GitTree, files: FileChanges) -> bytes:
    """Return the patch against `base` that stores `files` as a task's `oracle_patch`."""
    return format_patch(base, {HIDDEN_PATCH_PREFIX + path: file for path, file in files.items()})


def read_hidden_files(workspace_factory: WorkspaceFactory, contents: TaskContents) -> FileChanges:
    """Return the files that `encode_hidden_files` stored in `contents.oracle_patch`."""
    base_tree = workspace_factory.get_base_tree(contents.task)
    prefixed_files = apply_patch(base_tree, contents.oracle_patch)
    return {path.removeprefix(HIDDEN_PATCH_PREFIX): file for path, file in prefixed_files.items()}


@contextmanager
def mount_files(files: FileChanges, mount_point: str = HIDDEN_MOUNT_POINT) -> Iterator[Mount]:
    """Write `files` to a scratch directory, and yield a read-only mount of it. The files are deleted on exit."""
    with create_scratch_directory() as scratch_directory:
        files_directory = scratch_directory / "files"
        files_directory.mkdir()
        write_files(files_directory, files.items())
        yield Mount(files_directory, mount_point)
