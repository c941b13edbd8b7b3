"""Spending caps, applied to agents in real sandboxes."""

import pytest

from harness.agents.spending import SpendTracker
from harness.errors import InfrastructureError
from harness.storage.reasons import Termination
from tests.support.model_server import ModelServer, build_api_settings, build_chat_command
from tests.support.repos import SOLVER_COMMAND

pytestmark = pytest.mark.slow

CHAT_COMMAND = build_chat_command()
PRICES = {"m1": {"input": 10_000, "cached": 1_000, "output": 100_000}}
COST_PER_CALL = 1 + 0.04 + 0.7


def build_spending_section(**caps):
    return {"spending": {"prices": PRICES} | caps}


def test_attempt_cap_terminates_agent_that_retries_forever(task_trial):
    sections = build_spending_section(per_attempt=2)
    command = f"while :; do {CHAT_COMMAND}; done"
    with ModelServer() as provider:
        details = task_trial.run_agent(sections, command=command, **build_api_settings(provider))
    assert details.grade.outcome == "unresolved"
    assert details.grade.reason == Termination.BUDGET
    assert len(provider.calls) == 2
    assert details.attempt.capture.usage.cost == pytest.approx(2 * COST_PER_CALL)


def test_trial_cap_blocks_attempts_until_raised(task_trial):
    with ModelServer() as provider:
        settings = build_api_settings(provider) | {"command": f"{CHAT_COMMAND} && {CHAT_COMMAND} && {SOLVER_COMMAND}"}
        for _ in range(2):
            with pytest.raises(InfrastructureError) as raised:
                task_trial.run_agent(build_spending_section(trial=1), **settings)
            assert raised.value.code == "trial_budget"
        assert len(provider.calls) == 1

        details = task_trial.run_agent(build_spending_section(trial=9), **settings)
        assert details.grade.outcome == "resolved"


def test_spend_tracker_counts_spending_of_uncaptured_attempts(task_trial):
    trial = task_trial.configure_agent({"spending": {"trial": 10}}, command="x")
    # Each charge uses a new tracker, as a new process would after a kill.
    assert [SpendTracker(trial).charge(cost) for cost in (4, 4, 0, 4, 0)] == [True, True, True, False, False]
