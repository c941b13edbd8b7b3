"""The driver's proxy for a fork on a cluster node."""

import logging
import secrets
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from harness.sandbox.base import (
    EXCHANGE_PATH,
    WORKSPACE_PATH,
    CommandCancelledError,
    CommandResult,
    CommandSupervisor,
    ForkSpec,
    SandboxError,
    cancellation_event,
)
from harness.sandbox.cluster.command import (
    ConnectionDataEvent,
    ConnectionOpenedEvent,
    ListenerReceivedEvent,
    WorkerEvent,
)
from harness.sandbox.cluster.nodes import NodeLostError, NodePool
from harness.sandbox.cluster.tunnel import Tunnel
from harness.sandbox.cluster.uploads import ForkUploader
from harness.sandbox.cluster.worker import RemoteCommand
from harness.sandbox.mounts import is_scratch_path
from harness.sandbox.tar_stream import TAR_CHUNK_BYTES, extract_tar_stream, iter_file_chunks, iter_tar_chunks
from harness.sandbox.unix_sockets import connect_to_unix_socket, listen_on_unix_socket
from harness.utils.filesystem import remove_tree

logger = logging.getLogger(__name__)

POLL_TIMEOUT_SECONDS = 1.0
MAX_FORK_MIGRATIONS = 3
PROXY_LISTENER_BACKLOG = 512


class RemoteFork:
    """A `Fork` on a node. Its files are downloaded to `directory` on access, and uploaded before the next command.

    If the node is lost, the fork migrates to another by replaying its operations. Closing `node_stack` deletes the
    remote fork and releases its node.
    """

    def __init__(
        self, node_pool: NodePool, uploader: ForkUploader, spec: ForkSpec, directory: Path, node_stack: ExitStack
    ) -> None:
        self.spec = spec
        self.directory = directory
        self.fork_id = secrets.token_hex(8)
        self._node_pool = node_pool
        self._uploader = uploader
        self._node_stack = node_stack

        self._replay_log: list[Callable[[], object]] = []
        """The operations that recreate the fork's state on another node."""
        self._can_migrate = True
        """False once a supervised command has started: an agent's paid work must never be repeated unrecorded."""
        self._accessed_mount_points: set[str] = set()
        """Those whose local copy the caller may have modified since the last command."""
        self._stale_mount_points: set[str] = set()
        """Those whose local copy must be downloaded before it is accessed."""
        self._claimed_socket_paths: set[Path] = set()
        self._proxy_listener_paths: dict[str, Path] = {}

        self.is_full_copy = self._run_with_migration(self._open_on_node)
        self._replay_log.append(self._reopen_on_node)
        if self.is_full_copy:
            self._stale_mount_points.update(spec.layers)
        elif spec.has_real_tree:
            self._stale_mount_points.add(WORKSPACE_PATH)

    @property
    def exchange_directory(self) -> Path:
        """The local copy of `/bakeoff`, downloaded if it is stale."""
        return self.get_upper_directory(EXCHANGE_PATH)

    def get_upper_directory(self, mount_point: str) -> Path:
        """Return the local copy of the fork's writes under `mount_point`, downloading it if it is stale."""
        local_directory = self.directory / mount_point.replace("/", "-")
        if not self.directory.exists():  # the fork has been deleted
            return local_directory

        local_directory.mkdir(exist_ok=True)
        if mount_point in self._stale_mount_points:
            self._run_with_migration(partial(self._download_files, mount_point, local_directory))
            self._stale_mount_points.remove(mount_point)
        self._accessed_mount_points.add(mount_point)
        return local_directory

    def export_changed_files(self, destination: Path) -> list[str]:
        """Download only the workspace's changes, as `Fork.export_changed_files` specifies."""

        def download_changed_files() -> list[str]:
            deleted_paths: list[str] = self.node.call_worker("export_changed_files", self.fork_id)
            self._download_files(None, destination)
            return deleted_paths

        self._upload_accessed_directories()
        return self._run_with_migration(download_changed_files)

    def run_command(
        self,
        command_line: str,
        *,
        env: Mapping[str, str],
        cwd: str,
        timeout: float,
        supervisor: CommandSupervisor | None = None,
    ) -> CommandResult:
        """Upload the accessed directories, then run `command_line` as `Fork.run_command` specifies."""
        self._upload_accessed_directories()
        self._stale_mount_points = {EXCHANGE_PATH, *self.spec.layers}

        if supervisor:
            self._can_migrate = False
        command = RemoteCommand(command_line, dict(env), cwd, timeout)
        return self._run_and_record(partial(self._run_on_node, command, supervisor))

    def run_interactive_command(self, command: Sequence[str], *, env: Mapping[str, str]) -> int:
        """Raise `SandboxError`: a remote fork cannot use the caller's standard streams."""
        raise SandboxError(
            "A fork on a cluster cannot run an interactive command.", "Omit --ray.", code="interactive_on_cluster"
        )

    def _upload_accessed_directories(self) -> None:
        for mount_point in sorted(self._accessed_mount_points):
            # A replay needs the contents as they are now, so they are saved in an archive.
            archive_path = self.directory / f"{secrets.token_hex(8)}.tar"
            with archive_path.open("wb") as archive:
                archive.writelines(iter_tar_chunks(self.get_upper_directory(mount_point)))
            self._run_and_record(partial(self._upload_files, mount_point, archive_path))
        self._accessed_mount_points = set()

    def _run_and_record[T](self, operation: Callable[[], T]) -> T:
        """Run an `operation` that changes the remote fork, and append it to the replay log."""
        result = self._run_with_migration(operation)
        self._replay_log.append(operation)
        return result

    def _run_with_migration[T](self, operation: Callable[[], T]) -> T:
        """Run `operation`. If the node is lost and the fork can migrate, replay the log on another node and retry."""
        migration_count = 0
        while True:
            try:
                if migration_count:
                    for recorded_operation in self._replay_log:
                        recorded_operation()
                return operation()
            except NodeLostError as error:
                if not self._can_migrate or migration_count >= MAX_FORK_MIGRATIONS:
                    raise
                logger.debug("Migrating fork %s: %s", self.fork_id, error.cause)
                migration_count += 1
                self._node_stack.close()

    def _open_on_node(self) -> bool:
        """Acquire a node and create the remote fork. Return whether it is a full copy."""
        self.node = self._node_stack.enter_context(self._node_pool.acquire_least_loaded_node())
        self._node_stack.callback(self._close_on_node)
        logger.debug("Creating fork %s on node %s", self.fork_id, self.node.name)
        request = self._uploader.upload_spec(self.spec, self.node)
        return bool(self.node.call_worker("open_fork", self.fork_id, request))

    def _reopen_on_node(self) -> None:
        if self._open_on_node() != self.is_full_copy:
            raise SandboxError(
                f"The fork cannot migrate to the node {self.node.name}: only one of the two nodes supports overlays.",
                "Run the same command again.",
                code="node_overlay_mismatch",
            )

    def _close_on_node(self) -> None:
        with suppress(NodeLostError):
            self.node.call_worker("close_fork", self.fork_id)

    def _download_files(self, mount_point: str | None, destination: Path) -> None:
        """Download the files at `mount_point`, or with None those that the worker has just exported."""
        remove_tree(destination)
        destination.mkdir()
        extract_tar_stream(self._iter_download_chunks(mount_point), destination)

    def _iter_download_chunks(self, mount_point: str | None) -> Iterator[bytes]:
        chunk = self.node.call_worker("read_download_chunk", self.fork_id, mount_point)
        yield chunk
        while len(chunk) == TAR_CHUNK_BYTES:
            chunk = self.node.call_worker("read_download_chunk", self.fork_id, None)
            yield chunk

    def _upload_files(self, mount_point: str, archive_path: Path) -> None:
        with archive_path.open("rb") as archive:
            upload_id = self.node.upload_chunks(iter_file_chunks(archive))
        self.node.call_worker("replace_files", self.fork_id, mount_point, upload_id)

    def _run_on_node(self, command: RemoteCommand, supervisor: CommandSupervisor | None) -> CommandResult:
        """Start `command`, and poll it until it ends, relaying its connections and the state of `supervisor`."""

        def get_excluded_seconds() -> float:
            return supervisor.get_excluded_seconds() if supervisor else 0.0

        socket_paths = self._claim_new_socket_paths()
        self.node.call_worker("start_command", self.fork_id, command, socket_paths, get_excluded_seconds())

        stop_reason = None
        with closing(Tunnel(self._send_to_worker)) as tunnel:
            while not cancellation_event.is_set():
                activity, events = self.node.call_worker(
                    "poll_command", self.fork_id, POLL_TIMEOUT_SECONDS, get_excluded_seconds(), stop_reason
                )
                for event in events:
                    if isinstance(event, CommandResult):
                        return event
                    self._handle_event(event, tunnel)
                if supervisor and not stop_reason:
                    stop_reason = supervisor.get_stop_reason(activity)

            self._close_on_node()
            raise CommandCancelledError

    def _claim_new_socket_paths(self) -> list[Path]:
        """Return the unix sockets in mounted scratch directories that no earlier command has tunnelled."""
        socket_paths: set[Path] = set()
        for mount in self.spec.mounts:
            if is_scratch_path(mount.source) and mount.source.is_dir():
                socket_paths.update(filter(Path.is_socket, mount.source.iterdir()))
        socket_paths -= self._claimed_socket_paths
        self._claimed_socket_paths |= socket_paths
        return list(socket_paths)

    def _handle_event(self, event: WorkerEvent, tunnel: Tunnel) -> None:
        match event:
            case ListenerReceivedEvent(socket_path):
                listener_path = self.directory / secrets.token_hex(8)
                _send_proxy_listener(Path(socket_path), listener_path)
                self._proxy_listener_paths[socket_path] = listener_path
            case ConnectionOpenedEvent(socket_path, connection_id):
                connection = connect_to_unix_socket(self._proxy_listener_paths[socket_path])
                tunnel.add_connection(connection_id, connection)
            case ConnectionDataEvent(connection_id, data):
                tunnel.write_to_connection(connection_id, data)
            case Exception():
                raise self.node.translate_error(event)

    def _send_to_worker(self, connection_id: int, data: bytes) -> None:
        with suppress(SandboxError):  # the thread that polls the command gets the same error
            self.node.call_worker("write_to_connection", self.fork_id, connection_id, data)


def _send_proxy_listener(socket_path: Path, listener_path: Path) -> None:
    """Listen at `listener_path`, and pass that listener through `socket_path` as the fork did on its node.

    The listener is a unix socket because other users of this machine could connect to a TCP port.
    """
    with (
        listen_on_unix_socket(listener_path, PROXY_LISTENER_BACKLOG) as listener,
        connect_to_unix_socket(socket_path) as connection,
    ):
        socket.send_fds(connection, [b"+"], [listener.fileno()])
        connection.recv(1)  # the acknowledgement
