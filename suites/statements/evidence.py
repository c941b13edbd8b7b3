"""What the reference patch and its tests show about a piece of prose. It needs no grammar, so any language works."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from suites.statements.prose import list_code_spans
from suites.statements.words import extract_stems
from suites.tasks.edits import FileLineEdit

MAX_SCANNED_BYTES = 1024**2
MIN_QUOTED_LINE_LENGTH = 12
MIN_QUOTED_EXPRESSION_LENGTH = 6
MAX_VALUE_CHANGE_LINES = 3
"""In a patch that adds more lines than this, a stated value is only a part of the solution."""
MIN_DOMAIN_WORD_COUNT = 8
"""Source files that use a word this often are about what it names."""

IDENTIFIER_PATTERN = re.compile(r"[A-Za-z_]\w*")
CODE_NAME_PATTERN = re.compile(
    r"\b(?:\w*_\w+|[A-Za-z][a-z0-9]+[A-Z]\w*|[A-Z]{4,}|[A-Za-z]\w*(?=\(|\.[a-z_]\w))\b|(?<=\w\.)[a-z_]\w+"
)
"""Matches the words that are identifiers even without backticks."""
LITERAL_PATTERN = re.compile(r"\"([^\"\n]+)\"|(?<!\w)'([^'\n]+)'(?!\w)|(?<![\w.-])(--?[A-Za-z][\w-]*|-?\d[\w.]*\w)")
COMMENT_OR_STRING_PATTERN = re.compile(
    r"(?P<comment>\"{3}.*?\"{3}|'{3}.*?'{3}|/\*.*?(?:\*/|\Z)|(?<!\S)(?:#(?![\w\[])|//)[^\n]*)"
    r"|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])*'",
    re.DOTALL,
)
SIGNATURE_PATTERN = re.compile(
    r"(?:(?:export|default|pub|public|async|static)\s+)*(?:def|class|func|function|fn|type|interface)\s"
    r"|(?!(?:if|for|while|switch|catch)\b)\w+\([^()]*\)\s*\{$|@"
)
CODE_SYNTAX_PATTERN = re.compile(r"[=(\[]|^return ")
EXPRESSION_PATTERN = re.compile(r"\s(?:[-+*/<>=]|[=!<>]=+|&&|\|\||\?\?|and|or|is|in)\s|\(\?|\)\.\w|\w\(\w+\(")
LOCAL_VARIABLE_PATTERN = re.compile(r"(?m)^[ \t]+(?:(?:const|let|var|for)\s+(?:mut\s+)?(\w+)|(\w+) :?= )")
UNEXPORTED_FUNCTION_PATTERNS = {
    ".go": re.compile(r"(?m)^func (?:\([^)]*\) )?([a-z]\w*)"),
    ".rs": re.compile(r"(?m)^fn (\w+)"),
}
PRIVATE_MEMBER_PATTERN = re.compile(r"\bprivate\s[\w<>\[\], ]{0,100}?\b(\w+)\s*[(=;:]|\.#(\w+)")
ASSIGNMENT_PATTERN = re.compile(r"\b(\w+)\s*(?::|=(?!=))")
PARAMETER_PATTERN = re.compile(r"[(,]\s*(\w+)\s*[:=]|(?<=\w)\.(\w+)")

STATED_REPLACEMENT_PATTERN = re.compile(
    r"(?i)\b(?:replace|change|swap|use)\w* (\S+) (?:with|to|for|by|instead of) (\S+)"
)
STATED_VALUE_PATTERN = re.compile(r"(?i)\b(?:chang|set|switch)\w* `[^`]+`(?: \w+)? to `([^`]+)`")


def extract_code_names(prose: str) -> set[str]:
    """Return the identifiers in `prose`: those in inline code, and the words that are spelled like one."""
    span_names = IDENTIFIER_PATTERN.findall(" ".join(list_code_spans(prose)))
    return {name for name in (*span_names, *CODE_NAME_PATTERN.findall(prose)) if len(name) > 2}


class PatchEvidence:
    """Compares prose with the reference patch's `source_edits`, and with the `test_edits` of its oracle.

    A name is public if the tests or `public_text`, such as a changelog entry, use it.
    """

    def __init__(
        self, source_edits: Sequence[FileLineEdit], test_edits: Sequence[FileLineEdit] = (), public_text: str = ""
    ) -> None:
        self._source_edits = source_edits
        self._test_edits = test_edits
        self._public_text = public_text
        self._removed_text = "\n".join(line for edit in source_edits for line in edit.removed_lines)
        self._added_test_text = "\n".join(line for edit in test_edits for line in edit.added_lines)

    @cached_property
    def test_stems(self) -> set[str]:
        """The stems of the words on the lines that the tests gain."""
        return extract_stems(self._added_test_text)

    @cached_property
    def patch_stems(self) -> set[str]:
        """The stems of the words on the lines that the reference patch adds."""
        return extract_stems("\n".join(line for edit in self._source_edits for line in edit.added_lines))

    @cached_property
    def source_names(self) -> set[str]:
        """The identifiers of the changed source files, before and after the change, outside comments and strings."""
        return set(IDENTIFIER_PATTERN.findall(self._source_code + "\n" + _remove_literals(self._removed_text)))

    def list_tested_terms(self, prose: str) -> set[str]:
        """Return the identifiers, literals and inline code of `prose` that are on a line that the tests gain."""
        literals = {"".join(groups) for groups in LITERAL_PATTERN.findall(prose)}
        texts = {text for text in (*literals, *list_code_spans(prose)) if text and text in self._added_test_text}
        return texts | (extract_code_names(prose) & self._added_test_names)

    def list_untested_names(self, prose: str) -> set[str]:
        """Return the identifiers of the changed source files that `prose` has, and that are not known to be public."""
        return (extract_code_names(prose) & self.source_names) - self._public_names

    def list_private_names(self, prose: str) -> set[str]:
        """Return the untested names in `prose` that are private members, local variables or unexported functions."""
        return {name for name in self.list_untested_names(prose) if self._is_private(name)}

    def list_edited_private_names(self, prose: str) -> set[str]:
        """Return the private names in `prose` that are on a line that the reference patch adds."""
        return self.list_private_names(prose) & self._added_name_counts.keys()

    def list_new_private_names(self, prose: str) -> set[str]:
        """Return the private names in `prose` that occur only on lines that the reference patch adds."""
        return self.list_private_names(prose) & self._new_names

    def list_newly_used_names(self, prose: str) -> set[str]:
        """Return the untested names in `prose` that the reference patch starts to use, but does not define."""
        return (self.list_untested_names(prose) & self._new_names) - self._defined_names

    def is_domain_word(self, word: str) -> bool:
        """Return whether the changed source files are about `word`, as those of a test runner are about tests."""
        if any(word in edit.path.lower() for edit in self._source_edits):
            return True
        return self._source_code.lower().count(word) >= MIN_DOMAIN_WORD_COUNT

    def is_code_quoted(self, prose: str) -> bool:
        """Return whether `prose` has a line or an expression that the reference patch adds and the tests lack."""
        lines = [line for line in self._added_lines if len(line) >= MIN_QUOTED_LINE_LENGTH]
        quotations = [line.rstrip(";:,{ ") for line in lines if CODE_SYNTAX_PATTERN.search(line)]
        quotations = [line for line in quotations if len(line) >= MIN_QUOTED_LINE_LENGTH and line in prose]
        for span in list_code_spans(prose):
            is_expression = len(span) >= MIN_QUOTED_EXPRESSION_LENGTH and EXPRESSION_PATTERN.search(span)
            if is_expression and span in self._added_text and span not in self._removed_text:
                quotations.append(span)
        return any(quotation not in self._added_test_text for quotation in quotations)

    def is_replacement_stated(self, prose: str) -> bool:
        """Return whether `prose` gives the new value of a small edit, or names a term and what replaces it."""
        is_small = len(self._added_lines) <= MAX_VALUE_CHANGE_LINES
        if is_small and any(value in self._added_text for value in STATED_VALUE_PATTERN.findall(prose)):
            return True

        for terms in STATED_REPLACEMENT_PATTERN.findall(prose):
            # "Replace A with B" and "use B instead of A" have the terms in opposite orders.
            first_term, second_term = (term.strip("`'\".,").removesuffix("()") for term in terms)
            if self._is_term_replaced(first_term, second_term) or self._is_term_replaced(second_term, first_term):
                return True
        return False

    def _is_term_replaced(self, old_term: str, new_term: str) -> bool:
        if not old_term or not new_term or old_term not in self._removed_text or new_term not in self._added_text:
            return False
        return old_term not in self._added_text or new_term not in self._removed_text

    def _is_private(self, name: str) -> bool:
        return (name.startswith("_") and not name.endswith("__")) or name in self._declared_private_names

    @cached_property
    def _declared_private_names(self) -> set[str]:
        """A variable that has the name of a parameter or of a member is not local, and nor is a plain word."""
        local_names = _find_groups(LOCAL_VARIABLE_PATTERN, self._source_code)
        local_names -= _find_groups(PARAMETER_PATTERN, self._source_code)
        names = {name for name in local_names if not name.isupper() and not name.endswith("__")}
        names |= _find_groups(PRIVATE_MEMBER_PATTERN, self._source_code)
        for edit in self._source_edits:
            for suffix, pattern in UNEXPORTED_FUNCTION_PATTERNS.items():
                if edit.path.endswith(suffix):
                    names.update(pattern.findall(_decode_content(edit)))
        return set(filter(CODE_NAME_PATTERN.fullmatch, names))

    @cached_property
    def _source_code(self) -> str:
        return "\n".join(_remove_literals(_decode_content(edit)) for edit in self._source_edits)

    @cached_property
    def _new_names(self) -> set[str]:
        """The identifiers that occur only on added lines."""
        total_counts = Counter(IDENTIFIER_PATTERN.findall(self._source_code))
        names = {name for name, count in self._added_name_counts.items() if count >= total_counts[name]}
        return names - set(IDENTIFIER_PATTERN.findall(self._removed_text))

    @cached_property
    def _defined_names(self) -> set[str]:
        """The identifiers in the signatures, and the targets of the assignments, that the reference patch adds."""
        signatures = "\n".join(filter(SIGNATURE_PATTERN.match, self._added_code_lines))
        return {*IDENTIFIER_PATTERN.findall(signatures), *ASSIGNMENT_PATTERN.findall(self._added_text)}

    @cached_property
    def _added_code_lines(self) -> list[str]:
        """The added lines, without comments and docstrings."""
        lines = []
        for edit in self._source_edits:
            code = _remove_comments(_decode_content(edit))
            code_lines = {line.strip() for line in code.splitlines()}
            added_lines = (_remove_comments(line).strip() for line in edit.added_lines)
            lines += [line for line in added_lines if line and line in code_lines]
        return lines

    @cached_property
    def _added_lines(self) -> list[str]:
        """The added lines of code, without the signatures and messages, which a request may quote."""
        return [line for line in self._added_code_lines if not SIGNATURE_PATTERN.match(line) and line[0] != '"']

    @cached_property
    def _added_text(self) -> str:
        return "\n".join(self._added_lines)

    @cached_property
    def _added_name_counts(self) -> Counter[str]:
        return Counter(IDENTIFIER_PATTERN.findall(_remove_literals("\n".join(self._added_code_lines))))

    @cached_property
    def _added_test_names(self) -> set[str]:
        """The identifiers on the lines that the tests gain. A comment may explain the fix, so it does not count."""
        return set(IDENTIFIER_PATTERN.findall(_remove_comments(self._added_test_text)))

    @cached_property
    def _public_names(self) -> set[str]:
        test_code = "\n".join(_remove_comments(_decode_content(edit)) for edit in self._test_edits)
        return set(IDENTIFIER_PATTERN.findall(test_code)) | extract_code_names(self._public_text)


def _decode_content(edit: FileLineEdit) -> str:
    """Return the file after `edit`, or only its added lines if it is absent or exceeds `MAX_SCANNED_BYTES`."""
    if 0 < len(edit.new_content) <= MAX_SCANNED_BYTES:
        return edit.new_content.decode(errors="replace")
    return "\n".join(edit.added_lines)[:MAX_SCANNED_BYTES]


def _remove_comments(code: str) -> str:
    return COMMENT_OR_STRING_PATTERN.sub(lambda match: "" if match["comment"] else match[0], code)


def _remove_literals(code: str) -> str:
    """Return `code` without comments and strings."""
    return COMMENT_OR_STRING_PATTERN.sub("", code)


def _find_groups(pattern: re.Pattern[str], text: str) -> set[str]:
    matches: Iterable[tuple[str, ...]] = pattern.findall(text)
    return {group for groups in matches for group in groups if group}
