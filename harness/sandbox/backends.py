"""Selection of the sandbox backend, local or on a cluster, and its capacity."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from harness.protocol.repository import Repository
from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.base import RootFilesystem, Sandbox
from harness.sandbox.host_root import build_host_root
from harness.sandbox.local_backend import open_local_sandbox

if TYPE_CHECKING:
    from harness.sandbox.cluster.backend import ClusterSandbox

CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
"""In a container or a CI job, the cgroup's limits are lower than the machine's resources."""


def open_sandbox(settings: SandboxSettings, ray_address: str | None) -> Sandbox:
    """Return the backend that `settings` selects, on the cluster at `ray_address` or else on this machine."""
    if ray_address:
        return open_cluster_sandbox(ray_address, settings)
    return open_local_sandbox(settings)


@cache
def open_cluster_sandbox(address: str, settings: SandboxSettings) -> ClusterSandbox:
    """Connect to the Ray cluster at `address` and start a worker on each node, once per process and `settings`."""
    from harness.sandbox.cluster.backend import ClusterSandbox  # lazy: it loads asyncio

    return ClusterSandbox(address, settings)


def get_fork_capacity(settings: SandboxSettings, ray_address: str | None) -> int:
    """Return how many concurrent forks can each have one CPU and `settings.memory` bytes. The minimum is 1.

    With `ray_address`, connect to that cluster and sum over its nodes.
    """
    if ray_address:
        nodes = open_cluster_sandbox(ray_address, settings).node_pool.list_available_nodes()
        capacity = sum(node.slot_count for node in nodes)
    else:
        capacity = min(count_usable_cpus(), _get_usable_memory_bytes() // settings.memory)
    return max(1, capacity)


def count_usable_cpus() -> int:
    """Return the number of CPUs that this process's affinity and cgroup allow. The minimum is 1."""
    cpu_count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, (CGROUP_DIRECTORY / "cpu.max").read_text().split())
        cpu_count = min(cpu_count, quota // period)
    return max(1, cpu_count)


def _get_usable_memory_bytes() -> int:
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        memory_bytes = min(memory_bytes, int((CGROUP_DIRECTORY / "memory.max").read_text()))
    return memory_bytes


def build_repository_host_root(repository: Repository, executables: Mapping[str, Path] | None = None) -> RootFilesystem:
    """Return a host root with `executables`, or else with the tools on PATH that `repository` needs."""
    return build_host_root(list_command_tokens(repository), repository.toolchain, executables)


def list_command_tokens(repository: Repository) -> set[str]:
    """Return the words of the commands and services of `repository`."""
    command_lines = [repository.setup, repository.build, repository.test, repository.format]
    command_lines += [service.start for service in repository.services.values()]
    return set(re.findall(r"\w+", " ".join(filter(None, command_lines))))
