"""The Python projects that a package is installed with: itself, its uv workspace and its path dependencies."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from harness.git.trees import list_parent_directories
from suites.scaffold.declarations.documents import get_list, get_mapping, get_string, list_strings, parse_toml
from suites.scaffold.declarations.shell import join_directory
from suites.scaffold.package_tree import PackageTree

COMPILING_BACKENDS = ("maturin", "mesonpy", "scikit_build_core", "py_build_cmake", "sipbuild")
EXTENSION_PATTERN = re.compile(r"ext[-_]modules|rust_extensions|cffi_modules|cmake_\w+\s*=|setuptools[-_]rust")
"""Matches the declaration of an extension module in setup.py or pyproject.toml."""
BUILD_HOOK_PATTERN = re.compile(r"\bbuild_py\b|cmdclass\]|(?:build|wheel)\.hooks\.(?!(?:vcs|version)\b)")
"""Matches a customization of the build, in setup.py or pyproject.toml, that may generate files."""
NATIVE_SOURCE_PATTERNS = ("*.pyx", "*.c", "*.cc", "*.cpp", "*.rs")
DYNAMIC_REQUIREMENTS_BY_BACKEND = {
    "setuptools": ("setuptools", "wheel"),
    "hatchling": ("editables",),
    "pdm": ("editables",),
    "mesonpy": ("ninja",),
    "scikit_build_core": ("cmake", "ninja"),
    "py_build_cmake": ("cmake", "ninja"),
}
"""What a back end requests only when it runs, and so is missing from a build without isolation."""
SETUP_SCRIPT_IMPORT_PATTERN = re.compile(r"(?:import|from) (numpy|pybind11|cffi|setuptools_rust)\b")
REQUIREMENT_NAME_PATTERN = re.compile(r"[A-Za-z0-9][\w.-]*")


@dataclass(frozen=True)
class PythonProject:
    """The project in the directory `tree.package`. A malformed manifest is treated as absent."""

    tree: PackageTree

    @property
    def directory(self) -> str:
        """Relative to the repository's root."""
        return self.tree.package

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The content of pyproject.toml."""
        return parse_toml(self.read_text("pyproject.toml"))

    @property
    def name(self) -> str:
        """The normalized name of its distribution, or "" if pyproject.toml has none."""
        table = get_mapping(self.manifest, "project") or get_mapping(self.manifest, "tool", "poetry")
        return get_requirement_name(get_string(table.get("name")))

    @property
    def is_installable(self) -> bool:
        """Whether `pip install -e` applies to it."""
        return "project" in self.manifest or self.has_build_system

    @property
    def has_build_system(self) -> bool:
        """Whether it says how it is built."""
        return "build-system" in self.manifest or self._has_file("setup.py")

    @property
    def has_extension_modules(self) -> bool:
        """Whether installing it compiles source."""
        if self._backend in COMPILING_BACKENDS or EXTENSION_PATTERN.search(self._build_configuration):
            return True
        # A build script declares its extensions in code, in a file with any name.
        return self._has_build_script and self.tree.has_matching_path([*NATIVE_SOURCE_PATTERNS, "!/test*/**"])

    @property
    def has_build_hooks(self) -> bool:
        """Whether installing it runs code of its own, which may generate files."""
        return self.is_installable and (
            self._has_build_script or bool(BUILD_HOOK_PATTERN.search(self._build_configuration))
        )

    def read_text(self, file_name: str) -> str:
        """Return a file of the project's own directory, or ""."""
        return self.tree.tree.read_text(join_directory(self.directory, file_name))

    def list_build_requirements(self) -> list[str]:
        """Return what must be installed for an editable build without isolation."""
        requirements = list_strings(get_mapping(self.manifest, "build-system").get("requires"))
        # This one pins a release that would replace the one that the tests need.
        requirements = [re.sub(r"^oldest-supported-numpy.*", "numpy", text) for text in requirements]
        # A commit gets the latest releases of its date, so a lower bound would only tie the recipe to that commit.
        requirements = [re.sub(r"\s*>=?\s*[\w.]+$", "", text) for text in requirements]
        added_names = list(DYNAMIC_REQUIREMENTS_BY_BACKEND.get(self._backend, ()))
        if self.tree.has_matching_path(["*.pyx"]):
            added_names.append("cython")
        if "build-system" not in self.manifest:
            added_names += SETUP_SCRIPT_IMPORT_PATTERN.findall(self.read_text("setup.py"))
        declared_names = set(map(get_requirement_name, requirements))
        return [*requirements, *(name for name in added_names if name not in declared_names)]

    def find_cargo_manifest(self) -> str | None:
        """Return the path, from the repository's root, of the outermost Cargo.toml, if the build uses Rust."""
        if not re.search(r"maturin|setuptools[-_]rust", self._build_configuration):
            return None
        paths = [path for path in self.tree.file_paths if os.path.basename(path) == "Cargo.toml"]
        configured_path = get_string(get_mapping(self.manifest, "tool", "maturin").get("manifest-path"))
        path = configured_path or min(paths, key=lambda path: path.count("/"), default="")
        return join_directory(self.directory, path) if path else None

    def list_workspace_members(self) -> list[PythonProject]:
        """Return the other members of the uv workspace whose root this is."""
        workspace = get_mapping(self.manifest, "tool", "uv", "workspace")

        def is_listed(directory: PurePosixPath, key: str) -> bool:
            return any(directory.full_match(os.path.normpath(glob)) for glob in list_strings(workspace.get(key)))

        if not workspace:
            return []
        directories = [PurePosixPath(path).parent for path in self.tree.file_paths if path.endswith("/pyproject.toml")]
        return [
            self.open_project(str(directory))
            for directory in directories
            if is_listed(directory, "members") and not is_listed(directory, "exclude")
        ]

    def iter_path_dependencies(self) -> Iterator[PythonProject]:
        """Yield the projects of the same repository that uv or Poetry installs from a path."""
        poetry = get_mapping(self.manifest, "tool", "poetry")
        tables = [get_mapping(self.manifest, "tool", "uv", "sources")]
        for group in [poetry, *get_mapping(poetry, "group").values()]:
            tables.append(get_mapping(group, "dependencies"))
        for source in (source for table in tables for value in table.values() for source in get_list(value)):
            path = get_string(get_mapping(source).get("path"))
            if path and self.open_project(path).is_installable:
                yield self.open_project(path)

    def open_project(self, relative_path: str) -> PythonProject:
        """Return the project in another directory."""
        return PythonProject(PackageTree(self.tree.tree, join_directory(self.directory, relative_path)))

    @property
    def _backend(self) -> str:
        """The top-level module of the build back end. One inside the project usually wraps setuptools."""
        build_system = get_mapping(self.manifest, "build-system")
        name = get_string(build_system.get("build-backend")).partition(".")[0]
        return name if name and "backend-path" not in build_system else "setuptools"

    @property
    def _build_configuration(self) -> str:
        return f"{self.read_text('setup.py')}\n{self.read_text('pyproject.toml')}"

    @property
    def _has_build_script(self) -> bool:
        return (
            "backend-path" in get_mapping(self.manifest, "build-system")
            or "build" in get_mapping(self.manifest, "tool", "poetry")
            or any(map(self._has_file, ("hatch_build.py", "pdm_build.py")))
        )

    def _has_file(self, file_name: str) -> bool:
        return self.tree.tree.has_file(join_directory(self.directory, file_name))


@dataclass(frozen=True)
class LocalProjects:
    """The projects that must be installed from the working tree, so that the tests see a change to any of them."""

    main: PythonProject
    workspace_root: PythonProject | None
    """The root of the uv workspace that `main` is, or is a member of."""
    workspace_members: tuple[PythonProject, ...]
    """The workspace's projects other than `main`, including its root."""
    path_dependencies: tuple[PythonProject, ...]
    """Direct and indirect. An installer copies these unless it is told otherwise."""

    @property
    def all_projects(self) -> list[PythonProject]:
        """`main` first."""
        return [self.main, *self.workspace_members, *self.path_dependencies]

    def get_relative_path(self, path: str) -> str:
        """Convert `path` from the repository's root to one from `main`, in a form that pip reads as a path."""
        relative_path = os.path.relpath(path or ".", self.main.directory or ".")
        return relative_path if relative_path.startswith(".") else f"./{relative_path}"


def find_local_projects(tree: PackageTree) -> LocalProjects:
    """Return the project of `tree`, with its siblings."""
    main = PythonProject(tree)
    workspace_root = None
    members: list[PythonProject] = []
    for directory in dict.fromkeys([tree.package, *reversed(list_parent_directories(tree.package)), ""]):
        root = main if directory == tree.package else PythonProject(PackageTree(tree.tree, directory))
        projects = [root, *root.list_workspace_members()]
        if len(projects) > 1 and any(project.directory == main.directory for project in projects):
            workspace_root = root
            members = [project for project in projects if project.directory != main.directory]
            break

    projects = [main, *members]
    for project in projects:  # The list grows as dependencies are found.
        for dependency in project.iter_path_dependencies():
            if all(dependency.directory != other.directory for other in projects):
                projects.append(dependency)
    return LocalProjects(main, workspace_root, tuple(members), tuple(projects[1 + len(members) :]))


def get_requirement_name(requirement: str) -> str:
    """Return the normalized name of the distribution in `requirement`, or "" if it starts with none."""
    match = REQUIREMENT_NAME_PATTERN.match(requirement)
    return re.sub(r"[-_.]+", "-", match[0]).lower() if match else ""
