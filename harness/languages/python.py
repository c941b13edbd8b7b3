"""Python: pytest and unittest."""

from collections.abc import Iterator, Sequence
from typing import override

import tree_sitter_python
from tree_sitter import Node

from harness.languages.base import (
    TestDefinition,
    TestLanguage,
    get_text,
    iter_descendants,
    list_operands,
)

EXPECTED_FAILURE_DECORATORS = ("xfail", "expectedFailure")
EXCEPTION_CATCHING_MANAGERS = ("raises", "suppress")
EQUALITY_METHODS = {
    "assertEqual",
    "assertEquals",
    "assertCountEqual",
    "assertDictEqual",
    "assertListEqual",
    "assertMultiLineEqual",
    "assertSequenceEqual",
    "assertSetEqual",
    "assertTupleEqual",
    "assert_equal",
}
COLLECTION_TYPES = {"list", "tuple", "set", "dictionary", "expression_list"}


class PythonLanguage(TestLanguage):
    """Functions and methods whose names start with `test`."""

    string_types = frozenset({"string_content"})
    number_types = frozenset({"integer", "float"})
    literal_types = frozenset({"string", "concatenated_string", "integer", "float", *COLLECTION_TYPES})
    call_types = frozenset({"call"})
    function_types = frozenset({"function_definition", "lambda"})
    is_dynamically_typed = True

    def __init__(self) -> None:
        super().__init__(tree_sitter_python.language())

    @override
    def iter_tests(self, root: Node) -> Iterator[TestDefinition]:
        for statement in list_operands(root):
            definition = statement.child_by_field_name("definition") or statement
            name_node = definition.child_by_field_name("name")
            body = definition.child_by_field_name("body")
            decorators = get_text(statement)[: definition.start_byte - statement.start_byte]
            if not name_node or not body or any(name in decorators for name in EXPECTED_FAILURE_DECORATORS):
                continue
            if definition.type == "class_definition":
                yield from self.iter_tests(body)
            elif get_text(name_node).startswith("test"):
                yield TestDefinition(get_text(name_node), statement, statement.start_byte, name_node, body)

    @override
    def format_name(self, test: TestDefinition, words: Sequence[str]) -> str:
        return "_".join(["test", *words])

    @override
    def format_failing_body(self, body: Node, actual: int, expected: int) -> str:
        return f"assert {actual} == {expected}\n"

    @override
    def find_unconditional_block(self, statement: Node) -> Node | None:
        if statement.type == "with_statement":
            managers = get_text(statement.named_children[0]).lower()
            if not any(name in managers for name in EXCEPTION_CATCHING_MANAGERS):
                return statement.child_by_field_name("body")
        if statement.type == "for_statement" and _is_literal_collection(
            statement.child_by_field_name("right"), statement
        ):
            return statement.child_by_field_name("body")
        return None

    @override
    def iter_expected_values(self, statement: Node) -> Iterator[Node]:
        if statement.type == "assert_statement":
            yield from self._iter_compared_values(list_operands(statement)[0])
        elif statement.type == "expression_statement":
            call = list_operands(statement)[0]
            method_name = get_text(call.child_by_field_name("function")).rpartition(".")[2]
            arguments = list_operands(call.child_by_field_name("arguments"))[:2]
            if len(arguments) < 2 or any(argument.type in ("keyword_argument", "list_splat") for argument in arguments):
                return
            if method_name in EQUALITY_METHODS:
                yield self.select_expected_value(*arguments)
            elif method_name == "assertIn":
                yield arguments[0]

    def _iter_compared_values(self, condition: Node) -> Iterator[Node]:
        operands = list_operands(condition)
        operators = [child.type for child in condition.children if not child.is_named]
        if condition.type == "parenthesized_expression" or operators == ["and"]:
            for operand in operands:
                yield from self._iter_compared_values(operand)
        elif operators == ["=="]:
            yield self.select_expected_value(*operands)
        elif operators == ["in"]:
            yield operands[0]


def _is_literal_collection(iterable: Node | None, loop: Node) -> bool:
    """Return whether `iterable` is written out, directly or in the assignments to its name in the loop's block."""
    if iterable is None or loop.parent is None:
        return False
    if iterable.type in COLLECTION_TYPES:
        return _has_only_plain_items(iterable)
    assignments = [node for node in iter_descendants(loop.parent) if node.type == "assignment"]
    name = get_text(iterable).removesuffix(".items()")
    values = [
        node.child_by_field_name("right") for node in assignments if get_text(node.child_by_field_name("left")) == name
    ]
    return bool(values) and all(
        value and value.type in COLLECTION_TYPES and _has_only_plain_items(value) for value in values
    )


def _has_only_plain_items(collection: Node) -> bool:
    """Return whether `collection` has items, and unpacks nothing, so that it cannot be empty."""
    items = list_operands(collection)
    return bool(items) and not any(get_text(item).startswith("*") for item in items)
