"""The tasks of make, package.json, tox and nox, each as a shell script."""

import ast
import configparser
import json
import re
import shlex
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from suites.scaffold.declarations.documents import (
    get_list,
    get_mapping,
    get_string,
    list_strings,
    parse_toml,
    read_variables,
)

MAKE_ASSIGNMENT_PATTERN = re.compile(r"(?m)^(export[ \t]+)?(\w+)[ \t]*(?:\?|:{1,2})?=[ \t]*([^#\n]*)")
MAKE_RULE_PATTERN = re.compile(r"(?m)^([\w./-][\w./ -]*):(?![:=])([^#;=\n]*)(?:#.*)?\n((?:\t.*\n|#.*\n|\n)*)")
MAKE_VARIABLE_PATTERN = re.compile(r"\$[({](\w+)[)}]")
MAX_MAKE_EXPANSION_DEPTH = 3
MAX_MAKE_VALUE_LENGTH = 200
TOX_FACTOR_PATTERN = re.compile(r"[\w!{},. -]+:\s")
TOX_POSITIONAL_PATTERN = re.compile(r"\{posargs(?::([^{}]*))?\}")
TOX_SUBSTITUTION_PATTERN = re.compile(r"\{[^{}]*\}")
TOX_VALUES = {"{envpython}": "python", "{env_python}": "python", "{toxinidir}": ".", "{tox_root}": ".", "{/}": "/"}
DEFAULT_TOX_ENVIRONMENT = "testenv"


@dataclass(frozen=True)
class TaskScript:
    """What a task runner does for one task."""

    path: str
    """The name of the file that defines it."""
    script: str
    env: Mapping[str, str] = field(default_factory=dict)


type TaskScripts = dict[str, TaskScript]
"""A runner's tasks by name, in the order of their definition."""
type FileReader = Callable[[str], str]


def read_make_targets(read_file: FileReader) -> TaskScripts:
    """Return the Makefile's explicit rules. A prerequisite becomes a call of make."""
    path = next((name for name in ("GNUmakefile", "Makefile", "makefile") if read_file(name)), "Makefile")
    text = read_file(path).replace("\r\n", "\n").replace("\\\n", " ") + "\n"
    assignments = MAKE_ASSIGNMENT_PATTERN.findall(text)
    variables = {"MAKE": "make"} | {name: value.strip()[:MAX_MAKE_VALUE_LENGTH] for _, name, value in assignments}
    env = read_variables({name: variables[name] for export, name, _ in assignments if export})

    rules = [rule for rule in MAKE_RULE_PATTERN.findall(text) if not rule[0].startswith(".")]
    target_names = {name for names, _, _ in rules for name in names.split()}
    targets: TaskScripts = {}
    for names, prerequisites, recipe in rules:
        lines = [f"make {name}" for name in prerequisites.split() if name in target_names]
        lines += [line.lstrip("\t @+-") for line in recipe.splitlines()]
        script = "\n".join(lines)
        for _ in range(MAX_MAKE_EXPANSION_DEPTH):
            script = MAKE_VARIABLE_PATTERN.sub(lambda match: variables.get(match[1], ""), script)[: len(text) * 2]
        targets |= dict.fromkeys(names.split(), TaskScript(path, script.replace("$$", "$"), env))
    return targets


def read_package_scripts(read_file: FileReader) -> TaskScripts:
    """Return the scripts of package.json. Each starts with a call of its `pre` script, if it has one."""
    scripts = {}
    with suppress(ValueError, RecursionError):
        scripts = get_mapping(json.loads(read_file("package.json")), "scripts")

    tasks = {}
    for name, script in scripts.items():
        prefix = f"npm run {shlex.quote(f'pre{name}')}\n" if f"pre{name}" in scripts else ""
        tasks[name] = TaskScript("package.json", prefix + get_string(script))
    return tasks


def read_tox_environments(read_file: FileReader) -> TaskScripts:
    """Return tox's environments, with their dependencies as a `pip install` command. Conditional lines are omitted."""
    for path in ("tox.ini", "setup.cfg"):
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        with suppress(configparser.Error, AttributeError):
            parser.read_string(read_file(path).replace("\\\n", " "))
            sections = {
                name.removeprefix("testenv:"): {key: _split_tox_lines(text) for key, text in parser[name].items()}
                for name in parser.sections()
                if name.startswith(DEFAULT_TOX_ENVIRONMENT)
            }
            if sections:
                return _convert_tox_sections(path, sections)

    path = "tox.toml" if read_file("tox.toml") else "pyproject.toml"
    table = get_mapping(parse_toml(read_file(path)), *(() if path == "tox.toml" else ("tool", "tox")))
    tables = {DEFAULT_TOX_ENVIRONMENT: table.get("env_run_base"), **get_mapping(table, "env")}
    return _convert_tox_sections(path, {name: get_mapping(value) for name, value in tables.items() if value})


def read_nox_sessions(read_file: FileReader) -> TaskScripts:
    """Return the sessions of noxfile.py, with the constant arguments of their `install` and `run` calls."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(read_file("noxfile.py"))
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return {}

    sessions = {}
    for node in module.body:
        if isinstance(node, ast.FunctionDef) and node.decorator_list:
            sessions[node.name] = TaskScript("noxfile.py", "\n".join(_iter_nox_commands(node)))
    return sessions


def _split_tox_lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line and not TOX_FACTOR_PATTERN.match(line)]


def _convert_tox_sections(path: str, sections: Mapping[str, Mapping[str, Any]]) -> TaskScripts:
    environments = {}
    for name, section in sections.items():
        options = {**sections.get(DEFAULT_TOX_ENVIRONMENT, {}), **section}
        commands = [*get_list(options.get("commands_pre")), *get_list(options.get("commands"))]
        lines = [shlex.join(["pip", "install", *_list_tox_requirements(options)])]
        for command in commands:
            line = command.lstrip("-! ") if isinstance(command, str) else shlex.join(list_strings(command))
            lines.append(_substitute_tox_values(line))

        variables = options.get("set_env") or options.get("setenv")
        assignments = get_mapping(variables) or dict(
            re.findall(r"(\w+)\s*=\s*(.*)", "\n".join(list_strings(variables)))
        )
        env = read_variables({key: _substitute_tox_values(get_string(value)) for key, value in assignments.items()})
        environments[name] = TaskScript(path, "\n".join(lines), env)
    return environments


def _list_tox_requirements(options: Mapping[str, Any]) -> list[str]:
    """Return the arguments of `pip install` that are equivalent to an environment's `options`."""
    extras = re.findall(r"[\w.-]+", " ".join(list_strings(options.get("extras"))))
    arguments = ["-e", f".[{','.join(extras)}]" if extras else "."]
    for group in re.findall(r"[\w.-]+", " ".join(list_strings(options.get("dependency_groups")))):
        arguments += ["--group", group]
    for line in list_strings(options.get("deps")):
        requirement = _substitute_tox_values(line.partition(" #")[0].strip())
        option_match = re.fullmatch(r"(-[rce])\s*(.+)", requirement)
        arguments += option_match.groups() if option_match else [requirement]
    return arguments


def _substitute_tox_values(text: str) -> str:
    """Replace tox's substitutions with their defaults, or with a shell variable if their value is unknown."""
    text = TOX_POSITIONAL_PATTERN.sub(lambda match: match[1] or "", text)
    return TOX_SUBSTITUTION_PATTERN.sub(lambda match: TOX_VALUES.get(match[0], "$UNKNOWN"), text)


def _iter_nox_commands(function: ast.FunctionDef) -> Iterator[str]:
    calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda node: node.lineno):
        if not isinstance(call.func, ast.Attribute) or call.func.attr not in ("install", "run", "run_install"):
            continue
        words = ["pip", "install"] if call.func.attr == "install" else []
        for argument in call.args:
            if isinstance(argument, ast.Constant) and isinstance(argument.value, str):
                words.append(argument.value)
            elif not isinstance(argument, ast.Starred):
                words.append("$UNKNOWN")
        yield shlex.join(words)
