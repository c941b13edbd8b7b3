"""The paths through which a candidate could change how it is scored. They are restored in its tree."""

import os
import re
from collections.abc import Iterator
from itertools import product

from harness.errors import InvalidInputError
from harness.git.changes import FileChanges
from harness.git.trees import SYMLINK_MODE, GitTree
from harness.sandbox.base import WORKSPACE_PATH
from harness.scoring.settings import ScoringSettings
from harness.utils.path_patterns import compile_path_patterns
from harness.workspace.environments import extract_command_paths
from harness.workspace.factory import WorkspaceFactory, WorkspaceSource
from harness.workspace.protected_paths import PathProtection

AUTOLOADED_FILE_PATTERNS = ("sitecustomize*", "usercustomize*", "*.pyc")
IMPLIED_FILES_BY_PROGRAM = {
    "make": ("Makefile", "GNUmakefile", "makefile"),
    "just": ("justfile",),
    "npm": ("package.json",),
    "pnpm": ("package.json",),
    "yarn": ("package.json",),
}
WORD_SEPARATOR_PATTERN = re.compile(r"""[\s;&|()<>="'`]+""")
PYTHON_MODULE_PATTERN = re.compile(r"\s-m\s+([\w.]+)")
WORKING_DIRECTORY_PATTERN = re.compile(r"""(?:\bcd|\s-C)\s+["']?([^\s;&|"']+)""")
PATH_AFFIX_PATTERN = re.compile(r"^\$\{?PWD\}?/|::.*")
"""A leading `$PWD/`, or a trailing test selector such as `::test_speed`."""
GITIGNORE_METACHARACTER_PATTERN = re.compile(r"([*?[\\ ])")


def find_command_files(command: str, package: str, base_tree: GitTree) -> list[str]:
    """Return the sorted files of `base_tree` that `command`, run in the directory `package`, names or implies.

    Directories are excluded: in `bench.py src/`, the directory holds the code that is meant to change.
    """
    relative_directories = ["", *WORKING_DIRECTORY_PATTERN.findall(command)]
    files: set[str] = set()
    for directory, word in product(relative_directories, _list_path_candidates(command)):
        absolute_path = os.path.join(WORKSPACE_PATH, package, directory, word)
        files.update(_iter_file_and_link_target(os.path.relpath(absolute_path, WORKSPACE_PATH), base_tree))
    return sorted(files)


def _list_path_candidates(command: str) -> list[str]:
    """Return the words of `command`, the files that its programs imply, and the files of its `-m` modules."""
    words = WORD_SEPARATOR_PATTERN.split(command) + extract_command_paths(command, "")
    candidates = list(words)
    for word in words:
        candidates += IMPLIED_FILES_BY_PROGRAM.get(os.path.basename(word), ())
    for module in PYTHON_MODULE_PATTERN.findall(command):
        module_path = module.replace(".", "/")
        candidates += [f"{module_path}.py", f"{module_path}/__main__.py"]
    return [PATH_AFFIX_PATTERN.sub("", candidate) for candidate in candidates]


def _iter_file_and_link_target(path: str, base_tree: GitTree) -> Iterator[str]:
    if not base_tree.has_file(path):
        return
    yield path
    entry = base_tree.find_entry(path)
    if entry and entry.mode == SYMLINK_MODE:
        yield os.path.normpath(os.path.join(os.path.dirname(path), base_tree.read_text(path)))


def require_protected_paths_exist(scoring: ScoringSettings, base_tree: GitTree) -> None:
    """Raise `InvalidInputError` if a `protect` pattern matches nothing: a mistyped one would fail silently."""
    for pattern in scoring.protect:
        positive_pattern = pattern.removeprefix("!")
        if base_tree.find_entry(positive_pattern.strip("/")):
            continue
        path_spec = compile_path_patterns([positive_pattern])
        if not any(map(path_spec.match_file, base_tree.iter_file_paths())):
            raise InvalidInputError(
                f"The protected path {pattern!r} matches no file of the base commit.",
                "Write it relative to the repository's root, and commit the file.",
                code="protected_path_not_found",
            )


class ScorerProtection(PathProtection):
    """Protects the files that the commands name, the `protect` patterns, and the modules that the scorer imports.

    Like a test runner, a scorer would import a new `time.py` in its directory instead of the installed module.
    """

    def __init__(self, workspace_factory: WorkspaceFactory, source: WorkspaceSource, scoring: ScoringSettings) -> None:
        repository = workspace_factory.get_repository(source.repository)
        environment = workspace_factory.get_or_build_environment(source)
        environment_directory = environment.env_layer if environment else None
        super().__init__(repository, workspace_factory.get_base_tree(source), environment_directory)

        command_files = [
            path for command in scoring.commands for path in find_command_files(command, repository.package, self.base)
        ]
        literal_patterns = ["/" + GITIGNORE_METACHARACTER_PATTERN.sub(r"\\\1", path) for path in command_files]
        self.patterns = compile_path_patterns([*AUTOLOADED_FILE_PATTERNS, *literal_patterns, *scoring.protect])
        self.import_roots |= {os.path.join(os.path.dirname(path), "") for path in command_files}

    def restore_protected_paths(self, changes: FileChanges) -> tuple[FileChanges, tuple[str, ...]]:
        """Return the changes to unprotected paths, and the protected paths whose changes were dropped."""
        return self.partition_changes(changes, {})
