"""The CSV, JSON and Parquet readers. DuckDB must read a file as Python's own parsers do, and name the same lines."""

import math
import random
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from gates.compare import parquet_reader, tables
from gates.compare.csv_reader import load_csv_table
from gates.compare.database import open_results_database
from gates.compare.json_reader import load_json_lines
from harness.errors import InvalidInputError
from harness.utils.csv_tables import read_csv_table
from tests.gates.compare.helpers import (
    EXPECTED_RUN_COUNTS,
    LONG_ROWS,
    capture_error,
    compare_files,
    get_run_counts,
    write_file,
)

pytestmark = pytest.mark.slow

HEADER = ["task", "alpha", "vendor"]
LINE_ENDINGS = ["\n", "\r\n", "\r"]
UNQUOTED_CELLS = ["", " ", " 1", "1 ", "\xa01", "n/a", "0.5", "task", "t0", "Total", "é", "\0", 'a"b']
QUOTED_CELLS = ['"1"', '   "1"', '"a,b;c"', '"a""b"', '"a\n\n7,b"', '"unclosed', '"1"x']
JSON_TEXTS_BY_CELL = {
    "": "null",
    "0.5": "0.5",
    "1.0": "1.0",
    str(2**70): str(2**70),
    "true": "true",
    "t1": '" t1"',
    "2027-01-04": '"2027-01-04"',
    "?": r'"\ud800"',
    "[1]": "[1]",
    '{"a":1}': '{"a": 1}',
    "NaN": "NaN",
}


@pytest.fixture
def database():
    with open_results_database() as database:
        yield database


def fetch_table_rows(database, table):
    rows = database.fetch_rows(f"select * from {table.relation} order by position")
    return [(position, cells) for position, *cells in rows]


def generate_irregular_csv(rng):
    rows = [HEADER] + [[f"t{index}", rng.choice("01"), rng.choice("01")] for index in range(4)]
    for _ in range(rng.randint(0, 2)):
        rng.choice(rows[1:])[rng.randrange(len(HEADER))] = rng.choice(UNQUOTED_CELLS + QUOTED_CELLS)
    if rng.random() < 0.5:
        extra_row = rng.choice([[], HEADER, ["Title"], ["", "", ""], ["t9", "1", "1", "1"], ["t9", "1", "1", " ", ""]])
        rows.insert(rng.randint(0, len(rows)), extra_row)
    line_ending = rng.choice(LINE_ENDINGS)
    delimiter = rng.choice(",;\t|")
    return line_ending.join(map(delimiter.join, rows)) + line_ending * rng.randint(0, 2)


def test_load_csv_table_agrees_with_csv_module(database, tmp_path):
    path = tmp_path / "r.csv"
    for seed in range(100):
        path.write_bytes(generate_irregular_csv(random.Random(seed)).encode())
        try:
            expected_rows = list(read_csv_table(path, "results file", expected_columns=HEADER).iter_rows())
        except InvalidInputError as expected_error:
            with pytest.raises(InvalidInputError) as raised:
                load_csv_table(database, path, HEADER)
            assert raised.value.cause == expected_error.cause
        else:
            table = load_csv_table(database, path, HEADER)
            assert fetch_table_rows(database, table) == expected_rows, path.read_bytes()


@pytest.mark.parametrize("last_line", ["b,1,maybe", 'b,1,"1', "b,1,1,1,1"])
def test_csv_error_counts_title_blank_and_continuation_lines(tmp_path, last_line):
    path = write_file(tmp_path / "r.csv", f'Title\ntask,alpha,vendor\n\n"a\nz",1,1\n{last_line}\nc,1,1\n')

    assert f"{path}, line 6:" in capture_error(path).cause


@pytest.mark.parametrize("line_ending", LINE_ENDINGS)
def test_load_json_lines_converts_values_to_text(database, tmp_path, line_ending):
    lines = ["", " "] + [f'{{"a/b~": {text}}}' for text in JSON_TEXTS_BY_CELL.values()]
    path = tmp_path / "r.jsonl"
    path.write_bytes(line_ending.join(lines).encode())

    table = load_json_lines(database, path)

    assert table.header == ["a/b~"]
    assert fetch_table_rows(database, table) == [(line, [cell]) for line, cell in enumerate(JSON_TEXTS_BY_CELL, 3)]


def test_load_json_lines_merges_keys_and_takes_last_duplicate(database, tmp_path):
    table = load_json_lines(database, write_file(tmp_path / "r.jsonl", '{"b": 1, "b": 2}\n{}\n{"a": 3, "b": 4}\n'))

    assert table.header == ["b", "a"]
    assert fetch_table_rows(database, table) == [(1, ["2", ""]), (2, ["", ""]), (3, ["4", "3"])]


@pytest.mark.parametrize(
    ("filename", "content", "code", "location"),
    [
        ("r.jsonl", '{"task": "a"}\n{oops\n', "invalid_json", ", line 2"),
        ("r.jsonl", '{"task": "a"}\n\n{}{}\n', "invalid_json", ", line 3"),
        ("r.jsonl", '{"task": "a"}\n3\n', "json_object_expected", ", line 2"),
        ("r.jsonl", '{"task": "a"}\nnull\n', "json_object_expected", ", line 2"),
        ("r.jsonl", "[{}]", "json_object_expected", ", line 1"),
        ("r.json", [{"task": "a"}, 3], "json_object_expected", ", row 2"),
        pytest.param("r.json", "[" * 100_000, "json_value_too_large", ", line 1", id="deep"),
        ("r.parquet", "text", "invalid_parquet", ""),
    ],
)
def test_compare_rejects_malformed_file(tmp_path, filename, content, code, location):
    path = write_file(tmp_path / filename, content)

    error = capture_error(path)

    assert error.code == code
    assert f"{path}{location}" in error.cause


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("r.csv", "task,alpha,vendor\n" + "t,1,1\n" * 9),
        ("r.csv", "task,alpha,vendor\n" + '"t",1,1\n' * 7),
        ("r.json", LONG_ROWS),
    ],
    ids=["csv", "quoted csv", "json"],
)
def test_compare_rejects_table_over_cell_limit(tmp_path, monkeypatch, filename, content):
    monkeypatch.setattr(tables, "MAX_CELLS", 20)

    error = capture_error(write_file(tmp_path / filename, content))

    assert error.code == "too_many_cells"
    assert "20 cells" in error.cause


def test_compare_accepts_table_at_cell_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CELLS", 6)

    assert compare_files(write_file(tmp_path / "r.csv", "task,alpha,vendor\na,1,1\nb,0,1\n")).paired_tasks == 2


@pytest.mark.parametrize("filename", ["r[1].parquet", "r*.parquet", "it's.parquet", "agent=other/r.parquet"])
def test_parquet_path_is_literal(tmp_path, monkeypatch, filename):
    monkeypatch.chdir(tmp_path)
    write_file(Path("r1.parquet"), "A glob would match this file.")
    path = Path(filename)
    path.parent.mkdir(exist_ok=True)
    parquet.write_table(pyarrow.Table.from_pylist(LONG_ROWS), path)

    assert get_run_counts(compare_files(path)) == EXPECTED_RUN_COUNTS


def test_parquet_reader_ignores_nested_columns(tmp_path):
    rows = [{"metadata": {"task": [1], "agent": "other"}} | row | {"tags": [1]} for row in LONG_ROWS]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "r.parquet")

    assert get_run_counts(compare_files(tmp_path / "r.parquet")) == EXPECTED_RUN_COUNTS


@pytest.mark.parametrize("missing_value", [None, math.nan, -math.nan])
def test_parquet_reader_handles_missing_values_and_dictionaries(tmp_path, missing_value):
    tasks = pyarrow.array(["a", " b", "c", "d"]).dictionary_encode()
    table = pyarrow.table({"task": tasks, "alpha": [1, missing_value, 0, 1], "vendor": ["yes", "no", "no", None]})
    parquet.write_table(table, tmp_path / "r.parquet", row_group_size=3)

    comparison = compare_files(tmp_path / "r.parquet")

    assert get_run_counts(comparison) == [(1, 2, 0), (1, 2, 0)]
    assert comparison.lacking == {"alpha": ("b",), "vendor": ("d",)}


def test_parquet_size_limit_applies_only_to_used_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_reader, "MAX_TABLE_BYTES", 1000)
    path = tmp_path / "r.parquet"
    parquet.write_table(pyarrow.Table.from_pylist([row | {"log": "x" * 2000} for row in LONG_ROWS]), path)

    assert get_run_counts(compare_files(path)) == EXPECTED_RUN_COUNTS
    assert capture_error(path, score="log").code == "results_too_large"


def test_database_never_installs_or_loads_extensions(database):
    assert not database.fetch_value("select current_setting('autoinstall_known_extensions')")
    assert not database.fetch_value("select current_setting('autoload_known_extensions')")
