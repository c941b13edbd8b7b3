"""Unix sockets at paths of any length. A fork passes its loopback listener to the host through one."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def listen_on_unix_socket(path: Path, backlog: int = 1) -> socket.socket:
    """Return a listener bound to `path`. The socket is world-writable, so a parent directory must restrict access."""
    listener = socket.socket(socket.AF_UNIX)
    with _open_short_address(path) as address:
        listener.bind(address)
    path.chmod(0o666)
    listener.listen(backlog)
    return listener


def connect_to_unix_socket(path: Path) -> socket.socket:
    """Return a connection to the listener at `path`."""
    connection = socket.socket(socket.AF_UNIX)
    with _open_short_address(path) as address:
        connection.connect(address)
    return connection


@contextmanager
def _open_short_address(path: Path) -> Iterator[str]:
    """Yield an alias of `path` under /proc/self/fd, because a unix socket address is limited to 107 bytes."""
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{directory_descriptor}/{path.name}"
    finally:
        os.close(directory_descriptor)
