"""JavaScript and TypeScript: Jest, Vitest, Mocha and node:test."""

import re
from collections.abc import Iterator, Sequence
from typing import override

from tree_sitter import Node

from harness.languages.base import (
    TestDefinition,
    TestLanguage,
    get_text,
    iter_descendants,
    list_operands,
)

TEST_FUNCTIONS = {"it", "test", "specify"}
NEUTRAL_MODIFIERS = {"each", "for", "concurrent", "sequential", "serial", "only"}
EQUALITY_FUNCTIONS = {"equal", "equals", "eql", "strictEqual", "deepEqual", "deepStrictEqual", "is"}
MATCHERS = {"toBe", "toEqual", "toStrictEqual", "toContain", *EQUALITY_FUNCTIONS}
TITLE_PLACEHOLDER_PATTERN = re.compile(r"%.|\$\{[^}]*\}|\$[\w.]+|\\.")


class JavaScriptLanguage(TestLanguage):
    """Calls of `it` and `test` with a title and a function. `grammar` selects the dialect."""

    string_types = frozenset({"string_fragment"})
    number_types = frozenset({"number"})
    literal_types = frozenset({"string", "template_string", "number", "array", "object"})
    call_types = frozenset({"call_expression", "new_expression"})
    function_types = frozenset({"arrow_function", "function_expression", "function_declaration", "method_definition"})
    is_dynamically_typed = True

    @override
    def iter_tests(self, root: Node) -> Iterator[TestDefinition]:
        for statement in iter_descendants(root):
            call = _find_call(statement)
            if call is None or statement.parent is None or statement.parent.type not in ("program", "statement_block"):
                continue
            function_name, *modifiers = _list_chain_names(call)
            if function_name not in TEST_FUNCTIONS or not NEUTRAL_MODIFIERS.issuperset(modifiers):
                continue
            arguments = list_operands(call.child_by_field_name("arguments"))
            bodies = [node.child_by_field_name("body") for node in arguments[1:] if node.type in self.function_types]
            if bodies and bodies[0]:
                title_parts = TITLE_PLACEHOLDER_PATTERN.split(get_text(arguments[0])[1:-1])
                name = max(title_parts, key=len).strip()
                yield TestDefinition(name, statement, statement.start_byte, arguments[0], bodies[0])

    @override
    def format_name(self, test: TestDefinition, words: Sequence[str]) -> str:
        return f'"{" ".join(words)}"'

    @override
    def extend_name(self, test: TestDefinition, words: Sequence[str]) -> str:
        title = get_text(test.name_node)
        if test.name_node.type not in ("string", "template_string"):
            return self.format_name(test, words)
        return " ".join([title[:-1], *words]) + title[-1]

    @override
    def format_failing_body(self, body: Node, actual: int, expected: int) -> str:
        return f'{{ throw new Error("expected {actual} to equal {expected}"); }}'

    @override
    def list_statements(self, block: Node) -> list[Node]:
        # The body of an arrow function may be one expression.
        return list_operands(block) if block.type in ("program", "statement_block") else [block]

    @override
    def find_unconditional_block(self, statement: Node) -> Node | None:
        if statement.type != "for_in_statement":
            return None
        iterable = statement.child_by_field_name("right")
        items = list_operands(iterable) if iterable and iterable.type == "array" else []
        if items and all(item.type != "spread_element" for item in items):
            return statement.child_by_field_name("body")
        return None

    @override
    def iter_expected_values(self, statement: Node) -> Iterator[Node]:
        call = statement if statement.type == "call_expression" else _find_call(statement)
        if call is None:
            return
        names = _list_chain_names(call)
        arguments = list_operands(call.child_by_field_name("arguments"))
        if "not" in names or any(argument.type == "spread_element" for argument in arguments):
            return
        if "expect" in names or "should" in names:
            if names[-1] in MATCHERS and arguments:
                yield arguments[0]
        elif names[-1] in EQUALITY_FUNCTIONS and len(arguments) >= 2:
            yield self.select_expected_value(arguments[0], arguments[1])


def _find_call(statement: Node) -> Node | None:
    """Return the call that an expression statement makes, with or without `await`."""
    if statement.type != "expression_statement":
        return None
    expression = list_operands(statement)[0]
    if expression.type == "await_expression":
        expression = list_operands(expression)[0]
    return expression if expression.type == "call_expression" else None


def _list_chain_names(call: Node) -> list[str]:
    """Return the names in a chain of calls and members: `expect(a).not.toBe(b)` gives expect, not and toBe."""
    names = []
    node = call
    while inner_node := node.child_by_field_name("function") or node.child_by_field_name("object"):
        if property_node := node.child_by_field_name("property"):
            names.append(get_text(property_node))
        node = inner_node
    return [get_text(node), *reversed(names)]
