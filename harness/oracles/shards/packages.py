"""The packages of a workspace that a change cannot affect.

Manifests are not trusted to list every dependency, since a hoisted or a shared installation makes an undeclared import
work. A package depends on another if any of its files has the other's name or path.
"""

import json
import os
import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from harness.git.commands import run_git
from harness.git.trees import SYMLINK_MODE, GitTree, list_parent_directories
from harness.oracles.shards.locations import list_go_import_paths
from harness.utils.path_patterns import compile_path_patterns
from harness.workspace.protected_paths import TEST_RUNNER_FILE_PATTERNS

DOCUMENT_PATTERN = re.compile(r"(?i).*\.(?:md|rst|adoc)|(?:.*/)?LICEN[CS]E[^/]*")
SOURCE_FILE_PATTERN = re.compile(r".*\.(?:go|py|rs|[cm]?[jt]sx?)")
WORKSPACE_LIST_FILES = ("go.work", "go.mod")
"""Root files that name every package, and make none depend on another."""
HARMLESS_ROOT_KEYS = {
    "package.json": (
        "name", "repository", "bugs", "homepage", "workspaces", "scripts", "dependencies", "devDependencies",
    ),
    "pyproject.toml": ("project", "dependency-groups", "uv", "ruff", "mypy", "pyright", "coverage", "testpaths"),
    "Cargo.toml": ("package", "members", "default-members", "exclude", "dependencies", "dev-dependencies", "profile"),
}  # fmt: skip
"""A package that is named anywhere else in a root manifest may be an alias or a plug-in of every other package."""
CARGO_RENAME_PATTERN = re.compile(r"""\bpackage\s*=\s*["']([\w-]+)""")
UNRESOLVED_PATH_TEXTS = (
    '../.."', "../..'", '../../"', "../../'", "../../$", "../*", "'..', '..'", '"..", ".."',
    ".parent.parent.parent", ".parents[", "/workspace/",
)  # fmt: skip
"""A package with one of these computes a path outside itself, so it may depend on any other."""
NON_IMPORTED_MODULES = ("setup", "conftest", "test", "tests", "docs", "src")


@dataclass
class Package:
    """A directory with a manifest or with Go files, or else a top-level file or directory outside those."""

    path: str
    ecosystems: set[str] = field(default_factory=set)
    """Empty if it is not a real package."""
    names: set[str] = field(default_factory=set)
    """The words by which a dependent package refers to it."""
    crate_name: str | None = None
    is_global: bool = False
    """Whether others may load it without naming it, as through a Python entry point."""


class PackageGraph:
    """The packages of `tree`."""

    def __init__(self, tree: GitTree) -> None:
        self._tree = tree
        self._paths = list(tree.iter_file_paths())
        self._runner_spec = compile_path_patterns(TEST_RUNNER_FILE_PATTERNS)
        self.packages: dict[str, Package] = {}
        self._root_names: set[str] = set()
        """The names by which the code outside all packages can be imported."""
        self._add_manifest_packages()
        self._add_go_packages()
        self._add_python_modules()

    def get_owner(self, path: str) -> Package:
        """Return the innermost package that holds `path`, which need not exist."""
        for directory in reversed(list_parent_directories(path)):
            if directory in self.packages:
                return self.packages[directory]
        if path.endswith(".go") and "/" not in path and "" in self.packages:
            return self.packages[""]
        top_level_name = path.partition("/")[0]
        return self.packages.setdefault(top_level_name, Package(top_level_name))

    def find_unaffected_packages(self, changed_paths: Collection[str], oracle_paths: Collection[str] = ()) -> set[str]:
        """Return the path of each package whose tests cannot depend on `changed_paths`. It is empty when in doubt.

        The tree does not show what the files at `oracle_paths` depend on, so their packages count as dependents.
        """
        documents = [path for path in changed_paths if DOCUMENT_PATTERN.fullmatch(path)]
        owner_by_source = {path: self.get_owner(path) for path in changed_paths if path not in documents}
        if not owner_by_source or any(_is_shared_file(path, owner) for path, owner in owner_by_source.items()):
            return set()

        initial_paths = {owner.path for owner in owner_by_source.values()} | self._list_symlink_owners()
        if any("/" not in path and not path.endswith(".go") for path in oracle_paths):
            return set()
        initial_paths |= self._list_owners(oracle_paths)
        initial_paths |= self._list_owners(self._search_files(UNRESOLVED_PATH_TEXTS))
        initial_paths |= self._list_owners(self._search_files(map(os.path.basename, documents), "--word-regexp"))
        affected_paths = self._find_dependents(initial_paths)
        if affected_paths is None:
            return set()

        # A package's tests may read every file below it, and one ecosystem's build may write another's inputs.
        affected_paths |= {self.get_owner(path).path for path in documents}
        affected_paths |= {"", *(parent for path in affected_paths for parent in list_parent_directories(path))}
        ecosystems = set[str]().union(*(owner.ecosystems for owner in owner_by_source.values()))
        return {
            path
            for path, package in self.packages.items()
            if path not in affected_paths and package.ecosystems >= ecosystems
        }

    def _find_dependents(self, initial_paths: set[str]) -> set[str] | None:
        """Return `initial_paths` and the paths of their transitive dependents, or None if that may be every package."""
        affected_paths: set[str] = set()
        new_paths = initial_paths
        while new_paths:
            affected_paths |= new_paths
            new_packages = [self.packages[path] for path in new_paths]
            if any(package.is_global for package in new_packages):
                return None

            names = {name for package in new_packages for name in self._list_names(package)}
            matching_files = self._search_files(names, "--word-regexp")
            if any(self._is_global_reference(path, names) for path in matching_files):
                return None
            # A nested package can import from its parent by a relative path, except in Go.
            prefixes = tuple(f"{package.path}/" for package in new_packages if package.ecosystems != {"go"})
            nested_paths = {path for path in self.packages if path.startswith(prefixes)}
            new_paths = (self._list_owners(matching_files) | nested_paths) - affected_paths
        return affected_paths

    def _list_names(self, package: Package) -> set[str]:
        """Return the package's names, and how a relative path or one from the root would end."""
        names = set(package.names)
        if package.path:
            components = package.path.split("/")
            names |= {f"../{components[-1]}", f"'..', '{components[-1]}'", f'"..", "{components[-1]}"'}
            if package.ecosystems or len(components) > 1:
                names.add("/".join(components[-2:]))
        if not package.ecosystems and not package.path.startswith("."):
            names |= self._root_names
        return names

    def _is_global_reference(self, path: str, names: Collection[str]) -> bool:
        """Return whether the file `path`, which has one of `names`, makes every package depend on that name."""
        if (
            "/" in path
            or path.endswith(".go")
            or path in WORKSPACE_LIST_FILES
            or not self._runner_spec.match_file(path)
        ):
            return False
        if path not in HARMLESS_ROOT_KEYS:
            return True
        manifest = self._read_manifest(path)
        if manifest is None:
            return True
        text = repr(_remove_keys(manifest, HARMLESS_ROOT_KEYS[path]))
        renamed_crates = CARGO_RENAME_PATTERN.findall(self._tree.read_text(path))
        return any(name in renamed_crates or re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) for name in names)

    def _search_files(self, texts: Iterable[str], *options: str) -> list[str]:
        """Return the files that have any of `texts`, except documents."""
        patterns = os.fsencode("\n".join(filter(None, texts)))
        if not patterns:
            return []
        arguments = ["grep", "-lzF", *options, "-f", "-", self._tree.id]
        output = run_git(self._tree.git_directory, *arguments, stdin=patterns, allowed_exit_codes=(0, 1))
        paths = [match.partition(":")[2] for match in os.fsdecode(output).split("\0")[:-1]]
        return [path for path in paths if not DOCUMENT_PATTERN.fullmatch(path)]

    def _list_owners(self, paths: Iterable[str]) -> set[str]:
        """Return the owner of each of `paths`, except top-level files that are not source code, such as lock files."""
        return {self.get_owner(path).path for path in paths if "/" in path or SOURCE_FILE_PATTERN.fullmatch(path)}

    def _list_symlink_owners(self) -> set[str]:
        def is_outward_symlink(path: str) -> bool:
            entry = self._tree.find_entry(path)
            return bool(entry and entry.mode == SYMLINK_MODE and ".." in self._tree.read_text(path))

        paths = filter(is_outward_symlink, self._paths)
        return self._list_owners(path for path in paths if not DOCUMENT_PATTERN.fullmatch(path))

    def _read_manifest(self, path: str) -> dict[str, Any] | None:
        parse = json.loads if path.endswith(".json") else tomllib.loads
        try:
            manifest = parse(self._tree.read_text(path))
        except ValueError, RecursionError:
            return None
        return manifest if isinstance(manifest, dict) else None

    def _add_manifest_packages(self) -> None:
        for path in self._paths:
            directory, file_name = os.path.split(path)
            if file_name not in HARMLESS_ROOT_KEYS:
                continue
            manifest = self._read_manifest(path)
            names = _list_manifest_names(manifest or {})
            if not directory:
                if manifest and manifest.keys() & {"main", "exports", "package"}:
                    self._root_names |= names
                continue

            package = self.packages.setdefault(directory, Package(directory))
            package.ecosystems.add(file_name)
            package.names |= names
            package.is_global |= manifest is None or bool(_get_value(manifest, "project", "entry-points"))
            if file_name == "Cargo.toml":
                package.crate_name = _get_value(manifest, "package", "name")

    def _add_go_packages(self) -> None:
        for directory, import_path in list_go_import_paths(self._tree, self._paths).items():
            package = self.packages.setdefault(directory, Package(directory))
            package.ecosystems.add("go")
            package.names |= {f'"{import_path}"', f"`{import_path}`"}

    def _add_python_modules(self) -> None:
        """Name each package by the top-level modules that it could install."""
        modules_by_owner: dict[str, set[str]] = defaultdict(set)
        for path in self._paths:
            if path.endswith(".py"):
                owner = self.get_owner(path)
                relative_path = path.removeprefix(f"{owner.path}/") if owner.ecosystems else path
                module_path = relative_path.removeprefix("src/").removeprefix("lib/").removeprefix("python/")
                modules_by_owner[owner.path].add(module_path.partition("/")[0].removesuffix(".py"))
        for owner_path, modules in modules_by_owner.items():
            self.packages[owner_path].names |= modules.difference(NON_IMPORTED_MODULES)


def _is_shared_file(path: str, owner: Package) -> bool:
    """Return whether a change to `path` may affect any package. Go can embed a file of another directory."""
    return not owner.ecosystems or ("go" in owner.ecosystems and not path.endswith(".go"))


def _get_value(manifest: object, *keys: str) -> Any:
    for key in keys:
        manifest = manifest.get(key) if isinstance(manifest, dict) else None
    return manifest


def _list_manifest_names(manifest: dict[str, Any]) -> set[str]:
    """Return the names of the package and of its commands, each also as an identifier."""
    values = [_get_value(manifest, *keys, "name") for keys in ((), ("project",), ("package",), ("lib",))]
    for commands in (_get_value(manifest, "bin"), _get_value(manifest, "project", "scripts")):
        values += list(commands) if isinstance(commands, dict) else []
    return {spelling for name in values if isinstance(name, str) for spelling in (name, name.replace("-", "_"))}


def _remove_keys(value: object, keys: Collection[str]) -> object:
    if not isinstance(value, dict):
        return value
    return {key: _remove_keys(child, keys) for key, child in value.items() if key not in keys}
