"""Gate 2's result, from reviews that are recorded directly."""

import shutil

import pytest

from gates.review.descriptions import describe_review_answer, describe_review_result, list_review_remarks
from gates.review.records import ReviewerRecusal, ReviewSetClosed, SubmittedReview
from gates.review.results import VerdictShare, read_review_result
from gates.review.simulation import submit_simulated_reviews
from gates.review.state import close_review_set_early, get_current_review_set, record_reviewer_responses
from harness.errors import InvalidInputError
from harness.storage.ledger import Ledger
from tests.support.review import CHALLENGER, INCUMBENT, create_review_trial, read_agent_by_item
from tests.support.trials import copy_trial

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def large_template_trial(source_repository, tmp_path_factory):
    """Twenty tasks with two diffs, and two tasks on which the challenger's blinded diff is empty."""
    fix = {"fix.txt": "fixed\n"}
    challenger_diffs = [fix] * 20 + [{}, {".aider.history": "x\n"}]
    task_specs = [
        (source_repository.base_commit, "Fix", {INCUMBENT: fix, CHALLENGER: diff}) for diff in challenger_diffs
    ]
    return create_review_trial(tmp_path_factory.mktemp("large"), source_repository.directory, task_specs)


@pytest.fixture
def large_trial(large_template_trial, tmp_path):
    return copy_trial(large_template_trial, tmp_path)


def build_reviews(trial, get_fields=lambda reviewer_index, agent: {}):
    """Return a review of every item, in queue order. `get_fields` overrides the defaults: 5 minutes, merge, unsure."""
    state = get_current_review_set(trial.ledger)
    agent_by_item = read_agent_by_item(trial)
    default_fields = {"seconds": 5 * 60, "timing": "observed", "verdict": "merge", "guess": "unsure"}
    reviews = []
    for reviewer_index in state.reviewer_indexes:
        for item in state.get_queue(reviewer_index):
            fields = default_fields | get_fields(reviewer_index, agent_by_item[item.id])
            reviews.append(
                SubmittedReview(review_set=state.review_set.id, reviewer=reviewer_index, item=item.id, **fields)
            )
    return reviews


def test_result_recovers_ratio_of_simulated_reviews(large_trial):
    assert submit_simulated_reviews(large_trial, {INCUMBENT: 18, CHALLENGER: 35}) == 120

    result = read_review_result(large_trial.ledger, CHALLENGER)
    findings = result.findings
    assert result.verdict == "worse"
    assert result.not_worse is False
    assert result.simulated
    assert findings.ratio.estimate == pytest.approx(1.9, abs=0.15)
    assert findings.ratio.low < 35 / 18 < findings.ratio.high
    assert findings.challenger.minutes / findings.incumbent.minutes == pytest.approx(findings.ratio.estimate)
    assert result.no_diff == {INCUMBENT: (), CHALLENGER: ("task-20", "task-21")}
    assert len(findings.tasks) == 20


def test_description_prefixes_only_full_text_of_simulated_result(trial):
    submit_simulated_reviews(trial, {INCUMBENT: 18, CHALLENGER: 35})
    result = read_review_result(trial.ledger, CHALLENGER)
    answer = describe_review_answer(result)
    assert "SIMULATED" not in answer
    assert list(describe_review_result(result)) == [f"SIMULATED. {answer}", *list_review_remarks(result)]


def test_result_needs_no_blobs(large_trial, tmp_path):
    submit_simulated_reviews(large_trial, {INCUMBENT: 18, CHALLENGER: 18})
    ledger_copy = Ledger(shutil.copy(large_trial.ledger.path, tmp_path / "ledger.jsonl"))
    result = read_review_result(ledger_copy, CHALLENGER)
    assert result == read_review_result(large_trial.ledger, CHALLENGER)
    assert result.not_worse


def test_result_reports_quick_rejections_and_failed_blinding(large_trial):
    def get_fields(reviewer_index, agent):
        if reviewer_index == 0 and agent == CHALLENGER:
            return {"seconds": 2 * 60, "verdict": "reject", "guess": "challenger"}
        return {"seconds": 16 * 60}

    record_reviewer_responses(large_trial, build_reviews(large_trial, get_fields))

    findings = read_review_result(large_trial.ledger, CHALLENGER).findings
    assert findings.ratio.estimate == pytest.approx(0.5)
    assert findings.challenger.verdicts == {
        "merge": VerdictShare(reviews=40, share=2 / 3, median_minutes=16),
        "merge_with_changes": VerdictShare(reviews=0, share=0, median_minutes=None),
        "reject": VerdictShare(reviews=20, share=1 / 3, median_minutes=2),
    }
    assert findings.agreement.raw == pytest.approx(2 / 3)
    assert findings.blinding.bang_index == pytest.approx(20 / 120)
    assert findings.blinding.right == 20
    assert findings.blinding.wrong == 0
    assert findings.blinding.unsure == 100
    assert findings.blinding.unblinded is True


@pytest.mark.parametrize(("guess", "expected_unblinded"), [("challenger", False), ("unsure", None)])
def test_result_does_not_count_constant_guess_as_unblinded(large_trial, guess, expected_unblinded):
    record_reviewer_responses(large_trial, build_reviews(large_trial, lambda *_: {"guess": guess}))
    result = read_review_result(large_trial.ledger, CHALLENGER)
    assert result.findings.blinding.unblinded is expected_unblinded
    assert not result.simulated


def test_result_and_ledger_hide_sides_until_last_review(trial):
    *earlier_reviews, last_review = build_reviews(trial)
    record_reviewer_responses(trial, earlier_reviews)

    pending_result = read_review_result(trial.ledger, CHALLENGER)
    assert pending_result.verdict == "pending"
    assert pending_result.findings is None
    assert pending_result.reviews_done == 11
    assert pending_result.reviews_needed == 12
    ledger_text = trial.ledger.path.read_text()
    assert '"origins"' not in ledger_text
    assert '"attempt"' not in ledger_text
    assert "Ana" not in ledger_text

    record_reviewer_responses(trial, [last_review])
    final_result = read_review_result(trial.ledger, CHALLENGER)
    assert final_result.verdict == "not_worse"
    assert not final_result.closed_early


def test_review_set_record_uses_stored_item_field_names(trial):
    (line,) = (line for line in trial.ledger.read_lines() if line["kind"] == "review_set")
    assert set(line["data"]["items"][0]) == {"id", "task", "shown"}


def test_result_uses_only_complete_pairs_after_early_close(trial):
    reviews = build_reviews(trial, lambda _, agent: {"seconds": 540 if agent == CHALLENGER else 180})
    record_reviewer_responses(trial, reviews[:3])
    close_review_set_early(trial, "Cy is on leave")

    result = read_review_result(trial.ledger, CHALLENGER)
    assert result.closed_early
    assert result.findings.incumbent.reviews == 1
    assert result.findings.ratio.estimate == pytest.approx(3)
    assert trial.blobs.get_text(trial.ledger.find_last_record(ReviewSetClosed).why) == "Cy is on leave"


def test_close_review_set_early_rejects_closed_set(trial):
    close_review_set_early(trial, "No time")
    with pytest.raises(InvalidInputError) as raised:
        close_review_set_early(trial, "Again")
    assert raised.value.code == "review_set_closed"


def test_result_is_not_measured_if_closed_without_pairs(trial):
    close_review_set_early(trial, "No time")
    result = read_review_result(trial.ledger, CHALLENGER)
    assert result.verdict == "not_measured"
    assert result.not_worse is None


def test_result_excludes_reviews_submitted_before_recusal(trial):
    def get_fields(reviewer_index, agent):
        return {"seconds": 99 * 60} if reviewer_index == 0 and agent == CHALLENGER else {}

    reviews = build_reviews(trial, get_fields)
    review_set = get_current_review_set(trial.ledger).review_set
    recusals = [ReviewerRecusal(review_set=review_set.id, reviewer=0, task=task_id) for task_id in review_set.tasks]
    record_reviewer_responses(trial, [review for review in reviews if review.reviewer == 0])
    record_reviewer_responses(trial, recusals)
    record_reviewer_responses(trial, [review for review in reviews if review.reviewer != 0])

    result = read_review_result(trial.ledger, CHALLENGER)
    assert result.findings.ratio.estimate == 1
    assert result.stepped_aside == 2
    assert result.reviews_needed == 8


def test_read_review_result_returns_none_for_unknown_challenger(trial):
    assert read_review_result(trial.ledger, "another") is None


@pytest.mark.parametrize("changed_agent", [INCUMBENT, CHALLENGER])
def test_read_review_result_requires_matching_configurations(trial, changed_agent):
    configurations = get_current_review_set(trial.ledger).review_set.configurations
    assert read_review_result(trial.ledger, CHALLENGER, configurations) is not None
    assert read_review_result(trial.ledger, CHALLENGER, configurations | {changed_agent: "changed"}) is None
