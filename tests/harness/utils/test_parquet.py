"""Tests of the streaming Parquet reader."""

import pyarrow.parquet
import pytest

from harness.errors import InvalidInputError
from harness.utils.parquet import BATCH_ROW_COUNT, iter_parquet_rows


def test_iter_parquet_rows_yields_every_batch_in_order(tmp_path):
    rows = [{"index": index} for index in range(2 * BATCH_ROW_COUNT + 1)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows.parquet")

    assert list(iter_parquet_rows(tmp_path / "rows.parquet")) == rows


def test_iter_parquet_rows_limits_decoded_size_of_repeated_values(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"patch": ["x" * 1000] * 1000}), tmp_path / "rows.parquet")

    with pytest.raises(InvalidInputError) as raised:
        list(iter_parquet_rows(tmp_path / "rows.parquet", max_bytes=100_000))

    assert raised.value.code == "file_too_large"


def test_iter_parquet_rows_rejects_other_formats(tmp_path):
    (tmp_path / "rows.parquet").write_text("text")

    with pytest.raises(InvalidInputError, match=r"rows\.parquet") as raised:
        list(iter_parquet_rows(tmp_path / "rows.parquet"))

    assert raised.value.code == "invalid_parquet"
