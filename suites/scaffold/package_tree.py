"""Read access to a package at one commit."""

import fnmatch
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.git.trees import GitTree
from harness.utils.path_patterns import compile_path_patterns
from suites.scaffold.declarations.model import Declarations
from suites.scaffold.declarations.reader import read_declarations


@dataclass(frozen=True)
class PackageTree:
    """The directory `package` of one commit's `tree`. An empty `package` is the whole repository."""

    tree: GitTree
    package: str

    @cached_property
    def file_paths(self) -> list[str]:
        """The package's files, relative to its directory."""
        return [path.removeprefix(self.package).lstrip("/") for path in self.tree.iter_file_paths(self.package)]

    @cached_property
    def declarations(self) -> Declarations:
        """The jobs of the repository's CI, task runner and container files."""
        return read_declarations(self.tree, self.package)

    def read_text(self, file_name: str) -> str:
        """Return a file of the package or else of the root, where monorepos keep lock files. "" if neither has it."""
        return self.tree.read_text(os.path.join(self.package, file_name)) or self.tree.read_text(file_name)

    def has_matching_file(self, file_name: str, regex: str) -> bool:
        """Return whether the package or the root has a non-empty file `file_name` in which `regex` is found."""
        texts = (self.tree.read_text(path) for path in {os.path.join(self.package, file_name), file_name})
        return any(text and re.search(regex, text) for text in texts)

    def has_matching_path(self, patterns: Sequence[str]) -> bool:
        """Return whether one of the gitignore `patterns` matches a file of the package."""
        return any(compile_path_patterns(patterns).match_files(self.file_paths))

    def has_top_level_name(self, glob_patterns: Sequence[str]) -> bool:
        """Return whether one of `glob_patterns` matches a name in the package's top directory."""
        names = self.tree.list_directory(self.package)
        return any(fnmatch.filter(names, pattern) for pattern in glob_patterns)

    def count_files(self, glob_patterns: Sequence[str]) -> int:
        """Return how many of the package's files match `glob_patterns`."""
        return sum(len(fnmatch.filter(self.file_paths, pattern)) for pattern in glob_patterns)
