"""Split source text into lines of classified spans, which both syntax highlighting and blinding use."""

import re
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers import TextLexer, find_lexer_class_for_filename
from pygments.token import Token

from gates.review.blinding.blinded_diff import HighlightedLine, HighlightedSpan, get_line_text

# Highlight classes. The values are stored in blinded diffs, and are CSS class names on the review page.
PLAIN_CLASS = ""
COMMENT_CLASS = "c"
DOCSTRING_CLASS = "d"
STRING_CLASS = "s"
KEYWORD_CLASS = "k"
DIRECTIVE_CLASS = "p"
CONSTANT_CLASS = "n"
FUNCTION_CLASS = "f"
TYPE_CLASS = "t"

LITERAL_CLASSES = (STRING_CLASS, DOCSTRING_CLASS)
HIGHLIGHT_CLASS_BY_TOKEN = {
    Token.Comment: COMMENT_CLASS,
    Token.Comment.Hashbang: DIRECTIVE_CLASS,
    Token.Comment.Preproc: DIRECTIVE_CLASS,
    Token.Comment.PreprocFile: DIRECTIVE_CLASS,
    Token.String: STRING_CLASS,
    Token.String.Doc: DOCSTRING_CLASS,
    Token.Keyword: KEYWORD_CLASS,
    Token.Operator.Word: KEYWORD_CLASS,
    Token.Keyword.Constant: CONSTANT_CLASS,
    Token.Number: CONSTANT_CLASS,
    Token.Name.Builtin: CONSTANT_CLASS,
    Token.Name.Builtin.Pseudo: PLAIN_CLASS,
    Token.Name.Constant: CONSTANT_CLASS,
    Token.Name.Function: FUNCTION_CLASS,
    Token.Name.Decorator: FUNCTION_CLASS,
    Token.Name.Class: TYPE_CLASS,
    Token.Name.Exception: TYPE_CLASS,
    Token.Name.Tag: CONSTANT_CLASS,
    Token.Generic.Heading: CONSTANT_CLASS,
    Token.Generic.Subheading: CONSTANT_CLASS,
}
PLAIN_TEXT_LANGUAGE = TextLexer.name
PROSE_FILE_NAME_PATTERN = re.compile(
    r"(?i).*\.(md|markdown|rst|adoc)|(readme|notes?|summary|changes|changelog|todo|plan)[\w-]*(\.txt)?"
)
MAX_LEXED_CHARACTERS = 600_000
MAX_LEXED_LINE_LENGTH = 5_000


def is_prose_file(path: str) -> bool:
    """Return whether the file's name is that of documentation or notes."""
    return bool(PROSE_FILE_NAME_PATTERN.fullmatch(PurePosixPath(path).name))


def detect_lexer_language(path: str) -> str:
    """Return the name of the Pygments lexer for the file's name, or `PLAIN_TEXT_LANGUAGE` if there is none."""
    return _get_lexer(PurePosixPath(path).name).name


def decode_source(data: bytes) -> str:
    """Decode UTF-8. Invalid bytes become backslash escapes, so that different bytes give different text."""
    return data.decode(errors="backslashreplace")


def split_lines(text: str) -> list[str]:
    """Split at line feeds only, as git does. A carriage return before a line feed is dropped."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def split_unhighlighted_lines(text: str) -> list[HighlightedLine]:
    """Return each line as one plain span. An empty line has no spans."""
    return [((PLAIN_CLASS, line),) if line else () for line in split_lines(text)]


@lru_cache(maxsize=32)  # All diffs of a task share the base version of each file.
def highlight_source(path: str, text: str) -> list[HighlightedLine]:
    """Return the lines of `text`, classified by the lexer for `path`, or unhighlighted if they cannot be lexed.

    An empty line inside a string literal has one empty span, which distinguishes it from one between statements.
    """
    lines = split_lines(text)
    if not lines or len(text) > MAX_LEXED_CHARACTERS or max(map(len, lines)) > MAX_LEXED_LINE_LENGTH:
        return split_unhighlighted_lines(text)

    highlighted_lines = _tokenize_lines(_get_lexer(PurePosixPath(path).name), "\n".join(lines) + "\n")
    if [get_line_text(line) for line in highlighted_lines] != [*lines, ""]:
        return split_unhighlighted_lines(text)  # A few lexers drop text, and the reviewer must see all of it.
    return highlighted_lines[:-1]


def _tokenize_lines(lexer: Lexer, text: str) -> list[HighlightedLine]:
    """Return the spans of each line, including the empty line that follows a final line feed."""
    lines: list[list[HighlightedSpan]] = [[]]
    for _, token_type, token_text in lexer.get_tokens_unprocessed(text):
        span_class = _get_highlight_class(token_type)
        *terminated_fragments, last_fragment = token_text.split("\n")
        for fragment in terminated_fragments:
            if fragment or span_class in LITERAL_CLASSES:
                _append_span(lines[-1], span_class, fragment)
            lines.append([])
        if last_fragment:
            _append_span(lines[-1], span_class, last_fragment)
    return [tuple(spans) for spans in lines]


def _append_span(spans: list[HighlightedSpan], span_class: str, text: str) -> None:
    """Append a span, or extend the last one if it has the same class."""
    if spans and spans[-1][0] == span_class:
        _, previous_text = spans.pop()
        text = previous_text + text
    spans.append((span_class, text))


@cache
def _get_lexer(file_name: str) -> Lexer:
    lexer_class = find_lexer_class_for_filename(file_name) or TextLexer
    return lexer_class(stripnl=False)


@cache
def _get_highlight_class(token_type: Any) -> str:
    """Return the class of a Pygments token type, or of its nearest ancestor that has one."""
    while token_type is not None:
        if token_type in HIGHLIGHT_CLASS_BY_TOKEN:
            return HIGHLIGHT_CLASS_BY_TOKEN[token_type]
        token_type = token_type.parent
    return PLAIN_CLASS
