"""Tests of `suite edit` and `suite drop`."""

import pytest

from harness.storage.tasks import Task, read_tasks
from suites.mining.miner import mine_tasks
from tests.support.trials import TrialBuilder


@pytest.mark.slow
def test_edit_and_drop_commands_append_records_that_mining_respects(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=2).mine_tasks()
    trial = builder.open_trial()
    edited_id, dropped_id = read_tasks(trial.ledger)

    builder.run_command("suite", "edit", edited_id, env={"VISUAL": "sed -i s/Make/Let/"}, in_process=True)
    builder.run_command("suite", "drop", dropped_id, "--why", "too easy", in_process=True)

    show_result = builder.run_command("suite", "show", dropped_id, "--json", expected_exit_code=2, in_process=True)
    assert show_result.json["code"] == "task_dropped"
    assert "too easy" in show_result.stdout

    [listed_task] = builder.run_command_json("suite", "list", in_process=True)["tasks"]
    assert listed_task["id"] == edited_id
    assert listed_task["statement"].startswith("Let feature 1")
    assert listed_task["statement_by"] == "person"

    assert len(trial.ledger.read_records(Task)) == 3
    assert mine_tasks(trial).tasks == []
