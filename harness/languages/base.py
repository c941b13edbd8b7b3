"""The interface of a language, and the logic on syntax trees that all languages share."""

import re
import string
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from random import Random
from typing import ClassVar, NamedTuple

from tree_sitter import Language, Node, Parser

MIN_WRONG_NUMBER = 50
MAX_WRONG_NUMBER = 127
"""A wrong number fits every numeric type, and is far from what a counter reaches when a test runs a second time."""
SLIGHT_DIFFERENCE = Decimal("0.001")
DECIMAL_NUMBER_PATTERN = re.compile(r"[0-9]{1,9}(\.[0-9]+)?")
WRONG_TEXT_LENGTH = 8
COMPUTATION_TYPE_WORDS = (
    "_type",
    "arrow",
    "binary",
    "boolean",
    "comparison",
    "comprehension",
    "conditional",
    "func",
    "index",
    "interpolation",
    "lambda",
    "member",
    "attribute",
    "slice",
    "subscript",
    "substitution",
    "ternary",
)
"""Words in the types of nodes that may give one result for different literals, or in which a literal is no value."""


class SourceEdit(NamedTuple):
    """A replacement of the bytes from `start` to `end` of a file."""

    start: int
    end: int
    text: str

    @classmethod
    def from_node(cls, node: Node, text: str) -> SourceEdit:
        """Return the edit that replaces `node` by `text`."""
        return cls(node.start_byte, node.end_byte, text)


@dataclass(frozen=True)
class TestDefinition:
    """A test in a source file."""

    name: str
    """Text that the ids of the test's cases contain."""
    node: Node
    start: int
    """The offset at which the definition starts, with its decorators or attributes."""
    name_node: Node
    body: Node


def get_text(node: Node | None) -> str:
    """Return the source text of `node`, or "" for None."""
    return node.text.decode(errors="replace") if node and node.text else ""


def list_operands(node: Node | None) -> list[Node]:
    """Return the named children of `node`, without comments."""
    return [child for child in node.named_children if not child.is_extra] if node else []


def iter_descendants(node: Node, skipped_types: frozenset[str] = frozenset()) -> Iterator[Node]:
    """Yield `node` and its descendants in source order, without the subtrees of `skipped_types`."""
    pending = [node]
    while pending:
        descendant = pending.pop()
        if descendant.type not in skipped_types:
            yield descendant
            pending.extend(reversed(descendant.children))


def generate_wrong_text(rng: Random) -> str:
    """Return random letters that no correct program outputs."""
    return "".join(rng.choices(string.ascii_lowercase, k=WRONG_TEXT_LENGTH))


class TestLanguage(ABC):
    """Finds the tests of one language, and the edits that contradict their assertions.

    An edit must make the test fail under every solution that passes the original, not only under the reference patch.
    So it only changes the expected value of an equality or a containment that runs unconditionally.
    """

    string_types: ClassVar[frozenset[str]]
    """The node types of the text between a string literal's quotes."""
    number_types: ClassVar[frozenset[str]]
    literal_types: ClassVar[frozenset[str]]
    """The node types of literals, and of collections that are written out."""
    call_types: ClassVar[frozenset[str]]
    function_types: ClassVar[frozenset[str]]
    is_dynamically_typed: ClassVar[bool] = False
    """Whether any value can be compared with a string."""
    exit_types: ClassVar[frozenset[str]] = frozenset({"return_statement", "break_statement", "continue_statement"})

    def __init__(self, grammar: object) -> None:
        self._language = Language(grammar)

    def parse_source(self, source: bytes) -> Node:
        """Return the root of the syntax tree of `source`."""
        return Parser(self._language).parse(source).root_node

    @abstractmethod
    def iter_tests(self, root: Node) -> Iterator[TestDefinition]:
        """Yield the tests in source order, without those that are declared to fail or to be skipped."""

    @abstractmethod
    def format_name(self, test: TestDefinition, words: Sequence[str]) -> str:
        """Return the source text that names a copy of `test` by `words`."""

    def extend_name(self, test: TestDefinition, words: Sequence[str]) -> str:
        """Return the source text of the name of `test`, followed by `words`."""
        return "_".join([test.name, *words])

    @abstractmethod
    def format_failing_body(self, body: Node, actual: int, expected: int) -> str:
        """Return a replacement for `body` that asserts that the two different numbers are equal."""

    @abstractmethod
    def iter_expected_values(self, statement: Node) -> Iterator[Node]:
        """Yield the expected value of each assertion that `statement` is."""

    def is_private(self, name_node: Node, definition: Node) -> bool:
        """Return whether the name that `definition` binds is not part of its package's interface."""
        name = get_text(name_node)
        return name.startswith(("_", "#")) and not name.endswith("__")

    def find_unconditional_block(self, statement: Node) -> Node | None:
        """Return the block of a compound `statement` if it always runs and its failures propagate."""
        return None

    def iter_contradictions(self, block: Node, rng: Random) -> Iterator[SourceEdit]:
        """Yield, for each assertion of `block` that always runs, edits that give it a wrong expected value."""
        for statement in self.list_statements(block):
            if nested_block := self.find_unconditional_block(statement):
                yield from self.iter_contradictions(nested_block, rng)
            for expected_value in self.iter_expected_values(statement):
                if edit := self.build_wrong_value(expected_value, rng):
                    yield edit
                if self.is_dynamically_typed and (edit := _change_number_slightly(expected_value, rng)):
                    yield edit
            if self.can_exit_early(statement):
                return

    def list_statements(self, block: Node) -> list[Node]:
        """Return the statements of `block`."""
        return list_operands(block)

    def can_exit_early(self, statement: Node) -> bool:
        """Return whether a test can pass without running the statements after `statement`."""
        return any(node.type in self.exit_types for node in iter_descendants(statement, self.function_types))

    def is_constant(self, node: Node) -> bool:
        """Return whether `node` is a literal, or by its capital letter a call of a constructor."""
        if node.type in self.literal_types:
            return True
        callee = get_text(node).removeprefix("new ").partition("(")[0]
        return node.type in self.call_types and callee[:1].isupper() and "." not in callee

    def select_expected_value(self, actual: Node, expected: Node) -> Node:
        """Return the expected one of two operands, which are given in the order that is conventional."""
        if self.is_constant(expected):
            return expected
        if self.is_constant(actual):
            return actual
        is_reversed = self._contains_call(expected) and not self._contains_call(actual)
        return actual if is_reversed else expected

    def build_wrong_value(self, expected_value: Node, rng: Random) -> SourceEdit | None:
        """Change the first string or number of a constant. Replace any other value by a string, if types allow it."""
        if self.is_constant(expected_value) and (edit := self.change_first_literal([expected_value], rng)):
            return edit
        if self.is_dynamically_typed:
            return SourceEdit.from_node(expected_value, f'"{generate_wrong_text(rng)}"')
        return None

    def change_first_literal(self, nodes: Sequence[Node], rng: Random) -> SourceEdit | None:
        """Return an edit that changes the first string or number in `nodes`, and keeps its type."""
        pending = list(reversed(nodes))
        while pending:
            node = pending.pop()
            if node.type in self.string_types:
                return SourceEdit(node.start_byte, node.start_byte, generate_wrong_text(rng))
            if node.type in self.number_types:
                return _change_number(node, rng)
            is_computed = node.type in self.call_types or any(word in node.type for word in COMPUTATION_TYPE_WORDS)
            if self.is_constant(node) or not is_computed:
                pending.extend(reversed(node.children))
        return None

    def _contains_call(self, node: Node) -> bool:
        return any(descendant.type in self.call_types for descendant in iter_descendants(node))


def _change_number_slightly(node: Node, rng: Random) -> SourceEdit | None:
    """Return an edit that moves a decimal number by a fraction, which exposes an equality with a tolerance."""
    text = get_text(node)
    if not DECIMAL_NUMBER_PATTERN.fullmatch(text):
        return None
    return SourceEdit.from_node(node, str(Decimal(text) + rng.choice([-1, 1]) * SLIGHT_DIFFERENCE))


def _change_number(node: Node, rng: Random) -> SourceEdit | None:
    """Replace the leading decimal digits of a number, which keeps its fraction and its type suffix."""
    text = get_text(node).lower()
    digits = text[: len(text) - len(text.lstrip("0123456789_"))]
    if not digits or text.startswith(("0x", "0b", "0o")):
        return None
    wrong_digits = [str(number) for number in range(MIN_WRONG_NUMBER, MAX_WRONG_NUMBER + 1) if str(number) != digits]
    return SourceEdit(node.start_byte, node.start_byte + len(digits), rng.choice(wrong_digits))
