"""The totals and the estimated remaining time of a batch."""

import time

from harness.runner.progress_tracker import AttemptProgressTracker
from harness.utils.progress import ProgressStatus


def test_progress_tracker_divides_remaining_time_among_jobs(monkeypatch):
    now = 0.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    tracker = AttemptProgressTracker(pending_count=6, jobs=2, total_cost=1.5)
    with tracker.track_attempt("slow"):
        with tracker.track_attempt("fast"):
            status = tracker.get_status()
            assert status == ProgressStatus(running_count=2, error_count=0, total_cost=1.5, remaining_seconds=None)
            now = 100.0

        tracker.increment_totals(error_count=1, cost=0.25)
        status = tracker.get_status()
        assert status == ProgressStatus(running_count=1, error_count=1, total_cost=1.75, remaining_seconds=200)
