"""Detection and decoding of base64 in a stream. Proxies and mail use it for bodies and attachments."""

import binascii
import re
import string
from collections.abc import Iterator

MIN_BASE64_LENGTH = 40
MAX_BASE64_BUFFER_BYTES = 32 * 1024**2
ALIGNMENT_SAMPLE_LENGTH = 400
MIN_TEXT_FRACTION = 0.8
"""Below this fraction of valid UTF-8, an alignment is no better than any other."""

BASE64_ALPHABET = f"{string.ascii_letters}{string.digits}+/_-".encode()
BASE64_ALPHABET_WITH_ESCAPES = BASE64_ALPHABET + b"\\%\r\n"
BASE64_MASK_TABLE = bytes(ord("x" if byte in BASE64_ALPHABET_WITH_ESCAPES else " ") for byte in range(256))
"""Maps a log to a mask in which `find` locates candidates. A regular expression would be slower than the audit."""
BASE64_ESCAPE_PATTERN = re.compile(rb"\\{1,8}(?:([nr/])|u00(2[BbFf]))|%(2[BbFf])")
BASE64_RUN_PATTERN = re.compile(rb"(?:(?:[\w+/-]{4}){10,32}(?:\r?\n|\r\r?))+[\w+/-]*|[\w+/-]{40,}")
URL_SAFE_TO_STANDARD_TABLE = bytes.maketrans(b"-_", b"+/")
SIMPLE_ESCAPES = {b"n": b"\r", b"r": b"\r", b"/": b"/"}
"""An escaped line break becomes a carriage return, which does not count as a line of the log."""


class Base64Scanner:
    """An incremental scanner. Call `feed` with each chunk, and then with an empty chunk."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._line_number = 1

    def feed(self, chunk: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield the line number and the decoded contents of each run of base64 that ends in `chunk`."""
        complete_part = chunk.rstrip(BASE64_ALPHABET_WITH_ESCAPES)
        if chunk and not complete_part and len(self._buffer) < MAX_BASE64_BUFFER_BYTES:
            self._buffer += chunk
            return
        text = bytes(self._buffer) + complete_part
        self._buffer = bytearray(chunk[len(complete_part) :])

        counted_offset = 0
        for offset, candidate in _iter_candidates(text):
            self._line_number += text.count(b"\n", counted_offset, offset)
            counted_offset = offset
            yield from _decode_runs(candidate, self._line_number)
        self._line_number += text.count(b"\n", counted_offset)


def has_base64_run(text: bytes) -> bool:
    """Return whether a scanner would decode anything in `text`."""
    return any(any(_decode_runs(candidate, 1)) for _, candidate in _iter_candidates(text))


def _iter_candidates(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the bytes of each long span of base64 digits, escapes and line breaks."""
    mask = text.translate(BASE64_MASK_TABLE) + b" "
    shortest_span = b"x" * MIN_BASE64_LENGTH
    end = 0
    while (start := mask.find(shortest_span, end)) >= 0:
        end = mask.find(b" ", start)
        candidate = text[start:end]
        # A lowercase span is a hash, a path or an identifier.
        if not candidate.islower():
            yield start, candidate


def _decode_runs(candidate: bytes, line_number: int) -> Iterator[tuple[int, bytes]]:
    if b"\\" in candidate or b"%" in candidate:
        candidate = BASE64_ESCAPE_PATTERN.sub(_decode_escape, candidate)
    counted_offset = 0
    for run in BASE64_RUN_PATTERN.finditer(candidate):
        line_number += candidate.count(b"\n", counted_offset, run.start())
        counted_offset = run.start()
        digits = run[0].translate(URL_SAFE_TO_STANDARD_TABLE, b"\r\n")
        yield line_number, _decode_with_best_alignment(digits)


def _decode_escape(match: re.Match[bytes]) -> bytes:
    return SIMPLE_ESCAPES.get(match[1]) or binascii.unhexlify(match[2] or match[3])


def _decode_with_best_alignment(digits: bytes) -> bytes:
    """Decode from whichever of the first four offsets gives text, since a word or a path may precede the digits."""

    def measure_text_fraction(offset: int) -> float:
        sample = _decode_unpadded(digits[offset : offset + ALIGNMENT_SAMPLE_LENGTH])
        valid_bytes = sample.decode(errors="ignore").encode()
        return max(MIN_TEXT_FRACTION, len(valid_bytes) / len(sample))

    best_offset = max(range(4), key=measure_text_fraction)
    return _decode_unpadded(digits[best_offset:])


def _decode_unpadded(digits: bytes) -> bytes:
    # A single trailing digit cannot encode a byte.
    if len(digits) % 4 == 1:
        digits = digits[:-1]
    return binascii.a2b_base64(digits + b"==")
