"""CSV output in which no cell is a spreadsheet formula."""

import csv
import io

from harness.utils.csv_tables import escape_formula
from reports.formatting import escape_unprintable_characters
from reports.sql.database import QueryResult


def format_query_result_csv(result: QueryResult) -> str:
    """Return `result` as CSV with a header row. Formulas and unprintable characters in strings are escaped."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for row in (result.columns, *result.rows):
        writer.writerow(map(_escape_cell, row))
    return buffer.getvalue()


def _escape_cell(value: object) -> object:
    return escape_formula(escape_unprintable_characters(value)) if isinstance(value, str) else value
