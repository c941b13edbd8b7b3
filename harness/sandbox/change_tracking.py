"""Detection of the files that changed in a real directory tree, by inode number and ctime, which no process can set."""

import os
import shutil
import time
from pathlib import Path

from harness.git.changes import create_directories
from harness.git.trees import list_parent_directories
from harness.sandbox.base import SandboxError
from harness.utils.filesystem import restore_owner_permissions
from harness.utils.subprocesses import run_subprocess

MAX_PATH_LENGTH = 2048
"""No diff contains a longer path."""
CLOCK_POLL_SECONDS = 0.001
FIND_EXPRESSION = (
    *("-mindepth", "1", "-maxdepth", str(MAX_PATH_LENGTH // 2)),
    *("-iname", ".git", "-prune", "-o", "(", "-type", "f", "-o", "-type", "l", ")", "-printf", r"%P\0%i %s %C@\0"),
)


class ChangeTracker:
    """Compares the files and symlinks under `directory`, except those in a `.git`, with their state at construction."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._initial_signatures = self._read_signatures()
        _wait_for_next_ctime(directory)

    def export_changed_files(self, destination: Path) -> list[str]:
        """Hard-link each new or changed file into the empty directory `destination`, and return the deleted paths.

        No process may be writing to the tree. Unreadable directories are made readable.
        """
        signatures = self._read_signatures()
        for encoded_path, signature in signatures.items():
            if signature != self._initial_signatures.get(encoded_path) and len(encoded_path) <= MAX_PATH_LENGTH:
                path = os.fsdecode(encoded_path)
                if not (destination / path).parent.exists():
                    create_directories(destination, list_parent_directories(path))
                _link_or_copy_file(self.directory / path, destination / path)
        return sorted(map(os.fsdecode, self._initial_signatures.keys() - signatures.keys()))

    def _read_signatures(self) -> dict[bytes, bytes]:
        """Return the inode number, size and ctime of each file, by relative path."""
        command: list[str | Path] = ["find", self.directory, *FIND_EXPRESSION]
        result = run_subprocess(command, allowed_exit_codes=None)
        if result.returncode:
            restore_owner_permissions(self.directory)
            result = run_subprocess(command, build_error=_build_listing_error)

        fields = result.stdout.split(b"\0")[:-1]
        return dict(zip(fields[::2], fields[1::2], strict=True))


def _link_or_copy_file(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination, follow_symlinks=False)
    except OSError:  # the file has the maximum number of links, or the file system has none
        shutil.copy2(source, destination, follow_symlinks=False)


def _wait_for_next_ctime(directory: Path) -> None:
    """Wait for a tick of the file system's clock, so that a later write cannot have the ctime of an earlier one."""
    os.utime(directory)
    initial_ctime = directory.stat().st_ctime_ns
    while directory.stat().st_ctime_ns == initial_ctime:
        time.sleep(CLOCK_POLL_SECONDS)
        os.utime(directory)


def _build_listing_error(message: str) -> SandboxError:
    return SandboxError(f"Cannot list the fork's files: {message}", "Run the same command again.")
