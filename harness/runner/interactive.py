"""A fork of a task for interactive use, as by `bakeoff shell`."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness.agents.run import write_statement
from harness.oracles.base import TaskContents
from harness.oracles.registry import create_oracle
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory
from harness.workspace.workspace import Workspace

FIRST_RUN = 1


@contextmanager
def open_interactive_workspace(trial: Trial, task: Task) -> Iterator[tuple[Workspace, dict[str, str]]]:
    """Yield a fork in the state in which an agent's first run starts, and the variables for commands in it."""
    workspace_factory = WorkspaceFactory.from_trial(trial)
    contents = TaskContents.from_blobs(trial.blobs, task)
    with workspace_factory.open_workspace(task, has_real_tree=True) as workspace:
        statement_env = write_statement(workspace, contents)
        create_oracle(workspace_factory, contents).prepare_workspace(workspace, FIRST_RUN)
        yield workspace, statement_env
