"""Protected paths: those at which a diff could change how it is tested. Changes to them are dropped before grading."""

import os
import re
import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from pathspec import GitIgnoreSpec

from harness.git.changes import FileChanges
from harness.git.commands import run_git
from harness.git.trees import GitTree, list_parent_directories
from harness.protocol.repository import UNITTEST_PLACEHOLDER, Repository
from harness.utils.path_patterns import compile_path_patterns
from harness.workspace.environments import extract_command_paths

TEST_RUNNER_FILE_PATTERNS = (
    "conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "setup.cfg",
    "pyproject.toml", "sitecustomize*", "usercustomize*", "*.pyc", "*.dist-info", "*.egg-info", ".venv", "venv",
    "package.json", "node_modules", ".npmrc", ".yarnrc*", ".pnp.*", ".mocharc*", ".babelrc*", "babel.config.*",
    "jest.config.*", "jest.setup.*", "setupTests.*", "vite.config.*", "vitest.*.*", "__mocks__", "tsconfig*.json",
    "go.mod", "go.work", "*_test.go", "Cargo.toml", ".cargo", "nextest.toml", ".rspec",
    "pom.xml", ".mvn", "mvnw", "*.gradle", "*.gradle.kts", "gradle.properties", "gradlew", "/gradle", "buildSrc",
)  # fmt: skip
PRECEDES_PROGRAM_PATTERN = re.compile(
    r"(ba|z)?sh|python[\d.]*|node|ruby|perl|source|-c|--config(-file)?|--require|-r|[;&|(]+"
)
"""Matches a shell token after which the next token is a program, a script or a configuration file."""
MAKEFILE_NAMES = ("Makefile", "GNUmakefile", "makefile")
TEST_RUNNER_MODULES = {"pytest", "_pytest", "py", "pluggy", "iniconfig", "xmlrunner"}
TOP_LEVEL_MODULE_PATTERN = re.compile(r"(?P<name>\w+)(/__(init|main)__)?(\.py|(\.[\w-]+)?\.so)")
SOURCE_DIRECTORY_NAMES = ("src", "lib")
"""The directories that are usually on `sys.path`, unless they are packages."""


def expand_package_patterns(repository: Repository, patterns: Sequence[str]) -> tuple[str, ...]:
    """Return `patterns`, preceded in a monorepo by a copy of each anchored one that is relative to the package."""
    if not repository.package:
        return tuple(patterns)

    anchored_patterns = [pattern for pattern in patterns if "/" in pattern.rstrip("/") and not pattern.startswith("!")]
    package_patterns = [f"{repository.package}/{pattern.lstrip('/')}" for pattern in anchored_patterns]
    return (*package_patterns, *patterns)


def compile_protected_patterns(repository: Repository) -> GitIgnoreSpec:
    """Return a matcher of the test runners' files, the scripts that `test` runs, `test_paths` and `protected_paths`."""
    configured_patterns = expand_package_patterns(repository, (*repository.test_paths, *repository.protected_paths))
    return _compile_patterns_cached(configured_patterns, repository.test, repository.package)


def list_test_programs(repository: Repository) -> list[str]:
    """Return the paths, relative to the repository's root, of the files that `test` may execute or load."""
    programs = _list_command_programs(repository.test)
    return [os.path.normpath(os.path.join(repository.package, program)) for program in programs]


@lru_cache
def _compile_patterns_cached(configured_patterns: tuple[str, ...], test_command: str, package: str) -> GitIgnoreSpec:
    program_patterns = [
        f"/{os.path.normpath(os.path.join(package, program))}"
        for program in _list_command_programs(test_command)
        if re.fullmatch(r"[\w./-]+", program)
    ]
    return compile_path_patterns([*TEST_RUNNER_FILE_PATTERNS, *program_patterns, *configured_patterns])


def _list_command_programs(command_line: str) -> list[str]:
    """Return the files that a shell line may execute or load, relative to its working directory."""
    command_line = re.sub(rf"{re.escape(UNITTEST_PLACEHOLDER)}\s+\S+", "", command_line)
    tokens = [";", *extract_command_paths(command_line, "")]  # the separator marks the first token as a program
    programs = [
        token
        for previous_token, token in pairwise(tokens)
        if PRECEDES_PROGRAM_PATTERN.fullmatch(os.path.basename(previous_token))
    ]
    programs += [f"{module.replace('.', '/')}.py" for module in re.findall(r"\s-m\s+([\w.]+)", command_line)]
    if "make" in programs:
        programs += MAKEFILE_NAMES
    return programs


@lru_cache
def _list_importable_modules(environment_directory: Path | None) -> frozenset[str]:
    """Return the top-level modules of the standard library, the test runners and the environment."""
    module_names = {*sys.stdlib_module_names, *TEST_RUNNER_MODULES}
    if environment_directory:
        package_paths = environment_directory.glob("lib/python*/site-packages/*")
        module_names.update(path.name.partition(".")[0] for path in package_paths)
    return frozenset(module_names)


class PathProtection:
    """Decides which changes to the tree `base` are dropped. `environment_directory` is the content of `/env`."""

    def __init__(self, repository: Repository, base: GitTree, environment_directory: Path | None) -> None:
        self.base = base
        self.environment_directory = environment_directory
        self.patterns = compile_protected_patterns(repository)
        # The directories that are on `sys.path`, each empty or with a trailing slash.
        self.import_roots = {"", os.path.join(repository.package, "")}
        self._repository = repository

    def is_protected(self, path: str) -> bool:
        """Return whether `path` matches a protected pattern, or would shadow an installed module."""
        if self.patterns.match_file(path):
            return True
        if any(self._is_shadowing_module(path, import_root) for import_root in self.import_roots):
            return True
        return any(
            self._is_shadowing_module(path, os.path.join(self._repository.package, name, ""))
            and self._may_be_import_root(name)
            for name in SOURCE_DIRECTORY_NAMES
        )

    def partition_changes(self, changes: FileChanges, oracle_files: FileChanges) -> tuple[FileChanges, tuple[str, ...]]:
        """Return the changes that are graded, and the sorted paths of those that are dropped."""
        dropped_paths = {
            path for path in changes if self.is_protected(path) or _has_oracle_conflict(path, oracle_files)
        }

        # A file or a symlink that replaces a directory would hide the protected files in that directory.
        required_paths = {path for path in dropped_paths if self.base.has_file(path)}
        required_paths |= {path for path, file in oracle_files.items() if file}
        for path in required_paths:
            dropped_paths.update(parent for parent in list_parent_directories(path) if changes.get(parent))

        graded_changes = {path: file for path, file in changes.items() if path not in dropped_paths}
        return graded_changes, tuple(sorted(dropped_paths))

    def _may_be_import_root(self, name: str) -> bool:
        """Return false if the package's directory `name` is imported as a package, and PYTHONPATH does not name it."""
        repository = self._repository
        search_paths = [repository.env.get("PYTHONPATH", ""), *re.findall(r"PYTHONPATH=(\S+)", repository.test)]
        if any(name in re.split(r"""[/:"']""", search_path) for search_path in search_paths):
            return True
        if self.base.has_file(os.path.join(repository.package, name, "__init__.py")):
            return False

        # A namespace package has no `__init__.py`.
        import_pattern = rf"^[[:space:]]*(from|import) {name}[. ]"
        arguments = ["grep", "-lE", import_pattern, self.base.id, "--", repository.package or "."]
        matches = run_git(self.base.git_directory, *arguments, allowed_exit_codes=(0, 1))
        return not any(match.endswith(b".py") for match in matches.splitlines())

    def _is_shadowing_module(self, path: str, import_root: str) -> bool:
        """Return whether `path` is a new module, such as `json.py`, that hides an installed one from the runner."""
        if not path.startswith(import_root):
            return False
        match = TOP_LEVEL_MODULE_PATTERN.fullmatch(path.removeprefix(import_root))
        if not match:
            return False

        module_path = import_root + match["name"]
        if self.base.find_entry(module_path) or self.base.find_entry(f"{module_path}.py"):
            return False
        return match["name"] in _list_importable_modules(self.environment_directory)


def _has_oracle_conflict(path: str, oracle_files: FileChanges) -> bool:
    """Return whether the oracle changes `path`, or writes a file at one of its parent directories."""
    return path in oracle_files or any(oracle_files.get(parent) for parent in list_parent_directories(path))
