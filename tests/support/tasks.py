"""Task records that are built without mining."""

import json
from datetime import datetime, timedelta
from pathlib import Path

from harness.oracles.tests import RequiredTests
from harness.storage.tasks import Task
from harness.trial import Trial
from suites.statements.closing_request import format_statement
from suites.tasks.validity import attach_current_settings
from tests.support.repos import AS_OF, GitRepo

ZERO_DIGEST = "0" * 64


def build_task(task_id: str, repository: str, depth: int, date: datetime, blob: str, /, **fields) -> Task:
    """Return a task whose four blobs are `blob`, and whose commit ids derive from `depth`. `fields` override both."""
    defaults = {
        "commit": f"{depth + 1:040x}",
        "base_commit": f"{depth:040x}",
        "environment_commit": f"{depth:040x}",
        "statement": blob,
        "oracle": blob,
        "oracle_patch": blob,
        "solution": blob,
    }
    return Task(id=task_id, repository=repository, depth=depth, date=date, **(defaults | fields))


def build_stub_task(task_id: str, depth: int, days_ago, repository="sample", **fields) -> Task:
    """Return a task with no blobs and no commits, dated `days_ago` before AS_OF. The split reads nothing more."""
    empty_commits = {"commit": "", "base_commit": "", "environment_commit": ""}
    date = AS_OF - timedelta(days=days_ago)
    return build_task(task_id, repository, depth, date, ZERO_DIGEST, **(empty_commits | fields))


def record_feature_tasks(trial: Trial, repo: GitRepo, repository="sample") -> list[Task]:
    """Record each commit after the first that changes tests/ as a task, as mining would, without running its tests."""
    log_entries = repo.run_git("log", "--reverse", "-p", "--format=%x00%H %P %cI%n%s").split("\0")[2:]
    tasks = []
    for depth, log_entry in enumerate(log_entries, start=1):
        header, *file_diffs = log_entry.split("diff --git")
        metadata, subject = header.splitlines()[:2]
        commit, base_commit, date = metadata.split()
        test_diffs = [diff for diff in file_diffs if diff.startswith(" a/tests/")]
        if not test_diffs:
            continue
        source_diffs = [diff for diff in file_diffs if diff not in test_diffs]
        test_paths = [diff.split()[0].removeprefix("a/") for diff in test_diffs]
        test_ids = [f"tests::{Path(path).name}" for path in test_paths]
        required_tests = RequiredTests(selection=test_paths, fail_to_pass=test_ids)
        task = Task(
            id=f"t{commit[:11]}",
            repository=repository,
            commit=commit,
            base_commit=base_commit,
            environment_commit=base_commit,
            date=date,
            depth=depth,
            statement=trial.blobs.put(format_statement(subject)),
            oracle=trial.blobs.put(required_tests.model_dump_json()),
            oracle_patch=trial.blobs.put(_join_diffs(test_diffs)),
            solution=trial.blobs.put(_join_diffs(source_diffs)),
        )
        tasks.append(attach_current_settings(trial, task))
    trial.ledger.append(*tasks)
    return tasks


def _join_diffs(file_diffs) -> str:
    return "".join(f"diff --git{diff.rstrip()}\n" for diff in file_diffs)


def write_jsonl(path: Path, rows) -> Path:
    """Write `rows` as JSON Lines, and return `path`."""
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path
