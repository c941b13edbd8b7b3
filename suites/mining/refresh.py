"""Composition of stored statements again, after a change of the tracker exports or of the rules of composition."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import suites.statements
from harness.git.changes import apply_patch, diff_trees
from harness.oracles.tests import RequiredTests
from harness.storage.attempts import AttemptStarted
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.cache import get_or_build_entry
from harness.utils.hashing import hash_values
from harness.utils.progress import ProgressReporter
from harness.workspace.factory import WorkspaceFactory
from suites.checks.checker import NewRequest, TaskChecker
from suites.editing.edits import update_task
from suites.mining.branch_history import read_merged_commits
from suites.statements.closing_request import extract_request
from suites.statements.composition import compose_request
from suites.statements.issue_tracker import Tracker, read_repository_tracker
from suites.statements.sources import collect_statement_sources
from suites.tasks.approvals import AuthorDecision
from suites.tasks.edits import compute_file_edits
from suites.tasks.mainline import read_commit_log
from suites.tasks.path_roles import PathClassifier
from suites.tasks.sealed_ids import read_sealed_task_ids

CACHE_KIND = "statement"
REQUEST_HASH_FILE_NAME = "request-hash"
TASK_USE_RECORD_KINDS = (AttemptStarted.kind, AuthorDecision.kind)


@dataclass
class RefreshResult:
    """The tasks whose statements were out of date."""

    refreshed_tasks: list[Task] = field(default_factory=list)
    """Their new versions."""
    used_tasks: list[Task] = field(default_factory=list)
    """Those that were left unchanged, because they have attempts or an author's decision."""

    def format_notes(self) -> list[str]:
        """Return a message for each list that is not empty."""
        notes = []
        if self.refreshed_tasks:
            notes.append(f"Statements composed again: {len(self.refreshed_tasks)}.")
        if self.used_tasks:
            notes.append(
                f"Outdated statements of tasks that were attempted or reviewed: {len(self.used_tasks)}. "
                "`bakeoff suite check` composes them again; earlier attempts and approvals then no longer count."
            )
        return notes


class StatementRefresher:
    """Keeps the unsealed statements that came from history equal to what mining would compose now.

    The cache holds a hash of each composed request, so a task whose inputs are unchanged is not composed again.
    """

    def __init__(self, trial: Trial, workspace_factory: WorkspaceFactory) -> None:
        self._trial = trial
        self._workspace_factory = workspace_factory
        self._checker = TaskChecker(trial, workspace_factory)
        self._trackers: dict[str, Tracker] = {}

    def get_tracker(self, repository: str) -> Tracker:
        """Return the exports of `repository`, which are read once. Raise `InvalidInputError` if one is malformed."""
        if repository not in self._trackers:
            self._trackers[repository] = read_repository_tracker(self._trial.protocol, repository)
        return self._trackers[repository]

    def refresh_tasks(self, tasks: Iterable[Task], progress: ProgressReporter, *, include_used: bool) -> RefreshResult:
        """Append a new version of each of `tasks` whose request differs from its sources.

        A task that has attempts or an author's decision changes only if `include_used` is true. One whose commit the
        repository lacks, as in a kit, never does.
        """
        sealed_ids = read_sealed_task_ids(self._trial.ledger)
        pending_tasks = [task for task in tasks if task.id not in sealed_ids and self._has_sources(task)]
        outdated_tasks = []
        if pending_tasks:
            progress.begin("Comparing statements with their sources", len(pending_tasks))
        for task in pending_tasks:
            if self._get_expected_hash(task) != hash_values(self._checker.read_request(task)):
                outdated_tasks.append(task)
            progress.advance()

        def is_modifiable(task: Task) -> bool:
            if task.statement_by != "history" or task.id in read_sealed_task_ids(self._trial.ledger):
                return False
            return include_used or task.id not in self._read_used_ids()

        result = RefreshResult()
        protected_ids = self._read_used_ids() if outdated_tasks and not include_used else set()
        for task in outdated_tasks:
            if task.id in protected_ids:
                result.used_tasks.append(task)
                continue
            request = NewRequest(self._compose_request(task), "history")
            new_task = update_task(self._checker, task.id, request, precondition=is_modifiable)
            if new_task.statement_by == "history" and new_task.statement != task.statement:
                result.refreshed_tasks.append(new_task)
        return result

    def cache_requests(self, new_tasks: Sequence[Task]) -> None:
        """Record that the requests of `new_tasks`, which were just mined, are those of the current sources."""
        for task in new_tasks:
            self._get_expected_hash(task, self._checker.read_request(task))

    def _has_sources(self, task: Task) -> bool:
        is_composed = task.statement_by == "history" and task.oracle_kind == "tests" and task.commit
        if not is_composed or task.repository not in self._trial.protocol.repositories:
            return False
        object_reader = self._workspace_factory.get_mirror(task.repository).object_reader
        return object_reader.find_object(f"{task.commit}^{{commit}}") is not None

    def _read_used_ids(self) -> set[str]:
        """Return the ids of the tasks that have an attempt or an author's decision, which hold for one statement."""
        lines = self._trial.ledger.read_lines()
        return {line["data"]["task"] for line in lines if line["kind"] in TASK_USE_RECORD_KINDS}

    def _get_expected_hash(self, task: Task, known_request: str | None = None) -> str:
        """Return the hash of the request that the current sources give. `known_request` spares its composition."""

        def write_request_hash(directory: Path) -> None:
            request = known_request or self._compose_request(task)
            (directory / REQUEST_HASH_FILE_NAME).write_text(hash_values(request))

        key = hash_values(
            _hash_composition_code(),
            self.get_tracker(task.repository).fingerprint,
            self._workspace_factory.get_repository(task.repository).model_dump(mode="json"),
            [task.commit, task.solution, task.oracle_patch, task.validated_oracle or task.oracle],
        )
        return (get_or_build_entry(CACHE_KIND, key, write_request_hash) / REQUEST_HASH_FILE_NAME).read_text()

    def _compose_request(self, task: Task) -> str:
        blobs = self._trial.blobs
        mirror = self._workspace_factory.get_mirror(task.repository)
        classifier = PathClassifier(self._workspace_factory.get_repository(task.repository))
        base_tree = mirror.get_tree(task.base_commit)
        [commit] = read_commit_log(mirror, "--max-count=1", task.commit)
        changes = diff_trees(base_tree, mirror.get_tree(task.commit))
        tracker = self.get_tracker(task.repository)
        merged_commits = read_merged_commits(mirror, commit)
        sources = collect_statement_sources(commit, merged_commits, base_tree, changes, classifier, tracker)

        source_changes = classifier.filter_by_role("source", apply_patch(base_tree, blobs.get(task.solution)))
        source_edits = compute_file_edits(base_tree, source_changes)
        test_edits = classifier.compute_test_edits(base_tree, apply_patch(base_tree, blobs.get(task.oracle_patch)))
        required_tests = RequiredTests.model_validate_json(blobs.get(task.validated_oracle or task.oracle))
        return extract_request(compose_request(sources, source_edits, test_edits, required_tests.fail_to_pass))


@cache
def _hash_composition_code() -> str:
    """Return a hash of the package `suites.statements`, which changes with any rule of composition."""
    paths = sorted(Path(suites.statements.__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
