"""The reasons for which a commit or an imported row does not become a task."""

from enum import StrEnum, auto

from harness.storage.blobs import BlobId
from harness.storage.ledger import LedgerRecord


class RejectionReason(StrEnum):
    """Why a candidate was rejected. The values are stored in the ledger, and never change."""

    # Determined from the history, without running anything.
    NO_TEST_CHANGE = auto()
    NO_SOURCE_CHANGE = auto()
    NO_PARENT = auto()
    BRANCH_SYNC = auto()
    REVERTED = auto()
    REVERT = auto()
    DUPLICATE = auto()
    LATER_FIX_IN_BASE = auto()
    TOO_LARGE = auto()
    UNREADABLE = auto()

    # Determined by validation, in a sandbox.
    SETUP_FAILED = auto()
    BUILD_FAILED = auto()
    SERVICES_FAILED = auto()
    NO_REPORT = auto()
    TEST_LIMIT = auto()
    NO_FAILING_TEST = auto()
    TESTS_SKIPPED = auto()
    FAILS_AFTER_FIX = auto()
    UNSTABLE = auto()
    FIX_IN_ENVIRONMENT = auto()


REJECTION_DESCRIPTIONS = {
    RejectionReason.NO_TEST_CHANGE: "it changes no test",
    RejectionReason.NO_SOURCE_CHANGE: "it changes no source",
    RejectionReason.NO_PARENT: "it is the first commit",
    RejectionReason.BRANCH_SYNC: "it only merges a long-lived branch, whose commits are separate candidates",
    RejectionReason.REVERTED: "a later commit reverts it",
    RejectionReason.REVERT: "it reverts an earlier commit, so the solution is in the history",
    RejectionReason.DUPLICATE: "the same change was made earlier, or in another repository",
    RejectionReason.LATER_FIX_IN_BASE: "its base contains the fix of a later change, from another branch",
    RejectionReason.TOO_LARGE: "it is too large to be one task",
    RejectionReason.UNREADABLE: "its files cannot be read from the repository",
    RejectionReason.SETUP_FAILED: "`setup` failed",
    RejectionReason.BUILD_FAILED: "`build` failed",
    RejectionReason.SERVICES_FAILED: "one of its `services` did not start",
    RejectionReason.NO_REPORT: "the test command wrote no usable report",
    RejectionReason.TEST_LIMIT: "the tests exceeded a sandbox limit under the reference patch",
    RejectionReason.NO_FAILING_TEST: "no test fails before the fix",
    RejectionReason.TESTS_SKIPPED: (
        "no test fails before the fix, but many are skipped: `build` or a service may be missing"
    ),
    RejectionReason.FAILS_AFTER_FIX: "the tests that fail before the fix also fail after it",
    RejectionReason.UNSTABLE: "its fail-to-pass tests are flaky",
    RejectionReason.FIX_IN_ENVIRONMENT: "the environment contains a later version of the code",
}

CONFIGURATION_REJECTION_REASONS = frozenset(
    {
        RejectionReason.SETUP_FAILED,
        RejectionReason.BUILD_FAILED,
        RejectionReason.SERVICES_FAILED,
        RejectionReason.NO_REPORT,
        RejectionReason.TEST_LIMIT,
        RejectionReason.FAILS_AFTER_FIX,
        RejectionReason.FIX_IN_ENVIRONMENT,
    }
)
"""If most candidates are rejected for one of these reasons, the cause is the protocol and not the commits."""


HISTORY_STEP = "reading the commit's history and changed paths; no test was run"
"""The step of every rejection that gives no log of its own."""


def format_step_log(step: str, output: str, command: str | None = None) -> str:
    """Return the log of a rejection: its `step`, the protocol's `command` for that step if any, and its `output`."""
    command_line = f"Command: {command}\n" if command else ""
    return f"Step: {step}\n{command_line}\n{output}".rstrip()


class CandidateRejected(LedgerRecord):
    """A commit or an imported row did not become a task. A later task for the same commit supersedes this record."""

    kind = "rejected"

    repository: str
    """The repository's name in the protocol."""
    commit: str
    """The commit id or, for an imported row that has no commit, the row's source id."""
    reason: RejectionReason
    """Why the candidate was rejected."""
    settings: str
    """The hash of the mining settings in effect. Under other settings, the candidate is validated again."""
    log: BlobId | None = None
    """The step that failed, with its output. Release 0.2.0 stored only the output, if there was any."""


class CandidateProvisionallyRejected(CandidateRejected):
    """A candidate could not be run while its repository had no task. The next `suite mine` tries it again."""

    kind = "provisionally_rejected"


class TaskRejectedError(Exception):
    """A candidate cannot become a task. Callers record it as `CandidateRejected`; it never ends a command."""

    def __init__(self, reason: RejectionReason, log: str = "") -> None:
        """`log` comes from `format_step_log`. It may be omitted for a reason that the history alone shows."""
        super().__init__(reason, log)
        self.reason = reason
        self.log = log or format_step_log(HISTORY_STEP, f"Rejected, because {REJECTION_DESCRIPTIONS[reason]}.")
