"""A reviewer's session, with a fake clock."""

import pytest

from gates.review.records import SubmittedReview
from gates.review.server.session import DiffNotOpenError, ReviewSession, ReviewSubmission, SessionRequest
from gates.review.state import close_review_set_early, get_current_review_set
from harness.trial import Trial

SESSION_METHOD_BY_ACTION = {
    "start": ReviewSession.start_clock,
    "heartbeat": ReviewSession.record_heartbeat,
    "stop": ReviewSession.stop_clock,
    "recuse": ReviewSession.record_recusal,
}
# Each step holds the arguments of `SessionClient.send_action`. In every scenario, the diff is visible for 5 seconds.
STEPS_BY_SCENARIO = {
    "uninterrupted": [(0, "start"), (2, "heartbeat"), (4, "heartbeat"), (5, "submit")],
    "loading time": [(0, "start"), (3, "start"), (8, "submit")],
    "pause": [(0, "start"), (3, "stop"), (4, "heartbeat"), (900, "start"), (902, "submit")],
    "reload": [(0, "start"), (1, "start", "B"), (2, "stop"), (3, "heartbeat", "B"), (5, "submit", "B")],
    "two tabs": [(0, "start"), (2, "start", "B"), (4, "heartbeat"), (4, "heartbeat", "B"), (5, "submit")],
    "server outage": [(0, "start"), (2, "heartbeat"), (600, "stop", "A", 597), (700, "start"), (702, "submit")],
    "system sleep": [(0, "start"), (5, "heartbeat"), (9000, "heartbeat"), (9002, "heartbeat"), (9003, "submit")],
    "crashed tab": [(0, "start"), (2, "heartbeat"), (14, "start", "B"), (15, "submit", "B")],
    "system clock set back": [(100, "start"), (102, "heartbeat"), (50, "heartbeat"), (53, "submit")],
    "repeated submission": [(0, "start"), (5, "submit"), (6, "submit"), (7, "start"), (9, "submit")],
}


class SessionClient:
    """Acts on the first reviewer's first item. Each action uses a new session, as if the server had restarted."""

    def __init__(self, trial):
        self.trial_directory = trial.directory
        self.queue = get_current_review_set(trial.ledger).review_set.queues[0]
        self.item_id = self.queue[0]

    def open_session(self, now):
        trial = Trial(self.trial_directory)
        review_set = get_current_review_set(trial.ledger).review_set
        return ReviewSession(trial, review_set, reviewer_index=0, get_time=lambda: now)

    def send_action(self, now, action, tab_id="A", seconds_since_hidden=0):
        session = self.open_session(now)
        if action == "submit":
            submission = ReviewSubmission(item_id=self.item_id, tab_id=tab_id, verdict="merge", guess="new")
            return session.submit_review(submission)

        request = SessionRequest(item_id=self.item_id, tab_id=tab_id, seconds_since_hidden=seconds_since_hidden)
        return SESSION_METHOD_BY_ACTION[action](session, request)


@pytest.fixture
def client(trial):
    return SessionClient(trial)


@pytest.mark.parametrize("steps", STEPS_BY_SCENARIO.values(), ids=STEPS_BY_SCENARIO)
def test_session_records_time_that_diff_was_visible(trial, client, steps):
    for step in steps:
        client.send_action(*step)

    (review,) = trial.ledger.read_records(SubmittedReview)
    assert review.seconds == 5
    assert review.timing == "observed"


def test_submit_review_rejects_item_that_was_never_started(client):
    with pytest.raises(DiffNotOpenError):
        client.send_action(0, "submit")


def test_require_open_item_returns_current_item_while_clock_runs(client):
    client.send_action(0, "start")
    assert client.open_session(now=1).require_open_item(client.item_id).id == client.item_id


def test_require_open_item_rejects_later_item(client):
    client.send_action(0, "start")
    with pytest.raises(DiffNotOpenError):
        client.open_session(now=1).require_open_item(client.queue[1])


def test_require_open_item_rejects_item_after_heartbeat_timeout(client):
    client.send_action(0, "start")
    with pytest.raises(DiffNotOpenError):
        client.open_session(now=100).require_open_item(client.item_id)


def test_record_recusal_removes_both_items_of_task_from_one_queue(trial, client):
    status = client.send_action(0, "recuse")
    assert status.completed_count == 0
    assert status.total_count == 2
    assert get_current_review_set(trial.ledger).required_review_count == 10


def test_submit_review_records_nothing_after_set_is_closed(trial, client):
    client.send_action(0, "start")
    close_review_set_early(trial, "Out of time")
    status = client.send_action(5, "submit")
    assert status.is_closed
    assert trial.ledger.read_records(SubmittedReview) == []
