"""Reads Inspect's `.eval` archives, and selects the logs that Inspect itself would use."""

import json
import zipfile
import zlib
from collections.abc import Sequence
from compression.zstd import ZstdError
from pathlib import Path
from typing import Any

from gates.compare.result_sets import BenchmarkResults, LogVersion, ResultSet
from harness.errors import InvalidInputError
from harness.utils.csv_tables import MAX_TABLE_BYTES

HEADER_MEMBER = "header.json"
START_MEMBER = "_journal/start.json"
"""The only header of a log whose evaluation was interrupted."""
SUMMARIES_MEMBER = "summaries.json"
ARCHIVE_ERRORS = (
    OSError,
    EOFError,
    KeyError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    ZstdError,
)


def read_inspect_archive(path: Path) -> dict[str, Any]:
    """Return a `.eval` log in the structure of a `.json` log. An interrupted log has no samples.

    The summaries hold each sample's scores, so transcripts are decompressed only to find invalidated samples.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            member_names = set(archive.namelist())
            if HEADER_MEMBER not in member_names:
                return {**_read_member(path, archive, START_MEMBER), "status": "started"}

            header = _read_member(path, archive, HEADER_MEMBER)
            samples = _read_member(path, archive, SUMMARIES_MEMBER) if SUMMARIES_MEMBER in member_names else []
            for sample in samples if header.get("invalidated") else ():
                prefix = f"samples/{sample['id']}_epoch_{sample['epoch']}"
                name = f"{prefix}.json" if f"{prefix}.json" in member_names else f"{prefix}/sample.json"
                sample["invalidation"] = _read_member(path, archive, name).get("invalidation")
        return {**header, "samples": samples}
    except ARCHIVE_ERRORS as error:
        raise InvalidInputError(
            f"Cannot read {path} as a complete Inspect log: {error}.",
            "Check that the evaluation finished writing the file.",
            code="invalid_inspect_log",
        ) from None


def drop_superseded_logs(result_sets: Sequence[ResultSet]) -> list[ResultSet]:
    """Return `result_sets` without the logs that a retry replaced. A retry's log holds the samples that it reused.

    Raise `InvalidInputError` if a remaining log has no samples.
    """
    latest_versions: dict[str, LogVersion] = {}
    for results in result_sets:
        if isinstance(results, BenchmarkResults) and (version := results.log_version):
            latest_versions[version.task_id] = max(version, latest_versions.get(version.task_id, version))

    remaining_sets = []
    for results in result_sets:
        if isinstance(results, BenchmarkResults) and (version := results.log_version):
            if version != latest_versions[version.task_id]:
                continue
            if not results.rows:
                raise InvalidInputError(
                    f"The Inspect log {results.path} has no samples.",
                    "Use a finished log that was written with its samples.",
                    code="no_results",
                )
        remaining_sets.append(results)
    return remaining_sets


def _read_member(path: Path, archive: zipfile.ZipFile, name: str) -> Any:
    if archive.getinfo(name).file_size > MAX_TABLE_BYTES:
        raise InvalidInputError(
            f"{path} exceeds {MAX_TABLE_BYTES:,} bytes when decompressed.",
            "Check that it is the right file.",
            code="results_too_large",
        )
    return json.loads(archive.read(name))
