"""Tolerant reading of CSV files saved from spreadsheets, and writing of CSV that no spreadsheet runs as a formula."""

import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.errors import InvalidInputError
from harness.utils.filesystem import read_text_with_limit

MAX_TABLE_BYTES = 512 * 1024**2
DELIMITERS = ",;\t|"
HEADER_SEARCH_BYTES = 1024**2
HEADER_SEARCH_ROWS = 40
"""How many non-empty rows are considered for the header."""
HEADER_SEARCH_TOTAL_ROWS = 50 * HEADER_SEARCH_ROWS
"""How many rows, including empty ones, are read to find those."""
MAX_COLUMN_LIST_CHARACTERS = 300
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
FORMULA_PATTERN = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
NUMBER_PATTERN = re.compile(r"[+-]?(\d{1,18}([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,2})?")
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

_field_size_limit_lock = threading.Lock()


def normalize_column_name(name: str) -> str:
    """Return `name` in snake_case: `Task ID`, `task-id` and ` TASK_ID ` all give `task_id`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def find_column_index(path: Path, header: Sequence[str], names: Iterable[str]) -> int | None:
    """Return the index in `header` of the first of `names` that it has, comparing normalized names, or None.

    Raise `InvalidInputError`, which names `path`, if two columns have that name.
    """
    column_names = [normalize_column_name(name) for name in header]
    for name in map(normalize_column_name, names):
        if column_names.count(name) > 1:
            raise InvalidInputError(
                f"{path}: two columns are named `{name}`.", "Rename or remove one.", code="duplicate_column"
            )
        if name in column_names:
            return column_names.index(name)
    return None


@dataclass(frozen=True)
class CsvTable:
    """A CSV file whose delimiter and header have been detected. Its rows are parsed on demand."""

    path: Path
    header: tuple[str, ...]
    """The column names as written, without surrounding whitespace. A name may be empty, and names may repeat."""
    header_line: int
    """The number, from 1, of the line on which the header starts."""
    delimiter: str
    data: bytes
    """The file's content as UTF-8, without a byte order mark."""

    def find_column(self, *names: str) -> int | None:
        """Return the index of the first of `names` that the header has, or None."""
        return find_column_index(self.path, self.header, names)

    def require_column(self, *names: str) -> int:
        """Return the index of the first of `names` that the header has, or raise `InvalidInputError`."""
        index = self.find_column(*names)
        if index is None:
            column_list = ", ".join(filter(None, self.header))[:MAX_COLUMN_LIST_CHARACTERS]
            raise self.build_line_error(
                self.header_line,
                f"there is no column `{names[0]}`, only: {column_list}",
                "Add the column.",
                code="column_not_found",
            )
        return index

    def iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and stripped cells of each row below the header, padded to the header's width.

        Skip empty rows and repeated headers. Raise `InvalidInputError` for unbalanced quotes or extra non-empty cells.
        """
        header = list(self.header)
        reader = csv.reader(_open_text(self.data), delimiter=self.delimiter, skipinitialspace=True, strict=True)
        while True:
            line_number = reader.line_num + 1
            try:
                row = _read_row(reader)
            except csv.Error as error:
                raise self.build_line_error(
                    line_number, f"its quotes are unbalanced ({error})", "Correct the row.", code="unbalanced_quotes"
                ) from None
            if row is None:
                return
            if line_number <= self.header_line:
                continue

            cells = list(map(str.strip, row))
            if len(cells) != len(header):
                cells = self._resize_row(line_number, cells)
            if any(cells) and cells != header:
                yield line_number, cells

    def iter_records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield the line number of each row, and its cells by normalized column name, with `escape_formula` undone.

        If two columns have the same name, the first is used.
        """
        reversed_names = [normalize_column_name(name) for name in reversed(self.header)]
        for line_number, cells in self.iter_rows():
            reversed_values = map(_unescape_formula, reversed(cells))
            yield line_number, dict(zip(reversed_names, reversed_values, strict=True))

    def build_line_error(
        self, line_number: int, message: str, next_step: str, *, code: str = "invalid_row"
    ) -> InvalidInputError:
        """Return an error whose cause is the file, `line_number` and `message`, which has no final full stop."""
        return InvalidInputError(f"{self.path}, line {line_number}: {message}.", next_step, code=code)

    def _resize_row(self, line_number: int, cells: list[str]) -> list[str]:
        """Add or remove empty trailing cells to match the header's width."""
        width = len(self.header)
        if any(cells[width:]):
            raise self.build_line_error(
                line_number,
                f"the row has more cells than the header's {width}",
                f"Put quotes around a value that contains {self.delimiter!r}.",
                code="too_many_cells",
            )
        return (cells + [""] * width)[:width]


class _Row(NamedTuple):
    line_number: int
    cells: list[str]


class _HeaderCandidate(NamedTuple):
    """The likeliest header under one delimiter. Of several candidates, the one with the highest `score` is chosen."""

    delimiter: str
    row: _Row
    score: tuple[int, ...]


def read_csv_table(
    path: Path, description: str, *, expected_columns: Collection[str] = (), max_bytes: int = MAX_TABLE_BYTES
) -> CsvTable:
    """Read `path`, and detect its delimiter and its header, which may be below a title.

    `description` names the file in errors. `expected_columns` are names that the header is likely to have. Raise
    `InvalidInputError` if the file is a workbook, unreadable, over `max_bytes`, not UTF-8 or empty.
    """
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise InvalidInputError(
            f"The {description} {path} is a workbook.", "Save the sheet as CSV (UTF-8).", code="workbook_not_supported"
        )

    data = read_text_with_limit(path, max_bytes, description).encode()
    expected_names = set(map(normalize_column_name, expected_columns))
    candidates = []
    for delimiter in DELIMITERS:
        rows = _read_leading_rows(data, delimiter)
        if rows:
            candidates.append(_select_header(rows, delimiter, expected_names))
    if not candidates:
        raise InvalidInputError(
            f"The {description} {path} is empty.", "Check that it is the right file.", code="empty_table"
        )

    header = max(candidates, key=lambda candidate: candidate.score)
    return CsvTable(path, tuple(header.row.cells), header.row.line_number, header.delimiter, data)


def _open_text(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def _read_row(reader: Iterator[list[str]]) -> list[str] | None:
    """Return the next row, or None at the end. The field size limit is process-wide, so it is raised only meanwhile."""
    with _field_size_limit_lock:
        previous_limit = csv.field_size_limit(MAX_TABLE_BYTES)
        try:
            return next(reader, None)
        finally:
            csv.field_size_limit(previous_limit)


def _read_leading_rows(data: bytes, delimiter: str) -> list[_Row]:
    """Return the first non-empty rows, without their empty trailing cells."""
    prefix = data[:HEADER_SEARCH_BYTES].decode(errors="ignore").encode()  # the slice may end inside a character
    reader = csv.reader(_open_text(prefix), delimiter=delimiter)
    rows: list[_Row] = []
    for _ in range(HEADER_SEARCH_TOTAL_ROWS):
        line_number = reader.line_num + 1
        row = _read_row(reader)
        if row is None:
            break

        cells = [cell.strip().strip('"') for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(_Row(line_number, cells))
        if len(rows) == HEADER_SEARCH_ROWS:
            break
    return rows


def _select_header(rows: list[_Row], delimiter: str, expected_names: set[str]) -> _HeaderCandidate:
    """Select the first row with the most `expected_names` or, if none has any, the first of the most common width."""
    width_counts = Counter(len(row.cells) for row in rows)
    common_width = max(width_counts, key=lambda width: (width > 1, width_counts[width], width))
    is_mostly_single_column = width_counts[1] > width_counts[common_width]

    def score_row(row: _Row) -> tuple[int, bool]:
        is_full_width = len(row.cells) >= common_width
        match_count = len(expected_names.intersection(map(normalize_column_name, row.cells)))
        is_plausible_header = is_full_width or match_count > 1 or is_mostly_single_column
        return match_count if is_plausible_header else 0, is_full_width

    header_row = max(rows, key=score_row)
    match_count, _ = score_row(header_row)
    score = (match_count, common_width > 1, width_counts[common_width], common_width)
    return _HeaderCandidate(delimiter, header_row, score)


def parse_number(text: str) -> float:
    """Parse a number with a decimal point or comma. Raise ValueError for other text, and for the ambiguous `1,250`."""
    number = text.strip().replace("−", "-")
    if AMBIGUOUS_NUMBER_PATTERN.fullmatch(number):
        raise ValueError(f"{text!r} could mean {number.replace(',', '')} or {number.replace(',', '.')}")
    if not NUMBER_PATTERN.fullmatch(number):
        raise ValueError(f"{text[:60]!r} is not a number")
    return float(number.replace(",", "."))


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return a CSV file in which every cell has passed through `escape_formula`. None is an empty cell."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(escape_formula, header))
    writer.writerows(map(escape_formula, row) for row in rows)
    return buffer.getvalue().encode("utf-8-sig", errors="replace")  # Excel misreads UTF-8 without a byte order mark


def escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula. Return other values unchanged."""
    if cell is None or isinstance(cell, int | float):
        return cell
    return f"'{cell}" if FORMULA_PATTERN.match(str(cell).lstrip("'")) else cell


def _unescape_formula(cell: str) -> str:
    is_escaped = cell.startswith("'") and FORMULA_PATTERN.match(cell.lstrip("'"))
    return cell[1:] if is_escaped else cell
