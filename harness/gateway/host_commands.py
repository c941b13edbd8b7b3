"""Asynchronous execution of a host tool's `command` or an endpoint's `key_command` on the host."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MAX_HOST_OUTPUT_BYTES = 16 * 1024**2
POLL_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class HostCommandResult:
    """The exit code and output of a host command. Each stream is truncated to `MAX_HOST_OUTPUT_BYTES`."""

    exit_code: int | None
    """None if the command exceeded its timeout or the output limit."""
    stdout: bytes
    stderr: bytes


async def run_host_command(
    command: str,
    arguments: Sequence[bytes],
    working_directory: Path,
    env: Mapping[str, str],
    timeout: float,
    stdin: bytes = b"",
) -> HostCommandResult:
    """Run the shell line `command`, with `env` added to the host's environment. Then kill its process group.

    `arguments` are passed as `"$@"`, so the shell never interprets them as code.
    """
    argv = ["/bin/sh", "-c", command, "sh", *map(os.fsdecode, arguments)]
    with (
        tempfile.TemporaryFile() as stdin_file,
        tempfile.TemporaryFile() as stdout_file,
        tempfile.TemporaryFile() as stderr_file,
    ):

        def is_within_output_limit() -> bool:
            return max(stdout_file.tell(), stderr_file.tell()) <= MAX_HOST_OUTPUT_BYTES

        stdin_file.write(stdin)
        stdin_file.seek(0)
        process = await asyncio.create_subprocess_exec(
            *argv,
            cwd=working_directory,
            env={**os.environ, **env},
            stdin=stdin_file,
            stdout=stdout_file,
            stderr=stderr_file,
            start_new_session=True,
        )

        exit_future = asyncio.ensure_future(process.wait())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not exit_future.done() and is_within_output_limit():
                        await asyncio.wait([exit_future], timeout=POLL_INTERVAL_SECONDS)
            exit_code = process.returncode if is_within_output_limit() else None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await exit_future

        stdout = os.pread(stdout_file.fileno(), MAX_HOST_OUTPUT_BYTES, 0)
        stderr = os.pread(stderr_file.fileno(), MAX_HOST_OUTPUT_BYTES, 0)
        return HostCommandResult(exit_code, stdout, stderr)
