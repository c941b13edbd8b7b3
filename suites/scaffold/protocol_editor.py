"""Edits to protocol.yaml that leave every other line, and so every comment, as it is."""

import json
import textwrap
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from harness.errors import InvalidInputError
from harness.protocol.yaml_loader import MAX_DOCUMENT_BYTES
from harness.utils.filesystem import read_text_with_limit
from suites.scaffold.protocol_template import render_entry

type KeyPath = tuple[str, ...]


def read_protocol_text(path: Path) -> str:
    """Return the text of the protocol at `path`, or raise `InvalidInputError`."""
    return read_text_with_limit(path, MAX_DOCUMENT_BYTES, "protocol")


def update_repository(path: Path, name: str, changes: Mapping[str, Any], commented_keys: Collection[str]) -> None:
    """Apply `changes` to the settings of the repository `name` in the protocol at `path`. See `set_value`."""
    if not changes:
        return
    text = read_protocol_text(path)
    for key, value in changes.items():
        key_path = ("repositories", name, key)
        previous_key = {"build": "setup", "setup": "source"}.get(key)
        text = set_value(text, key_path, value, comment_out=key in commented_keys, after_key=previous_key)
    path.write_text(text, "utf-8")


def set_value(
    text: str, key_path: KeyPath, value: Any, *, comment_out: bool = False, after_key: str | None = None
) -> str:
    """Return the YAML `text` with `value` at `key_path`. None removes the key.

    A new key follows `after_key`, or else the last key. With `comment_out`, the replaced lines remain as comments.
    Raise `InvalidInputError` if the edit would change another value, as it can where aliases share a mapping.
    """
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.replace("\r\n", "\n")
    text += "\n" if text and not text.endswith("\n") else ""
    try:
        edited_text = _edit_text(text, key_path, value, comment_out, after_key)
        if _is_exact_edit(text, edited_text, key_path, value):
            return edited_text.replace("\n", newline)
    except yaml.YAMLError:
        pass
    raise InvalidInputError(
        f"Cannot set `{'.'.join(key_path)}` in protocol.yaml without changing other values.",
        f"Set it by hand:\n{render_entry(key_path, value).rstrip()}",
        code="protocol_not_editable",
    )


def _edit_text(text: str, key_path: KeyPath, value: Any, comment_out: bool, after_key: str | None) -> str:
    mapping = yaml.compose(text, yaml.BaseLoader)
    depth = 0
    while depth < len(key_path) - 1:
        entry = _find_entry(mapping, key_path[depth])
        if entry is None or not isinstance(entry[1], yaml.MappingNode):
            break
        mapping = entry[1]
        depth += 1

    for key in reversed(key_path[depth + 1 :]):
        value = {key: value}
    entry_path = key_path[: depth + 1]
    if not isinstance(mapping, yaml.MappingNode):
        return text + render_entry(entry_path, value)
    if mapping.flow_style:
        return _edit_flow_mapping(text, mapping, entry_path[-1], value)
    return _edit_block_mapping(text, mapping, entry_path, value, comment_out, after_key)


def _find_entry(mapping: yaml.Node | None, key: str | None) -> tuple[yaml.Node, yaml.Node] | None:
    entries = mapping.value if isinstance(mapping, yaml.MappingNode) else []
    return next((entry for entry in entries if entry[0].value == key), None)


def _edit_flow_mapping(text: str, mapping: yaml.MappingNode, key: str, value: Any) -> str:
    entry_text = f"{json.dumps(key)}: {json.dumps(value, default=str, ensure_ascii=False)}"
    if entry := _find_entry(mapping, key):
        return text[: entry[0].start_mark.index] + entry_text + text[entry[1].end_mark.index :]
    if not mapping.value:
        return f"{text[: mapping.start_mark.index]}{{{entry_text}}}{text[mapping.end_mark.index :]}"
    index = mapping.value[-1][1].end_mark.index
    return f"{text[:index]}, {entry_text}{text[index:]}"


def _edit_block_mapping(
    text: str, mapping: yaml.MappingNode, entry_path: KeyPath, value: Any, comment_out: bool, after_key: str | None
) -> str:
    entry = _find_entry(mapping, entry_path[-1])
    key_node, _ = entry or _find_entry(mapping, after_key) or mapping.value[-1]
    lines = text.split("\n")
    start_index = text.count("\n", 0, key_node.start_mark.index)
    column = key_node.start_mark.column
    end_index = _find_entry_end(lines, start_index, column)

    kept_lines = lines[start_index:end_index]
    if entry:
        kept_lines = [f"{line[:column]}# {line[column:]}".rstrip() for line in kept_lines] if comment_out else []
    entry_text = "" if value is None else textwrap.indent(render_entry(entry_path, value), " " * column)
    return "\n".join([*lines[:start_index], *kept_lines, *entry_text.split("\n")[:-1], *lines[end_index:]])


def _find_entry_end(lines: Sequence[str], key_index: int, column: int) -> int:
    """Return the index after the last line of the entry whose key is at `key_index` and `column`."""
    end_index = key_index + 1
    for index in range(key_index + 1, len(lines)):
        content = lines[index].lstrip(" ")
        indentation = len(lines[index]) - len(content)
        if content and (indentation > column or (indentation == column and content.startswith(("- ", "]", "}")))):
            end_index = index + 1
        elif content and not content.startswith("#"):
            break
    return end_index


def _is_exact_edit(text: str, edited_text: str, key_path: KeyPath, value: Any) -> bool:
    """Return whether `edited_text` has `value` at `key_path`, and otherwise the values of `text`."""
    document = yaml.load(text, yaml.BaseLoader)
    expected_value = yaml.load(render_entry(key_path, value), yaml.BaseLoader)[key_path[-1]]
    expected_document = _replace_value(document, key_path, expected_value)
    edited_document = yaml.load(edited_text, yaml.BaseLoader)
    if value is None:
        edited_document = _replace_value(edited_document, key_path, expected_value)
    return bool(edited_document == expected_document)


def _replace_value(document: Any, key_path: KeyPath, value: Any) -> Any:
    if not key_path:
        return value
    mapping = document if isinstance(document, dict) else {}
    return mapping | {key_path[0]: _replace_value(mapping.get(key_path[0]), key_path[1:], value)}
