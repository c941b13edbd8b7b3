"""Removal of keys from everything that is returned to an agent or stored."""

import os

MIN_SECRET_LENGTH = 8
"""A shorter key is a placeholder, such as `none`, and redacting it would corrupt the code in a response."""
REDACTION_MARKER = b"[redacted]"


def get_secret_variants(key: str) -> set[bytes]:
    """Return the byte strings to redact for `key`: with and without a scheme prefix such as `Bearer`."""
    variants = [key.strip(), *key.split()[-1:]]
    return {os.fsencode(variant) for variant in variants if len(variant) >= MIN_SECRET_LENGTH}


def redact_secrets(data: bytes, secrets: set[bytes]) -> bytes:
    """Replace every occurrence of `secrets` in `data`, longest first, with `REDACTION_MARKER`."""
    for secret in sorted(secrets, key=len, reverse=True):
        data = data.replace(secret, REDACTION_MARKER)
    return data


class StreamRedactor:
    """Redacts secrets from a stream, including those that span chunks."""

    def __init__(self, secrets: set[bytes]) -> None:
        self._secrets = secrets
        self._buffer = b""

    def feed(self, chunk: bytes, *, final: bool) -> bytes:
        """Return the redacted data that can be sent. Unless `final`, buffer a suffix that could start a secret."""
        data = redact_secrets(self._buffer + chunk, self._secrets)
        split_index = len(data)
        if not final:
            split_index = min((_find_partial_secret(secret, data) for secret in self._secrets), default=split_index)
        self._buffer = data[split_index:]
        return data[:split_index]


def _find_partial_secret(secret: bytes, data: bytes) -> int:
    """Return the start of the longest suffix of `data` that is a proper prefix of `secret`, or else `len(data)`."""
    first_byte = secret[:1]
    index = data.find(first_byte, max(0, len(data) - len(secret) + 1))
    while index != -1 and not secret.startswith(data[index:]):
        index = data.find(first_byte, index + 1)
    return len(data) if index == -1 else index
