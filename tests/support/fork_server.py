"""Run the command in a process that is forked from a server which has already imported the libraries.

A new interpreter spends seconds on imports, and the tests run hundreds of commands.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bakeoff.cli.main import main

STREAM_NAMES = ("stdin", "stdout", "stderr")

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["pytest", __name__, "tests.support.fork_server_preload"])


class ForkedCommand:
    """A started command. `process` is a `multiprocessing.Process`. Its streams are files in `stream_directory`."""

    def __init__(self, process, stream_directory: Path) -> None:
        self.process = process
        self.stream_directory = stream_directory

    def read_stream(self, name: str) -> str:
        """Return what the command has written so far to "stdout" or "stderr"."""
        return (self.stream_directory / name).read_text()

    def wait_for_exit(self) -> int:
        """Wait until the command exits, and return its exit code."""
        self.process.join()
        return self.process.exitcode


@contextmanager
def start_forked_command(argv, env=(), stdin="") -> Iterator[ForkedCommand]:
    """Start `argv` with `env` added to the environment. Kill it on leaving the context, if it is still running."""
    with tempfile.TemporaryDirectory() as stream_directory:
        for name in STREAM_NAMES:
            Path(stream_directory, name).write_text(stdin if name == "stdin" else "")
        arguments = (list(map(str, argv)), os.environ | dict(env), stream_directory)
        process = CONTEXT.Process(target=_run_entry_point, args=arguments)
        process.start()
        try:
            yield ForkedCommand(process, Path(stream_directory))
        finally:
            process.kill()
            process.join()


def run_forked_command(argv, env, stdin) -> subprocess.CompletedProcess[str]:
    """Run `argv` to completion, with `env` added to the environment."""
    with start_forked_command(argv, env, stdin) as command:
        exit_code = command.wait_for_exit()
        stdout = command.read_stream("stdout")
        return subprocess.CompletedProcess(argv, exit_code, stdout, command.read_stream("stderr"))


def _run_entry_point(argv, env, stream_directory):
    for descriptor, name in enumerate(STREAM_NAMES):
        file_descriptor = os.open(Path(stream_directory, name), os.O_RDWR | os.O_APPEND)
        os.dup2(file_descriptor, descriptor)
        os.close(file_descriptor)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    main()
