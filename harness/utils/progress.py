"""The interface through which long-running library code reports progress to its caller."""

from collections.abc import Callable
from typing import NamedTuple


class ProgressStatus(NamedTuple):
    """The current state of a run of attempts."""

    running_count: int
    error_count: int
    total_cost: float | None
    """The cost of the entire trial, or None if no model has a price."""
    remaining_seconds: float | None
    """An estimate, or None until an attempt has finished."""


class ProgressReporter:
    """A reporter that discards everything. The commands pass a subclass that draws on the terminal."""

    def begin(self, description: str, total: int) -> None:
        """Start a phase of `total` steps."""

    def set_status_provider(self, get_status: Callable[[], ProgressStatus]) -> None:
        """Set the source of the current phase's status. `get_status` may be called at any time, from any thread."""

    def advance(self, line: str = "") -> None:
        """Complete one step, which `line` describes if it is not empty."""

    def log_message(self, line: str) -> None:
        """Show `line` without completing a step."""


NULL_PROGRESS = ProgressReporter()
