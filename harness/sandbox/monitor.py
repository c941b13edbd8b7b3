"""Output collection and limit enforcement for a running command."""

import os
import select
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.base import (
    CommandActivity,
    CommandCancelledError,
    CommandSupervisor,
    DiskFullError,
    SandboxError,
    cancellation_event,
)
from harness.sandbox.resource_usage import ProcfsReader
from harness.storage.reasons import Termination

MIN_CHECK_INTERVAL_SECONDS = 0.1
MAX_CHECK_INTERVAL_SECONDS = 0.5
MAX_DISK_CHECK_INTERVAL_SECONDS = 2
TIMEOUT_RESOLUTION_SECONDS = 0.01
DISK_CHECK_BACKOFF_FACTOR = 20
"""The interval between disk checks is at least this multiple of a check's duration."""
MAX_GROWTH_BYTES_PER_SECOND = 4 * 1024**3
"""The assumed maximum growth of memory or disk usage. The more headroom a fork has, the less often it is sampled."""
SUSPENSION_THRESHOLD_SECONDS = 10.0
"""A poll that returns this late shows that this process and its gateway were suspended, for example by Ctrl-Z."""
MIN_FREE_DISK_BYTES = 8 * 1024**2
LOW_FREE_DISK_BYTES = 1024**3
READ_CHUNK_BYTES = 65536
OUTPUT_TAIL_BYTES = 500


def require_free_disk_space(directory: Path) -> int:
    """Return the free bytes on the disk of `directory`. Raises `DiskFullError` below `MIN_FREE_DISK_BYTES`."""
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < MIN_FREE_DISK_BYTES:
        raise DiskFullError(
            f"The disk that holds {directory} is full.", "Free some space, then run the same command again."
        )
    return free_bytes


class CommandMonitor:
    """Buffers one command's output and samples its resource usage. It detects exceeded limits, but kills nothing.

    The timeout starts at construction. `directory` is on the disk that the fork writes to.
    """

    def __init__(
        self,
        limits: SandboxSettings,
        timeout: float,
        supervisor: CommandSupervisor | None,
        procfs_reader: ProcfsReader,
        directory: Path,
        measure_written_bytes: Callable[[], int],
    ) -> None:
        self.limits = limits
        self.timeout = timeout
        self.supervisor = supervisor
        self.procfs_reader = procfs_reader
        self.directory = directory
        self.measure_written_bytes = measure_written_bytes

        self.output: dict[int, bytearray] = {}
        """The bytes read so far, by file descriptor."""
        self.streams_with_start_marker: set[int] = set()
        """File descriptors whose first byte comes from the sandbox rather than the command, and is discarded."""

        self.cpu_seconds = 0.0
        """The highest CPU time of the processes that was sampled."""
        self._memfd_bytes = 0
        self._was_suspended = False
        self._started_at = time.monotonic()
        self._next_check_at = self._started_at + MIN_CHECK_INTERVAL_SECONDS
        self._next_disk_check_at = self._next_check_at

    def get_elapsed_seconds(self) -> float:
        """Return the time that counts against the timeout."""
        excluded_seconds = self.supervisor.get_excluded_seconds() if self.supervisor else 0
        return time.monotonic() - self._started_at - excluded_seconds

    def wait_for_exit(self, pidfd: int, *streams: int) -> Termination | None:
        """Read `streams` until the process behind `pidfd` exits, and return None.

        Return early with a termination if a limit is exceeded or the supervisor requests one. Raises `SandboxError`,
        `DiskFullError` or `CommandCancelledError`.
        """
        poller = select.poll()
        for descriptor in (pidfd, *streams):
            poller.register(descriptor, select.POLLIN)
        self.output = {stream: bytearray() for stream in streams}

        while True:
            for descriptor in self._poll_until_next_check(poller):
                if descriptor == pidfd:
                    # A write that failed because the disk is full must not be attributed to the command.
                    require_free_disk_space(self.directory)
                    return None
                if not self._read_chunk(descriptor):
                    poller.unregister(descriptor)
                elif len(self.output[descriptor]) > self.limits.output:
                    return Termination.OUTPUT

            if cancellation_event.is_set():
                raise CommandCancelledError
            if time.monotonic() >= self._next_check_at:
                termination = self._check_limits()
                if termination:
                    return termination

    def drain_stream(self, stream: int) -> bytes:
        """Read the rest of `stream`, whose writers must have exited, and return all of its output."""
        os.set_blocking(stream, False)
        with suppress(BlockingIOError):
            while self._read_chunk(stream):
                pass
        return bytes(self.output[stream])

    def _poll_until_next_check(self, poller: select.poll) -> list[int]:
        """Return the ready file descriptors. Raises `SandboxError` if the timeout expired after a suspension."""
        now = time.monotonic()
        deadline = max(self._next_check_at, now)
        events = poller.poll((deadline - now) * 1000)

        if time.monotonic() - deadline > SUSPENSION_THRESHOLD_SECONDS:
            self._was_suspended = True
        if self._was_suspended and self.get_elapsed_seconds() > self.timeout:
            raise SandboxError(
                f"bakeoff was suspended, so the timeout of {self.timeout:g} s cannot be attributed to the command.",
                "Do not suspend bakeoff while commands are running.",
                code="driver_suspended",
            )
        return [descriptor for descriptor, _ in events]

    def _read_chunk(self, stream: int) -> bool:
        """Append one chunk of `stream` to its buffer. Return False at end of file."""
        chunk = os.read(stream, READ_CHUNK_BYTES)
        if stream in self.streams_with_start_marker:
            self.streams_with_start_marker.remove(stream)
            self.output[stream] += chunk[1:]
        else:
            self.output[stream] += chunk
        return bool(chunk)

    def _check_limits(self) -> Termination | None:
        """Sample the resource usage, schedule the next check, and return the reason to terminate, if any."""
        usage = self.procfs_reader.measure_usage()
        self.cpu_seconds = max(self.cpu_seconds, usage.cpu_seconds)
        free_disk_bytes = require_free_disk_space(self.directory)
        elapsed_seconds = self.get_elapsed_seconds()

        if elapsed_seconds > self.timeout:
            return Termination.TIMEOUT
        if usage.thread_count >= self.limits.processes:
            return Termination.PROCESSES
        if time.monotonic() >= self._next_disk_check_at and self._sample_disk_usage(free_disk_bytes) > self.limits.disk:
            return Termination.DISK

        # The resident size is a cheap upper bound, so the exact size is measured only when that exceeds the limit.
        memory_headroom_bytes = self.limits.memory - usage.resident_bytes - self._memfd_bytes
        if memory_headroom_bytes < 0 and self._measure_memory_bytes() > self.limits.memory:
            return Termination.MEMORY

        interval = _compute_check_interval(min(memory_headroom_bytes, free_disk_bytes), MAX_CHECK_INTERVAL_SECONDS)
        interval = min(interval, self.timeout - elapsed_seconds)
        self._next_check_at = time.monotonic() + max(interval, TIMEOUT_RESOLUTION_SECONDS)

        if not self.supervisor:
            return None
        return self.supervisor.get_stop_reason(self._build_activity(elapsed_seconds, usage.cpu_seconds))

    def _measure_memory_bytes(self) -> int:
        private_bytes, shared_bytes = self.procfs_reader.measure_anonymous_memory()
        return private_bytes + max(shared_bytes, self._memfd_bytes)

    def _sample_disk_usage(self, free_bytes: int) -> int:
        """Return the bytes that the fork has written, update its memfd size, and schedule the next disk check.

        Raises `DiskFullError` if the fork is within its limit but is about to fill the disk.
        """
        started_at = time.monotonic()
        self._memfd_bytes, unlinked_bytes = self.procfs_reader.measure_unlinked_files()
        written_bytes = self.measure_written_bytes() + unlinked_bytes
        check_seconds = time.monotonic() - started_at

        headroom_bytes = min(self.limits.disk - written_bytes, free_bytes)
        interval = _compute_check_interval(headroom_bytes, MAX_DISK_CHECK_INTERVAL_SECONDS)
        self._next_disk_check_at = started_at + max(interval, DISK_CHECK_BACKOFF_FACTOR * check_seconds)

        # Terminating the fork that consumes most of the remaining space protects the other forks.
        if free_bytes < LOW_FREE_DISK_BYTES and 2 * free_bytes < written_bytes <= self.limits.disk:
            raise DiskFullError(
                f"The disk that holds {self.directory} is nearly full: one fork wrote {written_bytes // 1024**2} MB.",
                "Free some space, or set `sandbox.disk` to less than the free space. Then run the same command again.",
            )
        return written_bytes

    def _build_activity(self, elapsed_seconds: float, cpu_seconds: float) -> CommandActivity:
        buffers = self.output.values()
        return CommandActivity(
            seconds=elapsed_seconds,
            cpu_seconds=cpu_seconds,
            output_bytes=sum(map(len, buffers)),
            output_tails=tuple(bytes(buffer[-OUTPUT_TAIL_BYTES:]) for buffer in buffers),
        )


def _compute_check_interval(headroom_bytes: int, max_seconds: float) -> float:
    """Return the shortest time in which a fork can consume `headroom_bytes`, clamped to the allowed intervals."""
    seconds = max(headroom_bytes / MAX_GROWTH_BYTES_PER_SECOND, MIN_CHECK_INTERVAL_SECONDS)
    return min(seconds, max_seconds)
