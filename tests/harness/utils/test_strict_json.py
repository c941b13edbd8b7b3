"""Rejection of duplicate keys in JSON."""

import json

import pytest

from harness.utils.strict_json import DuplicateKeyError, reject_duplicate_keys


def parse_strictly(text):
    return json.loads(text, object_pairs_hook=reject_duplicate_keys)


def test_reject_duplicate_keys_allows_same_key_in_different_objects():
    assert parse_strictly('{"a": 1, "b": {"a": 2}}') == {"a": 1, "b": {"a": 2}}


@pytest.mark.parametrize("text", ['{"a": 1, "b": 2, "b": 2}', '[{"a": {"b": 1, "b": 2}}]', '{"b": 1, "\\u0062": 2}'])
def test_reject_duplicate_keys_names_duplicate_key(text):
    with pytest.raises(DuplicateKeyError) as raised:
        parse_strictly(text)

    assert raised.value.key == "b"
