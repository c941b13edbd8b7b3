"""Reproducible tar streams that preserve what a layer needs: modes, modification times, links and whiteouts.

A stream's hash is a cache key and an image digest in the ledger, so the bytes must not change.
"""

import hashlib
import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from harness.sandbox.base import SandboxError

TAR_CHUNK_BYTES = 4 * 1024**2
MAX_STDERR_BYTES = 500
TAR_EXIT_FILE_CHANGED = 1
"""tar's exit code when a timestamp changes during the read, as it does when a file gains a hard link."""
OVERLONG_PATH_PATTERN = "?" * 2048 + "*"
"""No diff contains such a path, and tar could not extract it."""
OVERLAY_XATTR_OPTIONS = ("--xattrs", "--xattrs-include=user.overlay.opaque")
TAR_CREATE_OPTIONS = (
    *OVERLAY_XATTR_OPTIONS,
    "--sort=name",
    "--owner=0",
    "--group=0",
    "--numeric-owner",
    "--pax-option=exthdr.name=%d/PaxHeaders/%f,delete=atime,delete=ctime",
    "--sparse",
    "--one-file-system",
    "--anchored",
    f"--exclude={OVERLONG_PATH_PATTERN}",
    "--null",
    "--files-from=-",
)
TAR_EXTRACT_OPTIONS = (*OVERLAY_XATTR_OPTIONS, "--no-same-owner", "--same-permissions")


def iter_tar_chunks(source: Path) -> Iterator[bytes]:
    """Yield a tar stream of the directory's contents, or of the single file, at `source`.

    Every chunk but the last has `TAR_CHUNK_BYTES`. An empty directory yields none. Raises `SandboxError` if tar fails.
    """
    source = source.resolve()
    if source.is_dir():
        directory = source
        member_names = sorted(os.listdir(source))
    else:
        directory = source.parent
        member_names = [source.name]
    if not member_names:
        return

    command = ["tar", "--create", "--directory", str(directory), *TAR_CREATE_OPTIONS]
    with tempfile.TemporaryFile() as names_file, tempfile.TemporaryFile() as stderr_file:
        names_file.writelines(b"./%s\0" % os.fsencode(name) for name in member_names)
        names_file.seek(0)
        with subprocess.Popen(
            command, stdin=names_file, stdout=subprocess.PIPE, stderr=stderr_file, start_new_session=True
        ) as process:
            assert process.stdout
            yield from iter_file_chunks(process.stdout)
        if process.returncode > TAR_EXIT_FILE_CHANGED:
            raise _build_tar_error(f"read {source}", stderr_file)


def iter_file_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the rest of `file` in chunks of `TAR_CHUNK_BYTES`."""
    while chunk := file.read(TAR_CHUNK_BYTES):
        yield chunk


def hash_tar_stream(source: Path) -> str:
    """Return the hexadecimal SHA-256 of the tar stream of `source`."""
    hasher = hashlib.sha256()
    for chunk in iter_tar_chunks(source):
        hasher.update(chunk)
    return hasher.hexdigest()


def extract_tar_stream(chunks: Iterable[bytes], destination: Path) -> str:
    """Extract `chunks` into the empty directory `destination`, and return the stream's hexadecimal SHA-256.

    An empty chunk ends the stream. Raises `SandboxError` if tar fails.
    """
    hasher = hashlib.sha256()
    remaining_chunks = itertools.takewhile(bool, chunks)
    first_chunk = next(remaining_chunks, None)
    if first_chunk is None:
        return hasher.hexdigest()

    command = ["tar", "--extract", "--directory", str(destination), *TAR_EXTRACT_OPTIONS]
    with tempfile.TemporaryFile() as stderr_file:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=stderr_file, start_new_session=True)
        with suppress(BrokenPipeError), process:
            assert process.stdin
            for chunk in itertools.chain([first_chunk], remaining_chunks):
                hasher.update(chunk)
                process.stdin.write(chunk)
        if process.wait():
            raise _build_tar_error(f"write {destination}", stderr_file)
    return hasher.hexdigest()


def _build_tar_error(operation: str, stderr_file: IO[bytes]) -> SandboxError:
    stderr = os.pread(stderr_file.fileno(), MAX_STDERR_BYTES, 0).decode(errors="replace").strip()
    return SandboxError(
        f"Cannot {operation}: {stderr}", "Check the free disk space and the file permissions.", code="tar_failed"
    )
