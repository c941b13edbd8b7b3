"""File operations that are safe across crashes and between processes."""

import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.errors import InvalidInputError
from harness.utils.subprocesses import run_subprocess


@contextmanager
def acquire_file_lock(path: Path, *, shared: bool = False, blocking: bool = True) -> Iterator[int]:
    """Lock `path` against other threads and processes, creating it if needed, and yield a descriptor that appends.

    The lock is not reentrant. If `blocking` is false and a conflicting lock is held, raise BlockingIOError.
    """
    operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if not blocking:
        operation |= fcntl.LOCK_NB

    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        fcntl.flock(descriptor, operation)
        yield descriptor
    finally:
        os.close(descriptor)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, so that a file created or renamed in it survives a crash."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file_atomically(path: Path, data: bytes) -> None:
    """Write `data` to `path`, so that after a crash it has either all of `data` or its previous content."""
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary_path, path)
    except BaseException:
        Path(temporary_path).unlink(missing_ok=True)
        raise
    sync_directory(path.parent)


def read_bytes_with_limit(path: Path, max_bytes: int, description: str) -> bytes:
    """Return the content of a user-specified file, which `description` names in errors.

    Raise `InvalidInputError` if the file is unreadable or larger than `max_bytes`.
    """
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot read the {description} {path}: {error.strerror}.", "Check the path.", code="file_not_readable"
        ) from None

    if len(data) > max_bytes:
        raise InvalidInputError(
            f"The {description} {path} is over the limit of {max_bytes:,} bytes.",
            "Check that it is the right file.",
            code="file_too_large",
        )
    return data


def read_text_with_limit(path: Path, max_bytes: int, description: str) -> str:
    """Decode `read_bytes_with_limit` as UTF-8, without a byte order mark. Raise `InvalidInputError` if it is not."""
    data = read_bytes_with_limit(path, max_bytes, description)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInputError(
            f"The {description} {path} is not UTF-8 (byte {error.start}).", "Save it as UTF-8.", code="file_not_utf8"
        ) from None


def restore_owner_permissions(directory: Path) -> None:
    """Give the owner full access to every directory and read access to every file, without following symlinks.

    A sandboxed process may have removed those permissions. Errors are ignored.
    """
    pending_paths = [os.fspath(directory)]
    while pending_paths:
        path = pending_paths.pop()
        with suppress(OSError):
            mode = os.lstat(path).st_mode
            if stat.S_ISDIR(mode):
                if mode & stat.S_IRWXU != stat.S_IRWXU:
                    os.chmod(path, mode | stat.S_IRWXU)
                pending_paths.extend(entry.path for entry in os.scandir(path))
            elif stat.S_ISREG(mode) and not mode & stat.S_IRUSR:
                os.chmod(path, mode | stat.S_IRUSR)


def remove_tree(directory: Path) -> None:
    """Remove `directory` and its content, ignoring errors."""
    with suppress(RecursionError):
        shutil.rmtree(directory, ignore_errors=True)

    # A sandboxed process can remove a directory's permissions, or nest directories too deeply for `rmtree`.
    if _is_real_directory(directory):
        run_subprocess(["chmod", "-R", "u+rwX", "--", directory], allowed_exit_codes=None)
        run_subprocess(["rm", "-rf", "--", directory], allowed_exit_codes=None)


def remove_path(path: Path) -> None:
    """Remove a directory, a file or a symlink, if it exists. A symlink is not followed."""
    if _is_real_directory(path):
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def _is_real_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def create_output_directory(directory: Path, mode: int = 0o777) -> None:
    """Create a user-specified `directory` and its parents, unless it exists. Raise `InvalidInputError` on failure."""
    try:
        directory.mkdir(mode=mode, parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot create the directory {directory}: {error.strerror}.",
            "Specify a directory that you can write to.",
            code="output_directory_not_writable",
        ) from None
