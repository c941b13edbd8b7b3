"""The search for normalized phrases in escaped text."""

import html
import json
import unicodedata
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suites.egress.normalization import ALPHABET_FILTERS, decode_escapes
from tests.suites.egress.sample_phrases import CODE_LINE, MATCHER, NON_LATIN_LINE

ENCODERS = {
    "JSON": json.dumps,
    "JSON in JSON": lambda text: json.dumps(json.dumps(text)),
    "Go JSON": lambda text: json.dumps(text, ensure_ascii=False).replace("&", r"\u0026").replace("/", r"\/"),
    "Python bytes": lambda text: repr(text.encode()),
    "URL": quote,
    "form": quote_plus,
    "JSON in a URL": lambda text: quote(json.dumps(text)),
    "HTML": lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    "wrapped": lambda text: text.replace(", ", ",\n    ").replace('"', "'").replace(" total", "\n+  total"),
    "ANSI colours": lambda text: json.dumps(text.replace(" ", "\x1b[1;32m ")),
    "NFD": lambda text: unicodedata.normalize("NFD", text.replace("é", "")),
}
MAX_CHUNK_COUNT = 50


@pytest.mark.parametrize("line", [CODE_LINE, NON_LATIN_LINE], ids=["code", "non-Latin"])
@pytest.mark.parametrize("encoding", ENCODERS)
def test_find_matches_finds_escaped_line(line, encoding):
    encoded_line = ENCODERS[encoding](line).encode()
    assert len(MATCHER.find_matches([encoded_line])) == 1


@pytest.mark.slow
@given(st.text(), st.sampled_from(["JSON", "JSON in JSON", "URL", "JSON in a URL"]))
def test_decode_escapes_gives_same_letters_for_escaped_and_plain_text(text, encoding):
    text = text.replace("\b", "").replace("\f", "")
    escaped_text = decode_escapes(ENCODERS[encoding](text).encode())
    plain_text = decode_escapes(text.encode())
    for filter_alphabet in ALPHABET_FILTERS:
        assert filter_alphabet(escaped_text) == filter_alphabet(plain_text).replace(b"\n", b"")


@given(st.integers(1, 9000), st.integers(0, 3000))
def test_find_matches_reports_line_number_for_any_chunk_size(chunk_size, preceding_line_count):
    text = b"filler\n" * preceding_line_count + json.dumps(CODE_LINE).encode() + b"\nmore\n"
    chunk_size = max(chunk_size, len(text) // MAX_CHUNK_COUNT)
    chunks = [text[offset : offset + chunk_size] for offset in range(0, len(text), chunk_size)]
    assert list(MATCHER.find_matches(chunks).values()) == [preceding_line_count + 1]
