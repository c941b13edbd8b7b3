"""Tolerant access to YAML, JSON and TOML documents whose structure is not validated."""

import tomllib
from functools import lru_cache
from typing import Any

import yaml

from suites.scaffold.declarations.shell import is_literal_text

MAX_DOCUMENT_CHARACTERS = 300_000
MAX_LIST_DEPTH = 2
"""Deeper lists are ignored, so that YAML aliases cannot multiply without limit."""
MAX_LIST_LENGTH = 200


@lru_cache(maxsize=256)
def parse_yaml_mapping(text: str) -> dict[str, Any]:
    """Return the YAML or JSON mapping in `text`, with every scalar as a string, or {}. Do not mutate the result."""
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        return {}
    try:
        return get_mapping(yaml.load(text, yaml.BaseLoader))
    except yaml.YAMLError, RecursionError, ValueError:
        return {}


@lru_cache(maxsize=64)
def parse_toml(text: str) -> dict[str, Any]:
    """Return the TOML document in `text`, or {}. Do not mutate the result."""
    try:
        return tomllib.loads(text)
    except ValueError, RecursionError:
        return {}


def get_mapping(value: object, *keys: str) -> dict[str, Any]:
    """Return the mapping at the path `keys` in `value`, with YAML's `<<` key merged, or {} if there is none."""
    if not isinstance(value, dict):
        return {}
    mapping: dict[str, Any] = {}
    for base in get_list(value.get("<<")):
        if isinstance(base, dict):
            mapping |= base
    mapping |= value
    mapping.pop("<<", None)
    return get_mapping(mapping.get(keys[0]), *keys[1:]) if keys else mapping


def get_list(value: object) -> list[Any]:
    """Return `value` if it is a list, and otherwise a list of it alone, or an empty list if it is empty."""
    if isinstance(value, list):
        return value[:MAX_LIST_LENGTH]
    return [value] if value else []


def get_string(value: object) -> str:
    """Return `value` if it is a string, and otherwise ""."""
    return value if isinstance(value, str) else ""


def list_strings(value: object, remaining_depth: int = MAX_LIST_DEPTH) -> list[str]:
    """Return `value` if it is a string, or the strings in it and in its nested lists."""
    if isinstance(value, list) and remaining_depth:
        strings = [text for item in get_list(value) for text in list_strings(item, remaining_depth - 1)]
        return strings[:MAX_LIST_LENGTH]
    return [value] if isinstance(value, str) else []


def read_variables(value: object) -> dict[str, str]:
    """Return the variables that have a literal value, from a mapping or from a list of `NAME=VALUE`."""
    variables = get_mapping(value) or dict(text.split("=", 1) for text in list_strings(value) if "=" in text)
    return {name: text for name, text in variables.items() if isinstance(text, str) and is_literal_text(text)}
