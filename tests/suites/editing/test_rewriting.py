"""Tests of `suite.rewrite_command`."""

import json

import pytest

from harness.errors import InfrastructureError
from harness.storage.egress import Egress
from harness.storage.tasks import read_tasks
from suites.editing import rewriting
from suites.mining.miner import mine_tasks
from suites.statements.closing_request import format_statement
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow


def create_rewriting_trial(tmp_path, rewrite_command, older_count=1) -> TrialBuilder:
    suite = {"rewrite_command": rewrite_command, "rewrite_recipient": "editor"}
    return TrialBuilder.from_sample_repo(tmp_path, older_count=older_count, suite=suite)


def test_rewrite_replaces_statement_and_records_egress(tmp_path):
    trial = create_rewriting_trial(tmp_path, "cat > request.json; echo Rewritten").mine_tasks().open_trial()

    [task] = read_tasks(trial.ledger).values()
    assert trial.blobs.get_text(task.statement) == format_statement("Rewritten")
    assert task.statement_by == "model"

    [egress] = trial.ledger.read_records(Egress)
    request = json.loads((trial.directory / "request.json").read_text())
    assert egress.tasks == (task.id,)
    assert egress.recipient == "editor"
    assert set(egress.parts) == set(request)


def test_rewrite_flags_statement_that_reveals_reference_patch(tmp_path):
    builder = create_rewriting_trial(tmp_path, "cat", older_count=0)
    files = {"src/a.sh": "rounding=upwards\n", "tests/test_a.sh": "test -f src/a.sh\n"}
    builder.repo.commit("Round the totals up", files)
    trial = builder.open_trial()

    [mined_task] = mine_tasks(trial).tasks

    [rewritten_task] = read_tasks(trial.ledger).values()
    assert mined_task.flags == ()
    assert rewritten_task.flags == ("states_edit",)


@pytest.mark.parametrize("rewrite_command", ["echo Partial; exit 1", "true", "exec sleep 60"])
def test_rewrite_failure_keeps_mined_statement(tmp_path, monkeypatch, rewrite_command):
    monkeypatch.setattr(rewriting, "REWRITE_TIMEOUT_SECONDS", 0.5)
    trial = create_rewriting_trial(tmp_path, rewrite_command).open_trial()

    with pytest.raises(InfrastructureError) as raised:
        mine_tasks(trial)

    [task] = read_tasks(trial.ledger).values()
    assert raised.value.code == "rewrite_failed"
    assert task.statement_by == "history"
