"""Tests of an author's actions, and of how the report counts them."""

import random
from unittest import mock

import pytest

from gates.review.authors.session import RequiredTestsEdit, StatementEdit, TaskAction, TaskDrop
from gates.review.authors.views import ApprovalState
from gates.review.server.errors import RequestConflictError
from harness.errors import InvalidInputError
from harness.storage.tasks import get_task, read_tasks
from reports.findings.approvals import describe_approvals, summarize_approvals
from suites.checks.checker import TaskChecker
from suites.curation.selection import SkipReason, find_skip_reasons
from suites.editing.edits import drop_task, edit_statement
from suites.tasks.listing import read_required_tests
from tests.support.authors import open_author_session

NEW_REQUEST = "Doubling a number should give twice its value."


@pytest.fixture
def session(trial):
    return open_author_session(trial, "Ana Ruiz")


def get_version(session, task_id="double"):
    return session.get_task_detail(task_id).version


def approve_task(session, task_id="double"):
    session.approve_task(task_id, TaskAction(version=get_version(session, task_id)))


def set_test_required(session, test_id, is_required):
    edit = RequiredTestsEdit(version=get_version(session), test_ids=[test_id], is_required=is_required)
    session.edit_required_tests("double", edit)


def read_required_ids(trial):
    return set(read_required_tests(trial, get_task(trial.ledger, "double")).fail_to_pass)


def test_ticking_a_test_again_restores_the_version(trial, session):
    original_task = get_task(trial.ledger, "double")

    set_test_required(session, "test_zero", False)
    assert read_required_ids(trial) == {"test_positive"}

    set_test_required(session, "test_zero", True)
    assert get_task(trial.ledger, "double") == original_task


def test_random_ticks_keep_a_fair_test_and_the_static_waiver(trial, session):
    rng = random.Random(4)
    expected_ids = {"test_positive", "test_zero"}
    refusal_count = 0
    for _ in range(10):
        test_id = rng.choice(["test_positive", "test_zero", "test_helper"])
        is_required = rng.random() < 0.4
        if not is_required and expected_ids == {test_id}:
            with pytest.raises(InvalidInputError) as raised:
                set_test_required(session, test_id, is_required)
            assert raised.value.code == "no_fair_test"
            refusal_count += 1
        else:
            set_test_required(session, test_id, is_required)
            expected_ids = (expected_ids | {test_id} if is_required else expected_ids - {test_id}) - {"test_helper"}
        assert read_required_ids(trial) == expected_ids
    assert refusal_count


def test_invalid_or_repeated_actions_append_nothing(trial, session):
    approve_task(session)
    head_hash = trial.ledger.read_head_hash()
    detail = session.get_task_detail("double")

    approve_task(session)
    session.edit_statement("double", StatementEdit(version=detail.version, request=f"{detail.request}\r\n"))
    with pytest.raises(InvalidInputError) as blank_error:
        session.edit_statement("double", StatementEdit(version=detail.version, request=" \n"))
    with pytest.raises(InvalidInputError) as unknown_error:
        set_test_required(session, "test_unknown", False)

    assert blank_error.value.code == "empty_statement"
    assert unknown_error.value.code == "test_not_found"
    assert trial.ledger.read_head_hash() == head_hash


def test_ineligible_task_can_be_approved_only_after_an_edit(trial, session):
    trial.ledger.append(get_task(trial.ledger, "double").model_copy(update={"eligible": False}))
    with pytest.raises(InvalidInputError) as raised:
        approve_task(session)
    assert raised.value.code == "task_not_eligible"

    session.edit_statement("double", StatementEdit(version=get_version(session), request=NEW_REQUEST))
    approve_task(session)

    assert summarize_approvals(trial.ledger).approved == 1


@pytest.mark.parametrize("change", ["edited", "dropped", "sealed"])
def test_every_action_is_refused_after_a_change(builder, trial, session, change):
    version = get_version(session)
    if change == "edited":
        edit_statement(trial, get_task(trial.ledger, "double"), NEW_REQUEST)
    elif change == "dropped":
        drop_task(trial, "double", "")
    else:
        builder.register()
    head_hash = trial.ledger.read_head_hash()

    for method, body in [
        (session.approve_task, TaskAction(version=version)),
        (session.edit_statement, StatementEdit(version=version, request="Another request")),
        (session.edit_required_tests, RequiredTestsEdit(version=version, test_ids=["test_zero"], is_required=False)),
        (session.drop_task, TaskDrop(version=version)),
    ]:
        with pytest.raises(RequestConflictError):
            method("double", body)
    assert trial.ledger.read_head_hash() == head_hash


def test_edit_is_refused_if_the_trial_is_sealed_during_its_check(builder, trial, session):
    original_task = get_task(trial.ledger, "double")
    check_task = TaskChecker.check_task

    def register_and_check(*arguments):
        builder.register()
        return check_task(*arguments)

    with mock.patch.object(TaskChecker, "check_task", register_and_check), pytest.raises(RequestConflictError):
        session.edit_statement("double", StatementEdit(version=get_version(session), request=NEW_REQUEST))
    assert get_task(trial.ledger, "double") == original_task


def test_approval_holds_only_for_the_approved_version(builder, trial, session):
    for task_id in ("double", "triple", "quadruple"):
        approve_task(session, task_id)
    set_test_required(session, "test_zero", False)
    assert session.get_task_detail("double").summary.state == ApprovalState.OUTDATED
    assert summarize_approvals(trial.ledger).approved == 2

    builder.register()
    edit_statement(trial, get_task(trial.ledger, "triple"), NEW_REQUEST)
    assert summarize_approvals(trial.ledger).approved == 2

    builder.amend_registration("A clearer statement")
    assert describe_approvals(summarize_approvals(trial.ledger)) == (
        "The people who wrote the real fixes approved 1 of 4 sealed tasks. They edited 1, and dropped none."
    )


def test_curator_skips_approved_task(trial, session):
    approve_task(session)

    tasks = list(read_tasks(trial.ledger).values())
    assert find_skip_reasons(trial, tasks, "hash", include_attempted=True) == {"double": SkipReason.AUTHOR_REVIEWED}


def test_ledger_has_no_name_or_address(trial, session):
    approve_task(session)
    session.drop_task("triple", TaskDrop(version=get_version(session, "triple"), reason="Ana Ruiz disagrees"))

    ledger_text = trial.ledger.path.read_text()
    assert "author_decision" in ledger_text
    assert "Ruiz" not in ledger_text
    assert "example.com" not in ledger_text
