"""Polling, process lookup and process-wide settings."""

import os
import time
from collections.abc import Callable

import psutil

POLL_INTERVAL_SECONDS = 0.05


def wait_until[T](condition: Callable[[], T], timeout: float = 30) -> T:
    """Poll `condition` and return its first truthy result. Raise TimeoutError after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result:
            return result
        if time.monotonic() >= deadline:
            raise TimeoutError(f"{condition!r} still returned {result!r} after timeout={timeout} seconds")
        time.sleep(POLL_INTERVAL_SECONDS)


def disable_fsync() -> None:
    """Make `os.fsync` in this process only validate its descriptor. Only a power loss would show the difference."""
    os.fsync = os.fstat


def find_processes(argument: str) -> list[psutil.Process]:
    """Return the running processes whose argv contains `argument`."""
    return [process for process in psutil.process_iter(["cmdline"]) if argument in (process.info["cmdline"] or ())]
