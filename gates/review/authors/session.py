"""One author's tasks, and the actions on them. The page displays error messages, so they are in plain words."""

from typing import Annotated

from pydantic import Field

from gates.review.authors.attribution import AuthorResolver
from gates.review.authors.links import read_author
from gates.review.authors.views import (
    ApprovalState,
    AuthorStatus,
    TaskCode,
    TaskDetail,
    TaskSummary,
    build_task_code,
    read_validated_tests,
)
from gates.review.server.errors import RequestConflictError, ResourceNotFoundError
from harness.errors import InvalidInputError
from harness.storage.ledger import FrozenModel, LedgerRecord
from harness.storage.tasks import Task, TaskDropped, read_split, read_tasks
from harness.trial import Trial
from harness.utils.hashing import hash_values
from suites.checks.checker import NewRequest, TaskChecker
from suites.statements.closing_request import extract_request
from suites.tasks.approvals import AuthorAction, AuthorDecision, AuthorLink, hash_oracle
from suites.tasks.findings import (
    Finding,
    FindingAction,
    FindingKind,
    FindingSource,
    list_waived_tests,
    read_task_check,
)
from suites.tasks.sealed_ids import read_sealed_task_ids

MAX_REQUEST_CHARACTERS = 60_000
MAX_DROP_REASON_CHARACTERS = 2000
MAX_TITLE_CHARACTERS = 120
WAIVER_DETAIL = "The author of the fix does not require this test."
DROP_REASON_PREFIX = "Dropped by the author of the fix."


class TaskAction(FrozenModel):
    """The body of a POST request."""

    version: str
    """The `TaskDetail.version` that the page displays."""


class StatementEdit(TaskAction):
    """The body of a request that replaces the editable part of the statement."""

    request: Annotated[str, Field(max_length=MAX_REQUEST_CHARACTERS)]


class RequiredTestsEdit(TaskAction):
    """The body of a request that waives tests, or withdraws the author's waiver."""

    test_ids: tuple[str, ...]
    is_required: bool


class TaskDrop(TaskAction):
    """The body of a request that drops the task."""

    reason: Annotated[str, Field(max_length=MAX_DROP_REASON_CHARACTERS)] = ""


def list_reviewable_tasks(trial: Trial) -> list[Task]:
    """Return the tasks that are not dropped, invalid, retired or below `suite.min_lines`, oldest first."""
    split_by_task = read_split(trial.ledger)
    tasks = [task for task in read_tasks(trial.ledger).values() if task.lines_changed >= trial.protocol.suite.min_lines]
    return [task for task in tasks if not task.invalid_reason and split_by_task.get(task.id) != "retired"]


class AuthorSession:
    """Handles the requests of the author of `link`. It has no state of its own, so it survives a restart.

    Every method raises `ResourceNotFoundError` for a task of another author, as for one that does not exist. An action
    raises `RequestConflictError` if the task is sealed, is dropped, or differs from the version that the page displays.
    """

    def __init__(self, checker: TaskChecker, resolver: AuthorResolver, link: AuthorLink) -> None:
        self._checker = checker
        self._ledger = checker.trial.ledger
        self._blobs = checker.trial.blobs
        self._resolver = resolver
        self._link = link
        self._author = read_author(self._blobs, link)

    def get_status(self) -> AuthorStatus:
        """Return the author's reviewable tasks, and those that they dropped."""
        decisions = self._ledger.read_records(AuthorDecision)
        listed_ids = {task.id for task in list_reviewable_tasks(self._checker.trial)}
        listed_ids |= {decision.task for decision in decisions if decision.action == AuthorAction.DROP}
        tasks = [task for task in self._read_all_tasks().values() if task.id in listed_ids and self._is_own_task(task)]
        tasks.sort(key=lambda task: (task.date, task.position, task.id), reverse=True)
        return AuthorStatus(author_name=self._author.name or self._author.email, tasks=self._summarize_tasks(tasks))

    def get_task_detail(self, task_id: str) -> TaskDetail:
        """Return the statement and the findings of the task's latest version."""
        task = self._get_own_task(task_id)
        check = read_task_check(self._blobs, task)
        request = self._checker.read_request(task)
        statement = self._blobs.get_text(task.statement).replace("\r\n", "\n").strip()
        return TaskDetail(
            summary=self._summarize_tasks([task])[0],
            version=_hash_version(task),
            commit=task.commit,
            request=request,
            generated_text=statement.removeprefix(request).strip(),
            is_eligible=task.eligible,
            findings=check.findings if check else (),
            skipped_checks=check.skipped_checks if check else (),
            other_test_count=len(read_validated_tests(self._blobs, task).pass_to_pass),
            defers_baseline=task.defers_baseline,
        )

    def get_task_code(self, task_id: str) -> TaskCode:
        """Return the task's reference patch and tests."""
        task = self._get_own_task(task_id)
        return build_task_code(self._checker.trial, task, self._checker.workspace_factory.get_base_tree(task))

    def approve_task(self, task_id: str, action: TaskAction) -> None:
        """Record the approval of the current version, once. Raise `InvalidInputError` if it is not eligible."""
        with self._ledger.acquire_write_lock():
            task = self._require_editable_task(task_id, action)
            if not task.eligible:
                raise InvalidInputError(
                    "This task cannot be used as it is.", "Edit its statement, or drop it.", code="task_not_eligible"
                )
            if self._summarize_tasks([task])[0].state != ApprovalState.APPROVED:
                self._record_decision(task, action, AuthorAction.APPROVE)

    def edit_statement(self, task_id: str, edit: StatementEdit) -> None:
        """Replace the request, and check the task again. Raise `InvalidInputError` if the request is blank."""
        task = self._require_editable_task(task_id, edit)
        request = extract_request(edit.request)
        if not request:
            raise InvalidInputError("The statement is empty.", "Write one, or drop the task.", code="empty_statement")
        if request != self._checker.read_request(task):
            edited_task = self._checker.check_task(task, NewRequest(request, "person"))
            self._record_decision(edited_task, edit, AuthorAction.EDIT_STATEMENT, edited_task)

    def edit_required_tests(self, task_id: str, edit: RequiredTestsEdit) -> None:
        """Add or remove the author's waivers, and check the task again. The waivers of other sources remain.

        Raise `InvalidInputError` if a test is not a fail-to-pass test of the task, or if no fair one would remain.
        """
        task = self._require_editable_task(task_id, edit)
        if not set(edit.test_ids) <= set(read_validated_tests(self._blobs, task).fail_to_pass):
            raise InvalidInputError("The task has no such test.", "Load the page again.", code="test_not_found")

        old_ids = list_waived_tests(item for item in self._read_findings(task) if item.source == FindingSource.AUTHOR)
        new_ids = old_ids.difference(edit.test_ids) if edit.is_required else old_ids.union(edit.test_ids)
        if new_ids == old_ids:
            return
        waivers = [
            Finding(kind=FindingKind.UNSTATED_REQUIREMENT, test=test, detail=WAIVER_DETAIL, action=FindingAction.WAIVED)
            for test in sorted(new_ids)
        ]
        edited_task = self._checker.check_task(task, new_findings={FindingSource.AUTHOR: waivers})
        finding_kinds = {finding.kind for finding in self._read_findings(edited_task)}
        if not edit.is_required and FindingKind.NO_FAIR_TEST in finding_kinds:
            raise InvalidInputError(
                "At least one test of the change must stay required.",
                "If none is fair, drop the task.",
                code="no_fair_test",
            )
        self._record_decision(edited_task, edit, AuthorAction.EDIT_TESTS, edited_task)

    def drop_task(self, task_id: str, drop: TaskDrop) -> None:
        """Remove the task from the suite permanently."""
        task = self._require_editable_task(task_id, drop)
        reason_blob = self._blobs.put(f"{DROP_REASON_PREFIX} {drop.reason}".strip())
        self._record_decision(task, drop, AuthorAction.DROP, TaskDropped(task=task.id, why=reason_blob))

    def _record_decision(self, task: Task, body: TaskAction, action: AuthorAction, *records: LedgerRecord) -> None:
        """Append `records` and the decision that results in `task`, unless the ledger has invalidated `body` since."""
        with self._ledger.acquire_write_lock():
            self._require_editable_task(task.id, body)
            self._ledger.append(*records, AuthorDecision.from_task(task, self._link.author, action))

    def _require_editable_task(self, task_id: str, body: TaskAction) -> Task:
        task = self._get_own_task(task_id)
        if task_id not in read_tasks(self._ledger):
            raise RequestConflictError("This task was dropped, so nothing was saved.")
        if task_id in read_sealed_task_ids(self._ledger):
            raise RequestConflictError("This task is sealed, so nothing was saved.")
        if body.version != _hash_version(task):
            raise RequestConflictError("This task changed since you opened it, so nothing was saved. Read it again.")
        return task

    def _get_own_task(self, task_id: str) -> Task:
        task = self._read_all_tasks().get(task_id)
        if task is None or not self._is_own_task(task):
            raise ResourceNotFoundError
        return task

    def _is_own_task(self, task: Task) -> bool:
        author = self._resolver.find_author(task)
        return author is not None and author.key == self._author.key

    def _read_all_tasks(self) -> dict[str, Task]:
        """Return the latest version of every task by id, including the dropped ones."""
        return {task.id: task for task in self._ledger.read_records(Task)}

    def _read_findings(self, task: Task) -> tuple[Finding, ...]:
        check = read_task_check(self._blobs, task)
        return check.findings if check else ()

    def _summarize_tasks(self, tasks: list[Task]) -> tuple[TaskSummary, ...]:
        decisions = self._ledger.read_records(AuthorDecision)
        current_tasks = read_tasks(self._ledger)
        sealed_ids = read_sealed_task_ids(self._ledger)
        return tuple(
            TaskSummary(
                id=task.id,
                title=self._checker.read_request(task).partition("\n")[0][:MAX_TITLE_CHARACTERS],
                repository=task.repository,
                date=task.date.date().isoformat(),
                state=_get_approval_state(task, decisions) if task.id in current_tasks else ApprovalState.DROPPED,
                is_sealed=task.id in sealed_ids,
            )
            for task in tasks
        )


def _get_approval_state(task: Task, decisions: list[AuthorDecision]) -> ApprovalState:
    approvals = [item for item in decisions if item.task == task.id and item.action == AuthorAction.APPROVE]
    if any(approval.approves_version(task.statement, hash_oracle(task)) for approval in approvals):
        return ApprovalState.APPROVED
    return ApprovalState.OUTDATED if approvals else ApprovalState.PENDING


def _hash_version(task: Task) -> str:
    return hash_values(task.statement, hash_oracle(task), task.check)
