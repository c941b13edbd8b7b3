"""The review clock. The server stores it on disk, and adds only time that a page has confirmed.

One browser tab at a time owns the clock, and sends a heartbeat every two seconds while it displays the diff. Each
heartbeat adds the time since the previous one. A gap longer than the timeout, as when a laptop sleeps, adds nothing and
stops the clock. Every timestamp is in seconds since the epoch.
"""

from pathlib import Path
from typing import Annotated, Self

from pydantic import ConfigDict, Field

from harness.storage.ledger import FrozenModel
from harness.utils.filesystem import write_file_atomically

HEARTBEAT_INTERVAL_SECONDS = 2.0
HEARTBEAT_TIMEOUT_SECONDS = 15.0


class ReviewClock(FrozenModel):
    """One reviewer's time on one item. It is immutable: each operation returns the updated clock."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    item_id: Annotated[str, Field(alias="item")]
    seconds: float = 0
    """The time counted up to the last start, heartbeat or stop."""
    tab_id: Annotated[str | None, Field(alias="tab")] = None
    """The tab that owns the clock, or None if the clock is stopped."""
    last_heartbeat_at: Annotated[float, Field(alias="heard")] = 0

    def is_running(self, now: float) -> bool:
        """Return whether a tab owns the clock and its last heartbeat is within the timeout."""
        return self.tab_id is not None and now - self.last_heartbeat_at <= HEARTBEAT_TIMEOUT_SECONDS

    def start(self, tab_id: str, now: float) -> Self:
        """Give the clock to `tab_id`, and count from `now`.

        A tab starts the clock again once it has rendered the diff, which discards the loading time. If another tab owns
        the clock, that tab may have crashed, so it is credited with at most one heartbeat interval.
        """
        if tab_id == self.tab_id:
            seconds = self.seconds
        else:
            seconds = self.compute_elapsed_seconds(min(now, self.last_heartbeat_at + HEARTBEAT_INTERVAL_SECONDS))
        return self.model_copy(update={"seconds": seconds, "tab_id": tab_id, "last_heartbeat_at": now})

    def record_heartbeat(self, tab_id: str, now: float) -> Self:
        """Add the time since the last heartbeat, or stop if it has timed out. Ignore a tab that is not the owner."""
        if tab_id != self.tab_id:
            return self

        seconds = self.compute_elapsed_seconds(now)
        owner_tab_id = tab_id if self.is_running(now) else None
        return self.model_copy(update={"seconds": seconds, "tab_id": owner_tab_id, "last_heartbeat_at": now})

    def stop(self, tab_id: str, hidden_at: float) -> Self:
        """Stop the clock as of `hidden_at`, when the page hid the diff. Ignore a tab that is not the owner.

        The request may arrive much later than `hidden_at`, as after a restart of the server.
        """
        if tab_id != self.tab_id:
            return self
        return self.model_copy(update={"seconds": self.compute_elapsed_seconds(hidden_at), "tab_id": None})

    def compute_elapsed_seconds(self, now: float) -> float:
        """Return the counted time, plus the time since the last heartbeat if the clock is running."""
        if not self.is_running(now):
            return self.seconds
        return self.seconds + max(0.0, now - self.last_heartbeat_at)


def load_review_clock(path: Path, item_id: str) -> ReviewClock:
    """Return the clock stored at `path` if it is for `item_id`, and otherwise a new, stopped clock.

    A reviewer has one item open at a time, so one file for each reviewer is enough.
    """
    if path.exists():
        clock = ReviewClock.model_validate_json(path.read_bytes())
        if clock.item_id == item_id:
            return clock
    return ReviewClock(item_id=item_id)


def save_review_clock(path: Path, clock: ReviewClock) -> None:
    """Write `clock` to `path` atomically."""
    write_file_atomically(path, clock.model_dump_json().encode())
