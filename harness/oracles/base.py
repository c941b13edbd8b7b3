"""The interface of every oracle, with its input and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

from harness.git.changes import FileChanges
from harness.oracles.failures import TestFailure
from harness.storage.attempts import AttemptOutcome
from harness.storage.blobs import BlobStore
from harness.storage.index_ranges import IndexRanges
from harness.storage.ledger import FrozenModel
from harness.storage.reasons import AttemptReason, GradeReason
from harness.storage.tasks import Task
from harness.workspace.workspace import Workspace


@dataclass(frozen=True)
class TaskContents:
    """A task and the contents of its blobs: everything that is needed to run and grade it without the trial."""

    task: Task
    statement: str
    oracle_settings: bytes
    """JSON, whose model depends on `task.oracle_kind`."""
    oracle_patch: bytes
    """The patch that adds the hidden tests or the hidden files."""
    reference_patch: bytes

    @classmethod
    def from_blobs(cls, blobs: BlobStore, task: Task) -> Self:
        """Read the four blobs of `task` from `blobs`."""
        return cls(
            task=task,
            statement=blobs.get_text(task.statement),
            oracle_settings=blobs.get(task.oracle),
            oracle_patch=blobs.get(task.oracle_patch),
            reference_patch=blobs.get(task.solution),
        )


class Grade(FrozenModel):
    """The result of grading one diff. It is stored as the attempt's `details` blob."""

    outcome: AttemptOutcome
    reason: AttemptReason
    detail: str = ""
    """A human-readable explanation of `reason`."""
    failed_tests: tuple[str, ...] = ()
    failed_test_indexes: IndexRanges | None = None
    """`failed_tests` as indexes into the fail-to-pass tests and the others. None unless the tests rejected the diff."""
    failures: tuple[TestFailure, ...] = ()
    """The message and output of the first `failed_tests`, or of the collection errors that prevented them."""
    excused_tests: tuple[str, ...] = ()
    """Required tests that did not pass, but whose failure is not attributed to the diff."""
    protected_paths_touched: tuple[str, ...] = ()
    log: str = ""
    control_count: int | None = None
    """How many controls the task has, or None if its oracle uses none or grading ended before that was known."""
    reused: bool = False
    """Whether no test ran, because the trial had already graded the same diff with the same inputs."""


class Oracle(Protocol):
    """Grades the diffs of one task. Implementations are thread-safe."""

    def run_self_check(self) -> Grade | None:
        """Return an `error` grade if the task cannot be graded on this machine, or else None.

        It is called before each attempt, so calls after a successful one must be cheap.
        """

    def prepare_workspace(self, workspace: Workspace, run: int) -> None:
        """Write the files that the task provides for run number `run` into an agent's `workspace`."""

    def grade(self, changes: FileChanges, run: int) -> Grade:
        """Grade `changes` to the task's base, which an agent made in run number `run`."""


@runtime_checkable
class HostToolProvider(Protocol):
    """An oracle whose task provides host tools."""

    def get_host_tool_outputs(self, run: int) -> Mapping[str, bytes]:
        """Return the stdout of each tool, by name, for run number `run`."""


def build_empty_diff_grade(dropped_paths: Sequence[str]) -> Grade:
    """Return the grade of a diff that is empty once its protected `dropped_paths`, if any, are removed."""
    if dropped_paths:
        return Grade(
            outcome="unresolved", reason=GradeReason.ONLY_PROTECTED, detail="The diff changes only protected paths."
        )
    return Grade(outcome="unresolved", reason=GradeReason.EMPTY_DIFF, detail="The diff is empty.")


def build_ungradable_grade(
    reason: GradeReason,
    condition: str,
    *,
    error_message: str,
    log: str,
    failed_tests: Sequence[str] = (),
    submission_kind: str = "diff",
) -> Grade:
    """Return the `error` grade of a task that cannot be graded on this machine, whatever the agent submits.

    `condition` is the clause that starts the grade's detail, such as "The base cannot be scored".
    """
    detail = f"{condition} here, so no {submission_kind} can be graded. {error_message}".strip()
    return Grade(outcome="error", reason=reason, detail=detail, failed_tests=tuple(failed_tests), log=log)
