"""The state of each review set, derived from the ledger, and the operations that change it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from gates.review.records import ReviewerRecusal, ReviewItem, ReviewSet, ReviewSetClosed, SubmittedReview, UnblindingKey
from harness.errors import InvalidInputError
from harness.storage.ledger import Ledger, LedgerRecord
from harness.trial import Trial

ReviewerResponse = SubmittedReview | ReviewerRecusal


@dataclass(frozen=True)
class ReviewSetState:
    """A review set with its reviews and recusals. `closing_record` is None while the set is open."""

    review_set: ReviewSet
    responses: tuple[ReviewerResponse, ...]
    closing_record: ReviewSetClosed | None

    @cached_property
    def items_by_id(self) -> dict[str, ReviewItem]:
        """The set's items, by id."""
        return {item.id: item for item in self.review_set.items}

    @cached_property
    def recusals(self) -> frozenset[tuple[int, str]]:
        """The (reviewer index, task id) of each recusal."""
        return frozenset(
            (response.reviewer, response.task) for response in self.responses if isinstance(response, ReviewerRecusal)
        )

    @cached_property
    def reviews(self) -> dict[tuple[int, str], SubmittedReview]:
        """The reviews by (reviewer index, item id). Of two reviews with the same key, the earlier one is used."""
        reviews = (response for response in reversed(self.responses) if isinstance(response, SubmittedReview))
        return {(review.reviewer, review.item): review for review in reviews}

    @property
    def reviewer_indexes(self) -> range:
        """The index of each reviewer's queue."""
        return range(len(self.review_set.queues))

    @property
    def required_review_count(self) -> int:
        """The total length of all queues, after recusals."""
        return sum(len(self.get_queue(reviewer_index)) for reviewer_index in self.reviewer_indexes)

    @property
    def pending_review_count(self) -> int:
        """The number of required reviews that have not been submitted."""
        return sum(len(self.list_pending_items(reviewer_index)) for reviewer_index in self.reviewer_indexes)

    @property
    def completed_review_count(self) -> int:
        """The number of required reviews that have been submitted."""
        return self.required_review_count - self.pending_review_count

    def get_queue(self, reviewer_index: int) -> list[ReviewItem]:
        """Return the reviewer's items in review order, excluding the tasks from which the reviewer is recused."""
        items = (self.items_by_id[item_id] for item_id in self.review_set.queues[reviewer_index])
        return [item for item in items if (reviewer_index, item.task) not in self.recusals]

    def list_pending_items(self, reviewer_index: int) -> list[ReviewItem]:
        """Return the items of the reviewer's queue that have no review, in review order."""
        return [item for item in self.get_queue(reviewer_index) if (reviewer_index, item.id) not in self.reviews]

    def is_new_response(self, response: ReviewerResponse) -> bool:
        """Return False if `response` repeats an earlier one, or reviews a task from which its reviewer is recused."""
        if isinstance(response, ReviewerRecusal):
            return (response.reviewer, response.task) not in self.recusals

        is_recused = (response.reviewer, self.items_by_id[response.item].task) in self.recusals
        return not is_recused and (response.reviewer, response.item) not in self.reviews


def read_review_sets(ledger: Ledger) -> list[ReviewSetState]:
    """Return the state of every review set, oldest first."""
    return list(_build_review_set_states(ledger, ledger.read_head_hash()))


@lru_cache(maxsize=1)
def _build_review_set_states(ledger: Ledger, _head_hash: str) -> list[ReviewSetState]:
    """`_head_hash` is only a cache key: every heartbeat reads the state, which changes only when the ledger does."""
    # Closing records are read first, so that a concurrent append cannot give a closed set that lacks its last review.
    closing_records = {record.review_set: record for record in ledger.read_records(ReviewSetClosed)}
    responses: list[ReviewerResponse] = [*ledger.read_records(SubmittedReview), *ledger.read_records(ReviewerRecusal)]

    states = []
    for review_set in ledger.read_records(ReviewSet):
        set_responses = tuple(response for response in responses if response.review_set == review_set.id)
        states.append(ReviewSetState(review_set, set_responses, closing_records.get(review_set.id)))
    return states


def get_current_review_set(ledger: Ledger) -> ReviewSetState:
    """Return the latest review set, open or closed. Raise `InvalidInputError` if there is none."""
    states = read_review_sets(ledger)
    if not states:
        raise InvalidInputError(
            "The trial has no review set.", "Run `bakeoff gate 2` to create one.", code="review_set_not_found"
        )
    return states[-1]


def require_open_review_set(ledger: Ledger) -> ReviewSetState:
    """Return the latest review set. Raise `InvalidInputError` if there is none, or if it is closed."""
    state = get_current_review_set(ledger)
    if state.closing_record:
        raise InvalidInputError(
            "Gate 2 is closed, and accepts no more reviews.",
            "Run `bakeoff gate 2` to see the result.",
            code="review_set_closed",
        )
    return state


def read_reviewer_names(trial: Trial, review_set: ReviewSet) -> list[str]:
    """Return the reviewers' names, by reviewer index.

    Names are not sealed. While the number of reviewers is unchanged, a name that was added to the protocol replaces
    one that was removed from it.
    """
    stored_names: list[str] = json.loads(trial.blobs.get(review_set.names))["names"]
    protocol_names = trial.protocol.gate_2.reviewers if trial.protocol.gate_2 else ()
    if len(protocol_names) != len(stored_names):
        return stored_names

    added_names = (name for name in protocol_names if name not in stored_names)
    return [name if name in protocol_names else next(added_names) for name in stored_names]


def find_reviewer_index(reviewer_names: Sequence[str], name: str) -> int:
    """Return the index of `name`, ignoring case and surrounding whitespace. Raise `InvalidInputError` if absent."""
    for reviewer_index, reviewer_name in enumerate(reviewer_names):
        if reviewer_name.casefold() == name.strip().casefold():
            return reviewer_index
    raise InvalidInputError(
        f"There is no reviewer named {name!r}.", f"Use one of: {', '.join(reviewer_names)}.", code="reviewer_not_found"
    )


def read_unblinding_key(trial: Trial, review_set: ReviewSet) -> UnblindingKey:
    """Return the set's key from its blob. Nothing derived from it may be displayed while the set is open."""
    return UnblindingKey.model_validate_json(trial.blobs.get(review_set.key))


def record_reviewer_responses(trial: Trial, responses: Iterable[ReviewerResponse]) -> int:
    """Append the responses that are new to the current set, and return their number, which is 0 if it is closed.

    If no review is pending afterwards, the same append closes the set.
    """
    with trial.ledger.acquire_write_lock():
        state = get_current_review_set(trial.ledger)
        if state.closing_record:
            return 0

        set_responses = (response for response in responses if response.review_set == state.review_set.id)
        new_responses = [response for response in set_responses if state.is_new_response(response)]
        updated_state = replace(state, responses=(*state.responses, *new_responses))

        records: list[LedgerRecord] = list(new_responses)
        if updated_state.pending_review_count == 0:
            records.append(build_closing_record(trial, state.review_set))
        if records:
            trial.ledger.append(*records)
        return len(new_responses)


def close_review_set_early(trial: Trial, reason: str) -> None:
    """Close the open review set, and store `reason`. Raise `InvalidInputError` if it is blank, or no set is open."""
    if not reason.strip():
        raise InvalidInputError(
            "`--why` is empty.",
            "Give the reason for closing gate 2. It is stored in the trial.",
            code="invalid_closing_reason",
        )
    with trial.ledger.acquire_write_lock():
        review_set = require_open_review_set(trial.ledger).review_set
        trial.ledger.append(build_closing_record(trial, review_set, trial.blobs.put(reason)))


def build_closing_record(trial: Trial, review_set: ReviewSet, reason_blob_id: str | None = None) -> ReviewSetClosed:
    """Return the record that closes `review_set`. `reason_blob_id` is given only when it is closed early."""
    return ReviewSetClosed(review_set=review_set.id, key=read_unblinding_key(trial, review_set), why=reason_blob_id)
