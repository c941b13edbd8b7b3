"""Rejection of JSON objects with duplicate keys, from which two parsers may read different values."""

from collections import Counter
from typing import Any


class DuplicateKeyError(ValueError):
    """A JSON object has `key` more than once."""

    def __init__(self, key: str) -> None:
        super().__init__(f"the key {key[:100]!r} occurs more than once")
        self.key = key


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict, or raise `DuplicateKeyError`. Pass it to `json.loads` as `object_pairs_hook`."""
    values = dict(pairs)
    if len(values) < len(pairs):
        key_counts = Counter(key for key, _ in pairs)
        [(duplicate_key, _)] = key_counts.most_common(1)
        raise DuplicateKeyError(duplicate_key)
    return values
