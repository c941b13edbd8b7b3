"""An in-memory DuckDB database of the ledger's views, with no access to files, hosts or extensions."""

import json
import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import duckdb

from harness.errors import InvalidInputError
from reports.sql.views import VIEW_DEFINITIONS, ViewDataSource, ViewRow

logger = logging.getLogger(__name__)

MAX_QUERY_ROWS = 1_000_000
READ_ONLY_STATEMENT_TYPES = (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN)
LEDGER_DATABASE_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "4GB",
    "threads": 1,  # A fixed summation order makes floating-point sums identical on every machine.
}
QUERY_HINT = (
    f'The views are {", ".join(VIEW_DEFINITIONS)}. List a view\'s columns with `bakeoff sql "describe attempts"`.'
)


@dataclass(frozen=True)
class QueryResult:
    """The rows of a query. Column names are unique."""

    columns: list[str]
    rows: list[tuple[Any, ...]]

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return each row as a dict by column name."""
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def to_json_value(self) -> object:
        """Return `to_dicts()` with decimals as floats, dates and times in ISO format, and NaN and infinity as None."""
        return _convert_to_json_value(self.to_dicts())


def _convert_to_json_value(value: object) -> object:
    if isinstance(value, dict):
        return {str(_convert_to_json_value(key)): _convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_value(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, date):
        return value.isoformat()
    return value


class LedgerDatabase:
    """A DuckDB connection with one table for each of `view_names`, filled from `source`."""

    def __init__(self, source: ViewDataSource, view_names: Iterable[str]) -> None:
        self.connection = duckdb.connect(config=LEDGER_DATABASE_CONFIG)
        self.connection.execute("set timezone = 'UTC'")
        self.connection.execute("set enable_external_access = false; set lock_configuration = true")
        for name in view_names:
            view = VIEW_DEFINITIONS[name]
            self.create_table(name, view.column_types, view.iter_rows(source))

    def create_table(self, name: str, column_types: Mapping[str, str], rows: Iterable[ViewRow]) -> None:
        """Create the table `name` from JSON-serializable `rows`. Keys that are not in `column_types` are ignored."""
        select_list = ", ".join(_build_column_expression(column, sql_type) for column, sql_type in column_types.items())
        self.connection.execute(
            f"create table {name} as select {select_list} from (select unnest(from_json(?, ?)) r)",
            [json.dumps(list(rows)), json.dumps([column_types])],
        )

    def execute_query(self, query: str, *parameters: object, max_rows: int | None = None) -> QueryResult:
        """Run `query` with positional `parameters`, and fetch up to `max_rows` rows (default: all)."""
        cursor = self.connection.execute(query, parameters)
        rows = cursor.fetchall() if max_rows is None else cursor.fetchmany(max_rows)
        column_names = [column[0] for column in cursor.description]
        return QueryResult(_deduplicate_column_names(column_names), rows)


def _build_column_expression(column: str, sql_type: str) -> str:
    if sql_type == "TIMESTAMPTZ":
        # DuckDB needs pytz to return a time with a zone to Python, so times are stored as naive UTC.
        return f'make_timestamp(epoch_us(r."{column}")) as "{column}"'
    return f'r."{column}"'


def _deduplicate_column_names(names: Iterable[str]) -> list[str]:
    """Append underscores to each repeated name until it is unique."""
    unique_names: dict[str, None] = {}
    for name in names:
        while name in unique_names:
            name += "_"
        unique_names[name] = None
    return list(unique_names)


def run_user_query(source: ViewDataSource, query: str) -> QueryResult:
    """Run one read-only statement on the views that `query` mentions, or on all views if it mentions none.

    Raise `InvalidInputError` if it is not read-only, fails, or returns more than `MAX_QUERY_ROWS` rows.
    """
    query = query.encode(errors="replace").decode()  # A command-line argument can contain lone surrogates.
    view_names = [name for name in VIEW_DEFINITIONS if name in query.lower()] or list(VIEW_DEFINITIONS)
    logger.debug("Loading the views %s", view_names)
    database = LedgerDatabase(source, view_names)

    try:
        statements = database.connection.extract_statements(query)
        if len(statements) != 1 or statements[0].type not in READ_ONLY_STATEMENT_TYPES:
            raise InvalidInputError(
                "The query must be exactly one read-only statement.", QUERY_HINT, code="query_not_allowed"
            )
        database.connection.execute("begin transaction read only")
        result = database.execute_query(query, max_rows=MAX_QUERY_ROWS + 1)
    except duckdb.Error as error:
        raise InvalidInputError(f"The query failed. {error}", QUERY_HINT, code="query_failed") from None

    if len(result.rows) > MAX_QUERY_ROWS:
        raise InvalidInputError(
            f"The result exceeds the limit of {MAX_QUERY_ROWS:,} rows.",
            "Narrow the query, or add `limit`.",
            code="query_result_too_large",
        )
    return result
