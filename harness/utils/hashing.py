"""SHA-256 hashes of bytes and of JSON values. They are stored, so their definitions must never change."""

import hashlib
import json


def to_canonical_json(value: object) -> bytes:
    """Serialize `value` as JSON with sorted keys and no whitespace. Raise ValueError for NaN and infinity."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def hash_bytes(data: bytes) -> str:
    """Return the SHA-256 of `data`, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def hash_values(*values: object) -> str:
    """Return the hash of `values` as a canonical JSON array."""
    return hash_bytes(to_canonical_json(values))
