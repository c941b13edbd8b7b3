"""The step that each worker thread is running, so that progress can say what a slow item is waiting for."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Activity(NamedTuple):
    """The current step of the item `label`. `started_at` is the step's start, by `time.monotonic`."""

    label: str
    step: str
    started_at: float


_activity_by_thread: dict[int, Activity] = {}


@contextmanager
def track_activity(label: str, first_step: str) -> Iterator[None]:
    """Attribute this thread's steps to the item `label` until the block ends. Not reentrant."""
    _activity_by_thread[threading.get_ident()] = Activity(label, first_step, time.monotonic())
    try:
        yield
    finally:
        del _activity_by_thread[threading.get_ident()]


def set_current_step(step: str) -> None:
    """Start `step`, a phrase such as "running `setup`". It has no effect outside `track_activity`."""
    if activity := _activity_by_thread.get(threading.get_ident()):
        _activity_by_thread[threading.get_ident()] = Activity(activity.label, step, time.monotonic())


def list_slow_activities(min_seconds: float) -> list[Activity]:
    """Return the activities whose step started at least `min_seconds` ago, longest first."""
    latest_start = time.monotonic() - min_seconds
    activities = [activity for activity in _activity_by_thread.copy().values() if activity.started_at <= latest_start]
    return sorted(activities, key=lambda activity: activity.started_at)
