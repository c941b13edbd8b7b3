"""`suite curate`."""

from collections import Counter
from typing import Annotated

import typer

from bakeoff.cli.options import AnywayOption, JobsOption, JsonOption
from bakeoff.cli.output import ExitCode, emit_result, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.findings import format_findings
from bakeoff.cli.views.rejections import print_rejection_counts, serialize_rejections
from gates.curation import CurationResult, run_curator
from harness.storage.tasks import Task
from harness.trial import Trial
from suites.curation.selection import SkipReason
from suites.tasks.findings import read_task_check
from suites.untested_fixes import WrittenTestsResult

SKIP_DESCRIPTIONS = {
    SkipReason.SEALED: "sealed",
    SkipReason.PERSON_WRITTEN: "written by a person",
    SkipReason.AUTHOR_REVIEWED: "reviewed by its author",
    SkipReason.NO_TESTS: "not graded by tests",
    SkipReason.INVALID: "not valid under the current settings",
    SkipReason.ALREADY_CURATED: "already curated",
    SkipReason.ATTEMPTED: "already attempted (name a task to curate it, which sets its attempts aside)",
}


def curate_suite(
    context: typer.Context,
    task_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Default: every task without an attempt.")
    ] = None,
    write_tests: Annotated[
        bool, typer.Option("--write-tests", help="First write tests for the fresh fixes that have none.")
    ] = False,
    commit: Annotated[
        list[str] | None, typer.Option(metavar="SHA", help="Write tests only for this fix, of any date. Repeatable.")
    ] = None,
    jobs: JobsOption = None,
    anyway: AnywayOption = False,
    as_json: JsonOption = False,
) -> None:
    """Have the protocol's curator write each task's request, and waive the tests that nothing entails."""
    trial = open_trial(context)
    with open_progress_display() as progress:
        result = run_curator(
            trial,
            task_ids or (),
            jobs=jobs,
            allow_exposure=anyway,
            write_tests=write_tests or bool(commit),
            commits=commit or (),
            progress=progress,
        )
    written_tests = result.written_tests
    values = {
        "tasks": [_serialize_task(trial, result, task) for task in result.tasks],
        "written_tests": {
            "tasks": [task.id for task in written_tests.tasks],
            "rejected": serialize_rejections(written_tests.rejections),
            "failed": [{"commit": commit_id, "reason": reason} for commit_id, reason in written_tests.failures.items()],
        },
        "runs": len(result.usages),
        "cost": _sum_costs(result),
        "simulated": result.simulated,
    }
    exit_code = ExitCode.UNFINISHED if result.failures or written_tests.failures else ExitCode.SUCCESS

    def print_text() -> None:
        if write_tests or commit:
            _print_written_tests(written_tests)
        _print_result(trial, result)

    emit_result(as_json, values, print_text, exit_code)


def _print_written_tests(result: WrittenTestsResult) -> None:
    fix_count = len(result.tasks) + len(result.rejections) + len(result.failures)
    print_stdout(f"Fixes without a test that were tried: {fix_count}. New tasks: {len(result.tasks)}.")
    print_rejection_counts(result.rejections)
    for commit_id, reason in result.failures.items():
        print_stdout(f"No tests were written for {commit_id[:10]}; the same command tries it again. {reason}")


def _sum_costs(result: CurationResult) -> float | None:
    """Return the cost of this command's runs, or None unless it is known for each."""
    costs = [usage.cost for usage in result.usages if usage.cost is not None]
    return sum(costs) if len(costs) == len(result.usages) else None


def _serialize_task(trial: Trial, result: CurationResult, task: Task) -> dict[str, object]:
    check = read_task_check(trial.blobs, task)
    findings = [finding.model_dump(mode="json") for finding in check.findings] if check else []
    values: dict[str, object] = {"id": task.id, "status": "curated", "eligible": task.eligible, "findings": findings}
    if task.id in result.skip_reasons:
        values |= {"status": "skipped", "reason": result.skip_reasons[task.id]}
    if failure := result.failures.get(task.id):
        values |= {"status": "failed", "step": failure.step, "reason": failure.detail}
    return values


def _print_result(trial: Trial, result: CurationResult) -> None:
    curated_tasks = []
    for task in result.tasks:
        if failure := result.failures.get(task.id):
            print_stdout(f"{task.id} is left as it was, because the {failure.step} step failed. {failure.detail}")
        elif task.id not in result.skip_reasons:
            curated_tasks.append(task)
            check = read_task_check(trial.blobs, task)
            if check and (lines := format_findings(check)):
                print_stdout("\n  ".join([f"{task.id}:", *lines]))

    for reason, task_count in Counter(result.skip_reasons.values()).items():
        print_stdout(f"Left alone, as {SKIP_DESCRIPTIONS[reason]}: {task_count}.")
    prefix = "SIMULATED. " if result.simulated else ""
    eligible_count = sum(task.eligible for task in curated_tasks)
    cost = _sum_costs(result)
    cost_text = "unknown" if cost is None else f"{cost:,.2f} {trial.protocol.costs.currency}".strip()
    print_stdout(
        f"{prefix}Curated: {len(curated_tasks)} of {len(result.tasks)} tasks. Eligible among those: {eligible_count}. "
        f"Runs: {len(result.usages)}. Cost: {cost_text}."
    )
    if result.failures:
        print_stdout(f"Failed: {len(result.failures)}. Run the same command again to retry only those.")
