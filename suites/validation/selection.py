"""Selection of the test files to run for a change, so that validation need not run the whole suite."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from harness.git.changes import FileChanges
from harness.git.commands import run_git
from harness.git.trees import GitTree
from suites.tasks.path_roles import PathClassifier

MAX_SELECTED_TEST_FILES = 200

type TestSelection = tuple[str, ...]
"""The arguments that replace `{tests}` in the test command. An empty selection runs the whole suite."""


def list_test_selections(
    path_classifier: PathClassifier, base_tree: GitTree, oracle_files: FileChanges
) -> list[TestSelection]:
    """Return the selections to try, in order, until one has a failing test.

    The first has the changed test files, and those that mention a changed fixture file by name. The whole suite follows
    if a fixture file changed, and replaces the first if that has more than `MAX_SELECTED_TEST_FILES` files.
    Inline tests cannot be selected by file, so they need the whole suite.
    """
    if any(map(path_classifier.may_have_inline_tests, oracle_files)):
        return [()]

    test_paths = [path for path, file in oracle_files.items() if file and path_classifier.get_role(path) == "test"]
    selected_paths = set(filter(path_classifier.is_runnable_test, test_paths))
    fixture_paths = [path for path in test_paths if path not in selected_paths]

    deleted_paths = {path for path, file in oracle_files.items() if file is None}
    for path in _find_referencing_files(base_tree, fixture_paths):
        if path_classifier.is_runnable_test(path) and path not in deleted_paths:
            selected_paths.add(path)

    if len(selected_paths) > MAX_SELECTED_TEST_FILES:
        return [()]
    selections: list[TestSelection] = []
    if selected_paths:
        selections.append(tuple(sorted(selected_paths)))
    if fixture_paths:
        selections.append(())
    return selections


def resolve_pytest_node_ids(paths: Iterable[str], test_ids: Iterable[str]) -> TestSelection:
    """Convert JUnit `test_ids` to the pytest node ids of their functions, which must be defined in `paths`.

    Return an empty tuple if any of them cannot be converted.
    """
    paths_by_module = _index_paths_by_module(paths)
    node_ids = []
    for test_id in test_ids:
        node_id = _resolve_node_id(test_id, paths_by_module)
        if node_id is None:
            return ()
        node_ids.append(node_id)
    return tuple(dict.fromkeys(node_ids))


def _find_referencing_files(base_tree: GitTree, fixture_paths: Sequence[str]) -> list[str]:
    """Return the files, under the top-level directories of `fixture_paths`, that contain a fixture's file name."""
    file_names = {PurePosixPath(path).name for path in fixture_paths if not path.endswith("__init__.py")}
    if not file_names:
        return []

    top_directories = sorted({path.partition("/")[0] for path in fixture_paths})
    arguments = ["grep", "-lzIF", "-f", "-", base_tree.id, "--", *top_directories]
    patterns = os.fsencode("\n".join(file_names))
    output = run_git(base_tree.git_directory, *arguments, stdin=patterns, allowed_exit_codes=(0, 1))
    # Each match is printed as TREE:PATH.
    return [os.fsdecode(match).partition(":")[2] for match in output.split(b"\0") if match]


def _index_paths_by_module(paths: Iterable[str]) -> dict[str, str]:
    """Index each Python file under every suffix of its dotted path, since pytest's root may be a subdirectory."""
    paths_by_module = {}
    for path in paths:
        if path.endswith(".py"):
            components = path.removesuffix(".py").split("/")
            for start in range(len(components)):
                paths_by_module[".".join(components[start:])] = path
    return paths_by_module


def _resolve_node_id(test_id: str, paths_by_module: Mapping[str, str]) -> str | None:
    """Convert `package.module.Class::function[parameters]` to `package/module.py::Class::function`."""
    class_name, _, case_name = test_id.partition("::")
    function_name = case_name.partition("[")[0]
    if not function_name.isidentifier():
        return None

    components = class_name.split(".")
    for module_length in range(len(components), 0, -1):
        module = ".".join(components[:module_length])
        if module in paths_by_module:
            return "::".join([paths_by_module[module], *components[module_length:], function_name])
    return None
