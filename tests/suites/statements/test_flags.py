"""Tests of the `vague` and `states_edit` flags."""

import pytest

from suites.statements.flags import compute_statement_flags
from suites.tasks.edits import FileLineEdit


@pytest.mark.parametrize(
    ("prose", "expected_flags"),
    [
        ("Fix bug", ["vague"]),
        ("Replace `floor` with `ceil` in totals", ["states_edit"]),
        ("It should be: total = ceil(price)", ["states_edit"]),
        ("Changed `rounding` mode to `ceil`", ["states_edit"]),
        ("Totals are one cent short for odd prices", []),
    ],
)
def test_compute_statement_flags_detects_vague_and_revealing_prose(prose, expected_flags):
    edit = FileLineEdit("a.py", added_lines=["total = ceil(price)"], removed_lines=["total = floor(price)"])

    assert compute_statement_flags(prose, [edit]) == expected_flags


PARSER_SOURCE = b'''
def parse(text, strict=False):
    """Parse `text`. For example, size = parse(text) gives a number."""
    if text.size > MAX_SIZE and strict:
        raise ValueError("the text is too long")
    return _parse_digits(unicodedata.normalize(text))
'''


@pytest.mark.parametrize(
    ("prose", "is_edit_stated"),
    [
        ("Add the same check to the loop below", True),
        ("The digits are read by `_parse_digits` from now on", True),
        ("Use `unicodedata.normalize` for wide digits", True),
        ("Refuse it if `text.size > MAX_SIZE`", True),
        ("Use `strict` to make `parse` refuse a long text", False),
        ("`parse(text, strict=False)` raises `ValueError` with the text is too long", False),
        ("After size = parse(text), size is a number", False),
        ("Wide digits crash:\n\n    File a.py, in _parse_digits", False),
    ],
)
def test_compute_statement_flags_distinguishes_edit_from_interface(prose, is_edit_stated):
    edit = FileLineEdit.from_contents("a.py", b"def parse(text):\n    return int(text)\n", PARSER_SOURCE)

    assert ("states_edit" in compute_statement_flags(prose, [edit])) == is_edit_stated


@pytest.mark.parametrize(("line_count", "expected_flags"), [(20, []), (50, []), (51, ["vague"])])
def test_compute_statement_flags_requires_more_words_for_larger_patch(line_count, expected_flags):
    edit = FileLineEdit.from_contents("a.py", None, b"pass\n" * line_count)
    prose = "Parse and generate comments in ALTER TABLE for the Doris SQL dialect"

    assert compute_statement_flags(prose, [edit]) == expected_flags
