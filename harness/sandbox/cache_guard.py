"""Detection of cache files that vanish or change while a fork uses them, which invalidates the fork's results."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.sandbox.base import CommandCancelledError, ForkSpec, SandboxError
from harness.utils.cache import discard_damaged_entries, find_immutable_entries, invalidate_memoized_paths
from harness.utils.cache_fingerprints import read_build_id

SENTINEL_FILE_NAME = "sentinel"
CACHE_DAMAGED_CODE = "cache_damaged"


@contextmanager
def guard_cache_files(spec: ForkSpec, fork_directory: Path) -> Iterator[None]:
    """On exit, raise `SandboxError` if an entry that `spec` uses has changed, or `fork_directory` has been cleared.

    That error replaces any other, which the damage may have caused. A damaged entry is removed, so that its next use
    rebuilds it.
    """
    paths = [layer for layers in spec.layers.values() for layer in layers]
    paths += [mount.source for mount in (*spec.root.mounts, *spec.mounts)]
    build_ids = {entry_path: read_build_id(entry_path) for entry_path in find_immutable_entries(paths)}
    sentinel_path = fork_directory / SENTINEL_FILE_NAME
    sentinel_path.touch()

    def require_intact_files() -> None:
        damaged_paths = discard_damaged_entries(build_ids)
        if not sentinel_path.exists():
            invalidate_memoized_paths()
            damaged_paths.append(fork_directory)
        if damaged_paths:
            raise SandboxError(
                f"Files in the cache directory {damaged_paths[0]} were removed or changed while a fork used them.",
                "Stop whatever modifies the cache, then run the same command again. It rebuilds what is damaged.",
                code=CACHE_DAMAGED_CODE,
            )

    if None in build_ids.values():
        require_intact_files()
    try:
        yield
    except CommandCancelledError:
        raise
    except Exception:
        require_intact_files()
        raise
    require_intact_files()
