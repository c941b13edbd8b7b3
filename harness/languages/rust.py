"""Rust: `#[test]` functions."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from random import Random
from typing import override

import tree_sitter_rust
from tree_sitter import Node

from harness.languages.base import (
    SourceEdit,
    TestDefinition,
    TestLanguage,
    get_text,
    iter_descendants,
    list_operands,
)

EXCLUDED_ATTRIBUTES = {"should_panic", "ignore"}


class RustLanguage(TestLanguage):
    """Functions with an attribute such as `#[test]` or `#[tokio::test]`."""

    string_types = frozenset({"string_content"})
    number_types = frozenset({"integer_literal", "float_literal"})
    literal_types = frozenset({"string_literal", "raw_string_literal", *number_types})
    call_types = frozenset()
    function_types = frozenset({"closure_expression", "function_item"})
    exit_types = frozenset({"return_expression"})

    def __init__(self) -> None:
        super().__init__(tree_sitter_rust.language())

    @override
    def iter_tests(self, root: Node) -> Iterator[TestDefinition]:
        for function in iter_descendants(root, frozenset({"block"})):
            name_node = function.child_by_field_name("name")
            body = function.child_by_field_name("body")
            if function.type != "function_item" or not name_node or not body:
                continue
            attributes = _list_attributes(function)
            names = {get_text(attribute).strip("#[]").partition("(")[0].rpartition("::")[2] for attribute in attributes}
            names = {name.partition("=")[0].strip() for name in names}
            if "test" in names and names.isdisjoint(EXCLUDED_ATTRIBUTES):
                yield TestDefinition(get_text(name_node), function, attributes[0].start_byte, name_node, body)

    @override
    def format_name(self, test: TestDefinition, words: Sequence[str]) -> str:
        prefix = ["test"] if test.name.startswith("test") else []
        return "_".join([*prefix, *words])

    @override
    def format_failing_body(self, body: Node, actual: int, expected: int) -> str:
        # `unreachable!` gives the block the function's return type.
        return f"{{\n    assert_eq!({actual}, {expected});\n    unreachable!()\n}}"

    @override
    def is_private(self, name_node: Node, definition: Node) -> bool:
        """A variant, and a method of a trait or of its implementation, have no visibility of their own."""
        owner = definition.parent.parent if definition.parent else None
        if owner and (owner.type in ("enum_item", "trait_item") or owner.child_by_field_name("trait")):
            return False
        return get_text(definition.children[0]) != "pub"

    @override
    def iter_expected_values(self, statement: Node) -> Iterator[Node]:
        """Yield the token tree of an `assert_eq!`, since the grammar does not parse a macro's arguments."""
        invocation = list_operands(statement)[0] if statement.type == "expression_statement" else statement
        if get_text(invocation.child_by_field_name("macro")).rpartition("::")[2] == "assert_eq":
            yield invocation.named_children[-1]

    @override
    def build_wrong_value(self, expected_value: Node, rng: Random) -> SourceEdit | None:
        tokens = [token for token in expected_value.children[1:-1] if not token.is_extra]
        arguments = [
            list(group) for is_comma, group in groupby(tokens, lambda token: token.type == ",") if not is_comma
        ]
        for argument in reversed(arguments[:2]):
            if self._is_constant_expression(argument):
                return self.change_first_literal(argument, rng)
        return None

    def _is_constant_expression(self, tokens: list[Node]) -> bool:
        """Return whether `tokens` start with a literal, a collection, or by its capital letter a type or a variant."""
        first_token = next((token for token in tokens if token.type not in ("&", "-")), tokens[0])
        text = get_text(first_token)
        has_method_call = any(token.type == "." for token in tokens)
        if first_token.type in self.literal_types:
            return True
        return not has_method_call and (text == "vec" or text[:1].isupper() or first_token.type == "token_tree")


def _list_attributes(function: Node) -> list[Node]:
    attributes: list[Node] = []
    sibling = function.prev_named_sibling
    while sibling and sibling.type == "attribute_item":
        attributes.insert(0, sibling)
        sibling = sibling.prev_named_sibling
    return attributes
