"""The base class of local forks: their writable host directories, mounts, environment variables and limits."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from harness.sandbox.base import EXCHANGE_PATH, HOME_PATH, WORKSPACE_PATH, CommandSupervisor, ForkSpec, Mount
from harness.sandbox.change_tracking import ChangeTracker
from harness.sandbox.monitor import CommandMonitor
from harness.sandbox.mounts import create_mount_point, prepare_mount_points
from harness.sandbox.overlay_layers import flatten_layers
from harness.sandbox.resource_usage import ProcfsReader, measure_disk_usage
from harness.utils.cache import get_cache_generation

DEFAULT_FORK_VARIABLES = {
    "HOME": HOME_PATH,
    "USER": "agent",
    "LOGNAME": "agent",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "SHELL": "/bin/sh",
}
WRITABLE_MOUNT_POINTS = {
    "/tmp": "tmp",
    "/var/tmp": "tmp",
    "/dev/shm": "tmp",
    HOME_PATH: "home",
    EXCHANGE_PATH: "exchange",
}
"""The subdirectory of the fork's host directory that backs each initially empty mount point."""
PLACEHOLDER_SOURCE = Path("/proc")
"""Replaces a fork's private directories in cached mount plans. It is compared by identity."""
ULIMIT_BLOCK_BYTES = 512


class LocalFork:
    """A fork that keeps all of its writes under the empty host directory `directory`.

    The subclass mounts `overlay_layers`, which is empty if `is_full_copy` is true. The constructor copies the others.
    """

    def __init__(self, spec: ForkSpec, directory: Path, is_full_copy: bool) -> None:
        self.spec = spec
        self.directory = directory
        self.is_full_copy = is_full_copy
        self.overlay_layers = select_overlay_layers(spec, is_full_copy)

        self._private_directories = {target: directory / name for target, name in WRITABLE_MOUNT_POINTS.items()}
        self._upper_directories = {target: directory / f"upper{target.replace('/', '-')}" for target in spec.layers}
        self.exchange_directory = self._private_directories[EXCHANGE_PATH]
        self.writable_directories = [*set(self._private_directories.values()), *self._upper_directories.values()]
        for writable_directory in self.writable_directories:
            writable_directory.mkdir()

        for mount_point, layers in spec.layers.items():
            if mount_point in self.overlay_layers:
                self.get_overlay_work_directory(mount_point).mkdir()
            else:
                flatten_layers(layers, self.get_upper_directory(mount_point))
        has_copies = is_full_copy or spec.has_real_tree
        self._copied_bytes = measure_disk_usage(*self.writable_directories) if has_copies else 0
        self._change_tracker = self._start_change_tracking() if spec.has_real_tree else None

    def export_changed_files(self, destination: Path) -> list[str]:
        """Export the workspace's changes, as `Fork.export_changed_files` specifies."""
        assert self._change_tracker
        return self._change_tracker.export_changed_files(destination)

    def get_upper_directory(self, mount_point: str) -> Path:
        """Return the host directory that holds the fork's writes under `mount_point`."""
        return self._upper_directories[mount_point]

    def get_overlay_work_directory(self, mount_point: str) -> Path:
        """Return the `workdir` of the overlay at `mount_point`. It does not exist for a copy."""
        return self.directory / f"work{mount_point.replace('/', '-')}"

    def create_mount_points(self) -> None:
        """Create the mount points inside the fork's private directories. An engine would create them as root."""
        for mount in (*self.spec.root.mounts, *self.spec.mounts):
            for target, host_directory in self._private_directories.items():
                if mount.target.startswith(f"{target}/"):
                    relative_path = mount.target.removeprefix(f"{target}/")
                    create_mount_point(host_directory / relative_path, mount.source.is_dir())

    def list_bind_mounts(self) -> list[Mount]:
        """Return every mount except the overlays, parents first. May build cache entries for missing mount points."""
        writable_sources = dict(self._private_directories)
        for mount_point, upper_directory in self._upper_directories.items():
            if mount_point not in self.overlay_layers:
                writable_sources[mount_point] = upper_directory

        root = self.spec.root
        root_mounts = [mount for mount in root.mounts if mount.target not in self.spec.layers]
        mounts = (*root_mounts, *self.spec.mounts)
        planned_mounts = _plan_mounts(mounts, tuple(writable_sources), root.symlinks, get_cache_generation())
        return [
            mount._replace(source=writable_sources[mount.target]) if mount.source is PLACEHOLDER_SOURCE else mount
            for mount in planned_mounts
        ]

    def merge_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return a command's entire environment: `env` overrides the fork's variables, which override the root's."""
        return {**DEFAULT_FORK_VARIABLES, **self.spec.root.env, **self.spec.env, **env}

    def build_ulimit_script(self, limit_processes: bool = True) -> str:
        """Return a shell command that applies the limits that the kernel enforces.

        Pass `limit_processes=False` outside a user namespace, where the limit would count all of the user's processes.
        """
        limits = self.spec.limits
        commands = [
            "ulimit -c 0",
            f"ulimit -f {limits.disk // ULIMIT_BLOCK_BYTES + 1}",
            "echo 1000 > /proc/self/oom_score_adj",  # the OOM killer selects forks before the driver
        ]
        if limit_processes:
            commands.append(f"ulimit -u {limits.processes} || ulimit -p {limits.processes}")
        return f"{{ {'; '.join(commands)}; }} 2>/dev/null"

    def create_monitor(
        self, timeout: float, supervisor: CommandSupervisor | None, procfs_reader: ProcfsReader
    ) -> CommandMonitor:
        """Return a monitor for one command. Its timeout starts now."""
        return CommandMonitor(
            self.spec.limits, timeout, supervisor, procfs_reader, self.directory, self._measure_written_bytes
        )

    def find_procfs_path(self, init_pid: int) -> str | None:
        """Return the host path of the fork's /proc, through the root of its init process `init_pid`.

        Return None until that process has changed its root, because the path would lead to the host's /proc.
        """
        process_root = f"/proc/{init_pid}/root"
        try:
            has_changed_root = os.path.samefile(f"{process_root}{EXCHANGE_PATH}", self.exchange_directory)
        except OSError:
            return None
        return f"{process_root}/proc" if has_changed_root else None

    def _start_change_tracking(self) -> ChangeTracker:
        return ChangeTracker(self.get_upper_directory(WORKSPACE_PATH))

    def _measure_written_bytes(self) -> int:
        return measure_disk_usage(*self.writable_directories) - self._copied_bytes


def select_overlay_layers(spec: ForkSpec, is_full_copy: bool) -> dict[str, Sequence[Path]]:
    """Return the layers of those mount points of `spec` that are overlays and not copies."""
    layers = {} if is_full_copy else dict(spec.layers)
    if spec.has_real_tree:
        layers.pop(WORKSPACE_PATH, None)
    return layers


@lru_cache(maxsize=64)
def _plan_mounts(
    mounts: tuple[Mount, ...], writable_targets: tuple[str, ...], symlinks: tuple[tuple[str, str], ...], generation: int
) -> list[Mount]:
    """Return the ordered mounts, with `PLACEHOLDER_SOURCE` as the source of each of `writable_targets`.

    Forks differ only in those sources, so they share the result. `generation` is only part of its key.
    """
    planned_mounts = prepare_mount_points(mounts, symlinks)
    planned_mounts += [Mount(PLACEHOLDER_SOURCE, target, writable=True) for target in writable_targets]
    return prepare_mount_points(sorted(planned_mounts, key=lambda mount: mount.target))
