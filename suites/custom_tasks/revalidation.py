"""Validation of a stored metric or answer task, whose task file may no longer exist."""

from harness.git.changes import apply_patch
from harness.oracles.base import TaskContents
from harness.oracles.hidden_files import read_hidden_files
from harness.oracles.metric import MetricSettings
from harness.oracles.registry import create_oracle
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS
from harness.workspace.factory import WorkspaceFactory
from suites.custom_tasks.answer import revalidate_answer_task
from suites.custom_tasks.draft import TaskDraft
from suites.custom_tasks.metric import validate_metric_task
from suites.validation.admission import list_setup_commits


def revalidate_custom_task(trial: Trial, workspace_factory: WorkspaceFactory, contents: TaskContents) -> Task:
    """Return the task of `contents` as the current settings validate it.

    Raise `DraftRejectedError` at the first check that fails, and `PreparationError` if the base cannot be built.
    """
    create_oracle(workspace_factory, contents)  # Raises for a kind that this release does not have.
    setup_commits = list_setup_commits(workspace_factory, contents.task.repository, contents.task.base_commit)
    task = contents.task.model_copy(update={"environment_commit": setup_commits[0]})
    reference_changes = apply_patch(workspace_factory.get_base_tree(task), contents.reference_patch)
    draft = TaskDraft(workspace_factory, task, read_hidden_files(workspace_factory, contents), reference_changes)
    with workspace_factory.open_workspace(task):
        pass

    if task.oracle_kind == "answer":
        revalidate_answer_task(draft, contents.oracle_settings)
        return task

    scoring = MetricSettings.model_validate_json(contents.oracle_settings).scoring
    validated_draft = validate_metric_task(draft, scoring, trial.protocol.suite.repeats, NULL_PROGRESS)
    return task.model_copy(update={"oracle": trial.blobs.put(validated_draft.contents.oracle_settings)})
