"""The test oracle's grades by their inputs, so that one effective diff is graded once and has one outcome in a trial.

They are stored in the trial and not in the cache, which other trials and other users can write to.
"""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import version

from pydantic import ValidationError

from harness.git.changes import FileChanges, hash_changes
from harness.oracles.base import Grade
from harness.storage.attempts import GRADING_RULES_VERSION
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.cache_fingerprints import compute_fingerprints, read_build_id
from harness.utils.filesystem import acquire_file_lock
from harness.utils.hashing import hash_values
from harness.workspace.factory import WorkspaceFactory
from harness.workspace.toolchain_pins import find_amended_toolchain_hash

logger = logging.getLogger(__name__)

GRADES_DIRECTORY_NAME = "grades"
TASK_INPUT_FIELDS = {
    "repository", "base_commit", "environment_commit", "oracle", "oracle_patch", "solution", "protects_inline_tests",
}  # fmt: skip
UNHASHED_REPOSITORY_FIELDS = {"source", "branch", "public", "issues"}
"""Every other setting is an input, so a new one is covered by default."""


class GradeStore:
    """One file for each final grade, named by the hash of its inputs. Threads and processes may share the store."""

    def __init__(self, trial: Trial, workspace_factory: WorkspaceFactory) -> None:
        self._trial = trial
        self._workspace_factory = workspace_factory

    def get_or_grade(self, task: Task, changes: FileChanges, grade_changes: Callable[[], Grade]) -> Grade:
        """Return the stored grade of `changes`, which have no protected path, or else call `grade_changes`.

        Wins and losses are stored alike, since storing only one of them would give a repeated diff the best or the
        worst of several tries. An `error` is never stored. A concurrent caller with the same inputs waits.
        """
        path = self._trial.state_directory / GRADES_DIRECTORY_NAME / self._compute_key(task, changes)
        with ExitStack() as stack:
            try:
                path.parent.mkdir(exist_ok=True)
                descriptor = stack.enter_context(acquire_file_lock(path))
            except OSError as error:
                logger.debug("Cannot open %s: %s", path, error)
                return grade_changes()

            with suppress(ValidationError):  # The file is new, or a crash or a full disk truncated it.
                return Grade.model_validate_json(path.read_bytes()).model_copy(update={"reused": True})

            grade = grade_changes()
            if grade.outcome != "error":
                with suppress(OSError):
                    os.ftruncate(descriptor, 0)
                    os.write(descriptor, grade.model_dump_json().encode())
            return grade

    def _compute_key(self, task: Task, changes: FileChanges) -> str:
        """Hash all that a grade depends on. The agent, the run number and the statement are not among it."""
        factory = self._workspace_factory
        repository = factory.get_repository(task.repository)
        environment = factory.get_or_build_environment(task)
        return hash_values(
            GRADING_RULES_VERSION,
            _read_release_version(),
            task.model_dump(mode="json", include=TASK_INPUT_FIELDS),
            repository.model_dump(mode="json", exclude=UNHASHED_REPOSITORY_FIELDS),
            factory.sandbox_settings.model_dump(mode="json"),
            factory.get_root(task.repository).identity,
            find_amended_toolchain_hash(self._trial, task.repository),
            compute_fingerprints(repository.toolchain),
            # A rebuilt environment may have other versions of the dependencies.
            read_build_id(environment.directory) if environment else None,
            hash_changes(changes),
        )


@cache
def _read_release_version() -> str:
    return version("bakeoff")
