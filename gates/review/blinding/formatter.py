"""Run a repository's formatter in a sandbox, with the formatter configuration of the task's base commit."""

import logging
import re
import shlex
from collections.abc import Sequence

from pathspec import GitIgnoreSpec

from gates.review.blinding.file_edits import FileContentsByPath
from harness.errors import InfrastructureError
from harness.git.changes import FileChanges
from harness.git.trees import REGULAR_FILE_MODE, GitFile
from harness.sandbox.base import WORKSPACE_PATH, CommandResult
from harness.storage.tasks import Task
from harness.workspace.factory import WorkspaceFactory
from harness.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

WEB_FILE_EXTENSIONS = "js jsx mjs cjs ts tsx mts cts json css"
EXTENSIONS_BY_FORMATTER = {
    "black|ruff|yapf|autopep8|isort": "py pyi",
    "gofmt|gofumpt|goimports": "go",
    "rustfmt|cargo fmt": "rs",
    "prettier": f"{WEB_FILE_EXTENSIONS} scss less vue html md yaml yml",
    "biome": WEB_FILE_EXTENSIONS,
    "clang-format": "c h cc cpp cxx hh hpp m mm proto",
    "google-java-format": "java",
    "ktlint|ktfmt": "kt kts",
    "rubocop|standardrb": "rb",
    "shfmt": "sh bash",
}
"""Some formatters parse any file as their own language: black would add trailing commas to JSON."""
MAX_FAILURE_LOG_LENGTH = 2000


class RepositoryFormatter:
    """Runs one repository's `format` command, and tracks whether any run has succeeded.

    `file_patterns` are gitignore patterns that select the files to format. If it is empty, a recognized formatter gets
    the files of its language, and any other gets every file.
    """

    def __init__(self, workspace_factory: WorkspaceFactory, repository_name: str, file_patterns: Sequence[str]) -> None:
        repository = workspace_factory.get_repository(repository_name)
        self._workspace_factory = workspace_factory
        self._repository_name = repository_name
        self._path_prefix = f"{repository.package}/" if repository.package else ""
        self._command = repository.format or ""
        self._file_spec = GitIgnoreSpec.from_lines(file_patterns or _infer_file_patterns(self._command))
        self._has_succeeded = False
        self._last_failure: CommandResult | None = None

    def format_files(self, task: Task, contents: FileContentsByPath) -> FileContentsByPath:
        """Return the formatted `contents`, omitting files that are not selected or that fail, as on a syntax error."""
        paths = [path for path in self._file_spec.match_files(contents) if path.startswith(self._path_prefix)]
        if not self._command or not paths:
            return {}

        changes: FileChanges = {path: GitFile(REGULAR_FILE_MODE, contents[path]) for path in paths}
        with self._workspace_factory.open_workspace(task, changes=changes, with_build_outputs=False) as workspace:
            formatted_paths = self._format_with_fallback(workspace, paths)
            changed_files = workspace.read_changes()
            files = {path: changed_files.get(path, workspace.base_tree.read_file(path)) for path in formatted_paths}
        return {path: file.data for path, file in files.items() if file}

    def raise_if_all_runs_failed(self) -> None:
        """Raise `InfrastructureError` if the command ran and never succeeded, since diffs would keep their style."""
        if self._last_failure and not self._has_succeeded:
            log = self._last_failure.format_log(MAX_FAILURE_LOG_LENGTH)
            raise InfrastructureError(
                f"The `format` command of {self._repository_name} failed on every file:\n{log}",
                "Correct or remove it, and run `bakeoff gate 2` again.",
                code="formatter_failed",
            )

    def _format_with_fallback(self, workspace: Workspace, paths: list[str]) -> list[str]:
        """Format `paths` in one run or, if that fails, in one run each. Return the paths that were formatted."""
        if self._run_command(workspace, paths):
            return paths
        if len(paths) == 1:
            return []

        logger.debug("The formatter of %s failed on %d files; retrying each", self._repository_name, len(paths))
        return [path for path in paths if self._run_command(workspace, [path])]

    def _run_command(self, workspace: Workspace, paths: Sequence[str]) -> bool:
        """Format `paths` in place, and return whether the command succeeded."""
        file_arguments = shlex.join(f"{WORKSPACE_PATH}/{path}" for path in paths)
        result = workspace.run_in_package(self._command.replace("{files}", file_arguments))
        if result.ok:
            self._has_succeeded = True
        else:
            self._last_failure = result
        return result.ok


def _infer_file_patterns(command: str) -> list[str]:
    patterns = []
    for formatter_regex, extensions in EXTENSIONS_BY_FORMATTER.items():
        if re.search(rf"\b({formatter_regex})\b", command):
            patterns += [f"*.{extension}" for extension in extensions.split()]
    return patterns or ["*"]
