"""The size band of a task, which is derived from the number of lines that its reference patch changes."""

from enum import StrEnum

from harness.storage.tasks import Task


class SizeBand(StrEnum):
    """A range of `Task.lines_changed`. Iteration is from smallest to largest; `<` compares the names, not the sizes."""

    TINY = "tiny"
    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"

    @property
    def min_lines(self) -> int:
        """The smallest number of changed lines in the band."""
        return _MIN_LINES_BY_BAND[self]

    def describe_range(self) -> str:
        """Return the band's range as a phrase, such as "5 to 19 lines"."""
        larger_bounds = [band.min_lines for band in SizeBand if band.min_lines > self.min_lines]
        if not larger_bounds:
            return f"{self.min_lines} lines or more"
        if not self.min_lines:
            return f"under {larger_bounds[0]} lines"
        return f"{self.min_lines} to {larger_bounds[0] - 1} lines"


# Sealed draws are stratified by these bounds, so they must not change.
_MIN_LINES_BY_BAND = {SizeBand.TINY: 0, SizeBand.SMALL: 5, SizeBand.MEDIUM: 20, SizeBand.LARGE: 80}


def get_size_band(task: Task) -> SizeBand:
    """Return the band that contains `task.lines_changed`."""
    return next(band for band in reversed(SizeBand) if task.lines_changed >= band.min_lines)
