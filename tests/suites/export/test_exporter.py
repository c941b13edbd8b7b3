"""Validation of an export request, and the order of an export's steps."""

import pytest

from harness.errors import InvalidInputError
from harness.storage.egress import Egress
from suites.export import exporter
from suites.export.exporter import ExportRequest, export_dev_tasks


@pytest.mark.slow
def test_export_dev_tasks_records_egress_with_new_canary_before_files_appear(trial, tmp_path, monkeypatch):
    egress_counts = []

    def record_egress_count(source, destination):
        egress_counts.append(len(trial.ledger.read_records(Egress)))

    monkeypatch.setattr(exporter, "_move_atomically", record_egress_count)
    request = ExportRequest("vendor", ["theirs"], tmp_path / "kit")

    first_result = export_dev_tasks(trial, request)
    second_result = export_dev_tasks(trial, request)

    assert egress_counts == [1, 2]
    assert first_result.canary != second_result.canary


@pytest.mark.parametrize(
    ("output_path", "options", "expected_code"),
    [
        ("existing", {}, "output_directory_not_empty"),
        ("existing/file/kit", {}, "output_directory_not_writable"),
        ("kit", {"format_name": "docx"}, "unknown_export_format"),
        ("kit", {"format_name": "harbor", "with_environments": True}, "invalid_usage"),
    ],
)
def test_export_dev_tasks_rejects_invalid_request(trial, tmp_path, output_path, options, expected_code):
    (tmp_path / "existing").mkdir()
    (tmp_path / "existing/file").write_text("contents")

    with pytest.raises(InvalidInputError) as raised:
        export_dev_tasks(trial, ExportRequest("vendor", [], tmp_path / output_path, **options))

    assert raised.value.code == expected_code
    assert trial.ledger.read_records(Egress) == []
    assert not (tmp_path / "kit").exists()


def test_export_command_rejects_agent_name_as_recipient(builder, trial, tmp_path):
    arguments = ("suite", "export", "--to", "theirs", "--out", tmp_path / "kit")

    error = builder.run_command_json(*arguments, expected_exit_code=2, in_process=True)

    assert error["code"] == "recipient_not_found"
    assert "vendor" in error["next"]
    assert trial.ledger.read_records(Egress) == []
    assert not (tmp_path / "kit").exists()


def test_export_command_rejects_recipient_that_gate_0_declines(builder, trial, tmp_path):
    builder.update_protocol(policy={"contract_months": 12})
    arguments = ("suite", "export", "--to", "vendor", "--out", tmp_path / "kit")

    error = builder.run_command_json(*arguments, expected_exit_code=2, in_process=True)

    assert error["code"] == "agent_declined"
    assert trial.ledger.read_records(Egress) == []
    assert not (tmp_path / "kit").exists()
