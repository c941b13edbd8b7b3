"""Adapters between iterators of byte chunks and files."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, override

from harness.utils.cache import create_scratch_directory


class _ChunkReader(io.RawIOBase):
    """A raw stream that reads from an iterator of non-empty chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = memoryview(b"")

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(next(self._chunks, b""))
        byte_count = min(len(buffer), len(self._unread))
        buffer[:byte_count] = self._unread[:byte_count]
        self._unread = self._unread[byte_count:]
        return byte_count


def open_chunks(chunks: Iterator[bytes]) -> io.BufferedReader:
    """Return a read-only, non-seekable file over `chunks`, for libraries that unpack archives."""
    return io.BufferedReader(_ChunkReader(chunks))


@contextmanager
def spool_to_file(chunks: Iterable[bytes], existing_path: Path | None = None) -> Iterator[Path]:
    """Yield the path of a temporary file with the contents of `chunks`, or `existing_path` if it already has them."""
    if existing_path:
        yield existing_path
        return
    with create_scratch_directory() as directory:
        path = directory / "copy"
        with path.open("wb") as file:
            file.writelines(chunks)
        yield path
