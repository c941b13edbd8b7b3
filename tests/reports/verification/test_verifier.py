"""`verify` detects each kind of modification of a trial or a report of this release, and accepts legitimate changes."""

import json
import re
import shutil
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

from harness.errors import InvalidInputError
from harness.storage.attempts import AttemptCaptured
from reports.publish import publish_report
from reports.verification.verifier import verify_evidence
from suites.tasks.tuning import log_tuning
from tests.support.cli import run_bakeoff_json
from tests.support.reports import find_last_unresolved_entry, recompute_manifest, replace_in_file, rewrite_ledger

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cached_rendering")]


@pytest.fixture
def trial(unpublished_trial):
    return unpublished_trial.open_trial()


@pytest.fixture
def report_directory(published_trial):
    return published_trial.directory / "report"


@pytest.fixture
def extracted_bundle(report_directory, tmp_path):
    shutil.unpack_archive(report_directory / "evidence.zip", tmp_path / "evidence")
    return tmp_path / "evidence"


def verify_bundle(path, **options):
    """Verify `path` from a directory that is not a trial."""
    return verify_evidence(path.parent, path, **options)


def change_matplotlib_version(bundle_directory):
    replace_in_file(bundle_directory / "report.html", f"matplotlib {version('matplotlib')}", "matplotlib 1.0")


def test_verify_accepts_bundle_without_trial(published_trial, report_directory, tmp_path):
    bundle_path = shutil.copy(report_directory / "evidence.zip", tmp_path)

    result = run_bakeoff_json(tmp_path, "verify", bundle_path, "--seal", f" Seal: {published_trial.seal.upper()}\n")

    assert result["ok"]
    assert result["problems"] == []
    assert result["seal"] == published_trial.seal
    assert result["pages_checked"]


def test_verify_accepts_rezipped_bundle_by_fingerprint(extracted_bundle, tmp_path):
    archive_path = Path(shutil.make_archive(tmp_path / "rezipped", "zip", tmp_path, extracted_bundle.name))
    fingerprint = json.loads((extracted_bundle / "report.json").read_text())["evidence"]["fingerprint"]

    result = verify_bundle(archive_path, seal=fingerprint[:16])

    assert result.problems == []
    assert "The given hash is that of this report." in result.checked


def test_verify_accepts_earlier_report_after_new_records_and_prices(trial, report_directory):
    log_tuning(trial, "vendor", 1)
    replace_in_file(trial.protocol_path, "90k", "80k")

    result = verify_evidence(trial.directory, report_directory)

    assert result.problems == []
    assert "The report leaves out 1 later record." in result.not_checked


def test_verify_and_report_name_edited_record(unpublished_trial, trial):
    lines = trial.ledger.path.read_text().splitlines()
    record_number = next(number for number, line in enumerate(lines, start=1) if '"unresolved"' in line)
    replace_in_file(trial.ledger.path, '"unresolved"', '"resolved"')

    verify_result = unpublished_trial.run_command_json("verify", expected_exit_code=1, in_process=True)
    report_result = unpublished_trial.run_command("report", expected_exit_code=1, in_process=True)

    assert not verify_result["ok"]
    assert verify_result["problems"][0].startswith(f"Record {record_number} ")
    assert f"Record {record_number} " in report_result.stderr
    assert not (trial.directory / "report").exists()


def test_verify_names_bundle_ledger_without_temporary_directory(extracted_bundle):
    replace_in_file(extracted_bundle / "ledger.jsonl", '"unresolved"', '"resolved"')

    error = verify_bundle(extracted_bundle).problems[0]

    assert " ledger.jsonl " in error


def test_verify_detects_removed_record(trial):
    lines = trial.ledger.path.read_text().splitlines(keepends=True)
    del lines[39]
    trial.ledger.path.write_text("".join(lines))

    assert "Record 40 " in verify_evidence(trial.directory).problems[0]


def test_verify_detects_truncated_ledger_by_report_or_hash(trial, report_directory):
    head_hash = trial.ledger.read_head_hash()
    rewrite_ledger(trial.ledger.path, list.pop)

    assert "records were removed" in verify_evidence(trial.directory, report_directory).problems[0]
    assert f"has no seal {head_hash}" in verify_evidence(trial.directory, seal=head_hash).problems[0]


def test_verify_detects_modified_or_missing_blob(trial):
    blob_id = trial.ledger.find_last_record(AttemptCaptured).diff
    blob_path = trial.blobs.get_path(blob_id)

    blob_path.write_text("another diff")
    assert f"{blob_id} was changed" in verify_evidence(trial.directory).problems[0]

    blob_path.unlink()
    assert f"{blob_id} is missing" in verify_evidence(trial.directory).problems[0]


def test_verify_detects_edited_outcome_in_rehashed_chain(trial, report_directory):
    def resolve_last_unresolved_attempt(entries):
        find_last_unresolved_entry(entries)["data"].update(outcome="resolved", reason="resolved")

    rewrite_ledger(trial.ledger.path, resolve_last_unresolved_attempt)

    assert "its stored grade says unresolved" in verify_evidence(trial.directory).problems[0]
    assert "rewritten" in verify_evidence(trial.directory, report_directory).problems[1]


def test_verify_and_report_show_protocol_change_after_seal(unpublished_trial):
    unpublished_trial.protocol["gate_3"]["null_result_means"] = "They are the same."
    trial = unpublished_trial.open_trial()

    errors = verify_evidence(trial.directory).problems
    html = publish_report(trial, include_pdf=False).paths["html"].read_text()

    assert "null_result_means" in errors[0]
    assert "has changed since it was sealed" in html


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "expected_error"),
    [
        ("report.json", '"rate": 0.5', '"rate": 0.9', "claims[0].comparison.agents.vendor.rate is 0.9"),
        ("report.json", '"label": "CAPABILITY"', '"label": "FIT"', "decision.label"),
        ("report.json", '"harness": null,\n    "model"', '"harness": "x",\n    "model"', "not what was sealed"),
        ("report.json", "Decide on", "Muse on", "decision.advice"),
        ("report.json", '"made_by": "', '"made_by": "the winner ', "cannot be read"),
        ("report.html", "50%", "90%", "report.html differs"),
        ("report.html", "base64,P", "base64,Q", "report.html differs"),
        ("report.html", "Tasks are split", "Tasks are divided", "report.html differs"),
        ("report.md", "You may not say", "You may say", "report.md differs"),
        ("attempts.csv", "unresolved", "resolved", "attempts.csv differs"),
    ],
)
def test_verify_detects_edited_report_file(extracted_bundle, file_name, old_text, new_text, expected_error):
    replace_in_file(extracted_bundle / file_name, old_text, new_text)

    assert expected_error in verify_bundle(extracted_bundle).problems[0]


def test_verify_skips_charts_of_other_matplotlib_version(extracted_bundle):
    change_matplotlib_version(extracted_bundle)
    replace_in_file(extracted_bundle / "report.html", "base64,P", "base64,Q")
    recompute_manifest(extracted_bundle)

    result = verify_bundle(extracted_bundle)

    not_checked = "\n".join(result.not_checked)
    assert result.problems == []
    assert not result.pages_checked
    assert "NOT checked" in not_checked
    assert "bakeoff verify --rebuild DIR" in not_checked


@pytest.mark.parametrize("new_text", ["Tasks are divided", "Tasks are split data:image/svg+xml;base64,Forged"])
def test_verify_compares_html_text_under_other_matplotlib_version(extracted_bundle, new_text):
    change_matplotlib_version(extracted_bundle)
    replace_in_file(extracted_bundle / "report.html", "Tasks are split", new_text)

    assert "report.html differs" in verify_bundle(extracted_bundle).problems[0]


def test_verify_reports_missing_page_as_not_checked(extracted_bundle):
    (extracted_bundle / "report.md").unlink()

    result = verify_bundle(extracted_bundle)

    assert result.problems == []
    assert not result.pages_checked
    assert "report.md" in result.not_checked[0]


@pytest.mark.parametrize(
    ("file_name", "expected_code"),
    [("text.zip", "evidence_not_zip"), ("empty.zip", "report_not_found"), ("missing", "evidence_not_found")],
)
def test_verify_rejects_invalid_evidence_path(tmp_path, file_name, expected_code):
    (tmp_path / "text.zip").write_text("no zip")
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()

    with pytest.raises(InvalidInputError, match=re.escape(str(tmp_path / file_name))) as raised:
        verify_bundle(tmp_path / file_name)

    assert raised.value.code == expected_code


def test_verify_rejects_regrade_of_bundle(report_directory):
    with pytest.raises(InvalidInputError) as raised:
        verify_bundle(report_directory / "evidence.zip", regrade=True)

    assert raised.value.code == "regrade_requires_trial"


def test_verify_rejects_non_hexadecimal_seal(tmp_path):
    with pytest.raises(InvalidInputError) as raised:
        verify_evidence(tmp_path, seal="seal?")

    assert raised.value.code == "invalid_seal"


def test_verify_rejects_short_seal(published_trial, trial):
    with pytest.raises(InvalidInputError) as raised:
        verify_evidence(trial.directory, seal=published_trial.seal[:4])

    assert raised.value.code == "seal_too_short"


def test_verify_reports_unknown_seal_as_problem(trial):
    unknown_seal = "0" * 64

    assert f"has no seal {unknown_seal}" in verify_evidence(trial.directory, seal=unknown_seal).problems[0]


def test_rebuild_writes_nothing_if_verification_fails(extracted_bundle, tmp_path):
    replace_in_file(extracted_bundle / "report.json", '"rate": 0.5', '"rate": 0.9')

    result = verify_bundle(extracted_bundle, rebuild_directory=tmp_path / "rebuilt")

    assert result.problems
    assert not (tmp_path / "rebuilt").exists()


def test_rebuild_never_overwrites_evidence(extracted_bundle):
    change_matplotlib_version(extracted_bundle)
    original_html = (extracted_bundle / "report.html").read_bytes()

    with pytest.raises(InvalidInputError) as raised:
        verify_bundle(extracted_bundle, rebuild_directory=extracted_bundle)

    assert raised.value.code == "rebuild_directory_in_use"
    assert (extracted_bundle / "report.html").read_bytes() == original_html


def test_rebuild_requires_report(trial, tmp_path):
    with pytest.raises(InvalidInputError) as raised:
        verify_evidence(trial.directory, rebuild_directory=tmp_path / "rebuilt")

    assert raised.value.code == "report_not_found"
