"""Whether a commit changes the tests inside a source file, its other code, or both. Validation decides precisely."""

from pathlib import Path

from harness.git.trees import GitTree
from harness.languages.inline_tests import have_same_inline_tests, list_code_lines, may_differ_in_inline_tests
from harness.oracles.inline_protection import is_test_module
from harness.utils.cache import get_or_build_entry
from harness.utils.hashing import hash_bytes, hash_values
from suites.tasks.path_roles import PathRole

CACHE_KIND = "inline_change"
CACHE_FORMAT_VERSION = 1
CHANGED_ROLES: tuple[PathRole, ...] = ("test", "source")


def collect_changed_roles(parent_tree: GitTree, commit_tree: GitTree, path: str) -> set[PathRole]:
    """Return the roles of the code that differs at `path`, which may have inline tests.

    A result that needs parsing is cached, because every `status` before the split reads hundreds of commits.
    """
    old_source = parent_tree.read_bytes(path)
    new_source = commit_tree.read_bytes(path) or b""
    if is_test_module(commit_tree if commit_tree.has_file(path) else parent_tree, path, {}):
        return {"test"}
    if old_source is None or not may_differ_in_inline_tests(old_source, new_source):
        return {"source"}

    def write_marker_files(entry: Path) -> None:
        if not have_same_inline_tests(old_source, new_source):
            (entry / "test").touch()
        if list_code_lines(old_source) != list_code_lines(new_source):
            (entry / "source").touch()

    key = hash_values(CACHE_FORMAT_VERSION, hash_bytes(old_source), hash_bytes(new_source))
    entry = get_or_build_entry(CACHE_KIND, key, write_marker_files)
    return {role for role in CHANGED_ROLES if (entry / role).exists()}
