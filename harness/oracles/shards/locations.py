"""The files that define a suite's tests, inferred from their ids."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from harness.git.trees import GitTree

GO_MODULE_PATTERN = re.compile(r'(?m)^module\s+"?([^\s"]+)')

type TestLocation = frozenset[str]
"""Every file that an id could name. There are several if packages have files with the same relative path."""


def list_go_import_paths(tree: GitTree, paths: Iterable[str]) -> dict[str, str]:
    """Return the import path of each directory that has a Go file among `paths`, and lies in a module of `tree`."""
    import_paths = {}
    for directory in {os.path.dirname(path) for path in paths if path.endswith(".go")}:
        module_directory = directory
        while module_directory and not tree.has_file(f"{module_directory}/go.mod"):
            module_directory = os.path.dirname(module_directory)
        if match := GO_MODULE_PATTERN.search(tree.read_text(os.path.join(module_directory, "go.mod"))):
            suffix = directory.removeprefix(module_directory).strip("/")
            import_paths[directory] = f"{match[1]}/{suffix}".rstrip("/")
    return import_paths


def locate_tests(
    test_ids: Iterable[str], tree: GitTree, paths: Iterable[str], is_test_file: Callable[[str], bool]
) -> dict[TestLocation, list[str]] | None:
    """Group `test_ids` by their location among `paths`, the files of a fork of `tree`. None if one has no location."""
    paths_by_name = _index_paths(tree, sorted(paths), is_test_file)
    tests_by_location = defaultdict(list)
    for test_id in test_ids:
        location = _find_location(test_id, paths_by_name)
        if location is None:
            return None
        tests_by_location[location].append(test_id)
    return tests_by_location


def _index_paths(tree: GitTree, paths: list[str], is_test_file: Callable[[str], bool]) -> dict[str, TestLocation]:
    """Return the files by each name that a report could have for them, which is relative to an unknown directory."""
    go_import_paths = list_go_import_paths(tree, paths)
    paths_by_name: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        if path.endswith("_test.go"):
            # One file stands for its package.
            paths_by_name.setdefault(go_import_paths.get(os.path.dirname(path), path), {path})
        elif path.endswith((".py", ".rs")) or is_test_file(path):  # Python and Rust have tests in source files.
            components = path.split("/")
            for index in range(len(components)):
                suffix = "/".join(components[index:])
                paths_by_name[suffix].add(path)
                if suffix.endswith(".py"):
                    paths_by_name[suffix.removesuffix(".py").replace("/", ".")].add(path)
    return {name: frozenset(named_paths) for name, named_paths in paths_by_name.items()}


def _find_location(test_id: str, paths_by_name: Mapping[str, TestLocation]) -> TestLocation | None:
    """Look up the id's file or class, then the Python modules above that class, and then its name as a file."""
    name, _, test_name = test_id.partition("::")
    name = name.replace("/./", "/")
    while name not in paths_by_name and "." in name and "/" not in name:
        name = name.rpartition(".")[0]
    return paths_by_name.get(name) or (paths_by_name.get(test_name) if "." in test_name else None)
