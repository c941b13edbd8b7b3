"""Composition of a request from the texts that describe a change.

Clauses about behaviour are kept. One about the implementation is omitted, unless the request would then lack something
that the tests use: a hint does less harm than a test that the statement does not justify.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from suites.statements.evidence import PatchEvidence
from suites.statements.flags import get_min_word_count
from suites.statements.outline import Outline, build_outline
from suites.statements.prose import DEPENDENT_RELATIONS, Block, BlockKind, Clause, Sentence
from suites.statements.sources import SourceKind, StatementSource
from suites.statements.topics import BEHAVIOUR_PATTERN, CONDITION_PATTERN, Topic
from suites.statements.words import MIN_SHARED_STEMS, count_content_words, extract_stems
from suites.tasks.edits import FileLineEdit

MAX_COMPOSED_CHARACTERS = 12_000
MAX_DOCUMENTATION_CHARACTERS = 2_000
MIN_SUFFICIENT_STEMS = 6
"""A request with fewer distinct stems does not replace a clause that is only probably about the implementation."""
# Stored in statements, and compared with stored statements. Do not reword.
FALLBACK_STATEMENT = "Make the change that this repository needs next."
TEST_NAME_REGEX = r"(test_\w+|[tT]est[A-Z]\w+)"
TEST_DEFINITION_PATTERN = re.compile(rf"\b(?:def|class|func|function|fn|fun|void)\s+{TEST_NAME_REGEX}")
HEADING_KINDS = (BlockKind.HEADING, BlockKind.LABEL)


def compose_request(
    sources: Sequence[StatementSource],
    source_edits: Sequence[FileLineEdit],
    test_edits: Sequence[FileLineEdit],
    fail_to_pass: Sequence[str],
) -> str:
    """Return what `sources` say about the symptom and the expected behaviour, or `FALLBACK_STATEMENT` if nothing.

    `source_edits` are those of the reference patch, and `test_edits` those of the oracle.
    """
    public_kinds = (SourceKind.CHANGELOG, SourceKind.DOCUMENTATION)
    public_text = "\n\n".join(source.text for source in sources if source.kind in public_kinds)
    evidence = PatchEvidence(source_edits, test_edits, public_text)
    test_names = _collect_test_names(test_edits, fail_to_pass) - evidence.source_names
    is_described = any(source.text and source.kind in (SourceKind.ISSUE, SourceKind.CHANGELOG) for source in sources)
    outlines = [
        build_outline(source, evidence, test_names, has_title=index == 0, is_described=is_described)
        for index, source in enumerate(sources)
    ]

    selection = _ClauseSelection(evidence, get_min_word_count(source_edits))
    history_outlines = [outline for outline in outlines if outline.kind != SourceKind.DOCUMENTATION]
    selection.add_behaviour(history_outlines)
    selection.add_documentation(outline for outline in outlines if outline.kind == SourceKind.DOCUMENTATION)
    for topic in (Topic.PROBABLY_IMPLEMENTATION, Topic.IMPLEMENTATION):
        selection.add_needed_clauses(history_outlines, topic)
    return _format_request(outlines, selection.clauses) or FALLBACK_STATEMENT


class _ClauseSelection:
    """The clauses of a request, and the words that they supply."""

    def __init__(self, evidence: PatchEvidence, min_word_count: int) -> None:
        self.clauses: set[Clause] = set()
        self._evidence = evidence
        self._min_word_count = min_word_count
        self._stems: set[str] = set()
        self._text = ""

    def add_behaviour(self, outlines: Iterable[Outline]) -> None:
        """Add the clauses about behaviour, except those that cannot stand without an omitted clause."""
        for outline in outlines:
            for sentence in _iter_sentences(outline):
                clauses: list[Clause] = []
                for previous_clause, clause in zip((None, *sentence.clauses), sentence.clauses, strict=False):
                    is_orphan = clause.relation in DEPENDENT_RELATIONS and previous_clause not in clauses
                    if outline.topics[clause] == Topic.BEHAVIOUR and not is_orphan:
                        clauses.append(clause)
                if clauses != [sentence.condition]:
                    self._add_clauses(clauses)

    def add_documentation(self, outlines: Iterable[Outline]) -> None:
        """Add the blocks that concern both the tests and the reference patch, up to `MAX_DOCUMENTATION_CHARACTERS`."""
        change_stems = self._evidence.test_stems & (self._evidence.patch_stems | self._stems)
        remaining_characters = MAX_DOCUMENTATION_CHARACTERS
        for outline in outlines:
            is_previous_added = False
            for block in outline.blocks:
                if block.kind == BlockKind.CODE:
                    is_relevant = is_previous_added
                else:
                    is_relevant = len(extract_stems(block.text) & change_stems) >= MIN_SHARED_STEMS
                is_previous_added = is_relevant and len(block.text) <= remaining_characters
                if is_previous_added:
                    self._add_clauses(clause for clause in block.clauses if outline.topics[clause] == Topic.BEHAVIOUR)
                    remaining_characters -= len(block.text)

    def add_needed_clauses(self, outlines: Sequence[Outline], topic: Topic) -> None:
        """Add the clauses about `topic` that supply something which the request still lacks."""
        sentences = [sentence for outline in outlines for sentence in _iter_sentences(outline)]
        for outline in outlines:
            for sentence in _iter_sentences(outline):
                for index, clause in enumerate(sentence.clauses):
                    is_title = sentence is sentences[0]
                    is_pending = clause not in self.clauses and outline.topics[clause] in (topic, Topic.BEHAVIOUR)
                    if is_pending and self._is_needed(clause, topic, is_title=is_title):
                        self._add_clauses(_list_supporting_clauses(sentence, index))

    def _is_needed(self, clause: Clause, topic: Topic, *, is_title: bool) -> bool:
        text = clause.text
        if any(term not in self._text for term in self._evidence.list_tested_terms(text)):
            return True

        new_stems = extract_stems(text) - self._stems
        tested_stem_count = len(new_stems & self._evidence.test_stems)
        is_related = is_title or tested_stem_count > 0
        if is_related and count_content_words(self._text) < self._min_word_count:
            return True

        has_behaviour_wording = bool(BEHAVIOUR_PATTERN.search(text) or CONDITION_PATTERN.search(text))
        if topic == Topic.IMPLEMENTATION:
            return has_behaviour_wording and tested_stem_count >= MIN_SHARED_STEMS
        if is_title and tested_stem_count > 0:
            return True
        if is_related and (has_behaviour_wording or len(self._stems) < MIN_SUFFICIENT_STEMS):
            return True
        return tested_stem_count >= MIN_SHARED_STEMS

    def _add_clauses(self, clauses: Iterable[Clause]) -> None:
        for clause in clauses:
            self.clauses.add(clause)
            if clause.text not in self._text:
                self._stems |= extract_stems(clause.text)
                self._text += "\n" + " ".join(clause.text.split())


def _iter_sentences(outline: Outline) -> Iterator[Sentence]:
    return (sentence for block in outline.blocks for sentence in block.sentences)


def _list_supporting_clauses(sentence: Sentence, index: int) -> list[Clause]:
    """Return the clause at `index`, with those without which it is no sentence."""
    end = index + 2 if sentence.clauses[index] is sentence.condition else index + 1
    while sentence.clauses[index].relation in DEPENDENT_RELATIONS:
        index -= 1
    return [*filter(None, [sentence.condition]), *sentence.clauses[index:end]]


def _format_request(outlines: Sequence[Outline], clauses: set[Clause]) -> str:
    """Join the selected `clauses`, up to the size limit. Prose with no new word and empty sections are omitted."""
    request = ""
    seen_words: set[str] = set()
    for outline in outlines:
        heading = ""
        previous_block: Block | None = None
        starts_paragraph = True
        for block in outline.blocks:
            starts_paragraph |= block.starts_paragraph
            text = block.format_clauses(clauses)
            if block.kind in HEADING_KINDS:
                heading = text
                continue

            words = set(re.findall(r"\w+", text.lower()))
            is_list_continuation = previous_block is not None and not starts_paragraph
            is_redundant = words <= seen_words and block.kind == BlockKind.PROSE and not is_list_continuation
            if not text or (is_redundant and not text.endswith(":")):
                continue
            if len(request) >= MAX_COMPOSED_CHARACTERS:
                return request.strip()

            if heading:
                request += f"\n\n{heading}"
                starts_paragraph = block.starts_paragraph
            request += ("\n\n" if starts_paragraph else "\n") + text
            seen_words |= words
            heading = ""
            previous_block = block
            starts_paragraph = False
    return request.strip()


def _collect_test_names(test_edits: Sequence[FileLineEdit], fail_to_pass: Sequence[str]) -> set[str]:
    """Return the names of the test functions and test files. A name that the tests only use is the product's."""
    test_names: set[str] = set()
    for test_id in fail_to_pass:
        test_names.update(re.findall(rf"\b{TEST_NAME_REGEX}", re.split(r"[\[ ]", test_id)[0]))

    used_names: set[str] = set()
    for edit in test_edits:
        path = PurePosixPath(edit.path)
        code = "\n".join([*edit.added_lines, edit.new_content.decode(errors="replace")])
        test_names.update([str(path), *TEST_DEFINITION_PATTERN.findall(code), *re.findall(TEST_NAME_REGEX, path.stem)])
        if "test" in path.name.lower():
            test_names.add(path.name)
        used_names.update(re.findall(rf"\.{TEST_NAME_REGEX}\(", code))
    return test_names - used_names
