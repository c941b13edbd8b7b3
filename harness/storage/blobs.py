"""Content-addressed storage for private data, so that the ledger can be shared and verified without that data."""

import re
from pathlib import Path
from typing import Annotated

from harness.errors import IntegrityError
from harness.utils.filesystem import write_file_atomically
from harness.utils.hashing import hash_bytes

BlobId = Annotated[str, "blob"]
"""The SHA-256 of a blob's content. Verification finds the fields that refer to blobs by this annotation."""
BLOB_ID_PATTERN = re.compile("[0-9a-f]{64}")


class BlobStore:
    """Immutable files in `directory`, each named by its hash. The first `put` creates the directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get_path(self, blob_id: BlobId) -> Path:
        """Return the blob's path, which may not exist. Raise `IntegrityError` if `blob_id` is not a SHA-256."""
        if not BLOB_ID_PATTERN.fullmatch(blob_id):
            raise IntegrityError(
                f"{blob_id!r} is not a valid blob id.", "Run `bakeoff verify`.", code="invalid_blob_id"
            )
        return self.directory / blob_id

    def put(self, data: bytes | str) -> BlobId:
        """Store `data` durably, unless it is already stored, and return its id. Text is encoded as UTF-8."""
        content = data.encode(errors="replace") if isinstance(data, str) else data
        blob_id = hash_bytes(content)
        path = self.get_path(blob_id)
        if not path.exists():
            self.directory.parent.mkdir(mode=0o700, exist_ok=True)
            self.directory.mkdir(exist_ok=True)
            write_file_atomically(path, content)
        return blob_id

    def get(self, blob_id: BlobId) -> bytes:
        """Return the blob's content. Raise `IntegrityError` if it is missing or does not match its id."""
        next_step = f"Restore {self.directory} from a backup, then run `bakeoff verify`."
        try:
            content = self.get_path(blob_id).read_bytes()
        except FileNotFoundError:
            raise IntegrityError(f"The blob {blob_id} is missing.", next_step, code="blob_missing") from None

        if hash_bytes(content) != blob_id:
            raise IntegrityError(f"The blob {blob_id} was changed.", next_step, code="blob_modified")
        return content

    def get_text(self, blob_id: BlobId) -> str:
        """Return the blob's content decoded as UTF-8, with invalid bytes replaced."""
        return self.get(blob_id).decode(errors="replace")
