"""The single wrapper for child processes that run to completion with captured output."""

import logging
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness.errors import BakeoffError, InfrastructureError
from harness.utils.text import strip_url_credentials

logger = logging.getLogger(__name__)

MAX_STDERR_CHARACTERS = 2000


def run_subprocess(
    command: Sequence[str | Path],
    *,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float | None = None,
    allowed_exit_codes: Collection[int] | None = (0,),
    build_error: Callable[[str], BakeoffError] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Run `command` to completion, and return its exit code and captured output.

    The child gets its own session, so that Ctrl-C reaches only bakeoff and is not reported as the child's failure.
    The command line is logged at debug level without URL credentials; `stdin`, `env` and the output are never logged.

    If the program is missing, exceeds `timeout` seconds, or exits with a code outside `allowed_exit_codes` (None allows
    every code), raise `build_error(message)`, by default an `InfrastructureError`. For an exit code, `message` is the
    end of stderr, without URL credentials.
    """
    program = os.path.basename(command[0])

    def create_error(message: str) -> BakeoffError:
        if build_error:
            return build_error(message)
        return InfrastructureError(f"`{program}` failed: {message}", "Run `bakeoff doctor`.", code="subprocess_failed")

    started_at = time.monotonic()
    try:
        result = _run_in_new_session(command, stdin, env, cwd, timeout)
    except FileNotFoundError as error:
        if os.fspath(error.filename or "") != os.fspath(command[0]):
            raise
        raise create_error(f"{program} is not installed.") from None
    except subprocess.TimeoutExpired:
        raise create_error(f"{program} timed out after {timeout:g} s.") from None

    if logger.isEnabledFor(logging.DEBUG):
        command_line = strip_url_credentials(shlex.join(map(str, command)))
        logger.debug("%s: exit code %d after %.3f s", command_line, result.returncode, time.monotonic() - started_at)

    if allowed_exit_codes is not None and result.returncode not in allowed_exit_codes:
        stderr = strip_url_credentials(result.stderr.decode(errors="replace")).strip()
        raise create_error(stderr[-MAX_STDERR_CHARACTERS:] or f"exit code {result.returncode}")
    return result


def _run_in_new_session(
    command: Sequence[str | Path], stdin: bytes, env: Mapping[str, str] | None, cwd: Path | None, timeout: float | None
) -> subprocess.CompletedProcess[bytes]:
    """Run `command` as `subprocess.run` does, but kill its descendants too after a timeout or an interrupt."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, start_new_session=True
    ) as process:
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
