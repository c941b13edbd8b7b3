"""Writing of an attempt's capture and grade to the trial's blob store and ledger."""

from harness.agents.attempt_diagnostics import build_diagnostics
from harness.agents.run import AgentRunResult
from harness.git.changes import format_patch
from harness.git.trees import GitTree
from harness.oracles.base import Grade
from harness.storage.attempts import GRADING_RULES_VERSION, AttemptCaptured, AttemptGraded, AttemptUsage
from harness.storage.blobs import BlobStore
from harness.trial import Trial


def record_capture(trial: Trial, attempt_id: str, run_result: AgentRunResult, base_tree: GitTree) -> AttemptCaptured:
    """Store the diff against `base_tree`, output, transcript and diagnostics. Append and return their record."""
    blobs = trial.blobs
    command_result = run_result.command_result
    diagnostics = build_diagnostics(run_result.fault, run_result.omitted_paths)

    capture = AttemptCaptured(
        attempt=attempt_id,
        diff=blobs.put(format_patch(base_tree, run_result.changes)),
        stdout=blobs.put(command_result.stdout),
        stderr=blobs.put(command_result.stderr),
        exit_code=command_result.exit_code,
        stopped_by=command_result.stopped_by,
        seconds=round(command_result.seconds, 3),
        usage=store_usage(blobs, run_result),
        diagnostics=blobs.put(diagnostics.model_dump_json()) if diagnostics else None,
    )
    trial.ledger.append(capture)
    return capture


def store_usage(blobs: BlobStore, run_result: AgentRunResult) -> AttemptUsage:
    """Store the run's transcript, if it has one, and return its usage with a reference to that blob."""
    if not run_result.transcript:
        return run_result.usage
    return run_result.usage.model_copy(update={"transcript": blobs.put(run_result.transcript)})


def record_grade(trial: Trial, attempt_ids: list[str], grade: Grade) -> None:
    """Store `grade`, and append a record of it for each of `attempt_ids` in a single write."""
    records = [store_grade(trial, attempt_id, grade) for attempt_id in attempt_ids]
    trial.ledger.append(*records)


def store_grade(trial: Trial, attempt_id: str, grade: Grade) -> AttemptGraded:
    """Store `grade` as a blob, and return its record without appending it."""
    return AttemptGraded(
        attempt=attempt_id,
        outcome=grade.outcome,
        reason=grade.reason,
        details=trial.blobs.put(grade.model_dump_json()),
        rules=GRADING_RULES_VERSION,
        controls=grade.control_count,
        failed_tests=grade.failed_test_indexes,
    )
