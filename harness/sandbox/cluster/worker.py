"""The Ray actor on each node. It runs the local backend on files that the driver has uploaded."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.base import (
    EXCHANGE_PATH,
    CommandActivity,
    CommandResult,
    CommandSupervisor,
    Fork,
    ForkSpec,
    Mount,
    RootFilesystem,
    Sandbox,
    SandboxError,
)
from harness.sandbox.cluster.command import WorkerCommand, WorkerEvent
from harness.sandbox.host_root import EMPTY_DIRECTORY_NAME, ROOT_CACHE_KIND, build_host_root
from harness.sandbox.local_backend import open_local_sandbox
from harness.sandbox.tar_stream import extract_tar_stream, iter_file_chunks, iter_tar_chunks
from harness.storage.reasons import Termination
from harness.utils.cache import (
    create_scratch_directory,
    get_cache_directory,
    get_cache_entry_path,
    get_cache_generation,
    get_or_build_entry,
    has_intact_entry,
)
from harness.utils.filesystem import remove_tree, restore_owner_permissions
from harness.utils.hashing import hash_values

TRANSFER_CACHE_KIND = "parcels"
"""The name of a cache directory, so it must not change."""
MAX_CONCURRENT_CALLS = 10_000


@cache
def hash_sandbox_source() -> str:
    """Return a hash of the source of `harness.sandbox`, which must be equal on the driver and on every worker."""
    package_directory = Path(__file__).parents[1]
    return hash_values([path.read_text("utf-8") for path in sorted(package_directory.rglob("*.py"))])


class TransferredPath(NamedTuple):
    """A worker's copy of a file or directory on the driver."""

    key: str
    """The hash of the tar stream if `is_cached`, or else the id of an upload that only one fork uses."""
    is_cached: bool
    file_name: str = ""
    """The name of the stream's only member, if the path is a file."""


@dataclass(frozen=True)
class RemoteForkRequest:
    """A fork's spec with the driver's paths, and the worker's copy of each of those paths."""

    spec: ForkSpec
    transferred_paths: Mapping[Path, TransferredPath]
    masked_directories: Sequence[str]
    """The directories that a host root must hide."""


class RemoteCommand(NamedTuple):
    """The arguments of `Fork.run_command`, except the supervisor, which stays on the driver."""

    command_line: str
    env: dict[str, str]
    cwd: str
    timeout: float


@dataclass
class _ForkState:
    """An open fork, with its current command and download."""

    fork: Fork
    worker_paths: dict[Path, Path]
    """The worker's copy of each path on the driver."""
    cleanup_stack: ExitStack
    command: WorkerCommand | None = None
    download_chunks: Iterator[bytes] = field(default_factory=lambda: iter(()))

    def get_host_directory(self, mount_point: str) -> Path:
        if mount_point == EXCHANGE_PATH:
            return self.fork.exchange_directory
        return self.fork.get_upper_directory(mount_point)


class ClusterWorker:
    """The driver calls the public methods by name, through `call`, starting with `initialize_sandbox`."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(MAX_CONCURRENT_CALLS)
        self._forks: dict[str, _ForkState] = {}
        self._lifetime_stack = ExitStack()
        self._uploads_directory = self._lifetime_stack.enter_context(create_scratch_directory())

    async def call(self, method_name: str, *arguments: Any) -> Any:
        """Run a method in a thread, and return its result or its exception.

        A returned exception reaches the driver with its original type, and stays out of Ray's logs.
        """
        try:
            return await asyncio.wrap_future(self._executor.submit(getattr(self, method_name), *arguments))
        except Exception as error:
            return error

    def initialize_sandbox(self, settings: SandboxSettings, driver_source_hash: str) -> None:
        """Open the local backend. Raises `SandboxError` if this node's source differs from the driver's."""
        if driver_source_hash != hash_sandbox_source():
            raise SandboxError(
                "Its version of bakeoff differs from the driver's.",
                "Install the driver's version on every node.",
                code="node_version_mismatch",
            )
        self._sandbox: Sandbox = open_local_sandbox(settings)

    def touch_cache_entry(self, stream_hash: str) -> bool:
        """Return whether the tar stream with `stream_hash` is cached, and if so, update its last-use time."""
        if not has_intact_entry(TRANSFER_CACHE_KIND, stream_hash):
            return False
        get_or_build_entry(TRANSFER_CACHE_KIND, stream_hash, lambda _: None)
        return True

    def append_upload_chunk(self, upload_id: str, chunk: bytes) -> None:
        """Append `chunk` to an upload, creating the upload if it is new."""
        with (self._uploads_directory / upload_id).open("ab") as file:
            file.write(chunk)

    def cache_upload(self, stream_hash: str, upload_id: str) -> None:
        """Extract an upload into the cache. Raises `SandboxError` if its hash is not `stream_hash`."""

        def build_entry(cache_entry: Path) -> None:
            if self._extract_upload(upload_id, cache_entry / "files") != stream_hash:
                raise SandboxError(
                    "A mounted directory changed between its hashing and its upload.",
                    "Do not modify mounted directories during a run.",
                    code="mount_changed",
                )

        get_or_build_entry(TRANSFER_CACHE_KIND, stream_hash, build_entry)

    def check_sandbox(self, request: RemoteForkRequest) -> None:
        """Raise `SandboxError` if no fork can start on this node with the root of `request`."""
        with ExitStack() as stack:
            spec = _build_worker_spec(request, self._materialize_paths(request, stack))
            self._sandbox.require_available(spec.root)

    def open_fork(self, fork_id: str, request: RemoteForkRequest) -> bool:
        """Create a fork that exists until `close_fork`, and return its `is_full_copy`."""
        with ExitStack() as stack:
            worker_paths = self._materialize_paths(request, stack)
            fork = stack.enter_context(self._sandbox.create_fork(_build_worker_spec(request, worker_paths)))
            self._forks[fork_id] = _ForkState(fork, worker_paths, stack.pop_all())
        return fork.is_full_copy

    def replace_files(self, fork_id: str, mount_point: str, upload_id: str) -> None:
        """Replace the contents of the fork's exchange or upper directory at `mount_point` with an upload."""
        directory = self._forks[fork_id].get_host_directory(mount_point)
        remove_tree(directory)
        self._extract_upload(upload_id, directory)

    def export_changed_files(self, fork_id: str) -> list[str]:
        """Start a download of the workspace's new and changed files, and return the paths of the deleted ones."""
        state = self._forks[fork_id]
        directory = state.cleanup_stack.enter_context(create_scratch_directory())
        deleted_paths = state.fork.export_changed_files(directory)
        restore_owner_permissions(directory)
        state.download_chunks = iter_tar_chunks(directory)
        return deleted_paths

    def read_download_chunk(self, fork_id: str, mount_point: str | None) -> bytes:
        """Return the first tar chunk of the files at `mount_point`, or with None the next chunk, or b"" at the end."""
        state = self._forks[fork_id]
        if mount_point:
            directory = state.get_host_directory(mount_point)
            restore_owner_permissions(directory)
            state.download_chunks = iter_tar_chunks(directory)
        return next(state.download_chunks, b"")

    def start_command(
        self, fork_id: str, command: RemoteCommand, socket_paths: Sequence[Path], excluded_seconds: float
    ) -> None:
        """Abort any previous command, and start `command` with a tunnel to each of the driver's `socket_paths`."""
        state = self._forks[fork_id]
        if state.command:
            state.command.abort()

        def run_command(supervisor: CommandSupervisor) -> CommandResult:
            return state.fork.run_command(
                command.command_line, env=command.env, cwd=command.cwd, timeout=command.timeout, supervisor=supervisor
            )

        worker_socket_paths = {str(path): state.worker_paths[path.parent] / path.name for path in socket_paths}
        state.command = WorkerCommand(run_command, worker_socket_paths, excluded_seconds)

    def poll_command(
        self, fork_id: str, timeout: float, excluded_seconds: float, stop_reason: Termination | None
    ) -> tuple[CommandActivity, list[WorkerEvent]]:
        """Pass the supervisor's state to the command, and return its activity and its events within `timeout`."""
        command = self._forks[fork_id].command
        assert command
        command.excluded_seconds = excluded_seconds
        command.stop_reason = stop_reason
        events = command.poll_events(timeout)
        return command.activity, events

    def write_to_connection(self, fork_id: str, connection_id: int, data: bytes) -> None:
        """Write `data` to a tunnelled connection of the fork's command. Do nothing if the fork is closed."""
        state = self._forks.get(fork_id)
        if state and state.command:
            state.command.tunnel.write_to_connection(connection_id, data)

    def close_fork(self, fork_id: str) -> None:
        """Abort the fork's command and delete the fork. Do nothing if it is already closed."""
        state = self._forks.pop(fork_id, None)
        if state is None:
            return
        with state.cleanup_stack:
            if state.command:
                state.command.abort()

    def _extract_upload(self, upload_id: str, destination: Path) -> str:
        """Consume an upload, extract it into the new directory `destination`, and return its hash."""
        destination.mkdir()
        upload_path = self._uploads_directory / upload_id
        with upload_path.open("a+b") as file:  # an upload with no chunks has no file yet
            upload_path.unlink()
            file.seek(0)
            return extract_tar_stream(iter_file_chunks(file), destination)

    def _materialize_paths(self, request: RemoteForkRequest, stack: ExitStack) -> dict[Path, Path]:
        """Return the worker's copy of each path in `request`. Uncached uploads exist until `stack` closes."""
        worker_paths = {}
        for driver_path, transferred_path in request.transferred_paths.items():
            if transferred_path.is_cached:
                directory = get_cache_entry_path(TRANSFER_CACHE_KIND, transferred_path.key) / "files"
            else:
                directory = stack.enter_context(create_scratch_directory()) / "files"
                self._extract_upload(transferred_path.key, directory)
            worker_paths[driver_path] = directory / transferred_path.file_name
        return worker_paths


def _build_worker_spec(request: RemoteForkRequest, worker_paths: Mapping[Path, Path]) -> ForkSpec:
    """Return the spec of `request`, with each of the driver's paths replaced by the worker's copy."""

    def translate_mounts(mounts: Sequence[Mount]) -> tuple[Mount, ...]:
        return tuple(mount._replace(source=worker_paths[mount.source]) for mount in mounts)

    spec = request.spec
    if spec.root.host_toolchain:
        root = build_worker_host_root(spec.root, request.masked_directories)
    else:
        etc_directory = worker_paths[spec.root.etc_directory]
        root = replace(spec.root, mounts=translate_mounts(spec.root.mounts), etc_directory=etc_directory)

    layers_by_mount_point = {}
    for mount_point, layers in spec.layers.items():
        layers_by_mount_point[mount_point] = [worker_paths[layer] for layer in layers]
    return replace(spec, root=root, layers=layers_by_mount_point, mounts=translate_mounts(spec.mounts))


@cache
def _build_cached_host_root(toolchain: tuple[frozenset[str], tuple[Path, ...]], generation: int) -> RootFilesystem:
    """`generation` is only part of the memoization key."""
    return build_host_root(*toolchain)


def build_worker_host_root(driver_root: RootFilesystem, masked_directories: Sequence[str]) -> RootFilesystem:
    """Return this node's equivalent of the host root `driver_root`, hiding `masked_directories` and the cache.

    Raises `SandboxError` if the operating system, a tool's version or PATH differs.
    """
    assert driver_root.host_toolchain
    root = _build_cached_host_root(driver_root.host_toolchain, get_cache_generation())
    differences = {*root.identity, root.env["PATH"]} ^ {*driver_root.identity, driver_root.env["PATH"]}
    if differences:
        raise SandboxError(
            f"Its toolchain differs from the driver's in: {'; '.join(sorted(differences))}.",
            "Give the repository an `image`, or install the same tools at the same paths on every node.",
            code="node_toolchain_mismatch",
        )

    masks = []
    for directory in map(Path, [*masked_directories, str(get_cache_directory().resolve())]):
        if os.path.isdir(directory) and any(directory.is_relative_to(mount.target) for mount in root.mounts):
            empty_directory = get_or_build_entry(ROOT_CACHE_KIND, EMPTY_DIRECTORY_NAME, lambda _: None)
            masks.append(Mount(empty_directory, str(directory)))
    return replace(root, mounts=(*root.mounts, *masks))
