"""The code of each required test: its definition, and the helpers that it uses."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from tree_sitter import Node

from harness.languages.base import TestDefinition, get_text, iter_descendants
from harness.languages.syntax import (
    StringLiteral,
    find_definition,
    find_parameter_owner,
    is_docstring,
    is_identifier,
    is_imported,
    is_local,
    iter_ancestors,
    iter_identifiers,
    list_rows,
    list_string_literals,
)
from suites.checks.changed_files import ChangedFile

MAX_EXAMPLE_LINES = 30
SET_UP_NAMES = ("setUp", "setUpClass", "setup_method")


@dataclass(frozen=True)
class TestCode:
    """The code that decides the required tests `test_ids`, which are the cases of one definition."""

    test_ids: tuple[str, ...]
    file: ChangedFile
    definition: TestDefinition | None
    """None if no definition has the tests' name, as when they are generated from a table."""
    nodes: tuple[Node, ...]
    """The definition and its helpers, the entire file, or nothing."""

    @cached_property
    def is_changed(self) -> bool:
        """Whether the oracle adds or changes this code."""
        return any(map(self.file.is_added, self.nodes))

    @cached_property
    def added_nodes(self) -> list[Node]:
        """The nodes that span an added line."""
        return list(chain.from_iterable(map(self.file.iter_added_nodes, self.nodes)))

    @cached_property
    def added_identifiers(self) -> list[Node]:
        """The identifiers on added lines."""
        return list(filter(is_identifier, self.added_nodes))

    @cached_property
    def added_literals(self) -> list[StringLiteral]:
        """The strings on added lines, without the test's title."""
        title = self.definition.name_node if self.definition else None
        return [literal for literal in list_string_literals(self.added_nodes) if literal.node != title]

    def format_example(self) -> str:
        """Return the changed code without its name and comments, or "" if it exceeds `MAX_EXAMPLE_LINES`.

        Of a long test that the base has too, only the added lines are given.
        """
        source = self._remove_name_and_comments()
        rows = sorted({row for node in self.nodes if self.file.is_added(node) for row in self._list_rows(node)})
        lines = source.decode(errors="replace").split("\n")
        for selected_rows in (rows, sorted(set(rows).intersection(self.file.added_rows))):
            selected_lines = [lines[row].rstrip() for row in selected_rows if lines[row].strip()]
            if len(selected_lines) <= MAX_EXAMPLE_LINES:
                return textwrap.dedent("\n".join(selected_lines))
        return ""

    def _list_rows(self, node: Node) -> range:
        if self.definition and node == self.definition.node:
            return range(self.file.source.count(b"\n", 0, self.definition.start), node.end_point.row + 1)
        return list_rows(node)

    def _remove_name_and_comments(self) -> bytes:
        """Return the file's source with the same line numbers."""
        descendants = chain.from_iterable(map(iter_descendants, self.nodes))
        replacements = {node: "" for node in descendants if (node.is_extra and node.is_named) or is_docstring(node)}
        if self.definition and self.file.language:
            replacements[self.definition.name_node] = self.file.language.format_name(self.definition, ["example"])

        source = self.file.source
        for node in sorted(replacements, key=lambda node: node.start_byte, reverse=True):
            text = replacements[node] + "\n" * get_text(node).count("\n")
            source = source[: node.start_byte] + text.encode() + source[node.end_byte :]
        return source


def list_test_code(files: Sequence[ChangedFile], test_ids: Sequence[str]) -> list[TestCode]:
    """Return the code of `test_ids` in the oracle's parsed `files`, in source order.

    A test that matches no definition is attributed to each file in which no matched test has changed.
    """
    parsed_files = [file for file in files if file.root and file.language]
    definitions = [(file, test) for file in parsed_files for test in file.tests if test.name]
    ids_by_index: dict[int, list[str]] = defaultdict(list)
    unmatched_ids = []
    for test_id in test_ids:
        scores = {
            index: _score_match(test_id, file, test)
            for index, (file, test) in enumerate(definitions)
            if test.name in test_id and re.search(rf"(?<!\w){re.escape(test.name)}(?!\w)", test_id)
        }
        if scores:
            ids_by_index[max(scores, key=lambda index: scores[index])].append(test_id)
        else:
            unmatched_ids.append(test_id)

    helpers_by_path = {file.path: _list_added_definitions(file) for file in parsed_files}
    test_code = []
    for index, matched_ids in sorted(ids_by_index.items()):
        file, test = definitions[index]
        test_code.append(
            TestCode(tuple(matched_ids), file, test, _collect_with_helpers(test, helpers_by_path[file.path]))
        )

    explained_paths = {test.file.path for test in test_code if test.is_changed}
    for file in parsed_files if unmatched_ids else ():
        nodes = (file.root,) if file.root and file.path not in explained_paths else ()
        test_code.append(TestCode(tuple(unmatched_ids), file, None, nodes))
    return test_code


def list_file_level_identifiers(file: ChangedFile) -> list[Node]:
    """Return the added identifiers without which no test of `file` runs: its imports or, if it is compiled, all."""
    if file.language and file.language.is_dynamically_typed:
        return [node for node in file.added_identifiers if is_imported(node) and not is_local(node)]
    return file.added_identifiers


def list_bound_names(file: ChangedFile) -> set[str]:
    """Return the names that the added lines of `file` bind, other than to what `require` gives."""
    names = set()
    for identifier in file.added_identifiers:
        definition = find_definition(identifier) or find_parameter_owner(identifier)
        if definition and "require(" not in get_text(definition.child_by_field_name("value")):
            names.add(get_text(identifier))
    return names


def _score_match(test_id: str, file: ChangedFile, test: TestDefinition) -> tuple[int, bool, int, bool]:
    """Rank the definitions whose names occur in `test_id`: by name length, then by file, scope and change."""
    scope_names = [_get_scope_name(ancestor) for ancestor in iter_ancestors(test.node)]
    scope_count = sum(name in test_id for name in scope_names if name)
    file_stem = file.path.rpartition("/")[2].partition(".")[0]
    return len(test.name), file_stem in test_id, scope_count, file.is_added(test.node)


def _get_scope_name(node: Node) -> str:
    """Return the name of a class, or the title that a call such as `describe` has as its first argument."""
    if node.type == "arguments" and node.named_children:
        return get_text(node.named_children[0])[1:-1]
    return get_text(node.child_by_field_name("name"))


def _list_added_definitions(file: ChangedFile) -> dict[str, list[Node]]:
    """Return the definitions and assignments that span an added line, by name."""
    definitions = defaultdict(list)
    for node in file.added_nodes:
        name_node = node.child_by_field_name("name") or node.child_by_field_name("left")
        if name_node and find_definition(name_node):
            definitions[get_text(name_node)].append(node)
    return definitions


def _collect_with_helpers(test: TestDefinition, definitions_by_name: Mapping[str, list[Node]]) -> tuple[Node, ...]:
    """Return the node of `test`, and the statements of its scopes that define what it refers to, transitively."""
    nodes = [test.node]
    scopes = set(iter_ancestors(test.node))
    pending_names = [*SET_UP_NAMES, *map(get_text, iter_identifiers(test.node))]
    seen_names = {test.name}
    while pending_names:
        name = pending_names.pop()
        if name in seen_names:
            continue
        seen_names.add(name)
        for definition in definitions_by_name.get(name, ()):
            wrappers = [node for node in iter_ancestors(definition) if node not in scopes]
            statement = wrappers[-1] if wrappers else definition
            is_nested = any(wrapper.child_by_field_name("body") for wrapper in wrappers)
            if not is_nested and statement not in scopes and statement not in nodes:
                nodes.append(statement)
                pending_names += map(get_text, iter_identifiers(statement))
    return tuple(nodes)
