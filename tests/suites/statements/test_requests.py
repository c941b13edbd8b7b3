"""Tests of what a composed request keeps and omits."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suites.statements.composition import FALLBACK_STATEMENT, MAX_DOCUMENTATION_CHARACTERS, compose_request
from suites.statements.flags import compute_statement_flags
from suites.statements.prose import parse_blocks
from suites.statements.sources import SourceKind, StatementSource
from suites.tasks.edits import FileLineEdit

BASE_SOURCE = b"""
class TestClient: ...

def split_fields(line):
    return [_unquote(field) for field in line.split(",")]
"""
FIXED_SOURCE = b"""
class TestClient: ...

def split_fields(line):
    is_quoted = line.count('"') > 0
    fields = _scan_quoted(line) if is_quoted else line.split(",")
    return [_unquote(field) for field in fields]
"""
TEST_SOURCE = b"""
class TestQuoting:
    def test_quoted_comma(self):
        assert split_fields('"a,b"') == ["a,b"]

    def test_unclosed_quote(self):
        with raises(UnclosedError):
            split_fields('"a')
"""
SOURCE_EDIT = FileLineEdit.from_contents("fields.py", BASE_SOURCE, FIXED_SOURCE)
TEST_EDIT = FileLineEdit.from_contents("tests/test_fields.py", None, TEST_SOURCE)
TITLE = "`split_fields` cuts a quoted field at its comma"


def compose_from(*sources, source_edit=SOURCE_EDIT):
    sources = [StatementSource(source) if isinstance(source, str) else source for source in sources]
    return compose_request(sources, [source_edit], [TEST_EDIT], ["tests/test_fields.py::test_quoted_comma"])


@pytest.mark.parametrize(
    "body",
    [
        "Add the same check to the loop below.",
        "_unquote ran too late. It saw only halves.",
        "Pick the parser with `is_quoted`.",
        "Both new regressions fail before the fix and pass afterward.",
        "All checks were green before the merge, locally and on every platform.",
        "Keep both sides of the conflict",
        "* Brag\n\n* PR feedback 1 (a reviewer)\n\n* fix: update integration test pin\n\n* docs: reword",
        "Covered by TestQuoting. Update the changelog.",
        "## Test plan\n\n- [x] Windows\n- Tried the importer by hand\n\n```\n\n12 passed\n```",
        '```diff\n+    fields = _scan_quoted(line) if is_quoted else line.split(",")\n```',
    ],
)
def test_compose_request_omits_diagnosis_edit_and_process(body):
    assert compose_from(f"{TITLE}\n\n{body}") == TITLE


@pytest.mark.parametrize(
    ("body", "expected_body"),
    [
        ("_unquote ran too late, so the row gained a column.", "The row gained a column."),
        ("The row gains a column because `_unquote` runs late.", "The row gains a column."),
        ("When a row is long, _unquote ran late, so it was lost.", "When a row is long, it was lost."),
        ("Report the line number and add regression tests.", "Report the line number."),
        ("Call _scan_quoted so that spaces survive. Tabs do too.", "Spaces survive. Tabs do too."),
        ("Add a test for padding and trim the spaces.", "Trim the spaces."),
        ("## Changes\n- Call `_scan_quoted`\n- Long names are truncated", "- Long names are truncated"),
        ("Testing:\nTried it by hand.\n\nTabs are kept.", "Tabs are kept."),
    ],
)
def test_compose_request_keeps_behaviour_clause_of_mixed_sentence(body, expected_body):
    assert compose_from(f"{TITLE}\n\n{body}") == f"{TITLE}\n\n{expected_body}"


@pytest.mark.parametrize(
    "body",
    [
        "Write an empty field as two quotes in `join` and `_unquote`, as RFC 4180 says, if it is unclosed.",
        "The new tests show that an unclosed quote must raise an error.",
        "Use tabs as the separator. Wrap long lines at 80 columns.",
        "Thanks to buffering, the output is lost.",
        "* Accept semicolons as separators too, e.g. in exports",
        "For example:\n\n```\nrow = 1; add tests\n\nso it goes\n```",
    ],
)
def test_compose_request_keeps_behaviour_that_resembles_an_edit_or_a_report(body):
    assert compose_from(f"{TITLE}\n\n{body}") == f"{TITLE}\n\n{body}"


def test_compose_request_keeps_inseparable_edit_unless_another_source_supplies_its_terms():
    message = f"{TITLE}\n\nMake `_scan_quoted` fail with `UnclosedError` at the end."
    changelog = StatementSource("An unclosed quote raises `UnclosedError`.", SourceKind.CHANGELOG)

    assert compose_from(message) == message
    assert compute_statement_flags(message, [SOURCE_EDIT]) == ["states_edit"]
    assert compose_from(message, changelog) == f"{TITLE}\n\n{changelog.text}"


def test_compose_request_omits_title_that_states_edit_only_if_it_is_replaced():
    title = "Use _scan_quoted in split_fields"

    assert compose_from(title) == title
    assert compose_from(title, StatementSource(TITLE, SourceKind.ISSUE)) == TITLE


def test_compose_request_keeps_issue_that_a_commit_message_would_lose():
    issue = "Use a helper column to see it. All tests pass on my machine."

    assert compose_from(TITLE, StatementSource(issue, SourceKind.ISSUE)) == f"{TITLE}\n\n{issue}"


def test_compose_request_keeps_talk_of_conflicts_if_the_code_is_about_them():
    source_edit = FileLineEdit.from_contents("conflicts.py", BASE_SOURCE, FIXED_SOURCE)
    message = f"{TITLE}\n\nKeep both sides of the conflict."

    assert compose_from(message, source_edit=source_edit) == message


def test_compose_request_keeps_product_name_that_starts_with_test():
    assert compose_from("Quote fields in TestClient and TestServer") == "Quote fields in TestClient and TestServer"


def test_compose_request_falls_back_if_message_only_names_a_reference():
    assert compose_from("Fix regression from #1603 (#1692)") == FALLBACK_STATEMENT


def test_compose_request_takes_relevant_documentation_up_to_the_limit():
    paragraphs = [f"A comma in quoted field {index} belongs to it." for index in range(200)]
    documentation = StatementSource("\n\n".join(["Our sponsors are listed.", *paragraphs]), SourceKind.DOCUMENTATION)

    request = compose_from(TITLE, documentation)

    assert request.startswith(f"{TITLE}\n\n{paragraphs[0]}")
    assert len(request.replace("\n", "")) <= len(TITLE) + MAX_DOCUMENTATION_CHARACTERS


FRAGMENTS = ["When a, ", "_unquote ", "so ", ", so it is x ", "because ", "; ", ". ", "`", "(", ")", "\n", "\n\n", "* "]
FRAGMENTS += ["```", "## Tests", "Fix:", "add tests ", "by using ", "    ", "#12 "]


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12), st.lists(st.sampled_from(FRAGMENTS[:6]), max_size=4))
def test_compose_request_never_loses_a_tested_name_and_parser_loses_no_text(suffix, prefix):
    text = "".join([*prefix, " it raises UnclosedError ", *suffix]).strip()

    assert "UnclosedError" in compose_from(f"{TITLE}\n\n{text}")
    formatted_blocks = [block.format_clauses(block.clauses) for block in parse_blocks(text)]
    assert " ".join(formatted_blocks).split() == text.split()
