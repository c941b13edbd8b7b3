"""Behaviour that is specific to the bubblewrap backend."""

import subprocess
import sys

import pytest

from tests.support.engines import PROJECT_ROOT

KILL_DURING_STARTUP_SOURCE = """
import os, random, signal, sys, time
from pathlib import Path
from harness.sandbox.bubblewrap import BubblewrapSandbox
from tests.support.engines import build_single_layer_spec, run_in_workspace
from tests.support.processes import find_processes

sandbox = BubblewrapSandbox()
spec = build_single_layer_spec(Path(sys.argv[1]))
rng = random.Random(1)
for _ in range(25):
    driver_pid = os.fork()
    if driver_pid == 0:
        with sandbox.create_fork(spec) as fork:
            run_in_workspace(fork, "sleep 40")
    time.sleep(rng.uniform(0, 0.02))
    os.kill(driver_pid, signal.SIGKILL)
    _, wait_status = os.waitpid(driver_pid, 0)
    assert os.waitstatus_to_exitcode(wait_status) == -signal.SIGKILL
time.sleep(0.5)
assert not find_processes("40")
"""


@pytest.mark.slow
def test_bubblewrap_leaves_no_command_running_if_driver_is_killed_during_startup(tmp_path):
    new_pid_namespace = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*new_pid_namespace, sys.executable, "-c", KILL_DURING_STARTUP_SOURCE, tmp_path]

    process = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, text=True)

    assert process.returncode == 0, process.stderr
