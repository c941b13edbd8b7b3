"""Resumption, retries and isolation in a batch of attempts."""

import os
import re
import subprocess
from collections import Counter

import pytest

from harness.errors import InfrastructureError
from harness.oracles.tests import TestOracle
from harness.runner import driver
from harness.runner.driver import MAX_TRIES_PER_ATTEMPT, AttemptRequest, run_attempts
from harness.sandbox.base import SandboxError
from harness.storage.attempts import AttemptStarted, read_attempts
from harness.storage.reasons import GradeReason, Termination
from harness.storage.tasks import read_tasks
from harness.trial import Trial
from harness.utils.cache import SCRATCH_DIRECTORY_NAME, get_cache_directory
from tests.support.cli import BAKEOFF_EXECUTABLE, run_bakeoff, run_bakeoff_json
from tests.support.crash_recovery import (
    assert_no_repeated_steps,
    create_sealed_trial,
    kill_gate_3_repeatedly,
    read_outcomes,
)
from tests.support.fork_server import start_forked_command
from tests.support.processes import find_processes, wait_until
from tests.support.trials import TrialBuilder, build_scripted_agent

pytestmark = pytest.mark.slow

FULL_DISK_SCRIPT = """
mount -t tmpfs -o size=48m tmpfs "$DISK" && cp -r "$TRIAL" "$DISK/trial" && cd "$DISK/trial" || exit
"$@" & until grep -q attempt_started .bakeoff/ledger.jsonl; do sleep 0.02; done
cat /dev/zero > ../filler; wait $!; echo "exit $?"
rm ../filler; "$@" && cp -r .bakeoff "$TRIAL"
"""
"""Runs "$@" on a small disk that fills up during the first attempt. Then frees the space, and runs it again."""


@pytest.fixture(scope="module")
def mined_builder(tmp_path_factory):
    return TrialBuilder.from_sample_repo(tmp_path_factory.mktemp("driver"), older_count=4).mine_tasks()


@pytest.fixture
def configure_trial(mined_builder, tmp_path):
    """A function that returns a private trial and a request for each of its four tasks.

    The trial's agent `a` runs the shell line `command_prefix`, and then solves the task.
    """
    builder = mined_builder.copy_to(tmp_path / "trial")

    def configure(command_prefix="", sandbox=None, **agent_settings):
        agent = build_scripted_agent("challenger", **agent_settings)
        agent["command"] = f"{command_prefix}\n{agent['command']}"
        trial = builder.update_protocol(agents={"a": agent}, sandbox=sandbox).open_trial()
        return trial, [AttemptRequest(task, "a", 1) for task in read_tasks(trial.ledger).values()]

    return configure


def build_run_arguments(requests):
    return ["run", "--agent=a", *(f"--task={request.task.id}" for request in requests)]


def start_driver(trial, requests, *options):
    command = [BAKEOFF_EXECUTABLE, "-C", trial.directory, *build_run_arguments(requests), *options]
    return start_forked_command(command)


def test_run_resumes_after_kill_and_records_interruption(configure_trial):
    sleep_argument = "1.0517"
    trial, requests = configure_trial(f'grep -q "feature 3" $BAKEOFF_STATEMENT && sleep {sleep_argument}')
    with start_driver(trial, requests, "--jobs=1") as command:
        wait_until(lambda: find_processes(sleep_argument))
        command.process.kill()
    scratch_directories = list((get_cache_directory() / SCRATCH_DIRECTORY_NAME).iterdir())

    result = run_bakeoff_json(trial.directory, *build_run_arguments(requests))
    assert result["attempts_run"] == 2
    assert {attempt["outcome"] for attempt in result["attempts"]} == {"resolved"}

    attempts = read_attempts(trial.ledger).values()
    assert [attempt.starts for attempt in attempts] == [1, 1, 2, 1]
    assert [attempt.errors for attempt in attempts] == [0, 0, 1, 0]
    assert not all(directory.exists() for directory in scratch_directories)


def test_run_attempts_repeats_only_grading_after_grading_failure(configure_trial, monkeypatch):
    def raise_sandbox_error(*_):
        raise SandboxError("The sandbox did not start.", "Run `bakeoff doctor`.")

    trial, requests = configure_trial()
    with monkeypatch.context() as patch:
        patch.setattr(TestOracle, "grade", raise_sandbox_error)
        [failed_attempt] = run_attempts(trial, requests[:1], purpose="run").attempts
    assert failed_attempt.outcome == "error"
    assert failed_attempt.errors == MAX_TRIES_PER_ATTEMPT

    [regraded_attempt] = run_attempts(trial, requests[:1], purpose="run").attempts
    assert regraded_attempt.outcome == "resolved"
    assert regraded_attempt.starts == 1


def test_run_attempts_reuses_results_only_under_same_settings(configure_trial):
    def run_first_task(**settings):
        trial, requests = configure_trial(**settings)
        return run_attempts(trial, requests[:1], purpose="run")

    batches = [run_first_task(), run_first_task(timeout="9m"), run_first_task(sandbox={"memory": "1G"})]
    assert len({batch.attempts[0].id for batch in batches}) == 3

    repeated_batch = run_first_task()
    assert repeated_batch.attempts[0].id == batches[0].attempts[0].id
    assert repeated_batch.executed_count == 0


def test_concurrent_drivers_start_each_attempt_once(configure_trial):
    trial, requests = configure_trial("sleep 0.2")
    with start_driver(trial, requests) as first_driver, start_driver(trial, requests) as second_driver:
        assert [first_driver.wait_for_exit(), second_driver.wait_for_exit()] == [0, 0]

    start_counts = Counter(start.attempt for start in trial.ledger.read_records(AttemptStarted))
    assert list(start_counts.values()) == [1, 1, 1, 1]


def test_run_attempts_finishes_running_attempts_after_fatal_error(configure_trial, monkeypatch):
    sleep_argument = "0.4017"
    trial, requests = configure_trial(f"sleep {sleep_argument}")
    original_run_agent = driver.run_agent

    def fail_on_first_task(workspace_factory, launch, contents, **callbacks):
        if contents.task == requests[0].task:
            wait_until(lambda: find_processes(sleep_argument))
            raise InfrastructureError("The key was refused.", "Renew it.", code="key_refused")
        return original_run_agent(workspace_factory, launch, contents, **callbacks)

    monkeypatch.setattr(driver, "run_agent", fail_on_first_task)
    with pytest.raises(InfrastructureError) as raised:
        run_attempts(trial, requests, purpose="run", jobs=2)
    assert raised.value.code == "key_refused"
    assert Counter(read_outcomes(trial).values()) == {None: 1, "resolved": 1}


def test_run_attempts_isolates_resource_limit_failures(configure_trial):
    command_by_feature = {
        1: "x=$(yes | head -c 150000000); sleep 9",
        2: "yes | head -c 9000000",
        3: "head -c 9000000 /dev/zero | split -b 1M; sleep 9",
    }
    command_prefix = "; ".join(
        f'if grep -q "feature {feature}" $BAKEOFF_STATEMENT; then {command}; sleep 9; fi'
        for feature, command in command_by_feature.items()
    )
    trial, requests = configure_trial(command_prefix, sandbox={"memory": "64M", "output": "1M", "disk": "4M"})
    attempts = run_attempts(trial, requests, purpose="run", jobs=4).attempts
    reasons = [attempt.grade.reason for attempt in attempts]
    assert reasons == [Termination.MEMORY, Termination.OUTPUT, Termination.DISK, GradeReason.RESOLVED]


@pytest.mark.parametrize(("is_cache_on_disk", "expected_start_count"), [(False, 1), (True, 2)])
def test_run_resumes_after_full_disk_without_loss(configure_trial, tmp_path, is_cache_on_disk, expected_start_count):
    trial, requests = configure_trial("sleep 0.5")
    disk_directory = tmp_path / "disk"
    disk_directory.mkdir()
    env = os.environ | {"DISK": str(disk_directory), "TRIAL": str(trial.directory)}
    if is_cache_on_disk:
        env["BAKEOFF_CACHE"] = str(disk_directory / "cache")

    run_command = [BAKEOFF_EXECUTABLE, *build_run_arguments(requests[:2]), "--jobs=1", "--json"]
    command = ["unshare", "-rm", "sh", "-c", FULL_DISK_SCRIPT, "sh", *run_command]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    assert "exit 3" in result.stdout
    assert re.search(r'"code": ?"(os_error|disk_full)"', result.stdout)

    attempts = read_attempts(Trial(trial.directory).ledger).values()
    assert [attempt.outcome for attempt in attempts] == ["resolved", "resolved"]
    assert [attempt.starts for attempt in attempts] == [expected_start_count, 1]


@pytest.mark.exhaustive
def test_gate_3_loses_and_repeats_nothing_under_random_kills(tmp_path):
    sleep_argument = "0.0517"
    trial = create_sealed_trial(tmp_path, task_count=4, run_count=3, command_prefix=f"sleep {sleep_argument}")
    assert kill_gate_3_repeatedly(trial.directory, kill_count=3, seed=1, process_marker=sleep_argument) >= 2

    run_bakeoff(trial.directory, "gate", "3")
    assert_no_repeated_steps(trial.ledger)
    assert Counter(read_outcomes(trial).values()) == {"resolved": 18, "unresolved": 6}
    assert run_bakeoff_json(trial.directory, "verify")["ok"]
