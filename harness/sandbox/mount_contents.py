"""Traversal and hashing of the host files that a fork is given."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from harness.errors import InvalidInputError
from harness.utils.cache import get_or_build_entry
from harness.utils.hashing import hash_values

MAX_MOUNT_FILES = 1_000_000
HASH_FILE_NAME = "hash"
TIMESTAMP_RESOLUTION_NS = 2 * 10**9
"""Two writes within this interval may have the same timestamp."""
UNHASHED_NAMES = frozenset({".git", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
"""Names of entries that change when a directory is merely used."""


def walk_mount(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and status of `root` and of everything under it, in a deterministic order.

    Directories in `UNHASHED_NAMES` are yielded but not entered, and symlinks under `root` are not followed.
    Raise `InvalidInputError` after `MAX_MOUNT_FILES` entries.
    """
    stack = [(os.fspath(root), os.stat(root))]
    for _ in range(MAX_MOUNT_FILES):
        if not stack:
            return
        path, status = stack.pop()
        yield path, status
        if stat.S_ISDIR(status.st_mode) and os.path.basename(path) not in UNHASHED_NAMES:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
            stack.extend((entry.path, entry.stat(follow_symlinks=False)) for entry in entries)
    raise InvalidInputError(
        f"{root} contains more than {MAX_MOUNT_FILES:,} files.",
        "Mount only what the agent needs.",
        code="mount_too_large",
    )


def compute_content_hash(root: Path) -> str:
    """Hash the names, contents, symlink targets and executable bits under `root`, but not timestamps or owners.

    Raise `InvalidInputError` if an entry is unreadable, a socket or a pipe.
    """
    root_length = len(os.fspath(root))
    entries = []
    try:
        for path, status in walk_mount(root):
            if os.path.basename(path) not in UNHASHED_NAMES:
                entries.append((path[root_length:], _describe_entry(path, status)))
    except OSError as error:
        raise InvalidInputError(
            f"Cannot read {error.filename}: {error.strerror}.",
            "Correct that path in protocol.yaml, or the permissions of the file.",
            code="mount_unreadable",
        ) from None
    return hash_values(entries)


def get_or_compute_content_hash(root: Path) -> str:
    """Return `compute_content_hash(root)`, from the cache if the status of every entry is unchanged."""
    try:
        statuses = [
            (path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            for path, status in walk_mount(root)
        ]
    except OSError:
        return compute_content_hash(root)
    if time.time_ns() - max(status[-1] for status in statuses) < TIMESTAMP_RESOLUTION_NS:
        return compute_content_hash(root)

    def build_entry(entry_path: Path) -> None:
        (entry_path / HASH_FILE_NAME).write_text(compute_content_hash(root))

    return (get_or_build_entry("hashes", hash_values(statuses), build_entry) / HASH_FILE_NAME).read_text()


def _describe_entry(path: str, status: os.stat_result) -> str:
    """Return the text that represents an entry in the hash. Changing any word of it changes stored hashes."""
    mode = status.st_mode
    if stat.S_ISLNK(mode):
        return f"link {os.readlink(path)}"
    if stat.S_ISREG(mode):
        with open(path, "rb") as file:
            return f"{mode & stat.S_IXUSR} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    if stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode):  # Both are writable through a read-only mount.
        raise InvalidInputError(
            f"{path} is a socket or a pipe, which would be an unrecorded channel out of the sandbox.",
            "Move it out of the agent's `mounts`, and declare its server under `services` or `host_tools`.",
            code="mount_contains_socket",
        )
    return "folder" if stat.S_ISDIR(mode) else "special"
