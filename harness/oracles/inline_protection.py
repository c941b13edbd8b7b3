"""Protection of the tests inside source files, whose other code belongs to the solution.

Such a file can be in both of a task's patches. The oracle's version has the base's code and the hidden tests. The
solution's version has its own code and the base's tests. `combine_changes` joins the two.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import override

from harness.git.changes import FileChanges
from harness.git.commands import GitObjectReader
from harness.git.trees import NON_FILE_MODES, SYMLINK_MODE, GitFile, GitTree, join_tree_path, list_parent_directories
from harness.languages.inline_tests import (
    can_have_inline_tests,
    extract_inline_tests,
    get_equivalent_module_path,
    have_same_inline_tests,
    is_test_file,
    list_code_lines,
    list_test_module_paths,
    replace_inline_tests,
)
from harness.workspace.protected_paths import PathProtection


def separate_inline_tests(base_tree: GitTree, changes: FileChanges) -> tuple[FileChanges, FileChanges]:
    """Divide `changes` to unprotected paths into those of the inline tests and the test modules, and the others.

    The tests of a new source file are in neither, since another solution need not have that module.
    """
    test_changes: FileChanges = {}
    for path, file in changes.items():
        if not can_have_inline_tests(path):
            continue
        if is_test_module(base_tree, path, changes if file else {}):
            test_changes[path] = file
        elif base_file := _as_source_file(base_tree.read_file(path)):
            new_file = _as_source_file(changes[_find_new_path(path, changes)])
            new_source = new_file.data if new_file else b""
            if not have_same_inline_tests(base_file.data, new_source):
                test_source = replace_inline_tests(base_file.data, new_source, add_imports=True)
                test_changes[path] = base_file._replace(data=test_source)
    return test_changes, _restore_inline_tests(base_tree, changes, test_changes)[0]


def combine_changes(changes: FileChanges, oracle_files: FileChanges) -> FileChanges:
    """Return `changes`, overridden by `oracle_files`. Of a source file in both, the oracle supplies only the tests."""
    combined_changes = changes | oracle_files
    for path, oracle_file in oracle_files.items():
        if path in changes and oracle_file and can_have_inline_tests(path):
            combined_changes[path] = changes[path]
            new_path = _find_new_path(path, changes)
            if file := changes[new_path]:
                source = replace_inline_tests(file.data, oracle_file.data, add_imports=True)
                combined_changes[new_path] = file._replace(data=source)
    return combined_changes


def merge_patches(reference_changes: FileChanges, oracle_files: FileChanges) -> tuple[FileChanges, frozenset[str]]:
    """Return the whole change of a task's two patches, and the paths at which it belongs only to the oracle."""
    shared_paths = filter(can_have_inline_tests, reference_changes)
    return combine_changes(reference_changes, oracle_files), frozenset(oracle_files).difference(shared_paths)


def is_test_module(base_tree: GitTree, path: str, changes: FileChanges) -> bool:
    """Return whether, in `base_tree` with `changes`, only tests compile the file at `path`."""
    file = changes.get(path) or base_tree.read_file(path)
    if file and is_test_file(file.data):
        return True
    return any(
        path == test_path or (test_path.endswith("/") and path.startswith(test_path))
        for test_path in _iter_declared_test_paths(base_tree, path, changes)
    )


def has_only_test_changes(base_tree: GitTree, path: str, file: GitFile | None) -> bool:
    """Return whether `file` differs from the source file at `path` in `base_tree` only in tests and whitespace."""
    base_file = _as_source_file(base_tree.read_file(path)) if can_have_inline_tests(path) else None
    if not base_file or not file or file.mode != base_file.mode:
        return False
    return replace_inline_tests(file.data, b"").split() == replace_inline_tests(base_file.data, b"").split()


class InlineTestProtection(PathProtection):
    """Also drops the edits of inline tests and of test modules."""

    @override
    def partition_changes(self, changes: FileChanges, oracle_files: FileChanges) -> tuple[FileChanges, tuple[str, ...]]:
        """A path whose inline tests were edited is among both the graded and the dropped, if its code changes too."""
        whole_files = {
            path: file for path, file in oracle_files.items() if not has_only_test_changes(self.base, path, file)
        }
        allowed_changes, dropped_paths = super().partition_changes(changes, whole_files)
        graded_changes, edited_paths = _restore_inline_tests(self.base, allowed_changes, oracle_files)
        return graded_changes, tuple(sorted({*dropped_paths, *edited_paths}))


def _restore_inline_tests(
    base_tree: GitTree, changes: FileChanges, oracle_files: FileChanges
) -> tuple[FileChanges, list[str]]:
    """Return `changes` with the base's inline tests and test modules, and the paths at which they had others."""
    base_paths = {_find_new_path(path, changes): path for path, file in changes.items() if file is None}
    restored_changes = dict(changes)
    edited_paths = []
    for path in filter(can_have_inline_tests, changes):
        file = changes[path]
        base_file = base_tree.read_file(base_paths.get(path, path))
        base_source = base_file.data if base_file else b""
        has_tests = path in oracle_files or extract_inline_tests(base_source)
        is_replaced_by_link = has_tests and file and file.mode == SYMLINK_MODE
        if is_replaced_by_link or is_test_module(base_tree, path, oracle_files):
            del restored_changes[path]
            edited_paths.append(path)
        elif file and not have_same_inline_tests(file.data, base_source):
            edited_paths.append(path)
            restored_changes[path] = file._replace(data=replace_inline_tests(file.data, base_source))
            if base_tree.has_file(path) and list_code_lines(file.data) == list_code_lines(base_source):
                del restored_changes[path]
    return restored_changes, edited_paths


def _find_new_path(path: str, changes: FileChanges) -> str:
    """Return the path of the module at `path` after `changes`, which may move it to its equivalent path."""
    other_path = get_equivalent_module_path(path)
    return other_path if changes[path] is None and changes.get(other_path) else path


def _as_source_file(file: GitFile | None) -> GitFile | None:
    return file if file and file.mode != SYMLINK_MODE else None


def _iter_declared_test_paths(base_tree: GitTree, path: str, changes: FileChanges) -> Iterator[str]:
    """Yield the test modules that the changed files declare, and those that the directories above `path` declare."""
    for changed_path, file in changes.items():
        if file and can_have_inline_tests(changed_path):
            yield from list_test_module_paths(changed_path, file.data)
    for directory in ["", *list_parent_directories(path)]:
        for name, entry in base_tree.list_directory(directory).items():
            base_path = join_tree_path(directory, name)
            if can_have_inline_tests(name) and entry.mode not in NON_FILE_MODES and base_path not in changes:
                yield from _read_declared_test_paths(base_tree.object_reader, entry.id, base_path)


@lru_cache(maxsize=4096)
def _read_declared_test_paths(object_reader: GitObjectReader, blob_id: str, path: str) -> list[str]:
    return list_test_module_paths(path, object_reader.read_object(blob_id))
