"""Reduction of source code to the tokens that determine its behaviour."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from tree_sitter import Node

from harness.languages.base import get_text, iter_descendants, list_operands
from harness.languages.registry import find_language
from harness.languages.syntax import IMPORT_TYPES, STRING_CONTENT_SUFFIXES, STRING_TYPES, is_identifier

TYPESCRIPT_SUFFIXES = (".ts", ".cts", ".mts", ".tsx")
TYPESCRIPT_ERASED_TYPES = frozenset(
    {
        "abstract_method_signature",
        "accessibility_modifier",
        "ambient_declaration",
        "asserts_annotation",
        "function_signature",
        "implements_clause",
        "interface_declaration",
        "method_signature",
        "type_alias_declaration",
        "type_annotation",
        "type_arguments",
        "type_parameters",
        "type_predicate_annotation",
    }
)
TYPESCRIPT_CAST_TYPES = frozenset({"as_expression", "non_null_expression", "satisfies_expression"})
PYTHON_ERASED_TYPES = frozenset({"future_import_statement", "type", "type_alias_statement", "type_parameter"})
TRANSPARENT_TYPES = frozenset(
    {
        "default_parameter",
        "optional_parameter",
        "parenthesized_expression",
        "required_parameter",
        "typed_default_parameter",
        "typed_parameter",
    }
)
"""Nodes that an annotation or a formatter adds or renames. Only their children are compared."""
PUNCTUATION = frozenset({",", ";", ":", "(", ")", "->", "?", "'", '"'})
"""Tokens that the structure of the tree implies."""
POSITIONAL_TYPE_WORDS = ("slice", "token_tree", "array", "for_clause")
"""Words in the types of nodes whose separators are not implied, as in `a[1:]` and `a[:1]`."""
QUALIFIED_IMPORT_TYPE_PREFIXES = ("aliased_", "dotted_", "import_spec", "scoped_", "use_as")
RUST_TEST_ATTRIBUTE_PATTERN = re.compile(r"#\[(?:cfg\(test\)|(?:\w+::)*test\b.*)\]")
COMMENT_LINE_PATTERN = re.compile(r"//|/\*|\*(?:/|\s|$)|(?:#+|--|;+)(?:\s|$)|<!--")
MAX_PARSED_BYTES = 1024**2


def normalize_source(path: str, source: bytes) -> list[str]:
    """Return tokens that are equal for versions of the file at `path` that differ in nothing that runs.

    Comments, docstrings, formatting, erased type annotations, unused imports and inline tests are omitted. In a file
    without a grammar, only whitespace and the lines that start like a comment are.
    """
    language = find_language(path) if len(source) <= MAX_PARSED_BYTES else None
    if language is None:
        lines = (line.strip() for line in source.decode(errors="replace").splitlines())
        return [word for line in lines if not COMMENT_LINE_PATTERN.match(line) for word in line.split()]
    return _Normalizer(PurePosixPath(path), source).list_tokens(language.parse_source(source))


class _Normalizer:
    """Serializes the syntax tree of one file."""

    def __init__(self, path: PurePosixPath, source: bytes) -> None:
        self._path = path
        self._source = source

    def list_tokens(self, root: Node) -> list[str]:
        tokens = []
        imports = []
        pending: list[Node | str] = [root]
        while pending:
            item = pending.pop()
            if isinstance(item, str):
                tokens.append(item)
            elif self._is_erased(item):
                continue
            elif self._is_local_import(item):
                imports.append(item)
            else:
                pending += reversed(list(self._iter_parts(item)))

        used_names = set(tokens)
        return tokens + sorted({binding for node in imports for binding in _iter_used_bindings(node, used_names)})

    def _iter_parts(self, node: Node) -> Iterator[Node | str]:
        """Yield the tokens of `node` itself, and the children that are yet to be serialized, in source order."""
        if node.type in ("string_start", "string_end"):
            yield get_text(node).strip("'\"").lower()
        elif node.parent and (node.child_count == 0 or node.type.endswith(STRING_CONTENT_SUFFIXES)):
            if node.is_named or not _is_implied(node):
                yield get_text(node)
        elif node.type in TYPESCRIPT_CAST_TYPES:
            yield from list_operands(node)[:1]
        elif node.type in TRANSPARENT_TYPES:
            yield from node.children
        else:
            yield f"<{node.type}>"
            offset = node.start_byte
            for child in node.children:
                yield from self._iter_hidden_tokens(offset, child.start_byte)
                yield child
                offset = child.end_byte
            yield from self._iter_hidden_tokens(offset, node.end_byte)
            yield f"</{node.type}>"

    def _iter_hidden_tokens(self, start: int, end: int) -> Iterator[str]:
        """Yield the text that a grammar gives no node, such as that of a format specifier or a here-document."""
        yield from (word for word in self._source[start:end].decode(errors="replace").split() if word != "\\")

    def _is_erased(self, node: Node) -> bool:
        if node.is_named and (node.type.endswith("comment") or node.type == "line_continuation"):
            return True
        if self._path.suffix == ".py":
            return _is_erased_in_python(node)
        if self._path.suffix in TYPESCRIPT_SUFFIXES:
            declaration = node.child_by_field_name("declaration") or node
            is_type_export = node.type == "export_statement" and get_text(node).startswith("export type ")
            return is_type_export or declaration.type in TYPESCRIPT_ERASED_TYPES
        return self._path.suffix == ".rs" and _is_rust_test(node)

    def _is_local_import(self, node: Node) -> bool:
        """Return whether `node` imports explicit names that its file does not export."""
        if node.type not in IMPORT_TYPES or self._path.name == "__init__.py":
            return False
        text = get_text(node)
        return not text.startswith("pub") and "*" not in text and any(map(is_identifier, iter_descendants(node)))


def _is_implied(token: Node) -> bool:
    parent = token.parent
    if token.type not in PUNCTUATION or parent is None:
        return False
    if token.type == "?":
        return parent.type in ("optional_parameter", "public_field_definition")
    return token.type == "," or not any(word in parent.type for word in POSITIONAL_TYPE_WORDS)


def _is_erased_in_python(node: Node) -> bool:
    if node.type == "if_statement":
        condition = get_text(node.child_by_field_name("condition"))
        is_type_checking = condition.endswith("TYPE_CHECKING") and " " not in condition
        return is_type_checking and not node.child_by_field_name("alternative")
    if node.type == "decorated_definition":
        return any(get_text(child).endswith("overload") for child in node.children if child.type == "decorator")
    if node.type == "expression_statement":
        return all(child.type in STRING_TYPES or _is_bare_annotation(child) for child in list_operands(node))
    return node.is_named and node.type in PYTHON_ERASED_TYPES


def _is_bare_annotation(node: Node) -> bool:
    """Return whether `node` is `name: type`, except in a class whose decorator or base may make it a field."""
    if node.type != "assignment" or node.child_by_field_name("right"):
        return False
    owner = node.parent.parent.parent if node.parent and node.parent.parent else None
    if owner is None or owner.type != "class_definition":
        return True
    is_decorated = owner.parent is not None and owner.parent.type == "decorated_definition"
    return not is_decorated and not owner.child_by_field_name("superclasses")


def _is_rust_test(node: Node) -> bool:
    """Return whether `node` is an attribute that marks test code, or follows one."""
    if not node.type.endswith(("_item", "_declaration")):
        return False
    attribute = node if node.type == "attribute_item" else node.prev_named_sibling
    while attribute is not None and attribute.type == "attribute_item":
        if RUST_TEST_ATTRIBUTE_PATTERN.fullmatch(get_text(attribute)):
            return True
        attribute = attribute.prev_named_sibling
    return False


def _iter_used_bindings(statement: Node, used_names: set[str]) -> Iterator[str]:
    """Yield a token for each name in an import `statement` that its file uses, with the module that it comes from."""
    module = statement.child_by_field_name("module_name") or statement.child_by_field_name("source")
    module_name = get_text(module).strip("'\"")
    for identifier in filter(is_identifier, iter_descendants(statement)):
        if get_text(identifier) in used_names:
            clause = identifier.parent
            is_qualified = clause is not None and clause.type.startswith(QUALIFIED_IMPORT_TYPE_PREFIXES)
            yield f"import {module_name} {' '.join(get_text(clause if is_qualified else identifier).split())}"
