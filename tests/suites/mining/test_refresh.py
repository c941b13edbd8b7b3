"""Tests of the refresh of stored statements by `suite mine` and `suite check`."""

import json
import shutil

import pytest

from harness.storage.tasks import read_tasks
from harness.utils.cache import get_cache_directory
from suites.editing.edits import edit_statement
from suites.mining import refresh
from suites.mining.miner import mine_tasks
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder, build_scripted_agent, build_start_record

pytestmark = pytest.mark.slow

ISSUE_TITLE = "The net price of a refund includes tax"


@pytest.fixture(scope="module")
def mined_builder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("refresh")
    repo = create_sample_repo(directory / "repo", files={"src/lib.py": ""})
    files = {"src/lib.py": "def net_price(refund): ...\n", "tests/test_net.sh": "grep -q net_price src/lib.py\n"}
    repo.commit("Correct the net price of refunds (#8)", files)
    agents = {"ours": build_scripted_agent("incumbent"), "vendor": build_scripted_agent("challenger")}
    return TrialBuilder.from_repo(directory / "trial", repo, agents=agents).mine_tasks()


@pytest.fixture
def builder(mined_builder, tmp_path):
    return mined_builder.copy_to(tmp_path / "trial")


def add_exports(builder):
    pull_request = {"number": 8, "title": "Correct the net price", "body": "Fixes #7\n\nAll tests pass."}
    (builder.directory / "issues.json").write_text(json.dumps([{"number": 7, "title": ISSUE_TITLE}]))
    (builder.directory / "pulls.json").write_text(json.dumps([pull_request]))
    [settings] = builder.protocol["repositories"].values()
    settings["issues"] = ["issues.json", "pulls.json"]
    return builder.write_protocol().open_trial()


def read_statement(trial):
    [task] = read_tasks(trial.ledger).values()
    return trial.blobs.get_text(task.statement)


def test_mine_tasks_refreshes_statement_once_after_exports_change(builder, monkeypatch):
    trial = add_exports(builder)

    first_result = mine_tasks(trial)
    line_count = len(list(trial.ledger.read_lines()))
    monkeypatch.delattr(refresh, "compose_request")
    second_result = mine_tasks(trial)

    assert read_statement(trial).startswith(f"Correct the net price of refunds\n\n{ISSUE_TITLE}\n\nMake this change")
    assert len(first_result.notes) == 1
    assert not second_result.notes
    assert len(list(trial.ledger.read_lines())) == line_count


def test_mine_tasks_appends_nothing_if_unchanged_statement_is_composed_again(builder):
    trial = builder.open_trial()
    line_count = len(list(trial.ledger.read_lines()))
    shutil.rmtree(get_cache_directory() / refresh.CACHE_KIND, ignore_errors=True)

    mine_tasks(trial)

    assert len(list(trial.ledger.read_lines())) == line_count


def test_only_suite_check_refreshes_task_with_attempt(builder):
    trial = add_exports(builder)
    [task] = read_tasks(trial.ledger).values()
    trial.ledger.append(build_start_record(trial, task, "ours", 1, "dev", "run"))

    [note] = mine_tasks(trial).notes
    mined_statement = read_statement(trial)
    builder.run_command_json("suite", "check", "--static")

    assert "suite check" in note
    assert ISSUE_TITLE not in mined_statement
    assert ISSUE_TITLE in read_statement(builder.open_trial())


@pytest.mark.parametrize("is_sealed", [True, False], ids=["sealed", "edited"])
def test_suite_check_keeps_sealed_or_edited_statement(builder, is_sealed):
    trial = builder.open_trial()
    [task] = read_tasks(trial.ledger).values()
    if is_sealed:
        builder.update_protocol(suite={"dev": 0}, held_out={"runs_per_task": 1}).split_tasks().register()
    else:
        edit_statement(trial, task, "Refund the net price.")
    expected_statement = read_statement(builder.open_trial())
    add_exports(builder)

    builder.run_command_json("suite", "check", "--static")

    assert read_statement(builder.open_trial()) == expected_statement
