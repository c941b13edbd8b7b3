"""Signal a running gate 3 at seeded random times, and check the ledger after each signal."""

import math
import random
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

from harness.storage.attempts import AttemptCaptured, AttemptGraded, AttemptStarted, read_attempts
from harness.storage.ledger import Ledger
from harness.trial import Trial
from tests.support.cli import BAKEOFF_EXECUTABLE
from tests.support.processes import find_processes, wait_until
from tests.support.trials import TrialBuilder, build_scripted_agent

# A background job inherits an ignored SIGINT, and would ignore it until it has installed its handler.
_DEFAULT_SIGINT_PREFIX = ("env", "--default-signal=INT")
GATE_3_SETTINGS = {
    "decision": {
        "challenger_wins": "resolution advantage > 13 points",
        "incumbent_holds": "incumbent advantage > 13 points",
        "null_result": "otherwise",
    },
    "null_result_means": "We keep what we have.",
}


def create_sealed_trial(parent_directory: Path, task_count, run_count, command_prefix="", **sections) -> Trial:
    """Return a mined, split and registered trial that is ready for gate 3.

    Each agent first runs the shell line `command_prefix`. Then `ours` solves the even tasks, and `theirs` all.
    """
    agents = {
        "ours": build_scripted_agent("incumbent", "[ $((n % 2)) = 0 ]"),
        "theirs": build_scripted_agent("challenger"),
    }
    for agent in agents.values():
        agent["command"] = f"{command_prefix}\n{agent['command']}"
    gate_3 = GATE_3_SETTINGS | {"tasks": task_count, "runs_per_task": run_count}
    sections = {"agents": agents, "gate_3": gate_3} | sections
    builder = TrialBuilder.from_sample_repo(parent_directory, older_count=0, fresh_count=task_count, **sections)
    return builder.mine_tasks().split_tasks().register(seed=None).open_trial()


def read_outcomes(trial: Trial) -> dict:
    """Return each attempt's outcome by (task id, agent, run)."""
    attempts = read_attempts(trial.ledger).values()
    return {(attempt.start.task, attempt.start.agent, attempt.start.run): attempt.outcome for attempt in attempts}


def assert_no_repeated_steps(ledger: Ledger) -> None:
    """Assert that no attempt was started, captured or graded again after that step was recorded as complete."""
    capture_numbers = {entry.record.attempt: entry.number for entry in ledger.read_entries(AttemptCaptured)}
    assert len(capture_numbers) == len(ledger.read_records(AttemptCaptured)), "an attempt was captured twice"
    for entry in ledger.read_entries(AttemptStarted):
        capture_number = capture_numbers.get(entry.record.attempt, math.inf)
        assert entry.number < capture_number, "an attempt was started after its capture"
    grade_counts = Counter(grade.attempt for grade in ledger.read_records(AttemptGraded) if grade.outcome != "error")
    assert set(grade_counts.values()) <= {1}, "an attempt was graded twice"
    for attempt in read_attempts(ledger).values():
        assert attempt.starts - 1 <= attempt.errors, "an attempt was restarted without an error record"


def kill_gate_3_repeatedly(directory: Path, kill_count, seed, process_marker, after_kill=lambda: None) -> int:
    """Start and signal gate 3 `kill_count` times. Return how many signals were sent while it was still running.

    `process_marker` is an argument of every agent's process; no such process may outlive the driver.
    """
    rng = random.Random(seed)
    hit_count = 0
    for _ in range(kill_count):
        previous_lines = Trial(directory).ledger.read_lines()
        if _start_and_signal_gate_3(directory, rng):
            hit_count += 1
        wait_until(lambda: not find_processes(process_marker), timeout=5)
        ledger = Trial(directory).ledger
        assert ledger.read_lines()[: len(previous_lines)] == previous_lines
        assert_no_repeated_steps(ledger)
        after_kill()
    return hit_count


def _start_and_signal_gate_3(directory: Path, rng: random.Random) -> bool:
    """Return whether the driver was still running when it was signalled."""
    ledger_path = Trial(directory).ledger.path
    initial_size = ledger_path.stat().st_size
    command = [*_DEFAULT_SIGINT_PREFIX, BAKEOFF_EXECUTABLE, "-C", directory, "gate", "3", "--jobs", "2"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as driver:
        if rng.random() < 0.9:  # The other signals arrive during start-up.
            wait_until(lambda: ledger_path.stat().st_size > initial_size or driver.poll() is not None)
        time.sleep(rng.uniform(0, 0.3))
        was_running = driver.poll() is None
        driver.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM]))
        _, stderr = driver.communicate(timeout=60)
    # A SIGINT during the imports, before main() installs its handler, may print a traceback.
    crashed_in_main = "Traceback" in stderr and "bakeoff/cli/main.py" in stderr and "in main\n" in stderr
    assert not crashed_in_main, stderr
    return was_running
