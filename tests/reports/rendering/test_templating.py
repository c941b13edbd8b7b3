"""Escaping of template values."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reports.formatting import escape_unprintable_characters
from reports.rendering.templating import escape_markdown

MARKDOWN_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKDOWN_CONTEXTS = ("{}", "- {}", "# {}", "| {} |\n| --- |")


def parse_inline_tokens(markdown):
    inline_tokens = []
    for token in MARKDOWN_PARSER.parse(markdown):
        if token.type == "inline":
            inline_tokens += token.children
    return inline_tokens


@pytest.mark.slow
@settings(max_examples=200)
@given(st.text("\\`*_[]()<>|~$&#+-=!{}%.;:1a \n\x1b", min_size=1, max_size=12))
def test_escape_markdown_round_trips_as_plain_text(text):
    expected_text = " ".join(escape_unprintable_characters(text).split())

    for context in MARKDOWN_CONTEXTS:
        tokens = parse_inline_tokens(context.format(escape_markdown(text)))

        assert "".join(token.content for token in tokens) == expected_text
        assert {token.type for token in tokens} <= {"text"}
