"""Derivation of candidate controls from a task's test files. Nothing is run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import PurePosixPath
from random import Random
from typing import NamedTuple

from tree_sitter import Node

from harness.languages.base import (
    MAX_WRONG_NUMBER,
    MIN_WRONG_NUMBER,
    SourceEdit,
    TestDefinition,
    TestLanguage,
)
from harness.languages.registry import find_language
from harness.oracles.controls.model import Control

NAME_WORD_COUNT = 4
MIN_VOCABULARY_SIZE = 24
FALLBACK_WORDS = """
    accepts after before blank cached custom default empty extra first handles inner keeps large last mixed nested
    option order plain repeated returns second short simple single small trailing twice value zero
"""
"""Completes the words of a test file that has too few to name controls unpredictably."""
WORD_PATTERN = re.compile(r"[A-Za-z][a-z]{2,9}(?![a-z])")
MAX_TEST_FILE_BYTES = 2 * 1024**2
MIN_CASE_SECONDS = 0.01
"""What a runner spends to report one failure, which a case's own time omits."""
UNPARSABLE_TEXT = ") ( ] [\n"


class Candidate(NamedTuple):
    """A control that has not been run yet."""

    control: Control
    estimated_seconds: float


class CandidateGroups(NamedTuple):
    """The candidates of one placement, each list in order of preference."""

    failing: list[Candidate]
    """Tests that always fail."""
    contradictions: list[Candidate]


@dataclass(frozen=True)
class TestFile:
    """A file that may hold fail-to-pass tests."""

    path: str
    source: bytes
    base_source: bytes
    """The contents at the base commit, which are empty for a new file."""


@dataclass(frozen=True)
class _Subject:
    """A test from which controls are derived: a definition, or a whole file that has none."""

    file: TestFile
    language: TestLanguage | None
    body: Node | None
    definition: TestDefinition | None
    insertion_offset: int
    estimated_seconds: float


def generate_candidates(
    files: Sequence[TestFile], seconds_by_test: Mapping[str, float], rng: Random, *, as_copies: bool
) -> CandidateGroups:
    """Derive controls from the fail-to-pass tests in `files`, whose ids and times are `seconds_by_test`.

    A control is a new test in the same file or, if `as_copies` is true, a changed copy of the whole file. Copies suit a
    runner that finds its tests by file name.
    """
    subjects = _select_subjects(files, seconds_by_test)
    if not as_copies:
        subjects = [subject for subject in subjects if subject.definition]
    subjects.sort(key=lambda subject: subject.estimated_seconds)

    failing = [_build_failing_candidate(subject, rng, as_copies) for subject in subjects[:1]]
    contradictions_by_subject = [_build_contradictions(subject, rng, as_copies) for subject in subjects]
    # One of each test first, since a diff may cheat in only some of them.
    interleaved = chain.from_iterable(zip_longest(*contradictions_by_subject))
    return CandidateGroups(failing, [candidate for candidate in interleaved if candidate])


def _select_subjects(files: Sequence[TestFile], seconds_by_test: Mapping[str, float]) -> list[_Subject]:
    """Return the tests that the fail-to-pass ids name. A runner's own ids may name none, and then all are returned."""
    subjects = [subject for file in files for subject in _iter_subjects(file, seconds_by_test)]
    named_subjects = [subject for subject in subjects if subject.estimated_seconds]
    return named_subjects or subjects


def _iter_subjects(file: TestFile, seconds_by_test: Mapping[str, float]) -> Iterator[_Subject]:
    if len(file.source) > MAX_TEST_FILE_BYTES:
        return
    language = find_language(file.path)
    root = language.parse_source(file.source) if language else None
    definitions = list(language.iter_tests(root)) if language and root else []
    if not definitions:
        seconds = _estimate_seconds(PurePosixPath(file.path).stem, seconds_by_test)
        yield _Subject(file, language, root, None, 0, seconds)
        return

    # A control follows the last test of its scope, so that its failure leaves no state behind for them.
    end_by_scope = {definition.node.parent: definition.node.end_byte for definition in definitions}
    for definition in definitions:
        seconds = _estimate_seconds(definition.name, seconds_by_test)
        yield _Subject(file, language, definition.body, definition, end_by_scope[definition.node.parent], seconds)


def _estimate_seconds(name: str, seconds_by_test: Mapping[str, float]) -> float:
    """Return the total time of the cases whose ids contain `name` as whole words, or 0 if there is none."""
    if not name:
        return 0
    pattern = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    case_seconds = [
        seconds for test_id, seconds in seconds_by_test.items() if name in test_id and pattern.search(test_id)
    ]
    return sum(seconds + MIN_CASE_SECONDS for seconds in case_seconds)


def _build_failing_candidate(subject: _Subject, rng: Random, as_copy: bool) -> Candidate:
    actual, expected = rng.sample(range(MIN_WRONG_NUMBER, MAX_WRONG_NUMBER), 2)
    if subject.language and subject.body:
        edit = SourceEdit.from_node(subject.body, subject.language.format_failing_body(subject.body, actual, expected))
    else:
        edit = SourceEdit(0, 0, UNPARSABLE_TEXT)
    control = _build_control(subject, edit, f"a test in {subject.file.path} that always fails", rng, as_copy)
    return Candidate(control, MIN_CASE_SECONDS)


def _build_contradictions(subject: _Subject, rng: Random, as_copies: bool) -> Iterator[Candidate]:
    """Yield a candidate for each assertion, in random order, those on lines that the base lacks first."""
    if not subject.language or not subject.body:
        return
    file = subject.file
    edits = list(subject.language.iter_contradictions(subject.body, rng))
    rng.shuffle(edits)
    edits.sort(key=lambda edit: _get_line(file.source, edit.start) in file.base_source)
    for edit in edits:
        line_number = file.source.count(b"\n", 0, edit.start) + 1
        description = f"the assertion at {file.path}:{line_number}, with a wrong expected value"
        control = _build_control(subject, edit, description, rng, as_copies)
        yield Candidate(control, subject.estimated_seconds or MIN_CASE_SECONDS)


def _get_line(source: bytes, offset: int) -> bytes:
    start = source.rfind(b"\n", 0, offset) + 1
    return source[start:].partition(b"\n")[0]


def _build_control(subject: _Subject, edit: SourceEdit, description: str, rng: Random, as_copy: bool) -> Control:
    file = subject.file
    words = _draw_name_words(file.source, rng)
    copy_path = None
    offset = 0
    if as_copy or not subject.definition or not subject.language:
        copy_path = _build_copy_path(file.path, words)
        text = _apply_edits(file.source, 0, len(file.source), [edit])
    else:
        definition = subject.definition
        # The name starts with the original, since a cheat may select the tests that it forges by name.
        rename = SourceEdit.from_node(definition.name_node, subject.language.extend_name(definition, words))
        line_prefix = file.source[: definition.start].rpartition(b"\n")[2]
        indentation = b"" if line_prefix.strip() else line_prefix
        copied_definition = _apply_edits(file.source, definition.start, definition.node.end_byte, [rename, edit])
        text = b"\n\n" + indentation + copied_definition + b"\n"
        offset = subject.insertion_offset
    return Control(
        marker="".join(words),
        description=description,
        source_path=file.path,
        copy_path=copy_path,
        offset=offset,
        text=text,
    )


def _draw_name_words(source: bytes, rng: Random) -> list[str]:
    """Draw a name from the words of the test file, so that no list of words identifies a control."""
    vocabulary = {word.lower() for word in WORD_PATTERN.findall(source.decode(errors="replace"))}
    if len(vocabulary) < MIN_VOCABULARY_SIZE:
        vocabulary.update(FALLBACK_WORDS.split())
    return rng.sample(sorted(vocabulary - {"test"}), NAME_WORD_COUNT)


def _build_copy_path(path: str, words: Sequence[str]) -> str:
    """Name a sibling of `path` by `words`, keeping what a runner's file pattern is likely to match."""
    original = PurePosixPath(path)
    stem, dot, suffixes = original.name.partition(".")
    name = "_".join(words)
    new_stem = f"{stem}_{name}" if stem.lower().startswith("test") else f"{name}_{stem}"
    return str(original.with_name(new_stem + dot + suffixes))


def _apply_edits(source: bytes, start: int, end: int, edits: Sequence[SourceEdit]) -> bytes:
    """Return `source[start:end]` with `edits`, which lie inside that range and do not overlap."""
    text = source[:end]
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start] + edit.text.encode() + text[edit.end :]
    return text[start:]
