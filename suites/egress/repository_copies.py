"""Detection of copies of a repository's later code in a directory that an agent can read."""

import os
import re
import stat
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from harness.git.commands import GitCommandError, run_git
from harness.git.mirror import RepositoryMirror
from harness.protocol.repository import is_git_url
from harness.sandbox.mount_contents import walk_mount
from harness.storage.tasks import Task

MIN_DISTINCTIVE_FILE_BYTES = 16
"""Unrelated projects share files that are shorter than this."""
NON_CODE_FILE_PATTERN = re.compile(r"(?i)(licen[cs]e|copying|notice).*|\..*")
PATCHED_PATH_PATTERN = re.compile(rb"(?m)^\+\+\+ b/([^\t\n]+)")
OFFLINE_GIT_ENV = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}


class FutureCodeDetector:
    """Detects code from after the base commit of any of `tasks`, whose patches are `reference_patches`."""

    def __init__(self, mirror: RepositoryMirror, tasks: Sequence[Task], reference_patches: Sequence[bytes]) -> None:
        self._mirror = mirror
        self._tasks = tasks
        patched_paths = [path for patch in reference_patches for path in PATCHED_PATH_PATTERN.findall(patch)]
        file_names = {os.path.basename(os.fsdecode(path)) for path in patched_paths}
        self._patched_file_names = {name for name in file_names if not NON_CODE_FILE_PATTERN.fullmatch(name)}

    def contains_future_code(self, root: Path) -> bool:
        """Return whether `root` holds the repository, a clone, or a later version of a file that a task changes."""
        source = self._mirror.source
        if not is_git_url(source) and Path(source).resolve().is_relative_to(root.resolve()):
            return True
        if not self._tasks:
            return False
        return any(self._is_future_code(path, status) for path, status in walk_mount(root))

    def _is_future_code(self, path: str, status: os.stat_result) -> bool:
        name = os.path.basename(path)
        if stat.S_ISDIR(status.st_mode):
            is_git_directory = name == ".git" or os.path.isfile(f"{path}/HEAD")
            return is_git_directory and self._is_clone(Path(path))
        if not stat.S_ISREG(status.st_mode) or status.st_size < MIN_DISTINCTIVE_FILE_BYTES:
            return False
        if name not in self._patched_file_names:
            return False
        return self._mirror.compute_blob_id(Path(path).read_bytes()) in self._future_object_ids

    @cached_property
    def _oldest_base_commit(self) -> str:
        return min(self._tasks, key=lambda task: task.position).base_commit

    @cached_property
    def _future_object_ids(self) -> set[str]:
        output = self._mirror.run_git(
            "rev-list", "--objects", "--no-object-names", "--all", f"^{self._oldest_base_commit}"
        )
        return set(output.decode().split())

    def _is_clone(self, git_directory: Path) -> bool:
        try:
            run_git(git_directory, "cat-file", "-e", self._oldest_base_commit, env=OFFLINE_GIT_ENV)
        except GitCommandError:
            return False
        return True
