"""Detection of an agent that waits for interactive input."""

import time

import pytest

from harness.agents import supervision
from harness.sandbox.base import CommandActivity
from harness.storage.reasons import GradeReason, Termination
from tests.support.model_server import ModelReply, ModelServer, build_api_settings, build_chat_command
from tests.support.repos import SOLVER_COMMAND

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_idle_timeout(monkeypatch):
    monkeypatch.setattr(supervision, "IDLE_TIMEOUT_SECONDS", 0.4)


@pytest.mark.parametrize(
    "command",
    [
        "printf 'Apply the edit? [y/N] '; read answer",
        "printf '\\033[1mAPI key: \\033[0m' >&2; read key",
        "until read answer; do echo 'Go on? (yes/no)'; sleep 0.05; done",
        "yes 'Go on? [Y/n] Please answer.'",
        "read answer < /dev/tty || exit",
    ],
)
def test_supervisor_terminates_agent_waiting_for_input(task_trial, command):
    details = task_trial.run_agent({"sandbox": {"output": "100K"}}, command=command, timeout="50s")
    assert details.grade.outcome == "unresolved"
    assert details.grade.reason == Termination.WAITING_FOR_INPUT
    assert details.attempt.capture.seconds < 40


@pytest.mark.parametrize(
    "command",
    [
        "printf 'Checking the code: '; sleep 1.6",
        f"printf 'What is wrong? '; {build_chat_command()}",
        "echo 'Edit a? [y/N] y'; echo 'Edit b? [y/N] y'",
    ],
)
def test_supervisor_keeps_agent_that_is_not_blocked_on_input(task_trial, command):
    def send_delayed_reply(request):
        time.sleep(0.7)
        return ModelReply()

    with ModelServer(send_delayed_reply) as provider:
        details = task_trial.run_agent(command=f"{command}; {SOLVER_COMMAND}", **build_api_settings(provider))
    assert details.grade.outcome == "resolved"
    assert details.attempt.capture.stopped_by is None


def test_supervisor_keeps_agent_that_is_silent_after_repeated_prompt():
    supervisor = supervision.AgentSupervisor(None)
    output = b"Edit? [y/N] y\n" * 3
    samples = [CommandActivity(seconds, 0, len(output), (output, b"")) for seconds in range(30)]
    assert not any(supervisor.get_stop_reason(sample) for sample in samples)


def test_timeout_at_prompt_is_reported_as_waiting_for_input(task_trial):
    details = task_trial.run_agent(command="printf 'Apply the edit? [y/N] '; sleep 60", timeout="1s")
    assert details.grade.reason == Termination.WAITING_FOR_INPUT


def test_crash_after_terminal_warning_is_graded_as_crash(task_trial):
    details = task_trial.run_agent(command="echo 'Warning: Input is not a terminal (fd=0).' >&2; exit 1")
    assert details.grade.outcome == "unresolved"
    assert details.grade.reason == GradeReason.CRASHED
