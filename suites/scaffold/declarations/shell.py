"""Parsing of shell scripts into simple commands."""

import os
import re
import shlex
from collections.abc import Mapping
from functools import cache, lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from harness.languages.base import get_text, iter_descendants
from suites.scaffold.declarations.model import DeclaredCommand

MAX_SCRIPT_CHARACTERS = 50_000
VARIABLE_PATTERN = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
SUBSTITUTION_PATTERN = re.compile(r"[$`]")
SKIPPED_NODE_TYPES = frozenset({"command_substitution", "heredoc_body", "process_substitution"})


def parse_commands(script: str, env: Mapping[str, str], directory: str) -> list[DeclaredCommand]:
    """Return the simple commands of `script`, which starts in `directory` with the variables `env`.

    Control flow is ignored. `cd` and `export` apply to the commands that follow them, and are not returned.
    """
    variables = dict(env)
    commands = []
    for node in iter_descendants(_parse_script(script[:MAX_SCRIPT_CHARACTERS]), SKIPPED_NODE_TYPES):
        if node.type == "declaration_command":
            variables |= _read_assignments(node, variables)
        if node.type != "command":
            continue

        argument_nodes = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        arguments = tuple(_expand_word(get_text(argument), variables) for argument in argument_nodes)
        is_literal = all(map(is_literal_text, arguments))
        if arguments[:1] == ("cd",):
            if is_literal and len(arguments) == 2:
                directory = join_directory(directory, arguments[1])
        elif arguments:
            command_env = variables | _read_assignments(node, variables)
            commands.append(DeclaredCommand(arguments, is_literal, command_env, directory))
    return commands


def is_literal_text(text: str) -> bool:
    """Return whether `text` has no variable, expression or command substitution."""
    return not SUBSTITUTION_PATTERN.search(text)


def join_directory(directory: str, path: str) -> str:
    """Return the normalized path of `path` in `directory`. The repository's root is ""."""
    joined_path = os.path.normpath(os.path.join(directory, path))
    return "" if joined_path == "." else joined_path


@cache
def _load_language() -> Language:
    return Language(tree_sitter_bash.language())


@lru_cache(maxsize=1024)
def _parse_script(script: str) -> Node:
    return Parser(_load_language()).parse(script.encode(errors="replace")).root_node


def _read_assignments(node: Node, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the assignments among the children of `node` that have a literal value."""
    assignments = {}
    for child in node.children:
        if child.type == "variable_assignment":
            value = _expand_word(get_text(child.child_by_field_name("value")), variables)
            if is_literal_text(value):
                assignments[get_text(child.child_by_field_name("name"))] = value
    return assignments


def _expand_word(word: str, variables: Mapping[str, str]) -> str:
    """Return `word` without quotes, and with the values of `variables` substituted."""
    try:
        unquoted_word = " ".join(shlex.split(word))
    except ValueError:
        return word
    return VARIABLE_PATTERN.sub(lambda match: variables.get(match[1] or match[2], match[0]), unquoted_word)
