"""The attempts whose results no command shows, because they would reveal which agent made a diff under review."""

from gates.review.state import read_review_sets
from harness.errors import InvalidInputError
from harness.storage.attempts import Attempt, read_attempts
from harness.storage.ledger import Ledger

HIDDEN = "hidden"
"""The outcome and the reason that are shown for such an attempt."""


def read_hidden_attempt_ids(ledger: Ledger) -> frozenset[str]:
    """Return the ids of the graded attempts on the tasks of an open review set.

    Every run and agent counts, since one result on a task predicts another. Errors stay visible, to be corrected.
    """
    review_sets = read_review_sets(ledger)
    if not review_sets or review_sets[-1].closing_record:
        return frozenset()
    task_ids = set(review_sets[-1].review_set.tasks)
    attempts = read_attempts(ledger).values()
    return frozenset(attempt.id for attempt in attempts if attempt.final and attempt.start.task in task_ids)


def summarize_attempt(attempt: Attempt, hidden_ids: frozenset[str]) -> dict[str, object]:
    """Return `attempt.to_summary()`, with `HIDDEN` as the outcome and the reason if its id is in `hidden_ids`."""
    summary = attempt.to_summary()
    if attempt.id in hidden_ids:
        summary |= {"outcome": HIDDEN, "reason": HIDDEN}
    return summary


def require_visible_attempt(ledger: Ledger, attempt: Attempt) -> None:
    """Raise `InvalidInputError` if `attempt` is hidden."""
    if attempt.id in read_hidden_attempt_ids(ledger):
        raise InvalidInputError(
            f"Attempt {attempt.id} is hidden, because its task {attempt.start.task} is under blind review.",
            "Wait for the reviews, or end gate 2 with `bakeoff review close`.",
            code="attempt_under_review",
        )
