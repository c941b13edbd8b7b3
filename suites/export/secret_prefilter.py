"""Selection of the few lines that a secret's pattern could match. `re` needs about 0.1 ms a line for all patterns."""

import logging
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate

logger = logging.getLogger(__name__)

TOKEN_PATTERN = re.compile(rb"[\w+/-]{16}|://\S+@")
"""Every line that is searched has a match."""
MIN_VECTORIZED_BYTES = 256 * 1024
"""For less text, importing Arrow takes longer than it saves."""
LOOKAROUND_PATTERN = re.compile(r"(?<!\\)\(\?<?[=!](?:\\.|[^()\\])*\)")
REPETITION_PATTERN = re.compile(r"(?<!\\)\{(\d+)(?:,\d*)?\}")
MAX_REPETITION_COUNT = 12
NON_ASCII_OR_CONTROL_CLASS = r"[^\t\r -~]"
"""RE2's `\\s`, `\\w` and `\\d` differ from Python's for these bytes, so a line that has one is always a candidate."""


def iter_candidate_lines(texts: Sequence[bytes], patterns: Sequence[re.Pattern[str]]) -> Iterator[tuple[int, bytes]]:
    """Yield the index in `texts` and the bytes of each line that has a token and may match one of `patterns`."""
    if sum(map(len, texts)) >= MIN_VECTORIZED_BYTES:
        yield from _filter_lines_with_re2(texts, patterns)
        return
    for text_index, text in enumerate(texts):
        for line in filter(TOKEN_PATTERN.search, text.split(b"\n")):
            yield text_index, line


def relax_pattern(pattern: re.Pattern[str]) -> str:
    """Return an RE2 expression that matches every printable ASCII line that `pattern` matches.

    RE2 has no lookaround, and long counted repetitions would make its automaton too large.
    """
    if pattern.flags & re.VERBOSE and re.search(r"[\s#]", pattern.pattern):
        return ""
    expression = LOOKAROUND_PATTERN.sub("(?:)", pattern.pattern)
    expression = REPETITION_PATTERN.sub(lambda match: f"{{{min(int(match[1]), MAX_REPETITION_COUNT)},}}", expression)
    return f"(?i:{expression})" if pattern.flags & re.IGNORECASE else expression


def _filter_lines_with_re2(texts: Sequence[bytes], patterns: Sequence[re.Pattern[str]]) -> Iterator[tuple[int, bytes]]:
    import pyarrow  # Lazy: it is slow to import.
    import pyarrow.compute

    # `pyarrow.array` would import pandas.
    offsets = array("q", accumulate(map(len, texts), initial=0))
    buffers = [None, pyarrow.py_buffer(offsets), pyarrow.py_buffer(b"".join(texts))]
    text_array = pyarrow.Array.from_buffers(pyarrow.large_binary(), len(texts), buffers)
    lines_by_text = pyarrow.compute.split_pattern(text_array, "\n")
    lines = pyarrow.compute.list_flatten(lines_by_text)
    text_indexes = pyarrow.compute.list_parent_indices(lines_by_text)

    relaxed_expression = "|".join([NON_ASCII_OR_CONTROL_CLASS, *map(relax_pattern, patterns)])
    for expression in (TOKEN_PATTERN.pattern, relaxed_expression):
        try:
            mask = pyarrow.compute.match_substring_regex(lines, expression)
        except pyarrow.ArrowInvalid as error:
            logger.debug("RE2 rejects a pattern, so no line is excluded by it: %s", error)
            continue
        lines = lines.filter(mask)
        text_indexes = text_indexes.filter(mask)
    return zip(text_indexes.to_pylist(), lines.to_pylist(), strict=True)
