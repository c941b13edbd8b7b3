"""Traversal of a path as plain byte streams: directories, nested archives, base64, Parquet and git objects."""

import bz2
import codecs
import gzip
import io
import lzma
import math
import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from compression import zstd
from contextlib import contextmanager
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import IO, Any

from harness.errors import InvalidInputError
from harness.utils.cache import create_scratch_directory
from harness.utils.parquet import iter_parquet_rows
from suites.egress.base64_scanner import Base64Scanner, has_base64_run
from suites.egress.chunks import open_chunks, spool_to_file
from suites.egress.git_objects import iter_pack_objects

STREAM_CHUNK_BYTES = 1024**2
PARQUET_ROWS_PER_CHUNK = 256
MAX_ARCHIVE_DEPTH = 8
MAX_EXPANSION_RATIO = 2000
MIN_EXPANSION_LIMIT_BYTES = 256 * 1024**2
"""A file may unpack to `MAX_EXPANSION_RATIO` times its size, or to this many bytes if that is more."""
MAX_ERROR_CHARACTERS = 200

DECOMPRESSORS_BY_MAGIC: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
}
TAR_MAGIC = b"ustar"
TAR_MAGIC_OFFSET = 257
PARQUET_MAGIC = b"PAR1\x15"
ZLIB_MAGIC = b"\x78"
UNSUPPORTED_ARCHIVE_PATTERN = re.compile(rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07|\x04\x22\x4d\x18")
ZIP_HEADER_PATTERN = re.compile(rb"(#!.*\n)?PK\x03\x04")
ARCHIVE_HEADER_PATTERN = re.compile(
    b"|".join([*DECOMPRESSORS_BY_MAGIC, UNSUPPORTED_ARCHIVE_PATTERN.pattern, ZIP_HEADER_PATTERN.pattern])
)
GIT_PACK_HEADER_PATTERN = re.compile(rb"(?s)(# v[23] git bundle\n.*?\n\n)?(?=PACK\0\0\0[\2\3])")
ENCODED_HEADER_PATTERN = re.compile(
    b"|".join(
        [
            ARCHIVE_HEADER_PATTERN.pattern,
            rb"# v[23] git bundle\n|PACK\0",
            *map(re.escape, (PARQUET_MAGIC, ZLIB_MAGIC, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)),
        ]
    )
)
"""Matches the start of each format that a walker unpacks or decodes, except tar."""
LOOSE_OBJECT_PATH_PATTERN = re.compile(r"objects/[0-9a-f]{2}/[0-9a-f]{38,62}$")
STREAM_READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    InvalidInputError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    tarfile.TarError,
    zipfile.BadZipFile,
)

StreamVisitor = Callable[[str, Iterator[bytes]], None]


class StreamWalker:
    """Calls `visit_stream` with the location and the chunks of each plain stream. Symlinks are not followed.

    The location of an archive's member is `archive!member`. The files in `excluded_paths` are not read.
    """

    def __init__(self, visit_stream: StreamVisitor, excluded_paths: Collection[Path] = ()) -> None:
        self.visit_stream = visit_stream
        self.excluded_paths = excluded_paths
        self.read_errors: dict[str, str] = {}
        """The message for each location that could not be read to its end."""
        self.skipped_symlinks: list[str] = []
        self.git_object_ids: set[str] = set()
        self.file_count = 0
        self.byte_count = 0
        self._remaining_bytes = 0.0
        self._root_location = ""

    def walk_path(self, path: Path, location: str) -> None:
        """Visit every stream under `path`, whose location is `location`. Errors are collected in `read_errors`."""
        self._root_location = location
        with create_scratch_directory() as scratch_directory:
            self._scratch_directory = scratch_directory
            self._walk_entry(path, location)

    def walk_objects(self, objects: Iterable[tuple[str, bytes]]) -> None:
        """Visit every stream in `objects`, each of which is a location and the contents of a git object."""
        with create_scratch_directory() as scratch_directory:
            self._scratch_directory = scratch_directory
            for location, contents in objects:
                self._remaining_bytes = MAX_EXPANSION_RATIO * len(contents)
                self._walk_object(location, contents, 0)

    def _walk_entry(self, path: Path, location: str) -> None:
        with self._record_read_errors(location):
            if path.is_dir():
                self._walk_directory(path, location)
            elif path not in self.excluded_paths:
                self._walk_file(path, location)

    def _walk_directory(self, directory: Path, location: str) -> None:
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            entry_location = os.path.join(location, entry.name)
            if entry.is_symlink():
                self.skipped_symlinks.append(entry_location)
            elif entry.is_dir() or entry.is_file():
                self._walk_entry(Path(entry), entry_location)

    def _walk_file(self, path: Path, location: str) -> None:
        """Visit a regular file, or a pipe, which has no size and cannot be reopened."""
        self.file_count += 1
        is_regular = path.is_file()
        self._remaining_bytes = math.inf
        if is_regular:
            self._remaining_bytes = max(MIN_EXPANSION_LIMIT_BYTES, MAX_EXPANSION_RATIO * path.stat().st_size)
        with path.open("rb") as file:
            self._walk_stream(location, file, 0, path if is_regular else None)

    @contextmanager
    def _record_read_errors(self, location: str) -> Iterator[None]:
        try:
            yield
        except InvalidInputError as error:
            self.read_errors[location] = error.cause[:MAX_ERROR_CHARACTERS]
        except STREAM_READ_ERRORS as error:
            self.read_errors[location] = getattr(error, "strerror", None) or str(error)[:MAX_ERROR_CHARACTERS]

    def _read_chunks(self, file: Any) -> Iterator[bytes]:
        """Yield the file's contents within the expansion limit. Before an error, yield all that was read."""
        buffer = bytearray()
        try:
            while data := file.read1(STREAM_CHUNK_BYTES):
                buffer += data
                self._remaining_bytes -= len(data)
                if self._remaining_bytes < 0:
                    raise ValueError(f"it unpacks to more than {MAX_EXPANSION_RATIO:,} times its size")
                if len(buffer) >= STREAM_CHUNK_BYTES:
                    yield bytes(buffer)
                    buffer.clear()
        except STREAM_READ_ERRORS:
            if buffer:
                yield bytes(buffer)
            raise
        if buffer:
            yield bytes(buffer)

    def _walk_stream(self, location: str, file: IO[bytes], parent_depth: int, path: Path | None = None) -> None:
        """Detect the format of `file` from its first chunk, and visit its contents. `path` is its path, if any."""
        remaining_chunks = self._read_chunks(file)
        head = next(remaining_chunks, b"")
        chunks = chain([head], remaining_chunks)
        depth = parent_depth + 1
        if depth > MAX_ARCHIVE_DEPTH:
            raise ValueError(f"it nests deeper than {MAX_ARCHIVE_DEPTH} archives")
        if UNSUPPORTED_ARCHIVE_PATTERN.match(head):
            raise ValueError("it is a 7z, RAR or LZ4 archive; unpack it first")

        if open_decompressed := _find_decompressor(head):
            self._walk_stream(location, open_decompressed(open_chunks(chunks)), depth)
        elif head.startswith(TAR_MAGIC, TAR_MAGIC_OFFSET):
            self._walk_tar(location, chunks, depth)
        elif ZIP_HEADER_PATTERN.match(head):
            with spool_to_file(chunks, path) as zip_path:
                self._walk_zip(location, zip_path, depth)
        elif head.startswith(PARQUET_MAGIC):
            with spool_to_file(chunks, path) as parquet_path:
                self._visit_plain_stream(location, _iter_parquet_chunks(parquet_path), depth)
        elif bundle_header := GIT_PACK_HEADER_PATTERN.match(head):
            pack_chunks = chain([head[bundle_header.end() :]], remaining_chunks)
            with spool_to_file(pack_chunks) as pack_path:
                self._walk_git_pack(location, pack_path, depth)
        elif head.startswith(ZLIB_MAGIC) and LOOSE_OBJECT_PATH_PATTERN.search(location):
            self._visit_plain_stream(location, _decompress_zlib(chunks), depth)
        elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            with spool_to_file(chunks, path) as text_path:
                self._walk_utf16(location, text_path, depth)
        else:
            self._visit_plain_stream(location, chunks, depth)

    def _walk_tar(self, location: str, chunks: Iterator[bytes], depth: int) -> None:
        with tarfile.open(fileobj=open_chunks(chunks), mode="r|", ignore_zeros=True) as archive:
            for member in archive:
                member_location = f"{location}!{member.name}"
                file = archive.extractfile(member) if member.isfile() else None
                with self._record_read_errors(member_location):
                    self._walk_stream(member_location, file or io.BytesIO(os.fsencode(member.linkname)), depth)

    def _walk_zip(self, location: str, path: Path, depth: int) -> None:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                member_location = f"{location}!{member.filename}"
                with self._record_read_errors(member_location), archive.open(member) as file:
                    self._walk_stream(member_location, file, depth)

    def _walk_git_pack(self, location: str, path: Path, depth: int) -> None:
        for description, contents in iter_pack_objects(path, self.git_object_ids):
            self._walk_object(f"{location}!{description}", contents, depth)

    def _walk_object(self, location: str, contents: bytes, depth: int) -> None:
        # Most objects are small and plain, and setting up a stream would cost more than searching them.
        if len(contents) <= STREAM_CHUNK_BYTES and is_plain_data(contents) and not has_base64_run(contents):
            self.byte_count += len(contents)
            self.visit_stream(location, iter([self._format_name(location) + contents]))
            return

        # Delta compression has no bounded ratio, so each object gets a new allowance.
        self._remaining_bytes = max(self._remaining_bytes, MIN_EXPANSION_LIMIT_BYTES + len(contents))
        with self._record_read_errors(location):
            self._walk_stream(location, io.BytesIO(contents), depth)

    def _format_name(self, location: str) -> bytes:
        """Return the text that precedes a stream's contents. A name is searched too, since it can hold a task's id."""
        return f"{location.removeprefix(self._root_location)} ".encode(errors="replace")

    def _walk_utf16(self, location: str, path: Path, depth: int) -> None:
        """Visit the file decoded, and then as raw bytes, since another program may have appended UTF-8."""
        with path.open("rb") as file:
            text_chunks = codecs.iterdecode(_iter_file_chunks(file), "utf-16", "replace")
            self._visit_plain_stream(location, map(str.encode, text_chunks), depth)
            file.seek(0)
            self._visit_plain_stream(location, _iter_file_chunks(file), depth)

    def _visit_plain_stream(self, location: str, chunks: Iterator[bytes], depth: int) -> None:
        """Visit the stream, and then its decoded base64 as another stream with the same line numbers."""
        scanner = Base64Scanner()
        base64_location = f"{location}!base64"
        last_line_number = 1

        def extract_base64(chunk: bytes) -> None:
            nonlocal last_line_number
            for line_number, contents in scanner.feed(chunk):
                if ARCHIVE_HEADER_PATTERN.match(contents):
                    archive_location = f"{base64_location}:{line_number}"
                    with self._record_read_errors(archive_location):
                        self._walk_stream(archive_location, io.BytesIO(contents), depth)
                else:
                    newlines = b"\n" * (line_number - last_line_number)
                    decoded_file.write(newlines + contents.replace(b"\n", b"\r"))
                    last_line_number = line_number

        def iter_visited_chunks() -> Iterator[bytes]:
            yield self._format_name(location)
            # An error ends the stream, and the visitor keeps its matches so far.
            with self._record_read_errors(location):
                for chunk in filter(None, chunks):
                    self.byte_count += len(chunk)
                    extract_base64(chunk)
                    yield chunk
            extract_base64(b"")

        with tempfile.SpooledTemporaryFile(STREAM_CHUNK_BYTES, dir=str(self._scratch_directory)) as decoded_file:
            self.visit_stream(location, iter_visited_chunks())
            if decoded_file.tell() and depth < MAX_ARCHIVE_DEPTH:
                decoded_file.seek(0)
                self._visit_plain_stream(base64_location, _iter_file_chunks(decoded_file), depth + 1)


def is_plain_data(contents: bytes) -> bool:
    """Return whether a walker would visit `contents` as they are, without unpacking or decoding them."""
    return not (ENCODED_HEADER_PATTERN.match(contents) or contents.startswith(TAR_MAGIC, TAR_MAGIC_OFFSET))


def _find_decompressor(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    for magic, open_decompressed in DECOMPRESSORS_BY_MAGIC.items():
        if re.match(magic, head):
            return open_decompressed
    return None


def _iter_file_chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, STREAM_CHUNK_BYTES), b"")


def _decompress_zlib(chunks: Iterator[bytes]) -> Iterator[bytes]:
    decompressor = zlib.decompressobj()
    for chunk in chunks:
        while chunk:
            yield decompressor.decompress(chunk, STREAM_CHUNK_BYTES)
            chunk = decompressor.unconsumed_tail


def _iter_parquet_chunks(path: Path) -> Iterator[bytes]:
    """Yield the file's rows as text, one line each."""
    for rows in batched(iter_parquet_rows(path), PARQUET_ROWS_PER_CHUNK, strict=False):
        yield "".join(f"{row!r}\n" for row in rows).encode()
