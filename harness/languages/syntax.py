"""Names, literals and definitions in a syntax tree, found by the node types that tree-sitter's grammars share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tree_sitter import Node

from harness.languages.base import get_text, iter_descendants

STRING_TYPES = frozenset(
    {
        "concatenated_string",
        "interpreted_string_literal",
        "raw_string_literal",
        "regex",
        "string",
        "string_literal",
        "template_string",
    }
)
STRING_CONTENT_SUFFIXES = ("_content", "_fragment", "regex_pattern")
PLACEHOLDER_TYPES = frozenset({"interpolation", "template_substitution"})
NUMBER_TYPE_WORDS = ("integer", "int_literal", "float", "number")
IMPORT_TYPES = frozenset({"import_statement", "import_from_statement", "import_declaration", "use_declaration"})
DEFINITION_TYPE_SUFFIXES = ("_definition", "_declaration", "_declarator", "_item", "_spec", "_signature", "_variant")
ASSIGNMENT_TYPES = frozenset({"assignment", "short_var_declaration", "let_declaration", "named_expression"})
MEMBER_TYPES = frozenset({"field_identifier", "property_identifier", "private_property_identifier"})
FUNCTION_TYPE_WORDS = ("function", "method", "lambda", "closure", "func_literal", "constructor")


@dataclass(frozen=True)
class StringLiteral:
    """A string in source code. Adjacent strings that the language joins are one literal."""

    node: Node
    fragments: tuple[str, ...]
    """The constant parts as they are written: the text between placeholders."""
    template: str
    """The whole text, with its placeholders."""


def is_identifier(node: Node) -> bool:
    """Return whether `node` is one name."""
    return "identifier" in node.type and node.child_count == 0


def iter_identifiers(root: Node) -> Iterator[Node]:
    """Yield the identifiers under `root`, in source order."""
    return filter(is_identifier, iter_descendants(root))


def is_number(node: Node) -> bool:
    """Return whether `node` is a numeric literal."""
    return node.is_named and any(word in node.type for word in NUMBER_TYPE_WORDS) and get_text(node)[:1].isdigit()


def list_string_literals(nodes: Iterable[Node]) -> list[StringLiteral]:
    """Return the strings among `nodes`, except docstrings."""
    literals = []
    for node in nodes:
        if node.type in STRING_TYPES and node.is_named and node.parent:
            is_part = node.parent.type == "concatenated_string"
            if not is_part and not is_docstring(node):
                literals.append(_parse_string_literal(node))
    return literals


def _parse_string_literal(node: Node) -> StringLiteral:
    fragments = [""]
    template = ""
    pending = list(reversed(node.children))
    while pending:
        part = pending.pop()
        if part.type in PLACEHOLDER_TYPES:
            fragments.append("")
            template += get_text(part)
        elif part.type.endswith(STRING_CONTENT_SUFFIXES) or part.type == "escape_sequence":
            fragments[-1] += get_text(part)
            template += get_text(part)
        else:
            pending.extend(reversed(part.children))
    return StringLiteral(node, tuple(filter(None, fragments)), template)


def is_docstring(node: Node) -> bool:
    """Return whether `node` is a string that forms a statement by itself."""
    parent = node.parent
    return node.type in STRING_TYPES and parent is not None and parent.type in ("expression_statement", "block")


def is_key(identifier: Node) -> bool:
    """Return whether `identifier` names a keyword argument, or a key in a literal."""
    parent = identifier.parent
    if parent is None:
        return False
    if parent.type == "literal_element" and parent.parent is not None:
        return parent.parent.child_by_field_name("key") == parent
    return parent.child_by_field_name("name" if parent.type == "keyword_argument" else "key") == identifier


def is_member(identifier: Node) -> bool:
    """Return whether `identifier` names an attribute, a method, a key or a keyword argument."""
    parent = identifier.parent
    if parent is None:
        return False
    # The preceding token is the only sign in a macro's arguments, which have no syntax tree.
    previous_token = identifier.prev_sibling
    if previous_token is not None and previous_token.type in (".", "?.", "::"):
        return parent.type != "dotted_name"
    return is_key(identifier) or identifier.type in MEMBER_TYPES


def is_function(node: Node) -> bool:
    """Return whether `node` is a function, a method or a closure."""
    return node.child_by_field_name("body") is not None and any(word in node.type for word in FUNCTION_TYPE_WORDS)


def iter_ancestors(node: Node) -> Iterator[Node]:
    """Yield the parent of `node`, its parent, and so on."""
    ancestor = node.parent
    while ancestor is not None:
        yield ancestor
        ancestor = ancestor.parent


def is_local(definition: Node) -> bool:
    """Return whether `definition` lies inside a function."""
    return any(map(is_function, iter_ancestors(definition)))


def find_definition(identifier: Node) -> Node | None:
    """Return the definition, declaration or assignment that binds `identifier`, or None if it is only used."""
    parent = identifier.parent
    if parent is None:
        return None
    if parent.type.endswith(DEFINITION_TYPE_SUFFIXES):
        names = [*parent.children_by_field_name("name"), parent.child_by_field_name("property")]
        if identifier in names:
            return parent

    target = parent if parent.type.endswith(("_list", "_pattern")) else identifier
    binding = target.parent
    if binding is not None and (binding.type in ASSIGNMENT_TYPES or binding.type.startswith(("for_", "range_"))):
        targets = (binding.child_by_field_name("left"), binding.child_by_field_name("pattern"))
        return binding if target in targets else None
    return None


def find_parameter_owner(identifier: Node) -> Node | None:
    """Return the function of which `identifier` names a parameter, or None."""
    child = identifier
    for ancestor in iter_ancestors(identifier):
        if child in (ancestor.child_by_field_name("type"), ancestor.child_by_field_name("value")):
            return None
        if is_function(ancestor):
            parameters = (ancestor.child_by_field_name("parameters"), ancestor.child_by_field_name("parameter"))
            return ancestor if child in parameters else None
        child = ancestor
    return None


def is_imported(identifier: Node) -> bool:
    """Return whether `identifier` lies in an import statement."""
    return any(ancestor.type in IMPORT_TYPES for ancestor in iter_ancestors(identifier))


def get_callee_text(call: Node) -> str:
    """Return the text of a call or a macro invocation before its arguments, or "" if `call` is neither."""
    arguments = call.child_by_field_name("arguments")
    if arguments is not None:
        return get_text(call).encode()[: arguments.start_byte - call.start_byte].decode(errors="replace")
    return get_text(call.child_by_field_name("macro"))


def list_rows(node: Node) -> range:
    """Return the zero-based numbers of the lines that `node` spans."""
    return range(node.start_point.row, node.end_point.row + 1)
