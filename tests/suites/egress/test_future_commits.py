"""Detection of an agent's access to future commits."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from harness.storage.tasks import read_tasks_in_split
from suites.egress import future_commits
from suites.egress.future_commits import find_future_commit_access
from tests.support.tasks import record_feature_tasks
from tests.support.trials import TrialBuilder

QUOTATION_CLAUSE = "its mount knowledge quotes the fix or the tests of a held-out or fresh task"


@pytest.fixture(scope="module")
def template_builder(tmp_path_factory) -> TrialBuilder:
    """A trial with one task in each split."""
    directory = tmp_path_factory.mktemp("future-commits")
    builder = TrialBuilder.from_sample_repo(directory, older_count=2, fresh_count=1, suite={"dev": 1})
    record_feature_tasks(builder.open_trial(), builder.repo)
    return builder.split_tasks()


@pytest.fixture
def mount_directory(tmp_path) -> Path:
    directory = tmp_path / "knowledge"
    directory.mkdir()
    return directory


@pytest.fixture
def builder(template_builder: TrialBuilder, mount_directory, tmp_path) -> TrialBuilder:
    """A copy of the trial in which the agent `theirs` mounts `mount_directory`."""
    return template_builder.copy_to(tmp_path / "trial").update_agent("theirs", mounts=[str(mount_directory)])


def read_oracle_patch(builder: TrialBuilder, split: str) -> str:
    trial = builder.open_trial()
    [task] = read_tasks_in_split(trial.ledger, split)
    return trial.blobs.get_text(task.oracle_patch)


def get_last_added_line(patch: str) -> str:
    return patch.rpartition("\n+")[2]


def write_patch_file(directory: Path, patch: str) -> None:
    (directory / "answer.patch").write_text(patch)


def write_json_notes(directory: Path, patch: str) -> None:
    (directory / "memory.jsonl").write_text(json.dumps({"seen": get_last_added_line(patch)}))


def write_search_index(directory: Path, patch: str) -> None:
    with closing(sqlite3.connect(directory / "index.db", autocommit=True)) as connection:
        connection.execute("create table chunks as select ? as code", [get_last_added_line(patch)])


@pytest.mark.parametrize("write_quotation", [write_patch_file, write_json_notes, write_search_index])
@pytest.mark.parametrize(
    ("split", "expected_clauses"), [("dev", []), ("held_out", [QUOTATION_CLAUSE]), ("fresh", [QUOTATION_CLAUSE])]
)
def test_find_future_commit_access_reports_quotation_unless_task_is_dev(
    builder, mount_directory, write_quotation, split, expected_clauses
):
    assert find_future_commit_access(builder.open_trial(), "theirs") == []

    write_quotation(mount_directory, read_oracle_patch(builder, split))

    assert find_future_commit_access(builder.open_trial(), "theirs") == expected_clauses


@pytest.mark.slow
def test_find_future_commit_access_returns_clauses_that_seals_store(builder, mount_directory, tmp_path, monkeypatch):
    """A changed clause would make every existing seal that holds it differ from its protocol."""
    clone_directory = tmp_path / "install/packages/clone"
    builder.repo.run_git("clone", "-q", ".", clone_directory)
    write_patch_file(mount_directory, read_oracle_patch(builder, "fresh"))
    builder.update_agent(
        "theirs",
        mounts=[str(clone_directory), str(mount_directory)],
        files={"~/copy": str(clone_directory / "src/feature_3.sh"), "~/notes": str(mount_directory / "answer.patch")},
        host_tools={"search": {"command": "true"}, "lint": {"command": "true", "stops_at_base_commit": True}},
        services={"index": {"url": "https://index.test"}},
    )
    monkeypatch.setattr(future_commits, "load_agent_preset", lambda agent: SimpleNamespace(package="sample-agent"))
    monkeypatch.setattr(future_commits, "require_installed_package", lambda trial, agent_name: True)
    monkeypatch.setattr(future_commits, "get_install_directory", lambda preset: tmp_path / "install")

    assert find_future_commit_access(builder.open_trial(), "theirs") == [
        "its mount clone holds a copy of code from sample",
        "its own file ~/copy holds a copy of code from sample",
        "its package sample-agent holds a copy of code from sample",
        "its mount knowledge quotes the fix or the tests of a held-out or fresh task",
        "its own file ~/notes quotes the fix or the tests of a held-out or fresh task",
        "its host tool search is not declared to stop at the base commit",
        "its service index is not declared to stop at the base commit",
    ]


def test_find_future_commit_access_repeats_cached_search_when_oracle_patch_changes(
    builder, mount_directory, monkeypatch
):
    new_line = "check_that_every_invoice_rounds_half_to_even_in_every_currency"
    new_patch = f"--- /dev/null\n+++ b/tests/test_new.sh\n@@ -0,0 +1 @@\n+{new_line}\n"
    write_patch_file(mount_directory, new_patch)
    search_spy = mock.Mock(wraps=future_commits._search_for_task_code)
    monkeypatch.setattr(future_commits, "_search_for_task_code", search_spy)
    for _ in range(2):
        assert find_future_commit_access(builder.open_trial(), "theirs") == []
    assert search_spy.call_count == 1

    trial = builder.open_trial()
    [task] = read_tasks_in_split(trial.ledger, "held_out")
    builder.add_records(task.model_copy(update={"oracle_patch": trial.blobs.put(new_patch)}))

    assert find_future_commit_access(builder.open_trial(), "theirs") == [QUOTATION_CLAUSE]
    assert search_spy.call_count == 2
