"""`cache list` and `cache prune`."""

import pytest

from harness.utils.cache import create_scratch_directory
from tests.support.cli import run_bakeoff_json
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow


def test_prune_removes_only_rebuildable_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("BAKEOFF_CACHE", str(tmp_path / "cache"))
    unrelated_directories = [tmp_path / "cache" / name / "holiday" for name in ("photos", "scratch")]
    for directory in unrelated_directories:
        directory.mkdir(parents=True)
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=0, fresh_count=1)

    def list_cache_kinds():
        return {usage["kind"] for usage in builder.run_command_json("cache", "list")["kinds"]}

    builder.run_command("suite", "mine")
    assert list_cache_kinds() >= {"history", "snapshots"}
    assert builder.run_command_json("cache", "prune", "--unused-days", 1)["bytes"] == 0
    assert builder.run_command_json("cache", "prune")["bytes"] > 0
    assert list_cache_kinds() == {"history"}
    assert all(directory.exists() for directory in unrelated_directories)

    [task] = builder.run_command_json("suite", "list")["tasks"]
    assert builder.run_command("shell", task["id"], "--", "cat", "src/base.sh").stdout == "echo base\n"


def test_prune_refuses_while_another_command_runs(tmp_path):
    with create_scratch_directory():
        error = run_bakeoff_json(tmp_path, "cache", "prune", expected_exit_code=3)
    assert error["code"] == "cache_in_use"
