"""Counts how often the files in a directory are opened.

inotify reports an open by inode, so the count is the same for every spelling of a path, through any symlink or bind
mount, and for any process. A sandboxed process cannot disable it.
"""

import ctypes
import os
import struct
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.errors import InfrastructureError

IN_OPEN = 0x20
IN_Q_OVERFLOW = 0x4000
IN_DONT_FOLLOW = 0x0200_0000
IN_ISDIR = 0x4000_0000
EVENT_HEADER = struct.Struct("iIII")
"""The watch descriptor, mask, cookie and name length of an `inotify_event`."""
READ_BYTES = 2**20
DRAIN_INTERVAL_SECONDS = 0.005
"""Short enough that no process fills the kernel's queue, which holds 16,384 events by default."""
MAX_SEPARATELY_COUNTED_FILES = 20
"""A directory with more files is counted as a whole: a scorer may choose among them at random, or by the results."""

_libc = ctypes.CDLL(None, use_errno=True)


class OpenCountError(InfrastructureError):
    """Opens of the hidden files cannot be counted, so a candidate that reads them would not be detected."""

    code = "hidden_reads_undetectable"

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"Cannot detect whether a candidate opens the hidden files: {reason}.",
            "Execute the candidate with `run`, which needs no detection, or raise the `fs.inotify` limits.",
        )


class OpenCounter:
    """Counts the opens of the files under `directory`, by any process. Listing a directory is not counted.

    The directory must not change until `close` is called. Raises `OpenCountError`.
    """

    def __init__(self, directory: Path) -> None:
        self._descriptor = _check_return_value(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._directories_by_watch: dict[int, Path] = {}
        self._aggregated_watches: set[int] = set()
        try:
            self._add_watches(directory)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Remove the watches."""
        os.close(self._descriptor)

    @contextmanager
    def count_opens(self) -> Iterator[Counter[str]]:
        """Yield a counter that, after the block, holds the number of opens during it by relative path.

        The files of a directory that has over `MAX_SEPARATELY_COUNTED_FILES` share the key `DIRECTORY/*`.
        """
        self._read_events()  # Discards the events from before the block.
        events = bytearray()
        stop_event = threading.Event()

        def drain_queue() -> None:
            while not stop_event.wait(DRAIN_INTERVAL_SECONDS):
                events.extend(self._read_events())

        open_counts: Counter[str] = Counter()
        thread = threading.Thread(target=drain_queue, daemon=True)
        thread.start()
        try:
            yield open_counts
        finally:
            stop_event.set()
            thread.join()
        open_counts.update(self._iter_opened_paths(bytes(events) + self._read_events()))

    def _add_watches(self, root: Path) -> None:
        """Watch each directory, and also each file.

        The kernel merges consecutive identical events. A file's own event separates those of its directory.
        """
        file_paths = []
        for directory, _, filenames in root.walk():
            watch = self._add_watch(directory)
            self._directories_by_watch[watch] = directory.relative_to(root)
            if len(filenames) > MAX_SEPARATELY_COUNTED_FILES:
                self._aggregated_watches.add(watch)
            file_paths += [directory / filename for filename in filenames]
        for path in file_paths:
            self._add_watch(path)

    def _add_watch(self, path: Path) -> int:
        mask = IN_OPEN | IN_DONT_FOLLOW
        return _check_return_value(_libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask))

    def _read_events(self) -> bytes:
        chunks = []
        with suppress(BlockingIOError):
            while True:
                chunks.append(os.read(self._descriptor, READ_BYTES))
        return b"".join(chunks)

    def _iter_opened_paths(self, events: bytes) -> Iterator[str]:
        offset = 0
        while offset < len(events):
            watch, mask, _, name_length = EVENT_HEADER.unpack_from(events, offset)
            name_offset = offset + EVENT_HEADER.size
            offset = name_offset + name_length
            if mask & IN_Q_OVERFLOW:
                raise OpenCountError("inotify's queue overflowed")
            if mask & IN_OPEN and not mask & IN_ISDIR and watch in self._directories_by_watch:
                name = os.fsdecode(events[name_offset:offset].rstrip(b"\0"))
                yield str(self._directories_by_watch[watch] / ("*" if watch in self._aggregated_watches else name))


def _check_return_value(return_value: int) -> int:
    if return_value < 0:
        raise OpenCountError(f"inotify failed ({os.strerror(ctypes.get_errno())})")
    return return_value
