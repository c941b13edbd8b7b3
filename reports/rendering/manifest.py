"""manifest.json, which lists the hash of each file of a report. Its own SHA-256 is the report's fingerprint.

The files state that fingerprint, so each is hashed with `FINGERPRINT_PLACEHOLDER` in its position.
"""

from collections.abc import Mapping

from harness.storage.ledger import FrozenModel
from harness.utils.hashing import hash_bytes
from reports.model import FINGERPRINT_PLACEHOLDER

MANIFEST_FILE_NAME = "manifest.json"


class Manifest(FrozenModel):
    """The content of manifest.json."""

    files: dict[str, str]
    """By file name, the SHA-256 of the file with the placeholder instead of the fingerprint."""

    def matches_file(self, name: str, content: bytes, fingerprint: str) -> bool:
        """Return whether `content` is, byte for byte, the file `name` of the report with this `fingerprint`."""
        placeholder = FINGERPRINT_PLACEHOLDER.encode()
        if placeholder in content:  # Otherwise a file with the fingerprint blanked out would have the same hash.
            return False
        return hash_bytes(content.replace(fingerprint.encode(), placeholder)) == self.files.get(name)


def build_fingerprinted_files(files: Mapping[str, bytes]) -> tuple[dict[str, bytes], str]:
    """Return `files` with the fingerprint instead of each placeholder and with their manifest, and the fingerprint."""
    manifest = Manifest(files={name: hash_bytes(content) for name, content in sorted(files.items())})
    manifest_content = manifest.model_dump_json(indent=1).encode() + b"\n"
    fingerprint = hash_bytes(manifest_content)
    fingerprinted_files = {
        name: content.replace(FINGERPRINT_PLACEHOLDER.encode(), fingerprint.encode()) for name, content in files.items()
    }
    return fingerprinted_files | {MANIFEST_FILE_NAME: manifest_content}, fingerprint
