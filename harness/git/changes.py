"""Sets of changed files, and their conversion to and from git patches and files on disk."""

import codecs
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from harness.errors import InvalidInputError
from harness.git.commands import GitCommandError, run_git
from harness.git.trees import SYMLINK_MODE, GitFile, GitTree, list_parent_directories, normalize_file_mode
from harness.utils.cache import create_scratch_directory
from harness.utils.hashing import hash_bytes

MAX_PATCH_BYTES = 256 * 1024**2
MAX_PATCH_FILES = 100_000
PERMISSION_BITS = 0o777
DIFF_OPTIONS = ("--no-index", "--binary", "--no-renames", "--no-prefix", "--no-ext-diff", "--abbrev=12")

DIFF_HEADER_PATTERN = re.compile(rb'(?m)^diff --git ("?)[ab](/.*) \1[ab]\2$')
CRLF_FILE_HEADER_PATTERN = re.compile(rb"(?m)^(diff --git |--- ).*\r$")
CRLF_METADATA_LINE_PATTERN = re.compile(
    rb"(?m)^((?:diff --git |--- |\+\+\+ |@@ |index |\\ |(?:new|old|deleted) ).*)\r$"
)
BINARY_SIZE_PATTERN = re.compile(rb"\nGIT binary patch\r?\n(?:literal|delta) (\d{1,30})")
RENAME_OR_COPY_PATTERN = re.compile(rb"(?m)^(rename|copy) from ")

FileChanges = dict[str, GitFile | None]
"""The new content of each path, or None where the file is deleted."""


class PatchError(InvalidInputError):
    """A patch does not apply, or exceeds a size limit. `predicate` completes a sentence whose subject is the patch."""

    code = "patch_does_not_apply"

    def __init__(self, predicate: str, next_step: str, *, code: str | None = None) -> None:
        super().__init__(f"The patch {predicate}", next_step, code=code)
        self.predicate = predicate


def diff_trees(old_tree: GitTree, new_tree: GitTree) -> FileChanges:
    """Return the changes that turn `old_tree` into `new_tree`."""
    return {path: new_tree.read_file(path) for path in new_tree.iter_differing_paths(old_tree)}


def hash_changes(changes: FileChanges) -> dict[str, tuple[int, str] | None]:
    """Return the mode and the content's hash of each file, for use in a key."""
    return {path: (file.mode, hash_bytes(file.data)) if file else None for path, file in changes.items()}


def read_file_from_disk(path: str | Path) -> GitFile | None:
    """Return the regular file or symlink at `path`, or None for anything else. A symlink is not followed."""
    try:
        mode = os.lstat(path).st_mode
    except FileNotFoundError, NotADirectoryError:
        return None

    if stat.S_ISLNK(mode):
        return GitFile(SYMLINK_MODE, os.readlink(os.fsencode(path)))
    if not stat.S_ISREG(mode):
        return None
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    with open(descriptor, "rb") as file:
        return GitFile(normalize_file_mode(mode), file.read())


def create_directories(root: Path, directories: Iterable[str]) -> None:
    """Create `directories`, which must be listed outermost first, under `root`.

    A file or symlink at one of those paths is replaced, so that no symlink can redirect a later write out of `root`.
    """
    for directory in directories:
        path = os.path.join(root, directory)
        try:
            os.mkdir(path)
        except FileExistsError:
            if not stat.S_ISDIR(os.lstat(path).st_mode):
                os.unlink(path)
                os.mkdir(path)


def write_files(root: Path, files: Iterable[tuple[str, GitFile | None]]) -> None:
    """Create each (path, file) under `root` with its parents, skipping None. Raise FileExistsError if one exists."""
    created_directories: set[str] = set()
    for path, file in files:
        if file is None:
            continue

        new_directories = [parent for parent in list_parent_directories(path) if parent not in created_directories]
        create_directories(root, new_directories)
        created_directories.update(new_directories)

        destination = os.path.join(root, path)
        if file.mode == SYMLINK_MODE:
            os.symlink(file.data, destination)
        else:
            descriptor = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, file.mode & PERMISSION_BITS)
            with open(descriptor, "wb") as output_file:
                output_file.write(file.data)


def format_patch(base_tree: GitTree, changes: FileChanges) -> bytes:
    """Return `changes` as a patch against `base_tree`, in the format of `git diff --binary`."""
    if not changes:
        return b""

    with create_scratch_directory() as directory:
        create_directories(directory, ["a", "b"])
        write_files(directory / "a", ((path, base_tree.read_file(path)) for path in changes))
        write_files(directory / "b", changes.items())
        patch = run_git(
            base_tree.git_directory, "diff", *DIFF_OPTIONS, "a", "b", cwd=directory, allowed_exit_codes=(0, 1)
        )

    # For an added or a deleted file, git prints the same directory on both sides of the header.
    return DIFF_HEADER_PATTERN.sub(rb"diff --git \1a\2 \1b\2", patch)


def apply_patch(base_tree: GitTree, patch: bytes) -> FileChanges:
    """Return the changes that `patch` makes to `base_tree`.

    Tolerate a byte order mark, a missing last newline and CRLF line endings. Raise `PatchError` if the patch exceeds
    the size limits or does not apply exactly: it is never applied fuzzily or in reverse.
    """
    patch = patch.removeprefix(codecs.BOM_UTF8)
    if not patch.strip():
        return {}
    if not patch.endswith(b"\n"):
        patch += b"\n"
    _require_within_limits(patch)

    git_errors = []
    for variant in _list_line_ending_variants(patch):
        try:
            return _apply_exact_patch(base_tree, variant)
        except GitCommandError as error:
            git_errors.append(error.stderr)
    run_git(base_tree.git_directory, "rev-parse", "--git-dir")  # raises if the mirror, and not the patch, is broken
    raise PatchError(
        f"does not apply: {git_errors[0]}",
        "Create it with `git diff --binary` against the task's base commit, and save it as UTF-8.",
    )


def _require_within_limits(patch: bytes) -> None:
    """Check the declared sizes of binary files, which may be a thousand times their compressed size in the patch."""
    binary_byte_count = sum(map(int, BINARY_SIZE_PATTERN.findall(patch)))
    file_count = max(patch.count(b"\ndiff --git "), patch.count(b"\n+++ b/"))
    if binary_byte_count > MAX_PATCH_BYTES or file_count > MAX_PATCH_FILES:
        raise PatchError(
            f"is over the limit of {MAX_PATCH_FILES:,} files or {MAX_PATCH_BYTES:,} bytes of binary content.",
            "Remove generated files from it.",
            code="patch_too_large",
        )


def _list_line_ending_variants(patch: bytes) -> list[bytes]:
    """Return the versions of `patch` to try, in order.

    If it was saved with CRLF line endings, a CR in a hunk may come from either the editor or the patched file.
    """
    first_header = patch[: patch.find(b"\n@@ ")]
    if not CRLF_FILE_HEADER_PATTERN.search(first_header):
        return [patch]
    return [patch.replace(b"\r\n", b"\n"), CRLF_METADATA_LINE_PATTERN.sub(rb"\1", patch)]


def _apply_exact_patch(base_tree: GitTree, patch: bytes) -> FileChanges:
    """Check out only the files that `patch` names, run `git apply` on them, and return those that changed."""
    with create_scratch_directory() as work_tree:
        paths = _list_patched_paths(base_tree, patch, work_tree)
        old_files = {path: base_tree.read_file(path) for path in paths}
        write_files(work_tree, old_files.items())
        _run_git_apply(base_tree, patch, work_tree)

        symlink_paths = {path for path in paths if os.path.islink(work_tree / path)}
        changes: FileChanges = {}
        for path in paths:
            is_below_symlink = not symlink_paths.isdisjoint(list_parent_directories(path))
            new_file = None if is_below_symlink else read_file_from_disk(work_tree / path)
            if new_file != old_files[path]:
                changes[path] = new_file
    return changes


def _list_patched_paths(base_tree: GitTree, patch: bytes, work_tree: Path) -> list[str]:
    """Return the sorted paths that `patch` reads or writes."""
    numstat = _run_git_apply(base_tree, patch, work_tree, "--numstat", "-z")
    if RENAME_OR_COPY_PATTERN.search(patch):  # --numstat lists only the destination, so also list the reverse patch
        numstat += _run_git_apply(base_tree, patch, work_tree, "--numstat", "-z", "--reverse")

    paths = set()
    for line in filter(None, numstat.split(b"\0")):
        _added_count, _removed_count, path = line.split(b"\t", 2)
        paths.add(os.fsdecode(path))
    return sorted(paths)


def _run_git_apply(base_tree: GitTree, patch: bytes, work_tree: Path, *options: str) -> bytes:
    env = {"GIT_WORK_TREE": str(work_tree), "GIT_ALLOC_LIMIT": str(2 * MAX_PATCH_BYTES)}
    return run_git(
        base_tree.git_directory, "apply", "--whitespace=nowarn", *options, stdin=patch, env=env, cwd=work_tree
    )
