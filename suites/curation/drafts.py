"""The version of a task that a curator's request gives, before its tests are verified."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.storage.tasks import Task
from suites.checks.checker import NewRequest, TaskChecker
from suites.curation.answers import UnusableAnswerError, build_waiver, parse_request, parse_waivers
from suites.curation.inputs import list_tests_to_verify
from suites.tasks.findings import Finding, FindingAction, FindingKind, FindingSource, read_task_check

UNVERIFIED_TEST_DETAIL = "The test was not required when the curator examined the statement."


@dataclass(frozen=True)
class Draft:
    """A checked version of a task that is not in the ledger."""

    task: Task
    request: NewRequest
    test_ids: Sequence[str]
    """The tests for the second run. Empty if the static check leaves no fair test."""


def build_draft(checker: TaskChecker, task: Task, answer: bytes) -> Draft:
    """Check `task` with the request in the first run's `answer`, and without an earlier curator's waivers.

    Raise `UnusableAnswerError` if the request is invalid or names no behaviour.
    """
    blobs = checker.trial.blobs
    request = NewRequest(parse_request(answer, blobs.get(task.solution)), "model")
    checked_task = checker.check_task(task, request, {FindingSource.CURATOR: []})
    check = read_task_check(blobs, checked_task)
    assert check

    blocking_findings = {item.kind: item for item in check.findings if item.action == FindingAction.INELIGIBLE}
    if FindingKind.VAGUE in blocking_findings:
        raise UnusableAnswerError(blocking_findings[FindingKind.VAGUE].detail)
    if FindingKind.NO_FAIR_TEST in blocking_findings:
        return Draft(checked_task, request, ())
    return Draft(checked_task, request, list_tests_to_verify(blobs, checked_task.oracle))


def list_waivers(checker: TaskChecker, draft: Draft, answer: bytes) -> list[Finding]:
    """Return the waivers that follow from the second run's `answer`, or raise `UnusableAnswerError`.

    A statement has a limited number of examples, so waiving one test can make the static check require another. The
    curator has not verified that one, so it stays waived.
    """
    waivers = parse_waivers(answer, draft.test_ids)
    while waivers:
        task = checker.check_task(draft.task, new_findings={FindingSource.CURATOR: waivers})
        decided_ids = {*draft.test_ids, *(waiver.test for waiver in waivers)}
        required_ids = list_tests_to_verify(checker.trial.blobs, task.oracle)
        unverified_ids = [test_id for test_id in required_ids if test_id not in decided_ids]
        if not unverified_ids or not task.eligible:
            break
        waivers += [build_waiver(test_id, UNVERIFIED_TEST_DETAIL) for test_id in unverified_ids]
    return waivers
