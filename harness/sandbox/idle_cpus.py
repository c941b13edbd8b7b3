"""Measurement of the CPUs that no program on this machine is using."""

import os
import time
from pathlib import Path

from harness.sandbox.backends import count_usable_cpus

CPU_STATISTICS_PATH = Path("/proc/stat")
SAMPLE_SECONDS = 0.2
BUSY_FIELD_INDEXES = (0, 1, 2, 5, 6)
"""The user, nice, system, irq and softirq ticks of a CPU's line."""


def count_idle_cpus() -> int:
    """Return how many of this process's usable CPUs were idle during the next `SAMPLE_SECONDS`."""
    started_at = time.monotonic()
    initial_seconds = read_busy_cpu_seconds()
    time.sleep(SAMPLE_SECONDS)
    busy_seconds = read_busy_cpu_seconds() - initial_seconds
    idle_count = round(len(os.sched_getaffinity(0)) - busy_seconds / (time.monotonic() - started_at))
    return max(0, min(idle_count, count_usable_cpus()))


def read_busy_cpu_seconds() -> float:
    """Return the time for which any program has used this process's CPUs since boot."""
    cpu_names = {f"cpu{index}" for index in os.sched_getaffinity(0)}
    rows = [line.split() for line in CPU_STATISTICS_PATH.read_text().splitlines()]
    tick_count = sum(int(ticks[index]) for name, *ticks in rows if name in cpu_names for index in BUSY_FIELD_INDEXES)
    return tick_count / os.sysconf("SC_CLK_TCK")
