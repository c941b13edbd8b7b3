"""Streaming reader for Parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.errors import InvalidInputError

BATCH_ROW_COUNT = 16
"""Small, because a batch is decoded in full before its size can be checked."""


def iter_parquet_rows(path: Path, max_bytes: int | None = None) -> Iterator[dict[str, Any]]:
    """Yield each row of the Parquet file at `path` as a dict by column name.

    Raise `InvalidInputError` if the file cannot be read, or if its decoded data exceeds `max_bytes`.
    """
    import pyarrow.parquet  # Slow to import.

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            row_groups = map(file.metadata.row_group, range(file.num_row_groups))
            _require_within_limit(path, sum(row_group.total_byte_size for row_group in row_groups), max_bytes)

            # The metadata counts a repeated value once, so the decoded size is checked too.
            decoded_bytes = 0
            for batch in file.iter_batches(BATCH_ROW_COUNT):
                decoded_bytes += batch.nbytes
                _require_within_limit(path, decoded_bytes, max_bytes)
                yield from batch.to_pylist()
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise InvalidInputError(
            f"Cannot read {path} as Parquet: {error}", "Check that it is the right file.", code="invalid_parquet"
        ) from None


def _require_within_limit(path: Path, byte_count: int, max_bytes: int | None) -> None:
    if max_bytes is not None and byte_count > max_bytes:
        raise InvalidInputError(
            f"Cannot read {path} as Parquet: it unpacks to more than {max_bytes:,} bytes.",
            "Check that it is the right file.",
            code="file_too_large",
        )
