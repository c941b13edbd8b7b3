"""What an exported verifier needs to protect the tests inside source files, as grading does."""

from importlib.metadata import version

from harness.git.changes import FileChanges, apply_patch
from harness.languages.inline_tests import can_have_inline_tests
from harness.oracles.inline_protection import has_only_test_changes, is_test_module
from harness.storage.tasks import Task
from suites.export.context import ExportContext
from suites.tasks.path_roles import PathClassifier

PARSER_PACKAGES = ("tree-sitter", "tree-sitter-rust")


def format_parser_requirements(export: ExportContext, task: Task) -> str:
    """Return the arguments of `pip install` for the verifier's parser, or "" if it needs none."""
    if not _needs_parser(task, _read_oracle_files(export, task)):
        return ""
    return " ".join(f"{name}=={version(name)}" for name in PARSER_PACKAGES)


def build_oracle_path_settings(export: ExportContext, task: Task) -> dict[str, list[str] | None]:
    """Return the verifier's `oracle_paths`, and the `inline_test_paths` among them, of which it keeps the other code.

    The latter is None if the verifier does not protect inline tests.
    """
    oracle_files = _read_oracle_files(export, task)
    if not _needs_parser(task, oracle_files):
        return {"oracle_paths": list(oracle_files), "inline_test_paths": None}

    base_tree = export.workspace_factory.get_base_tree(task)
    classifier = PathClassifier(export.workspace_factory.get_repository(task.repository))
    source_paths = filter(classifier.may_have_inline_tests, base_tree.iter_file_paths())
    test_modules = {path for path in source_paths if is_test_module(base_tree, path, oracle_files)}
    inline_test_paths = [
        path
        for path, file in oracle_files.items()
        if classifier.may_have_inline_tests(path)
        and path not in test_modules
        and has_only_test_changes(base_tree, path, file)
    ]
    return {"oracle_paths": sorted({*oracle_files, *test_modules}), "inline_test_paths": inline_test_paths}


def _read_oracle_files(export: ExportContext, task: Task) -> FileChanges:
    return apply_patch(export.workspace_factory.get_base_tree(task), export.trial.blobs.get(task.oracle_patch))


def _needs_parser(task: Task, oracle_files: FileChanges) -> bool:
    return task.protects_inline_tests and any(map(can_have_inline_tests, oracle_files))
