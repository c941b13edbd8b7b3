"""Tests of the data set reader's side effects. The importers' tests cover the file formats."""

import os

import pytest

from suites.tasks.row_readers import read_dataset_rows


@pytest.mark.slow
def test_read_dataset_rows_disables_download_counts_only_while_loading(monkeypatch):
    import datasets  # Slow to import.

    def load_dataset(name, **options):
        return [{"counted": datasets.config.HF_UPDATE_DOWNLOAD_COUNTS}]

    monkeypatch.delenv("HF_UPDATE_DOWNLOAD_COUNTS", raising=False)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
    monkeypatch.setattr(datasets, "load_dataset", load_dataset)

    [row] = read_dataset_rows("team/tasks", "test")

    assert row.fields["counted"] is False
    assert datasets.config.HF_UPDATE_DOWNLOAD_COUNTS is True
    assert "HF_UPDATE_DOWNLOAD_COUNTS" not in os.environ
