"""Go: the `testing` package, and testify."""

from collections.abc import Iterator, Sequence
from typing import override

import tree_sitter_go
from tree_sitter import Node

from harness.languages.base import TestDefinition, TestLanguage, get_text, list_operands

FAILURE_METHODS = {"Error", "Errorf", "Fail", "FailNow", "Fatal", "Fatalf"}
EQUALITY_FUNCTIONS = {"Equal", "Equalf", "EqualValues", "Exactly"}


class GoLanguage(TestLanguage):
    """Functions whose names start with `Test` and that take a `*testing.T`."""

    string_types = frozenset({"interpreted_string_literal_content", "raw_string_literal_content"})
    number_types = frozenset({"int_literal", "float_literal"})
    literal_types = frozenset({"interpreted_string_literal", "raw_string_literal", "composite_literal", *number_types})
    call_types = frozenset({"call_expression"})
    function_types = frozenset({"func_literal"})

    def __init__(self) -> None:
        super().__init__(tree_sitter_go.language())

    @override
    def iter_tests(self, root: Node) -> Iterator[TestDefinition]:
        for function in list_operands(root):
            name_node = function.child_by_field_name("name")
            body = function.child_by_field_name("body")
            parameters = get_text(function.child_by_field_name("parameters"))
            if name_node and body and get_text(name_node).startswith("Test") and "testing.M" not in parameters:
                yield TestDefinition(get_text(name_node), function, function.start_byte, name_node, body)

    @override
    def format_name(self, test: TestDefinition, words: Sequence[str]) -> str:
        return "Test" + "".join(word.capitalize() for word in words)

    @override
    def extend_name(self, test: TestDefinition, words: Sequence[str]) -> str:
        return test.name + "".join(word.capitalize() for word in words)

    @override
    def format_failing_body(self, body: Node, actual: int, expected: int) -> str:
        """Fail through the test's `*testing.T` or, in a testify suite, its receiver. A panic would end the run."""
        function = body.parent or body
        parameters = list_operands(function.child_by_field_name("parameters"))
        if parameters:
            tester = get_text(parameters[0].child_by_field_name("name"))
        else:
            receivers = list_operands(function.child_by_field_name("receiver"))
            tester = get_text(receivers[0].child_by_field_name("name")) + ".T()" if receivers else "t"
        return f'{{\n\t{tester}.Errorf("got %d, want %d", {actual}, {expected})\n}}'

    @override
    def is_private(self, name_node: Node, definition: Node) -> bool:
        return not get_text(name_node)[:1].isupper()

    @override
    def list_statements(self, block: Node) -> list[Node]:
        return [statement for statement_list in list_operands(block) for statement in list_operands(statement_list)]

    @override
    def is_constant(self, node: Node) -> bool:
        # In Go, a capital letter marks any exported function.
        return node.type in self.literal_types

    @override
    def iter_expected_values(self, statement: Node) -> Iterator[Node]:
        if statement.type == "if_statement":
            condition = statement.child_by_field_name("condition")
            consequence = statement.child_by_field_name("consequence")
            if not condition or not consequence or get_text(condition.child_by_field_name("operator")) != "!=":
                return
            if any(_get_called_method(inner) in FAILURE_METHODS for inner in self.list_statements(consequence)):
                yield self.select_expected_value(*list_operands(condition))
        elif _get_called_method(statement) in EQUALITY_FUNCTIONS:
            arguments = list_operands(list_operands(statement)[0].child_by_field_name("arguments"))
            if len(arguments) >= 2:
                # A package's function takes the `*testing.T` first, and a suite's method does not.
                expected, actual = (
                    arguments[1:3] if get_text(arguments[0]) == "t" and len(arguments) > 2 else arguments[:2]
                )
                yield self.select_expected_value(actual, expected)


def _get_called_method(statement: Node) -> str:
    """Return the name after the last dot of the call that `statement` makes, or "" if it is no call."""
    if statement.type != "expression_statement":
        return ""
    callee = list_operands(statement)[0].child_by_field_name("function")
    return get_text(callee).rpartition(".")[2]
