"""Tests of the validation of the curator's answers."""

import json

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from suites.curation.answers import (
    MAX_REQUEST_CHARACTERS,
    Entailment,
    UnusableAnswerError,
    parse_request,
    parse_waivers,
)
from suites.statements.closing_request import CLOSING_REQUEST
from suites.tasks.findings import list_waived_tests

PATCH = b"--- a/core.py\n+++ b/core.py\n@@ -1 +1 @@\n-    return x\n+    return x + x\n"


def encode_verdicts(*verdicts) -> bytes:
    entries = [{"tests": tests, "reason": "A reason.", "entailed_by": source} for tests, source in verdicts]
    return json.dumps({"verdicts": entries}).encode()


def test_request_loses_byte_order_mark_and_closing_request():
    answer = f"\ufeffDouble numbers\r\n\r\n{CLOSING_REQUEST}\r\n".encode()

    assert parse_request(answer, PATCH) == "Double numbers"


@pytest.mark.parametrize(
    "answer",
    [
        b" \n",
        CLOSING_REQUEST.encode(),
        b"Double \xff",
        b"Double \x1b[2J",
        b"x" * (MAX_REQUEST_CHARACTERS + 1),
        b"Apply reference.patch",
        b"See /bakeoff/input",
        b"Double numbers:\n```diff\n+    return x + x\n```",
    ],
    ids=range(8),
)
def test_unusable_request_is_rejected(answer):
    with pytest.raises(UnusableAnswerError):
        parse_request(answer, PATCH)


@pytest.mark.parametrize(
    "answer",
    [
        b"All fair.",
        b"[" * 10_000,
        b'{"verdicts": [{"tests": [1, 2], "reason": " ", "entailed_by": "nothing"}]}',
        encode_verdicts(([1, 2], "intuition")),
        encode_verdicts(([1], "statement")),
        encode_verdicts(([1, 2], "statement"), ([2], "nothing")),
        encode_verdicts(([1, 2], "statement"), ([0], "nothing")),
    ],
    ids=range(7),
)
def test_unusable_verdicts_are_rejected(answer):
    with pytest.raises(UnusableAnswerError):
        parse_waivers(answer, ["a", "b"])


@hypothesis_settings(max_examples=25)
@given(st.dictionaries(st.text('ab[] \n"é', min_size=1), st.sampled_from(Entailment), max_size=5))
def test_exactly_the_unentailed_tests_are_waived(entailment_by_test):
    answer = encode_verdicts(*(([number], source) for number, source in enumerate(entailment_by_test.values(), 1)))

    waivers = parse_waivers(answer, list(entailment_by_test))

    assert list_waived_tests(waivers) == {test for test, source in entailment_by_test.items() if source == "nothing"}
