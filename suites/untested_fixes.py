"""Tasks from fixes that changed no test. The curator writes the tests, and mining's validation decides on them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import takewhile
from typing import override

from harness.agents.launch import prepare_launch
from harness.agents.run import AgentRunResult
from harness.git.changes import FileChanges, apply_patch, format_patch
from harness.oracles.inline_protection import combine_changes, separate_inline_tests
from harness.protocol.agent import CURATOR_NAME
from harness.runner.egress import record_sent_snapshots
from harness.runner.grading import INFRASTRUCTURE_ERROR_TYPES
from harness.runner.parallel import run_in_parallel
from harness.sandbox.backends import get_fork_capacity
from harness.sandbox.base import CommandCancelledError
from harness.storage.curation import CurationStep, CuratorRun
from harness.storage.egress import Egress, SnapshotSent
from harness.storage.tasks import MODEL_WRITTEN_TESTS_FLAG, Task
from harness.trial import Trial
from harness.utils.progress import ProgressReporter
from harness.utils.text import get_last_lines
from harness.workspace.environments import PreparationError
from harness.workspace.factory import WorkspaceFactory
from suites.curation.answers import UnusableAnswerError
from suites.curation.inputs import CuratorInputs
from suites.curation.providers import list_curator_recipients
from suites.curation.runs import CuratorRunner, record_curator_start
from suites.egress.inheritance import inherit_exposure
from suites.mining.candidates import CandidateCommit, CandidateFinder, create_candidate_finders, resolve_candidates
from suites.mining.proposals import build_candidate_proposal
from suites.mining.recorder import format_candidate_label
from suites.statements.issue_tracker import read_repository_tracker
from suites.strength.hunks import list_behavioural_hunks, list_text_edits
from suites.tasks.commit_graph import get_ordering_graph
from suites.tasks.path_roles import PathClassifier
from suites.tasks.positions import update_task_positions
from suites.tasks.rejections import REJECTION_DESCRIPTIONS, CandidateRejected, RejectionReason, TaskRejectedError
from suites.tasks.split import assign_new_tasks_to_splits, compute_fresh_window
from suites.validation.admission import (
    TaskProposal,
    admit_proposal,
    compute_task_id,
    hash_mining_settings,
    store_rejection,
)

MAX_WRITING_ROUNDS = 2
MAX_LOG_LINES = 150
CORRECTABLE_REASONS = (
    RejectionReason.NO_FAILING_TEST,
    RejectionReason.TESTS_SKIPPED,
    RejectionReason.FAILS_AFTER_FIX,
    RejectionReason.NO_REPORT,
    RejectionReason.UNSTABLE,
)
"""The rejections that other tests may avoid."""
VISIBLE_SETTING_KEYS = {"package", "build", "test", "test_paths", "test_files"}


@dataclass(frozen=True)
class UntestedFix:
    """A change of source that has no test."""

    candidate: CandidateCommit
    proposal: TaskProposal
    placeholder_task: Task
    """Has the id, base and position of the future task, and no statement or oracle. It is never recorded."""


@dataclass
class WrittenTestsResult:
    """What became of each fix that was tried."""

    tasks: list[Task] = field(default_factory=list)
    rejections: list[CandidateRejected] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """By commit, why the curator gave no answer. The next command tries those again."""


class UntestedFixMiner:
    """Has the protocol's curator write tests. The caller applies the policy, and holds the driver lock.

    Raises `InvalidInputError` for a setting or key of the curator that cannot work.
    """

    def __init__(self, trial: Trial, progress: ProgressReporter) -> None:
        self._trial = trial
        self._progress = progress
        self._launch = prepare_launch(trial, CURATOR_NAME)
        self._workspace_factory = WorkspaceFactory.from_trial(trial)
        self._finders = create_candidate_finders(trial, self._workspace_factory.get_mirror)
        self._trackers = {name: read_repository_tracker(trial.protocol, name) for name in self._finders}
        self._runner = _TestWritingRunner(trial, self._workspace_factory, self._launch)
        self._fatal_error: Exception | None = None
        update_task_positions(trial, self._workspace_factory)

    def list_fixes(self, revisions: Sequence[str]) -> list[UntestedFix]:
        """Return the untested fixes among `revisions` or, by default, those of the fresh window that were not tried."""
        trial = self._trial
        if revisions:
            candidates = resolve_candidates(self._finders.values(), revisions)
            skipped_ids = set()
        else:
            window = compute_fresh_window(trial.protocol, trial.ledger)
            candidates = [item for finder in self._finders.values() for item in finder.iter_changes_in_window(window)]
            skipped_ids = self._read_tried_ids()
        skipped_ids |= {task.id for task in trial.ledger.read_records(Task)}

        fixes = []
        for candidate in candidates:
            finder = self._finders[candidate.repository]
            is_untested = finder.find_screening_reason(candidate) == RejectionReason.NO_TEST_CHANGE
            is_skipped = compute_task_id(candidate.repository, candidate.commit.id) in skipped_ids
            if is_untested and not is_skipped and not finder.find_history_rejection_reason(candidate):
                fixes.append(self._build_fix(finder, candidate))
        return list(filter(self._has_behavioural_change, fixes))

    def mine_fixes(self, fixes: Sequence[UntestedFix], jobs: int | None) -> WrittenTestsResult:
        """Append a task or a rejection for each of `fixes` on which the curator answers. New tasks join the split.

        After a fatal error, such as a refused key, no fix starts; it is raised once the running ones are recorded.
        """
        trial = self._trial
        self._workspace_factory.require_working_sandbox({fix.proposal.repository for fix in fixes})
        record_curator_start(trial, self._launch)
        self._progress.begin("Writing tests", len(fixes))
        result = WrittenTestsResult()
        job_count = jobs or get_fork_capacity(trial.protocol.sandbox, trial.ray_address)
        pending_fixes = takewhile(lambda _: not self._fatal_error, fixes)
        try:
            with run_in_parallel(self._process_fix, pending_fixes, job_count) as outcomes:
                for fix, outcome in outcomes:
                    summary = self._record_outcome(fix, outcome, result)
                    self._progress.advance(f"{format_candidate_label(fix.candidate)}: {summary}")
        finally:
            inherit_exposure(trial)
        assign_new_tasks_to_splits(trial)
        if self._fatal_error:
            raise self._fatal_error
        return result

    def _read_tried_ids(self) -> set[str]:
        """Return the task ids of the fixes that were rejected under the current settings and the current curator."""
        trial = self._trial
        settings_hashes = {name: hash_mining_settings(trial.protocol, name) for name in self._finders}
        rejected_ids = {
            compute_task_id(rejection.repository, rejection.commit)
            for rejection in trial.ledger.read_records(CandidateRejected)
            if rejection.settings == settings_hashes.get(rejection.repository)
        }
        runs = trial.ledger.read_records(CuratorRun)
        configuration = self._launch.configuration_hash
        return rejected_ids & {run.task for run in runs if run.configuration == configuration and not run.failure}

    def _build_fix(self, finder: CandidateFinder, candidate: CandidateCommit) -> UntestedFix:
        proposal = build_candidate_proposal(self._trial, finder, candidate, self._trackers[candidate.repository])
        graph = get_ordering_graph(self._trial.protocol, candidate.repository, finder.mirror)
        empty_blob = self._trial.blobs.put(b"")
        placeholder_task = Task(
            id=compute_task_id(proposal.repository, proposal.commit),
            repository=proposal.repository,
            commit=proposal.commit,
            base_commit=proposal.base_commit,
            environment_commit=proposal.environment_commits[0],
            date=proposal.date,
            statement=empty_blob,
            oracle=empty_blob,
            oracle_patch=empty_blob,
            solution=empty_blob,
            **asdict(graph.get_position(proposal.commit)),
        )
        return UntestedFix(
            candidate, replace(proposal, flags=(*proposal.flags, MODEL_WRITTEN_TESTS_FLAG)), placeholder_task
        )

    def _has_behavioural_change(self, fix: UntestedFix) -> bool:
        """Return False if `fix` changes only comments or formatting, on which a run of the curator would be wasted."""
        source_changes = self._finders[fix.proposal.repository].path_classifier.filter_by_role(
            "source", fix.proposal.changes
        )
        base_tree = self._workspace_factory.get_base_tree(fix.placeholder_task)
        return bool(list_behavioural_hunks(list_text_edits(base_tree, source_changes)))

    def _process_fix(self, fix: UntestedFix) -> tuple[UntestedFix, Task | CandidateRejected | Exception]:
        try:
            return fix, self._write_and_validate_tests(fix)
        except CommandCancelledError:
            raise
        except (UnusableAnswerError, *INFRASTRUCTURE_ERROR_TYPES) as error:
            return fix, error
        except Exception as error:
            self._fatal_error = self._fatal_error or error
            return fix, error

    def _write_and_validate_tests(self, fix: UntestedFix) -> Task | CandidateRejected:
        """Run the curator, and once more with the log if validation rejects its tests."""
        trial = self._trial
        proposal = fix.proposal
        task = self._select_environment(fix)
        base_tree = self._workspace_factory.get_base_tree(task)
        settings = trial.protocol.get_repository(task.repository).model_dump(mode="json", include=VISIBLE_SETTING_KEYS)
        input_files = {
            "request.md": "\n\n".join(source.text for source in proposal.statement_sources).encode(errors="replace"),
            "reference.patch": format_patch(base_tree, proposal.changes),
            "settings.json": f"{json.dumps(settings, indent=1)}\n".encode(),
        }
        for _ in range(MAX_WRITING_ROUNDS):
            patch = self._runner.get_or_run_answer(CuratorInputs(task, CurationStep.WRITE_TESTS, input_files), bytes)
            if not patch:
                error = TaskRejectedError(RejectionReason.NO_TEST_CHANGE, "The curator wrote no test.")
                return store_rejection(trial, task.repository, task.commit, error)

            changes = combine_changes(proposal.changes, apply_patch(base_tree, patch))
            record = admit_proposal(trial, self._workspace_factory, replace(proposal, changes=changes))
            if isinstance(record, Task) or record.reason not in CORRECTABLE_REASONS:
                break
            log = get_last_lines(trial.blobs.get_text(record.log), MAX_LOG_LINES) if record.log else ""
            explanation = f"Rejected: {REJECTION_DESCRIPTIONS[record.reason]}.\n\n```\n{log}\n```\n"
            input_files = input_files | {"rejection.md": explanation.encode(errors="replace"), "rejected.patch": patch}
        return record

    def _select_environment(self, fix: UntestedFix) -> Task:
        """Return the placeholder task with the first environment commit at which `setup` works, or else the last."""
        *preferred_tasks, last_task = (
            fix.placeholder_task.model_copy(update={"environment_commit": commit})
            for commit in fix.proposal.environment_commits
        )
        for task in preferred_tasks:
            try:
                self._workspace_factory.get_or_build_environment(task)
                return task
            except PreparationError:
                continue
        return last_task

    def _record_outcome(
        self, fix: UntestedFix, outcome: Task | CandidateRejected | Exception, result: WrittenTestsResult
    ) -> str:
        """Add `outcome` to the ledger and to `result`, and return its summary."""
        if isinstance(outcome, Exception):
            result.failures[fix.proposal.commit] = str(outcome)
            return str(outcome).partition("\n")[0]

        trial = self._trial
        fingerprints = {task.fingerprint for task in trial.ledger.read_records(Task)} - {""}
        if isinstance(outcome, Task) and outcome.fingerprint in fingerprints:
            error = TaskRejectedError(RejectionReason.DUPLICATE)
            outcome = store_rejection(trial, outcome.repository, outcome.commit, error)
        trial.ledger.append(outcome)
        if isinstance(outcome, Task):
            result.tasks.append(outcome)
            return f"task {outcome.id}"
        result.rejections.append(outcome)
        return f"rejected, {REJECTION_DESCRIPTIONS[outcome.reason]}"


class _TestWritingRunner(CuratorRunner):
    """Its answer is the patch of the tests that the curator added or edited in its workspace."""

    @override
    def _run_in_fork(self, inputs: CuratorInputs) -> tuple[AgentRunResult, bytes | None]:
        result, _ = super()._run_in_fork(inputs)
        base_tree = self._workspace_factory.get_base_tree(inputs.task)
        classifier = PathClassifier(self._workspace_factory.get_repository(inputs.task.repository))
        written_files: FileChanges = {path: file for path, file in result.changes.items() if file}
        inline_tests, _ = separate_inline_tests(base_tree, classifier.filter_by_role("source", written_files))
        return result, format_patch(base_tree, classifier.filter_by_role("test", written_files) | inline_tests)

    @override
    def _record_egress(self, inputs: CuratorInputs, egress: Egress) -> None:
        """Record the snapshot after the fix, which holds all that is sent, since the ledger has no task for it yet."""
        records = [
            SnapshotSent(
                repository=inputs.task.repository,
                commit=inputs.task.commit,
                recipient=recipient,
                configuration=self._launch.configuration_hash,
                hosts=egress.hosts,
            )
            for recipient in list_curator_recipients(self._trial.protocol, self._launch.agent, egress.hosts)
        ]
        record_sent_snapshots(self._trial, records, is_simulated=self._launch.agent.simulated)
