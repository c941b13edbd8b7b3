"""The names that a reference patch introduces or changes, which a solver could choose differently."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from inspect import cleandoc
from pathlib import PurePosixPath

from tree_sitter import Node

from harness.languages.base import get_text, iter_descendants, list_operands
from harness.languages.inline_tests import can_have_inline_tests
from harness.languages.syntax import (
    find_definition,
    find_parameter_owner,
    is_docstring,
    is_function,
    is_identifier,
    is_imported,
    is_key,
    is_local,
    is_member,
    iter_ancestors,
    iter_identifiers,
)
from suites.checks.changed_files import ChangedFile

MAX_SIGNATURE_CHARACTERS = 400
MAX_SUMMARY_CHARACTERS = 400
PACKAGE_INDEX_STEMS = ("__init__", "index", "lib", "mod")
RECEIVER_NAMES = ("self", "cls")


@dataclass(frozen=True)
class NewName:
    """A definition, a parameter, a member or a module that the base lacks."""

    name: str
    description: str
    """Markdown that says what to provide."""
    terms: tuple[str, ...]
    """The words that a statement must contain to specify it."""
    is_private: bool
    is_reference: Callable[[Node], bool] | None = None
    """Whether an identifier of that name refers to it. By default any does, unless the test binds the name."""
    is_module: bool = False
    may_exist_elsewhere: bool = False
    """Whether the patch only uses it, so that another file of the base may define it."""


def find_new_names(files: Sequence[ChangedFile]) -> dict[str, NewName]:
    """Return the names that `files` introduce. A definition takes precedence over other uses of its name."""
    new_names: dict[str, NewName] = {}
    finders = (
        _iter_new_definitions,
        _iter_changed_signatures,
        _iter_new_modules,
        _iter_new_parameters,
        _iter_new_members,
    )
    for iter_names in finders:
        for file in files:
            for new_name in iter_names(file, files):
                new_names.setdefault(new_name.name, new_name)
    return new_names


def list_changed_private_names(files: Sequence[ChangedFile]) -> set[str]:
    """Return the private functions, classes and members whose definitions `files` change, new or not."""
    names = set()
    for file in files:
        for node in file.added_nodes:
            name_node = node.child_by_field_name("name")
            if name_node and file.language and find_definition(name_node) and not is_local(node):
                if file.language.is_private(name_node, node):
                    names.add(get_text(name_node))
            elif is_identifier(node) and _has_private_prefix(node) and not find_parameter_owner(node):
                names.add(get_text(node))
    return names


def _has_private_prefix(identifier: Node) -> bool:
    name = get_text(identifier)
    return name.startswith(("_", "#")) and not name.endswith("__")


def _iter_new_definitions(file: ChangedFile, files: Sequence[ChangedFile]) -> Iterator[NewName]:
    for identifier in file.added_identifiers:
        name = get_text(identifier)
        definition = find_definition(identifier)
        if not definition or not file.language or name in file.base_names or is_local(definition):
            continue

        owner_name = _find_owner_name(definition)
        if owner_name and owner_name not in file.base_names and not owner_name[0].isupper():
            continue  # A test reaches a member of a new private type through an interface, or names the type.
        paths = [file.path, *_list_exporting_paths(name, files)]
        location = f"of `{owner_name}`" if owner_name else "in " + " and ".join(f"`{path}`" for path in paths)
        description = f"`{_format_signature(identifier, definition)}` {location}"
        if summary := _extract_summary(definition):
            description += f": {summary}"

        module_terms = () if owner_name else (_get_module_name(paths[-1]),)
        terms = (name, *_list_parameter_names(definition), *module_terms)
        is_private = file.language.is_private(identifier, definition)
        yield NewName(name, description, terms, is_private, is_member if owner_name else None)


def _iter_changed_signatures(file: ChangedFile, files: Sequence[ChangedFile]) -> Iterator[NewName]:
    """Yield the existing functions whose new signatures inline tests need in order to compile, even private ones."""
    if not can_have_inline_tests(file.path):
        return
    old_signatures = set(_iter_signatures(file.inverse))
    old_names = {qualified_name for qualified_name, _ in old_signatures}
    for qualified_name, signature in _iter_signatures(file):
        if qualified_name in old_names and (qualified_name, signature) not in old_signatures:
            description = f"the new signature `{signature}` in `{file.path}`"
            yield NewName(qualified_name.rpartition(".")[2], description, (signature,), is_private=False)


def _iter_signatures(file: ChangedFile) -> Iterator[tuple[str, str]]:
    """Yield the qualified name and the signature of each function that is not local."""
    for node in iter_descendants(file.root, frozenset({"block"})) if file.root else ():
        name_node = node.child_by_field_name("name")
        if name_node and is_function(node):
            yield _get_qualified_name(node), _format_signature(name_node, node)


def _iter_new_modules(file: ChangedFile, files: Sequence[ChangedFile]) -> Iterator[NewName]:
    if file.base_source is None:
        name = _get_module_name(file.path)
        yield NewName(name, f"the new file `{file.path}`", (name,), is_private=name.startswith("_"), is_module=True)


def _iter_new_parameters(file: ChangedFile, files: Sequence[ChangedFile]) -> Iterator[NewName]:
    removed_parameters = set()
    for identifier in file.inverse.added_identifiers:
        if function := find_parameter_owner(identifier):
            removed_parameters.add((_get_qualified_name(function), get_text(identifier)))

    for identifier in file.added_identifiers:
        name = get_text(identifier)
        function = find_parameter_owner(identifier)
        if not function or is_local(function) or (_get_qualified_name(function), name) in removed_parameters:
            continue
        name_node = function.child_by_field_name("name")
        if name_node and not _has_private_prefix(name_node):
            description = f"the parameter `{name}` of `{_get_qualified_name(function)}`"
            yield NewName(name, description, (name,), _has_private_prefix(identifier), is_key)


def _iter_new_members(file: ChangedFile, files: Sequence[ChangedFile]) -> Iterator[NewName]:
    """Yield attributes, keys and options. A called member may be a library's, so it is left out."""
    for identifier in file.added_identifiers:
        name = get_text(identifier)
        access = identifier.parent
        if name in file.base_names or not is_member(identifier) or not access or not access.parent:
            continue
        if access.type == "keyword_argument" or access.parent.child_by_field_name("function") == access:
            continue
        description = f"the property `{name}` in `{file.path}`"
        is_private = _has_private_prefix(identifier)
        # A member that is only read may be a library's too, unless the test supplies it as a key.
        is_written = is_key(identifier) or access.parent.child_by_field_name("left") == access
        is_reference = is_member if is_written else is_key
        yield NewName(name, description, (name,), is_private, is_reference, may_exist_elsewhere=True)


def _list_exporting_paths(name: str, files: Sequence[ChangedFile]) -> list[str]:
    """Return the package index files that start to import `name`."""
    return [
        file.path
        for file in files
        if PurePosixPath(file.path).stem in PACKAGE_INDEX_STEMS
        and any(get_text(node) == name and is_imported(node) for node in file.added_identifiers)
    ]


def _get_module_name(path: str) -> str:
    file_path = PurePosixPath(path)
    return file_path.parent.name if file_path.stem in PACKAGE_INDEX_STEMS else file_path.stem


def _find_owner_name(definition: Node) -> str:
    """Return the name of the class, the struct or the receiver type of `definition`, or "" at the top level."""
    if receiver := definition.child_by_field_name("receiver"):
        return get_text(list(iter_identifiers(receiver))[-1])
    for ancestor in iter_ancestors(definition):
        name_node = ancestor.child_by_field_name("name") or ancestor.child_by_field_name("type")
        if name_node and (ancestor.child_by_field_name("body") or ancestor.type == "type_spec"):
            return get_text(name_node)
    return ""


def _get_qualified_name(function: Node) -> str:
    return ".".join(filter(None, [_find_owner_name(function), get_text(function.child_by_field_name("name"))]))


def _list_parameter_names(definition: Node) -> list[str]:
    parameters = definition.child_by_field_name("parameters")
    names = (
        [get_text(node) for node in iter_identifiers(parameters) if find_parameter_owner(node)] if parameters else []
    )
    return [name for name in names if name not in RECEIVER_NAMES]


def _format_signature(identifier: Node, definition: Node) -> str:
    """Return a function's or a class's text before its body, a field's declaration, or else the name."""
    value = definition.child_by_field_name("value")
    body = (value if value and is_function(value) else definition).child_by_field_name("body")
    if body is None and definition.type != "field_declaration":
        return get_text(identifier)

    header = (definition.text or b"")[: (body.start_byte if body else definition.end_byte) - definition.start_byte]
    comments = [node.text or b"" for node in iter_descendants(definition) if node.is_extra]
    for comment in comments:
        header = header.replace(comment, b"")
    signature = " ".join(header.decode(errors="replace").split()).replace("( ", "(").replace(", )", ")")
    if len(signature) > MAX_SIGNATURE_CHARACTERS or "`" in signature:
        return get_text(identifier)
    return signature.removesuffix(":").removesuffix(" =>")


def _extract_summary(definition: Node) -> str:
    """Return the first paragraph of the docstring of `definition`, or of the comment above it."""
    first_statements = list_operands(definition.child_by_field_name("body"))[:1]
    first_expressions = [*first_statements, *(node for first in first_statements for node in list_operands(first))]
    docstrings = [node for node in first_expressions if is_docstring(node)]
    if docstrings:
        text = cleandoc("".join(get_text(node) for node in docstrings[0].children if node.type == "string_content"))
    else:
        text = "\n".join(line.strip().strip("/*#").strip() for line in _get_leading_comment(definition).splitlines())

    paragraph = re.split(r"\n\n|(?:^|\n)@", text.strip())[0]
    return " ".join(paragraph.split()) if len(paragraph) <= MAX_SUMMARY_CHARACTERS else ""


def _get_leading_comment(definition: Node) -> str:
    statement = definition
    while (
        statement.parent and statement.parent.parent and statement.parent.start_point.row == statement.start_point.row
    ):
        statement = statement.parent

    comments: list[str] = []
    node = statement
    while (sibling := node.prev_sibling) and sibling.is_extra and sibling.end_point.row + 1 >= node.start_point.row:
        comments.insert(0, get_text(sibling).rstrip())
        node = sibling
    return "\n".join(comments)
