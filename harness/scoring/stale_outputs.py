"""Detects outputs of `setup`, which runs only on the base, that would be scored instead of a candidate."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from harness.errors import InvalidInputError
from harness.git.changes import FileChanges, read_file_from_disk
from harness.git.trees import GitTree
from harness.workspace.environments import DependencyEnvironment

COMPILED_SOURCE_SUFFIXES = (
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".h",
    ".hpp",
    ".pyx",
    ".rs",
    ".go",
    ".java",
    ".kt",
    ".ts",
    ".zig",
)
BUILD_OUTPUT_SUFFIXES = (".so", ".o", ".a", ".class", ".jar", ".js", ".node", ".wasm")
DEPENDENCY_DIRECTORIES = {"node_modules", ".venv", "venv", "vendor", ".yarn"}
INTERMEDIATE_DIRECTORIES = {"__pycache__", "build"}
MIN_COPY_MATCH_BYTES = 20
"""A shorter file, such as an empty `__init__.py`, can equal one of the base's by coincidence."""
ELF_MAGIC = b"\x7fELF"


def require_no_stale_outputs(
    environment: DependencyEnvironment, base_tree: GitTree, candidates: Sequence[FileChanges]
) -> None:
    """Raise `InvalidInputError` if `setup` copied or compiled a file that one of `candidates` changes.

    The check applies only without a `build` command, which would regenerate these outputs for each side.
    """
    changed_paths = sorted(set().union(*candidates))
    _require_no_copied_sources(environment, base_tree, changed_paths)
    _require_no_compiled_outputs(environment, changed_paths)


def _require_no_copied_sources(
    environment: DependencyEnvironment, base_tree: GitTree, changed_paths: Sequence[str]
) -> None:
    paths_by_filename: dict[str, list[str]] = {}
    for path in changed_paths:
        paths_by_filename.setdefault(os.path.basename(path), []).append(path)

    for entry in _iter_files(environment.directory, INTERMEDIATE_DIRECTORIES):
        file = read_file_from_disk(entry.path) if entry.name in paths_by_filename else None
        if not file or len(file.data) < MIN_COPY_MATCH_BYTES:
            continue
        for path in paths_by_filename[entry.name]:
            if base_tree.read_bytes(path) == file.data:
                sandbox_path = entry.path.removeprefix(str(environment.directory))
                raise InvalidInputError(
                    f"--setup copied the base's {path} to {sandbox_path}, so a candidate's change to it might not be "
                    "scored.",
                    "Install the repository in editable mode, as `pip install -e .` does, or install it with --build.",
                    code="setup_copied_source",
                )


def _require_no_compiled_outputs(environment: DependencyEnvironment, changed_paths: Sequence[str]) -> None:
    source_paths = [path for path in changed_paths if path.endswith(COMPILED_SOURCE_SUFFIXES)]
    if not source_paths:
        return
    for entry in _iter_files(environment.workspace_layer, DEPENDENCY_DIRECTORIES):
        if entry.name.endswith(BUILD_OUTPUT_SUFFIXES) or _is_elf_file(entry):
            raise InvalidInputError(
                f"--setup built {entry.name} from the base, so a candidate's {source_paths[0]} would not be compiled.",
                "Pass the compile command as --build, which runs for each side.",
                code="setup_compiled_source",
            )


def _iter_files(directory: Path | str, excluded_directory_names: Collection[str]) -> Iterator[os.DirEntry[str]]:
    for entry in os.scandir(directory):
        if not entry.is_dir(follow_symlinks=False):
            yield entry
        elif entry.name not in excluded_directory_names:
            yield from _iter_files(entry.path, excluded_directory_names)


def _is_elf_file(entry: os.DirEntry[str]) -> bool:
    if not entry.is_file(follow_symlinks=False):
        return False
    with open(entry.path, "rb") as file:
        return file.read(len(ELF_MAGIC)) == ELF_MAGIC
