"""The blocks of one source of a statement, and the topic of each clause in its context."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from suites.statements.evidence import PatchEvidence
from suites.statements.prose import Block, BlockKind, Clause, Relation, Sentence, parse_blocks
from suites.statements.sanitization import REFERENCE_PLACEHOLDER, sanitize_paragraphs
from suites.statements.sources import SourceKind, StatementSource
from suites.statements.topics import (
    BEHAVIOUR_PATTERN,
    CONDITION_PATTERN,
    EDIT_PATTERN,
    EXPECTATION_PATTERN,
    MAINTENANCE_PREFIX_PATTERN,
    Topic,
    classify_message_clause,
    classify_request_clause,
    is_about_process,
    is_maintenance_note,
)
from suites.statements.words import MIN_SHARED_STEMS, count_content_words, extract_stems

MAX_SOURCE_CHARACTERS = 12_000
MAX_TRIVIAL_SUBJECT_WORDS = 4
"""A branch commit's subject with no more content words than this, none of which is in the change, says nothing."""

PROCESS_HEADING_PATTERN = re.compile(
    r"(?i)\W*((how (\w+ ){0,3})?test(s|ed|ing)?( plan| results| done| coverage| added)?|verification|validation"
    r"|(\w+ ){0,2}check ?list|types? of changes?|related( issues?)?|(notes? for )?reviewers?|ai \w+)\W*"
)
IMPLEMENTATION_HEADING_PATTERN = re.compile(
    r"(?i)\W*((root )?cause|analysis|diagnosis|implementation( \w+)?|approach|how it works)\W*"
)
GENERIC_HEADING_PATTERN = re.compile(
    r"(?i)\W*(summary|description|overview|(notable |other |code )?changes( made)?|bug ?fixes|features|enhancements"
    r"|what changed)\W*"
)
TEST_RUN_PATTERN = re.compile(r"(?im)\b\d+ (passed|passing)\b|^\W*(pytest|tox|npm (run )?test|go test|cargo test)\b")
DIFF_PATTERN = re.compile(r"(?m)\A\s*`{3,}(diff|patch)\b|^\s*(diff --git|@@ -\d)")
PRONOUN_PATTERN = re.compile(r"(It|That|This|These|They)\b")
PAST_TENSE_PATTERN = re.compile(
    r"\b(was|were|did(n't)?|had)\b|(?<!\bis)(?<!\bare)(?<!\bbe) [a-z]{3,}ed (the|its?|an?)\b"
)


@dataclass(frozen=True)
class Outline:
    """A sanitized source, divided into blocks."""

    kind: SourceKind
    blocks: list[Block]
    topics: dict[Clause, Topic]


def build_outline(
    source: StatementSource,
    evidence: PatchEvidence,
    test_names: Collection[str],
    *,
    has_title: bool,
    is_described: bool,
) -> Outline:
    """Sanitize, parse and classify `source`. `has_title` says that its first block is the statement's title.

    `is_described` says that an issue or a changelog describes the change, so that a commit's subject is dispensable.
    """
    paragraphs = sanitize_paragraphs(source.text[:MAX_SOURCE_CHARACTERS], test_names)
    blocks = parse_blocks("\n\n".join(paragraphs))
    is_message = source.kind == SourceKind.MESSAGE
    topics: dict[Clause, Topic] = {}
    for index, (block, section_topic) in enumerate(zip(blocks, _iter_section_topics(blocks), strict=True)):
        is_squashed_subject = block.list_marker == "* " and block.starts_paragraph
        if is_message and index == 0 and has_title:
            block_topics = _classify_title(block, evidence)
        elif is_message:
            block_topics = _classify_message_block(block, evidence, is_subject=index == 0 or is_squashed_subject)
            block_topics = _apply_section_topic(block, block_topics, section_topic)
        else:
            block_topics = _classify_request_block(block, evidence)
        if is_message and is_described and (index == 0 or is_squashed_subject):
            block_topics = _demote_edit_wording(block_topics)
        topics |= block_topics
    return Outline(source.kind, blocks, topics)


def _demote_edit_wording(topics: dict[Clause, Topic]) -> dict[Clause, Topic]:
    """Return `topics`, with the behaviour that is worded like an edit as probably implementation."""
    return {
        clause: Topic.PROBABLY_IMPLEMENTATION if topic == Topic.BEHAVIOUR and EDIT_PATTERN.match(clause.text) else topic
        for clause, topic in topics.items()
    }


def _iter_section_topics(blocks: list[Block]) -> Iterator[Topic]:
    """Yield for each block the topic that its heading announces."""
    topic = Topic.BEHAVIOUR
    label_index = None
    for index, block in enumerate(blocks):
        if block.kind in (BlockKind.HEADING, BlockKind.LABEL):
            label_index = index if block.kind == BlockKind.LABEL else None
            topic = _classify_heading(block.text)
        elif label_index is not None and index > label_index + 1 and block.starts_paragraph:
            topic = Topic.BEHAVIOUR
        yield topic


def _classify_heading(text: str) -> Topic:
    if PROCESS_HEADING_PATTERN.fullmatch(text):
        return Topic.PROCESS
    return Topic.PROBABLY_IMPLEMENTATION if IMPLEMENTATION_HEADING_PATTERN.fullmatch(text) else Topic.BEHAVIOUR


def _apply_section_topic(block: Block, topics: dict[Clause, Topic], section_topic: Topic) -> dict[Clause, Topic]:
    is_heading = block.kind in (BlockKind.HEADING, BlockKind.LABEL)
    if is_heading and section_topic != Topic.BEHAVIOUR:
        return dict.fromkeys(topics, Topic.PROCESS)

    section_topics = {}
    for clause, topic in topics.items():
        if section_topic == Topic.PROCESS:
            is_expectation = topic != Topic.PROCESS and EXPECTATION_PATTERN.search(clause.text)
            section_topics[clause] = Topic.PROBABLY_IMPLEMENTATION if is_expectation else Topic.PROCESS
        else:
            section_topics[clause] = section_topic if topic == Topic.BEHAVIOUR else topic
    return section_topics


def _classify_title(block: Block, evidence: PatchEvidence) -> dict[Clause, Topic]:
    """A title may be all that describes the change, so it is not omitted on its wording alone."""
    topics = _classify_sentences(block, evidence)
    for clause, topic in topics.items():
        if not count_content_words(clause.text.replace(REFERENCE_PLACEHOLDER, "")):
            topics[clause] = Topic.PROCESS
        elif topic == Topic.PROCESS and extract_stems(clause.text) & evidence.test_stems:
            topics[clause] = Topic.PROBABLY_IMPLEMENTATION
    return topics


def _classify_message_block(block: Block, evidence: PatchEvidence, *, is_subject: bool) -> dict[Clause, Topic]:
    if block.kind != BlockKind.PROSE:
        is_test_run = block.kind == BlockKind.CODE and TEST_RUN_PATTERN.search(block.text)
        if is_test_run and not evidence.is_domain_word("test"):
            return dict.fromkeys(block.clauses, Topic.PROCESS)
        return _classify_request_block(block, evidence)
    if MAINTENANCE_PREFIX_PATTERN.match(block.text) or block.text.startswith(("[ ]", "[x]", "[X]")):
        return dict.fromkeys(block.clauses, Topic.PROCESS)

    topics = _classify_sentences(block, evidence)
    stems = extract_stems(block.text)
    if is_maintenance_note(block.text):
        is_tested = len(stems & evidence.test_stems) >= MIN_SHARED_STEMS
        return topics if is_tested else dict.fromkeys(topics, Topic.PROCESS)
    is_short = is_subject and count_content_words(block.text) <= MAX_TRIVIAL_SUBJECT_WORDS
    is_unrelated = stems.isdisjoint(evidence.test_stems | evidence.patch_stems) and block.text.isascii()
    return dict.fromkeys(topics, Topic.PROCESS) if is_short and is_unrelated else topics


def _classify_request_block(block: Block, evidence: PatchEvidence) -> dict[Clause, Topic]:
    is_heading = block.kind in (BlockKind.HEADING, BlockKind.LABEL)
    is_generic_heading = block.kind != BlockKind.CODE and GENERIC_HEADING_PATTERN.fullmatch(block.text)
    if is_generic_heading or (is_heading and is_about_process(block.text, evidence)):
        return dict.fromkeys(block.clauses, Topic.PROCESS)
    if block.kind == BlockKind.CODE and DIFF_PATTERN.search(block.text) and evidence.is_code_quoted(block.text):
        return dict.fromkeys(block.clauses, Topic.PROCESS)
    return {clause: classify_request_clause(clause.text, evidence) for clause in block.clauses}


def _classify_sentences(block: Block, evidence: PatchEvidence) -> dict[Clause, Topic]:
    topics: dict[Clause, Topic] = {}
    previous_topic = Topic.BEHAVIOUR
    for sentence in block.sentences:
        for index, clause in enumerate(sentence.clauses):
            topic = classify_message_clause(clause.text, evidence)
            if topic == Topic.BEHAVIOUR and not EXPECTATION_PATTERN.search(clause.text):
                is_subordinate = clause.relation not in (Relation.FIRST, Relation.ADDITION)
                refers_to_code = previous_topic == Topic.IMPLEMENTATION and PRONOUN_PATTERN.match(clause.text)
                if previous_topic == Topic.PROCESS and is_subordinate:
                    topic = Topic.PROCESS
                elif not BEHAVIOUR_PATTERN.search(clause.text) and (refers_to_code or _is_explanation(sentence, index)):
                    topic = Topic.PROBABLY_IMPLEMENTATION
            topics[clause] = previous_topic = topic
    return topics


def _is_explanation(sentence: Sentence, index: int) -> bool:
    """Return whether the clause at `index` gives a past cause, the means, or the history of another clause."""
    clause = sentence.clauses[index]
    if CONDITION_PATTERN.search(clause.text) or clause is sentence.condition:
        return False
    if REFERENCE_PLACEHOLDER in clause.text or clause.relation == Relation.MEANS:
        return True
    next_relations = [next_clause.relation for next_clause in sentence.clauses[index + 1 : index + 2]]
    is_cause = clause.relation == Relation.CAUSE or next_relations == [Relation.RESULT]
    return is_cause and PAST_TENSE_PATTERN.search(" ".join(clause.text.split())) is not None
