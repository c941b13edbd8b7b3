"""Terminal output. Results go to stdout and everything else to stderr, with control characters escaped."""

import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum

CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
MAX_ALIGNED_ROWS = 1000
"""rich lays out about 2,000 rows a second, and a query may return a million."""
COLUMN_GAP = 2


class ExitCode(IntEnum):
    """The exit codes of a command that has a result. An error carries its own."""

    SUCCESS = 0
    NEGATIVE = 1
    UNFINISHED = 3


def escape_control_characters(text: object) -> str:
    """Return `text` with backslash escapes for the characters that could move the cursor or reorder the line."""
    normalized_text = str(text).replace("\r\n", "\n")
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], normalized_text)


def print_stdout(text: object = "") -> None:
    """Print `text` on stdout, escaped and flushed."""
    print(escape_control_characters(text), flush=True)


def print_stderr(text: object) -> None:
    """Print `text` on stderr, escaped and flushed."""
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print one line for each row, never wrapped or truncated, so that ids can be copied and lines searched.

    The columns are aligned, or tab-separated if there are more than `MAX_ALIGNED_ROWS` rows.
    """
    cell_rows = [[_format_cell(value) for value in row] for row in [header, *rows]]
    if len(cell_rows) > MAX_ALIGNED_ROWS + 1:
        lines = ["\t".join(cells) for cells in cell_rows]
    else:
        lines = _align_columns(cell_rows)
    print_stdout("\n".join(lines))


def _format_cell(value: object) -> str:
    return " ".join(escape_control_characters(value).split())


def _align_columns(cell_rows: Sequence[Sequence[str]]) -> list[str]:
    # Lazy: most commands print no table.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, COLUMN_GAP))
    for cells in cell_rows:
        table.add_row(*(Text(cell) for cell in cells))
    buffer = io.StringIO()
    Console(file=buffer, width=sys.maxsize, height=len(cell_rows), color_system=None).print(table)
    return [line.rstrip() for line in buffer.getvalue().splitlines()]


def emit_result(
    as_json: bool,
    result: Mapping[str, object],
    text_output: Callable[[], None] | str,
    exit_code: int = ExitCode.SUCCESS,
) -> None:
    """Print `result` as JSON if `as_json` is true, else print or call `text_output`. Exit if `exit_code` is not 0."""
    if as_json:
        print(json.dumps(result, default=str), flush=True)
    elif isinstance(text_output, str):
        print_stdout(text_output)
    else:
        text_output()
    if exit_code:
        raise SystemExit(int(exit_code))
