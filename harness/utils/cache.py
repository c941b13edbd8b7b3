"""The cache of what can be deleted and rebuilt: mirrors, snapshots, environments, installed agents and running forks.

An entry is the directory `KIND/KEY`. Each process also has a scratch directory under `scratch/`, which it keeps locked.
"""

import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from harness.errors import InfrastructureError
from harness.utils.cache_fingerprints import (
    compute_fingerprints,
    get_fingerprint_path,
    matches_build_id,
    read_build_id,
    write_build_id,
)
from harness.utils.filesystem import acquire_file_lock, remove_tree

logger = logging.getLogger(__name__)

SCRATCH_DIRECTORY_NAME = "scratch"
SCRATCH_PREFIX = "bakeoff-"
LOCK_FILE_NAME = "lock"
CACHE_MARKER_FILE = ".bakeoff-cache"
"""Marks each directory that `cache prune` may empty."""
ENTRY_NAME_LENGTH = 32
IMMUTABLE_KINDS = (
    "agents",
    "bridges",
    "builds",
    "environments",
    "images",
    "lent",
    "mounts",
    "packs",
    "parcels",
    "roots",
    "snapshots",
)
"""The kinds that forks or exports use, and that never change once built. Each of their entries has a fingerprint."""
DOWNLOADED_KINDS = ("agents", "images")
"""Their source may be gone, so an entry that has no fingerprint is given one and is not rebuilt."""

_process_locks = ExitStack()
"""The locks on this process's scratch directories. They are released only when the process exits."""
_process_directories: dict[Path, Path] = {}
_process_directory_lock = threading.Lock()
_verified_entries: set[Path] = set()
_generation = 0


def get_cache_directory() -> Path:
    """Return the absolute path of $BAKEOFF_CACHE, or else of bakeoff's directory in the user's cache directory."""
    return _resolve_cache_directory(
        os.environ.get("BAKEOFF_CACHE"), os.environ.get("XDG_CACHE_HOME"), os.environ.get("HOME")
    )


@cache
def _resolve_cache_directory(configured_directory: str | None, xdg_cache_home: str | None, home: str | None) -> Path:
    """`xdg_cache_home` and `home` are only part of the memoization key: platformdirs reads both itself."""
    if configured_directory:
        return Path(configured_directory).absolute()

    import platformdirs  # Lazy: commands that do not use the cache skip this import.

    return platformdirs.user_cache_path("bakeoff").absolute()


def _get_or_create_process_directory(cache_directory: Path) -> Path:
    """Return this process's scratch directory, and replace it if it has been removed."""
    with _process_directory_lock:
        directory = _process_directories.get(cache_directory)
        if directory and (directory / LOCK_FILE_NAME).exists():
            return directory
        if directory:
            invalidate_memoized_paths()
        _process_directories[cache_directory] = _create_process_directory(cache_directory)
        return _process_directories[cache_directory]


def _create_process_directory(cache_directory: Path) -> Path:
    """Create the cache if needed, and a scratch directory for this process in it.

    The directory's lock tells `cache prune`, and the next command's clean-up, that this process is still running.
    """
    scratch_root = cache_directory / SCRATCH_DIRECTORY_NAME
    try:
        cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        scratch_root.mkdir(exist_ok=True)
    except OSError as error:
        raise InfrastructureError(
            f"Cannot create the cache in {cache_directory}: {error.strerror}.",
            "Set BAKEOFF_CACHE to a directory that you can write to.",
            code="cache_not_writable",
        ) from None

    with acquire_file_lock(cache_directory / LOCK_FILE_NAME):
        remove_stale_scratch_directories(cache_directory)
        process_directory = Path(tempfile.mkdtemp(dir=scratch_root, prefix=SCRATCH_PREFIX))
        _process_locks.enter_context(acquire_file_lock(process_directory / LOCK_FILE_NAME))
    return process_directory


def remove_stale_scratch_directories(cache_directory: Path) -> int:
    """Remove the scratch directories of exited processes, and return the number that are still in use.

    The caller must hold the cache's lock.
    """
    active_count = 0
    for directory in (cache_directory / SCRATCH_DIRECTORY_NAME).glob(f"{SCRATCH_PREFIX}*"):
        try:
            with acquire_file_lock(directory / LOCK_FILE_NAME, blocking=False):
                remove_tree(directory)
        except BlockingIOError:
            active_count += 1
    return active_count


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield an empty directory on the cache's file system. It is removed on exit, or by the next command on a crash."""
    process_directory = _get_or_create_process_directory(get_cache_directory())
    directory = Path(tempfile.mkdtemp(dir=process_directory, prefix=""))
    try:
        yield directory
    finally:
        remove_tree(directory)


def get_cache_entry_path(kind: str, key: str) -> Path:
    """Return the path of an entry, which may not exist."""
    return get_cache_directory() / kind / key[:ENTRY_NAME_LENGTH]


def get_or_build_entry(kind: str, key: str, build: Callable[[Path], object]) -> Path:
    """Return the path of an entry. If it is missing or damaged, call `build` with an empty directory to populate.

    One thread or process builds an entry while the others wait. The entry appears atomically, if `build` returns.
    """
    _get_or_create_process_directory(get_cache_directory())  # its lock stops `cache prune` from removing the entry
    entry_path = get_cache_entry_path(kind, key)
    if not has_intact_entry(kind, key):
        _build_entry(entry_path, build)

    with suppress(OSError):
        os.utime(entry_path)  # `cache prune` selects entries by modification time
    return entry_path


def has_intact_entry(kind: str, key: str) -> bool:
    """Return whether an entry exists. An immutable one is verified at its first use, and removed if it is damaged."""
    entry_path = get_cache_entry_path(kind, key)
    if kind in IMMUTABLE_KINDS and entry_path not in _verified_entries and entry_path.exists():
        if kind in DOWNLOADED_KINDS:
            _write_missing_build_id(entry_path)
        if not discard_damaged_entries({entry_path: read_build_id(entry_path)}):
            _verified_entries.add(entry_path)
    return entry_path.exists()


def find_immutable_entries(paths: Iterable[Path]) -> list[Path]:
    """Return the distinct immutable entries that contain any of `paths`."""
    cache_directory = get_cache_directory()
    prefix_parts = cache_directory.parts
    entry_paths: dict[Path, None] = {}
    for path in paths:
        if path.parts[: len(prefix_parts)] == prefix_parts:
            match path.parts[len(prefix_parts) :]:
                case (kind, name, *_) if kind in IMMUTABLE_KINDS:
                    entry_paths[cache_directory / kind / name] = None
    return list(entry_paths)


def discard_damaged_entries(build_ids: Mapping[Path, str | None]) -> list[Path]:
    """Return the entries that no longer are the builds that `build_ids` name, and remove those not yet rebuilt."""
    fingerprints = compute_fingerprints(list(build_ids))
    damaged_paths = []
    for (entry_path, build_id), fingerprint in zip(build_ids.items(), fingerprints, strict=True):
        if not matches_build_id(fingerprint, build_id) or read_build_id(entry_path) != build_id:
            logger.debug("The cache entry %s is damaged", entry_path)
            damaged_paths.append(entry_path)
            discard_entry(entry_path, build_id)
    return damaged_paths


def discard_entry(entry_path: Path, build_id: str | None) -> None:
    """Remove an entry, unless another thread or process has already replaced the build `build_id`."""
    with (
        create_scratch_directory() as directory,
        suppress(FileNotFoundError),
        acquire_file_lock(entry_path.with_suffix(".lock")),
    ):
        if read_build_id(entry_path) in (build_id, None):
            get_fingerprint_path(entry_path).unlink(missing_ok=True)
            entry_path.rename(directory / entry_path.name)
    invalidate_memoized_paths()


def get_cache_generation() -> int:
    """Return a number that changes when this process finds damage. Include it in the key of a memoized cache path."""
    return _generation


def invalidate_memoized_paths() -> None:
    """Change the cache generation, and have every entry verified again at its next use."""
    global _generation
    _verified_entries.clear()
    _generation += 1


def _write_missing_build_id(entry_path: Path) -> None:
    if read_build_id(entry_path) is None:
        with acquire_file_lock(entry_path.with_suffix(".lock")):
            if read_build_id(entry_path) is None and entry_path.exists():
                write_build_id(entry_path, entry_path)


def _build_entry(entry_path: Path, build: Callable[[Path], object]) -> None:
    kind_directory = entry_path.parent
    kind_directory.mkdir(exist_ok=True)
    (kind_directory / CACHE_MARKER_FILE).touch()

    lock_path = entry_path.with_suffix(".lock")
    with acquire_file_lock(lock_path):
        if entry_path.exists():
            return
        with create_scratch_directory() as staging_directory:
            build(staging_directory)
            if kind_directory.name in IMMUTABLE_KINDS:
                write_build_id(entry_path, staging_directory)
            staging_directory.rename(entry_path)
            _verified_entries.add(entry_path)
        lock_path.unlink(missing_ok=True)
    logger.debug("Built the cache entry %s", entry_path)
