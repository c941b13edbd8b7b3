"""Verification of bundles that earlier releases wrote.

Each archive in `stored/` holds the extracted bundles of one release. Never rewrite one: add another for a new release.
"""

import json
import shutil
from pathlib import Path

import pytest

from harness.utils.release import compute_release_id
from reports.verification.verifier import verify_evidence
from tests.support.cli import run_bakeoff
from tests.support.reports import replace_in_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cached_rendering")]

ARCHIVE_PATHS = sorted((Path(__file__).parents[1] / "stored").glob("*.tar.xz"))


@pytest.fixture(scope="module", params=ARCHIVE_PATHS, ids=lambda path: path.name)
def release_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(request.param, directory, filter="data")
    return directory


@pytest.fixture
def bundle(release_directory, tmp_path):
    """A private copy of one extracted bundle."""
    return shutil.copytree(release_directory / "review_time_worse", tmp_path / "bundle")


def verify_bundle(path, **options):
    return verify_evidence(path.parent, path, **options)


def set_json_value(bundle, json_path, value):
    report = json.loads((bundle / "report.json").read_text())
    *parent_keys, last_key = json_path
    parent = report
    for key in parent_keys:
        parent = parent[key]
    parent[last_key] = value
    (bundle / "report.json").write_text(json.dumps(report))


def test_verify_accepts_every_stored_bundle(release_directory):
    for bundle_directory in release_directory.iterdir():
        result = verify_bundle(bundle_directory)

        assert result.problems == [], bundle_directory.name
        assert not result.pages_checked, bundle_directory.name


def test_verify_command_says_pages_were_not_checked(release_directory):
    stdout = run_bakeoff(release_directory, "verify", release_directory / "demo", in_process=True).stdout

    assert "The ledger gives: Null result: no difference was detected (CAPABILITY, SIMULATED)" in stdout
    assert "NOT checked" in stdout
    assert "bakeoff verify --rebuild DIR" in stdout
    assert "Verified." not in stdout.splitlines()


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text"),
    [
        ("report.json", '"rate": 0.75', '"rate": 0.9'),
        ("report.json", '"label": "FIT"', '"label": "CAPABILITY"'),
        ("report.json", '"outcome": "null_result"', '"outcome": "challenger_wins"'),
        ("report.json", '"outcome": "null_result"', '"outcome": "challenger_wins", "outcome": "null_result"'),
        ("report.json", "We could not see a gap.", "We could see a gap."),
        ("attempts.csv", "unresolved", "resolved"),
    ],
)
def test_verify_detects_edited_value(bundle, file_name, old_text, new_text):
    replace_in_file(bundle / file_name, old_text, new_text)

    assert verify_bundle(bundle).problems[0].startswith(file_name)


@pytest.mark.parametrize(
    ("json_path", "value", "expected_location"),
    [
        (("title",), "Another trial", "title"),
        (("prices", 1, "support"), "1 hour", "prices[1].support"),
        (("gates", 2, "standing"), "passed", "gates[2].standing"),
        (("reviews", 0, "reasons"), [], "reviews[0].reasons"),
        (("decision", "text"), {"outcome": "challenger_wins"}, "decision.text"),
        (("declared", "costs", "offers", "vendor", "data_policy"), "No logs.", "prices[1].data_policy"),
        (("evidence", "fingerprint"), "0" * 64, "evidence.fingerprint"),
    ],
)
def test_verify_compares_json_text_that_is_not_generated_prose(bundle, json_path, value, expected_location):
    set_json_value(bundle, json_path, value)

    assert verify_bundle(bundle).problems[0].startswith(f"report.json: {expected_location} is ")


def test_verify_ignores_generated_prose_in_json(bundle):
    set_json_value(bundle, ("decision", "text"), "Other wording.")
    set_json_value(bundle, ("claims", 0, "may_not_say"), ["Other wording."])
    set_json_value(bundle, ("reviews", 0, "reasons", 0, "remedy"), "Other wording.")
    set_json_value(bundle, ("prices", 1, "data_policy"), "Other wording.")

    assert verify_bundle(bundle).problems == []


def test_verify_reports_inconsistent_declared_facts_as_problem(bundle):
    set_json_value(bundle, ("declared", "agents", "ours", "screening", "checks"), [])

    assert "cannot be recomputed" in verify_bundle(bundle).problems[0]


def test_rebuild_replaces_unchecked_pages_with_verifiable_ones(bundle, tmp_path):
    forged_title = "The challenger wins, though"
    replace_in_file(bundle / "report.html", "Null result: the challenger resolved more, but", forged_title)
    rebuilt_directory = tmp_path / "rebuilt"

    result = verify_bundle(bundle, rebuild_directory=rebuilt_directory)

    assert result.problems == []
    assert not result.pages_checked
    assert forged_title in (bundle / "report.html").read_text()
    assert forged_title not in (rebuilt_directory / "report.html").read_text()
    assert json.loads((rebuilt_directory / "report.json").read_text())["made_by"] == compute_release_id()

    shutil.copy(bundle / "ledger.jsonl", rebuilt_directory)
    rebuilt_result = verify_bundle(rebuilt_directory, seal=result.fingerprint)
    assert rebuilt_result.problems == []
    assert rebuilt_result.pages_checked
