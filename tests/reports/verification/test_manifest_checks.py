"""`verify` checks every file that the reader holds, and states how far the kept hashes reach."""

import random
import shutil
import subprocess
import zipfile

import pytest

from harness.errors import IntegrityError
from harness.storage.tasks import read_tasks_in_split
from harness.utils.release import compute_release_id
from reports.publish import publish_report
from reports.verification.bundle import read_evidence_files
from reports.verification.manifest_checks import check_evidence_files
from reports.verification.verifier import verify_evidence
from tests.support.cli import run_bakeoff_json
from tests.support.reports import ReportTrialBuilder, recompute_manifest, replace_in_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cached_rendering")]

FILE_NAMES = "attempts.csv evidence.zip manifest.json report.html report.json report.md report.pdf report.schema.json"


@pytest.fixture(scope="module")
def published(published_trial, tmp_path_factory):
    return publish_report(published_trial.open_trial(), tmp_path_factory.mktemp("sent"), include_bundle=True)


@pytest.fixture
def directory(published, tmp_path):
    """A private copy of the report, outside any trial."""
    return shutil.copytree(published.paths["html"].parent, tmp_path / "sent")


@pytest.fixture
def extracted_bundle(published, tmp_path):
    shutil.unpack_archive(published.paths["bundle"], tmp_path / "extracted")
    return tmp_path / "extracted"


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def test_verify_lists_every_file_and_reach_of_seal(published_trial, directory):
    result = verify_evidence(directory.parent, directory, published_trial.seal)

    not_checked = "\n".join(result.not_checked)
    assert result.problems == []
    assert sorted(path.name for path in directory.iterdir()) == FILE_NAMES.split()
    assert all(name in result.checked[-1] for name in FILE_NAMES.split())
    assert "after the seal, with 16 results" in not_checked
    assert "report.pdf was not replaced" in not_checked


def test_pdf_states_fingerprint_on_every_page(published):
    text = subprocess.check_output(["pdftotext", published.paths["pdf"], "-"], text=True)

    assert text.count(published.report.evidence.fingerprint) == text.count("\f")


@pytest.mark.parametrize("name", FILE_NAMES.split())
def test_verify_exits_1_and_names_file_with_edited_byte(directory, name):
    flip_bit(directory / name, (directory / name).stat().st_size // 2)

    result = run_bakeoff_json(directory.parent, "verify", directory, expected_exit_code=1, in_process=True)

    assert any(name in problem for problem in result["problems"])


@pytest.mark.parametrize("name", FILE_NAMES.split())
def test_file_check_detects_edit_at_any_offset(directory, name):
    size = (directory / name).stat().st_size
    for offset in [*range(-30, 30, 3), *random.Random(name).sample(range(size), 10)]:
        flip_bit(directory / name, offset)
        try:
            errors = check_evidence_files(read_evidence_files(directory), uses_bundle_ledger=True).errors
        except IntegrityError as error:
            errors = [error.cause]
        flip_bit(directory / name, offset)

        assert any(name in error for error in errors), offset


def test_verify_in_trial_names_edited_bundle_and_unexpected_file(published_trial, tmp_path):
    trial_directory = published_trial.copy_to(tmp_path / "trial").directory
    (trial_directory / "report/summary.pdf").write_text("The challenger wins.")
    (trial_directory / "report/.DS_Store").touch()
    with zipfile.ZipFile(trial_directory / "report/evidence.zip", "a") as bundle:
        bundle.comment = b"The challenger wins."

    unexpected_file_error, bundle_error = verify_evidence(trial_directory).problems

    assert "summary.pdf" in unexpected_file_error
    assert "evidence.zip" in bundle_error


def test_verify_rejects_edited_release_with_recomputed_manifest(published_trial, extracted_bundle):
    replace_in_file(extracted_bundle / "report.json", compute_release_id(), "0.2.0+00000000")
    replace_in_file(extracted_bundle / "report.html", "Null result", "The challenger wins")
    recompute_manifest(extracted_bundle)

    [release_error] = verify_evidence(extracted_bundle.parent, extracted_bundle, published_trial.seal).problems
    (extracted_bundle / "manifest.json").unlink()
    [manifest_error] = verify_evidence(extracted_bundle.parent, extracted_bundle, published_trial.seal).problems

    assert "sealed the trial" in release_error
    assert "manifest.json is missing" in manifest_error


def test_kept_fingerprint_detects_replaced_pdf_with_recomputed_manifest(published, extracted_bundle):
    kept_fingerprint = published.report.evidence.fingerprint
    assert verify_evidence(extracted_bundle.parent, extracted_bundle, fingerprint=kept_fingerprint).problems == []
    (extracted_bundle / "report.pdf").write_text("The challenger wins.")
    recompute_manifest(extracted_bundle)

    [error] = verify_evidence(extracted_bundle.parent, extracted_bundle, fingerprint=kept_fingerprint).problems

    assert kept_fingerprint in error


def test_bundle_before_gate_3_withholds_commits_of_unrun_tasks(tmp_path):
    builder = ReportTrialBuilder(tmp_path / "trial", 1, 2, 8).register()
    trial = builder.open_trial()
    bundle_path = publish_report(trial, include_pdf=False, include_bundle=True).paths["bundle"]

    result = verify_evidence(tmp_path, bundle_path, builder.seal)

    for task in [*read_tasks_in_split(trial.ledger, "held_out"), *read_tasks_in_split(trial.ledger, "fresh")]:
        assert task.commit.encode() not in bundle_path.read_bytes()
        assert task.base_commit.encode() not in bundle_path.read_bytes()
    assert result.problems == []
    assert any("withheld" in message for message in result.not_checked)


def test_verify_rejects_redacted_record_in_report_with_result(extracted_bundle):
    replace_in_file(extracted_bundle / "ledger.jsonl", '"kind":"task"', '"kind":"task","redacted":true')
    recompute_manifest(extracted_bundle)

    [error] = verify_evidence(extracted_bundle.parent, extracted_bundle).problems

    assert "is redacted" in error
