"""Measurement of a fork's memory, threads, CPU time and disk usage. It needs no cgroup, and so no privileges."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.utils.subprocesses import run_subprocess

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
CLOCK_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
STAT_BLOCK_BYTES = 512
MAX_PROCFS_FILE_BYTES = 65536

# Indexes into the fields of /proc/PID/stat that follow the command name.
CPU_TICK_FIELDS = slice(11, 15)  # utime, stime, cutime and cstime
THREAD_COUNT_FIELD = 17
RESIDENT_PAGES_FIELD = 21


@dataclass
class ProcessResourceUsage:
    """The total resource usage of a fork's processes."""

    resident_bytes: int = 0
    """An upper bound on the memory in use: a shared page counts once for each process."""
    thread_count: int = 0
    cpu_seconds: float = 0


class ProcfsReader:
    """Measures the processes in a sandbox's /proc. A process that exits during a measurement is skipped.

    `get_procfs_path` returns the host path of that /proc, or None while it is unavailable.
    """

    def __init__(self, get_procfs_path: Callable[[], str | None]) -> None:
        self.get_procfs_path = get_procfs_path

    def measure_usage(self) -> ProcessResourceUsage:
        """Return the processes' total usage. This is cheap enough to poll."""
        usage = ProcessResourceUsage()
        for process_directory in self._list_process_directories():
            with suppress(OSError, IndexError):
                fields = _read_procfs_file(f"{process_directory}/stat").rpartition(b")")[2].split()
                usage.cpu_seconds += sum(map(int, fields[CPU_TICK_FIELDS])) / CLOCK_TICKS_PER_SECOND
                usage.thread_count += int(fields[THREAD_COUNT_FIELD])
                usage.resident_bytes += int(fields[RESIDENT_PAGES_FIELD]) * PAGE_BYTES
        return usage

    def measure_anonymous_memory(self) -> tuple[int, int]:
        """Return the private and the shared bytes that no disk file backs, counting each page once. This is slow."""
        private_bytes = 0
        shared_bytes = 0
        for process_directory in self._list_process_directories():
            statistics = _read_memory_statistics(process_directory)
            private_bytes += _sum_size_fields(statistics, b"Pss_Anon", b"SwapPss", b"RssAnon")
            shared_bytes += _sum_size_fields(statistics, b"Pss_Shmem", b"RssShmem")
        return private_bytes, shared_bytes

    def measure_unlinked_files(self) -> tuple[int, int]:
        """Return the bytes in open files that have no directory entry: those in memfds, and those on disk."""
        memfd_sizes: dict[tuple[int, int], int] = {}
        disk_sizes: dict[tuple[int, int], int] = {}
        for descriptor_path in self._iter_descriptor_paths():
            with suppress(OSError):
                link_target = os.readlink(descriptor_path)
                if not link_target.endswith(" (deleted)"):
                    continue
                status = os.stat(descriptor_path)
                if stat.S_ISREG(status.st_mode):
                    sizes = memfd_sizes if link_target.startswith("/memfd:") else disk_sizes
                    sizes[status.st_dev, status.st_ino] = status.st_blocks * STAT_BLOCK_BYTES
        return sum(memfd_sizes.values()), sum(disk_sizes.values())

    def _list_process_directories(self) -> list[str]:
        procfs_path = self.get_procfs_path()
        if procfs_path is None:
            return []
        try:
            return [f"{procfs_path}/{name}" for name in os.listdir(procfs_path) if name.isdecimal()]
        except OSError:
            return []

    def _iter_descriptor_paths(self) -> Iterator[str]:
        for process_directory in self._list_process_directories():
            with suppress(OSError):
                for descriptor in os.listdir(f"{process_directory}/fd"):
                    yield f"{process_directory}/fd/{descriptor}"


def _read_procfs_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(MAX_PROCFS_FILE_BYTES)


def _read_memory_statistics(process_directory: str) -> bytes:
    """Return the process's smaps_rollup, or its status if it has made smaps_rollup unreadable, or else b""."""
    for name in ("smaps_rollup", "status"):
        with suppress(OSError):
            return _read_procfs_file(f"{process_directory}/{name}")
    return b""


def _sum_size_fields(statistics: bytes, *field_names: bytes) -> int:
    """Return the sum, in bytes, of the lines `NAME: N kB` for `field_names`."""
    pattern = rb"(?m)^(?:%s):\s+(\d+) kB" % b"|".join(field_names)
    return sum(int(kilobytes) * 1024 for kilobytes in re.findall(pattern, statistics))


def measure_disk_usage(*directories: Path) -> int:
    """Return the allocated bytes under `directories`, without following symlinks.

    Every entry counts as at least one block, and each additional hard link to a file as exactly one.
    """
    block_count = 0
    linked_inodes = set()
    pending_directories = [os.fspath(directory) for directory in directories]
    while pending_directories:
        try:
            for path, status in _iter_entry_statuses(pending_directories.pop()):
                block_count += 1 if status.st_ino in linked_inodes else max(status.st_blocks, 1)
                if stat.S_ISDIR(status.st_mode):
                    pending_directories.append(path)
                elif status.st_nlink > 1:
                    linked_inodes.add(status.st_ino)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.ENAMETOOLONG):
                total_bytes = _measure_with_du(directories)
                if total_bytes:
                    return total_bytes
    return block_count * STAT_BLOCK_BYTES


def _iter_entry_statuses(directory: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and the lstat result of each entry of `directory`, skipping those that were just deleted."""
    with os.scandir(directory) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                yield entry.path, entry.stat(follow_symlinks=False)


def _measure_with_du(directories: Sequence[Path]) -> int:
    """Return the bytes under `directories` even if some are unreadable or deeper than PATH_MAX, or 0 on failure."""
    command: list[str | Path] = ["du", "-sck", *directories]
    if os.getuid() != 0:
        # As root of a user namespace, the owner can read its directories whatever their modes.
        command = ["unshare", "--map-root-user", *command]

    lines = run_subprocess(command, allowed_exit_codes=None).stdout.splitlines()
    if not lines:
        return 0
    total_kilobytes = int(lines[-1].split()[0])
    return total_kilobytes * 1024
