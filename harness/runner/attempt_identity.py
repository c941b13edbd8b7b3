"""Attempt ids. Attempts under different settings never share an id. Nothing here appends to the ledger."""

from harness.agents.configuration import compute_configuration_hash
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.hashing import hash_values
from harness.workspace.images.pins import resolve_image_digest
from harness.workspace.toolchain_pins import find_amended_toolchain_hash

ATTEMPT_ID_LENGTH = 16
GRADING_SETTING_KEYS = {
    "package",
    "setup",
    "build",
    "test",
    "test_timeout",
    "env",
    "image",
    "test_paths",
    "protected_paths",
    "dependency_paths",
    "services",
}


def compute_attempt_id(task_id: str, agent_name: str, run: int, configuration_hash: str, conditions_hash: str) -> str:
    """Return the id of the attempt with this key."""
    return hash_values(task_id, agent_name, run, configuration_hash, conditions_hash)[:ATTEMPT_ID_LENGTH]


def resolve_conditions_hash(trial: Trial, task: Task) -> str:
    """Hash the task's statement, oracle and commits, and the repository's grading settings in the current protocol.

    An image counts by its digest, which is looked up at the image's source if the trial has not pinned it. The
    host's toolchain counts once an amendment has changed it.
    """
    repository = trial.protocol.get_repository(task.repository)
    settings = repository.model_dump(mode="json", include=GRADING_SETTING_KEYS, exclude_defaults=True)
    if settings.get("image"):
        settings["image"] = resolve_image_digest(trial, task.repository)
    if toolchain_hash := find_amended_toolchain_hash(trial, task.repository):
        settings["toolchain"] = toolchain_hash
    return hash_values(
        task.statement, task.oracle, task.oracle_patch, task.base_commit, task.environment_commit, settings
    )


def resolve_attempt_id(trial: Trial, task: Task, agent_name: str, run: int) -> str:
    """Return the id that this attempt has under the trial's current protocol."""
    configuration_hash = compute_configuration_hash(trial, agent_name)
    conditions_hash = resolve_conditions_hash(trial, task)
    return compute_attempt_id(task.id, agent_name, run, configuration_hash, conditions_hash)
