"""The temporary DuckDB database in which one `compare` call reads and groups its results."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.errors import InvalidInputError

if TYPE_CHECKING:
    import duckdb

DATABASE_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "4GB",
    "max_temp_directory_size": "4GB",
}


class ResultsDatabase:
    """A DuckDB connection that names its own tables and input files.

    SQL text never contains a user's value: values are passed as parameters, and columns are addressed by index.
    """

    def __init__(self, connection: duckdb.DuckDBPyConnection, staging_directory: Path) -> None:
        self._connection = connection
        self._staging_directory = staging_directory
        self._identifiers = count()

    def allocate_staging_path(self) -> Path:
        """Return an unused path at which to present a file to DuckDB.

        DuckDB must not be given a user's path, which it would interpret as a glob, a URL or a compression format.
        """
        return self._staging_directory / f"input_{next(self._identifiers)}"

    def execute(self, statement: str, *parameters: object) -> None:
        """Run a `statement` that modifies a table."""
        self._connection.execute(statement, parameters)

    def fetch_rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Return all rows of `query`."""
        return self._connection.execute(query, parameters).fetchall()

    def fetch_column(self, query: str, *parameters: object) -> list[Any]:
        """Return the values of a `query` that selects one column."""
        return [value for (value,) in self.fetch_rows(query, *parameters)]

    def fetch_first_row(self, query: str, *parameters: object) -> tuple[Any, ...] | None:
        """Return the first row of `query`, or None if it has no rows."""
        return self._connection.execute(f"{query} limit 1", parameters).fetchone()

    def fetch_value(self, query: str, *parameters: object) -> Any:
        """Return the result of a `query` that selects exactly one value."""
        [value] = self.fetch_column(query, *parameters)
        return value

    def create_table(self, query: str, *parameters: object) -> str:
        """Store the rows of `query` in a new table, and return its name."""
        name = f"table_{next(self._identifiers)}"
        self._connection.execute(f"create table {name} as {query}", parameters)
        return name

    def create_table_from_rows(self, column_types: Mapping[str, str], rows: Iterable[Sequence[object]]) -> str:
        """Store Python `rows` in a new table, and return its name. `column_types` maps each column to its SQL type."""
        # One JSON parameter is orders of magnitude faster than an INSERT for each row.
        records = [dict(zip(column_types, row, strict=True)) for row in rows]
        return self.create_table(
            "select unnest(from_json(?, ?), recursive := true)", encode_json(records), encode_json([column_types])
        )

    def create_lookup_table(self, text_query: str, convert: Callable[[str], object], value_type: str) -> str:
        """Create a table of `(text, value)` that holds `convert(text)` for each text that `text_query` selects."""
        texts = self.fetch_column(f"select distinct * from ({text_query})")
        rows = ((text, convert(text)) for text in texts)
        return self.create_table_from_rows({"text": "varchar", "value": value_type}, rows)

    def drop_table(self, name: str) -> None:
        """Release the memory of an intermediate table."""
        self._connection.execute(f"drop table {name}")


@contextmanager
def open_results_database() -> Iterator[ResultsDatabase]:
    """Yield an empty database that loads no extension. Raise `InvalidInputError` if it exceeds its memory limit."""
    import duckdb  # Slow to import, and the Python API imports this module.

    with tempfile.TemporaryDirectory(prefix="bakeoff-compare-") as staging_directory:
        config = DATABASE_CONFIG | {"temp_directory": f"{staging_directory}/spill"}
        with duckdb.connect(config=config) as connection:
            connection.execute("set enable_progress_bar = false")
            try:
                yield ResultsDatabase(connection, Path(staging_directory))
            except duckdb.OutOfMemoryException:
                raise InvalidInputError(
                    f"The results exceed the memory limit of {DATABASE_CONFIG['memory_limit']}.",
                    "Keep only the columns and agents that are compared.",
                    code="results_too_large",
                ) from None


def encode_json(value: object) -> str:
    """Return `value` as JSON. Unpaired surrogates, which DuckDB rejects, become `?`."""
    return replace_surrogates(json.dumps(value, ensure_ascii=False))


def replace_surrogates(text: str) -> str:
    """Return `text` with `?` in place of each character that UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()
