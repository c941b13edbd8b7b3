"""One reviewer's queue, clock and submissions. This module never reads which agent produced a diff."""

import threading
import time
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from gates.review.records import (
    MAX_NOTE_LENGTH,
    ReviewerRecusal,
    ReviewItem,
    ReviewSet,
    ReviewVerdict,
    SideGuess,
    SubmittedReview,
)
from gates.review.server.clock import ReviewClock, load_review_clock, save_review_clock
from gates.review.server.errors import RequestConflictError
from gates.review.state import get_current_review_set, read_reviewer_names, record_reviewer_responses
from harness.storage.ledger import FrozenModel
from harness.trial import Trial

GUESS_BY_FORM_VALUE: dict[str, SideGuess] = {"current": "incumbent", "new": "challenger", "unsure": "unsure"}
"""The page avoids the words `incumbent` and `challenger`, because they may be the names of the trial's agents."""
MAX_TAB_ID_LENGTH = 100
MIN_REVIEW_SECONDS = 0.001


class SessionRequest(FrozenModel):
    """The body of a POST request: the item that it concerns, and the browser tab that sent it."""

    item_id: str
    tab_id: Annotated[str, Field(max_length=MAX_TAB_ID_LENGTH)]
    seconds_since_hidden: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """In a request to stop the clock, the time since the page hid the diff."""


class ReviewSubmission(SessionRequest):
    """The body of a request that submits the review form."""

    verdict: ReviewVerdict
    guess: Literal["current", "new", "unsure"]
    note: Annotated[str, Field(max_length=MAX_NOTE_LENGTH)] = ""


class SessionStatus(FrozenModel):
    """A reviewer's progress and clock. It is the response to `status` and to every POST request."""

    reviewer_name: str
    idle_timeout_seconds: float
    is_closed: bool
    """Whether the review set was closed, or replaced by a newer one."""
    completed_count: int
    total_count: int
    item_id: str | None
    """The current item, or None if there is nothing to review."""
    elapsed_seconds: float
    active_tab_id: str | None
    """The tab that owns the clock, or None if the clock is not running."""


class DiffNotOpenError(RequestConflictError):
    """The request concerns an item that is not the reviewer's current one, or whose clock is not running."""

    def __init__(self) -> None:
        super().__init__("That diff is not open. Resume it first.")


class ReviewSession:
    """Handles one reviewer's requests. It is thread-safe, and keeps all state on disk, so it survives a restart.

    Only the first pending item of the queue, the current item, can be acted on. A `SessionRequest` for any other item,
    such as a repeated submission, changes nothing. Each action returns the resulting status.
    """

    def __init__(
        self, trial: Trial, review_set: ReviewSet, reviewer_index: int, get_time: Callable[[], float] = time.time
    ) -> None:
        self._trial = trial
        self._review_set = review_set
        self._reviewer_index = reviewer_index
        self._get_time = get_time
        self._reviewer_name = read_reviewer_names(trial, review_set)[reviewer_index]
        self._lock = threading.Lock()
        self._clock_path = trial.state_directory / "review-clocks" / f"{review_set.id}-{reviewer_index}.json"
        self._clock_path.parent.mkdir(exist_ok=True)

    def get_status(self) -> SessionStatus:
        """Return the reviewer's progress, with the clock of the current item."""
        state = get_current_review_set(self._trial.ledger)
        is_replaced = state.review_set.id != self._review_set.id
        is_closed = is_replaced or state.closing_record is not None
        queue = [] if is_replaced else state.get_queue(self._reviewer_index)
        pending_items = [] if is_replaced else state.list_pending_items(self._reviewer_index)
        clock = load_review_clock(self._clock_path, pending_items[0].id) if pending_items and not is_closed else None
        return SessionStatus(
            reviewer_name=self._reviewer_name,
            idle_timeout_seconds=self._review_set.idle_seconds,
            is_closed=is_closed,
            completed_count=len(queue) - len(pending_items),
            total_count=len(queue),
            item_id=clock.item_id if clock else None,
            elapsed_seconds=clock.seconds if clock else 0,
            active_tab_id=clock.tab_id if clock and clock.is_running(self._get_time()) else None,
        )

    def start_clock(self, request: SessionRequest) -> SessionStatus:
        """Start the clock, and make the requesting tab its owner."""
        return self._update_clock(request.item_id, lambda clock, now: clock.start(request.tab_id, now))

    def record_heartbeat(self, request: SessionRequest) -> SessionStatus:
        """Count the time since the requesting tab's last heartbeat."""
        return self._update_clock(request.item_id, lambda clock, now: clock.record_heartbeat(request.tab_id, now))

    def stop_clock(self, request: SessionRequest) -> SessionStatus:
        """Stop the clock as of the time when the requesting tab hid the diff."""
        return self._update_clock(
            request.item_id, lambda clock, now: clock.stop(request.tab_id, now - request.seconds_since_hidden)
        )

    def submit_review(self, submission: ReviewSubmission) -> SessionStatus:
        """Record a review with the clock's time. Raise `DiffNotOpenError` if the clock has counted no time."""
        with self._lock:
            if self._is_current_item(submission.item_id):
                self._record_review(submission)
        return self.get_status()

    def record_recusal(self, request: SessionRequest) -> SessionStatus:
        """Recuse the reviewer from the item's task."""
        with self._lock:
            if self._is_current_item(request.item_id):
                task_id = self._get_item(request.item_id).task
                recusal = ReviewerRecusal(review_set=self._review_set.id, reviewer=self._reviewer_index, task=task_id)
                record_reviewer_responses(self._trial, [recusal])
        return self.get_status()

    def require_open_item(self, item_id: str) -> ReviewItem:
        """Return the item if it is current and its clock is running, and otherwise raise `DiffNotOpenError`.

        Every request for code calls this first, so that reviewers cannot read code without being timed.
        """
        status = self.get_status()
        if status.item_id != item_id or status.active_tab_id is None:
            raise DiffNotOpenError
        return self._get_item(item_id)

    def _get_item(self, item_id: str) -> ReviewItem:
        return next(item for item in self._review_set.items if item.id == item_id)

    def _is_current_item(self, item_id: str) -> bool:
        return self.get_status().item_id == item_id

    def _record_review(self, submission: ReviewSubmission) -> None:
        clock = load_review_clock(self._clock_path, submission.item_id)
        seconds = clock.compute_elapsed_seconds(self._get_time())
        if not seconds:
            raise DiffNotOpenError

        review = SubmittedReview(
            review_set=self._review_set.id,
            reviewer=self._reviewer_index,
            item=submission.item_id,
            seconds=max(round(seconds, 3), MIN_REVIEW_SECONDS),
            timing="observed",
            verdict=submission.verdict,
            guess=GUESS_BY_FORM_VALUE[submission.guess],
            note=self._trial.blobs.put(submission.note) if submission.note.strip() else None,
        )
        record_reviewer_responses(self._trial, [review])

    def _update_clock(self, item_id: str, update: Callable[[ReviewClock, float], ReviewClock]) -> SessionStatus:
        """Store `update(clock, now)` as the item's clock, if the item is current."""
        with self._lock:
            if self._is_current_item(item_id):
                clock = load_review_clock(self._clock_path, item_id)
                updated_clock = update(clock, self._get_time())
                if updated_clock != clock:
                    save_review_clock(self._clock_path, updated_clock)
            return self.get_status()
