"""Measurement and pruning of the cache."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InfrastructureError
from harness.utils.cache import (
    CACHE_MARKER_FILE,
    LOCK_FILE_NAME,
    SCRATCH_DIRECTORY_NAME,
    SCRATCH_PREFIX,
    get_cache_directory,
    remove_stale_scratch_directories,
)
from harness.utils.cache_fingerprints import get_fingerprint_path
from harness.utils.filesystem import acquire_file_lock, remove_tree
from harness.utils.subprocesses import run_subprocess

SECONDS_PER_DAY = 86400
NON_REPRODUCIBLE_KINDS = ("history", "agents")
"""Kinds that may be impossible to rebuild: a source can lose a commit, and a registry the release that a seal names."""


@dataclass(frozen=True)
class CacheUsage:
    """The number of entries of one kind, and their size on disk. The field names are `--json` keys."""

    kind: str
    entries: int
    bytes: int


def measure_cache_usage() -> list[CacheUsage]:
    """Return the usage of each kind that has entries, sorted by kind."""
    return [_measure_entries(kind, entry_paths) for kind, entry_paths in _list_entries_by_kind().items() if entry_paths]


def prune_cache(unused_days: float = 0, include_non_reproducible: bool = False) -> list[CacheUsage]:
    """Remove the entries that were not used in the last `unused_days` days, and return their usage by kind.

    `NON_REPRODUCIBLE_KINDS` are skipped unless `include_non_reproducible` is true. Raise `InfrastructureError` if a
    running command uses the cache.
    """
    cache_directory = get_cache_directory()
    if not cache_directory.is_dir():
        return []

    freed_usage = []
    with acquire_file_lock(cache_directory / LOCK_FILE_NAME):
        active_process_count = remove_stale_scratch_directories(cache_directory)
        if active_process_count:
            raise InfrastructureError(
                f"Another bakeoff command is using the cache {cache_directory}.",
                "Run this command again after that one has exited.",
                code="cache_in_use",
            )

        cutoff_time = time.time() - unused_days * SECONDS_PER_DAY
        for kind, entry_paths in _list_entries_by_kind().items():
            if kind in NON_REPRODUCIBLE_KINDS and not include_non_reproducible:
                continue
            unused_paths = [path for path in entry_paths if path.stat().st_mtime <= cutoff_time]
            if unused_paths:
                freed_usage.append(_measure_entries(kind, unused_paths))
                _remove_entries(kind, unused_paths)
    return freed_usage


def _list_entries_by_kind() -> dict[str, list[Path]]:
    """List only marked directories, since BAKEOFF_CACHE may name a directory that also has unrelated content."""
    entries_by_kind = {}
    for kind_directory in sorted(get_cache_directory().glob("*/")):
        if (kind_directory / CACHE_MARKER_FILE).exists():
            entries_by_kind[kind_directory.name] = [path for path in kind_directory.iterdir() if path.is_dir()]
    return entries_by_kind


def _measure_entries(kind: str, entry_paths: Sequence[Path]) -> CacheUsage:
    path_list = b"\0".join(map(bytes, entry_paths))
    result = run_subprocess(["xargs", "-0", "du", "-sk"], stdin=path_list, allowed_exit_codes=None)
    kibibytes = sum(int(line.split()[0]) for line in result.stdout.splitlines())
    return CacheUsage(kind, len(entry_paths), 1024 * kibibytes)


def _remove_entries(kind: str, entry_paths: Sequence[Path]) -> None:
    """Rename each entry before removing it, so that a crash cannot leave a partial entry in use."""
    scratch_root = get_cache_directory() / SCRATCH_DIRECTORY_NAME
    for entry_path in entry_paths:
        renamed_path = entry_path.rename(scratch_root / f"{SCRATCH_PREFIX}{kind}-{entry_path.name}")
        get_fingerprint_path(entry_path).unlink(missing_ok=True)
        remove_tree(renamed_path)
