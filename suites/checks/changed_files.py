"""The files of a task's reference patch and oracle, parsed, with the lines that each one adds."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from tree_sitter import Node

from harness.git.changes import FileChanges
from harness.git.trees import GitTree
from harness.languages.base import TestDefinition, TestLanguage, get_text
from harness.languages.registry import find_language
from harness.languages.syntax import is_identifier, iter_identifiers

MAX_PARSED_BYTES = 1024**2


@dataclass(frozen=True)
class ChangedFile:
    """One file before and after a change. `base_source` is None for a new file."""

    path: str
    base_source: bytes | None
    source: bytes

    @cached_property
    def language(self) -> TestLanguage | None:
        """The file's language, or None if it has no grammar or exceeds `MAX_PARSED_BYTES`."""
        return find_language(self.path) if len(self.source) <= MAX_PARSED_BYTES else None

    @cached_property
    def root(self) -> Node | None:
        """The syntax tree after the change."""
        return self.language.parse_source(self.source) if self.language else None

    @cached_property
    def inverse(self) -> ChangedFile:
        """The change that reverts this one. What it adds is what this one removes."""
        return ChangedFile(self.path, self.source, self.base_source or b"")

    @cached_property
    def lines(self) -> list[str]:
        """The lines after the change, numbered as in the syntax tree."""
        return self.source.decode(errors="replace").split("\n")

    @cached_property
    def added_rows(self) -> list[int]:
        """The sorted numbers of the non-blank lines that the change adds, and does not only move or indent."""
        lines = [line.strip() for line in self.lines]
        base_lines = [line.strip() for line in self.inverse.lines]
        added_lines = Counter(lines) - Counter(base_lines)
        rows = _list_inserted_rows(base_lines, lines) if self.language else range(len(lines))
        return [row for row in rows if lines[row] and lines[row] in added_lines]

    @cached_property
    def added_nodes(self) -> list[Node]:
        """The nodes that span an added line, in source order."""
        return list(self.iter_added_nodes(self.root)) if self.root else []

    @cached_property
    def added_identifiers(self) -> list[Node]:
        """The identifiers on added lines."""
        return list(filter(is_identifier, self.added_nodes))

    @cached_property
    def base_names(self) -> frozenset[str]:
        """The identifiers before the change."""
        base_root = self.inverse.root
        return frozenset(map(get_text, iter_identifiers(base_root))) if base_root else frozenset()

    @cached_property
    def tests(self) -> list[TestDefinition]:
        """The tests that the file defines after the change."""
        return list(self.language.iter_tests(self.root)) if self.language and self.root else []

    def is_added(self, node: Node) -> bool:
        """Return whether `node` spans an added line."""
        index = bisect_left(self.added_rows, node.start_point.row)
        return index < len(self.added_rows) and self.added_rows[index] <= node.end_point.row

    def iter_added_nodes(self, root: Node) -> Iterator[Node]:
        """Yield `root` and its descendants in source order, if they span an added line."""
        pending = [root]
        while pending:
            node = pending.pop()
            if self.is_added(node):
                yield node
                pending.extend(reversed(node.children))


def _list_inserted_rows(base_lines: Sequence[str], lines: Sequence[str]) -> list[int]:
    opcodes = SequenceMatcher(None, base_lines, lines).get_opcodes()
    return [row for operation, _, _, start, end in opcodes if operation != "equal" for row in range(start, end)]


def list_changed_files(base_tree: GitTree, changes: FileChanges) -> list[ChangedFile]:
    """Return the text files that `changes` add or modify."""
    return [
        ChangedFile(path, base_tree.read_bytes(path), file.data)
        for path, file in changes.items()
        if file and b"\0" not in file.data
    ]
