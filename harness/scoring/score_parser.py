"""Extracts the JSON object from a command's output. Numbers are parsed as `Decimal`, to retain their precision."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

MAX_MALFORMED_OBJECTS = 1000
MAX_QUOTED_CHARACTERS = 60
MAX_QUOTED_KEYS = 20
MIN_DECIMAL_EXPONENT = -400
"""Below the range of a float."""
DECIMAL_JSON_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal)
OBJECT_START_PATTERN = re.compile(r'\{\s*["}]')
MISSING = object()
"""The result of `get_dotted_key` for an absent key, since None is a JSON value."""


class InvalidScoreError(Exception):
    """A command's output lacks the required values. The message is a complete sentence that names the command."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message, code)
        self.message = message
        self.code = code

    def __str__(self) -> str:
        return self.message


class ParsedScores(NamedTuple):
    """The values that a command printed, by key."""

    values: dict[str, Any]
    complete_object_count: int
    """The number of objects that had every key. `values` is from the last of them."""


def get_dotted_key(document: Mapping[str, Any], key: str) -> Any:
    """Return the value of `key`, or `MISSING`. `latency.p50` is a key of that name, or else `p50` inside `latency`."""
    if key in document:
        return document[key]
    outer_key, separator, inner_key = key.partition(".")
    if separator and isinstance(document.get(outer_key), dict):
        return get_dotted_key(document[outer_key], inner_key)
    return MISSING


def format_json_value(value: object) -> str:
    """Return `value` as JSON, truncated for use in a message."""
    text = str(value) if isinstance(value, Decimal) else json.dumps(value, default=str)
    return text[:MAX_QUOTED_CHARACTERS]


def is_finite_decimal(value: object) -> bool:
    """Return whether `value` is a `Decimal` that is finite and within the range of a float."""
    if not isinstance(value, Decimal) or not value.is_finite():
        return False
    return math.isfinite(value) and value.adjusted() > MIN_DECIMAL_EXPONENT


def parse_printed_values(stdout: bytes, keys: Sequence[str], command_name: str) -> ParsedScores:
    """Return the values of `keys` in the last JSON object that has all of them. Ignore any other output.

    Raise `InvalidScoreError` if there is no such object. `command_name` is the subject of its message.
    """
    text = stdout.decode(errors="replace")
    best_document: dict[str, Any] | None = None
    best_values: dict[str, Any] = {}
    complete_object_count = 0
    for document in _iter_json_objects(text, command_name):
        values = _select_values(document, keys)
        if len(values) == len(keys):
            complete_object_count += 1
        if len(values) >= len(best_values):
            best_document = document
            best_values = values

    if not complete_object_count:
        _raise_missing_values_error(text, keys, best_document, command_name)
    return ParsedScores(best_values, complete_object_count)


def parse_scores(stdout: bytes, keys: Sequence[str]) -> ParsedScores:
    """Return a finite `Decimal` for each of `keys`, or raise `InvalidScoreError`. True is 1, and false is 0."""
    command_name = "The score command"
    parsed = parse_printed_values(stdout, keys, command_name)
    scores = {key: Decimal(value) if isinstance(value, bool) else value for key, value in parsed.values.items()}
    for key, score in scores.items():
        if not is_finite_decimal(score):
            raise _build_not_finite_error(command_name, key, format_json_value(score))
    return parsed._replace(values=scores)


def _iter_json_objects(text: str, command_name: str) -> Iterator[dict[str, Any]]:
    position = 0
    malformed_count = 0
    while match := OBJECT_START_PATTERN.search(text, position):
        try:
            document, position = DECIMAL_JSON_DECODER.raw_decode(text, match.start())
        except ValueError, ArithmeticError, RecursionError:
            position = match.end()
            malformed_count += 1
            if malformed_count > MAX_MALFORMED_OBJECTS:
                message = f"{command_name} printed over {MAX_MALFORMED_OBJECTS:,} malformed JSON objects."
                raise InvalidScoreError(message, "too_many_malformed_objects") from None
        else:
            yield document


def _select_values(document: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    values = {key: get_dotted_key(document, key) for key in keys}
    return {key: value for key, value in values.items() if value is not MISSING}


def _raise_missing_values_error(
    text: str, keys: Sequence[str], best_document: Mapping[str, Any] | None, command_name: str
) -> NoReturn:
    """Raise the most specific error. `best_document` is the object that had the most of `keys`."""
    for key in keys:
        # A lowercase `nan` or `inf` makes the whole object malformed.
        if match := re.search(rf'(?i)"{re.escape(key)}"\s*:\s*([-+]?(?:nan|inf))', text):
            raise _build_not_finite_error(command_name, key, match[1])
    if best_document is None:
        raise InvalidScoreError(f"{command_name} printed no JSON object on standard output.", "no_json_object")

    missing_keys = ", ".join(f"`{key}`" for key in keys if get_dotted_key(best_document, key) is MISSING)
    printed_keys = ", ".join(key[:MAX_QUOTED_CHARACTERS] for key in list(best_document)[:MAX_QUOTED_KEYS])
    raise InvalidScoreError(
        f"{command_name} printed no key {missing_keys}. It printed: {printed_keys or '{}'}.", "score_key_missing"
    )


def _build_not_finite_error(command_name: str, key: str, value_text: str) -> InvalidScoreError:
    message = f"{command_name} gave {value_text} for `{key}`, which is not a finite number."
    return InvalidScoreError(message, "score_not_finite")
