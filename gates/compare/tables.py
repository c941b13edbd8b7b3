"""A CSV, JSON or Parquet file after DuckDB has loaded it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gates.compare.database import ResultsDatabase
from harness.errors import InvalidInputError
from harness.utils.csv_tables import find_column_index

MAX_CELLS = 50_000_000
WHITESPACE_PATTERN = r"[\s\pZ\v\x1c-\x1f\x85]+"
"""The characters that `str.strip` removes, in RE2 syntax."""
SPACE_VARIANT_PATTERN = "[\u00a0\u2000-\u200a\u202f\u205f\u3000]"
"""Spaces that look like U+0020, such as the no-break space. RE2 and `re` both accept this pattern and the next."""
INVISIBLE_CHARACTER_PATTERN = "[\u00ad\u200b\u200e\u200f\u2060\ufeff]"


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of one file, as text."""

    path: Path
    header: Sequence[str]
    relation: str
    """The name of the SQL table. It has a `position` column and, for each index of `header`, a text column named by
    `get_column_name`. Cells have passed `normalize_spaces`, and are never null."""
    position_unit: str
    """What `position` counts, from 1: "line" or "row"."""

    def find_column(self, names: Sequence[str]) -> int | None:
        """Return the index of the first of `names` that is in the header. Raise `InvalidInputError` if it repeats."""
        return find_column_index(self.path, self.header, names)

    def format_location(self, position: int) -> str:
        """Return the path and position of a row, for an error message."""
        return f"{self.path}, {self.position_unit} {position}"


def get_column_name(index: int) -> str:
    """Return the SQL name of the column at `index`."""
    return f"column_{index}"


def normalize_spaces(text: str) -> str:
    """Return `text` stripped, without invisible characters, and with U+0020 for each other kind of space."""
    if text.isascii():
        return text.strip()
    visible_text = re.sub(INVISIBLE_CHARACTER_PATTERN, "", text)
    return re.sub(SPACE_VARIANT_PATTERN, " ", visible_text).strip()


def build_cell_expression(text_expression: str) -> str:
    """Return SQL that applies `normalize_spaces` to `text_expression`, and converts null to an empty string."""
    visible_text = f"regexp_replace({text_expression}, '{INVISIBLE_CHARACTER_PATTERN}', '', 'g')"
    spaced_text = f"regexp_replace({visible_text}, '{SPACE_VARIANT_PATTERN}', ' ', 'g')"
    text = f"if(strlen({text_expression}) = length({text_expression}), {text_expression}, {spaced_text})"
    return f"coalesce(regexp_replace({text}, '^{WHITESPACE_PATTERN}|{WHITESPACE_PATTERN}$', '', 'g'), '')"


def build_select_list(text_expressions: Sequence[str]) -> str:
    """Return the SQL select list of a `Table.relation` whose cells are `text_expressions`."""
    cells = [
        f"{build_cell_expression(expression)} as {get_column_name(index)}"
        for index, expression in enumerate(text_expressions)
    ]
    return ", ".join(["position", *cells])


def count_rows(database: ResultsDatabase, relation: str) -> int:
    """Return the number of rows in the SQL table `relation`."""
    return int(database.fetch_value(f"select count(*) from {relation}"))


def compute_max_row_count(column_count: int) -> int:
    """Return the number of rows that a table with `column_count` columns may have."""
    return MAX_CELLS // max(column_count, 1)


def require_cell_limit(path: Path, row_count: int, column_count: int) -> None:
    """Raise `InvalidInputError` if the table in `path` has more than `MAX_CELLS` cells."""
    if row_count > compute_max_row_count(column_count):
        raise InvalidInputError(
            f"{path} exceeds the limit of {MAX_CELLS:,} cells.",
            "Keep only the columns that are compared.",
            code="too_many_cells",
        )
