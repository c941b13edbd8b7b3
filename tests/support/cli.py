"""Run the `bakeoff` command, as a subprocess or in the test's process."""

import gc
import io
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from bakeoff.cli.main import main
from tests.support.fork_server import run_forked_command

BAKEOFF_EXECUTABLE = str(Path(sys.executable).with_name("bakeoff"))
STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LC_", "LANG")


@dataclass(frozen=True)
class CliResult:
    """The exit code and the output of one command."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        """The parsed stdout of a command that was run with `--json`."""
        return json.loads(self.stdout)


def run_bakeoff(directory, *arguments, expected_exit_code=0, env=None, stdin="", in_process=False) -> CliResult:
    """Run `bakeoff -C directory arguments...`, and assert that it printed no traceback.

    Also assert its exit code, unless `expected_exit_code` is None. `env` is added to the environment.
    `in_process` avoids the interpreter's start-up and sees monkeypatches, but works only on the main thread and does
    not capture the output of child processes.
    """
    argv = [BAKEOFF_EXECUTABLE, "-C", str(directory), *map(str, arguments)]
    run_command = _run_in_process if in_process else _run_subprocess
    result = run_command(argv, env or {}, stdin)
    assert "Traceback" not in result.stderr, result.stderr
    if expected_exit_code is not None:
        assert result.exit_code == expected_exit_code, (
            f"exit code {result.exit_code}, expected {expected_exit_code}\n{result.stdout}\n{result.stderr}"
        )
    return result


def run_bakeoff_json(directory, *arguments, **options):
    """Call `run_bakeoff` with `--json` appended, and return the parsed stdout."""
    return run_bakeoff(directory, *arguments, "--json", **options).json


def _run_subprocess(argv, env, stdin) -> CliResult:
    """Start a new interpreter only if `env` has a variable that Python reads at start-up."""
    if any(name.startswith(STARTUP_VARIABLE_PREFIXES) for name in env):
        process = subprocess.run(argv, input=stdin, capture_output=True, text=True, env=os.environ | env)
    else:
        process = run_forked_command(argv, env, stdin)
    return CliResult(process.returncode, process.stdout, process.stderr)


def _run_in_process(argv, env, stdin) -> CliResult:
    """Call the entry point, then restore the process-wide state that it changes."""
    stdout = io.StringIO()
    stderr = io.StringIO()
    exit_code = 0
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, env))
        stack.enter_context(mock.patch.object(sys, "argv", argv))
        stack.enter_context(mock.patch.object(sys, "stdin", io.StringIO(stdin)))
        stack.enter_context(redirect_stdout(stdout))
        stack.enter_context(redirect_stderr(stderr))
        stack.callback(gc.set_threshold, *gc.get_threshold())
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, signal_number, signal.getsignal(signal_number))
        try:
            main()
        except SystemExit as system_exit:
            exit_code = system_exit.code or 0
    return CliResult(exit_code, stdout.getvalue(), stderr.getvalue())
