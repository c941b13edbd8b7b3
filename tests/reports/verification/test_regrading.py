"""`verify --regrade`, on attempts that ran in a sandbox."""

import json

import pytest

from harness.oracles.base import Grade
from harness.storage.reasons import GradeReason
from harness.storage.tasks import read_tasks
from reports.verification.verifier import verify_evidence
from tests.support.reports import rewrite_ledger

pytestmark = pytest.mark.slow


@pytest.fixture
def builder(sandboxed_trial, tmp_path):
    return sandboxed_trial.copy_to(tmp_path / "trial")


def test_regrade_confirms_recorded_outcomes(builder):
    result = verify_evidence(builder.directory, regrade=True)

    assert "Graded again, with the same outcome: 2 attempts." in result.checked


def test_regrade_detects_forged_chain_and_grade(builder):
    trial = builder.open_trial()
    forged_grade = {"outcome": "resolved", "reason": "resolved"}
    details_blob_id = trial.blobs.put(Grade(**forged_grade).model_dump_json())

    def resolve_all_attempts(entries):
        for entry in entries:
            if entry["kind"] == "attempt_graded":
                entry["data"].update(forged_grade, details=details_blob_id, failed_tests=None)

    rewrite_ledger(trial.ledger.path, resolve_all_attempts)
    assert verify_evidence(builder.directory).problems == []

    [error] = builder.run_command_json("verify", "--regrade", expected_exit_code=1, in_process=True)["problems"]

    assert "is resolved in the ledger, and unresolved when graded again" in error


def test_regrade_accepts_imported_prediction_that_does_not_apply(builder, tmp_path):
    [task_id] = read_tasks(builder.open_trial().ledger)
    predictions_path = tmp_path / "predictions.jsonl"
    prediction = {"instance_id": task_id, "model_name_or_path": "imported-model", "model_patch": "not a patch"}
    predictions_path.write_text(json.dumps(prediction) + "\n")
    [attempt] = builder.run_command_json("grade", predictions_path, in_process=True)["attempts"]
    assert attempt["reason"] == GradeReason.DOES_NOT_APPLY

    result = builder.run_command_json("verify", "--regrade", in_process=True)

    assert result["ok"]
    assert "Graded again, with the same outcome: 3 attempts." in result["checked"]
