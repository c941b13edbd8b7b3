import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.scoring.score_parser import InvalidScoreError, parse_printed_values, parse_scores


@pytest.mark.parametrize(
    "stdout",
    [
        b'{"a": 1.5}',
        b'loading {model}\n{"a": 1.5}\ndone in 3 s\n',
        b'{"level": "info"}\n{"a": 1.5}\n{"level": "done"}\n',
        b'result: {\r\n  "a": 1.5,\r\n  "b": NaN\r\n}\r\n',
        b'\xef\xbb\xbf\xff\x1b[32m{"a": 15e-1}\x1b[0m',
        b'{"a": 0}\n{"a": 1.5}',
        b'{"broken": \n{"a": 1.5}',
    ],
)
def test_parse_scores_ignores_other_output(stdout):
    assert parse_scores(stdout, ["a"]).values == {"a": Decimal("1.5")}


def test_parse_scores_resolves_dotted_keys():
    parsed = parse_scores(b'{"time": {"p50": 2}, "p99.9": 3}', ["time.p50", "p99.9"])

    assert parsed.values == {"time.p50": 2, "p99.9": 3}


def test_parse_scores_converts_booleans():
    assert parse_scores(b'{"ok": true}', ["ok"]).values == {"ok": Decimal(1)}


@pytest.mark.parametrize(
    ("stdout", "code", "expected_text"),
    [
        (b"", "no_json_object", "standard output"),
        (b"{'a': 1}", "no_json_object", "standard output"),
        (b'{"A": 1}', "score_key_missing", "`a`. It printed: A"),
        (b'{"a": NaN}', "score_not_finite", "NaN for `a`"),
        (b'{"a": nan}', "score_not_finite", "nan for `a`"),
        (b'{"a": -Infinity}', "score_not_finite", "-Infinity for `a`"),
        (b'{"a": 1e999}', "score_not_finite", "1E+999 for `a`"),
        (b'{"a": null}', "score_not_finite", "null for `a`"),
        (b'{"a": "fast"}', "score_not_finite", '"fast" for `a`'),
        pytest.param(b'{"x" ' * 2000, "too_many_malformed_objects", "1,000", id="malformed"),
    ],
)
def test_parse_scores_rejects_invalid_output(stdout, code, expected_text):
    with pytest.raises(InvalidScoreError) as raised:
        parse_scores(stdout, ["a"])

    assert raised.value.code == code
    assert expected_text in raised.value.message


def test_parse_printed_values_names_command_in_error():
    with pytest.raises(InvalidScoreError, match=r"^`measure` "):
        parse_printed_values(b"", ["a"], "`measure`")


@given(st.floats(-1e300, 1e300), st.text(st.characters(codec="utf-8", exclude_characters="{")))
def test_parse_scores_round_trips_any_float_among_log_output(number, log_output):
    stdout = f"{log_output}\n{json.dumps({'a': number})}\n{log_output}".encode()

    assert float(parse_scores(stdout, ["a"]).values["a"]) == number
