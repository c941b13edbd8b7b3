"""The blinding steps that work on a file's lines: name redaction, and reverting whitespace-only changes."""

from collections.abc import Sequence

from gates.review.blinding.blinded_diff import ChangedLineRange, HighlightedLine, get_line_text
from gates.review.blinding.git_diff import find_changed_line_ranges
from gates.review.blinding.name_redaction import NameRedactor
from gates.review.blinding.syntax import PLAIN_TEXT_LANGUAGE, detect_lexer_language, is_prose_file
from gates.review.blinding.whitespace import WhitespaceNormalizer


def blind_lines(
    path: str, before: list[HighlightedLine], after: list[HighlightedLine], redactor: NameRedactor
) -> tuple[list[HighlightedLine], list[ChangedLineRange]]:
    """Return the blinded version of `after`, and the ranges in which it differs from `before`.

    Each changed range is redacted. If it then differs only in insignificant whitespace, it is reverted to `before`.
    """
    normalizer = WhitespaceNormalizer(path)
    if before and after and normalizer.are_equivalent(before, after, is_entire_file=True):
        return before, []

    after = [normalizer.trim_trailing_whitespace(line) for line in after]
    after_texts = [get_line_text(line) for line in after]
    before_texts = [get_line_text(normalizer.trim_trailing_whitespace(line)) for line in before]
    existing_texts = {text.strip() for text in before_texts}

    blinded_lines: list[HighlightedLine] = []
    blinded_ranges = []
    previous_after_end = 0
    for before_start, before_end, after_start, after_end in find_changed_line_ranges(before_texts, after_texts):
        blinded_lines += after[previous_after_end:after_start]
        previous_after_end = after_end

        removed_lines = before[before_start:before_end]
        redacted_lines = _redact_lines(path, after[after_start:after_end], existing_texts, redactor)
        added_lines = [normalizer.trim_trailing_whitespace(line) for line in redacted_lines]
        if len(added_lines) < after_end - after_start:
            added_lines = _strip_blank_lines(added_lines, leading=after_start == 0, trailing=after_end == len(after))

        if added_lines == removed_lines or (after and normalizer.are_equivalent(removed_lines, added_lines)):
            blinded_lines += removed_lines
        else:
            blinded_start = len(blinded_lines)
            blinded_lines += added_lines
            blinded_ranges.append(ChangedLineRange(before_start, before_end, blinded_start, len(blinded_lines)))

    return blinded_lines + after[previous_after_end:], blinded_ranges


def _redact_lines(
    path: str, lines: Sequence[HighlightedLine], existing_texts: set[str], redactor: NameRedactor
) -> list[HighlightedLine]:
    """Redact the added `lines`, and drop those that were only a signature.

    A line whose stripped text is in `existing_texts` was moved, not written by the agent, and is left unchanged.
    """
    # A plain text file is a note only in the root directory. In a subdirectory, it may be test data.
    is_note = "/" not in path and detect_lexer_language(path) == PLAIN_TEXT_LANGUAGE
    is_prose = is_prose_file(path) or is_note
    is_ignore_file = path.endswith("ignore")

    redacted_lines = []
    for line in lines:
        text = get_line_text(line)
        if text.strip() in existing_texts:
            redacted_lines.append(line)
            continue
        if is_ignore_file and redactor.contains_name(text):
            continue  # Some agents add their state files to .gitignore.

        redacted_line = redactor.redact_line(line, is_prose=is_prose)
        if redacted_line is not None:
            redacted_lines.append(redacted_line)
    return redacted_lines


def _strip_blank_lines(lines: list[HighlightedLine], *, leading: bool, trailing: bool) -> list[HighlightedLine]:
    """Remove the blank lines that would reveal where a signature was. If all are blank, remove all."""
    nonblank_indexes = [index for index, line in enumerate(lines) if line]
    if not nonblank_indexes:
        return []

    start = nonblank_indexes[0] if leading else 0
    end = nonblank_indexes[-1] + 1 if trailing else len(lines)
    return lines[start:end]
