"""Readers for the rows of JSON, JSON Lines and Parquet files, and of Hugging Face data sets."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from harness.errors import InvalidInputError
from harness.utils.filesystem import read_text_with_limit
from harness.utils.parquet import iter_parquet_rows
from harness.utils.strict_json import DuplicateKeyError, reject_duplicate_keys
from suites.tasks.source_rows import INVALID_ROW_NEXT_STEP, SourceRow

MAX_ROW_FILE_BYTES = 1024**3
MAX_SOURCE_ROWS = 200_000
NON_WHITESPACE_PATTERN = re.compile(r"\S")


def read_source_rows(path: Path, description: str) -> list[SourceRow]:
    """Return the rows of a Parquet, JSON or JSON Lines file. `description` names the kind of file in errors.

    Raise `InvalidInputError` if the file is malformed, has no rows, or exceeds the size or row limit.
    """
    if path.suffix.lower() == ".parquet":
        rows = _enumerate_rows(path, iter_parquet_rows(path, MAX_ROW_FILE_BYTES))
    else:
        rows = parse_json_rows(path, read_text_with_limit(path, MAX_ROW_FILE_BYTES, description))
    return _collect_rows(path, rows)


def read_dataset_rows(source: Path | str, split: str) -> list[SourceRow]:
    """Return the rows of one split of a data set, or raise `InvalidInputError`.

    A `Path` is a directory that `datasets` wrote with `save_to_disk`. A string is the name of a data set on the hub.
    """
    import datasets  # Slow to import.

    try:
        if isinstance(source, Path):
            dataset = datasets.load_from_disk(str(source))
        else:
            with _disable_download_counts():
                dataset = datasets.load_dataset(source, split=split, streaming=True)

        if isinstance(dataset, dict):
            if split not in dataset:
                raise ValueError(f"it has no split {split!r}, only {', '.join(dataset)}")
            dataset = dataset[split]
        return _collect_rows(source, _enumerate_rows(source, dataset))
    except (OSError, ValueError, RuntimeError, LookupError, TypeError) as error:
        raise InvalidInputError(
            f"Cannot read the data set {source}: {str(error)[:500]}",
            "Check its name and --split. For a private data set, set HF_TOKEN.",
            code="unreadable_dataset",
        ) from None


def parse_json_rows(path: Path, text: str) -> Iterator[SourceRow]:
    """Yield the rows in `text`, which is one JSON value or a sequence of them, as in JSON Lines.

    Each value is a row, a list of rows, or an object that maps ids to rows. `path` is used only in locations.
    Raise `InvalidInputError` for invalid JSON or a duplicate key.
    """
    decoder = json.JSONDecoder(object_pairs_hook=reject_duplicate_keys)
    line_number = 1
    previous_start = 0
    end = 0
    while match := NON_WHITESPACE_PATTERN.search(text, end):
        start = match.start()
        line_number += text.count("\n", previous_start, start)
        previous_start = start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _convert_decode_error(error, path, line_number) from None
        yield from _iter_value_rows(value, path, line_number)


@contextmanager
def _disable_download_counts() -> Iterator[None]:
    """Stop `datasets` from reporting a download to its usage counter, unless the user has configured that."""
    from datasets import config  # Slow to import.

    previous_value = config.HF_UPDATE_DOWNLOAD_COUNTS
    if "HF_UPDATE_DOWNLOAD_COUNTS" not in os.environ:
        config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        yield
    finally:
        config.HF_UPDATE_DOWNLOAD_COUNTS = previous_value


def _collect_rows(source: Path | str, rows: Iterable[SourceRow]) -> list[SourceRow]:
    """Return `rows` as a list, or raise `InvalidInputError` if there are none or more than `MAX_SOURCE_ROWS`."""
    collected_rows = list(islice(rows, MAX_SOURCE_ROWS + 1))
    if len(collected_rows) > MAX_SOURCE_ROWS:
        raise InvalidInputError(
            f"{source} has more than {MAX_SOURCE_ROWS:,} rows.",
            "Filter it to the rows of your repositories.",
            code="too_many_rows",
        )
    if not collected_rows:
        raise InvalidInputError(f"{source} has no rows.", "Check that it is the right file.", code="no_rows")
    return collected_rows


def _enumerate_rows(source: Path | str, values: Iterable[object]) -> Iterator[SourceRow]:
    for row_number, value in enumerate(values, start=1):
        yield SourceRow.from_value(f"{source}, row {row_number}", value)


def _iter_value_rows(value: object, path: Path, line_number: int) -> Iterator[SourceRow]:
    """Yield the rows in the top-level JSON value that starts at `line_number`."""
    if isinstance(value, list):
        yield from _enumerate_rows(path, value)
    elif isinstance(value, dict) and value and all(isinstance(fields, dict) for fields in value.values()):
        for instance_id, fields in value.items():
            yield SourceRow.from_value(f"{path}, row {instance_id[:100]!r}", {"instance_id": instance_id} | fields)
    else:
        yield SourceRow.from_value(f"{path}, row {line_number}", value)


def _convert_decode_error(error: ValueError | RecursionError, path: Path, line_number: int) -> InvalidInputError:
    """Return the error to report for the top-level JSON value that starts at `line_number`."""
    if isinstance(error, json.JSONDecodeError):
        next_step = INVALID_ROW_NEXT_STEP
        if error.pos == 0:
            next_step = "Name a JSON, JSON Lines or Parquet file that contains only rows."
        cause = f"{path}, line {error.lineno}, column {error.colno}: it is not JSON ({error.msg})."
        return InvalidInputError(cause, next_step, code="invalid_json")

    if isinstance(error, DuplicateKeyError):
        cause = f"{path}, from line {line_number}: one object has the key {error.key!r:.100} twice."
        return InvalidInputError(cause, INVALID_ROW_NEXT_STEP, code="duplicate_key")

    cause = f"{path}, line {line_number}: it nests too deeply, or a number is too long."
    return InvalidInputError(cause, INVALID_ROW_NEXT_STEP, code="invalid_json")
