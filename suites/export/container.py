"""What container-based formats share: an image build context, and a verifier that reads JUnit as grading does."""

import json
import os
import re
import shlex
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path

from harness.git.changes import diff_trees, write_files
from harness.oracles.base import TaskContents
from harness.oracles.test_runner import build_test_variables, prepare_test_command
from harness.oracles.tests import TestOracle
from harness.sandbox.services import build_service_startup_script, collect_service_variables
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.workspace.extension_modules import format_checked_build_command
from harness.workspace.images.pins import get_or_pin_image_reference
from harness.workspace.protected_paths import compile_protected_patterns
from suites.export.context import ExportContext, ExportFiles, write_export_files
from suites.export.inline_tests import build_oracle_path_settings, format_parser_requirements
from suites.tasks.listing import read_required_tests

PYTHON_VERSION_PATTERN = re.compile(r"Python (3\.\d+)")
"""Matches the output of `python3 --version` in a root's identity."""


def find_export_exclusion_reason(trial: Trial, task: Task) -> str | None:
    """Return why a container-based format cannot express `task`, or None if it can."""
    if task.oracle_kind != "tests":
        return f"its oracle is of the kind {task.oracle_kind}, and not tests"
    if read_required_tests(trial, task).hangs_on_base:
        return "its tests hang on the base, and only bakeoff applies their timeout"
    try:
        trial.blobs.get(task.solution).decode()
        trial.blobs.get(task.oracle_patch).decode()
    except UnicodeDecodeError:
        return "its patches are not UTF-8"
    return None


def write_image_build_context(export: ExportContext, task: Task, directory: Path) -> None:
    """Write the task's Dockerfile, its preparation script and its history to `directory`.

    Each task has a separate history, because a shared one would hold its fix.
    """
    mirror = export.workspace_factory.get_mirror(task.repository)
    linked_files = diff_trees(mirror.get_raw_tree(task.base_commit), mirror.get_tree(task.base_commit))
    contents: ExportFiles = {
        "Dockerfile": _render_dockerfile(export, task, has_linked_files=bool(linked_files)),
        "prepare.sh": _render_prepare_script(export, task),
    }
    write_export_files(directory, contents)
    if linked_files:
        (directory / "linked").mkdir()
        write_files(directory / "linked", linked_files.items())

    export.histories.write_bundle(mirror, task.base_commit, directory / "history.bundle")


def _render_dockerfile(export: ExportContext, task: Task, *, has_linked_files: bool) -> str:
    """Base the image on the repository's `image`, or else on the official image of the host's Python version."""
    repository = export.workspace_factory.get_repository(task.repository)
    image_reference = get_or_pin_image_reference(export.trial, task.repository)
    python_version = "3"
    if not image_reference:
        root = export.workspace_factory.get_root(task.repository)
        if match := PYTHON_VERSION_PATTERN.search(" ".join(root.identity)):
            python_version = match[1]
    return export.render_template(
        "Dockerfile",
        image=image_reference,
        python_image=f"python:{python_version}-bookworm",
        from_file=(repository.image or "").startswith("/"),
        linked=has_linked_files,
        parser_requirements=format_parser_requirements(export, task),
    )


def _render_prepare_script(export: ExportContext, task: Task) -> str:
    repository = export.workspace_factory.get_repository(task.repository)
    mirror = export.workspace_factory.get_mirror(task.repository)
    committed_at = datetime.fromtimestamp(mirror.get_commit_timestamp(task.environment_commit), UTC)
    assignments = [shlex.quote(f"{name}={value}") for name, value in repository.env.items()]
    return export.render_template(
        "prepare.sh",
        exports=[f"export {assignment}" for assignment in assignments],
        as_of=committed_at + timedelta(days=1),
        package=shlex.quote(f"./{repository.package}"),
        steps=[shlex.quote(step) for step in (repository.setup, repository.build) if step],
    )


def build_verifier_files(export: ExportContext, task: Task, display_names: dict[str, str] | None = None) -> ExportFiles:
    """Return the files of the task's verifier. It prints each test under its entry in `display_names`, if any."""
    repository = export.workspace_factory.get_repository(task.repository)
    required_tests = read_required_tests(export.trial, task)
    oracle = TestOracle(export.workspace_factory, TaskContents.from_blobs(export.trial.blobs, task))
    oracle_changes = oracle.test_runner.oracle_files
    settings_overrides = oracle.test_runner.build_settings_overrides(oracle_changes)

    # The verifier cannot run the base, so it gets every test that grading could find to be source-defined.
    source_defined = {*required_tests.source_defined, *oracle.list_reference_defined_tests(required_tests.pass_to_pass)}
    selections = [required_tests.selection, ()] if required_tests.in_whole_suite else [required_tests.selection]
    test_runs = []
    for selection in selections:
        expected = replace(required_tests.get_expected_tests(selection), source_defined=sorted(source_defined))
        test_runs.append({"files": selection, "expected": asdict(expected)})

    config = {
        "canary": export.canary,
        "base_commit": task.base_commit,
        "package": repository.package,
        "build": format_checked_build_command(repository.build, required_tests.extension_modules),
        "test": prepare_test_command(repository),
        "test_env": build_test_variables(repository),
        "settings_files": {path: os.fsdecode(file.data) for path, file in settings_overrides.items() if file},
        "env": collect_service_variables(repository.services) | repository.env,
        "start_services": build_service_startup_script(repository.services) if repository.services else None,
        **build_oracle_path_settings(export, task),
        "protected": [getattr(pattern, "pattern", "") for pattern in compile_protected_patterns(repository).patterns],
        "runs": test_runs,
        "names": display_names or {},
    }
    return {
        "verify.py": files(__package__).joinpath("templates/verify.py.txt").read_text("utf-8"),
        "event_reports.py": files("harness.oracles").joinpath("event_reports.py").read_text("utf-8"),
        "junit.py": files("harness.oracles").joinpath("junit.py").read_text("utf-8"),
        "matching.py": files("harness.oracles").joinpath("matching.py").read_text("utf-8"),
        "inline_tests.py": files("harness.languages").joinpath("inline_tests.py").read_text("utf-8"),
        "config.json": json.dumps(config, indent=1),
        "oracle.patch": oracle.contents.oracle_patch,
    }
