"""Timing and set-up functions that the benchmarks share.

The benchmarks start their children with `subprocess`, not `run_subprocess`. The latter gives each child its own
session, which the kernel's scheduler can treat as a separate group, and that would change the timings under load.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BAKEOFF_EXECUTABLE = Path(sys.executable).with_name("bakeoff")

type Command = Sequence[str | Path]


@dataclass(frozen=True)
class ProcessUsage:
    """The exit code of a process, and the resources used by it and by the descendants that it waited for."""

    exit_code: int
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float
    """The peak resident memory of the largest process. It is never below that of the benchmark's process."""


@contextmanager
def create_scratch_directory(kept_directory: Path | None = None) -> Iterator[Path]:
    """Yield `kept_directory`, or else a temporary directory, and point $BAKEOFF_CACHE and $XDG_STATE_HOME inside it."""
    with tempfile.TemporaryDirectory() as temporary_name:
        directory = (kept_directory or Path(temporary_name)).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        os.environ["BAKEOFF_CACHE"] = f"{directory}/cache"
        os.environ["XDG_STATE_HOME"] = f"{directory}/state"
        yield directory


def measure_seconds(function: Callable[[], object]) -> float:
    """Call `function`, and return the wall-clock seconds that it took."""
    started_at = time.perf_counter()
    function()
    return time.perf_counter() - started_at


def measure_process(command: Command, **popen_options: Any) -> ProcessUsage:
    """Run `command` to completion, and return its usage. Its output is discarded unless `popen_options` redirect it."""
    popen_options.setdefault("stdout", subprocess.DEVNULL)
    popen_options.setdefault("stderr", subprocess.DEVNULL)

    started_at = time.perf_counter()
    process = subprocess.Popen(command, **popen_options)
    _, wait_status, usage = os.wait4(process.pid, 0)
    wall_seconds = time.perf_counter() - started_at

    # Popen must know that the process was reaped, or it warns that the process is still running.
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    return ProcessUsage(
        exit_code=process.returncode,
        wall_seconds=wall_seconds,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_megabytes=usage.ru_maxrss / 1024,
    )


def write_files(directory: Path, files: Mapping[str, str]) -> None:
    """Write `files`, which maps each relative path to its text, and create missing parent directories."""
    for relative_path, text in files.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def format_fast_import_commit(
    branch: str, timestamp: int, message: str, files: Mapping[str, str], parent: str | None = None
) -> str:
    """Return the `git fast-import` command for a commit that writes `files` on `parent`, by default `branch`'s tip."""
    lines = [
        f"commit refs/heads/{branch}",
        f"committer Bench <bench@example.com> {timestamp} +0000",
        f"data <<END\n{message}\nEND",
    ]
    if parent:
        lines.append(f"from {parent}")
    for path, text in files.items():
        lines.append(f"M 644 inline {path}\ndata <<END\n{text}\nEND")
    return "\n".join(lines) + "\n\n"
