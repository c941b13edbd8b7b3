"""Loads the flat columns of a Parquet file into DuckDB."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gates.compare.database import ResultsDatabase
from gates.compare.tables import Table, build_select_list, require_cell_limit
from harness.errors import InvalidInputError
from harness.utils.csv_tables import MAX_TABLE_BYTES

FLOAT_TYPES = ("FLOAT", "DOUBLE")


@dataclass(frozen=True)
class _Field:
    """A top-level field of a Parquet schema."""

    index: int
    name: str
    physical_type: str

    def build_text_expression(self) -> str:
        """Return SQL that formats the field. The float 7.0 becomes `7`, to match that task id in another file."""
        text = f"#{self.index + 1}::varchar"
        if self.physical_type in FLOAT_TYPES:
            return rf"replace(regexp_replace({text}, '\.0$', ''), '-nan', 'nan')"
        return text


def load_parquet_table(database: ResultsDatabase, path: Path, is_column_used: Callable[[str], bool]) -> Table:
    """Load the columns whose name satisfies `is_column_used`, and the first column. Omit nested columns.

    The other columns, which may hold large transcripts, are in the header but have empty cells. Raise
    `InvalidInputError` if the file is unreadable or exceeds a size limit.
    """
    import duckdb  # Slow to import.

    staging_path = database.allocate_staging_path()
    staging_path.symlink_to(path.absolute())
    try:
        fields = list(_iter_flat_fields(database, staging_path))
        used_fields = [field for field in fields if field is fields[0] or is_column_used(field.name)]
        row_count = database.fetch_value("select num_rows from parquet_file_metadata(?)", str(staging_path))
        require_cell_limit(path, row_count, len(fields))
        _require_column_size_limit(database, path, staging_path, used_fields)
        relation = _load_fields(database, staging_path, fields, used_fields)
    except duckdb.OutOfMemoryException:
        raise
    except (duckdb.Error, UnicodeError) as error:
        reason = str(error).splitlines()[0].replace(str(staging_path), str(path))
        raise InvalidInputError(
            f"Cannot read {path} as Parquet: {reason}", "Check that it is the right file.", code="invalid_parquet"
        ) from None
    return Table(path, [field.name for field in fields], relation, "row")


def _iter_flat_fields(database: ResultsDatabase, staging_path: Path) -> Iterator[_Field]:
    """Read the names from the schema, because `read_parquet` renames duplicates, which must be reported."""
    _root, *nodes = database.fetch_rows(
        "select name, type, repetition_type, coalesce(num_children, 0) from parquet_schema(?)", str(staging_path)
    )
    field_index = 0
    pending_descendant_count = 0
    for name, physical_type, repetition_type, child_count in nodes:  # In depth-first order.
        if pending_descendant_count:
            pending_descendant_count += child_count - 1
            continue
        if not child_count and repetition_type != "REPEATED":
            yield _Field(field_index, name, physical_type)
        field_index += 1
        pending_descendant_count = child_count


def _require_column_size_limit(
    database: ResultsDatabase, path: Path, staging_path: Path, fields: Sequence[_Field]
) -> None:
    oversized_names = database.fetch_column(
        "select path_in_schema from parquet_metadata(?) group by all having sum(total_uncompressed_size) > ?",
        str(staging_path),
        MAX_TABLE_BYTES,
    )
    for field in fields:
        if field.name in oversized_names:
            raise InvalidInputError(
                f"{path}: the column `{field.name}` exceeds {MAX_TABLE_BYTES:,} bytes when decompressed.",
                "Remove that column.",
                code="results_too_large",
            )


def _load_fields(
    database: ResultsDatabase, staging_path: Path, fields: Sequence[_Field], used_fields: Sequence[_Field]
) -> str:
    cells = [field.build_text_expression() if field in used_fields else "''" for field in fields]
    aliases = [f"cell_{index}" for index in range(len(cells))]
    source_query = f"""
        select {", ".join(["row_number() over ()", *cells])}
        from read_parquet(?, binary_as_string = true, hive_partitioning = false)
    """
    query = f"select {build_select_list(aliases)} from ({source_query}) source({', '.join(['position', *aliases])})"
    return database.create_table(query, str(staging_path))
