"""Loads a CSV file into DuckDB, with the line number of each row."""

import re
from collections import deque
from collections.abc import Collection
from pathlib import Path
from typing import NoReturn

from gates.compare.database import ResultsDatabase
from gates.compare.tables import (
    Table,
    build_select_list,
    compute_max_row_count,
    count_rows,
    get_column_name,
    normalize_spaces,
    require_cell_limit,
)
from harness.errors import InvalidInputError
from harness.utils.csv_tables import CsvTable, read_csv_table

END_MARKER_POSITION = 0
"""The line number of an empty row that is appended to the staged file. After an unclosed quote, DuckDB drops the
remaining rows without an error, and the marker is dropped with them."""
NON_DATA_ROW_COUNT = 2
"""The header and the end marker."""
MIN_BUFFER_BYTES = 2**20
READ_CSV_QUERY = """
    select * from read_csv(
        $1, columns = $2, delim = $3, max_line_size = $4, buffer_size = $4, quote = '"', escape = '"', header = false,
        auto_detect = false, null_padding = true, parallel = false, hive_partitioning = false
    )
"""


def load_csv_table(database: ResultsDatabase, path: Path, expected_columns: Collection[str]) -> Table:
    """Load the rows below the header, except empty rows and repetitions of the header.

    `expected_columns` helps to find the header below a title. Raise `InvalidInputError` for a malformed row.
    """
    import duckdb  # Slow to import.

    source = read_csv_table(path, "results file", expected_columns=expected_columns)
    staging_path = database.allocate_staging_path()
    _write_numbered_lines(source, staging_path)
    try:
        relation = _load_numbered_lines(database, source, staging_path)
    except duckdb.InvalidInputException as error:
        _raise_syntax_error(source, str(error).splitlines()[0])
    staging_path.unlink()

    require_cell_limit(path, count_rows(database, relation) - NON_DATA_ROW_COUNT, len(source.header))
    if not database.fetch_first_row(f"select position from {relation} where position = {END_MARKER_POSITION}"):
        _raise_syntax_error(source, "a quote is not closed")
    _delete_non_data_rows(database, source, relation)
    return Table(path, source.header, relation, "line")


def _write_numbered_lines(source: CsvTable, staging_path: Path) -> None:
    """Copy the lines from the header onwards, each with its line number as a first cell: DuckDB reports none."""
    delimiter = source.delimiter.encode()
    trailing_padding = b" \t" + delimiter  # DuckDB would count trailing blank cells as excess columns.
    lines = source.data.splitlines()[source.header_line - 1 :]
    data = b"".join(
        b"%d%b%b\n" % (line_number, delimiter, line.rstrip(trailing_padding))
        for line_number, line in enumerate(lines, source.header_line)
    )
    # DuckDB recognizes an opening quote after at most one space.
    data = re.sub(re.escape(delimiter) + b' {2,}"', delimiter + b' "', data)
    staging_path.write_bytes(data + b"%d\n" % END_MARKER_POSITION)


def _load_numbered_lines(database: ResultsDatabase, source: CsvTable, staging_path: Path) -> str:
    """Create a table of the header, the rows and the end marker, truncated past the cell limit. Return its name."""
    columns = [get_column_name(index) for index in range(len(source.header))]
    column_types = {"position": "bigint"} | dict.fromkeys(columns, "varchar")
    # A quoted cell that spans lines contains the numbers of its continuation lines.
    cells = [
        rf"if(contains({column}, chr(10)), regexp_replace({column}, '\n\d+.', chr(10), 'g'), {column})"
        for column in columns
    ]
    row_limit = compute_max_row_count(len(columns)) + NON_DATA_ROW_COUNT + 1
    query = f"select {build_select_list(cells)} from ({READ_CSV_QUERY}) limit {row_limit}"
    buffer_size = staging_path.stat().st_size + MIN_BUFFER_BYTES
    return database.create_table(query, str(staging_path), column_types, source.delimiter, buffer_size)


def _delete_non_data_rows(database: ResultsDatabase, source: CsvTable, relation: str) -> None:
    """Delete the header, its repetitions, empty rows and the end marker."""
    matches_cells = " and ".join(f"{get_column_name(index)} = ?" for index in range(len(source.header)))
    database.execute(f"delete from {relation} where position <= ?", source.header_line)
    database.execute(f"delete from {relation} where {matches_cells}", *map(normalize_spaces, source.header))
    database.execute(f"delete from {relation} where {matches_cells}", *("" for _ in source.header))


def _raise_syntax_error(source: CsvTable, reason: str) -> NoReturn:
    """Raise the error of the first malformed row. `CsvTable` names its line in the user's file, and DuckDB cannot."""
    deque(source.iter_rows(), maxlen=0)
    raise InvalidInputError(
        f"Cannot read {source.path} as CSV: {reason}.", "Check the file's quoting.", code="invalid_csv"
    ) from None
