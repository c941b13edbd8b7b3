"""The blobs that hold a task's private contents."""

from harness.storage.blobs import BlobId
from harness.storage.tasks import Task


def list_task_blobs(task: Task) -> list[BlobId]:
    """Return the ids of the task's statement, oracle settings, oracle patch and reference patch."""
    return [task.statement, task.oracle, task.oracle_patch, task.solution]
