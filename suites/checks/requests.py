"""Checks of a statement's request: whether it names a behaviour, and whether it gives the edit away."""

import re
from collections.abc import Iterable, Sequence

from suites.checks.changed_files import ChangedFile
from suites.statements.composition import FALLBACK_STATEMENT
from suites.statements.flags import (
    STATES_EDIT_FLAG,
    STOP_WORD_PATTERN,
    VAGUE_FLAG,
    compute_statement_flags,
    count_content_words,
)
from suites.tasks.edits import FileLineEdit
from suites.tasks.findings import Finding, FindingAction, FindingKind

MAX_LINES_PER_WORD = 10
MIN_SUFFICIENT_WORDS = 8
"""A request with fewer content words specifies about `MAX_LINES_PER_WORD` added lines with each."""
WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
STEM_LENGTH = 4
CONTEXT_LINE_COUNT = 20


def check_request(
    request: str, notes: Sequence[str], source_files: Sequence[ChangedFile], test_files: Sequence[ChangedFile]
) -> list[Finding]:
    """Return the `vague` and `states_edit` findings of a `request` that was composed from history or by a model.

    The generated `notes` add to its length, but they cannot say what it is about.
    """
    edits = [FileLineEdit.from_contents(file.path, file.base_source, file.source) for file in source_files]
    added_line_count = sum(len(edit.added_lines) for edit in edits)
    full_text = "\n".join([request, *notes])

    findings = []
    if request == FALLBACK_STATEMENT or not _mentions_changed_code(request, [*source_files, *test_files]):
        detail = "The statement names nothing that the change or its tests concern."
        findings.append(Finding(kind=FindingKind.VAGUE, detail=detail, action=FindingAction.INELIGIBLE))
    elif VAGUE_FLAG in compute_statement_flags(full_text, edits):
        word_count = count_content_words(full_text)
        is_unspecified = word_count < MIN_SUFFICIENT_WORDS and added_line_count > (word_count + 1) * MAX_LINES_PER_WORD
        action = FindingAction.INELIGIBLE if is_unspecified else FindingAction.FLAGGED
        detail = f"The statement has too few words for a change that adds {added_line_count} lines."
        findings.append(Finding(kind=FindingKind.VAGUE, detail=detail, action=action))
    if STATES_EDIT_FLAG in compute_statement_flags(request, edits):
        findings.append(Finding(kind=FindingKind.STATES_EDIT, detail="The statement gives away the edit."))
    return findings


def _mentions_changed_code(request: str, files: Sequence[ChangedFile]) -> bool:
    """Return whether a word of `request` occurs in a path of `files`, or on or above a line that they add."""
    if sum(not character.isascii() for character in request) * 2 > len(request):
        return True  # Words in another script cannot be compared with code.
    texts = []
    for file in files:
        rows = {row - offset for row in file.added_rows for offset in range(min(row, CONTEXT_LINE_COUNT) + 1)}
        texts += [file.path, *(file.lines[row] for row in rows)]
    return not _list_stems([request]).isdisjoint(_list_stems(texts))


def _list_stems(texts: Iterable[str]) -> set[str]:
    words = {word.lower() for text in texts for word in WORD_PATTERN.findall(text)}
    return {word[:STEM_LENGTH] for word in words if not STOP_WORD_PATTERN.fullmatch(word)}
