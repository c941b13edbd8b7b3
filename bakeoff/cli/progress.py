"""Progress on stderr: a live bar on a terminal, and log lines elsewhere."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, override

from bakeoff.cli.output import escape_control_characters, print_stderr
from harness.utils.activity import Activity, list_slow_activities
from harness.utils.progress import ProgressReporter, ProgressStatus

if TYPE_CHECKING:
    from rich.console import RenderableType

PROGRESS_HEARTBEAT_SECONDS = 60.0
"""The longest interval between two log lines."""
LOGGED_STEP_SECONDS = 10.0
"""A step that takes this long gets a log line, and another after each `PROGRESS_HEARTBEAT_SECONDS`."""
DRAWN_STEP_SECONDS = 2.0
"""A step that takes this long is shown below the bar."""
MAX_DRAWN_STEPS = 8
BAR_WIDTH = 12


def format_activity(activity: Activity) -> str:
    """Return the item, its current step and the time since that step started."""
    return f"{activity.label}: {activity.step} ({timedelta(seconds=round(time.monotonic() - activity.started_at))})"


class CountingProgress(ProgressReporter):
    """Counts the completed items of the current phase, and formats a summary of them."""

    def __init__(self) -> None:
        self._reset("", 0)

    def _reset(self, description: str, total: int) -> None:
        self.description = description
        self.total = total
        self.completed_count = 0
        self._started_at = time.monotonic()
        self._status_provider: Callable[[], ProgressStatus] | None = None

    @override
    def begin(self, description: str, total: int) -> None:
        self._reset(description, total)

    @override
    def set_status_provider(self, provider: Callable[[], ProgressStatus]) -> None:
        self._status_provider = provider

    def format_summary(self) -> str:
        """Return the counts, the cost and the estimated remaining time, as far as each is known."""
        parts = [f"{self.completed_count}/{self.total} done"]
        status_provider = self._status_provider
        if status_provider is None:
            remaining_seconds = self._estimate_remaining_seconds()
        else:
            status = status_provider()
            remaining_seconds = status.remaining_seconds
            parts.append(f"{status.running_count} running")
            parts.append("1 error" if status.error_count == 1 else f"{status.error_count} errors")
            if status.total_cost is not None:
                parts.append(f"{status.total_cost:,.2f} spent")
        if remaining_seconds is not None:
            parts.append(f"{timedelta(seconds=round(remaining_seconds))} left")
        return ", ".join(parts)

    def _estimate_remaining_seconds(self) -> float | None:
        completed_count = self.completed_count
        if not completed_count:
            return None
        seconds_per_item = (time.monotonic() - self._started_at) / completed_count
        return seconds_per_item * max(0, self.total - completed_count)


class LineProgress(CountingProgress):
    """Prints a line for each completed item, for a log file."""

    def __init__(self) -> None:
        super().__init__()
        self.stop_event = threading.Event()
        self._logged_at_by_activity: dict[Activity, float] = {}
        self._last_line_at = time.monotonic()

    @override
    def begin(self, description: str, total: int) -> None:
        super().begin(description, total)
        self.log_message(f"{description}: {total} to do")

    @override
    def advance(self, message: str = "") -> None:
        self.completed_count += 1
        self.log_message(f"[{self.format_summary()}] {message}")

    @override
    def log_message(self, message: str) -> None:
        self._last_line_at = time.monotonic()
        print_stderr(message)

    def emit_heartbeats(self) -> None:
        """Print slow steps, and the summary after `PROGRESS_HEARTBEAT_SECONDS` idle, until `stop_event` is set."""
        while not self.stop_event.wait(min(PROGRESS_HEARTBEAT_SECONDS, LOGGED_STEP_SECONDS) / 10):
            self._log_slow_activities()
            idle_seconds = time.monotonic() - self._last_line_at
            if self.description and idle_seconds >= PROGRESS_HEARTBEAT_SECONDS:
                self.log_message(f"[{self.format_summary()}]")

    def _log_slow_activities(self) -> None:
        now = time.monotonic()
        for activity in list_slow_activities(LOGGED_STEP_SECONDS):
            if now - self._logged_at_by_activity.get(activity, -math.inf) >= PROGRESS_HEARTBEAT_SECONDS:
                self._logged_at_by_activity[activity] = now
                self.log_message(format_activity(activity))


class BarProgress(CountingProgress):
    """Draws a bar while `display` is entered, and prints messages above it."""

    def __init__(self) -> None:
        # Lazy: only a terminal needs rich.
        from rich.console import Console
        from rich.live import Live

        super().__init__()
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.display = Live(console=console, get_renderable=self._render_bar, transient=True, redirect_stdout=False)

    def _render_bar(self) -> RenderableType:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 1))
        if self.description:
            label = Text(escape_control_characters(self.description))
            bar = ProgressBar(max(self.total, 1), self.completed_count, width=BAR_WIDTH)
            grid.add_row(label, bar, Text(self.format_summary()))
        activities = list_slow_activities(DRAWN_STEP_SECONDS)[:MAX_DRAWN_STEPS]
        return Group(grid, *(Text(escape_control_characters(format_activity(activity))) for activity in activities))

    @override
    def advance(self, message: str = "") -> None:
        self.completed_count += 1
        if message:
            self.log_message(message)

    @override
    def log_message(self, message: str) -> None:
        self.display.console.print(escape_control_characters(message), soft_wrap=True)


@contextmanager
def open_progress_display() -> Iterator[ProgressReporter]:
    """Yield a `BarProgress` if stderr is a terminal, else a `LineProgress`."""
    if sys.stderr.isatty():
        bar_progress = BarProgress()
        with bar_progress.display:
            yield bar_progress
        return

    line_progress = LineProgress()
    threading.Thread(target=line_progress.emit_heartbeats, daemon=True).start()
    try:
        yield line_progress
    finally:
        line_progress.stop_event.set()
