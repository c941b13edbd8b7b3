"""Reads SWE-bench's log directories, RUN/MODEL/INSTANCE.

Its harness writes no report.json for a patch that does not apply or whose tests time out, and no directory for an
empty patch. SWE-bench counts each of them as not resolved.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from gates.compare.result_sets import BenchmarkResults, Omission, build_single_run_rows
from harness.errors import InvalidInputError
from harness.utils.csv_tables import MAX_TABLE_BYTES
from harness.utils.filesystem import read_text_with_limit

REPORT_FILENAME = "report.json"
INSTANCE_FILENAMES = (REPORT_FILENAME, "run_instance.log", "patch.diff", "test_output.txt")
"""A directory with any of these files is an instance's."""
INSTANCE_DIRECTORY_PATTERNS = ("*/", "*/*/", "*/*/*/")


def read_swe_bench_logs(directory: Path) -> list[BenchmarkResults]:
    """Return the results of each model's directory in `directory`, which may be that of a model, a run or all runs."""
    outcomes_by_directory: dict[Path, dict[str, str]] = {}
    for pattern in INSTANCE_DIRECTORY_PATTERNS:
        for path in sorted(filter(_is_instance_directory, directory.resolve().glob(pattern))):
            outcomes_by_directory.setdefault(path.parent, {})[path.name] = _read_outcome(path)
        if outcomes_by_directory:
            break

    return [
        BenchmarkResults(
            agent=path.name,
            path=path,
            rows=build_single_run_rows(outcomes_by_task, path.parent.name),
            aliases=(path.parent.name, path.name.replace("__", "/")),
            omission=Omission.EMPTY_PATCHES,
        )
        for path, outcomes_by_task in outcomes_by_directory.items()
    ]


def require_no_unreported_instances(paths: Sequence[Path]) -> None:
    """Raise `InvalidInputError` if `paths` has an instance's report.json, and a sibling instance has no report.

    A shell pattern such as `*/report.json` selects no file for that loss.
    """
    model_directories = {path.absolute().parent.parent for path in paths if path.name == REPORT_FILENAME}
    for model_directory in sorted(model_directories):
        for path in sorted(model_directory.glob("*/run_instance.log")):
            if not path.with_name(REPORT_FILENAME).exists():
                raise InvalidInputError(
                    f"{path.parent} has no {REPORT_FILENAME}, so the reports alone omit a loss.",
                    f"Specify the directory {model_directory} instead of its files.",
                    code="instance_report_missing",
                )


def _is_instance_directory(path: Path) -> bool:
    return any((path / filename).is_file() for filename in INSTANCE_FILENAMES)


def _read_outcome(instance_directory: Path) -> str:
    """An absent, empty or malformed report is a loss. Raise `InvalidInputError` for a report of another instance."""
    path = instance_directory / REPORT_FILENAME
    if not path.exists():
        return "unresolved"
    try:
        report = json.loads(read_text_with_limit(path, MAX_TABLE_BYTES, "results file"))
    except ValueError, RecursionError:
        return "unresolved"

    match report.get(instance_directory.name) if isinstance(report, dict) else None:
        case {"resolved": bool(is_resolved)}:
            return "resolved" if is_resolved else "unresolved"
        case _:
            raise InvalidInputError(
                f"{path} has no `resolved` of true or false for {instance_directory.name}.",
                "Specify a directory of SWE-bench logs, RUN/MODEL/INSTANCE/report.json.",
                code="invalid_result_file",
            )
