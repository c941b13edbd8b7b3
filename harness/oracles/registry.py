"""Selection of a task's oracle by its kind."""

from pkgutil import resolve_name

from harness.errors import InvalidInputError
from harness.oracles.base import Oracle, TaskContents
from harness.storage.tasks import Task
from harness.workspace.factory import WorkspaceFactory

ORACLE_IMPORT_PATHS = {
    "tests": "harness.oracles.tests:TestOracle",
    "metric": "harness.oracles.metric:MetricOracle",
    "answer": "harness.oracles.answer:AnswerOracle",
}
"""The classes are imported lazily, so that a suite loads only the kinds that it uses."""


def is_timing_sensitive(task: Task) -> bool:
    """Return whether grading `task` measures speed, and so must not run concurrently with other forks."""
    return task.oracle_kind == "metric"


def create_oracle(workspace_factory: WorkspaceFactory, contents: TaskContents) -> Oracle:
    """Return a new oracle for the task in `contents`. Raises `InvalidInputError` if its kind is unknown."""
    task = contents.task
    if task.oracle_kind not in ORACLE_IMPORT_PATHS:
        raise InvalidInputError(
            f"Task {task.id} has an oracle of the unknown kind {task.oracle_kind!r}.",
            "Upgrade bakeoff.",
            code="unknown_oracle_kind",
        )

    oracle_class = resolve_name(ORACLE_IMPORT_PATHS[task.oracle_kind])
    oracle: Oracle = oracle_class(workspace_factory, contents)
    return oracle
