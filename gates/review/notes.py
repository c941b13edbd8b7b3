"""The reviewers' notes, which can be read once the review set is closed."""

from gates.review.state import get_current_review_set, read_reviewer_names
from harness.errors import InvalidInputError
from harness.storage.ledger import FrozenModel
from harness.trial import Trial


class ReviewerNote(FrozenModel):
    """A note with its unblinded context. The field names are the keys of `review notes --json`."""

    task: str
    agent: str
    reviewer: str
    verdict: str
    text: str


def read_reviewer_notes(trial: Trial) -> list[ReviewerNote]:
    """Return the current set's notes, sorted by task, agent and reviewer. Raise `InvalidInputError` if it is open."""
    state = get_current_review_set(trial.ledger)
    if not state.closing_record:
        raise InvalidInputError(
            "Notes are hidden until gate 2 is closed.",
            "Run `bakeoff gate 2` to see which reviews are pending.",
            code="review_set_open",
        )

    reviewer_names = read_reviewer_names(trial, state.review_set)
    notes = (
        ReviewerNote(
            task=state.items_by_id[review.item].task,
            agent=state.closing_record.key.origins[review.item].agent,
            reviewer=reviewer_names[review.reviewer],
            verdict=review.verdict,
            text=trial.blobs.get_text(review.note),
        )
        for review in state.reviews.values()
        if review.note
    )
    return sorted(notes, key=lambda note: (state.review_set.tasks.index(note.task), note.agent, note.reviewer))
