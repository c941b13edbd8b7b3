"""Finds the results in a file or directory that the user specified, and dispatches on its format."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gates.compare.benchmark_formats import parse_benchmark_results
from gates.compare.csv_reader import load_csv_table
from gates.compare.database import ResultsDatabase
from gates.compare.inspect_logs import read_inspect_archive
from gates.compare.json_reader import load_json_lines, load_json_list, read_json_document
from gates.compare.parquet_reader import load_parquet_table
from gates.compare.result_sets import BenchmarkResults, ReadOptions, ResultSet
from gates.compare.swe_bench_logs import read_swe_bench_logs
from gates.compare.table_layouts import STANDARD_COLUMNS, delete_summary_rows, extract_table_results, list_used_columns
from harness.errors import InvalidInputError
from harness.utils.csv_tables import normalize_column_name

logger = logging.getLogger(__name__)

SUPPORTED_FORMATS_HINT = (
    "Provide CSV, Parquet, JSON Lines, SWE-bench result files, a Harbor job directory, or Inspect logs."
)
DIRECTORY_PATTERN_GROUPS = (
    ("results/results.json", "*/results/results.json"),
    ("*/result.json", "*/*/result.json", "*.eval", "*.json"),
)
"""Only the first group that yields results is read, because a later group, or SWE-bench's logs, repeat the results."""


def read_result_sets(database: ResultsDatabase, path: Path, options: ReadOptions) -> Sequence[ResultSet]:
    """Return the results of every agent in a file or directory. Raise `InvalidInputError` if there are none."""
    result_sets = _read_directory(path, options.score_name) if path.is_dir() else _read_file(database, path, options)
    if not result_sets:
        raise InvalidInputError(f"Found no results in {path}.", SUPPORTED_FORMATS_HINT, code="no_results")
    logger.debug("Read %d result sets from %s", len(result_sets), path)
    return result_sets


def _read_directory(directory: Path, score_name: str | None) -> list[BenchmarkResults]:
    for patterns in DIRECTORY_PATTERN_GROUPS:
        result_sets = []
        for path in sorted(path for pattern in patterns for path in directory.glob(pattern)):
            result_sets += _parse_document(path, _read_document(path), score_name)
        if result_sets:
            return result_sets
    return read_swe_bench_logs(directory)


def _read_file(database: ResultsDatabase, path: Path, options: ReadOptions) -> Sequence[ResultSet]:
    match path.suffix.lower():
        case ".parquet" | ".pq":
            used_columns = list_used_columns(options)
            table = load_parquet_table(database, path, lambda name: normalize_column_name(name) in used_columns)
        case ".jsonl" | ".ndjson":
            table = load_json_lines(database, path)
        case ".json" | ".eval":
            document = _read_document(path)
            if not isinstance(document, list):
                return _parse_document(path, document, options.score_name)
            table = load_json_list(database, path, document)
        case _:
            table = load_csv_table(database, path, expected_columns=(*STANDARD_COLUMNS, *options.agent_names))
            delete_summary_rows(database, table, options.agent_names)
    return extract_table_results(database, table, options)


def _parse_document(path: Path, document: object, score_name: str | None) -> list[BenchmarkResults]:
    """Return the results in `document`, or an empty list if it is not a benchmark's result file."""
    if not isinstance(document, dict):
        return []
    try:
        results = parse_benchmark_results(path, document, score_name)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InvalidInputError(
            f"{path} lacks a field, or has a field of the wrong type: {error}.",
            SUPPORTED_FORMATS_HINT,
            code="invalid_result_file",
        ) from None
    return [results] if results else []


def _read_document(path: Path) -> Any:
    return read_inspect_archive(path) if path.suffix.lower() == ".eval" else read_json_document(path)
