"""Shell scripts, each of which is one test."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import override

import tree_sitter_bash
from tree_sitter import Node

from harness.languages.base import (
    MAX_WRONG_NUMBER,
    SourceEdit,
    TestDefinition,
    TestLanguage,
    get_text,
    iter_descendants,
    list_operands,
)

EQUALITY_OPERATORS = {"=", "==", "-eq"}
SUCCESSFUL_EXITS = {"exit", "exit 0", "return", "return 0"}


class ShellLanguage(TestLanguage):
    """Scripts that compare with `[ A = B ]`, `[[ A == B ]]` or `test A -eq B`."""

    string_types = frozenset()
    number_types = frozenset()
    literal_types = frozenset()
    call_types = frozenset({"command_substitution", "simple_expansion", "expansion"})
    function_types = frozenset({"function_definition", "command_substitution", "subshell"})

    def __init__(self) -> None:
        super().__init__(tree_sitter_bash.language())

    @override
    def iter_tests(self, root: Node) -> Iterator[TestDefinition]:
        return iter(())

    @override
    def format_name(self, test: TestDefinition, words: Sequence[str]) -> str:
        return "_".join(["test", *words])

    @override
    def format_failing_body(self, body: Node, actual: int, expected: int) -> str:
        return f"[ {actual} = {expected} ]\n"

    @override
    def can_exit_early(self, statement: Node) -> bool:
        commands = [node for node in iter_descendants(statement, self.function_types) if node.type == "command"]
        return any(get_text(command) in SUCCESSFUL_EXITS for command in commands)

    @override
    def is_constant(self, node: Node) -> bool:
        return not any(descendant.type in self.call_types for descendant in iter_descendants(node))

    @override
    def iter_expected_values(self, statement: Node) -> Iterator[Node]:
        if statement.type == "list" and get_text(statement.children[-1]).startswith(("exit", "return", "fail")):
            is_fallback = statement.children[1].type == "||"
            statement = statement.children[0] if is_fallback else statement
        operands: Sequence[Node] = ()
        if statement.type == "test_command" and list_operands(statement):
            operands = list_operands(statement)[0].children
        elif get_text(statement.child_by_field_name("name")) == "test":
            operands = statement.children[1:]
        if len(operands) == 3 and get_text(operands[1]) in EQUALITY_OPERATORS:
            yield self.select_expected_value(operands[0], operands[2])

    @override
    def build_wrong_value(self, expected_value: Node, rng: Random) -> SourceEdit | None:
        """Use a long number, which is valid in both a numeric and a textual comparison."""
        wrong_number = rng.randrange(MAX_WRONG_NUMBER**3, MAX_WRONG_NUMBER**4)
        return SourceEdit.from_node(expected_value, str(wrong_number))
