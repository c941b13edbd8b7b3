"""Reads a candidate from a patch file, a working tree or a git ref."""

import os
from collections.abc import Callable
from pathlib import Path

from harness.errors import InvalidInputError
from harness.git.changes import MAX_PATCH_BYTES, FileChanges, apply_patch, diff_trees, read_file_from_disk
from harness.git.commands import GitCommandError, run_git_as_user
from harness.git.mirror import RepositoryMirror
from harness.git.trees import GitTree, list_parent_directories
from harness.utils.filesystem import read_bytes_with_limit
from harness.workspace.capture import MAX_CAPTURE_BYTES, IgnoredPathMatcher


def read_candidate(
    name: str,
    mirror: RepositoryMirror,
    base_commit: str,
    working_directory: Path = Path(),
    is_excluded: Callable[[Path], bool] = lambda path: False,
) -> FileChanges:
    """Return the changes that the candidate `name` makes to `base_commit`, or raise `InvalidInputError`.

    `name` is tried as a patch file, then as the root of a working tree, then as a ref. A path is relative to
    `working_directory`. An untracked file in a working tree is omitted if `is_excluded` is true for its absolute path.
    """
    path = working_directory / os.path.expanduser(name)
    base_tree = mirror.get_tree(base_commit)
    if os.path.exists(path) and not path.is_dir():
        return _read_patch_file(name, path, base_commit, base_tree)
    if name and os.path.exists(path / ".git"):
        root = path.resolve()
        return _read_working_tree(root, base_tree, _list_modified_paths(root, base_commit, base_tree, is_excluded))

    commit = mirror.find_commit(name)
    if not commit:
        raise InvalidInputError(
            f"{name!r} is not a patch file, the root of a working tree, or a git ref of the repository.",
            "Check the name. For uncommitted changes, specify the repository's own directory.",
            code="candidate_not_found",
        )
    return diff_trees(base_tree, mirror.get_tree(commit))


def _read_patch_file(name: str, path: Path, base_commit: str, base_tree: GitTree) -> FileChanges:
    patch = read_bytes_with_limit(path, MAX_PATCH_BYTES, "patch")
    try:
        return apply_patch(base_tree, patch)
    except InvalidInputError as error:
        raise InvalidInputError(
            f"{name}: {error.cause}",
            f"Create it with `git diff --binary {base_commit[:12]}`, and save it as UTF-8.",
            code=error.code,
        ) from None


def _list_modified_paths(
    root: Path, base_commit: str, base_tree: GitTree, is_excluded: Callable[[Path], bool]
) -> list[str]:
    """Return the sorted paths in a working tree that may differ from the base, including untracked files."""
    # Only plumbing commands are used, because `git diff` and `git status` may write the user's index.
    try:
        tracked_output = run_git_as_user("diff-index", "--name-only", "--no-renames", "-z", base_commit, "--", cwd=root)
        untracked_output = run_git_as_user("ls-files", "--others", "--exclude-standard", "-z", cwd=root)
    except GitCommandError as error:
        raise InvalidInputError(
            f"Cannot compare {root} with the base: {error.stderr}",
            f"Specify a clone that contains the commit {base_commit[:12]}.",
            code="working_tree_unreadable",
        ) from None

    is_ignored = IgnoredPathMatcher(base_tree)
    paths = _split_paths(tracked_output)
    paths += [path for path in _split_paths(untracked_output) if not (is_ignored(path) or is_excluded(root / path))]
    return sorted(paths)


def _split_paths(output: bytes) -> list[str]:
    return [os.fsdecode(path) for path in output.split(b"\0") if path]


def _read_working_tree(root: Path, base_tree: GitTree, paths: list[str]) -> FileChanges:
    """Return those of `paths` whose content differs from the base's. A path below a symlink counts as deleted."""
    changes: FileChanges = {}
    total_bytes = 0
    for path in paths:
        absolute_path = root / path
        if os.path.exists(absolute_path / ".git"):
            raise InvalidInputError(
                f"The nested repository {path} has changes.",
                "Commit them, and specify that commit.",
                code="nested_repository_changed",
            )

        if os.path.lexists(absolute_path):
            total_bytes += os.lstat(absolute_path).st_size
        if total_bytes > MAX_CAPTURE_BYTES:
            raise InvalidInputError(
                f"The changes in {root} exceed {MAX_CAPTURE_BYTES:,} bytes at {path}.",
                "Add that path to .gitignore.",
                code="candidate_too_large",
            )

        is_below_symlink = any(os.path.islink(root / directory) for directory in list_parent_directories(path))
        file = None if is_below_symlink else read_file_from_disk(absolute_path)
        if file != base_tree.read_file(path):
            changes[path] = file
    return changes
