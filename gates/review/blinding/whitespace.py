"""Distinguish insignificant whitespace, which only reveals an agent's style, from significant whitespace."""

import re
from collections.abc import Sequence

from gates.review.blinding.blinded_diff import HighlightedLine, get_line_text
from gates.review.blinding.syntax import (
    COMMENT_CLASS,
    DIRECTIVE_CLASS,
    LITERAL_CLASSES,
    detect_lexer_language,
    is_prose_file,
)

FREE_FORM_LANGUAGES = {
    "C", "C++", "C#", "Go", "Java", "JavaScript", "TypeScript", "Rust", "JSON", "Dart", "Zig", "Protocol Buffer",
}  # fmt: skip
"""Languages in which all whitespace between tokens is insignificant."""
INDENTATION_SENSITIVE_LANGUAGES = {"Python"}
"""Languages in which only indentation is significant."""
LINE_BASED_LANGUAGES = {
    "TOML", "CSS", "SCSS", "Ruby", "PHP", "Kotlin", "Swift", "Scala", "Lua", "SQL", "JSX", "TSX", "Bash",
}  # fmt: skip
"""Languages in which at least blank lines and trailing whitespace are insignificant."""
TOKENIZED_LANGUAGES = FREE_FORM_LANGUAGES | INDENTATION_SENSITIVE_LANGUAGES
VERBATIM_CLASSES = (*LITERAL_CLASSES, DIRECTIVE_CLASS, COMMENT_CLASS)
"""The highlight classes within which all whitespace is significant."""
CODE_TOKEN_PATTERN = re.compile(r"""\w[\w.]*|[-+*/%&|^<>=!~?:.@]+|\S""")


class WhitespaceNormalizer:
    """Applies the whitespace rules of the language of `path`.

    Prose follows the rules of `LINE_BASED_LANGUAGES`. In any unlisted language, all whitespace is significant.
    """

    def __init__(self, path: str) -> None:
        self._language = detect_lexer_language(path)
        self._can_normalize = is_prose_file(path) or self._language in TOKENIZED_LANGUAGES | LINE_BASED_LANGUAGES

    def trim_trailing_whitespace(self, line: HighlightedLine) -> HighlightedLine:
        """Return `line` without trailing whitespace, unless that is in a string literal or follows a backslash."""
        line_text = get_line_text(line)
        if not self._can_normalize or not line_text[-1:].isspace() or line_text.rstrip().endswith("\\"):
            return line

        spans = list(line)
        while spans and spans[-1][0] not in LITERAL_CLASSES:
            span_class, text = spans.pop()
            if text.strip():
                spans.append((span_class, text.rstrip()))
                break
        return tuple(spans)

    def are_equivalent(
        self, before: Sequence[HighlightedLine], after: Sequence[HighlightedLine], *, is_entire_file: bool = False
    ) -> bool:
        """Return whether `before` and `after` differ only in insignificant whitespace.

        Indentation is ignored only when comparing entire files in a free-form language. Reverting it in part of a file
        would misalign that part with the changes next to it.
        """
        if not self._can_normalize:
            return False

        include_indentation = not (is_entire_file and self._language in FREE_FORM_LANGUAGES)
        return self._normalize_lines(before, include_indentation) == self._normalize_lines(after, include_indentation)

    def _normalize_lines(self, lines: Sequence[HighlightedLine], include_indentation: bool) -> list[list[str]]:
        """Return the significant tokens of each nonblank line."""
        nonblank_lines = [line for line in map(self.trim_trailing_whitespace, lines) if line]
        if self._language in TOKENIZED_LANGUAGES:
            return [_tokenize_line(line, include_indentation) for line in nonblank_lines]
        return [[get_line_text(line)] for line in nonblank_lines]


def _tokenize_line(line: HighlightedLine, include_indentation: bool) -> list[str]:
    tokens = []
    if include_indentation:
        line_text = get_line_text(line)
        tokens.append(line_text.removesuffix(line_text.lstrip()))

    for span_class, text in line:
        if span_class in VERBATIM_CLASSES:
            tokens.append(text)
        else:
            tokens += CODE_TOKEN_PATTERN.findall(text)
    return tokens
