"""The strings, numbers and errors that a reference patch introduces."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from harness.languages.base import get_text
from harness.languages.syntax import (
    StringLiteral,
    get_callee_text,
    is_imported,
    is_number,
    iter_ancestors,
    iter_identifiers,
    list_string_literals,
)
from suites.checks.changed_files import ChangedFile

FORMAT_PLACEHOLDER_PATTERN = re.compile(r"\{[\w!:.?<>]*\}|%(?:\(\w+\))?[-+#.\d]*[a-zA-Z]")
ESCAPED_PUNCTUATION_PATTERN = re.compile(r"\\+(?=[^\w\\])")
RAISE_TYPES = frozenset({"raise_statement", "throw_statement"})
RAISING_CALLEES = frozenset({"Err", "bail", "errors.New", "fmt.Errorf", "panic", "warn", "warnings.warn"})
ERROR_TYPE_SUFFIXES = ("Error", "Exception", "Warning")
UNREMARKABLE_NUMBERS = frozenset({"0", "1", "2", "0.0", "1.0"})


@dataclass(frozen=True)
class NewText:
    """A string literal that the base lacks."""

    template: str
    fragments: tuple[str, ...]
    """Its constant parts, normalized by `split_fragments`."""
    error_type: str
    """The type of the error whose message it is, or ""."""


def split_fragments(literal: StringLiteral) -> tuple[str, ...]:
    """Return the text between the format placeholders of `literal`, without the backslashes that quote punctuation."""
    texts = [ESCAPED_PUNCTUATION_PATTERN.sub("", fragment) for fragment in literal.fragments]
    return tuple(part for text in texts for part in FORMAT_PLACEHOLDER_PATTERN.split(text) if part)


def find_new_texts(files: Sequence[ChangedFile]) -> list[NewText]:
    """Return the distinct string literals that `files` add, and do not only move."""
    literals = _select_new(files, _list_values, lambda literal: literal.template)
    texts = [NewText(item.template, split_fragments(item), _find_error_type_near(item.node)) for item in literals]
    return list(dict.fromkeys(texts))


def find_new_numbers(files: Sequence[ChangedFile]) -> set[str]:
    """Return the numeric literals that `files` add."""
    numbers = _select_new(files, lambda nodes: filter(is_number, nodes), get_text)
    return set(map(get_text, numbers)) - UNREMARKABLE_NUMBERS


def list_new_error_types(files: Sequence[ChangedFile]) -> list[str]:
    """Return the error's type, or "" if it names none, for each place at which `files` start to raise or warn."""
    sites = _select_new(files, lambda nodes: filter(_is_raise_site, nodes), get_text)
    return [_get_error_type(site) for site in sites]


def _select_new[Item](
    files: Sequence[ChangedFile], select_items: Callable[[list[Node]], Iterable[Item]], get_key: Callable[[Item], str]
) -> list[Item]:
    """Return the items on added lines whose key is more frequent there than on removed lines."""
    added_items = [item for file in files for item in select_items(file.added_nodes)]
    removed_items = [item for file in files for item in select_items(file.inverse.added_nodes)]
    new_keys = Counter(map(get_key, added_items)) - Counter(map(get_key, removed_items))
    return [item for item in added_items if get_key(item) in new_keys]


def _list_values(nodes: Sequence[Node]) -> list[StringLiteral]:
    return [literal for literal in list_string_literals(nodes) if not is_imported(literal.node)]


def _is_raise_site(node: Node) -> bool:
    return node.type in RAISE_TYPES or get_callee_text(node) in RAISING_CALLEES


def _get_error_type(site: Node) -> str:
    """Return the name that ends like an error type or else, in a `raise` or a `throw`, the first capitalized one."""
    names = [name for name in map(get_text, iter_identifiers(site)) if name[:1].isupper()]
    suffixed_names = [name for name in names if name.endswith(ERROR_TYPE_SUFFIXES)]
    return next(iter(suffixed_names or (names if site.type in RAISE_TYPES else [])), "")


def _find_error_type_near(literal: Node) -> str:
    """Return the type that the statement of `literal`, or the one after it, raises."""
    statement = next((node for node in iter_ancestors(literal) if node.type.endswith("_statement")), None)
    for candidate in (statement, statement.next_named_sibling) if statement else ():
        if candidate and candidate.type in RAISE_TYPES:
            return _get_error_type(candidate)
    return ""
