"""The report's row in `bakeoff status`."""

import json

import pytest

from reports.stage import get_report_stage
from tests.support.reports import ReportTrialBuilder


@pytest.fixture
def trial(tmp_path):
    (tmp_path / "report").mkdir()
    return ReportTrialBuilder(tmp_path, dev_count=1, held_out_count=1, fresh_count=2).open_trial()


def test_report_stage_is_pending_without_report(trial):
    assert get_report_stage(trial).next == "bakeoff report"


def test_report_stage_is_complete_if_head_matches(trial):
    report = {"evidence": {"head": trial.ledger.read_head_hash()}}
    (trial.directory / "report/report.json").write_text(json.dumps(report))

    stage = get_report_stage(trial)

    assert stage.next is None
    assert stage.detail == str(trial.directory / "report/report.html")


@pytest.mark.parametrize("content", ['{"title": "HEAD", "evidence": {"head": "0"}}', '{"evidence": "HEAD', "[]", "{}"])
def test_report_stage_is_pending_if_report_is_outdated_or_invalid(trial, content):
    (trial.directory / "report/report.json").write_text(content.replace("HEAD", trial.ledger.read_head_hash()))

    assert get_report_stage(trial).next == "bakeoff report"
