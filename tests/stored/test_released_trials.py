"""Trials written by release 0.2.0 must verify, resume and give the same results in every later release.

Never rewrite a file in `0.2.0/`: add a directory for a new release. `NAME.tar.xz` is a trial with its repositories and
report. `NAME.json` holds the values that 0.2.0 gave for it, without generated prose, `made_by` and the report's
`fingerprint`, which hashes prose. Its `attempts` has one attempt for each pair of outcome and reason.

- `all-gates`: gates 0 to 3, a held-out comparison, an export, a tuning log, an amendment, edited, dropped and imported
  tasks, imported predictions, and agents that crash, time out or are declined.
- `future-commits`: APIs, a provider error, a budget termination, metric and answer tasks, and every kind of access to
  future commits. `cache/` holds its installed preset package. Its URLs are sealed, but never requested.
- `interrupted`: gate 3 was killed during the fifth of eight attempts. Its report is in `report/`, so `verify` checks
  it with the trial; the other two have theirs in `published/`. Its expected gate 3 result omits `mean_seconds`.

`mounts.tar.xz` holds the agents' mounts. These tests use only the command and the public API.
"""

import fcntl
import json
import os
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

import bakeoff
from tests.support.cli import run_bakeoff_json

pytestmark = pytest.mark.slow

RELEASE_DIRECTORY = Path(__file__).with_name("0.2.0")
MOUNT_ROOT = Path("/tmp/bakeoff-stored-trial")
"""A configuration hash covers the absolute path of each mount, so this path cannot change."""
FINISHED_TRIALS = ("all-gates", "future-commits")
ALL_TRIALS = (*FINISHED_TRIALS, "interrupted")


@dataclass(frozen=True)
class StoredTrial:
    directory: Path
    expected: dict

    def run_command(self, *arguments):
        """Run `bakeoff ARGUMENTS --json` on the trial, require exit code 0, and return the parsed output."""
        return run_bakeoff_json(self.directory, *arguments)

    def read_ledger(self):
        return (self.directory / ".bakeoff/ledger.jsonl").read_bytes()

    def read_records(self, kind):
        """Return the `data` of each ledger record of `kind`, oldest first."""
        entries = map(json.loads, self.read_ledger().splitlines())
        return [entry["data"] for entry in entries if entry["kind"] == kind]


def select_expected_keys(actual, expected):
    """Return `actual` without the object keys that `expected` lacks, at any depth. Extra list items are retained."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: select_expected_keys(value, expected[key]) for key, value in actual.items() if key in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(select_expected_keys, actual, expected, strict=True))
    return actual


def flatten_json(value, path=""):
    """Map the path of each scalar or empty container in `value` to that value."""
    if not isinstance(value, dict | list):
        return {path: value}
    if not value:
        return {path: json.dumps(value)}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    leaves = {}
    for key, child in children:
        leaves |= flatten_json(child, f"{path}/{key}")
    return leaves


def assert_same_values(actual, expected):
    """Require every value of `expected` in `actual`. Floats may differ by rounding, and `actual` may have new keys."""
    expected_values = {
        path: pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float) else value
        for path, value in flatten_json(expected).items()
    }
    assert flatten_json(select_expected_keys(actual, expected)) == expected_values


@pytest.fixture(scope="module")
def extracted_mounts():
    """Extract the missing mounts into `MOUNT_ROOT`. Other processes and users share them, so nothing is removed."""
    previous_umask = os.umask(0o022)
    MOUNT_ROOT.mkdir(exist_ok=True)
    descriptor = os.open(MOUNT_ROOT, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        with tarfile.open(RELEASE_DIRECTORY / "mounts.tar.xz") as archive:
            missing_members = [member for member in archive if not (MOUNT_ROOT / member.name).exists()]
            archive.extractall(MOUNT_ROOT, missing_members, filter="data")
    finally:
        os.close(descriptor)
        os.umask(previous_umask)


@pytest.fixture(params=ALL_TRIALS)
def trial(request, tmp_path, monkeypatch, extracted_mounts):
    """A new copy of a stored trial, with a private cache and no API key."""
    shutil.unpack_archive(RELEASE_DIRECTORY / f"{request.param}.tar.xz", tmp_path, filter="data")
    monkeypatch.setenv("BAKEOFF_CACHE", str(tmp_path / "trial/cache"))
    monkeypatch.delenv("STORED_TRIAL_KEY", raising=False)
    expected = json.loads((RELEASE_DIRECTORY / f"{request.param}.json").read_bytes())
    return StoredTrial(tmp_path / "trial", expected)


def test_verify_accepts_trial(trial):
    result = trial.run_command("verify", "--seal", trial.expected["seal"])

    assert result["problems"] == []
    assert result["ok"]


def test_verify_accepts_evidence_bundle(trial):
    [bundle_path] = trial.directory.glob("*/evidence.zip")

    result = trial.run_command("verify", bundle_path, "--seal", trial.expected["seal"])

    assert result["problems"] == []
    assert result["ok"]


def test_status_finds_no_difference_from_seal(trial):
    status = trial.run_command("status")

    stages = {stage["name"]: stage for stage in status["stages"]}
    assert trial.expected["seal"] in stages["seal"]["detail"]
    assert stages["seal"]["next"] is None
    assert status["next"] == trial.expected["next"]


def test_register_recomputes_sealed_configuration_hashes(trial):
    result = trial.run_command("register")  # Exits 2 if a recomputed hash differs from the sealed one.

    sealed_agents = trial.read_records("registration")[-1]["terms"]["agents"]
    configuration_hashes = {name: agent["configuration"] for name, agent in sealed_agents.items()}
    assert result["seal"] == trial.expected["seal"]
    assert configuration_hashes == trial.expected["configuration_hashes"]


@pytest.mark.parametrize("trial", FINISHED_TRIALS, indirect=True)
def test_gate_3_repeats_verdicts_and_labels_without_running_attempts(trial):
    stored_ledger = trial.read_ledger()

    result = trial.run_command("gate", "3")

    assert result["attempts_run"] == 0
    assert result["grading_rules"] == 1
    assert trial.read_ledger() == stored_ledger
    assert_same_values(result, trial.expected["gate_3"])


@pytest.mark.parametrize("trial", ["interrupted"], indirect=True)
def test_gate_3_resumes_without_rerunning_attempts(trial):
    stored_ledger = trial.read_ledger()
    stored_start_count = len(trial.read_records("attempt_started"))

    result = trial.run_command("gate", "3", "--jobs", "1")

    new_starts = trial.read_records("attempt_started")[stored_start_count:]
    configuration_hashes = {start["agent"]: start["configuration"] for start in new_starts}
    assert result["attempts_run"] == 4
    assert sorted(start["attempt"] for start in new_starts) == trial.expected["resumed_attempt_ids"]
    assert configuration_hashes == trial.expected["configuration_hashes"]
    assert trial.read_ledger().startswith(stored_ledger)
    assert_same_values(result, trial.expected["gate_3"])

    attempts = bakeoff.read_trial(trial.directory).attempts.values()
    rules = [list(attempt.grade_by_rules) for attempt in attempts if attempt.start.purpose == "gate_3"]
    assert rules == [[1, 2]] * 4 + [[2]] * 4
    assert result["grading_rules"] == 2
    assert trial.run_command("verify", "--seal", trial.expected["seal"])["problems"] == []


@pytest.mark.parametrize("trial", FINISHED_TRIALS, indirect=True)
def test_read_trial_returns_same_attempt_ids_and_outcomes(trial):
    attempts = bakeoff.read_trial(trial.directory).attempts

    outcomes = {attempt.id: attempt.outcome for attempt in attempts.values()}
    assert outcomes == trial.expected["outcomes"]


def test_attempt_shows_same_outcome_and_reason(trial):
    results = {attempt_id: trial.run_command("attempt", attempt_id) for attempt_id in trial.expected["attempts"]}

    assert_same_values(results, trial.expected["attempts"])


def test_report_has_same_values(trial, tmp_path):
    output_directory = tmp_path / "new-report"

    trial.run_command("report", "--no-pdf", "--out", output_directory)

    report = json.loads((output_directory / "report.json").read_bytes())
    assert_same_values(report, trial.expected["report"])
