"""Reading of CSV files in the dialects that spreadsheets save, and escaping of formulas."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.errors import InvalidInputError
from harness.utils.csv_tables import parse_number, read_csv_table, to_csv

RECORDS = [{"task_id": "a", "note": "x"}, {"task_id": "b", "note": "y"}]
DEFAULT_FIELD_SIZE_LIMIT = 128 * 1024


def load_table(directory, content, expected_columns=()):
    path = directory / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_csv_table(path, "table", expected_columns=expected_columns)


@pytest.mark.parametrize("expected_columns", [(), ("task_id", "note")])
@pytest.mark.parametrize(
    "content",
    [
        "task_id,note\na,x\nb,y",
        "\ufeffTask ID;NOTE\r\na;x\r\nb;y\r\n",
        "task-id\tnote\ra\tx\rb\ty\r",
        "sep=|\ntask_id|note\na|x\nb|y\n",
        "Results\n\ntask_id, note\n a , x\n,\n\nb,y\n",
        'Results,,\n,,\n"task_id","note",\n"a", "x",\nb,y,\n',
        "task_id,note\na,x\ntask_id,note\nb,y\n",
    ],
)
def test_read_csv_table_detects_delimiter_and_header(tmp_path, content, expected_columns):
    table = load_table(tmp_path, content, expected_columns)

    assert [record for _, record in table.iter_records()] == RECORDS


def test_read_csv_table_prefers_expected_columns_to_full_width_title(tmp_path):
    table = load_table(tmp_path, "Exported,2027-01-04\ntask_id,note\na,x\nb,y\n", ["task_id"])

    assert list(table.iter_records()) == [(3, RECORDS[0]), (4, RECORDS[1])]


def test_read_csv_table_preserves_commas_in_semicolon_table(tmp_path):
    table = load_table(tmp_path, "id;minutes\na, b, c;1,5\nd, e, f;2,5\n")

    _, cells = next(table.iter_rows())

    assert cells == ["a, b, c", "1,5"]


def test_iter_rows_yields_first_line_number_of_each_row(tmp_path):
    table = load_table(tmp_path, 'id,note\na,"x\ny"\n\nb,z\n')

    assert [line_number for line_number, _ in table.iter_rows()] == [2, 5]


def test_iter_rows_reads_large_cell_without_changing_field_size_limit(tmp_path):
    large_cell = "x" * (DEFAULT_FIELD_SIZE_LIMIT + 1)
    limit_before = csv.field_size_limit()
    rows = load_table(tmp_path, f"id,note\na,{large_cell}\nb,y\n").iter_rows()

    _, cells = next(rows)

    assert cells == ["a", large_cell]
    assert csv.field_size_limit() == limit_before


@pytest.mark.parametrize(
    ("content", "expected_code", "location"),
    [
        ("id,note\na,x\nb,y,z\n", "too_many_cells", "table.csv, line 3"),
        ('id,note\na,x\nb,"y\nc,z\n', "unbalanced_quotes", "table.csv, line 3"),
        ("\n\n", "empty_table", "table.csv"),
        ("id,note\n".encode("utf-16"), "file_not_utf8", "table.csv"),
    ],
)
def test_read_csv_table_reports_invalid_content(tmp_path, content, expected_code, location):
    with pytest.raises(InvalidInputError) as raised:
        list(load_table(tmp_path, content, ["id", "note"]).iter_rows())

    assert raised.value.code == expected_code
    assert location in raised.value.cause


def test_require_column_reports_missing_and_available_columns(tmp_path):
    table = load_table(tmp_path, "id,Note,note\na,b,c\n")

    with pytest.raises(InvalidInputError) as raised:
        table.require_column("task")

    assert raised.value.code == "column_not_found"
    assert "`task`" in raised.value.cause
    assert "id, Note" in raised.value.cause


def test_find_column_rejects_duplicate_name(tmp_path):
    table = load_table(tmp_path, "id,Note,note\na,b,c\n")

    with pytest.raises(InvalidInputError) as raised:
        table.find_column("note")

    assert raised.value.code == "duplicate_column"
    assert "`note`" in raised.value.cause


@pytest.mark.parametrize(
    ("text", "expected"), [("12,5", 12.5), (" 12.5", 12.5), ("0,125", 0.125), ("−3", -3), ("1e2", 100)]
)
def test_parse_number_accepts_decimal_point_or_comma(text, expected):
    assert parse_number(text) == expected


@pytest.mark.parametrize("text", ["1,250", "nan", "inf", "1_0", ""])
def test_parse_number_rejects_ambiguous_or_invalid_text(text):
    with pytest.raises(ValueError, match=repr(text)):
        parse_number(text)


def test_to_csv_escapes_formulas_but_not_numbers():
    content = to_csv(["=a"], [["=1+1", " @x", "-2", "\tz", -2, None, "plain"]])

    header, row = csv.reader(io.StringIO(content.decode("utf-8-sig")))

    assert header == ["'=a"]
    assert row == ["'=1+1", "' @x", "'-2", "'\tz", "-2", "", "plain"]


@pytest.mark.slow
@settings(max_examples=60)
@given(notes=st.lists(st.text("a=+-@'\",;\n é", min_size=1).filter(lambda text: text == text.strip()), min_size=1))
def test_iter_records_inverts_to_csv(tmp_path_factory, notes):
    content = to_csv(["id", "note"], list(enumerate(notes)))

    table = load_table(tmp_path_factory.mktemp("table"), content, ["id", "note"])

    assert [record["note"] for _, record in table.iter_records()] == notes


@pytest.mark.slow
@settings(max_examples=300)
@given(content=st.text('a1,;|\t"\n\r \0é', max_size=40))
def test_read_csv_table_yields_uniform_rows_or_rejects_any_text(tmp_path_factory, content):
    try:
        table = load_table(tmp_path_factory.getbasetemp(), content, ["a"])
        rows = list(table.iter_rows())
    except InvalidInputError as error:
        assert "table.csv" in error.cause
        return

    for line_number, cells in rows:
        assert line_number > table.header_line
        assert len(cells) == len(table.header)
