"""The demo's steps, which call the same functions as the commands."""

import shlex
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bakeoff.demo.sample_repository import build_sample_repository
from gates.compatibility.gate import run_gate_1
from gates.registration.sealing import register_trial
from gates.resolution.formatting import describe_comparison_verdict, format_comparison_headline
from gates.resolution.gate import run_gate_3
from gates.resolution.run import RunAgentsRequest, run_agents
from gates.review.descriptions import describe_review_answer
from gates.review.gate import run_gate_2
from gates.review.simulation import submit_simulated_reviews
from gates.screening import screen_agents
from harness.errors import InfrastructureError, InvalidInputError
from harness.runner.egress import DEMO_PROTOCOL_MARKER, DEMO_REPOSITORY_NAME
from harness.storage.egress import Egress
from harness.storage.tasks import read_split, read_tasks
from harness.trial import Trial
from harness.utils.filesystem import create_output_directory
from harness.utils.progress import ProgressReporter
from reports.formatting import join_with_conjunction
from suites.export.exporter import ExportRequest, export_dev_tasks
from suites.mining.miner import mine_tasks
from suites.tasks.split import split_suite
from suites.tasks.tuning import log_tuning, sum_tuning_days

DEMO_DATA_DIRECTORY = Path(__file__).parent
INCUMBENT = "in-house"
CHALLENGER = "vendor-a"
CHALLENGER_IN_INCUMBENT_HARNESS = "vendor-a-in-our-harness"
REVIEW_MINUTES = {INCUMBENT: 11.0, CHALLENGER: 11.3}
TUNING_DAYS = 8
EXPORT_DIRECTORY_NAME = "for-vendor-a"


class DemoStep(NamedTuple):
    """A completed step: the arguments of the equivalent `bakeoff` command, and a summary of its result."""

    command: str
    summary: str


def open_or_create_demo_trial(directory: Path) -> Trial:
    """Open the demo in `directory`, or create one there. Raise `InvalidInputError` if it holds anything else."""
    protocol_path = directory / "protocol.yaml"
    if protocol_path.is_file() and protocol_path.read_bytes().startswith(DEMO_PROTOCOL_MARKER):
        return Trial(directory)
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InvalidInputError(
            f"{directory} is in use, and is not a demo.",
            "Specify a new or empty directory: `bakeoff demo DIR`.",
            code="output_directory_not_empty",
        )

    create_output_directory(directory)
    shutil.copytree(DEMO_DATA_DIRECTORY / "agents", directory / "agents")
    build_sample_repository(directory.resolve() / DEMO_REPOSITORY_NAME)
    shutil.copyfile(DEMO_DATA_DIRECTORY / "protocol.yaml", protocol_path)
    return Trial(directory)


def run_demo_steps(trial: Trial, jobs: int | None, progress: ProgressReporter) -> Iterator[DemoStep]:
    """Run the trial up to its report, and yield each step as it completes. A completed step is not run again."""
    yield _mine_suite(trial, jobs, progress)
    yield _split_suite(trial)
    yield _screen_agents(trial)
    yield _register_trial(trial)
    yield _check_compatibility(trial, jobs, progress)
    yield _run_held_out_tasks(trial, CHALLENGER_IN_INCUMBENT_HARNESS, jobs, progress)
    yield _export_dev_tasks(trial)
    yield _log_tuning(trial)
    yield _review_diffs(trial, jobs, progress)
    yield _run_held_out_tasks(trial, CHALLENGER, jobs, progress)
    yield _run_fresh_tasks(trial, jobs, progress)


def _mine_suite(trial: Trial, jobs: int | None, progress: ProgressReporter) -> DemoStep:
    mine_tasks(trial, jobs=jobs, progress=progress)
    task_count = len(read_tasks(trial.ledger))
    return DemoStep("suite mine", f"{task_count} commits of a sample repository became tasks.")


def _split_suite(trial: Trial) -> DemoStep:
    split_suite(trial)
    counts = Counter(read_split(trial.ledger).values())
    return DemoStep("suite split", f"{counts['dev']} dev, {counts['held_out']} held-out and {counts['fresh']} fresh.")


def _screen_agents(trial: Trial) -> DemoStep:
    sentences = []
    for name, screening in screen_agents(trial.protocol).items():
        if screening.decline_reasons:
            sentences += [f"{name} is declined.", *screening.decline_reasons]
    return DemoStep("gate 0", " ".join(sentences) or "No agent is declined.")


def _register_trial(trial: Trial) -> DemoStep:
    seal = register_trial(trial, seed="demo").hash
    return DemoStep("register", f"The rule is sealed before any result: {seal[:16]}.")


def _check_compatibility(trial: Trial, jobs: int | None, progress: ProgressReporter) -> DemoStep:
    results = run_gate_1(trial, jobs, progress)
    passed_names = [name for name, result in results.items() if result.record and result.record.passed]
    return DemoStep("gate 1", f"Passed: {join_with_conjunction(passed_names) or 'none'}.")


def _run_held_out_tasks(trial: Trial, challenger: str, jobs: int | None, progress: ProgressReporter) -> DemoStep:
    result = run_agents(trial, RunAgentsRequest([INCUMBENT, challenger], "held_out", jobs=jobs), progress)
    failed_ids = [attempt.id for attempt in result.attempts if not attempt.final]
    if failed_ids:
        raise InfrastructureError(
            f"{len(failed_ids)} of the demo's attempts ended in an error.",
            f"Run `bakeoff doctor`, or `bakeoff -C {shlex.quote(str(trial.directory))} attempt {failed_ids[0]}`.",
            code="demo_attempts_failed",
        )
    comparison = next(comparison for comparison in result.comparisons if comparison.challenger == challenger)
    command = f"run --split held_out --agent {INCUMBENT} --agent {challenger}"
    return DemoStep(command, format_comparison_headline(comparison))


def _export_dev_tasks(trial: Trial) -> DemoStep:
    if not trial.ledger.read_records(Egress):
        export_dev_tasks(trial, ExportRequest(CHALLENGER, [CHALLENGER], trial.directory / EXPORT_DIRECTORY_NAME))
    task_count = len(trial.ledger.read_records(Egress)[0].tasks)
    command = f"suite export --to {CHALLENGER} --out {EXPORT_DIRECTORY_NAME}"
    return DemoStep(command, f"{task_count} dev tasks went to {CHALLENGER}, and no others.")


def _log_tuning(trial: Trial) -> DemoStep:
    if not sum_tuning_days(trial.ledger, CHALLENGER):
        log_tuning(trial, CHALLENGER, TUNING_DAYS)
    return DemoStep(f"tuning log {CHALLENGER} --days {TUNING_DAYS}", f"{CHALLENGER} has had its tuning budget.")


def _review_diffs(trial: Trial, jobs: int | None, progress: ProgressReporter) -> DemoStep:
    [result] = run_gate_2(trial, jobs, progress)
    if result.verdict == "pending":
        submit_simulated_reviews(trial, REVIEW_MINUTES, spread=0.2)
        [result] = run_gate_2(trial, jobs, progress)
    return DemoStep("gate 2", f"SIMULATED. {describe_review_answer(result)}")


def _run_fresh_tasks(trial: Trial, jobs: int | None, progress: ProgressReporter) -> DemoStep:
    [comparison], _ = run_gate_3(trial, jobs, progress)
    return DemoStep("gate 3", f"{format_comparison_headline(comparison)} {describe_comparison_verdict(comparison)}")
