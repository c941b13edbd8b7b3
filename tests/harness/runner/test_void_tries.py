"""A provider's faults on one side do not move the difference between two equal agents."""

import json
import random
import time
from dataclasses import dataclass
from itertools import product
from statistics import fmean

import pytest

from harness.errors import InfrastructureError
from harness.runner.driver import AttemptRequest, run_attempts
from harness.storage.attempts import AttemptStarted
from harness.storage.tasks import read_tasks
from tests.support.model_server import (
    ModelReply,
    ModelServer,
    RawResponse,
    build_api_settings,
    build_chat_command,
    render_reply,
    render_stream_error,
    wait_for_gateway_read,
)
from tests.support.repos import SOLVER_COMMAND
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

ERROR_BY_CLASS = {
    "transient": (429, {"code": "rate_limit_exceeded", "message": "Please try again in 1ms."}),
    "account": (400, {"type": "invalid_request_error", "message": "You have reached your specified API usage limits."}),
    "request": (500, {"type": "server_error", "message": "Context size has been exceeded."}),
}
FAULTS = [
    *product(ERROR_BY_CLASS, ("status", "after_opening", "after_output")),
    ("transient", "truncation"),
    ("transient", "hang"),
]
"""Each error class and the point of a request at which it occurs."""
HANG_SECONDS = 1.5
CLIENT_TIMEOUT_SECONDS = 1
AGENT_COMMAND = f"""
ask() {{ {build_chat_command(stream=True)} --max-time "$1"; }}
answer=$(ask 60)
case $answer in *"Context size"*) answer=$(ask 60);; esac
case $answer in *RIGHT*) {SOLVER_COMMAND};; *) echo wrong > notes.txt;; esac
case $answer in *SHORT_TIMEOUT*) ask {CLIENT_TIMEOUT_SECONDS};; *) ask 60;; esac
"""
"""Asks for the answer, again after a context overflow. Then edits, and makes one more call."""


@dataclass(frozen=True)
class RunPlan:
    """What the provider does in one run."""

    is_first_try_right: bool
    """Both sides' first try has this answer, and any later try has the opposite one."""
    error_class: str
    point: str
    call_index: int
    """Which call of the challenger's first try fails: 0 precedes the edit, and 1 follows it."""

    @property
    def is_void(self):
        return self.error_class == "account" or (
            self.error_class == "transient" and self.point not in ("status", "after_opening")
        )


def build_run_plans(rng):
    """Return each fault after the edit, and a sample of them before it, once with each order of the answers.

    Every try is thus right in exactly half of the runs, and an unbiased rule gives a difference of exactly 0.
    """
    faults = [(*fault, 1) for fault in FAULTS] + [(*fault, 0) for fault in rng.sample(FAULTS[:-1], 2)]
    plans = [RunPlan(is_right, *fault) for fault in faults for is_right in (True, False)]
    rng.shuffle(plans)
    return plans


def build_faulty_response(request, plan):
    status, error = ERROR_BY_CLASS[plan.error_class]
    match plan.point:
        case "status":
            return RawResponse(status, [json.dumps({"error": error}).encode()])
        case "hang":
            time.sleep(HANG_SECONDS)
            return ModelReply()
        case "truncation":
            response = render_reply(request, ModelReply())
            return RawResponse(200, delay_end(response.chunks[:1]), response.headers, truncated=True)
    return render_stream_error(request, error, after_output=plan.point == "after_output")


def delay_end(chunks):
    yield from chunks
    wait_for_gateway_read()


def run_until_complete(trial, requests):
    """Run `requests`, resuming after each stop. Return the attempts and the number of stops."""
    for stop_count in range(len(requests)):
        try:
            return run_attempts(trial, requests, purpose="run", jobs=1).attempts, stop_count
        except InfrastructureError as error:
            assert error.code == "key_refused"
    raise AssertionError("The run did not complete.")


@pytest.mark.exhaustive
def test_faults_on_one_side_leave_difference_at_zero(tmp_path):
    plans = build_run_plans(random.Random(17))
    call_counts = {}

    def get_response(request):
        starts = list(trial.ledger.read_records(AttemptStarted))
        start = starts[-1]
        plan = plans[start.run - 1]
        is_first_try = sum(other.attempt == start.attempt for other in starts) == 1
        call_index = call_counts[len(starts)] = call_counts.get(len(starts), -1) + 1
        is_faulty_try = start.agent == "challenger" and is_first_try
        if is_faulty_try and call_index == plan.call_index:
            return build_faulty_response(request, plan)
        answer = "RIGHT" if plan.is_first_try_right == is_first_try else "WRONG"
        return ModelReply(f"{answer} SHORT_TIMEOUT" if is_faulty_try and plan.point == "hang" else answer)

    builder = TrialBuilder.from_sample_repo(tmp_path).mine_tasks()
    with ModelServer(get_response) as provider:
        settings = {"command": AGENT_COMMAND, "simulated": True} | build_api_settings(provider)
        agents = {side: {"side": side} | settings for side in ("incumbent", "challenger")}
        trial = builder.update_protocol(agents=agents).open_trial()
        [task] = read_tasks(trial.ledger).values()
        requests = [AttemptRequest(task, "challenger", run) for run in range(1, len(plans) + 1)]
        # The incumbent meets no fault, so one run with each answer gives its rate.
        answers = [plan.is_first_try_right for plan in plans]
        requests += [AttemptRequest(task, "incumbent", answers.index(is_right) + 1) for is_right in (True, False)]
        attempts, stop_count = run_until_complete(trial, requests)

    challenger_attempts = attempts[: len(plans)]
    assert all(attempt.final for attempt in attempts)
    incumbent_rate = fmean(attempt.outcome == "resolved" for attempt in attempts[len(plans) :])
    challenger_rate = fmean(attempt.outcome == "resolved" for attempt in challenger_attempts)
    summaries = [
        (plan, attempt.outcome, attempt.starts) for plan, attempt in zip(plans, challenger_attempts, strict=True)
    ]
    assert incumbent_rate == 0.5
    assert challenger_rate - incumbent_rate == 0, "\n".join(map(str, summaries))
    assert stop_count == sum(plan.error_class == "account" for plan in plans)

    for attempt, plan in zip(challenger_attempts, plans, strict=True):
        assert len(attempt.void_captures) == plan.is_void, plan
