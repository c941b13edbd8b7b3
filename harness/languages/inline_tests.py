"""Tests that live inside source files, identified by their position in the syntax tree. Only Rust has them.

Exports copy this file into their verifier, so it imports only tree-sitter, and runs on Python 3.10.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node

TEST_ATTRIBUTE_NAMES = frozenset({b"test", b"bench", b"rstest", b"test_case", b"quickcheck", b"proptest"})
TEST_MODULE_NAMES = (b"test", b"tests")
COMMENT_TYPES = ("line_comment", "block_comment")
DIRECTORY_OWNER_NAMES = ("lib.rs", "main.rs", "mod.rs")
TEST_MARKER_PATTERN = re.compile(rb"#!?\[[^\]]*(test|bench|quickcheck)|mod\s+tests?\b")
"""Matches in every file that has an inline test. It only spares the parsing of the others."""
MODULE_DECLARATION_MARKER_PATTERN = re.compile(rb"test\b[^{;]*\bmod\s+[\w#]+\s*;")

_ScopePath = tuple[bytes, ...]
"""The headers of the enclosing modules and `impl` block, such as `(b"mod parser", b"impl Parser")`."""


class _TestItem(NamedTuple):
    """An item that only tests compile, with its attributes and comments."""

    key: tuple[_ScopePath, str, bytes, int]
    """Its scope, node type and name, and the number of earlier items that have the same three."""
    start: int
    end: int
    module_file: str | None
    """For `mod NAME;`, the value of its `path` attribute, or else an empty string. None for any other item."""
    node: Node


class _FileOutline(NamedTuple):
    items: list[_TestItem]
    scope_ends: dict[_ScopePath, int]
    """The offset after the last item of each scope that is not itself a test."""
    bindings: dict[_ScopePath, dict[bytes, bytes]]
    """The result of `_collect_bindings` for each of those scopes, without its tests."""
    is_test_file: bool


def can_have_inline_tests(path: str) -> bool:
    """Return whether the language of `path` keeps tests inside source files."""
    return path.endswith(".rs")


def get_equivalent_module_path(path: str) -> str:
    """Return the other path at which the same module can be: `a/mod.rs` for `a.rs`, and the reverse."""
    directory, name = posixpath.split(path)
    return f"{directory}.rs" if name == "mod.rs" else f"{path.removesuffix('.rs')}/mod.rs"


def extract_inline_tests(source: bytes) -> bytes:
    """Return the inline tests of `source` and their helpers, without the other code."""
    if not TEST_MARKER_PATTERN.search(source):
        return b""
    return b"".join(source[item.start : item.end] + b"\n\n" for item in _parse_outline(source).items)


def have_same_inline_tests(source: bytes, other_source: bytes) -> bool:
    """Return whether two versions of a file have the same inline tests."""
    return extract_inline_tests(source) == extract_inline_tests(other_source)


def may_differ_in_inline_tests(source: bytes, other_source: bytes) -> bool:
    """Return False if two versions of a file are equal from the first sign of a test. Neither is parsed."""
    return _get_test_suffix(source) != _get_test_suffix(other_source)


def list_code_lines(source: bytes) -> list[bytes]:
    """Return the lines of `source` that are neither blank nor part of an inline test."""
    return [line for line in replace_inline_tests(source, b"").splitlines() if line.strip()]


def replace_inline_tests(source: bytes, donor: bytes, *, add_imports: bool = False) -> bytes:
    """Return `source` with the inline tests of `donor` instead of its own, each in the scope that it has in `donor`.

    The tests of a module that `source` lacks are omitted. If `add_imports` is true, a test module gets its own `use`
    of each name that it took from the imports of `donor`, and that `source` lacks.
    """
    outline = _parse_outline(source)
    donor_outline = _parse_outline(donor)
    text_by_key = {item.key: b"" for item in outline.items}
    new_texts_by_scope: dict[_ScopePath, list[bytes]] = {}
    for item in donor_outline.items:
        scope = item.key[0]
        text = donor[item.start : item.end]
        if add_imports and scope in outline.bindings:
            text = _add_missing_imports(item, text, donor_outline.bindings[scope], outline.bindings[scope])
        if scope not in outline.scope_ends and not scope[-1].startswith(b"mod "):
            text = b"#[cfg(test)]\n%s {\n    %s\n}" % (scope[-1], text)
            scope = scope[:-1]
        new_texts_by_scope.setdefault(scope, []).append(text)
        if item.key in text_by_key:
            # New items keep their order relative to this one, since a macro must precede its uses.
            separator = b"\n\n" + _get_indentation(donor, item.start)
            text_by_key[item.key] = separator.join(new_texts_by_scope.pop(scope))

    edits = []
    for item in outline.items:
        start = item.start
        if not text_by_key[item.key] and source[item.end : item.end + 1] in b"\r\n":
            start = len(source[:start].rstrip())
        edits.append((start, item.end, text_by_key[item.key]))
    for scope, texts in new_texts_by_scope.items():
        if scope in outline.scope_ends:
            separator = b"\n\n" + b"    " * len(scope)
            edits.append((outline.scope_ends[scope], outline.scope_ends[scope], separator + separator.join(texts)))

    for start, end, text in sorted(edits, reverse=True):
        source = source[:start] + text + source[end:]
    return source


def is_test_file(source: bytes) -> bool:
    """Return whether `source` declares that only tests compile it, by `#![cfg(test)]`."""
    return b"#![cfg(" in source and _parse_outline(source).is_test_file


def list_test_module_paths(path: str, source: bytes) -> list[str]:
    """Return the files of the test modules that `source` declares, and their directories with a trailing slash."""
    if not MODULE_DECLARATION_MARKER_PATTERN.search(source):
        return []
    directory, file_name = posixpath.split(path)
    module_directory = directory if file_name in DIRECTORY_OWNER_NAMES else path.removesuffix(".rs")
    paths = []
    for item in _parse_outline(source).items:
        scope, _, name, _ = item.key
        parent_names = [header.removeprefix(b"mod ").decode(errors="replace") for header in scope]
        if item.module_file:
            parent_directory = posixpath.join(module_directory, *parent_names) if scope else directory
            paths.append(posixpath.normpath(posixpath.join(parent_directory, item.module_file)))
        elif item.module_file is not None:
            stem = posixpath.join(module_directory, *parent_names, name.decode(errors="replace"))
            paths += [f"{stem}.rs", f"{stem}/"]
    return paths


def _get_test_suffix(source: bytes) -> bytes:
    match = TEST_MARKER_PATTERN.search(source)
    return source[match.start() :] if match else b""


def _add_missing_imports(
    item: _TestItem, text: bytes, old_bindings: dict[bytes, bytes], new_bindings: dict[bytes, bytes]
) -> bytes:
    """Return `text`, which is that of `item`, with the imports that its `use super::*` no longer provides."""
    body = item.node.child_by_field_name("body")
    if item.node.type != "mod_item" or not body:
        return text
    unbound_names = set(_iter_unqualified_names(body)) - _collect_bindings(body.named_children).keys()
    imports = b""
    for name in sorted(unbound_names - new_bindings.keys()):
        path = old_bindings.get(name)
        # A relative path would have another meaning inside the module.
        if path and path.partition(b"::")[0] not in (b"self", b"super", *old_bindings.keys() - {name}):
            imports += b"    use %s;\n" % path
    end = len(text) - len(b"}")
    return text[:end] + imports + text[end:]


def _iter_unqualified_names(root: Node) -> Iterator[bytes]:
    pending_nodes = [root]
    while pending_nodes:
        node = pending_nodes.pop()
        pending_nodes += node.named_children
        is_qualified = node.prev_sibling is not None and node.prev_sibling.type in (".", "::")
        if node.type in ("identifier", "type_identifier") and not is_qualified:
            yield _get_compact_text(node)


def _collect_bindings(items: Iterable[Node]) -> dict[bytes, bytes]:
    """Return the path of each name that `items` import, and an empty path for each name that they define."""
    bindings = {}
    pending_trees = []
    for item in items:
        if item.type == "use_declaration":
            pending_trees.append((b"", item.child_by_field_name("argument")))
        else:
            bindings[_get_name(item)] = b""

    while pending_trees:
        prefix, tree = pending_trees.pop()
        if tree is None or tree.type in COMMENT_TYPES:
            continue
        path = prefix + _get_compact_text(tree.child_by_field_name("path"))
        if tree.type == "use_list":
            pending_trees += [(prefix, child) for child in tree.named_children]
        elif tree.type == "scoped_use_list":
            pending_trees.append((path + b"::", tree.child_by_field_name("list")))
        elif tree.type == "use_as_clause":
            alias = _get_compact_text(tree.child_by_field_name("alias"))
            bindings[alias] = b"%s as %s" % (path.removesuffix(b"::self"), alias)
        else:
            path = (prefix + _get_compact_text(tree)).removesuffix(b"::self")
            bindings[path.rpartition(b"::")[2]] = path
    return bindings


@lru_cache(maxsize=64)
def _parse_outline(source: bytes) -> _FileOutline:
    # Lazy: `status` imports this module, and most repositories have no such file.
    import tree_sitter
    import tree_sitter_rust

    root = tree_sitter.Parser(tree_sitter.Language(tree_sitter_rust.language())).parse(source).root_node
    items = []
    scope_ends: dict[_ScopePath, int] = {}
    bindings = {}
    key_counts: Counter[tuple[_ScopePath, str, bytes]] = Counter()
    pending_scopes: list[tuple[_ScopePath, Node]] = [((), root)]
    while pending_scopes:
        scope, block = pending_scopes.pop(0)
        entries = list(_iter_items(source, block))
        empty_scope_end = block.start_byte + len(b"{") if scope else len(source)
        scope_ends.setdefault(scope, entries[-1][0].end_byte if entries else empty_scope_end)
        # A definition that has another version outside tests is part of the product.
        product_names = {
            _get_name(node)
            for node, _, attributes in entries
            if b"cfg(not(test))" in map(_get_compact_text, attributes)
        }

        product_nodes = []
        for node, start, attributes in entries:
            name = _get_name(node)
            body = node.child_by_field_name("body")
            if _is_test_item(source, node, attributes) and not (name and name in product_names):
                key = (scope, node.type, name)
                module_file = _find_path_attribute(attributes) if node.type == "mod_item" and not body else None
                items.append(_TestItem((*key, key_counts[key]), start, node.end_byte, module_file, node))
                key_counts[key] += 1
                continue

            product_nodes.append(node)
            if body and node.type == "mod_item":
                pending_scopes.append(((*scope, b"mod " + name), body))
            elif body and node.type == "impl_item" and not node.child_by_field_name("trait"):
                header = b" ".join(source[node.start_byte : body.start_byte].split())
                pending_scopes.append(((*scope, header), body))
        bindings[scope] = _collect_bindings(product_nodes)
    items.sort(key=lambda item: item.start)
    return _FileOutline(items, scope_ends, bindings, _has_test_only_header(root))


def _iter_items(source: bytes, block: Node) -> Iterator[tuple[Node, int, list[Node]]]:
    """Yield each item of `block`, the offset of its first attribute or adjacent comment, and its attributes."""
    start = None
    attributes: list[Node] = []
    is_attached = False
    for node in block.named_children:
        if node.type == "attribute_item":
            attributes += _list_attributes(node)
            is_attached = True
        elif node.type in COMMENT_TYPES:
            is_attached = is_attached or node.child_by_field_name("outer") is not None
            starts_line = not source[source.rfind(b"\n", 0, node.start_byte) + 1 : node.start_byte].strip()
            next_row = node.next_sibling.start_point.row if node.next_sibling else 0
            is_adjacent = starts_line and next_row <= node.end_point.row + 1 and not node.child_by_field_name("inner")
            if not is_attached and not is_adjacent:
                start = None
                continue
        else:
            yield node, node.start_byte if start is None else start, attributes
            start = None
            attributes = []
            is_attached = False
            continue
        if start is None:
            start = node.start_byte


def _list_attributes(attribute_item: Node) -> list[Node]:
    return [child for child in attribute_item.named_children if child.type == "attribute"]


def _is_test_item(source: bytes, node: Node, attributes: list[Node]) -> bool:
    if any(map(_is_test_only_condition, attributes)):
        return True
    if node.type == "function_item":
        names = [_get_compact_text(attribute.children[0]).rpartition(b"::")[2] for attribute in attributes]
        return any(name in TEST_ATTRIBUTE_NAMES or name.endswith(b"_test") for name in names)

    body = node.child_by_field_name("body")
    if node.type != "mod_item" or not body:
        return False
    if _has_test_only_header(body):
        return True
    return _get_name(node) in TEST_MODULE_NAMES and any(
        child.type == "function_item" and _is_test_item(source, child, child_attributes)
        for child, _, child_attributes in _iter_items(source, body)
    )


def _has_test_only_header(block: Node) -> bool:
    headers = [node for node in block.named_children if node.type == "inner_attribute_item"]
    return any(_is_test_only_condition(attribute) for header in headers for attribute in _list_attributes(header))


def _is_test_only_condition(attribute: Node) -> bool:
    """Return whether `attribute` is `cfg(test)`, or has `test` among the conditions of a `cfg(all(...))`."""
    arguments = attribute.child_by_field_name("arguments")
    pending_lists = [arguments] if arguments and attribute.children[0].text == b"cfg" else []
    while pending_lists:
        for token in pending_lists.pop().named_children:
            if token.text == b"test":
                return True
            if token.text == b"all" and token.next_named_sibling:
                pending_lists.append(token.next_named_sibling)
    return False


def _find_path_attribute(attributes: list[Node]) -> str:
    """Return the value of the `path` attribute, or an empty string."""
    for attribute in attributes:
        value = attribute.child_by_field_name("value")
        if attribute.children[0].text == b"path" and value and value.text:
            return value.text.strip(b'"').decode(errors="replace")
    return ""


def _get_name(node: Node) -> bytes:
    """Return the name that an item defines or, for `use`, imports. It is empty if there is none."""
    if node.type == "use_declaration":
        return _get_compact_text(node.child_by_field_name("argument")).rpartition(b"::")[2]
    return _get_compact_text(node.child_by_field_name("name"))


def _get_compact_text(node: Node | None) -> bytes:
    return b"".join(node.text.split()) if node and node.text else b""


def _get_indentation(source: bytes, offset: int) -> bytes:
    line_prefix = source[source.rfind(b"\n", 0, offset) + 1 : offset]
    return b"" if line_prefix.strip() else line_prefix
