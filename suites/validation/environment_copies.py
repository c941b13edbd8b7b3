"""Detection of a reference patch that the task's environment already contains.

That happens when a dependency pulls in a release of the repository that is newer than the base.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from harness.workspace.environments import DependencyEnvironment
from suites.tasks.edits import FileLineEdit
from suites.tasks.rejections import RejectionReason, TaskRejectedError, format_step_log

MIN_DISTINCTIVE_LINE_LENGTH = 20
MIN_LINES_TO_MATCH_ANY_DIRECTORY = 3
"""With fewer distinctive lines, a file matches only if its parent directory has the same name too."""
MIN_MATCHING_FRACTION = 0.8


def require_patch_not_in_environment(environment: DependencyEnvironment, source_edits: Sequence[FileLineEdit]) -> None:
    """Raise `TaskRejectedError` if `environment` has a copy of an edited file with most of the edit's added lines."""
    for edit in source_edits:
        copy_path = _find_patched_copy(environment, edit)
        if copy_path:
            explanation = (
                f"/{copy_path.relative_to(environment.directory)} already holds the lines of this fix. "
                "Make `setup` install the repository itself from the workspace, as `pip install -e .` does."
            )
            log = format_step_log("searching what `setup` installed for the reference patch", explanation)
            raise TaskRejectedError(RejectionReason.FIX_IN_ENVIRONMENT, log)


def _find_patched_copy(environment: DependencyEnvironment, edit: FileLineEdit) -> Path | None:
    distinctive_lines = {line for line in edit.added_lines if len(line) >= MIN_DISTINCTIVE_LINE_LENGTH}
    if not distinctive_lines:
        return None

    file_name = os.path.basename(edit.path)
    for directory in _index_directories_by_file_name(environment).get(file_name, []):
        path = Path(directory, file_name)
        has_same_parent_name = edit.path.endswith(f"{path.parent.name}/{file_name}")
        if len(distinctive_lines) < MIN_LINES_TO_MATCH_ANY_DIRECTORY and not has_same_parent_name:
            continue
        if path.is_symlink() or not path.is_file():
            continue

        file_lines = FileLineEdit.from_contents(file_name, None, path.read_bytes()).added_lines
        matching_lines = distinctive_lines.intersection(file_lines)
        if len(matching_lines) >= MIN_MATCHING_FRACTION * len(distinctive_lines):
            return path
    return None


@lru_cache(maxsize=8)
def _index_directories_by_file_name(environment: DependencyEnvironment) -> dict[str, list[str]]:
    directories_by_name = defaultdict(list)
    for directory, _, file_names in os.walk(environment.directory):
        for file_name in file_names:
            directories_by_name[file_name].append(directory)
    return dict(directories_by_name)
