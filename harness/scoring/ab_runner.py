"""`ab`: compares candidates with their base, outside a trial."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.errors import InvalidInputError
from harness.git.trees import GitTree
from harness.protocol.repository import Repository
from harness.protocol.sandbox import SandboxSettings
from harness.scoring.ab_output import (
    OUTPUT_FILENAME_PATTERN,
    ROUNDS_FILENAME,
    AbResult,
    prepare_output_directory,
    write_result_files,
    write_sample,
)
from harness.scoring.candidates import read_candidate
from harness.scoring.comparison import BaseScoringError, compare_candidates
from harness.scoring.protection import require_protected_paths_exist
from harness.scoring.settings import HIDDEN_MOUNT_POINT, ScoringSettings
from harness.scoring.stale_outputs import require_no_stale_outputs
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from harness.workspace.environments import DependencyEnvironment, PreparationError
from harness.workspace.factory import WorkspaceBase, WorkspaceFactory

__all__ = ["AbRequest", "AbResult", "run_ab_comparison"]

MAX_CANDIDATES = 100
MAX_LOG_CHARACTERS = 4000
REPOSITORY_NAME = "repository"


@dataclass(frozen=True)
class AbRequest:
    """The arguments of `bakeoff ab`."""

    repository: Repository
    """Its `branch` is the base."""
    candidates: Sequence[str]
    """Patch files, working trees or git refs."""
    scoring: ScoringSettings
    sandbox_settings: SandboxSettings
    hidden_path: Path | None = None
    output_directory: Path | None = None

    def is_excluded_path(self, path: Path) -> bool:
        """Return whether the absolute `path` is hidden data, or an earlier comparison's output file."""
        if self.hidden_path and path.is_relative_to(self.hidden_path.resolve()):
            return True
        if self.output_directory and OUTPUT_FILENAME_PATTERN.fullmatch(path.name):
            return path.parent == self.output_directory.resolve()
        return False


def run_ab_comparison(request: AbRequest, progress: ProgressReporter = NULL_PROGRESS) -> AbResult:
    """Score the candidates against the base, and write the output files.

    Raise `InvalidInputError` if a candidate or an option is invalid, or if the base cannot be scored.
    """
    names = request.candidates
    if len(names) > MAX_CANDIDATES:
        raise InvalidInputError(
            f"{len(names)} candidates exceed the limit of {MAX_CANDIDATES}.",
            "Compare fewer in one call.",
            code="too_many_candidates",
        )
    hidden_path = request.hidden_path
    if hidden_path:
        _require_hidden_path_exists(hidden_path)

    private_directories = [hidden_path] if hidden_path else []
    repositories = {REPOSITORY_NAME: request.repository}
    workspace_factory = WorkspaceFactory(repositories, request.sandbox_settings, private_directories)
    mirror = workspace_factory.get_mirror(REPOSITORY_NAME)
    base_commit = mirror.resolve_commit(request.repository.branch)
    base_tree = mirror.get_tree(base_commit)
    require_protected_paths_exist(request.scoring, base_tree)
    if hidden_path and request.scoring.run:
        _require_hidden_path_uncommitted(hidden_path, Path(request.repository.source), base_tree)
    candidates = [read_candidate(name, mirror, base_commit, is_excluded=request.is_excluded_path) for name in names]

    source = WorkspaceBase(REPOSITORY_NAME, base_commit, base_commit)
    environment = _build_environment(workspace_factory, source)
    if environment and not request.repository.build:
        require_no_stale_outputs(environment, base_tree, candidates)

    output_directory = prepare_output_directory(request.output_directory)
    with (output_directory / ROUNDS_FILENAME).open("w") as rounds_file:
        on_sample = partial(write_sample, rounds_file, names)
        try:
            comparison = compare_candidates(
                workspace_factory,
                source,
                request.scoring,
                candidates,
                hidden_path,
                on_sample=on_sample,
                progress=progress,
            )
        except BaseScoringError as error:
            raise _convert_base_scoring_error(error, base_commit) from None

    result = AbResult(base_commit, names, comparison, output_directory)
    write_result_files(result, base_tree)
    return result


def _require_hidden_path_exists(hidden_path: Path) -> None:
    if not os.path.exists(hidden_path):
        raise InvalidInputError(
            f"The hidden data {hidden_path} does not exist.",
            "Check the path passed to --hidden.",
            code="hidden_data_not_found",
        )


def _require_hidden_path_uncommitted(hidden_path: Path, repository_path: Path, base_tree: GitTree) -> None:
    """Raise `InvalidInputError` if the hidden data is in the base commit, where every candidate could read it."""
    relative_path = os.path.relpath(hidden_path.resolve(), repository_path.resolve())
    if relative_path == os.curdir or base_tree.find_entry(relative_path):
        raise InvalidInputError(
            f"The hidden data {hidden_path} is in the base commit, so --run can read it.",
            "Keep it outside the repository and its history.",
            code="private_path_in_base",
        )


def _build_environment(workspace_factory: WorkspaceFactory, source: WorkspaceBase) -> DependencyEnvironment | None:
    try:
        return workspace_factory.get_or_build_environment(source)
    except PreparationError as error:
        raise InvalidInputError(
            error.cause, "Correct --setup. It runs in the root directory of the base.", code="setup_failed"
        ) from None


def _convert_base_scoring_error(error: BaseScoringError, base_commit: str) -> InvalidInputError:
    return InvalidInputError(
        f"The base cannot be scored. {error.message}\n{error.log[-MAX_LOG_CHARACTERS:]}",
        f"Correct the command or its keys. It can read the files of {base_commit[:12]}, the output of --setup and, "
        f"unless it is --run, {HIDDEN_MOUNT_POINT}. It has no network access.",
        code="base_not_scored",
    )
