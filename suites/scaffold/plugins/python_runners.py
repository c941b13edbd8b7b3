"""The arguments with which a Python project runs pytest, or Django's test runner."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from suites.scaffold.declarations.model import DeclaredCommand
from suites.scaffold.declarations.shell import is_literal_text
from suites.scaffold.package_tree import PackageTree
from suites.scaffold.plugins.python_projects import LocalProjects

PYTEST_CONFIGURATION_NAMES = ("pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
UNITTEST_ONLY_PATH_PATTERN = re.compile(r"(.*/)?tests(_\w+)?\.py|(.*/)?tests?/test[A-Z]\w*\.py")
DJANGO_PROGRAM_PATTERN = re.compile(r"(?:.*/)?(manage\.py|run_?tests\.py|django-admin(?:\.py)?|django)")
DJANGO_KEPT_OPTIONS = ("--settings", "--pythonpath", "--configuration", "--exclude-tag", "--pattern", "-p")
DJANGO_DROPPED_OPTIONS = ("-v", "--verbosity", "--testrunner", "--parallel", "--tag", "-k", "--shuffle", "--durations")
"""These take a value too."""
DJANGO_VARIABLE_NAMES = ("DJANGO_SETTINGS_MODULE", "DJANGO_CONFIGURATION")
PYTEST_KEPT_OPTIONS = ("--ds", "--dc", "--import-mode", "--ignore", "-m")
PYTEST_DJANGO_FILE_PATTERN = re.compile(r"pyproject\.toml|setup\.(py|cfg)|tox\.ini|.*requirements.*\.(txt|in)")
MAX_MANAGE_SCRIPT_DEPTH = 1


class DjangoInvocation(NamedTuple):
    """How Django's runner is started."""

    arguments: tuple[str, ...]
    """What follows `python`, without the labels."""
    default_labels: tuple[str, ...]
    """The labels that select the whole suite."""
    env: Mapping[str, str]


def find_django_invocation(tree: PackageTree, evidence: str) -> DjangoInvocation | None:
    """Return the first declared command that matches `evidence`, or else the project's script, if it has one."""
    for command in tree.declarations.list_commands(evidence):
        if invocation := _parse_django_command(tree, command):
            return invocation

    for path in sorted(tree.file_paths, key=lambda path: path.count("/")):
        directory, name = os.path.split(path)
        if name == "manage.py" and path.count("/") <= MAX_MANAGE_SCRIPT_DEPTH and _imports_django(tree, path):
            if not directory.startswith(("example", "demo", "doc")):
                return DjangoInvocation((path, "test", "--noinput"), _list_default_labels(tree, path), {})
        elif path in ("runtests.py", "tests/runtests.py") and _imports_django(tree, path):
            return DjangoInvocation((path,), (), {})
    return None


def uses_pytest_django(tree: PackageTree) -> bool:
    """Return whether the project depends on pytest-django."""
    paths = filter(PYTEST_DJANGO_FILE_PATTERN.fullmatch, tree.file_paths)
    return any(re.search(r"pytest[-_]django", tree.read_text(path)) for path in paths)


def list_discovery_options(tree: PackageTree) -> list[str]:
    """Return the options that make pytest collect the test files that only unittest finds, such as tests.py."""
    if any(tree.has_matching_file(name, "python_files") for name in PYTEST_CONFIGURATION_NAMES):
        return []
    paths = filter(UNITTEST_ONLY_PATH_PATTERN.fullmatch, tree.file_paths)
    has_tests = any(re.search(r"\bdef test", tree.read_text(path)) for path in paths)
    return ["-o", "python_files=test*.py *_test.py"] if has_tests else []


def list_pytest_options(command: DeclaredCommand | None) -> list[str]:
    """Return the options of `command` that select Django's settings, or that leave out tests that CI does not run."""
    arguments = list(command.arguments) if command else []
    start = next((index for index, argument in enumerate(arguments) if argument.endswith("pytest")), len(arguments))
    options = []
    for option, value in _iter_arguments(arguments[start + 1 :], PYTEST_KEPT_OPTIONS):
        if option == "-m" and value.startswith("not "):
            options += [option, value]
        elif option != "-m" and option in PYTEST_KEPT_OPTIONS:
            options.append(f"{option}={value}")
    return options


def has_duplicate_test_modules(projects: LocalProjects) -> bool:
    """Return whether the tests of two members of the workspace would be imported under one name by pytest's default."""
    if projects.workspace_root is not projects.main:
        return False
    paths = set(projects.main.tree.file_paths)
    top_level_paths = set()
    for path in paths:
        if re.fullmatch(r"test_.*\.py", os.path.basename(path)):
            while os.path.join(os.path.dirname(path), "__init__.py") in paths and "/" in path:
                path = os.path.dirname(path)
            top_level_paths.add(path)
    return any(count > 1 for count in Counter(map(os.path.basename, top_level_paths)).values())


def _parse_django_command(tree: PackageTree, command: DeclaredCommand) -> DjangoInvocation | None:
    words = command.arguments
    # The value of an option, as in `coverage run --source django`, can have the name of a program.
    indexes = [index for index, word in enumerate(words) if _is_django_program(word, words[index + 1 :])]
    if not indexes:
        return None

    program, *remaining_words = words[indexes[-1] :]
    arguments = ["-m", "django"]
    default_labels: Sequence[str] = ()
    if program.endswith(".py") and "django-admin" not in program:
        path = os.path.relpath(os.path.join(command.directory, program), tree.package or ".")
        if path not in tree.file_paths or "pytest.main" in tree.read_text(path):
            return None
        arguments = [path]
        default_labels = _list_default_labels(tree, path) if command.directory != tree.package else ()
    if remaining_words[:1] == ["test"]:
        arguments += [remaining_words.pop(0), "--noinput"]

    labels = []
    for option, value in _iter_arguments(remaining_words, (*DJANGO_KEPT_OPTIONS, *DJANGO_DROPPED_OPTIONS)):
        if option in DJANGO_KEPT_OPTIONS:
            arguments += [option, value]
        elif not option and command.directory == tree.package:
            labels.append(value)
    env = {name: command.env[name] for name in DJANGO_VARIABLE_NAMES if name in command.env}
    return DjangoInvocation(tuple(arguments), tuple(labels or default_labels), env)


def _is_django_program(word: str, later_words: Sequence[str]) -> bool:
    return bool(DJANGO_PROGRAM_PATTERN.fullmatch(word)) and (word.endswith(".py") or "test" in later_words)


def _iter_arguments(words: Sequence[str], options_with_value: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each option with its value, and each operand with the option "". Values with variables are omitted."""
    remaining_words = list(words)
    while remaining_words:
        word = remaining_words.pop(0)
        option, separator, value = word.partition("=") if word.startswith("-") else ("", "", word)
        if option in options_with_value and not separator and remaining_words and remaining_words[0][:1] != "-":
            value = remaining_words.pop(0)
        if value and is_literal_text(value):
            yield option, value


def _list_default_labels(tree: PackageTree, script_path: str) -> tuple[str, ...]:
    """Return the directory of manage.py, unless discovery from the package's directory would enter it."""
    directory, name = os.path.split(script_path)
    is_needed = name == "manage.py" and directory and f"{directory}/__init__.py" not in tree.file_paths
    return (directory,) if is_needed else ()


def _imports_django(tree: PackageTree, path: str) -> bool:
    text = tree.read_text(path)
    return "django" in text.lower() and "pytest" not in text
