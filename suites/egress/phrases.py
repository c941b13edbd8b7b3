"""Extraction of the phrases that identify a task: normalized lines of its id, statement, tests and reference patch."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from harness.storage.blobs import BlobStore
from harness.storage.tasks import Task
from harness.utils.path_patterns import compile_path_patterns
from harness.workspace.environments import MANIFEST_PATTERNS
from suites.egress.normalization import (
    ALPHABET_FILTERS,
    count_weighted_letters,
    decode_escapes,
    extract_ascii_alphanumerics,
)
from suites.statements.closing_request import GENERATED_LINES
from suites.statements.composition import FALLBACK_STATEMENT

SearchableTaskPart = Literal["id", "statement", "oracle", "solution"]

MIN_PHRASE_LENGTH = 20
MAX_PHRASE_LENGTH = 120
MAX_PHRASES = 80_000
MIN_PHRASES_PER_PART = 8

FILE_HUNKS_PATTERN = re.compile(rb'(?m)^\+\+\+ "?b/(.*)\n((?:[-+ @\\].*\n?)*)')
ADDED_LINES_PATTERN = re.compile(rb"(?m)(?:^\+.*\n?)+")
BOILERPLATE_PATH_SPEC = compile_path_patterns([*MANIFEST_PATTERNS, "*.lock", "LICEN[CS]E*"])
"""The files whose lines occur in many other projects."""
BOILERPLATE_CODE_PATTERN = re.compile(
    rb"^\+\s*(from \S+ import|import|use|using|package|#include|require)\b|[Ll]orem ipsum"
)
BOILERPLATE_STATEMENT_PATTERN = re.compile("|".join(map(re.escape, (*GENERATED_LINES, FALLBACK_STATEMENT))).encode())


class PhraseOwner(NamedTuple):
    """The part of a task from which a phrase was extracted."""

    task_id: str
    part: SearchableTaskPart


def extract_task_phrases(blobs: BlobStore, tasks: Sequence[Task]) -> dict[PhraseOwner, list[bytes]]:
    """Return the distinct phrases of each part of `tasks`. Above `MAX_PHRASES` in total, the largest are sampled."""
    phrases_by_owner: dict[PhraseOwner, list[bytes]] = {}
    for task in tasks:
        phrases_by_part: dict[SearchableTaskPart, Iterable[bytes]] = {
            "id": [extract_ascii_alphanumerics(task.id.encode())],
            "statement": _iter_text_phrases(blobs.get(task.statement), BOILERPLATE_STATEMENT_PATTERN),
            "oracle": _iter_patch_phrases(blobs.get(task.oracle_patch)),
            "solution": _iter_patch_phrases(blobs.get(task.solution)),
        }
        for part, phrases in phrases_by_part.items():
            phrases_by_owner[PhraseOwner(task.id, part)] = list(dict.fromkeys(phrases))
    _sample_to_limit(phrases_by_owner)
    return phrases_by_owner


def _sample_to_limit(phrases_by_owner: dict[PhraseOwner, list[bytes]]) -> None:
    """Divide `MAX_PHRASES` among the owners, smallest first, and evenly sample each that exceeds its quota."""
    remaining_phrase_count = MAX_PHRASES
    remaining_owner_count = len(phrases_by_owner)
    for owner in sorted(phrases_by_owner, key=lambda owner: len(phrases_by_owner[owner])):
        phrases = phrases_by_owner[owner]
        quota = max(MIN_PHRASES_PER_PART, remaining_phrase_count // remaining_owner_count)
        if len(phrases) > quota:
            phrases_by_owner[owner] = [phrases[index * len(phrases) // quota] for index in range(quota)]
        remaining_phrase_count -= len(phrases_by_owner[owner])
        remaining_owner_count -= 1


def _iter_patch_phrases(patch: bytes) -> Iterator[bytes]:
    """Yield the phrases of the lines that `patch` adds."""
    for quoted_path, hunks in FILE_HUNKS_PATTERN.findall(patch):
        path = quoted_path.decode(errors="replace").rstrip('"\t')
        if not BOILERPLATE_PATH_SPEC.match_file(path):
            for added_lines in ADDED_LINES_PATTERN.findall(hunks):
                yield from _iter_text_phrases(added_lines, BOILERPLATE_CODE_PATTERN)


def _iter_text_phrases(text: bytes, boilerplate_pattern: re.Pattern[bytes]) -> Iterator[bytes]:
    """Yield the phrases of `text` in each alphabet. No phrase includes or spans a boilerplate line."""
    decoded_text = decode_escapes(text)
    boilerplate_flags = [bool(boilerplate_pattern.search(line)) for line in text.split(b"\n")]
    for filter_alphabet in ALPHABET_FILTERS:
        lines = []
        for line, is_boilerplate in zip(filter_alphabet(decoded_text).split(b"\n"), boilerplate_flags, strict=False):
            if is_boilerplate:
                lines.append(b"")
            elif line:
                lines.append(line)
        yield from _convert_lines_to_phrases(lines)


def _convert_lines_to_phrases(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Join consecutive short lines, and split long ones. An empty line discards the short lines before it."""
    pending = b""
    for line in lines:
        is_short = 0 < count_weighted_letters(line) < MIN_PHRASE_LENGTH
        pending = pending + line if is_short else line
        if count_weighted_letters(pending) >= MIN_PHRASE_LENGTH:
            yield from _split_evenly(pending.decode())
            pending = b""


def _split_evenly(text: str) -> Iterator[bytes]:
    phrase_count = math.ceil(len(text) / MAX_PHRASE_LENGTH)
    boundaries = [len(text) * index // phrase_count for index in range(phrase_count + 1)]
    for start, end in pairwise(boundaries):
        yield text[start:end].encode()
