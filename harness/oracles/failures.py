"""The message and output of failed tests, as a grade stores them and as commands print them."""

import textwrap
from collections.abc import Iterable, Sequence

from harness.storage.ledger import FrozenModel

MAX_STORED_FAILURES = 20
"""The maximum number of failures in a grade or a log. `harness.oracles.junit` limits the length of each."""
MAX_PREVIEW_FAILURES = 3
MAX_PREVIEW_LINES = 12


class TestFailure(FrozenModel):
    """What a report says about one failed test. The code under test wrote this text."""

    test: str
    message: str = ""
    output: str = ""
    """The traceback, followed by the test's stdout and stderr."""


def format_failures(failures: Iterable[TestFailure], max_output_lines: int | None = None) -> str:
    """Return each failure's id, with its indented message and output, each cut to `max_output_lines` lines if given."""
    blocks = []
    for failure in failures:
        lines = _truncate_lines(failure.output.splitlines(), max_output_lines)
        message_lines = _truncate_lines(failure.message.splitlines(), max_output_lines)
        if failure.message not in "\n".join(lines):
            lines = message_lines + lines
        blocks.append("\n".join([failure.test, *(textwrap.indent(line, "    ") for line in lines)]))
    return "\n".join(blocks)


def format_failure_preview(failures: Sequence[TestFailure]) -> str:
    """Return the first few `failures`, with a few lines of each, and the number of the others."""
    text = format_failures(failures[:MAX_PREVIEW_FAILURES], MAX_PREVIEW_LINES)
    omitted_count = len(failures) - MAX_PREVIEW_FAILURES
    return f"{text}\n[{omitted_count} more failures]" if omitted_count > 0 else text


def _truncate_lines(lines: list[str], max_line_count: int | None) -> list[str]:
    """Keep both ends: some runners print the assertion before the traceback, and others after it."""
    if max_line_count is None or len(lines) <= max_line_count:
        return lines
    head_count = max_line_count // 2
    omitted_count = len(lines) - max_line_count
    return [*lines[:head_count], f"[{omitted_count} more lines]", *lines[head_count + omitted_count :]]
