"""A task under validation. The oracle that grades it now is the one that will grade the agents."""

from dataclasses import dataclass
from typing import NamedTuple

from harness.errors import InvalidInputError
from harness.git.changes import FileChanges, format_patch
from harness.git.trees import GitTree
from harness.oracles.base import Grade, TaskContents
from harness.oracles.hidden_files import encode_hidden_files
from harness.storage.ledger import FrozenModel
from harness.storage.tasks import Task
from harness.workspace.factory import WorkspaceFactory

MAX_LISTED_PATHS = 10
LOG_TAIL_LINES = 25
MAX_LOG_LINE_LENGTH = 500


class DraftRejectedError(InvalidInputError):
    """A task failed one of the checks of validation."""


@dataclass(frozen=True)
class TaskDraft:
    """A task's inputs, before they are validated and stored."""

    workspace_factory: WorkspaceFactory
    task: Task
    """Its blob ids are placeholders."""
    hidden_files: FileChanges
    reference_changes: FileChanges

    @property
    def base_tree(self) -> GitTree:
        """The tree of the task's base commit."""
        return self.workspace_factory.get_base_tree(self.task)

    def build_contents(self, oracle_settings: FrozenModel, solution: FileChanges) -> TaskContents:
        """Return the contents from which an oracle for this task can be created. The statement is empty."""
        return TaskContents(
            task=self.task,
            statement="",
            oracle_settings=oracle_settings.model_dump_json().encode(),
            oracle_patch=encode_hidden_files(self.base_tree, self.hidden_files),
            reference_patch=format_patch(self.base_tree, solution),
        )


class ValidatedDraft(NamedTuple):
    """The contents to store, and a sentence for each check that passed."""

    contents: TaskContents
    check_descriptions: list[str]


def build_draft_error(
    cause: str, next_step: str, *, code: str, grade: Grade | None = None, log: str = ""
) -> DraftRejectedError:
    """Return the error for a failed check. Its cause ends with the detail and log of `grade`, or else with `log`."""
    sentences = [cause]
    if grade:
        log = grade.log
        if grade.detail:
            sentences.append(grade.detail)
        if grade.protected_paths_touched:
            dropped_paths = ", ".join(grade.protected_paths_touched[:MAX_LISTED_PATHS])
            sentences.append(f"Its changes to these protected paths were dropped: {dropped_paths}.")

    log_lines = [line[:MAX_LOG_LINE_LENGTH] for line in log.splitlines()[-LOG_TAIL_LINES:]]
    return DraftRejectedError("\n".join([" ".join(sentences), *log_lines]), next_step, code=code)
