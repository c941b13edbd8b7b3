"""The interface of every sandbox backend: forks of read-only layers, in which commands run under resource limits."""

import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from harness.errors import InfrastructureError, InvalidInputError
from harness.protocol.sandbox import SandboxSettings
from harness.storage.reasons import Termination

WORKSPACE_PATH = "/workspace"
ENVIRONMENT_PATH = "/env"
EXCHANGE_PATH = "/bakeoff"
HOME_PATH = "/home/agent"
SANDBOX_UID = 1000
ANSI_ESCAPE_PATTERN = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")

cancellation_event = threading.Event()
"""While it is set, every running command is killed and raises `CommandCancelledError`. Ctrl-C sets it."""


class SandboxError(InfrastructureError):
    """The sandbox itself failed. The command that was to run in it is never the cause."""

    code = "sandbox_failed"


class DiskFullError(InfrastructureError):
    """The cache's disk is full. No result is reliable, and no retry can succeed, until space is freed."""

    code = "disk_full"


class CommandCancelledError(Exception):
    """A command was killed because `cancellation_event` was set."""


class Mount(NamedTuple):
    """A bind mount of the host path `source` at the sandbox path `target`."""

    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class RootFilesystem:
    """The read-only operating system and toolchain of a fork."""

    mounts: tuple[Mount, ...]
    symlinks: tuple[tuple[str, str], ...]
    """The (path, target) of each top-level symlink, such as /bin."""
    env: Mapping[str, str]
    identity: tuple[str, ...]
    """Lines that identify the operating system and the tool versions. They are hashed, and the exporter parses them."""
    etc_directory: Path
    """The host directory that is mounted at `/etc`."""
    host_toolchain: tuple[frozenset[str], tuple[Path, ...]] | None = None
    """For a host root, the `build_host_root` arguments from which another machine builds an equivalent root."""
    notes: tuple[str, ...] = ()
    """Remarks that `bakeoff doctor` prints."""

    def with_toolchain(self, directories: Sequence[Path]) -> RootFilesystem:
        """Return a copy in which `directories` are mounted at their host paths and prepended to PATH.

        Raises `InvalidInputError` if one of them does not exist.
        """
        mounts = list(self.mounts)
        path_entries = []
        for directory in directories:
            if not directory.exists():
                raise InvalidInputError(
                    f"The toolchain directory {directory} does not exist.",
                    "Correct `toolchain` in protocol.yaml.",
                    code="toolchain_not_found",
                )
            mounts.append(Mount(directory, str(directory)))
            bin_directory = directory / "bin"
            path_entries.append(str(bin_directory if bin_directory.is_dir() else directory))

        search_path = ":".join([*path_entries, self.env["PATH"]])
        return replace(self, mounts=tuple(mounts), env={**self.env, "PATH": search_path})


@dataclass(frozen=True)
class ForkSpec:
    """Everything that a backend needs to create a fork."""

    root: RootFilesystem
    layers: Mapping[str, Sequence[Path]]
    """The layers, lowest first, of each writable mount point: `/workspace`, and often `/env`."""
    limits: SandboxSettings
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    network: bool = False
    """Whether the fork shares the host's network. Otherwise it has only a private loopback interface."""
    has_real_tree: bool = False
    """Whether `/workspace` is a new copy of its layers. In an overlay, renaming a lower directory fails with EXDEV."""


@dataclass(frozen=True)
class CommandResult:
    """The exit status, output and duration of a command."""

    exit_code: int | None
    """None if the command was terminated."""
    stdout: bytes
    stderr: bytes
    seconds: float
    stopped_by: Termination | None = None
    cpu_seconds: float = 0
    """The CPU time of its processes at the last sample, which is 0 for a short command."""

    @property
    def ok(self) -> bool:
        """Whether the command exited with code 0."""
        return self.exit_code == 0

    def format_log(self, max_bytes: int = 20_000) -> str:
        """Return the last `max_bytes` of each stream without ANSI escapes, then the exit code or the termination."""
        # The text is stored in grades and rejections.
        status = f"stopped by the {self.stopped_by} limit" if self.stopped_by else f"exit code {self.exit_code}"
        raw_tails = [ANSI_ESCAPE_PATTERN.sub(b"", stream[-max_bytes:]) for stream in (self.stdout, self.stderr)]
        tails = [tail.decode(errors="replace").strip() for tail in raw_tails]
        return "\n".join([*filter(None, tails), f"({status})"])


@dataclass(frozen=True)
class CommandActivity:
    """A sample of a running command's cumulative time and output."""

    seconds: float
    cpu_seconds: float
    output_bytes: int
    output_tails: tuple[bytes, ...]
    """The last bytes of stdout and of stderr."""


class CommandSupervisor(Protocol):
    """Callbacks that extend a running command's timeout, or terminate it early."""

    def get_excluded_seconds(self) -> float:
        """Return the total time that does not count against the timeout."""

    def get_stop_reason(self, activity: CommandActivity) -> Termination | None:
        """Return the `stopped_by` with which to terminate the command, or None. Called about twice a second."""


class Fork(Protocol):
    """A disposable filesystem whose writes persist from one command to the next."""

    is_full_copy: bool
    """Whether each upper directory holds the entire tree, rather than only its differences from the layers."""

    @property
    def exchange_directory(self) -> Path:
        """The host directory that is mounted at `/bakeoff`. Commands can create symlinks in it: do not follow them."""

    def get_upper_directory(self, mount_point: str) -> Path:
        """Return the host directory that holds the fork's writes under `mount_point`.

        Call this, and read `exchange_directory`, again after each command: a remote fork downloads the files on access.
        """

    def export_changed_files(self, destination: Path) -> list[str]:
        """Put the workspace's new and changed files into the empty scratch directory `destination`.

        Return the paths of the deleted files. Requires `ForkSpec.has_real_tree`, with which the upper directory of
        `/workspace` holds the entire tree.
        """

    def run_command(
        self,
        command_line: str,
        *,
        env: Mapping[str, str],
        cwd: str,
        timeout: float,
        supervisor: CommandSupervisor | None = None,
    ) -> CommandResult:
        """Run `command_line` with /bin/sh. Every process that it started has exited when this returns.

        Exceeding `timeout` seconds or a resource limit sets the result's `stopped_by`. Raises `SandboxError`,
        `DiskFullError` or `CommandCancelledError`.
        """

    def run_interactive_command(self, command: Sequence[str], *, env: Mapping[str, str]) -> int:
        """Run `command` on the caller's standard streams, and return its exit code."""


class Sandbox(Protocol):
    """A backend that creates forks."""

    def require_available(self, root: RootFilesystem) -> None:
        """Raise `SandboxError` if no fork can start on `root`."""

    def create_fork(self, spec: ForkSpec) -> AbstractContextManager[Fork]:
        """Return a context manager that creates a fork, and deletes it on exit."""
