"""Classification of a repository's paths as tests, source or neither."""

from collections.abc import Iterator
from functools import cache
from itertools import starmap
from typing import Literal

from harness.git.changes import FileChanges
from harness.git.trees import GitTree
from harness.languages.inline_tests import can_have_inline_tests, extract_inline_tests
from harness.oracles.inline_protection import is_test_module
from harness.protocol.repository import Repository
from harness.utils.path_patterns import compile_path_patterns
from harness.workspace.environments import compile_dependency_file_patterns
from harness.workspace.protected_paths import compile_protected_patterns, expand_package_patterns
from suites.tasks.edits import FileLineEdit

PathRole = Literal["test", "source", "other"]

NON_SOURCE_PATTERNS = (
    "/docs/",
    "/doc/",
    "*.md",
    "*.rst",
    "*.adoc",
    "LICEN[CS]E*",
    "AUTHORS*",
    "CHANGES*",
    "CHANGELOG*",
    "NEWS*",
    "changelog.d/",
    "newsfragments/",
    ".changeset/",
    ".github/",
    ".git*",
    ".pre-commit-config.yaml",
    "*.lock",
)


class PathClassifier:
    """Classifies paths by a repository's settings. Results are cached, because a history repeats the same paths."""

    def __init__(self, repository: Repository) -> None:
        self.package_prefix = f"{repository.package}/" if repository.package else ""
        self._test_spec = compile_path_patterns(expand_package_patterns(repository, repository.test_paths))
        self._runnable_test_spec = compile_path_patterns(expand_package_patterns(repository, repository.test_files))

        dependency_spec = compile_dependency_file_patterns(repository)
        self._non_source_specs = [
            compile_protected_patterns(repository),
            compile_path_patterns(NON_SOURCE_PATTERNS),
            dependency_spec,
        ]
        self._get_cached_role = cache(self._compute_role)
        self._match_dependency_file = cache(dependency_spec.match_file)

    def get_role(self, path: str) -> PathRole:
        """Return the role of `path`: `other` for documentation, protected or dependency files, and other packages."""
        return self._get_cached_role(path)

    def is_dependency_file(self, path: str) -> bool:
        """Return whether the content of `path` determines the dependency environment."""
        return self._match_dependency_file(path)

    def is_runnable_test(self, path: str) -> bool:
        """Return whether `path` can be substituted for `{tests}` in the test command."""
        return self.get_role(path) == "test" and self._runnable_test_spec.match_file(path)

    def filter_by_role(self, role: PathRole, changes: FileChanges) -> FileChanges:
        """Return the entries of `changes` whose path has `role`."""
        return {path: file for path, file in changes.items() if self.get_role(path) == role}

    def may_have_inline_tests(self, path: str) -> bool:
        """Return whether `path` is a source file of a language that keeps tests inside such files."""
        return can_have_inline_tests(path) and self.get_role(path) == "source"

    def iter_test_versions(
        self, base_tree: GitTree, oracle_files: FileChanges
    ) -> Iterator[tuple[str, bytes | None, bytes | None]]:
        """Yield each path at which `oracle_files` change tests, and its test code before and after. None is no file."""
        for path, file in oracle_files.items():
            base_source = base_tree.read_bytes(path)
            source = file.data if file else None
            is_inline = self.may_have_inline_tests(path)
            if is_inline and not is_test_module(base_tree, path, oracle_files):
                yield path, extract_inline_tests(base_source or b""), extract_inline_tests(source or b"")
            elif is_inline or self.get_role(path) == "test":
                yield path, base_source, source

    def compute_test_edits(self, base_tree: GitTree, oracle_files: FileChanges) -> list[FileLineEdit]:
        """Return an edit for each item of `iter_test_versions`."""
        return list(starmap(FileLineEdit.from_contents, self.iter_test_versions(base_tree, oracle_files)))

    def _compute_role(self, path: str) -> PathRole:
        if not path.startswith(self.package_prefix):
            return "other"
        if self._test_spec.match_file(path):
            return "test"
        if any(spec.match_file(path) for spec in self._non_source_specs):
            return "other"
        return "source"
