"""What the authors of reference patches did with their tasks. An approval holds only for the approved version."""

from enum import StrEnum
from typing import Self

from harness.storage.blobs import BlobId
from harness.storage.ledger import Ledger, LedgerRecord
from harness.storage.tasks import Task
from harness.utils.hashing import hash_values


class AuthorAction(StrEnum):
    """What an author did. The values are stored."""

    APPROVE = "approve"
    EDIT_STATEMENT = "edit_statement"
    EDIT_TESTS = "edit_tests"
    DROP = "drop"


class AuthorLink(LedgerRecord):
    """An author's private link to their tasks. A later link for the same author revokes it."""

    kind = "author_link"

    author: BlobId
    """The author's name and email address as JSON, salted so that the blob's hash cannot confirm a guess at them."""
    token: BlobId
    """The link's secret."""


class AuthorDecision(LedgerRecord):
    """The author of a task's reference patch approved, edited or dropped the task."""

    kind = "author_decision"

    task: str
    """The task's id."""
    author: BlobId
    """As in the author's link."""
    action: AuthorAction
    """`approve`, `edit_statement`, `edit_tests` or `drop`."""
    statement: BlobId
    """The task's statement after the action."""
    oracle: str
    """A hash of the oracle, its patch and the reference patch after the action."""

    @classmethod
    def from_task(cls, task: Task, author: BlobId, action: AuthorAction) -> Self:
        """Return the record of an `action` that results in the version `task`."""
        return cls(task=task.id, author=author, action=action, statement=task.statement, oracle=hash_oracle(task))

    def approves_version(self, statement_hash: str, oracle_hash: str) -> bool:
        """Return whether this approves the version with these hashes, which may be prefixes, as in a seal."""
        is_same_version = self.statement.startswith(statement_hash) and self.oracle.startswith(oracle_hash)
        return self.action == AuthorAction.APPROVE and is_same_version


def read_reviewed_task_ids(ledger: Ledger) -> set[str]:
    """Return the ids of the tasks on which an author has decided. A model's rewrite would undo that work."""
    return {decision.task for decision in ledger.read_records(AuthorDecision)}


def hash_oracle(task: Task) -> str:
    """Return a hash of the oracle, its patch and the reference patch. Seals store it, so its input must not change."""
    return hash_values(task.oracle, task.oracle_patch, task.solution)
