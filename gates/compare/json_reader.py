"""Loads JSON Lines, or a JSON list of objects, into DuckDB."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gates.compare.database import ResultsDatabase, encode_json
from gates.compare.tables import Table, build_cell_expression, build_select_list, count_rows, require_cell_limit
from harness.errors import InvalidInputError
from harness.utils.csv_tables import MAX_TABLE_BYTES
from harness.utils.filesystem import read_text_with_limit


def read_json_document(path: Path) -> Any:
    """Return the JSON value in `path`. Raise `InvalidInputError` if the file is unreadable or malformed."""
    return _parse_json(path, read_text_with_limit(path, MAX_TABLE_BYTES, "results file"))


def load_json_list(database: ResultsDatabase, path: Path, items: Sequence[object]) -> Table:
    """Load the parsed `items` of a JSON list. Raise `InvalidInputError` if one is not an object."""
    records = _load_records(database, "\n".join(map(encode_json, items)))
    return _create_table(database, path, records, "row")


def load_json_lines(database: ResultsDatabase, path: Path) -> Table:
    """Load a file with one object on each non-blank line. Raise `InvalidInputError` for any other line."""
    text = read_text_with_limit(path, MAX_TABLE_BYTES, "results file")
    if text.startswith("["):
        raise InvalidInputError(
            f"{path}, line 1: expected a JSON object, found a list.",
            "A file that contains one list must end in .json.",
            code="json_object_expected",
        )
    records = _load_records(database, text.replace("\r\n", "\n").replace("\r", "\n"))
    _reparse_irregular_records(database, path, records)
    return _create_table(database, path, records, "line")


def _load_records(database: ResultsDatabase, text: str) -> str:
    """Create a table of the non-blank lines: `(position, record, keys)`. `keys` is null for invalid JSON."""
    # DuckDB's own reader for JSON Lines reports no line numbers.
    query = f"""
        select position, record, case when json_valid(record) then json_keys(record) end as keys
        from (
            select unnest(lines) as record, generate_subscripts(lines, 1) as position
            from (select string_split(?, chr(10)) as lines)
        )
        where starts_with(record, '{{') or {build_cell_expression("record")} != ''
    """
    return database.create_table(query, text)


def _reparse_irregular_records(database: ResultsDatabase, path: Path, records: str) -> None:
    """Parse with Python each record that DuckDB rejects or that repeats a key, and store its normalized form.

    Python names the syntax error, accepts an unpaired surrogate, and takes the last value of a repeated key.
    """
    irregular_records = database.fetch_rows(f"""
        select position, record from {records}
        where keys is null or len(keys) != len(list_distinct(keys))
        order by position
    """)
    if not irregular_records:
        return

    rows = [(position, encode_json(_parse_json(path, record, position))) for position, record in irregular_records]
    reparsed = database.create_table_from_rows({"position": "bigint", "record": "varchar"}, rows)
    database.execute(f"delete from {records} where position in (select position from {reparsed})")
    database.execute(f"insert into {records} select position, record, json_keys(record) from {reparsed}")


def _create_table(database: ResultsDatabase, path: Path, records: str, position_unit: str) -> Table:
    """Convert `records` to a table with a column for each key, in order of first occurrence."""
    position = database.fetch_value(
        f"select min(position) from {records} where len(keys) = 0 and json_type(record) != 'OBJECT'"
    )
    if position is not None:
        raise InvalidInputError(
            f"{path}, {position_unit} {position}: expected a JSON object.",
            "Write one object for each result.",
            code="json_object_expected",
        )

    key_lists = database.fetch_column(f"select keys from {records} group by keys order by min(position)")
    header = list(dict.fromkeys(key for keys in key_lists for key in keys))
    require_cell_limit(path, count_rows(database, records), len(header))

    json_pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in header]
    select_list = build_select_list([f"cells[{index + 1}]" for index in range(len(header))])
    relation = database.create_table(
        f"select {select_list} from (select position, json_extract_string(record, ?::varchar[]) cells from {records})",
        json_pointers,
    )
    database.drop_table(records)
    return Table(path, header, relation, position_unit)


def _parse_json(path: Path, text: str, first_line_number: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        is_json_lines = error.msg == "Extra data"
        next_step = "A file with one object per line must end in .jsonl." if is_json_lines else "Correct the syntax."
        line_number = first_line_number + error.lineno - 1
        raise InvalidInputError(
            f"{path}, line {line_number}: invalid JSON ({error.msg}).", next_step, code="invalid_json"
        ) from None
    except RecursionError, ValueError:
        raise InvalidInputError(
            f"{path}, line {first_line_number}: a value is nested too deeply or has too many digits.",
            "Remove that value.",
            code="json_value_too_large",
        ) from None
