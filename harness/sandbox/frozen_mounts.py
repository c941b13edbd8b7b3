"""Content-addressed copies of host paths. A copy holds exactly what `compute_content_hash` covers."""

import os
import shutil
import stat
from functools import partial
from pathlib import Path

from harness.errors import InvalidInputError
from harness.sandbox.mount_contents import UNHASHED_NAMES, compute_content_hash, get_or_compute_content_hash, walk_mount
from harness.utils.cache import discard_entry, get_or_build_entry
from harness.utils.cache_fingerprints import read_build_id

CACHE_KIND = "mounts"
COPY_NAME = "content"
FROZEN_TIMESTAMP_SECONDS = 946_684_800
"""2000-01-01. The zip format cannot store a time before 1980."""


def get_or_build_frozen_copy(source: Path, content_hash: str) -> Path:
    """Return a cached copy of the file or directory `source`, whose content hash is `content_hash`.

    The copy has no entry in `UNHASHED_NAMES`, one timestamp, and the modes 0o644 and 0o755. It is hashed after it is
    written, so a concurrent edit cannot enter it. Raise `InvalidInputError` if no copy is cached and `source` no longer
    has that hash.
    """
    if source.name in UNHASHED_NAMES:
        raise InvalidInputError(
            f"{source} cannot be given to an agent, because the configuration hash skips the name {source.name}.",
            "Rename it, or remove it from the agent's `mounts` or `files`.",
            code="mount_not_hashed",
        )

    build_entry = partial(_write_verified_copy, source, content_hash)
    entry_path = get_or_build_entry(CACHE_KIND, content_hash, build_entry)
    if not _is_intact(entry_path / COPY_NAME, content_hash):
        discard_entry(entry_path, read_build_id(entry_path))
        entry_path = get_or_build_entry(CACHE_KIND, content_hash, build_entry)
    return entry_path / COPY_NAME


def _is_intact(copy_path: Path, content_hash: str) -> bool:
    if not copy_path.exists():
        return False
    if any(os.path.basename(path) in UNHASHED_NAMES for path, _ in walk_mount(copy_path)):
        return False
    return get_or_compute_content_hash(copy_path) == content_hash


def _write_verified_copy(source: Path, content_hash: str, entry_path: Path) -> None:
    copy_path = entry_path / COPY_NAME
    try:
        _copy_hashed_entries(source, copy_path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, shutil.SpecialFileError) as error:
        raise _build_changed_error(source) from error
    if compute_content_hash(copy_path) != content_hash:
        raise _build_changed_error(source)


def _copy_hashed_entries(source: Path, destination: Path) -> None:
    source_length = len(os.fspath(source))
    copied_paths = []
    for path, status in walk_mount(source):
        if os.path.basename(path) not in UNHASHED_NAMES:
            copied_path = f"{destination}{path[source_length:]}"
            _copy_entry(path, status.st_mode, copied_path)
            copied_paths.append(copied_path)

    # Creating an entry changes the timestamp of its directory, so timestamps are set last.
    for copied_path in copied_paths:
        os.utime(copied_path, (FROZEN_TIMESTAMP_SECONDS, FROZEN_TIMESTAMP_SECONDS), follow_symlinks=False)


def _copy_entry(path: str, mode: int, destination: str) -> None:
    if stat.S_ISLNK(mode):
        os.symlink(os.readlink(path), destination)
    elif stat.S_ISDIR(mode):
        os.mkdir(destination)
        os.chmod(destination, 0o755)
    elif stat.S_ISREG(mode):
        shutil.copyfile(path, destination)
        os.chmod(destination, 0o755 if mode & stat.S_IXUSR else 0o644)
    else:
        raise InvalidInputError(
            f"{path} is not a file, a directory or a symlink, so its content cannot be sealed.",
            "Move it out of the agent's `mounts` or `files`.",
            code="mount_contains_device",
        )


def _build_changed_error(source: Path) -> InvalidInputError:
    return InvalidInputError(
        f"{source} changed after this command hashed it.",
        "Finish or undo the edit, then run the command again.",
        code="mount_changed",
    )
