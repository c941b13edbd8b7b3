"""The report's row in `bakeoff status`. This module must not import a heavy library."""

import json
from pathlib import Path

from gates.stages import TrialStage
from harness.trial import Trial

DEFAULT_REPORT_DIRECTORY = "report"
JSON_FILE_NAME = "report.json"


def get_report_stage(trial: Trial) -> TrialStage:
    """Return whether the report in the trial's default report directory is missing, outdated or current."""
    json_path = trial.directory / DEFAULT_REPORT_DIRECTORY / JSON_FILE_NAME
    if not json_path.exists():
        return TrialStage("report", "not yet written", "bakeoff report")
    if _read_evidence_head(json_path) != trial.ledger.read_head_hash():
        return TrialStage("report", "older than the ledger", "bakeoff report")
    return TrialStage("report", str(json_path.with_suffix(".html")))


def _read_evidence_head(json_path: Path) -> object:
    """Return the report's `evidence.head`, or None if the file is not a report."""
    try:
        return json.loads(json_path.read_bytes())["evidence"]["head"]
    except ValueError, LookupError, TypeError, RecursionError:
        return None
