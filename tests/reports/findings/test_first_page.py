"""The first page neither hides a result nor overstates one."""

import pytest

from gates.review.records import ReviewerRecusal, SubmittedReview
from gates.review.results import read_review_result
from reports.rendering.outline import build_report_outline
from tests.support.reports import ACCEPTABLE_TERMS, ReportTrialBuilder, create_gate_3_trial, rewrite_ledger
from tests.support.trials import resolve_first

pytestmark = pytest.mark.slow

SMALL_COUNTS = {"dev_count": 1, "held_out_count": 2, "fresh_count": 12, "run_count": 1}


@pytest.fixture
def builder(tmp_path):
    return ReportTrialBuilder(tmp_path, **SMALL_COUNTS)


@pytest.fixture
def won_trial(tmp_path):
    return create_gate_3_trial(tmp_path, resolve_first(0), resolve_first(12), **SMALL_COUNTS)


def test_first_result_stays_after_amendment_of_agent(won_trial):
    report = won_trial.update_agent("vendor", model="new-model").amend_registration("A new model.").build_report()

    [warning] = build_report_outline(report).warnings
    assert report.decision.outcome == "pending"
    assert "challenger wins (CAPABILITY)" in warning
    assert "vendor resolved 100" in warning


def test_amendment_that_leaves_result_intact_supersedes_nothing(won_trial):
    report = won_trial.update_protocol(gate_1={"tasks": 1}).amend_registration("Add gate 1.").build_report()

    assert report.decision.outcome == "challenger_wins"
    assert report.superseded == ()


@pytest.mark.parametrize("is_amended", [False, True])
def test_headline_names_breach_by_winner(won_trial, is_amended):
    won_trial.update_agent("vendor", terms=ACCEPTABLE_TERMS | {"trains_on_code": True})
    if is_amended:
        won_trial.run_command("amend", "--why", "The vendor changed its terms.", in_process=True)

    decision = won_trial.build_report().decision

    assert decision.outcome == "declined"
    assert "break the policy" in decision.title
    assert "may train on our code" in decision.text
    assert "vendor resolved 100" in decision.text


def test_declined_cloud_vendor_gets_no_assurance(builder):
    terms = ACCEPTABLE_TERMS | {"runs_in_our_sandbox": False, "uploads_repository": True}

    data_policy = builder.update_agent("vendor", terms=terms).build_report().prices[1].data_policy

    assert "no assurance" in data_policy
    assert "no host" not in data_policy


def test_missing_terms_are_unanswered_unless_another_term_breaks_policy(builder):
    report = builder.update_agent("vendor", terms={}).build_report()
    declined_report = builder.update_agent("vendor", terms={"trains_on_code": True}).build_report()

    assert report.decision.outcome == "pending"
    assert report.decision.title.startswith("Unanswered")
    assert report.gates[0].detail == "Unanswered: vendor."
    assert declined_report.decision.outcome == "declined"


def test_first_page_counts_tasks_left_out_for_errors(tmp_path):
    builder = create_gate_3_trial(tmp_path, resolve_first(0), lambda index, run: index > 0 or "error", **SMALL_COUNTS)

    notes = build_report_outline(builder.build_report()).grading_notes

    assert notes[0] == "Left out of both rates: 1 of 12 tasks, on which every run of vendor ended in an error."


def test_gate_0_prints_requirement_that_agrees_with_answer(builder):
    lines = builder.run_command("gate", "0", in_process=True).stdout.splitlines()

    [line] = [line for line in lines if "No training on our code" in line]
    assert " yes " in line
    assert not any("trains_on_code" in line for line in lines)


def test_withdrawn_reviews_are_not_counted_as_declared(builder):
    def declare_review_times(entries):
        for entry in entries:
            if entry["kind"] == SubmittedReview.kind:
                entry["data"]["timing"] = "declared"

    builder.protocol["gate_2"] = {"reviewers": 2, "tasks": 2}
    builder.register().add_reviews(time_ratio=1)
    rewrite_ledger(builder.open_trial().ledger.path, declare_review_times)
    ledger = builder.open_trial().ledger
    task_id = ledger.find_last_record(SubmittedReview).item.partition("-")[0]
    ledger.append(ReviewerRecusal(review_set="set", reviewer=0, task=task_id))

    result = read_review_result(ledger, "vendor")

    assert result.reviews_done == 6
    assert result.declared_reviews == 6
