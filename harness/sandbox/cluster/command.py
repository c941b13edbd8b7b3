"""A command that runs in a worker's background thread, and the events that the driver polls from it."""

import itertools
import queue
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.sandbox.base import CommandActivity, CommandResult, CommandSupervisor
from harness.sandbox.cluster.tunnel import Tunnel, shutdown_socket
from harness.sandbox.unix_sockets import listen_on_unix_socket
from harness.storage.reasons import Termination

MAX_QUEUED_EVENTS = 32
"""When this many events are waiting for the driver, the fork's connections are blocked."""
ABORT_CHECK_INTERVAL_SECONDS = 0.2


class ListenerReceivedEvent(NamedTuple):
    """The fork has passed a listening socket through the unix socket whose path on the driver is `socket_path`."""

    socket_path: str


class ConnectionOpenedEvent(NamedTuple):
    """The listener that was passed through `socket_path` has accepted a connection."""

    socket_path: str
    connection_id: int


class ConnectionDataEvent(NamedTuple):
    """The fork has sent `data` on a connection. Empty `data` means end of stream."""

    connection_id: int
    data: bytes


WorkerEvent = ListenerReceivedEvent | ConnectionOpenedEvent | ConnectionDataEvent | CommandResult | Exception
"""A `CommandResult` or an exception ends the command."""


class WorkerCommand:
    """Starts `run_command` in a thread, and acts as its `CommandSupervisor` on behalf of the driver.

    `socket_paths` maps each unix socket on the driver to the path on this worker at which to listen in its stead.
    The driver updates `excluded_seconds` and `stop_reason`, and reads `activity`, on each poll.
    """

    def __init__(
        self,
        run_command: Callable[[CommandSupervisor], CommandResult],
        socket_paths: Mapping[str, Path],
        excluded_seconds: float,
    ) -> None:
        self.excluded_seconds = excluded_seconds
        self.stop_reason: Termination | None = None
        self.activity = CommandActivity(seconds=0, cpu_seconds=0, output_bytes=0, output_tails=(b"", b""))
        self.tunnel = Tunnel(lambda connection_id, data: self._emit_event(ConnectionDataEvent(connection_id, data)))
        self._events: queue.Queue[WorkerEvent] = queue.Queue(MAX_QUEUED_EVENTS)
        self._connection_ids = itertools.count()
        self._is_aborted = False

        self._listeners: list[socket.socket] = []
        for driver_path, worker_path in socket_paths.items():
            unix_listener = listen_on_unix_socket(worker_path)
            self._listeners.append(unix_listener)
            threading.Thread(target=self._serve_socket, args=(driver_path, unix_listener), daemon=True).start()

        self._thread = threading.Thread(target=self._run_and_emit_result, args=(run_command,), daemon=True)
        self._thread.start()

    def get_excluded_seconds(self) -> float:
        """Return the excluded time that the driver last reported."""
        return self.excluded_seconds

    def get_stop_reason(self, activity: CommandActivity) -> Termination | None:
        """Store `activity` for the driver, and return the termination that the driver has requested, if any."""
        self.activity = activity
        return self.stop_reason

    def poll_events(self, timeout: float) -> list[WorkerEvent]:
        """Remove and return the queued events, waiting up to `timeout` seconds for the first."""
        events = []
        with suppress(queue.Empty):
            events.append(self._events.get(timeout=timeout))
            while len(events) < MAX_QUEUED_EVENTS:
                events.append(self._events.get_nowait())
        return events

    def abort(self) -> None:
        """Terminate the command and close its connections. All of its processes have exited when this returns."""
        self.stop_reason = Termination.CANCELLED
        self._is_aborted = True
        self._thread.join()
        self.tunnel.close()

    def _emit_event(self, event: WorkerEvent) -> None:
        """Queue `event`, blocking while the queue is full. After `abort`, discard it."""
        while not self._is_aborted:
            with suppress(queue.Full):
                self._events.put(event, timeout=ABORT_CHECK_INTERVAL_SECONDS)
                return

    def _run_and_emit_result(self, run_command: Callable[[CommandSupervisor], CommandResult]) -> None:
        try:
            self._emit_event(run_command(self))
        except Exception as error:
            self._emit_event(error)
        finally:
            for listener in self._listeners:
                shutdown_socket(listener)
                listener.close()

    def _serve_socket(self, driver_path: str, unix_listener: socket.socket) -> None:
        """Receive the fork's TCP listener, and tunnel its connections until it is shut down."""
        with suppress(OSError, IndexError):
            tcp_listener = self._receive_listener(driver_path, unix_listener)
            while True:
                connection, _ = tcp_listener.accept()
                if self.tunnel.is_full:
                    connection.close()
                    continue
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection_id = next(self._connection_ids)
                self._emit_event(ConnectionOpenedEvent(driver_path, connection_id))
                self.tunnel.add_connection(connection_id, connection)

    def _receive_listener(self, driver_path: str, unix_listener: socket.socket) -> socket.socket:
        """Return the socket that the fork passes, and acknowledge it. Raises `IndexError` if the fork passes none."""
        connection, _ = unix_listener.accept()
        with connection:
            _, descriptors, _, _ = socket.recv_fds(connection, bufsize=1, maxfds=1)
            tcp_listener = socket.socket(fileno=descriptors[0])
            self._listeners.append(tcp_listener)
            self._emit_event(ListenerReceivedEvent(driver_path))
            connection.sendall(b"+")
        return tcp_listener
