"""Detection of credentials, with the patterns of detect-secrets. None is ever verified against its service."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.filters.heuristic import is_templated_secret
from detect_secrets.plugins.base import RegexBasedDetector
from detect_secrets.plugins.basic_auth import BasicAuthDetector
from detect_secrets.plugins.ip_public import IPPublicDetector
from detect_secrets.plugins.keyword import KeywordDetector
from detect_secrets.plugins.private_key import PrivateKeyDetector

from harness.protocol.model import Protocol
from harness.utils.hashing import hash_values
from suites.export.secret_prefilter import iter_candidate_lines

PLACEHOLDER_SECRET_PATTERN = re.compile(
    r"(?i).{0,4}|.*(example|dummy|changeme|xxxx).*|(my|your)?_?(pass(word|wd)?|secret|token)\d*"
)
PRIVATE_KEY_HEADER_PATTERN = re.compile("|".join(pattern.pattern for pattern in PrivateKeyDetector.denylist).encode())
PRIVATE_KEY_MARKERS = {
    b"PRIVATE KEY" if "PRIVATE KEY" in pattern.pattern else pattern.pattern.encode()
    for pattern in PrivateKeyDetector.denylist
}
PRIVATE_KEY_FOOTER = b"-----END"
SCAN_BATCH_BYTES = 16 * 1024**2
SCAN_WINDOW_BYTES = 2000
"""Some patterns take quadratic time, so a longer line is searched in overlapping windows."""
MIN_KEY_LENGTH = 12
PRIVATE_KEY_SAMPLE_BYTES = 400
SECRET_ID_LENGTH = 10


@dataclass(frozen=True)
class DetectedSecret:
    """The first occurrence of a secret. It does not hold the secret's value."""

    id: str
    """A hash of the value, which `--accept` takes."""
    kind: str
    location: str


class SecretScanner:
    """Collects pattern matches, and the values of `api_keys`, which maps the names of variables to them."""

    def __init__(self, api_keys: Mapping[str, bytes]) -> None:
        self._api_keys = api_keys
        self._secrets_by_id: dict[str, DetectedSecret] = {}
        self._detectors = create_line_detectors()
        self._scanned_lines: set[bytes] = set()
        self._pending_locations: list[str] = []
        self._pending_texts: list[bytes] = []
        self._pending_bytes = 0

    def list_secrets(self) -> list[DetectedSecret]:
        """Return the distinct secrets in all that was scanned."""
        self._scan_pending_texts()
        return list(self._secrets_by_id.values())

    def scan_chunks(self, location: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield `chunks` unchanged, and scan each. Binary data is searched only for `api_keys`."""
        incomplete_line = b""
        for chunk in chunks:
            text = incomplete_line + chunk
            for variable_name, key in self._api_keys.items():
                if key in text:
                    self._add_secret(f"The key in ${variable_name}", os.fsdecode(key), location)
            if b"\0" not in text:
                self._scan_text(location, text)
            incomplete_line = text[-SCAN_WINDOW_BYTES:].rpartition(b"\n")[2]
            yield chunk

    def scan_protocol_text(self, location: str, text: str) -> None:
        """Scan a protocol, in which, unlike in source code, any value under a key such as `PASSWORD` is a secret."""
        keyword_detector = KeywordDetector()
        for line_number, line in enumerate(text.splitlines(), start=1):
            key, _, value = line.strip().partition(": ")
            if key.isupper() and key.endswith(("TOKEN", "_KEY")) and len(value) >= MIN_KEY_LENGTH:
                self._add_secret(KeywordDetector.secret_type, value, location)
            for secret in keyword_detector.analyze_line(location, line, line_number):
                self._add_secret(secret.type, secret.secret_value, location)

    def _scan_text(self, location: str, text: bytes) -> None:
        # Only the header of a private key matches, and every key has the same one.
        for header in PRIVATE_KEY_HEADER_PATTERN.finditer(text) if has_private_key_marker(text) else ():
            key_body = text[header.end() : header.end() + PRIVATE_KEY_SAMPLE_BYTES].partition(PRIVATE_KEY_FOOTER)[0]
            self._add_secret(PrivateKeyDetector.secret_type, key_body.decode(errors="replace"), location)

        self._pending_locations.append(location)
        self._pending_texts.append(text)
        self._pending_bytes += len(text)
        if self._pending_bytes >= SCAN_BATCH_BYTES:
            self._scan_pending_texts()

    def _scan_pending_texts(self) -> None:
        """Scan each distinct line once, since the versions of a file share most of their lines."""
        patterns = [pattern for detector in self._detectors for pattern in detector.denylist]
        for text_index, line in iter_candidate_lines(self._pending_texts, patterns):
            if line not in self._scanned_lines:
                self._scanned_lines.add(line)
                for window in _iter_windows(line):
                    self._scan_window(self._pending_locations[text_index], window)
        self._pending_locations.clear()
        self._pending_texts.clear()
        self._pending_bytes = 0

    def _scan_window(self, location: str, window: str) -> None:
        for detector in self._detectors:
            for pattern in detector.denylist:
                for match in pattern.finditer(window):
                    value = match[1] if isinstance(detector, BasicAuthDetector) else match[0]
                    if not _is_placeholder(value):
                        self._add_secret(detector.secret_type, value, location)

    def _add_secret(self, kind: str, value: str, location: str) -> None:
        secret_id = hash_values("secret", value)[:SECRET_ID_LENGTH]
        self._secrets_by_id.setdefault(secret_id, DetectedSecret(secret_id, kind, location))


def has_private_key_marker(text: bytes) -> bool:
    """Return whether `text` may have the header of a private key. This is much faster than the pattern."""
    return any(map(text.__contains__, PRIVATE_KEY_MARKERS))


def create_line_detectors() -> list[RegexBasedDetector]:
    """Return the detectors whose patterns match an entire secret within one line, in a fixed order."""
    return [
        detector_type()
        for _, detector_type in sorted(get_mapping_from_secret_type_to_class().items())
        if issubclass(detector_type, RegexBasedDetector) and detector_type not in (IPPublicDetector, PrivateKeyDetector)
    ]


def read_api_keys(protocol: Protocol) -> dict[str, bytes]:
    """Return the value of each `key_env` variable that is set and long enough to be distinctive."""
    keys = {}
    for agent in protocol.agents.values():
        for endpoint in (*agent.all_apis.values(), *agent.services.values()):
            if endpoint.key_env and len(os.environ.get(endpoint.key_env, "")) >= MIN_KEY_LENGTH:
                keys[endpoint.key_env] = os.fsencode(os.environ[endpoint.key_env])
    return keys


def _iter_windows(line: bytes) -> Iterator[str]:
    step = SCAN_WINDOW_BYTES // 2
    for start in range(0, max(1, len(line) - step), step):
        yield line[start : start + SCAN_WINDOW_BYTES].decode(errors="replace")


def _is_placeholder(value: str) -> bool:
    return bool(PLACEHOLDER_SECRET_PATTERN.fullmatch(value.strip(' "=:')) or is_templated_secret(value))
