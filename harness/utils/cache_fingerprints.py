"""Fingerprints of cache entries: hashes of their listings, which change if a file is removed, added or written to."""

import os
from collections.abc import Sequence
from pathlib import Path

from harness.utils.hashing import hash_bytes
from harness.utils.subprocesses import run_subprocess

FINGERPRINT_SUFFIX = ".fingerprint"
FIND_EXPRESSION = ("-type", "d", "-printf", r"d %P\0", "-o", "-printf", r"%y %m %s %T@ %P\0")
"""Omits inode, owner and ctime, so that a cache stays valid when it is moved or its files gain hard links."""
ROOT_RECORD = b"d "
FIND_EXIT_UNREADABLE_PATH = 1


def compute_fingerprints(directories: Sequence[Path]) -> list[str]:
    """Return a hash of each directory's paths, modes, sizes and mtimes, or an empty string if it does not exist."""
    if not directories:
        return []
    result = run_subprocess(
        ["find", "-H", *directories, *FIND_EXPRESSION], allowed_exit_codes=(0, FIND_EXIT_UNREADABLE_PATH)
    )
    listings: list[list[bytes]] = []
    for record in result.stdout.split(b"\0")[:-1]:
        if record == ROOT_RECORD or not listings:
            listings.append([])
        listings[-1].append(record)

    if len(listings) == len(directories):
        return [hash_bytes(b"\0".join(sorted(listing))) for listing in listings]
    if len(directories) == 1:
        return [""]
    return [fingerprint for directory in directories for fingerprint in compute_fingerprints([directory])]


def get_fingerprint_path(entry_path: Path) -> Path:
    """Return the path of the symlink whose target is the entry's build id."""
    return entry_path.with_name(entry_path.name + FINGERPRINT_SUFFIX)


def read_build_id(entry_path: Path) -> str | None:
    """Return the entry's fingerprint at its creation and a random suffix that is unique to that build, or None."""
    try:
        return os.readlink(get_fingerprint_path(entry_path))
    except OSError:
        return None


def write_build_id(entry_path: Path, content_directory: Path) -> None:
    """Record that the entry has the content of `content_directory`. The caller must hold the entry's lock."""
    [fingerprint] = compute_fingerprints([content_directory])
    fingerprint_path = get_fingerprint_path(entry_path)
    fingerprint_path.unlink(missing_ok=True)
    fingerprint_path.symlink_to(f"{fingerprint}-{os.urandom(8).hex()}")


def matches_build_id(fingerprint: str, build_id: str | None) -> bool:
    """Return whether `fingerprint` is the one in `build_id`."""
    return build_id is not None and build_id.startswith(f"{fingerprint}-")
