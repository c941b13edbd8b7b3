"""Multiplexing of connections between a fork's loopback interface on a worker and the gateway on the driver."""

import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

MAX_TUNNEL_CONNECTIONS = 256
RECEIVE_CHUNK_BYTES = 256 * 1024
SEND_TIMEOUT_SECONDS = 60


class Tunnel:
    """One end of a tunnel. The worker and the driver each have one, and use the same connection ids.

    `send_to_peer(connection_id, data)` must deliver `data` to the other end's `write_to_connection`. Empty `data`
    means end of stream.
    """

    def __init__(self, send_to_peer: Callable[[int, bytes], object]) -> None:
        self._send_to_peer = send_to_peer
        self._connections: dict[int, socket.socket] = {}
        self._half_closed_ids: set[int] = set()
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        """Whether `MAX_TUNNEL_CONNECTIONS` are open."""
        return len(self._connections) >= MAX_TUNNEL_CONNECTIONS

    def add_connection(self, connection_id: int, connection: socket.socket) -> None:
        """Take ownership of `connection`, and start a thread that forwards its data to the peer."""
        send_timeval = struct.pack("ll", SEND_TIMEOUT_SECONDS, 0)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, send_timeval)
        self._connections[connection_id] = connection
        threading.Thread(target=self._forward_to_peer, args=(connection_id, connection), daemon=True).start()

    def write_to_connection(self, connection_id: int, data: bytes) -> None:
        """Write the peer's `data` to a connection, or half-close it if `data` is empty. An unknown id is ignored."""
        connection = self._connections.get(connection_id)
        if connection is None:
            return

        try:
            if data:
                connection.sendall(data)
            else:
                connection.shutdown(socket.SHUT_WR)
        except OSError:
            shutdown_socket(connection)
        if not data:
            self._record_end_of_stream(connection_id)

    def close(self) -> None:
        """Close every connection."""
        with self._lock:
            for connection in self._connections.values():
                shutdown_socket(connection)
                connection.close()
            self._connections.clear()

    def _forward_to_peer(self, connection_id: int, connection: socket.socket) -> None:
        with suppress(OSError):
            while chunk := connection.recv(RECEIVE_CHUNK_BYTES):
                self._send_to_peer(connection_id, chunk)
        self._send_to_peer(connection_id, b"")
        self._record_end_of_stream(connection_id)

    def _record_end_of_stream(self, connection_id: int) -> None:
        """Record that one direction of a connection has ended, and close the connection if both have."""
        with self._lock:
            if connection_id not in self._half_closed_ids:
                self._half_closed_ids.add(connection_id)
                return
            self._half_closed_ids.remove(connection_id)
            connection = self._connections.pop(connection_id, None)
            if connection:
                connection.close()


def shutdown_socket(connection: socket.socket) -> None:
    """Shut down both directions, ignoring errors. Unlike `close`, this wakes a thread that is blocked on the socket."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
