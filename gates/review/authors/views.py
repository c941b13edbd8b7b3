"""The JSON that the authors' page displays. It never contains a task's split."""

from collections.abc import Sequence
from enum import StrEnum

from gates.review.blinding.blinded_diff import BlindedFile
from gates.review.blinding.file_edits import apply_folding, list_file_edits, merge_renames
from gates.review.blinding.file_filter import FileFilter
from gates.review.blinding.pipeline import convert_without_blinding
from harness.git.changes import FileChanges, apply_patch
from harness.git.trees import GitTree
from harness.oracles.tests import RequiredTests
from harness.protocol.gates import Gate2
from harness.storage.blobs import BlobStore
from harness.storage.ledger import FrozenModel
from harness.storage.tasks import Task
from harness.trial import Trial
from suites.checks.changed_files import list_changed_files
from suites.checks.test_code import list_test_code
from suites.tasks.findings import Finding


class ApprovalState(StrEnum):
    """Whether the author has decided on the current version of a task."""

    PENDING = "pending"
    APPROVED = "approved"
    OUTDATED = "outdated"
    """Only an earlier version was approved."""
    DROPPED = "dropped"


class TaskSummary(FrozenModel):
    """One entry of an author's list."""

    id: str
    title: str
    repository: str
    date: str
    state: ApprovalState
    is_sealed: bool


class AuthorStatus(FrozenModel):
    """An author's name, and their tasks, newest first."""

    author_name: str
    tasks: tuple[TaskSummary, ...]


class TaskDetail(FrozenModel):
    """The parts of a task that an action can change."""

    summary: TaskSummary
    version: str
    """An action must send this back, and is refused if the task has changed since."""
    commit: str
    request: str
    """The part of the statement that the author can edit."""
    generated_text: str
    """The rest of the statement."""
    is_eligible: bool
    findings: tuple[Finding, ...]
    skipped_checks: tuple[str, ...]
    other_test_count: int
    """The number of required tests that pass on the base too."""
    defers_baseline: bool
    """Whether `other_test_count` covers only the changed test files."""


class TestGroup(FrozenModel):
    """The fail-to-pass tests that are cases of one definition. The other fields are None if it was not found."""

    test_ids: tuple[str, ...]
    name: str | None = None
    path: str | None = None
    line_range: tuple[int, int] | None = None
    """The zero-based, half-open range of the definition's lines, after the change."""


class TaskCode(FrozenModel):
    """The parts of a task that no action changes."""

    fix_files: tuple[BlindedFile, ...]
    test_files: tuple[BlindedFile, ...]
    test_groups: tuple[TestGroup, ...]


def read_validated_tests(blobs: BlobStore, task: Task) -> RequiredTests:
    """Return the tests of `task` before any was waived. There are none unless its oracle kind is `tests`."""
    if task.oracle_kind != "tests":
        return RequiredTests(selection=(), fail_to_pass=())
    return RequiredTests.model_validate_json(blobs.get(task.validated_oracle or task.oracle))


def build_task_code(trial: Trial, task: Task, base_tree: GitTree) -> TaskCode:
    """Return the reference patch and the tests of `task`, whose base is `base_tree`."""
    file_filter = FileFilter(trial.protocol.gate_2 or Gate2(), base_paths=(), statement="")
    fix_changes = apply_patch(base_tree, trial.blobs.get(task.solution))
    test_changes = apply_patch(base_tree, trial.blobs.get(task.oracle_patch))
    test_ids = read_validated_tests(trial.blobs, task).fail_to_pass
    return TaskCode(
        fix_files=_convert_changes(base_tree, fix_changes, file_filter),
        test_files=_convert_changes(base_tree, test_changes, file_filter),
        test_groups=_group_tests(base_tree, test_changes, test_ids),
    )


def _convert_changes(base_tree: GitTree, changes: FileChanges, file_filter: FileFilter) -> tuple[BlindedFile, ...]:
    edits = merge_renames(apply_folding(list_file_edits(base_tree, changes), file_filter))
    return tuple(map(convert_without_blinding, sorted(edits, key=lambda edit: edit.path)))


def _group_tests(base_tree: GitTree, test_changes: FileChanges, test_ids: Sequence[str]) -> tuple[TestGroup, ...]:
    groups = []
    for test in list_test_code(list_changed_files(base_tree, test_changes), test_ids):
        if definition := test.definition:
            line_range = (test.file.source.count(b"\n", 0, definition.start), definition.node.end_point.row + 1)
            groups.append(
                TestGroup(test_ids=test.test_ids, name=definition.name, path=test.file.path, line_range=line_range)
            )
    grouped_ids = {test_id for group in groups for test_id in group.test_ids}
    return (*groups, *(TestGroup(test_ids=(test_id,)) for test_id in test_ids if test_id not in grouped_ids))
