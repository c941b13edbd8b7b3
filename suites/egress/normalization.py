"""Normalization of text, so that a match survives quoting, escaping, indentation, colour codes and line wrapping."""

import html
import re
import string
import unicodedata
from collections.abc import Callable

NON_ALPHANUMERIC_BYTES = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}\n".encode()))
ASCII_BYTES_EXCEPT_NEWLINE = bytes(set(range(128)) - set(b"\n"))
LATIN_OR_NON_WORD_PATTERN = re.compile(r"[^\w\n]+|[^\n\u0370-\U0010ffff]+")

PERCENT_ESCAPE_PATTERN = re.compile(rb"%(?:25)*([0-9A-Fa-f]{2})")
WHITESPACE_ESCAPE_PATTERN = re.compile(rb"\\[rt]")
BACKSLASH_ESCAPE_PATTERN = re.compile(rb"\\(?:x([0-9A-Fa-f]{2})|u([0-9A-Fa-f]{4}(?:\\{1,8}u[0-9A-Fa-f]{4})*))")
HTML_ENTITY_PATTERN = re.compile(rb"&(?:amp;)*(#?[0-9A-Za-z]{1,8};)")
ANSI_COLOR_PATTERN = re.compile(rb"\x1b\[[0-9;]{0,40}m")


def decode_escapes(text: bytes) -> bytes:
    """Decode percent, backslash and HTML escapes, and remove NUL bytes and colour codes. Line numbers are preserved.

    Source code has escapes of its own, so a task's text must be decoded too.
    """
    if b"\0" in text:
        text = text.translate(None, b"\0")
    if b"%" in text:
        text = _substitute_escapes(text, PERCENT_ESCAPE_PATTERN, _decode_hex_byte)
    if b"\\" in text:
        # `replace` is much faster than a pattern, and this escape is the most frequent.
        text = text.replace(b"\\n", b"  ")
        text = WHITESPACE_ESCAPE_PATTERN.sub(b"  ", text)
        text = _substitute_escapes(text, BACKSLASH_ESCAPE_PATTERN, _decode_backslash_escape)
    if b"&" in text:
        text = _substitute_escapes(text, HTML_ENTITY_PATTERN, _decode_html_entity)
    if b"\x1b" in text:
        text = ANSI_COLOR_PATTERN.sub(b"", text)
    return text


def _substitute_escapes(text: bytes, pattern: re.Pattern[bytes], decode: Callable[[re.Match[bytes]], bytes]) -> bytes:
    return pattern.sub(lambda match: decode(match).replace(b"\n", b" "), text)


def _decode_hex_byte(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 16)])


def _decode_backslash_escape(match: re.Match[bytes]) -> bytes:
    if match[1]:
        return _decode_hex_byte(match)
    hex_digits = match[2].translate(None, b"\\u").decode()
    return bytes.fromhex(hex_digits).decode("utf-16-be", "ignore").encode()


def _decode_html_entity(match: re.Match[bytes]) -> bytes:
    return html.unescape(f"&{match[1].decode()}").encode()


def extract_ascii_alphanumerics(text: bytes) -> bytes:
    """Return only the ASCII letters, digits and newlines of `text`, which survive a wrong character encoding."""
    return text.translate(None, NON_ALPHANUMERIC_BYTES)


def extract_non_latin_letters(text: bytes) -> bytes:
    """Return only the non-Latin letters and newlines of `text`, in NFKD form. Empty if `text` is ASCII."""
    if text.isascii():
        return b""
    non_ascii_text = text.translate(None, ASCII_BYTES_EXCEPT_NEWLINE).decode(errors="ignore")
    normalized_text = unicodedata.normalize("NFKD", non_ascii_text)
    return LATIN_OR_NON_WORD_PATTERN.sub("", normalized_text).encode()


ALPHABET_FILTERS = (extract_ascii_alphanumerics, extract_non_latin_letters)


def count_weighted_letters(phrase: bytes) -> int:
    """Return the number of characters in `phrase`, counting a Chinese, Japanese or Korean character twice."""
    if phrase.isascii():
        return len(phrase)
    return sum(2 if unicodedata.east_asian_width(character) == "W" else 1 for character in phrase.decode())
