"""Measurement of oracle strength: the reference patch is graded with each of its behavioural hunks undone in turn."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.errors import InfrastructureError
from harness.git.changes import FileChanges, apply_patch
from harness.languages.registry import find_language
from harness.runner.grading import PatchGrader
from harness.runner.parallel import run_in_parallel
from harness.sandbox.backends import get_fork_capacity
from harness.storage.blobs import BlobStore
from harness.storage.ledger import FrozenModel
from harness.storage.tasks import Task
from harness.utils.progress import ProgressReporter
from suites.revalidation import select_valid_tasks
from suites.strength.hunks import Hunk, list_behavioural_hunks, list_text_edits
from suites.tasks.findings import Finding, FindingKind, FindingSource
from suites.tasks.oracle_strength import OracleChecked, filter_unchecked_tasks, hash_oracle_inputs
from suites.tasks.path_roles import PathClassifier

MAX_TRIED_HUNKS = 8
"""Each hunk can cost a run of the entire suite, so only the largest ones of a task are undone."""


class MutationDetails(FrozenModel):
    """The blob `OracleChecked.details`."""

    findings: tuple[Finding, ...] = ()
    skipped_checks: tuple[str, ...] = ()


@dataclass(frozen=True)
class MutationFailure:
    """An infrastructure error that left a task without a result."""

    task_id: str
    cause: str


def read_mutation_details(blobs: BlobStore, record: OracleChecked) -> MutationDetails:
    """Return the findings and the skipped checks of `record`."""
    return MutationDetails.model_validate_json(blobs.get(record.details))


def measure_oracle_strength(
    grader: PatchGrader, tasks: Sequence[Task], jobs: int | None, progress: ProgressReporter
) -> list[MutationFailure]:
    """Append an `OracleChecked` for each of `tasks` that lacks one, as soon as it is known. No task is changed by it.

    Return the failures. Their tasks get no record, so that the next call tries them again.
    """
    trial = grader.trial
    valid_tasks = select_valid_tasks(trial, filter_unchecked_tasks(trial, tasks), jobs, progress)
    pending_tasks = filter_unchecked_tasks(trial, valid_tasks)
    if not pending_tasks:
        return []
    grader.workspace_factory.require_working_sandbox({task.repository for task in pending_tasks})

    def measure_task(task: Task) -> OracleChecked | MutationFailure:
        try:
            return _undo_hunks(grader, task)
        except InfrastructureError as error:
            return MutationFailure(task.id, error.cause)

    failures = []
    progress.begin("Undoing hunks of reference patches", len(pending_tasks))
    job_count = jobs or get_fork_capacity(trial.protocol.sandbox, trial.ray_address)
    with run_in_parallel(measure_task, pending_tasks, job_count) as results:
        for result in results:
            if isinstance(result, MutationFailure):
                failures.append(result)
            else:
                trial.ledger.append(result)
            progress.advance()
    return failures


def _undo_hunks(grader: PatchGrader, task: Task) -> OracleChecked:
    blobs = grader.trial.blobs
    base_tree = grader.workspace_factory.get_base_tree(task)
    classifier = PathClassifier(grader.workspace_factory.get_repository(task.repository))
    reference_changes = apply_patch(base_tree, blobs.get(task.solution))
    edits = list_text_edits(base_tree, classifier.filter_by_role("source", reference_changes))
    hunks = list_behavioural_hunks(edits)
    largest_hunks = sorted(hunks, key=lambda hunk: -hunk.line_count)[:MAX_TRIED_HUNKS]

    findings = [
        Finding(
            kind=FindingKind.WEAK_ORACLE,
            detail=f"The required tests still pass without {hunk.describe_location()}.",
            source=FindingSource.MUTATION,
        )
        for hunk in hunks
        if hunk in largest_hunks and _is_undetected(grader, task, hunk, reference_changes)
    ]

    skipped_checks = []
    if len(hunks) > len(largest_hunks):
        skipped_checks.append(f"Only the {len(largest_hunks)} largest of {len(hunks)} behavioural hunks were undone.")
    if unparsed_paths := [edit.path for edit in edits if not find_language(edit.path)]:
        skipped_checks.append(f"Hunks were compared as text in files without a grammar: {', '.join(unparsed_paths)}.")
    details = MutationDetails(findings=tuple(findings), skipped_checks=tuple(skipped_checks))
    return OracleChecked(
        task=task.id,
        inputs=hash_oracle_inputs(task),
        hunks=len(hunks),
        tried_hunks=len(largest_hunks),
        undetected_hunks=len(findings),
        details=blobs.put(details.model_dump_json()),
    )


def _is_undetected(grader: PatchGrader, task: Task, hunk: Hunk, reference_changes: FileChanges) -> bool:
    """Return whether the reference patch resolves `task` without `hunk`. Raise `InfrastructureError` if unknown.

    It is graded as an agent's diff is, so the entire suite runs only if the changed tests pass.
    """
    changes = hunk.undo_in_changes(reference_changes)
    if not changes:
        return False
    grade = grader.grade_changes(task, changes)
    if grade.outcome == "error":
        raise InfrastructureError(grade.detail, "Run `bakeoff suite check` again.", code="oracle_check_failed")
    # Grading ignores a protected path, so its hunks are no part of any solution.
    return grade.outcome == "resolved" and hunk.edit.path not in grade.protected_paths_touched
