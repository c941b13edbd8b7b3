"""The packages of an npm, pnpm or Yarn workspace. A malformed manifest is treated as empty."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from harness.git.trees import GitTree, list_parent_directories
from suites.scaffold.declarations.documents import get_mapping, get_string, list_strings, parse_yaml_mapping

DEPENDENCY_KEYS = ("dependencies", "devDependencies", "peerDependencies", "optionalDependencies")
ENTRY_POINT_KEYS = ("main", "module", "exports", "bin", "types")
OUTPUT_DIRECTORIES = ("dist", "build", "out")
BRACE_PATTERN = re.compile(r"\{([^{}]*,[^{}]*)\}")
MAX_BRACE_EXPANSIONS = 32
MAX_ENTRY_POINT_DEPTH = 6


class PackageManager(StrEnum):
    """Each value is the name of its installers in javascript.yaml."""

    PNPM = "pnpm"
    YARN_BERRY = "Yarn Berry"
    YARN_CLASSIC = "Yarn"
    NPM = "npm"


LOCK_FILE_BY_PROGRAM = {"pnpm": "pnpm-lock.yaml", "yarn": "yarn.lock", "npm": "package-lock.json"}


@dataclass(frozen=True)
class NpmPackage:
    """The package in `directory`, which is relative to the root of `tree`."""

    tree: GitTree
    directory: str

    @cached_property
    def manifest_text(self) -> str:
        """The text of package.json."""
        return self.read_text("package.json")

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The content of package.json."""
        with suppress(ValueError, RecursionError):
            return get_mapping(json.loads(self.manifest_text))
        return {}

    @cached_property
    def scripts(self) -> dict[str, str]:
        """The shell line of each script."""
        return {name: get_string(script) for name, script in get_mapping(self.manifest, "scripts").items()}

    @cached_property
    def dependencies(self) -> dict[str, str]:
        """The version specifier of each dependency, of every kind."""
        sections = [get_mapping(self.manifest, key) for key in DEPENDENCY_KEYS]
        return {name: get_string(specifier) for section in sections for name, specifier in section.items()}

    @property
    def name(self) -> str:
        """The name under which it is imported, or ""."""
        return get_string(self.manifest.get("name"))

    def read_text(self, path: str) -> str:
        """Return the package's file `path`, or ""."""
        return self.tree.read_text(os.path.join(self.directory, path))

    def has_path(self, path: str) -> bool:
        """Return whether the package tracks the file or directory `path`."""
        normalized_path = os.path.normpath(os.path.join(self.directory, path))
        return normalized_path in (".", self.directory) or self.tree.find_entry(normalized_path) is not None

    def has_built_entry_point(self) -> bool:
        """Return whether an importer may get a build output, and so would not see a change to the source."""
        for target in _iter_strings([self.manifest.get(key) for key in ENTRY_POINT_KEYS], MAX_ENTRY_POINT_DEPTH):
            path = os.path.dirname(target.partition("*")[0]) if "*" in target else target
            is_tracked = self.has_path(path) or self.has_path(f"{path}.js")
            if not is_tracked or os.path.normpath(target).partition("/")[0] in OUTPUT_DIRECTORIES:
                return True
        return False


@dataclass(frozen=True)
class NpmWorkspace:
    """A root package and its members. A package that is installed alone is a workspace with no member."""

    root: NpmPackage

    @cached_property
    def member_patterns(self) -> list[str]:
        """The glob patterns of the members' directories, relative to the root. `!` starts an exclusion."""
        declaration = self.root.manifest.get("workspaces")
        patterns = (
            list_strings(parse_yaml_mapping(self.root.read_text("pnpm-workspace.yaml")).get("packages"))
            or list_strings(get_mapping(declaration).get("packages"))
            or list_strings(declaration)
        )
        expanded_patterns = [expansion for pattern in patterns for expansion in expand_braces(pattern)]
        return [re.sub(r"^(!?)\./", r"\1", pattern).rstrip("/") for pattern in expanded_patterns]

    @cached_property
    def members(self) -> list[NpmPackage]:
        """The packages other than the root."""
        if not self.member_patterns:
            return []
        paths = self.root.tree.iter_file_paths(self.root.directory)
        directories = sorted(os.path.dirname(path) for path in paths if path.endswith("/package.json"))
        packages = [NpmPackage(self.root.tree, directory) for directory in directories]
        return [package for package in packages if package != self.root and self._is_member(package)]

    @cached_property
    def package_manager(self) -> PackageManager:
        """The one that the root's manifest names, or else the one whose lock file the root has."""
        manifest = self.root.manifest
        programs = [
            get_string(manifest.get("packageManager")).partition("@")[0],
            get_string(get_mapping(manifest, "devEngines", "packageManager").get("name")),
            *(program for program, name in LOCK_FILE_BY_PROGRAM.items() if self.root.has_path(name)),
            "pnpm" if self.root.has_path("pnpm-workspace.yaml") else "npm",
        ]
        program = next(program for program in programs if program in LOCK_FILE_BY_PROGRAM)
        if program != "yarn":
            return PackageManager(program)
        has_berry_version = re.match(r"yarn@[2-9]", get_string(manifest.get("packageManager")))
        is_berry = has_berry_version or "\n__metadata:" in f"\n{self.root.read_text('yarn.lock')}"
        return PackageManager.YARN_BERRY if is_berry else PackageManager.YARN_CLASSIC

    def get_relative_directory(self, package: NpmPackage) -> str:
        """Return the directory of `package` relative to the root, which is "." for the root."""
        return os.path.relpath(f"/{package.directory}", f"/{self.root.directory}")

    def list_direct_dependencies(self, package: NpmPackage) -> list[NpmPackage]:
        """Return the members on which `package` depends."""
        return [member for member in self.members if member.name in package.dependencies and member != package]

    def sort_with_dependencies(self, packages: Iterable[NpmPackage]) -> list[NpmPackage]:
        """Return `packages` and their transitive dependencies, each after its own. Cycles are cut arbitrarily."""
        sorted_packages: list[NpmPackage] = []
        visited_directories: set[str] = set()

        def visit_package(package: NpmPackage) -> None:
            if package.directory not in visited_directories:
                visited_directories.add(package.directory)
                for dependency in self.list_direct_dependencies(package):
                    visit_package(dependency)
                sorted_packages.append(package)

        for package in packages:
            visit_package(package)
        return sorted_packages

    def _is_member(self, package: NpmPackage) -> bool:
        path = PurePosixPath(self.get_relative_directory(package))
        matching_patterns = [pattern for pattern in self.member_patterns if path.full_match(pattern.lstrip("!"))]
        is_excluded = "node_modules" in path.parts or any(pattern.startswith("!") for pattern in matching_patterns)
        return bool(matching_patterns) and not is_excluded


def find_workspace(package: NpmPackage) -> NpmWorkspace:
    """Return the innermost workspace of which `package` is a member, or else the one whose root it is."""
    parent_directories = {"", *list_parent_directories(package.directory)} - {package.directory}
    for directory in sorted(parent_directories, key=len, reverse=True):
        workspace = NpmWorkspace(NpmPackage(package.tree, directory))
        if package in workspace.members:
            return workspace
    return NpmWorkspace(package)


def expand_braces(pattern: str) -> list[str]:
    """Return the glob patterns that `pattern` stands for: `*.{js,ts}` gives `*.js` and `*.ts`."""
    patterns = [pattern]
    while len(patterns) < MAX_BRACE_EXPANSIONS and (
        match := next(filter(None, map(BRACE_PATTERN.search, patterns)), None)
    ):
        index = patterns.index(match.string)
        prefix, suffix = match.string[: match.start()], match.string[match.end() :]
        patterns[index : index + 1] = [prefix + choice + suffix for choice in match[1].split(",")]
    return patterns


def _iter_strings(values: Sequence[object], remaining_depth: int) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif remaining_depth and isinstance(value, dict | list):
            yield from _iter_strings(list(value.values()) if isinstance(value, dict) else value, remaining_depth - 1)
