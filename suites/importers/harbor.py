"""Task proposals from Harbor tasks. Their scripts run only in a fork, to determine which files they change."""

import os
import re
from contextlib import ExitStack
from pathlib import Path

from harness.git.changes import FileChanges, write_files
from harness.git.trees import GitFile, GitTree
from harness.oracles.hidden_files import mount_files
from harness.sandbox.base import WORKSPACE_PATH, CommandResult, Mount
from harness.utils.cache import create_scratch_directory
from harness.workspace.capture import capture_layer_changes
from harness.workspace.factory import WorkspaceBase, WorkspaceFactory
from suites.importers.commit_locator import CommitLocator
from suites.importers.harbor_files import find_task_file, read_task_files
from suites.importers.swe_bench import apply_row_patch, build_row_proposal
from suites.tasks.path_roles import PathClassifier
from suites.tasks.source_rows import SourceRow
from suites.validation.admission import TaskProposal, list_setup_commits

SOLVE_SCRIPT = "solution/solve.sh"
TEST_SCRIPT = "tests/test.sh"


def build_harbor_proposal(locator: CommitLocator, row: SourceRow) -> TaskProposal:
    """Build the proposal for a row of `read_harbor_row`, from its patches or else by running its scripts."""
    _require_supported_task(row)
    repository_name, commit = locator.resolve_row_commit(row, "base_commit")
    workspace_factory = locator.workspace_factory
    environment_commit = list_setup_commits(workspace_factory, repository_name, commit)[0]
    base = WorkspaceBase(repository_name, commit, environment_commit)
    tree = workspace_factory.get_base_tree(base)

    if row.get_text("patch"):
        reference_changes = apply_row_patch(row, "patch", tree)
    else:
        reference_changes = _capture_reference_changes(workspace_factory, base, row)
    if row.get_text("test_patch"):
        test_changes = apply_row_patch(row, "test_patch", tree)
    else:
        test_changes = _capture_test_changes(workspace_factory, base, row)

    classifier = PathClassifier(workspace_factory.get_repository(repository_name))
    source_changes = {path: file for path, file in reference_changes.items() if classifier.get_role(path) != "test"}
    return build_row_proposal(locator, row, source_changes, test_changes)


def _require_supported_task(row: SourceRow) -> None:
    if row.fields["steps"]:
        raise row.build_field_error("steps", "a task in several steps has no single statement and fix")
    if not row.get_text("problem_statement").strip():
        raise row.build_field_error("instruction.md", "it is missing or empty")
    if not row.get_text("base_commit"):
        raise row.build_field_error(
            "metadata.base_commit", "the task names no commit of your repository; add it, or use --base"
        )


def _capture_reference_changes(workspace_factory: WorkspaceFactory, base: WorkspaceBase, row: SourceRow) -> FileChanges:
    changes, result = _run_script(workspace_factory, base, row, SOLVE_SCRIPT)
    if not result.ok or not changes:
        log = " ".join(result.format_log(300).split())
        raise row.build_field_error(SOLVE_SCRIPT, f"it failed or changed no file: {log}")
    return changes


def _capture_test_changes(workspace_factory: WorkspaceFactory, base: WorkspaceBase, row: SourceRow) -> FileChanges:
    """Return the tests that the test script adds to the repository, or else the files beside it, under `tests/`."""
    classifier = PathClassifier(workspace_factory.get_repository(base.repository))
    changes, _ = _run_script(workspace_factory, base, row, TEST_SCRIPT)
    test_changes = classifier.filter_by_role("test", changes)
    if not any(map(classifier.is_runnable_test, test_changes)):
        test_changes = _relocate_test_files(row, f"{classifier.package_prefix}tests/")
    if not any(map(classifier.is_runnable_test, test_changes)):
        raise row.build_field_error("tests", "it has no test file that the repository's `test` command can run")
    return test_changes


def _relocate_test_files(row: SourceRow, prefix: str) -> FileChanges:
    """Return the task's test files under `prefix`, with its working directory replaced by the workspace's path."""
    workdir_pattern = re.compile(rb"(?<=[\"'\s])%s\b" % re.escape(os.fsencode(_get_workdir(row))))
    changes: FileChanges = {}
    for name, file in read_task_files(row, "tests").items():
        if name != "test.sh":
            changes[prefix + name] = GitFile(file.mode, workdir_pattern.sub(WORKSPACE_PATH.encode(), file.data))
    return changes


def _get_workdir(row: SourceRow) -> str:
    workdir = os.path.normpath(row.get_text("workdir").strip('"'))
    return workdir if re.fullmatch(r"(/[\w.-]+)+", workdir) else WORKSPACE_PATH


def _run_script(
    workspace_factory: WorkspaceFactory, base: WorkspaceBase, row: SourceRow, script_path: str
) -> tuple[FileChanges, CommandResult]:
    """Run one of the task's scripts in a fork, and return its changes to the base and its result.

    If the task's working directory is not the workspace, a copy of the base is mounted there.
    """
    if not find_task_file(row.fields["directory"], script_path):
        raise row.build_field_error(script_path, "it is missing, so the task cannot be validated")
    subdirectory = os.path.dirname(script_path)
    workdir = _get_workdir(row)
    tree = workspace_factory.get_base_tree(base)

    with ExitStack() as stack:
        log_directory = stack.enter_context(create_scratch_directory())
        (log_directory / "verifier").mkdir()
        script_files: FileChanges = {**read_task_files(row, subdirectory)}
        script_mount = stack.enter_context(mount_files(script_files, f"/{subdirectory}"))
        mounts = [script_mount, Mount(log_directory, "/logs", writable=True)]

        base_copy = None
        if workdir != WORKSPACE_PATH:
            base_copy = stack.enter_context(create_scratch_directory())
            _write_worktree(tree, base_copy)
            mounts.append(Mount(base_copy, workdir, writable=True))

        workspace = stack.enter_context(workspace_factory.open_workspace(base, mounts=mounts, with_build_outputs=False))
        result = workspace.run(f"bash /{script_path}", cwd=workdir, timeout=workspace.repository.test_timeout)
        if base_copy:
            return capture_layer_changes(base_copy, True, tree, ()).changes, result
        return workspace.read_changes(), result


def _write_worktree(tree: GitTree, directory: Path) -> None:
    """Write the files of `tree`, and a `.git` file that points to the workspace's git directory."""
    write_files(directory, ((path, tree.read_file(path)) for path in tree.iter_file_paths()))
    (directory / ".git").write_text(f"gitdir: {WORKSPACE_PATH}/.git\n")
