"""What the checks, a curator or an author found about a task's fairness, and what was done about it."""

from collections.abc import Iterable
from enum import StrEnum

from harness.storage.blobs import BlobStore
from harness.storage.ledger import FrozenModel
from harness.storage.tasks import Task


class FindingKind(StrEnum):
    """The kinds of finding. The values are printed by `suite check --json`."""

    UNSTATED_REQUIREMENT = "unstated_requirement"
    """A required test needs something that neither the statement nor the base supplies."""
    STATES_EDIT = "states_edit"
    VAGUE = "vague"
    WEAK_ORACLE = "weak_oracle"
    NO_FAIR_TEST = "no_fair_test"


class FindingSource(StrEnum):
    """Who made a finding. A new check by one source replaces only that source's findings."""

    STATIC_CHECK = "static_check"
    MUTATION = "mutation"
    CURATOR = "curator"
    AUTHOR = "author"


class FindingAction(StrEnum):
    """The consequence of a finding."""

    FLAGGED = "flagged"
    STATED = "stated"
    """The statement now gives the requirement."""
    WAIVED = "waived"
    """The finding's test is no longer required."""
    INELIGIBLE = "ineligible"


class Finding(FrozenModel):
    """One problem of a task."""

    kind: FindingKind
    detail: str
    test: str | None = None
    """The id of the required test that it concerns, if it concerns one."""
    action: FindingAction = FindingAction.FLAGGED
    source: FindingSource = FindingSource.STATIC_CHECK


class TaskCheck(FrozenModel):
    """The stored result of checking a task."""

    request: str
    """The statement without the parts that are generated: the stated requirements and the closing request."""
    findings: tuple[Finding, ...] = ()
    skipped_checks: tuple[str, ...] = ()
    """A sentence for each check that could not be made."""


def read_task_check(blobs: BlobStore, task: Task) -> TaskCheck | None:
    """Return the stored check of `task`, or None if it was never checked."""
    return TaskCheck.model_validate_json(blobs.get(task.check)) if task.check else None


def list_waived_tests(findings: Iterable[Finding]) -> set[str]:
    """Return the ids of the tests that `findings` waive."""
    return {finding.test for finding in findings if finding.test and finding.action == FindingAction.WAIVED}
