"""The content-addressed blob store."""

import pytest

from harness.errors import IntegrityError
from harness.storage.blobs import BlobStore


@pytest.fixture
def blobs(tmp_path):
    return BlobStore(tmp_path / "blobs")


def test_get_returns_stored_content(blobs):
    assert blobs.get(blobs.put(b"the diff")) == b"the diff"


def test_get_reports_modified_blob(blobs):
    blob_id = blobs.put(b"the diff")
    [blob_path] = blobs.directory.iterdir()
    blob_path.write_bytes(b"another diff")

    with pytest.raises(IntegrityError) as raised:
        blobs.get(blob_id)

    assert raised.value.code == "blob_modified"


@pytest.mark.parametrize(("blob_id", "expected_code"), [("0" * 64, "blob_missing"), ("diff.txt", "invalid_blob_id")])
def test_get_reports_unknown_id(blobs, blob_id, expected_code):
    with pytest.raises(IntegrityError) as raised:
        blobs.get(blob_id)

    assert raised.value.code == expected_code
