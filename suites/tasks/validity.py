"""Which tasks are valid under the current settings. Nothing here runs a test or appends to the ledger.

A task is stale if no version of it was validated under the current settings. `status` imports this module.
"""

from collections import defaultdict
from functools import cached_property

from harness.errors import InvalidInputError
from harness.protocol.model import Protocol
from harness.runner.attempt_identity import GRADING_SETTING_KEYS, resolve_conditions_hash
from harness.storage.attempts import AttemptStarted
from harness.storage.ledger import LedgerEntry
from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from harness.utils.hashing import hash_values
from harness.workspace.images.pins import ImagePinned, get_image_source, resolve_image_digest
from harness.workspace.toolchain_pins import find_amended_toolchain_hash
from suites.tasks.rejections import REJECTION_DESCRIPTIONS
from suites.tasks.sealed_ids import SEAL_RECORD_KIND

VALIDATION_SETTING_KEYS = GRADING_SETTING_KEYS | {"test_files", "dependency_files", "setup_env", "toolchain"}
"""The repository settings that can change a task's required tests or their results."""
SANDBOX_LIMIT_KEYS = {"memory", "processes", "disk", "output"}


def hash_validation_settings(protocol: Protocol, repository: str) -> str:
    """Return the value of `Task.settings`. It is the same in a kit, since it covers no path that a kit rewrites."""
    settings = protocol.get_repository(repository).model_dump(
        mode="json", include=VALIDATION_SETTING_KEYS, exclude_defaults=True
    )
    has_image = bool(settings.pop("image", None))
    limits = protocol.sandbox.model_dump(mode="json", include=SANDBOX_LIMIT_KEYS, exclude_defaults=True)
    return hash_values(settings, has_image, limits)


def attach_current_settings(trial: Trial, task: Task) -> Task:
    """Return a copy of `task` which states that it was validated under the trial's current settings."""
    settings_hash = hash_validation_settings(trial.protocol, task.repository)
    image_digest = resolve_image_digest(trial, task.repository)
    toolchain_hash = find_amended_toolchain_hash(trial, task.repository)
    return task.model_copy(
        update={"settings": settings_hash, "image_digest": image_digest, "toolchain": toolchain_hash}
    )


def derive_task_version(latest: Task, validated: Task) -> Task:
    """Return the version that follows `latest`: its statement, check and position, and the rest of `validated`."""
    kept_fields = {"statement", "statement_by", "flags", "check", "eligible", "depth", "branch_order"}
    return validated.model_copy(update={**latest.model_dump(include=kept_fields), "revalidated": True})


def describe_invalid_reason(task: Task) -> str:
    """Return why `task` is left out, as a clause."""
    description_by_reason = {str(reason): description for reason, description in REJECTION_DESCRIPTIONS.items()}
    return description_by_reason.get(task.invalid_reason or "", f"it fails a check ({task.invalid_reason})")


def read_valid_tasks(trial: Trial) -> list[Task]:
    """Return the tasks that are not left out, oldest first, each in its version for the current settings if any."""
    index = TaskValidityIndex(trial)
    tasks = [index.find_current_version(task) or task for task in read_tasks(trial.ledger).values()]
    return [task for task in tasks if not task.invalid_reason]


class TaskValidityIndex:
    """The versions of each task that the ledger held when this object was created.

    If `resolve_images` is false, no image is built or looked up at its source.
    """

    def __init__(self, trial: Trial, *, resolve_images: bool = True) -> None:
        self._trial = trial
        self._resolve_images = resolve_images
        self._hash_by_repository = {
            name: hash_validation_settings(trial.protocol, name) for name in trial.protocol.repositories
        }
        self._toolchain_by_repository = {
            name: find_amended_toolchain_hash(trial, name) for name in trial.protocol.repositories
        }
        self._unpinned_by_repository: dict[str, bool] = {}
        self._versions_by_task: dict[str, list[LedgerEntry[Task]]] = defaultdict(list)
        for entry in trial.ledger.read_entries(Task):
            if not entry.record.revalidated:
                self._versions_by_task[entry.record.id].clear()
            self._versions_by_task[entry.record.id].append(entry)

    def get_admitted_version(self, task: Task) -> Task:
        """Return the version from which the revalidated versions of `task` derive."""
        return self._versions_by_task[task.id][0].record

    def find_current_version(self, task: Task) -> Task | None:
        """Return what validation under the current settings gave for `task`, the latest version. None if it is stale.

        The result may be left out. If it differs from `task`, the settings have returned to earlier values, and it is
        not yet in the ledger. A task whose repository the protocol lacks is returned unchanged.
        """
        if task.repository not in self._hash_by_repository or self._has_current_settings(task):
            return task

        admitted_entry, *later_entries = self._versions_by_task[task.id]
        for entry in reversed([admitted_entry, *later_entries]):
            if self._has_current_settings(entry.record):
                return derive_task_version(task, entry.record)

        if admitted_entry.record.settings or self._is_image_unknown(task.repository):
            return None
        # Release 0.2.0 recorded no settings, so only a seal or an attempt can show them.
        version = derive_task_version(task, admitted_entry.record)
        use_number = self._first_use_numbers.get((task.id, resolve_conditions_hash(self._trial, version)))
        if use_number is None:
            return None
        if not later_entries:
            return task
        # A later use is evidence only for the revalidated version, which has its own settings.
        return attach_current_settings(self._trial, version) if use_number < later_entries[0].number else None

    def _has_current_settings(self, task: Task) -> bool:
        if task.settings != self._hash_by_repository[task.repository]:
            return False
        if task.toolchain != self._toolchain_by_repository[task.repository]:
            return False
        if self._is_image_unknown(task.repository):
            # A kit has no pin until its first run. In any other trial, the image has changed since it was pinned.
            return not self._list_pins(task.repository)
        return task.image_digest == resolve_image_digest(self._trial, task.repository)

    def _is_image_unknown(self, repository: str) -> bool:
        """Return whether only a lookup, which `resolve_images` forbids, would give the digest of the image."""
        if self._resolve_images:
            return False
        if repository not in self._unpinned_by_repository:
            self._unpinned_by_repository[repository] = self._is_image_unpinned(repository)
        return self._unpinned_by_repository[repository]

    def _is_image_unpinned(self, repository: str) -> bool:
        image = get_image_source(self._trial, repository)
        if image is None:
            return False
        fingerprints = {pin.fingerprint for pin in self._list_pins(repository)}
        try:
            return not fingerprints or image.compute_fingerprint() not in fingerprints
        except InvalidInputError:
            return True

    def _list_pins(self, repository: str) -> list[ImagePinned]:
        return [pin for pin in self._trial.ledger.read_records(ImagePinned) if pin.repository == repository]

    @cached_property
    def _first_use_numbers(self) -> dict[tuple[str, str], int]:
        """The ledger number of the first seal or attempt with each pair of task id and conditions hash."""
        numbers: dict[tuple[str, str], int] = {}
        for line in self._trial.ledger.read_lines():
            if line["kind"] == AttemptStarted.kind:
                numbers.setdefault((line["data"]["task"], line["data"]["conditions"]), line["number"])
            elif line["kind"] == SEAL_RECORD_KIND:
                for task_id, sealed_task in line["data"]["terms"]["tasks"].items():
                    numbers.setdefault((task_id, sealed_task["conditions"]), line["number"])
        return numbers
