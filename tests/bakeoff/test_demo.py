"""`demo`."""

import json
import shutil

import pytest

from bakeoff.demo.scenario import open_or_create_demo_trial
from harness.storage.exposure_record import get_exposure_record_path
from reports.verification.verifier import verify_evidence
from tests.support.cli import run_bakeoff_json


@pytest.mark.slow
def test_demo_runs_every_gate_and_writes_a_verifiable_report(tmp_path):
    directory = tmp_path / "it's a demo"
    result = run_bakeoff_json(tmp_path, "demo", directory, "--no-pdf")
    assert result["report"] == str(directory / "report/report.html")
    assert result["simulated"]
    assert not get_exposure_record_path().exists()

    report = json.loads((directory / "report/report.json").read_text())
    assert [claim["label"] for claim in report["claims"]] == ["CAPABILITY", "CAPABILITY", "FIT"]
    assert [claim["verdict"] for claim in report["claims"]] == ["null_result", "null_result", "incumbent_holds"]
    assert report["claims"][2]["comparison"]["difference"]["estimate"] < -0.3
    assert [gate["answer"] for gate in report["gates"]] == [
        "3 of 4 passed",
        "3 of 3 passed",
        "Within the limit",
        "Null result",
    ]
    [delivery] = report["deliveries"]
    assert delivery["recipient"] == "vendor-a"
    assert list(delivery["tasks"]) == ["dev"]
    assert report["vendor_claims"][0]["status"] == "ruled_out"
    assert report["attributions"]
    assert "Norway" not in (directory / "report/report.html").read_text()

    moved_directory = shutil.copytree(directory, tmp_path / "moved", symlinks=True)
    assert verify_evidence(moved_directory).problems == []
    assert open_or_create_demo_trial(directory).ledger.read_head_hash() == report["evidence"]["head"]


def test_demo_refuses_a_directory_in_use(tmp_path):
    (tmp_path / "protocol.yaml").write_text("mine")
    error = run_bakeoff_json(tmp_path, "demo", tmp_path, expected_exit_code=2, in_process=True)
    assert error["code"] == "output_directory_not_empty"
    assert [path.name for path in tmp_path.iterdir()] == ["protocol.yaml"]
