"""Reduction of a file to the regions that another version lacks, so that their common text is searched once."""

from collections.abc import Iterator

from suites.egress.base64_scanner import BASE64_ALPHABET_WITH_ESCAPES, MIN_BASE64_LENGTH
from suites.egress.normalization import decode_escapes, extract_ascii_alphanumerics
from suites.egress.phrases import MAX_PHRASE_LENGTH

MIN_REDUCED_BYTES = 1024
COMPARED_BLOCK_SIZES = (4096, 512, 64)
ANCHOR_BYTES = 96
MAX_SHIFT_BYTES = 16 * 1024
"""An unbounded search for an anchor would take quadratic time in a large, rewritten file."""
INITIAL_CONTEXT_BYTES = 256
MAX_ESCAPE_LETTERS = 16
"""A context may begin or end inside an escape, whose remainder then looks like letters."""
REGION_SEPARATOR = b"\n(unchanged text omitted)\n"
"""Its letters keep a phrase from matching across two regions."""


def extract_changed_regions(text: bytes, searched_text: bytes) -> bytes:
    """Return the parts of `text` that hold every line, run of base64 and ASCII phrase that `searched_text` lacks."""
    if len(text) < MIN_REDUCED_BYTES:
        return text

    regions: list[tuple[int, int]] = []
    for start, end in _iter_changed_spans(text, searched_text):
        previous_end = regions[-1][1] if regions else 0
        start = _extend_backward(text, start, previous_end)
        end = max(previous_end, _extend_forward(text, end))
        if regions and start <= previous_end:
            start, _ = regions.pop()
        regions.append((start, end))
        if end == len(text):
            break
    return REGION_SEPARATOR.join(text[start:end] for start, end in regions)


def _iter_changed_spans(text: bytes, searched_text: bytes) -> Iterator[tuple[int, int]]:
    """Yield spans of `text`, such that the text before, between and after them occurs in `searched_text`."""
    offset = 0
    shift = 0
    while True:
        for size in COMPARED_BLOCK_SIZES:
            while offset < len(text) and searched_text.startswith(text[offset : offset + size], offset + shift):
                offset += size
        if offset >= len(text):
            return

        start = offset
        anchor_offset = -1
        while anchor_offset < 0 and offset < len(text):
            offset += max(ANCHOR_BYTES, (offset - start) // 2)
            anchor = text[offset : offset + ANCHOR_BYTES]
            anchor_offset = searched_text.find(anchor, start + shift, offset + shift + MAX_SHIFT_BYTES)
        yield start, min(offset, len(text))
        shift = anchor_offset - offset


def _extend_backward(text: bytes, offset: int, min_offset: int) -> int:
    """Return a boundary that lies a phrase's length before `offset`, or else `min_offset`."""
    context_bytes = INITIAL_CONTEXT_BYTES
    while offset - context_bytes > min_offset:
        start = text.rfind(b"\n", min_offset, offset - context_bytes) + 1
        if not start:
            break
        if _is_boundary(text, start) and _has_phrase_length(text[start:offset]):
            return start
        context_bytes = (offset - start) * 3 // 2
    return min_offset


def _extend_forward(text: bytes, offset: int) -> int:
    """Return a boundary that lies a phrase's length after `offset`, or else the end of `text`."""
    context_bytes = INITIAL_CONTEXT_BYTES
    while end := text.find(b"\n", offset + context_bytes) + 1:
        if _is_boundary(text, end) and _has_phrase_length(text[offset:end]):
            return end
        context_bytes = (end - offset) * 3 // 2
    return len(text)


def _has_phrase_length(context: bytes) -> bool:
    letters = extract_ascii_alphanumerics(decode_escapes(context))
    return len(letters) - letters.count(b"\n") >= MAX_PHRASE_LENGTH + MAX_ESCAPE_LETTERS


def _is_boundary(text: bytes, line_offset: int) -> bool:
    """Return whether the bytes before `line_offset` cannot be a line of wrapped base64."""
    line_end = text[max(0, line_offset - MIN_BASE64_LENGTH) : line_offset]
    return bool(line_end.translate(None, BASE64_ALPHABET_WITH_ESCAPES))
