"""`grade`: one patch, or a predictions file."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from bakeoff.cli.options import JobsOption, JsonOption, RayOption
from bakeoff.cli.output import ExitCode, emit_result, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.attempts import get_attempts_exit_code, print_attempt_table
from gates.resolution.regrading import regrade_mixed_comparisons
from harness.errors import InvalidInputError
from harness.git.changes import MAX_PATCH_BYTES
from harness.oracles.base import Grade
from harness.oracles.failures import format_failure_preview
from harness.runner.grading import PatchGrader
from harness.storage.reasons import GradeReason
from harness.storage.tasks import get_task
from harness.trial import Trial
from harness.utils.filesystem import read_bytes_with_limit
from harness.utils.text import get_last_lines, truncate_list
from suites.importers.predictions import grade_predictions, read_predictions
from suites.revalidation import require_valid_tasks
from suites.tasks.import_records import read_imported_task_ids

EXIT_CODE_BY_OUTCOME = {"resolved": ExitCode.SUCCESS, "unresolved": ExitCode.NEGATIVE, "error": ExitCode.UNFINISHED}
PREDICTIONS_SUFFIXES = (".json", ".jsonl", ".parquet")
MAX_LISTED_NAMES = 20
MAX_LOG_LINES = 25


def grade_submission(
    context: typer.Context,
    task: Annotated[str, typer.Argument(metavar="TASK", help="A task's id; or, alone, a predictions file.")],
    patch: Annotated[Path | None, typer.Argument(metavar="[PATCH]", help="A patch file, or - for stdin.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="A", help="Store predictions under this name.")] = None,
    run: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="Which run of the agent this is.")] = 1,
    anyway: Annotated[bool, typer.Option("--anyway", help="Accept predictions for fresh tasks.")] = False,
    regrade: Annotated[bool, typer.Option("--regrade", help="Test PATCH even if it was graded before.")] = False,
    jobs: JobsOption = None,
    ray: RayOption = None,
    as_json: JsonOption = False,
) -> None:
    """Grade a patch against a task, or grade a predictions file and store its results as imported."""
    if patch:
        _grade_patch_file(open_trial(context, ray), task, patch, run, regrade, as_json)
    elif regrade:
        next_step = "Use `bakeoff grade TASK PATCH --regrade`, or `bakeoff verify --regrade` for stored attempts."
        raise InvalidInputError("`--regrade` requires PATCH.", next_step, code="regrade_requires_patch")
    elif Path(task).exists():
        _grade_predictions_file(open_trial(context, ray), Path(task), agent, run, anyway, jobs, as_json)
    else:
        next_step = "Use `bakeoff grade TASK PATCH` or `bakeoff grade PREDICTIONS`."
        raise InvalidInputError(f"There is no file {task}.", next_step, code="file_not_found")


def _grade_patch_file(trial: Trial, task_name: str, path: Path, run: int, regrade: bool, as_json: bool) -> None:
    """`task_name` is a task's id, or its id in the source from which it was imported."""
    task_id = read_imported_task_ids(trial).get(task_name, task_name)
    task = get_task(trial.ledger, task_id)
    input_path = Path("/dev/stdin") if str(path) == "-" else path
    patch = read_bytes_with_limit(input_path, MAX_PATCH_BYTES, "patch")
    if path.suffix.lower() in PREDICTIONS_SUFFIXES:
        next_step = f"Pass it as the only argument: `bakeoff grade {path}`."
        raise InvalidInputError(f"{path} looks like a predictions file.", next_step, code="predictions_as_patch")

    with open_progress_display() as progress:
        [task] = require_valid_tasks(trial, [task], progress=progress)
    grade = PatchGrader(trial, regrade=regrade).grade_patch(task, patch, run)
    result = {"task": task.id, **grade.model_dump(exclude={"failed_test_indexes"})}
    emit_result(as_json, result, lambda: _print_grade(grade), EXIT_CODE_BY_OUTCOME[grade.outcome])


def _print_grade(grade: Grade) -> None:
    reason = "" if grade.reason == GradeReason.RESOLVED else f" ({grade.reason})"
    print_stdout(f"{grade.outcome}{reason}. {grade.detail}")
    if grade.reused:
        print_stdout("This diff was graded before, so no test ran. `--regrade` runs the tests again.")
    names_by_title = {"Failed": grade.failed_tests, "Dropped, as protected": grade.protected_paths_touched}
    for title, names in names_by_title.items():
        if names:
            print_stdout("\n  ".join([f"{title}:", *truncate_list(names, MAX_LISTED_NAMES)]))
    if grade.failures:
        print_stdout(f"\nFailures:\n{format_failure_preview(grade.failures)}")
    if grade.log:
        print_stdout(f"\nThe log ends:\n{get_last_lines(grade.log, MAX_LOG_LINES)}")


def _grade_predictions_file(
    trial: Trial, path: Path, agent_name: str | None, run: int, allow_exposure: bool, jobs: int | None, as_json: bool
) -> None:
    predictions = read_predictions(trial, path, agent_name, run)
    with open_progress_display() as progress:
        attempts = grade_predictions(
            trial, predictions.matched, allow_exposure=allow_exposure, jobs=jobs, progress=progress
        )
        attempts = regrade_mixed_comparisons(trial, attempts, jobs, progress)
    unmatched_ids = predictions.unmatched_ids

    def print_text() -> None:
        print_attempt_table(attempts)
        attempt_counts = Counter(attempt.start.agent for attempt in attempts)
        resolved_counts = Counter(attempt.start.agent for attempt in attempts if attempt.outcome == "resolved")
        for name, attempt_count in attempt_counts.items():
            print_stdout(f"{name}: {resolved_counts[name]} of {attempt_count} resolved.")
        if unmatched_ids:
            print_stdout(
                f"Skipped, since this trial has no such task: {len(unmatched_ids)}, such as {unmatched_ids[0]}."
            )
        print_stdout("These results are marked imported, so a comparison of them is EXPLORATORY.")

    result = {"attempts": [attempt.to_summary() for attempt in attempts], "imported": True, "unknown": unmatched_ids}
    emit_result(as_json, result, print_text, get_attempts_exit_code(attempts))
