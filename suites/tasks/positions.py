"""Correction of the stored positions of tasks, after the first-parent chain of their branch has changed."""

from dataclasses import asdict

from harness.storage.tasks import Task
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory
from suites.tasks.commit_graph import compute_task_position, get_ordering_graph


def update_task_positions(trial: Trial, workspace_factory: WorkspaceFactory) -> None:
    """Append a version of each task whose position differs in the current history. Call it before adding tasks.

    That happens when the branch is rewritten, or is fast-forwarded to a branch that had merged it. Positions from
    before and after such an event are not comparable. A task whose base the repository lacks is left unchanged.
    """
    for repository in trial.protocol.repositories:
        mirror = workspace_factory.get_mirror(repository)
        graph = get_ordering_graph(trial.protocol, repository, mirror)
        with trial.ledger.acquire_write_lock():
            moved_tasks = []
            for task in {task.id: task for task in trial.ledger.read_records(Task)}.values():
                if task.repository != repository or not mirror.object_reader.find_object(task.base_commit):
                    continue
                position = compute_task_position(graph, mirror, task.base_commit, task.commit)
                if position != task.position:
                    moved_tasks.append(task.model_copy(update=asdict(position)))
            if moved_tasks:
                trial.ledger.append(*moved_tasks)
