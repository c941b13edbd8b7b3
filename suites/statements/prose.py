"""A parser that divides plain text or Markdown into blocks, sentences and clauses, and joins a selection of them."""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

FENCE_PATTERN = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
LITERAL_BLOCK_PATTERN = re.compile(r" {4}|\t|\s*(>>>|\$ |\||Traceback \(|diff --git|@@ )")
LIST_MARKER_PATTERN = re.compile(r"\s*([-*+]|\d{1,2}[.)]) +")
HEADING_PATTERN = re.compile(r"#{1,6} .*|\*\*[^*]+\*\*:?")
LABEL_PATTERN = re.compile(r"[A-Z][\w-]*( [\w-]+){0,2}:")

CODE_SPAN_PATTERN = re.compile(r"``(.+?)``|`([^`]+)`", re.DOTALL)
ATOMIC_TEXT_PATTERN = re.compile(
    rf"{CODE_SPAN_PATTERN.pattern}|\"[^\"\n]*\"|\((?:[^()]|\([^()]*\))*\)|\b(?:e\.g|i\.e|vs|cf)\.|\.{{3}}", re.DOTALL
)
"""Text that contains no boundary: code, quotations, parentheses, abbreviations and ellipses."""
SENTENCE_BOUNDARY_PATTERN = re.compile(r"(?<=[.!?])\s+")
CONNECTOR_PATTERN = re.compile(
    r"(?P<RESULT>,\s+so\s+(?:that\s+)?|\s+so\s+that\s+|\s+so\s+(?!far|much|many|on\b|long)(?=\S+\s+\S+\s+\S))"
    r"|(?P<CAUSE>,?\s+because\s+|,\s+since\s+)"
    r"|(?P<MEANS>,?\s+by\s+(?=(?:\w+ly\s+)?[a-z]+(?<!str)(?<!th)ing\s))"
    r"|(?P<PURPOSE>,?\s+(?:in\s+order\s+)?to\s+(?=(?:avoid|prevent|ensure|fix|allow)\s))"
    r"|(?P<ADDITION>;\s+|,\s+while\s+|,?\s+(?:and|plus)\s+(?=(?:also\s+)?(?:add|updat|includ|extend)(?:e|s|es|ed)?\s)"
    r"|,?\s+and\s+(?=(?:fix|make|allow|reject|accept|handle|raise|keep|remove|report|trim|stop|prevent)\s)"
    r"|,?\s+(?:and|with|plus)\s+(?=(?:a\s+)?(?:(?:new|unit|regression)\s+)?(?:tests?|docs)\W*$))"
)
LEADING_CONDITION_PATTERN = re.compile(r"(?:When|If|After|With|Without|On|For|Given|Unless)\s[^,]+(?P<MAIN>,\s+)")


class BlockKind(Enum):
    """The kinds of block. A label is a heading, such as `Testing:`, that applies only to the next paragraph."""

    PROSE = auto()
    CODE = auto()
    HEADING = auto()
    LABEL = auto()


class Relation(Enum):
    """How a clause relates to the one before it."""

    FIRST = auto()
    MAIN = auto()
    """It follows a leading condition."""
    RESULT = auto()
    CAUSE = auto()
    MEANS = auto()
    PURPOSE = auto()
    ADDITION = auto()


DEPENDENT_RELATIONS = (Relation.CAUSE, Relation.MEANS)


@dataclass(frozen=True, eq=False)
class Clause:
    """The smallest text that is kept or omitted. Clauses are compared by identity."""

    text: str
    connector: str = ""
    """The text between the previous clause and this one."""
    relation: Relation = Relation.FIRST


@dataclass(frozen=True)
class Sentence:
    """Clauses, and the white space before the first."""

    clauses: tuple[Clause, ...]
    separator: str = ""

    @property
    def condition(self) -> Clause | None:
        """The leading condition, such as "When the file is empty", which is no sentence by itself."""
        has_condition = len(self.clauses) > 1 and self.clauses[1].relation == Relation.MAIN
        return self.clauses[0] if has_condition else None

    def format_clauses(self, selection: Container[Clause]) -> str:
        """Return the clauses that are in `selection` as one sentence, or "" if there are none."""
        clauses = [clause for clause in self.clauses if clause in selection]
        if not clauses or clauses == [self.condition]:
            return ""

        first_clause, *other_clauses = clauses
        text = first_clause.text
        if first_clause is not self.clauses[0] and re.match(r"[a-z]+[\s,]", text):
            text = text[0].upper() + text[1:]
        previous_clause = first_clause
        for clause in other_clauses:
            replaces_main_clause = previous_clause is self.condition and clause.relation != Relation.MAIN
            text += (", " if replaces_main_clause else clause.connector) + clause.text
            previous_clause = clause
        if clauses[-1] is not self.clauses[-1] and self.clauses[-1].text.endswith((".", ":")):
            text += self.clauses[-1].text[-1]
        return text


@dataclass(frozen=True)
class Block:
    """A paragraph, a list item, a heading or a code block. Only prose has more than one clause."""

    kind: BlockKind
    text: str
    """The text after `list_marker`."""
    list_marker: str
    starts_paragraph: bool
    sentences: tuple[Sentence, ...]

    @property
    def clauses(self) -> list[Clause]:
        """The clauses of all sentences."""
        return [clause for sentence in self.sentences for clause in sentence.clauses]

    def format_clauses(self, selection: Container[Clause]) -> str:
        """Return the block with only the clauses that are in `selection`, or "" if there are none."""
        text = ""
        for sentence in self.sentences:
            if sentence_text := sentence.format_clauses(selection):
                text += (sentence.separator if text else self.list_marker) + sentence_text
        return text


def parse_blocks(text: str) -> list[Block]:
    """Return the blocks of `text`. An unclosed code fence extends to the end."""
    return [_build_block(*group) for group in _iter_line_groups(text.split("\n"))]


def list_code_spans(text: str) -> list[str]:
    """Return the contents of the inline code in `text`, with normalized white space."""
    return [" ".join((double or single).split()) for double, single in CODE_SPAN_PATTERN.findall(text)]


def _iter_line_groups(lines: Iterable[str]) -> Iterator[tuple[BlockKind, list[str], bool]]:
    """Yield the kind and the lines of each block, and whether a blank line precedes it."""
    remaining_lines = iter(lines)
    group: tuple[BlockKind, list[str], bool] | None = None
    follows_blank_line = True
    for line in remaining_lines:
        fence = FENCE_PATTERN.match(line)
        is_heading = HEADING_PATTERN.fullmatch(line.rstrip())
        if group and line.strip() and not fence:
            ends_prose = is_heading or LIST_MARKER_PATTERN.match(line)
            if group[0] == BlockKind.CODE or (group[0] == BlockKind.PROSE and not ends_prose):
                group[1].append(line)
                continue
        if group:
            yield group
            group = None

        if fence:
            yield BlockKind.CODE, [line, *_take_fenced_lines(remaining_lines, fence[1])], follows_blank_line
        elif line.strip():
            group = (_get_block_kind(line), [line], follows_blank_line)
        follows_blank_line = not line.strip()
    if group:
        yield group


def _take_fenced_lines(lines: Iterator[str], fence: str) -> Iterator[str]:
    for line in lines:
        yield line
        if line.strip().startswith(fence):
            return


def _get_block_kind(first_line: str) -> BlockKind:
    if HEADING_PATTERN.fullmatch(first_line.rstrip()):
        return BlockKind.HEADING
    if LABEL_PATTERN.fullmatch(first_line.rstrip()):
        return BlockKind.LABEL
    if LITERAL_BLOCK_PATTERN.match(first_line) and not LIST_MARKER_PATTERN.match(first_line):
        return BlockKind.CODE
    return BlockKind.PROSE


def _build_block(kind: BlockKind, lines: list[str], starts_paragraph: bool) -> Block:
    text = "\n".join(lines).rstrip()
    if kind != BlockKind.PROSE:
        return Block(kind, text, "", starts_paragraph, (Sentence((Clause(text),)),))

    marker_match = LIST_MARKER_PATTERN.match(text)
    list_marker = marker_match[0] if marker_match else ""
    text = text.removeprefix(list_marker).strip()
    return Block(kind, text, list_marker, starts_paragraph, tuple(_iter_sentences(text)))


def _iter_sentences(text: str) -> Iterator[Sentence]:
    masked_text = ATOMIC_TEXT_PATTERN.sub(lambda match: "_" * len(match[0]), text)
    start = 0
    separator = ""
    for boundary in [*SENTENCE_BOUNDARY_PATTERN.finditer(masked_text), None]:
        end = boundary.start() if boundary else len(text)
        yield Sentence(tuple(_iter_clauses(text[start:end], masked_text[start:end])), separator)
        if boundary:
            start = boundary.end()
            separator = boundary[0]


def _iter_clauses(text: str, masked_text: str) -> Iterator[Clause]:
    connectors = list(CONNECTOR_PATTERN.finditer(masked_text))
    condition = LEADING_CONDITION_PATTERN.match(masked_text)
    if condition and all(connector.start() >= condition.end() for connector in connectors):
        connectors.insert(0, condition)

    start = 0
    connector_text = ""
    relation = Relation.FIRST
    for connector in connectors:
        group_name = str(connector.lastgroup)
        yield Clause(text[start : connector.start(group_name)], connector_text, relation)
        start = connector.end()
        connector_text = connector[group_name]
        relation = Relation[group_name]
    yield Clause(text[start:], connector_text, relation)
