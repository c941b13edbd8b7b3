"""Loading of a draft: a task file's repository, base commit, hidden files and reference."""

import os
from datetime import UTC, datetime
from pathlib import Path

from harness.errors import InvalidInputError
from harness.git.changes import FileChanges
from harness.git.mirror import RepositoryMirror
from harness.oracles.hidden_files import SizeLimitError, read_directory_files
from harness.protocol.model import Protocol
from harness.scoring.candidates import read_candidate
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.hashing import hash_bytes, hash_values
from harness.workspace.factory import WorkspaceFactory
from suites.custom_tasks.draft import TaskDraft
from suites.custom_tasks.task_file import TaskFile
from suites.validation.admission import compute_task_id, list_setup_commits

PLACEHOLDER_BLOB_ID = hash_bytes(b"")
EXCLUDED_FILE_NAMES = (".git", "__pycache__", ".DS_Store")


def load_task_draft(trial: Trial, task_file: TaskFile, task_directory: Path) -> TaskDraft:
    """Return the draft that `task_file` defines. A relative `reference` is resolved against `task_directory`.

    Raise `InvalidInputError` if the file names something that does not exist, or if an agent could read its hidden
    files or its reference.
    """
    workspace_factory = WorkspaceFactory.from_trial(trial)
    repository_name = _resolve_repository_name(trial.protocol, task_file.repository)
    task = _build_task(workspace_factory, repository_name, task_file)

    private_paths = []
    hidden_files: FileChanges = {}
    if task_file.hidden:
        hidden_files = _read_files(task_file.hidden, "hidden")
        private_paths.append(task_file.hidden)
    reference_changes: FileChanges = {}
    if task_file.reference:
        reference_changes = _read_reference(workspace_factory, task, task_file.reference, task_directory)
        private_paths.append(task_directory / os.path.expanduser(task_file.reference))

    draft = TaskDraft(workspace_factory, task, hidden_files, reference_changes)
    for path in private_paths:
        if os.path.exists(path):  # A reference can be a git ref.
            _require_not_in_base(draft, path.resolve())
            _require_not_mounted(trial.protocol, path.resolve())
    return draft


def _resolve_repository_name(protocol: Protocol, requested_name: str | None) -> str:
    names = list(protocol.repositories)
    next_step = f"Set `repository` in the task file to one of: {', '.join(names)}."
    if not requested_name:
        if len(names) != 1:
            raise InvalidInputError("The protocol has several repositories.", next_step, code="ambiguous_repository")
        return names[0]

    if requested_name not in names:
        cause = f"The protocol has no repository {requested_name!r}."
        raise InvalidInputError(cause, next_step, code="repository_not_found")
    return requested_name


def _resolve_base_commit(mirror: RepositoryMirror, branch: str, revision: str | None) -> str:
    """Return the commit id of `revision` or, by default, of `branch`. It must be on the branch's mainline."""
    base_commit = mirror.resolve_commit(revision or branch)
    if base_commit not in mirror.list_first_parent_commits(mirror.resolve_commit(branch)):
        raise InvalidInputError(
            f"The base {base_commit[:12]} is not on the mainline of {branch}, so it cannot be assigned to a split.",
            "Name a `base` that `git log --first-parent` lists.",
            code="base_not_on_mainline",
        )
    return base_commit


def _build_task(workspace_factory: WorkspaceFactory, repository_name: str, task_file: TaskFile) -> Task:
    """Return the task's record, with placeholders for its blobs."""
    mirror = workspace_factory.get_mirror(repository_name)
    branch = workspace_factory.get_repository(repository_name).branch
    base_commit = _resolve_base_commit(mirror, branch, task_file.base)
    return Task(
        id=compute_task_id(repository_name, hash_values(base_commit, task_file.statement)),
        repository=repository_name,
        commit="",
        base_commit=base_commit,
        date=datetime.fromtimestamp(mirror.get_commit_timestamp(base_commit), UTC),
        depth=len(mirror.list_first_parent_commits(base_commit)),
        oracle_kind="metric" if task_file.metric else "answer",
        environment_commit=list_setup_commits(workspace_factory, repository_name, base_commit)[0],
        origin="added",
        statement_by="person",
        statement=PLACEHOLDER_BLOB_ID,
        oracle=PLACEHOLDER_BLOB_ID,
        oracle_patch=PLACEHOLDER_BLOB_ID,
        solution=PLACEHOLDER_BLOB_ID,
    )


def _read_files(path: Path, key: str) -> FileChanges:
    """Return a directory's files by relative path, or a single file by name. `key` names the setting in errors."""
    if not path.exists():
        raise InvalidInputError(
            f"`{key}` names {path}, which does not exist.",
            "Paths are relative to the task file.",
            code="file_not_found",
        )
    try:
        files = read_directory_files(path.resolve(), excluded_names=EXCLUDED_FILE_NAMES)
    except SizeLimitError as error:
        raise InvalidInputError(
            f"`{key}` holds {error}.", "Remove the files that the task does not need.", code="size_limit_exceeded"
        ) from None
    return {path.name if relative_path == "." else relative_path: file for relative_path, file in files.items()}


def _read_reference(
    workspace_factory: WorkspaceFactory, task: Task, reference: str, task_directory: Path
) -> FileChanges:
    """Return the changes to the base that `reference` names: a directory of files, a patch, a git ref or a clone."""
    path = task_directory / os.path.expanduser(reference)
    if not os.path.isdir(path) or os.path.exists(path / ".git"):
        mirror = workspace_factory.get_mirror(task.repository)
        return read_candidate(reference, mirror, task.base_commit, task_directory)

    base_tree = workspace_factory.get_base_tree(task)
    files = _read_files(path, "reference")
    return {file_path: file for file_path, file in files.items() if file != base_tree.read_file(file_path)}


def _require_not_in_base(draft: TaskDraft, private_path: Path) -> None:
    source_path = Path(draft.workspace_factory.get_repository(draft.task.repository).source).resolve()
    if not private_path.is_relative_to(source_path):
        return
    if draft.base_tree.find_entry(str(private_path.relative_to(source_path))):
        raise InvalidInputError(
            f"{private_path} is in the base commit, so agents would see it.",
            "Keep it outside the repository.",
            code="private_path_in_base",
        )


def _require_not_mounted(protocol: Protocol, private_path: Path) -> None:
    for agent_name, agent in protocol.agents.items():
        if agent.simulated:
            continue
        for host_path in [*agent.mounts, *agent.files.values()]:
            mount_path = host_path.resolve()
            if private_path.is_relative_to(mount_path) or mount_path.is_relative_to(private_path):
                raise InvalidInputError(
                    f"The agent {agent_name} would see {private_path}, since it is given {mount_path}.",
                    f"Move it, or change the `mounts` or `files` of {agent_name}.",
                    code="private_path_mounted",
                )
