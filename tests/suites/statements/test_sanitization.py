"""Tests of the removal of references and test names from a statement's sources."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suites.statements.sanitization import sanitize_paragraphs


@pytest.mark.parametrize(
    ("text", "expected_paragraphs"),
    [
        ("Keep the order (#123)\n\nSigned-off-by: Sample <s@example.com>", ["Keep the order"]),
        ("WIP: Keep the order [CLAUDE]\r\n\r\nFixes #9, closes #10", ["Keep the order"]),
        ("Keep the order.\n  Thanks :user:`sample` for\n  reporting.", ["Keep the order."]),
        ("Keep the order, closing #9", ["Keep the order"]),
        (
            "Lost when #12 began sorting. See a1b2c3d4e.",
            ["Lost when [reference removed] began sorting. See [reference removed]."],
        ),
        ("Keep {func}`order`. {issue}`4` {pr}`5`", ["Keep `order`."]),
        ("Keep the order\n\nIt was sorted. Covered by test_order.", ["Keep the order", "It was sorted."]),
        ("Keep the order\n  (issue601).", ["Keep the order."]),
        ("Fix sorting regression introduced in 8.4 by #12", ["Fix sorting regression"]),
        ("Accept the colour #a1b2c3 and 'deadbeef1'", ["Accept the colour #a1b2c3 and 'deadbeef1'"]),
    ],
)
def test_sanitize_paragraphs_removes_references_and_keeps_sentences_intact(text, expected_paragraphs):
    assert sanitize_paragraphs(text, {"test_order"}) == expected_paragraphs


@given(st.text("ab (),.\n#", max_size=12), st.text("ab (),.\n", max_size=12))
def test_sanitize_paragraphs_removes_commit_id_and_test_name_in_any_context(prefix, suffix):
    paragraphs = sanitize_paragraphs(f"{prefix} 4f2a9c1d {suffix} test_order {suffix}", {"test_order"})

    sanitized_text = "\n".join(paragraphs)
    assert "4f2a9c1d" not in sanitized_text
    assert "test_order" not in sanitized_text
    assert "\0" not in sanitized_text
