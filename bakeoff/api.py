"""The implementation of the names that the `bakeoff` package exports."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from gates.compare.comparison import CompareRequest, compare_result_files
from gates.plan.planner import Plan, build_trial_plan
from gates.resolution.results import Comparison
from harness.errors import BakeoffError as BakeoffError
from harness.protocol.model import Protocol
from harness.storage.attempts import Attempt, read_attempts
from harness.storage.ledger_snapshot import LedgerSnapshot
from harness.storage.tasks import SplitName, Task, read_split, read_tasks
from harness.trial import Trial
from reports.declared import read_declared_facts
from reports.findings.builder import build_report
from reports.model import Report

StrPath = str | os.PathLike[str]


def compare(
    files: StrPath | Sequence[StrPath],
    *,
    incumbent: str,
    challenger: str | Sequence[str],
    harness: str | None = None,
    score: str | None = None,
    resolved_at: float | None = None,
    tasks: StrPath | None = None,
) -> list[Comparison]:
    """Compare each challenger with `incumbent` on the results in `files`, as `bakeoff compare` does.

    The keyword arguments are that command's options. Raise `BakeoffError` if a file cannot be read or is ambiguous.
    """
    if isinstance(files, str | os.PathLike):
        files = [files]
    paths = [Path(file) for file in files]
    challengers = [challenger] if isinstance(challenger, str) else challenger
    task_list_path = Path(tasks) if tasks else None
    request = CompareRequest(paths, incumbent, challengers, harness, score, resolved_at, task_list_path)
    return compare_result_files(request)


def plan(
    trial: StrPath | None = None,
    *,
    tasks: int | None = None,
    runs: int | None = None,
    challengers: int | None = None,
    margin: float | None = None,
    rate: float | None = None,
    correlation: float | None = None,
    minutes: float | None = None,
    cost: float | None = None,
    jobs: int | None = None,
    start: date | None = None,
    deadline: date | None = None,
) -> Plan:
    """Forecast gate 3's interval, power, time and cost, as `bakeoff plan` does.

    An omitted argument takes its value from the trial in the directory `trial`, or else from a stated assumption.
    """
    options: dict[str, float | None] = {
        "tasks": tasks,
        "runs": runs,
        "challengers": challengers,
        "jobs": jobs,
        "rate": rate,
        "correlation": correlation,
        "minutes": minutes,
        "cost": cost,
    }
    opened_trial = Trial(Path(trial)) if trial else None
    return build_trial_plan(opened_trial, options, margin=margin, start=start or date.today(), deadline=deadline)


@dataclass(frozen=True)
class TrialRecord:
    """A trial's state at one ledger record."""

    protocol: Protocol
    tasks: dict[str, Task]
    split: dict[str, SplitName]
    attempts: dict[str, Attempt]
    report: Report
    """The contents that `report.json` would have."""


def read_trial(folder: StrPath = ".") -> TrialRecord:
    """Verify the hash chain of the trial in the directory `folder`, and return its state. Nothing is run or written."""
    trial = Trial(Path(folder))
    ledger = LedgerSnapshot(trial.ledger)
    report, _ = build_report(ledger, read_declared_facts(trial))
    return TrialRecord(trial.protocol, read_tasks(ledger), read_split(ledger), read_attempts(ledger), report)
