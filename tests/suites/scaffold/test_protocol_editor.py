"""Tests of edits to protocol.yaml that keep the user's text."""

import random

import pytest
import yaml

from harness.errors import InvalidInputError
from suites.scaffold.protocol_editor import set_value
from suites.scaffold.protocol_template import render_entry

BLOCK_TEXT = """\
# Our trial.
repositories:
    first:   # the service
        test: |
            make test
            # part of the command
        test_paths:
        - tests/
        # The last line of `first`.

# The limits.
sandbox: {memory: 2G}
"""
NEW_SETTINGS = {"source": "../second", "test": "run {junit}", "env": {"A": "b"}}


@pytest.mark.parametrize(
    "text",
    [
        BLOCK_TEXT,
        BLOCK_TEXT.replace("\n", "\r\n"),
        '{"repositories": {"first": {"test": "a"}}}',
        "repositories: {}  # none yet",
        "repositories:\nname: Trial\n",
        "name: Trial  # no repositories",
        "# Only a comment.\n",
    ],
)
def test_set_value_adds_repository_and_keeps_comments(text):
    edited_text = set_value(text, ("repositories", "second"), NEW_SETTINGS)

    expected = yaml.safe_load(text) or {}
    expected["repositories"] = (expected.get("repositories") or {}) | {"second": NEW_SETTINGS}
    assert yaml.safe_load(edited_text) == expected
    assert all(line.partition("#")[2] in edited_text for line in text.splitlines())
    assert ("\r\n" in edited_text) == ("\r\n" in text)


def test_set_value_comments_out_replaced_lines():
    edited_text = set_value(BLOCK_TEXT, ("repositories", "first", "test"), "run", comment_out=True)

    assert yaml.safe_load(edited_text)["repositories"]["first"] == {"test": "run", "test_paths": ["tests/"]}
    assert "        # test: |\n        #     make test\n" in edited_text


def test_set_value_removes_key():
    edited_text = set_value(BLOCK_TEXT, ("repositories", "first", "test_paths"), None)

    assert list(yaml.safe_load(edited_text)["repositories"]["first"]) == ["test"]


def test_set_value_refuses_to_change_aliased_mapping():
    text = "repositories:\n  first: &shared\n    test: a\n  second: *shared\n"

    with pytest.raises(InvalidInputError) as raised:
        set_value(text, ("repositories", "first", "test"), "b")

    assert raised.value.code == "protocol_not_editable"


def test_render_entry_preserves_every_command():
    rng = random.Random(1)
    tokens = ["a" * 30, " && ", "; then ", "; fi", " ", "  ", " #", ": ", "'", '"', "\n", "\t", "é", "{junit}", "- "]
    for _ in range(200):
        command = "".join(rng.choices(tokens, weights=[6] + [1] * (len(tokens) - 1), k=rng.randrange(1, 16)))

        text = render_entry(("repositories", "name"), {"test": command, "public": True})

        assert yaml.safe_load(text) == {"name": {"test": command, "public": True}}
