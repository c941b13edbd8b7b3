"""Export of dev tasks as SWE-bench instances, with the fields that version 5 needs to evaluate them."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from harness.git.changes import apply_patch
from harness.storage.tasks import Task
from suites.export.container import build_verifier_files, write_image_build_context
from suites.export.context import ExportContext, ExportFiles, write_export_files
from suites.tasks.listing import read_required_tests


def write_swe_bench_jsonl(export: ExportContext, directory: Path) -> None:
    """Write `instances.jsonl`, and the build context of each instance's image."""
    _write_image_contexts(export, directory)
    lines = [json.dumps(_build_instance(export, task)) + "\n" for task in export.tasks]
    (directory / "instances.jsonl").write_text("".join(lines))


def write_swe_bench_parquet(export: ExportContext, directory: Path) -> None:
    """Write `test.parquet`, and the build context of each instance's image."""
    import pyarrow.parquet  # Lazy: it is slow to import.

    _write_image_contexts(export, directory)
    table = pyarrow.Table.from_pylist([_build_instance(export, task) for task in export.tasks])
    pyarrow.parquet.write_table(table, directory / "test.parquet")


def _write_image_contexts(export: ExportContext, directory: Path) -> None:
    write_export_files(directory, {"build_images.sh": export.render_template("build_images.sh")})
    for task in export.tasks:
        write_image_build_context(export, task, directory / "images" / task.id)


def _build_instance(export: ExportContext, task: Task) -> dict[str, str]:
    blobs = export.trial.blobs
    required_tests = read_required_tests(export.trial, task)
    node_ids = _convert_to_node_ids(export, task, [*required_tests.fail_to_pass, *required_tests.pass_to_pass])
    return {
        "instance_id": task.id,
        "repo": task.repository,
        "base_commit": task.base_commit,
        "problem_statement": blobs.get_text(task.statement),
        "patch": blobs.get_text(task.solution),
        "test_patch": blobs.get_text(task.oracle_patch),
        "FAIL_TO_PASS": json.dumps([node_ids[test_id] for test_id in required_tests.fail_to_pass]),
        "PASS_TO_PASS": json.dumps([node_ids[test_id] for test_id in required_tests.pass_to_pass]),
        "created_at": f"{task.date:%Y-%m-%dT%H:%M:%SZ}",
        "hints_text": "",
        "version": task.environment_commit[:12],
        "environment_setup_commit": task.environment_commit,
        "image": f"localhost/bakeoff-{task.id}:latest",
        "eval_script": _render_eval_script(export, build_verifier_files(export, task, node_ids)),
        "log_parser": "parse_log_pytest_v2",
        "eval_type": "pass_and_fail",
        "canary": export.canary,
    }


def _render_eval_script(export: ExportContext, verifier_files: ExportFiles) -> str:
    """Embed the verifier's files as one line of JSON, so that no patch can end the here-document."""
    texts = {
        name: contents if isinstance(contents, str) else contents.decode() for name, contents in verifier_files.items()
    }
    return export.render_template("eval.sh", files=json.dumps(texts))


def _convert_to_node_ids(export: ExportContext, task: Task, test_ids: Iterable[str]) -> dict[str, str]:
    """Map JUnit's `tests.test_a.TestB::test_c` to pytest's `tests/test_a.py::TestB::test_c`. Other ids are kept."""
    base_tree = export.workspace_factory.get_base_tree(task)
    package = export.workspace_factory.get_repository(task.repository).package
    oracle_changes = apply_patch(base_tree, export.trial.blobs.get(task.oracle_patch))

    def has_file(path: str) -> bool:
        return bool(oracle_changes.get(path)) or base_tree.has_file(path)

    node_ids = {}
    for test_id in test_ids:
        class_name, _, test_name = test_id.partition("::")
        components = class_name.split(".")
        node_id = test_id
        for module_length in range(1, len(components) + 1):
            module_path = "/".join(components[:module_length]) + ".py"
            if has_file(module_path) or has_file(f"{package}/{module_path}"):
                node_id = "::".join([module_path, *components[module_length:], test_name])
        node_ids[test_id] = normalize_swe_bench_test_id(node_id)
    return node_ids


def normalize_swe_bench_test_id(test_id: str) -> str:
    """Return `test_id` in a form that SWE-bench's log parser reads unchanged.

    That parser collapses whitespace, removes colour codes, and drops whatever follows a spaced dash.
    """
    test_id = re.sub(r"[\s\x00-\x1f]+", " ", test_id).strip()
    test_id = re.sub(r"(?<= )-(?= )", "--", test_id)
    return re.sub(r"\[(?=\d+m)", "[ ", test_id)
