"""Admission of a task with a test oracle. Mined and imported tasks are both validated and stored here."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from harness.git.changes import FileChanges, apply_patch, diff_trees, format_patch
from harness.oracles.base import TaskContents
from harness.oracles.inline_protection import merge_patches, separate_inline_tests
from harness.oracles.tests import RequiredTests, build_path_protection
from harness.protocol.model import Protocol
from harness.protocol.repository import Repository
from harness.runner.baselines import BaselineError, BaselineStore
from harness.storage.baselines import Baseline
from harness.storage.tasks import MODEL_WRITTEN_TESTS_FLAG, Task
from harness.trial import Trial
from harness.utils.activity import set_current_step
from harness.utils.hashing import hash_values
from harness.workspace.capture import IgnoredPathMatcher
from harness.workspace.environments import PreparationError
from harness.workspace.factory import WorkspaceBase, WorkspaceFactory
from suites.checks.checker import TaskChecker, store_required_tests
from suites.statements.closing_request import extract_request, format_statement
from suites.statements.composition import compose_request
from suites.statements.sources import StatementSource
from suites.tasks.commit_graph import compute_task_position, get_ordering_graph
from suites.tasks.edits import compute_edit_fingerprint, compute_file_edits, count_changed_lines
from suites.tasks.mainline import Mainline
from suites.tasks.path_roles import PathClassifier
from suites.tasks.rejections import CandidateRejected, RejectionReason, TaskRejectedError, format_step_log
from suites.tasks.validity import VALIDATION_SETTING_KEYS, attach_current_settings
from suites.validation.build_reuse import BuildReusingTestRunner
from suites.validation.environment_checks import require_working_suite
from suites.validation.environment_commits import select_environment_commits
from suites.validation.environment_copies import require_patch_not_in_environment
from suites.validation.extension_modules import find_required_extension_modules
from suites.validation.logs import describe_test_step, format_preparation_log, format_test_log
from suites.validation.required_tests import RequiredTestFinder
from suites.validation.selection import list_test_selections

logger = logging.getLogger(__name__)

MAX_SOURCE_LINES = 20_000
PARTITION_STEP = "separating the reference patch from its tests"
MINING_SETTING_KEYS = VALIDATION_SETTING_KEYS | {"setup_timeout"}
"""The repository settings that can change the result of validation."""

REJECTION_REASON_BY_STEP = {
    "setup": RejectionReason.SETUP_FAILED,
    "build": RejectionReason.BUILD_FAILED,
    "services": RejectionReason.SERVICES_FAILED,
}
ENVIRONMENT_REJECTION_REASONS = (
    RejectionReason.SETUP_FAILED,
    RejectionReason.BUILD_FAILED,
    RejectionReason.NO_REPORT,
    RejectionReason.FAILS_AFTER_FIX,
)
"""The reasons that outdated dependencies can cause. After one of them, the next environment commit is tried."""
VALIDATION_RESULT_FIELDS = {
    "defers_baseline",
    "oracle_patch",
    "solution",
    "environment_commit",
    "files_changed",
    "lines_changed",
}
"""The fields of a task that depend on the settings."""


@dataclass(frozen=True)
class TaskProposal:
    """A change that may become a task."""

    repository: str
    base_commit: str
    changes: FileChanges
    """The reference patch together with its tests."""
    date: datetime
    statement_sources: Sequence[StatementSource]
    """The texts that describe the change, most informative first."""
    commit: str = ""
    source_id: str = ""
    """The key from which the task id is computed if there is no `commit`."""
    oracle_paths: frozenset[str] = frozenset()
    """The changed paths that belong to the oracle, in addition to the protected ones."""
    protects_inline_tests: bool = True
    origin: Literal["mined", "imported", "added"] = "mined"
    statement_by: Literal["history", "person", "model"] = "history"
    """Only a statement from history is sanitized and checked."""
    flags: tuple[str, ...] = ()
    environment_commits: Sequence[str] = ()
    """The commits at which to try `setup`, in order. By default, those of `list_setup_commits`."""
    defers_baseline: bool = True
    """If false, validation runs the entire suite, and stores its results in the task's oracle."""
    limits_hangs: bool = True
    """If false, tests that hang on the base run until `test_timeout`."""


@dataclass(frozen=True)
class ValidatedProposal:
    """What validation determined about a proposal."""

    environment_commit: str
    required_tests: RequiredTests
    oracle_files: FileChanges
    reference_changes: FileChanges


def compute_task_id(repository: str, key: str) -> str:
    """Return the id of the task that `key`, such as a commit id, identifies. It is the same in every trial."""
    return "t" + hash_values("task", repository, key)[:11]


def hash_mining_settings(protocol: Protocol, repository: str) -> str:
    """Return the hash of the settings that affect validation, which is stored in `CandidateRejected.settings`."""
    repository_settings = protocol.get_repository(repository).model_dump(
        mode="json", include=MINING_SETTING_KEYS, exclude_defaults=True
    )
    sandbox_settings = protocol.sandbox.model_dump(mode="json", exclude_defaults=True)
    return hash_values(repository_settings, sandbox_settings, protocol.suite.repeats)


def list_setup_commits(workspace_factory: WorkspaceFactory, repository: str, base_commit: str) -> list[str]:
    """Return the commits at which `setup` may run for a task on `base_commit`, best first. There is at least one."""
    settings = workspace_factory.get_repository(repository)
    if not settings.setup:
        return [base_commit]
    mainline = Mainline(workspace_factory.get_mirror(repository), base_commit)
    return select_environment_commits(mainline, 0, PathClassifier(settings))


def admit_proposal(
    trial: Trial, workspace_factory: WorkspaceFactory, proposal: TaskProposal
) -> Task | CandidateRejected:
    """Validate `proposal`, store the result's blobs, and return its record. The caller appends it to the ledger."""
    try:
        task = validate_proposal(trial, workspace_factory, proposal)
    except TaskRejectedError as error:
        return store_rejection(trial, proposal.repository, proposal.commit or proposal.source_id, error)
    set_current_step("checking its statement")
    return TaskChecker(trial, workspace_factory).check_task(task) if task.statement_by == "history" else task


def revalidate_test_task(trial: Trial, workspace_factory: WorkspaceFactory, contents: TaskContents) -> Task:
    """Return the task of `contents` as the current settings validate it, or raise `TaskRejectedError`."""
    stored_tests = RequiredTests.model_validate_json(contents.oracle_settings)
    # Equal results must give an equal oracle, or a seal would break. So one that is complete stays complete.
    proposal = replace(
        _rebuild_proposal(workspace_factory, contents),
        defers_baseline=stored_tests.needs_baseline,
        limits_hangs=stored_tests.needs_baseline or stored_tests.hangs_on_base,
    )
    new_task = validate_proposal(trial, workspace_factory, proposal)
    validated_tests = RequiredTests.model_validate_json(trial.blobs.get(new_task.oracle))
    oracle_fields = store_required_tests(trial.blobs, validated_tests, stored_tests.waived, new_task.oracle)
    return contents.task.model_copy(update=new_task.model_dump(include=VALIDATION_RESULT_FIELDS) | oracle_fields)


def embed_baseline(trial: Trial, task: Task, baseline: Baseline) -> Task:
    """Return a version of `task` whose stored oracle includes `baseline`. It has another conditions hash."""
    waived_tests = RequiredTests.model_validate_json(trial.blobs.get(task.oracle)).waived
    partial_tests = RequiredTests.model_validate_json(trial.blobs.get(task.validated_oracle or task.oracle))
    validated_tests = partial_tests.apply_baseline(baseline)
    validated_oracle = trial.blobs.put(validated_tests.model_dump_json())
    oracle_fields = store_required_tests(trial.blobs, validated_tests, waived_tests, validated_oracle)
    return task.model_copy(update=oracle_fields | {"defers_baseline": False})


def _rebuild_proposal(workspace_factory: WorkspaceFactory, contents: TaskContents) -> TaskProposal:
    """Return the whole change of a stored task, so that the current settings partition it into oracle and reference."""
    task = contents.task
    mirror = workspace_factory.get_mirror(task.repository)
    base_tree = mirror.get_tree(task.base_commit)
    oracle_files = apply_patch(base_tree, contents.oracle_patch)
    is_mined = task.origin == "mined"
    has_committed_tests = is_mined and MODEL_WRITTEN_TESTS_FLAG not in task.flags
    if has_committed_tests and mirror.find_commit(task.commit):  # A kit's history ends at the base commit.
        changes = diff_trees(base_tree, mirror.get_tree(task.commit))
        oracle_paths = frozenset[str]()
    else:
        changes, oracle_paths = merge_patches(apply_patch(base_tree, contents.reference_patch), oracle_files)

    return TaskProposal(
        repository=task.repository,
        commit=task.commit,
        base_commit=task.base_commit,
        changes=changes,
        date=task.date,
        statement_sources=[StatementSource(contents.statement)],
        statement_by="person",  # The stored statement is not composed again.
        oracle_paths=frozenset() if is_mined else oracle_paths,
        protects_inline_tests=task.protects_inline_tests,
    )


def store_rejection(trial: Trial, repository: str, commit: str, error: TaskRejectedError) -> CandidateRejected:
    """Store the log of `error` as a blob, and return the rejection's record. The caller appends it to the ledger."""
    logger.debug("Rejected %s %s: %s", repository, commit, error.reason)
    return CandidateRejected(
        repository=repository,
        commit=commit,
        reason=error.reason,
        settings=hash_mining_settings(trial.protocol, repository),
        log=trial.blobs.put(error.log),
    )


def validate_proposal(trial: Trial, workspace_factory: WorkspaceFactory, proposal: TaskProposal) -> Task:
    """Run the proposal's tests without and with its change. Return its unchecked task, or raise `TaskRejectedError`.

    It stores the task's blobs. It appends only a baseline, if the task is the first in its environment.
    """
    environment_commits = proposal.environment_commits or list_setup_commits(
        workspace_factory, proposal.repository, proposal.base_commit
    )
    *preferred_commits, last_commit = environment_commits
    for environment_commit in preferred_commits:
        try:
            return _validate_in_environment(trial, workspace_factory, proposal, environment_commit)
        except TaskRejectedError as error:
            if error.reason not in ENVIRONMENT_REJECTION_REASONS:
                raise
            logger.debug("%s in the environment of %s; trying a later one", error.reason, environment_commit)
    return _validate_in_environment(trial, workspace_factory, proposal, last_commit)


def _validate_in_environment(
    trial: Trial, workspace_factory: WorkspaceFactory, proposal: TaskProposal, environment_commit: str
) -> Task:
    """Validate `proposal` with `setup` run at `environment_commit`. A failed preparation step becomes a rejection."""
    base = WorkspaceBase(proposal.repository, proposal.base_commit, environment_commit)
    settings = workspace_factory.get_repository(proposal.repository)
    try:
        validated = _validate_on_base(workspace_factory, proposal, base, trial.protocol.suite.repeats)
        set_current_step("composing its statement")
        task = attach_current_settings(trial, _store_task(trial, workspace_factory, proposal, validated))
        if not task.defers_baseline:
            return task
        if not proposal.defers_baseline:
            return embed_baseline(trial, task, BaselineStore(trial, workspace_factory).run_baseline(task))
        require_working_suite(trial, workspace_factory, task)
        return task
    except PreparationError as error:
        log = format_preparation_log(settings, base, error)
        raise TaskRejectedError(REJECTION_REASON_BY_STEP[error.step], log) from error
    except BaselineError as error:
        raise convert_baseline_error(settings, error) from error


def convert_baseline_error(settings: Repository, error: BaselineError) -> TaskRejectedError:
    """Return `error` as a rejection. Each failure reason of a test run is also a rejection reason."""
    reason = RejectionReason(error.test_run.failure_reason or RejectionReason.UNSTABLE)
    step = describe_test_step(error.selection, has_reference_patch=True)
    return TaskRejectedError(reason, format_test_log(settings, step, error.test_run))


def _validate_on_base(
    workspace_factory: WorkspaceFactory, proposal: TaskProposal, base: WorkspaceBase, repeat_count: int
) -> ValidatedProposal:
    base_tree = workspace_factory.get_base_tree(base)
    settings = workspace_factory.get_repository(proposal.repository)
    path_classifier = PathClassifier(settings)

    set_current_step(f"running `setup` at {base.environment_commit[:10]}")
    environment = workspace_factory.get_or_build_environment(base)

    oracle_files, reference_changes = _partition_proposed_changes(workspace_factory, base, proposal)
    if not reference_changes:
        log = format_step_log(PARTITION_STEP, "Every changed path is protected or ignored, so no diff could change it.")
        raise TaskRejectedError(RejectionReason.NO_SOURCE_CHANGE, log)
    source_edits = compute_file_edits(base_tree, path_classifier.filter_by_role("source", reference_changes))
    if (line_count := count_changed_lines(source_edits)) > MAX_SOURCE_LINES:
        log = format_step_log(PARTITION_STEP, f"It changes {line_count:,} lines; the limit is {MAX_SOURCE_LINES:,}.")
        raise TaskRejectedError(RejectionReason.TOO_LARGE, log)

    if environment:
        require_patch_not_in_environment(environment, source_edits)

    with ExitStack() as build_stack:
        test_runner = BuildReusingTestRunner(workspace_factory, base, oracle_files, build_stack=build_stack)
        finder = RequiredTestFinder(test_runner, reference_changes, repeat_count, proposal.limits_hangs)
        required_tests = finder.find_required_tests(list_test_selections(path_classifier, base_tree, oracle_files))

        if settings.build:
            # An agent starts from the built base, so the base must build too.
            set_current_step("running `build` on the base")
            extension_modules = find_required_extension_modules(test_runner, reference_changes)
            required_tests = required_tests.model_copy(update={"extension_modules": extension_modules})
    return ValidatedProposal(base.environment_commit, required_tests, oracle_files, reference_changes)


def _partition_proposed_changes(
    workspace_factory: WorkspaceFactory, base: WorkspaceBase, proposal: TaskProposal
) -> tuple[FileChanges, FileChanges]:
    """Return the oracle's files and the reference changes.

    The reference patch gets no advantage: it loses every path that capture or grading would drop from an agent's diff.
    """
    protection = build_path_protection(workspace_factory, base, protects_inline_tests=proposal.protects_inline_tests)
    is_ignored = IgnoredPathMatcher(workspace_factory.get_base_tree(base))
    oracle_files: FileChanges = {}
    captured_changes: FileChanges = {}
    for path, file in proposal.changes.items():
        if path in proposal.oracle_paths or protection.is_protected(path):
            oracle_files[path] = file
        elif not is_ignored(path):
            captured_changes[path] = file

    if proposal.protects_inline_tests:
        inline_tests, captured_changes = separate_inline_tests(protection.base, captured_changes)
        oracle_files |= inline_tests
    reference_changes, _ = protection.partition_changes(captured_changes, oracle_files)
    return oracle_files, reference_changes


def _store_task(
    trial: Trial, workspace_factory: WorkspaceFactory, proposal: TaskProposal, validated: ValidatedProposal
) -> Task:
    """Store the task's blobs, and return its record."""
    settings = workspace_factory.get_repository(proposal.repository)
    mirror = workspace_factory.get_mirror(proposal.repository)
    base_tree = mirror.get_tree(proposal.base_commit)
    path_classifier = PathClassifier(settings)
    source_edits = compute_file_edits(base_tree, path_classifier.filter_by_role("source", validated.reference_changes))

    if proposal.statement_by == "history":
        test_edits = path_classifier.compute_test_edits(base_tree, validated.oracle_files)
        fail_to_pass = validated.required_tests.fail_to_pass
        request = compose_request(proposal.statement_sources, source_edits, test_edits, fail_to_pass)
    else:
        request = extract_request("\n\n".join(source.text for source in proposal.statement_sources))

    graph = get_ordering_graph(trial.protocol, proposal.repository, mirror)
    position = compute_task_position(graph, mirror, proposal.base_commit, proposal.commit)
    return Task(
        id=compute_task_id(proposal.repository, proposal.commit or proposal.source_id),
        repository=proposal.repository,
        commit=proposal.commit,
        base_commit=proposal.base_commit,
        date=proposal.date,
        depth=position.depth,
        branch_order=position.branch_order,
        statement=trial.blobs.put(format_statement(request)),
        oracle=trial.blobs.put(validated.required_tests.model_dump_json()),
        oracle_patch=trial.blobs.put(format_patch(base_tree, validated.oracle_files)),
        solution=trial.blobs.put(format_patch(base_tree, validated.reference_changes)),
        environment_commit=validated.environment_commit,
        defers_baseline=validated.required_tests.needs_baseline,
        protects_inline_tests=proposal.protects_inline_tests,
        origin=proposal.origin,
        statement_by=proposal.statement_by,
        flags=proposal.flags,
        files_changed=len(source_edits),
        lines_changed=count_changed_lines(source_edits),
        fingerprint=compute_edit_fingerprint(source_edits),
    )
