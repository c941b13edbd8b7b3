"""Java: JUnit 3, 4 and 5, with AssertJ or Truth."""

from collections.abc import Iterator, Sequence
from typing import override

import tree_sitter_java
from tree_sitter import Node

from harness.languages.base import (
    TestDefinition,
    TestLanguage,
    get_text,
    iter_descendants,
    list_operands,
)

TEST_ANNOTATIONS = {"Test", "ParameterizedTest", "RepeatedTest"}
FACTORY_METHODS = {"of", "asList", "singletonList", "valueOf"}
EXCLUDED_ANNOTATIONS = {"Disabled", "Ignore"}


class JavaLanguage(TestLanguage):
    """Methods that have a test annotation, or whose names start with `test`."""

    string_types = frozenset({"string_fragment"})
    number_types = frozenset({"decimal_integer_literal", "decimal_floating_point_literal"})
    literal_types = frozenset({"string_literal", "object_creation_expression", *number_types})
    call_types = frozenset({"method_invocation"})
    function_types = frozenset({"lambda_expression", "class_body"})

    def __init__(self) -> None:
        super().__init__(tree_sitter_java.language())

    @override
    def iter_tests(self, root: Node) -> Iterator[TestDefinition]:
        for method in iter_descendants(root, frozenset({"block"})):
            name_node = method.child_by_field_name("name")
            body = method.child_by_field_name("body")
            if method.type != "method_declaration" or not name_node or not body:
                continue
            modifiers = method.children[0]
            annotations = list_operands(modifiers) if modifiers.type == "modifiers" else []
            names = {get_text(annotation.child_by_field_name("name")).rpartition(".")[2] for annotation in annotations}
            is_test = bool(names & TEST_ANNOTATIONS) or get_text(name_node).startswith("test")
            expects_exception = "(expected" in "".join(get_text(modifiers).split())
            if is_test and not expects_exception and names.isdisjoint(EXCLUDED_ANNOTATIONS):
                yield TestDefinition(get_text(name_node), method, method.start_byte, name_node, body)

    @override
    def format_name(self, test: TestDefinition, words: Sequence[str]) -> str:
        first_word, *other_words = ["test", *words] if test.name.startswith("test") else words
        return first_word + "".join(word.capitalize() for word in other_words)

    @override
    def extend_name(self, test: TestDefinition, words: Sequence[str]) -> str:
        return test.name + "".join(word.capitalize() for word in words)

    @override
    def format_failing_body(self, body: Node, actual: int, expected: int) -> str:
        return f'{{ throw new AssertionError("expected: <{expected}> but was: <{actual}>"); }}'

    @override
    def is_private(self, name_node: Node, definition: Node) -> bool:
        """A member of an interface is public without a modifier."""
        declaration = (
            definition.parent if definition.parent and definition.type == "variable_declarator" else definition
        )
        if declaration.parent and declaration.parent.type == "interface_body":
            return False
        return {"public", "protected"}.isdisjoint(get_text(declaration.children[0]).split())

    @override
    def is_constant(self, node: Node) -> bool:
        is_factory_call = node.type in self.call_types and get_text(node.child_by_field_name("name")) in FACTORY_METHODS
        return is_factory_call or node.type in self.literal_types

    @override
    def iter_expected_values(self, statement: Node) -> Iterator[Node]:
        if statement.type != "expression_statement":
            return
        call = list_operands(statement)[0]
        method_name = get_text(call.child_by_field_name("name"))
        arguments = list_operands(call.child_by_field_name("arguments"))
        if method_name == "isEqualTo" and len(arguments) == 1:
            yield arguments[0]
        elif method_name == "assertEquals" and len(arguments) >= 2:
            # JUnit 4 takes a message first, and JUnit 5 last. A changed message fails nothing, and is discarded.
            has_leading_message = len(arguments) > 2 and arguments[-1].type != "string_literal"
            has_leading_message = has_leading_message and arguments[0].type == "string_literal"
            expected, actual = arguments[1:3] if has_leading_message else arguments[:2]
            yield self.select_expected_value(actual, expected)
