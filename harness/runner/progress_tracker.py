"""The counts, cost and estimated remaining time of a batch of attempts, for the progress display."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.utils.progress import ProgressStatus


class AttemptProgressTracker:
    """Thread-safe totals for `pending_count` attempts that run `jobs` at a time.

    `total_cost` is the trial's spending before the batch, or None if no model has a price.
    """

    def __init__(self, pending_count: int, jobs: int, total_cost: float | None) -> None:
        self._pending_count = pending_count
        self._jobs = jobs
        self._total_cost = total_cost
        self._start_time_by_attempt: dict[str, float] = {}
        self._completed_count = 0
        self._completed_seconds = 0.0
        self._error_count = 0
        self._lock = threading.Lock()

    @contextmanager
    def track_attempt(self, attempt_id: str) -> Iterator[None]:
        """Count the attempt as running inside the context, and as completed after it."""
        with self._lock:
            self._pending_count -= 1
            self._start_time_by_attempt[attempt_id] = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                self._completed_seconds += time.monotonic() - self._start_time_by_attempt.pop(attempt_id)
                self._completed_count += 1

    def increment_totals(self, *, error_count: int = 0, cost: float = 0) -> None:
        """Add to the number of errors and to the total cost."""
        with self._lock:
            self._error_count += error_count
            if self._total_cost is not None:
                self._total_cost += cost

    def get_status(self) -> ProgressStatus:
        """Return a consistent snapshot of the totals."""
        with self._lock:
            return ProgressStatus(
                running_count=len(self._start_time_by_attempt),
                error_count=self._error_count,
                total_cost=self._total_cost,
                remaining_seconds=self._estimate_remaining_seconds() if self._completed_count else None,
            )

    def _estimate_remaining_seconds(self) -> float:
        """Divide the remaining work among the jobs, but return at least the longest remainder of one attempt."""
        mean_seconds = self._completed_seconds / self._completed_count
        now = time.monotonic()
        remainders = [max(0.0, mean_seconds - (now - start)) for start in self._start_time_by_attempt.values()]
        seconds_per_job = (sum(remainders) + mean_seconds * self._pending_count) / self._jobs
        longest_remainder = mean_seconds if self._pending_count else max(remainders, default=0.0)
        return max(seconds_per_job, longest_remainder)
