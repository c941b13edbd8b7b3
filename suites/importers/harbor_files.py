"""Reading of Harbor task directories. A symlink out of the directory is refused, as it could import a host file."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from harness.errors import InvalidInputError
from harness.git.changes import read_file_from_disk
from harness.git.trees import GitFile
from harness.utils.filesystem import read_bytes_with_limit, read_text_with_limit
from suites.editing.edits import MAX_STATEMENT_BYTES
from suites.tasks.source_rows import INVALID_ROW_NEXT_STEP, InvalidRowError, SourceRow

MAX_HARBOR_TASK_BYTES = 256 * 1024**2
TASK_FILE_GLOBS = ("task.toml", "*/task.toml", "*/*/task.toml", "*/*/*/task.toml")
CANARY_HEADER_PATTERN = re.compile(
    r"(?i)\A(\s*(<!--.{0,200}canary.{0,200}-->|#.{0,200}canary( guid|-[0-9a-f]{8}).*)\r?\n)+"
)
GIT_CHECKOUT_PATTERN = re.compile(r"\bgit\b[^\n&;|]{0,200}\b(?:checkout|reset)\b[^\n&;|]{0,200}?\b([0-9a-f]{7,64})\b")
WORKDIR_PATTERN = re.compile(r"(?mi)^WORKDIR\s+(\S+)")
SWE_BENCH_FIELDS = ("repo", "base_commit", "created_at", "patch", "test_patch", "FAIL_TO_PASS")


def find_harbor_task_directories(path: Path) -> list[Path]:
    """Return `path` if it is a task, or else the shallowest tasks up to three levels below it."""
    for pattern in TASK_FILE_GLOBS:
        if directories := sorted(file.parent for file in path.glob(pattern)):
            return directories
    return []


def read_harbor_row(directory: Path, default_base_commit: str | None) -> SourceRow:
    """Read a task as a row with the fields of a SWE-bench instance, as far as it has them.

    The base commit comes from the task's metadata, its Dockerfile or `default_base_commit`, in that order.
    """
    settings = _read_mapping(directory, "task.toml")
    sections = {key: value for key, value in settings.items() if isinstance(value, dict)}
    declared_fields = _read_mapping(directory, "tests/config.json") | sections.get("metadata", {})

    dockerfile = _read_text(directory, "environment/Dockerfile")
    checked_out_commits = GIT_CHECKOUT_PATTERN.findall(dockerfile)
    dockerfile_workdirs = WORKDIR_PATTERN.findall(dockerfile)
    default_workdir = dockerfile_workdirs[-1] if dockerfile_workdirs else ""

    fields = {
        "base_commit": checked_out_commits[-1] if checked_out_commits else default_base_commit,
        "test_patch": _read_bytes(directory, "tests/oracle.patch").decode(errors="surrogateescape"),
        **{name: declared_fields[name] for name in SWE_BENCH_FIELDS if declared_fields.get(name)},
        "instance_id": directory.resolve().name,
        "problem_statement": CANARY_HEADER_PATTERN.sub("", _read_text(directory, "instruction.md")),
        "workdir": sections.get("environment", {}).get("workdir") or default_workdir,
        "steps": bool(settings.get("steps")),
        "directory": directory,
    }
    return SourceRow.from_value(str(directory), fields)


def find_task_file(directory: Path, relative_path: str) -> Path | None:
    """Return the path of a regular file of the task, or None. Raise `InvalidRowError` if it leaves `directory`."""
    path = directory / relative_path
    if not Path(os.path.realpath(path)).is_relative_to(directory.resolve()):
        raise InvalidRowError(str(directory), relative_path, "it is a link out of the task's directory")
    return path if os.path.isfile(path) else None


def read_task_files(row: SourceRow, subdirectory: str) -> dict[str, GitFile]:
    """Return the files under the task's `subdirectory`, by relative path, up to `MAX_HARBOR_TASK_BYTES` in total."""
    directory: Path = row.fields["directory"]
    root = directory / subdirectory
    files = {}
    total_bytes = 0
    for parent, _, file_names in os.walk(root):
        for file_name in file_names:
            path = Path(parent, file_name)
            if not find_task_file(directory, str(path.relative_to(directory))):
                continue
            total_bytes += path.stat().st_size
            if total_bytes > MAX_HARBOR_TASK_BYTES:
                raise row.build_field_error(subdirectory, f"it is over the limit of {MAX_HARBOR_TASK_BYTES:,} bytes")
            if file := read_file_from_disk(path.resolve()):
                files[str(path.relative_to(root))] = file
    return files


def _read_bytes(directory: Path, relative_path: str) -> bytes:
    path = find_task_file(directory, relative_path)
    return read_bytes_with_limit(path, MAX_HARBOR_TASK_BYTES, "file") if path else b""


def _read_text(directory: Path, relative_path: str) -> str:
    path = find_task_file(directory, relative_path)
    max_bytes = MAX_HARBOR_TASK_BYTES if relative_path.endswith(".json") else MAX_STATEMENT_BYTES
    return read_text_with_limit(path, max_bytes, "file") if path else ""


def _read_mapping(directory: Path, relative_path: str) -> dict[str, Any]:
    """Parse a TOML or JSON file. A missing file, or one that holds no mapping, gives an empty dict."""
    text = _read_text(directory, relative_path)
    try:
        value = tomllib.loads(text) if relative_path.endswith(".toml") else json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        cause = f"{directory / relative_path} cannot be read: {error}."
        raise InvalidInputError(cause, INVALID_ROW_NEXT_STEP, code="invalid_harbor_task") from None
    return value if isinstance(value, dict) else {}
