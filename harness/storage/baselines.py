"""The record of a task's baseline: the results of the entire test suite under the reference patch."""

from harness.storage.blobs import BlobId, BlobStore
from harness.storage.ledger import FrozenModel, Ledger, LedgerRecord
from harness.storage.tasks import Task
from harness.utils.hashing import hash_values

VERSION_FIELDS = {
    "id",
    "oracle_patch",
    "solution",
    "base_commit",
    "environment_commit",
    "settings",
    "image_digest",
    "toolchain",
}


class Baseline(FrozenModel):
    """The blob `BaselineRecorded.results`. Both fields are sorted."""

    passed: tuple[str, ...]
    not_passed: tuple[str, ...]


class BaselineRecorded(LedgerRecord):
    """A task's entire test suite was run under its reference patch. It may precede the task's own record."""

    kind = "baseline"

    task: str
    """The task's id."""
    conditions: str
    """A hash of the oracle, the reference patch and the grading settings. Grading uses the first record with it."""
    version: str
    """A hash of the task's patches and of all the settings that validated it."""
    environment: str
    """A hash of the environment and of those settings. Mining runs the entire suite once for each value."""
    results: BlobId
    """The ids of the tests that passed, and of the others, as JSON."""

    def read_results(self, blobs: BlobStore) -> Baseline:
        """Return the contents of `results`."""
        return Baseline.model_validate_json(blobs.get(self.results))


def hash_task_version(task: Task) -> str:
    """Return the value of `BaselineRecorded.version`. Neither a new statement nor a waived test changes it."""
    return hash_values(task.validated_oracle or task.oracle, task.model_dump(mode="json", include=VERSION_FIELDS))


def find_version_baseline(ledger: Ledger, task: Task) -> BaselineRecorded | None:
    """Return the first baseline that was made under the settings that validated `task`, or None."""
    version = hash_task_version(task)
    return next((record for record in ledger.read_records(BaselineRecorded) if record.version == version), None)
