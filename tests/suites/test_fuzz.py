"""Fuzz tests: given a corrupted file, each reader returns a result or raises `InvalidInputError`."""

import json
import random

import pytest

from harness.errors import InvalidInputError
from suites.importers.commit_table import read_commit_rows
from suites.importers.harbor_files import read_harbor_row
from suites.statements.issue_tracker import read_tracker
from suites.tasks.row_readers import read_source_rows
from suites.validation.selection import resolve_pytest_node_ids

pytestmark = pytest.mark.slow

ITERATION_COUNT = 500
INSERTED_CHARACTERS = "\"',;:=[]{}#\\\n\r\t\0 09-.é\ufeff"
INSERTED_TOKENS = [*INSERTED_CHARACTERS, "null", "1e999", "true", "[]", "{}", '""', "\\ud800", "9" * 30]
DELETED_LENGTHS = [0, 1, 3, 8, 30]


def read_instance_fields(path):
    for row in read_source_rows(path, "file"):
        row.get_identifier("instance_id")
        row.get_patch("patch")
        row.get_test_names("FAIL_TO_PASS")
        row.get_datetime("created_at")


def read_harbor_fields(path):
    row = read_harbor_row(path.parent, None)
    row.get_text("base_commit")
    row.get_text("workdir")
    row.get_datetime("created_at")


def read_test_ids(path):
    resolve_pytest_node_ids(["a/b.py"], path.read_text("utf-8").split("\n"))


def mutate_text(text: str, rng: random.Random) -> str:
    """Replace one to three random spans of `text` with a token each."""
    for _ in range(rng.randrange(1, 4)):
        start = rng.randrange(len(text) + 1)
        token = rng.choice(INSERTED_TOKENS)
        end = start + rng.choice(DELETED_LENGTHS)
        text = text[:start] + token + text[end:]
    return text


INSTANCE = {"instance_id": "a-1", "patch": "+x", "FAIL_TO_PASS": '["t"]', "created_at": "2026-1-2 3:04:05+01:00"}
UNIX_TIME_INSTANCE = INSTANCE | {"created_at": 1609298073}
# By file name: the reader, and valid content.
FUZZ_TARGETS = {
    "rows.jsonl": (read_instance_fields, f"{json.dumps(INSTANCE)}\n{json.dumps(UNIX_TIME_INSTANCE)}"),
    "commits.csv": (read_commit_rows, 'commit,statement\nabcdef1,"Do\nit"\n'),
    "commits.txt": (read_commit_rows, "abcdef1\tDo it\nabcdef2\t\n"),
    "issues.json": (read_tracker, '[{"number": 1234, "title": "a", "body": null}]'),
    "issues.csv": (read_tracker, 'Issue key,Summary,Description\nPAY-1,a,"b"\n'),
    "task.toml": (
        read_harbor_fields,
        '[metadata]\nbase_commit = "a"\ncreated_at = 2026-01-02\n[environment]\nworkdir = "/a"',
    ),
    "test_ids.txt": (read_test_ids, "a.b.C::test_d[1-2]"),
}


@pytest.mark.parametrize("file_name", FUZZ_TARGETS)
def test_reader_accepts_corrupted_file_or_names_it_in_error(tmp_path, file_name):
    read_file, valid_text = FUZZ_TARGETS[file_name]
    path = tmp_path / file_name
    rng = random.Random(1)
    accepted_count = 0

    for _ in range(ITERATION_COUNT):
        text = mutate_text(valid_text, rng)
        path.write_text(text, "utf-8")
        try:
            read_file(path)
        except InvalidInputError as error:
            assert file_name in error.cause or str(tmp_path) in error.cause, text
        else:
            accepted_count += 1

    assert accepted_count > 0
