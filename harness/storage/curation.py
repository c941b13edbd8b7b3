"""The ledger records of `suite curate`."""

from enum import StrEnum, auto

from harness.storage.attempts import AttemptUsage
from harness.storage.blobs import BlobId
from harness.storage.ledger import LedgerRecord
from harness.storage.reasons import Termination


class CurationStep(StrEnum):
    """What one run of the curator does."""

    WRITE = auto()
    """It sees the change, and writes the request."""
    VERIFY = auto()
    """It sees the statement and the tests, and says what entails each required test."""
    WRITE_TESTS = auto()
    """It sees a fix that has no test, and writes tests for it."""
    REPAIR = auto()
    """During `init`, it sees a recent commit and the errors of the repository's commands, and writes new commands."""


class CuratorStarted(LedgerRecord):
    """`suite curate` or `init` was about to run a curator with these facts."""

    kind = "curator_started"

    configuration: str
    """The curator's configuration hash."""
    models: tuple[str, ...]
    """Its pinned models."""
    hosts: tuple[str, ...]
    """The hosts to which it sends source."""
    shares_provider_with: tuple[str, ...]
    """The agents of the protocol at that time with which it shared a provider."""
    simulated: bool
    """Whether it is a script."""


class CuratorRun(LedgerRecord):
    """One run of the curator ended."""

    kind = "curator_run"

    task: str
    """The task's id. It is empty for the step `repair`."""
    step: CurationStep
    """What the run did."""
    configuration: str
    """The curator's configuration hash."""
    inputs: str
    """A hash of the instructions, the input files and the base commit."""
    answer: BlobId | None
    """The file that it wrote, if any."""
    failure: BlobId | None
    """Why the run gave no usable answer. Null if it gave one."""
    stdout: BlobId
    """The curator's standard output."""
    stderr: BlobId
    """The curator's standard error."""
    exit_code: int | None
    """Its exit code, or null if it did not exit by itself."""
    stopped_by: Termination | None
    """The limit or fault that terminated it, if any."""
    seconds: float
    """Its wall time."""
    usage: AttemptUsage
    """Model calls, tokens and cost."""


class TaskCurated(LedgerRecord):
    """The curator's answers were accepted. The task's version with them follows."""

    kind = "task_curated"

    task: str
    """The task's id."""
    configuration: str
    """The curator's configuration hash."""
    result: str
    """A hash of the new request and of the tests that were examined. It identifies a task that is still curated."""
