"""Mount planning, including mount points that must be created inside a read-only mount, such as /usr/local/agent."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from harness.sandbox.base import Mount
from harness.utils.cache import SCRATCH_DIRECTORY_NAME, get_cache_directory, get_or_build_entry
from harness.utils.hashing import hash_values

MAX_SYMLINK_HOPS = 40
MOUNT_POINT_CACHE_KIND = "places"
"""The name of a cache directory, so it must not change."""

MountTable = dict[str, Mount]
"""The mount at each sandbox path."""


def prepare_mount_points(mounts: Iterable[Mount], symlinks: Sequence[tuple[str, str]] = ()) -> list[Mount]:
    """Return equivalent mounts with one mount per target, parents first, and with every mount point present.

    A later mount hides the earlier ones at or under its target. `symlinks` are the root's top-level symlinks.
    Builds a cache entry for each mount point that is missing from a read-only mount.
    """
    root_symlinks = dict(symlinks)
    mount_table: MountTable = {}
    for mount in mounts:
        target = _resolve_symlinks(mount.target, mount_table, root_symlinks)
        hidden_targets = [path for path in mount_table if f"{path}/".startswith(f"{target}/")]
        for hidden_target in hidden_targets:
            del mount_table[hidden_target]

        host_path = _find_host_path(target, mount_table)
        if host_path and not os.path.lexists(host_path):
            _insert_mount_point(target, mount.source.is_dir(), mount_table)
        mount_table[target] = mount._replace(target=target)
    return [mount_table[target] for target in sorted(mount_table)]


def is_file_in_mounts(sandbox_path: str, mounts: Sequence[Mount], symlinks: Sequence[tuple[str, str]]) -> bool:
    """Return whether `sandbox_path` resolves to a regular file in one of the read-only `mounts`."""
    mount_table = {mount.target: mount for mount in mounts}
    resolved_path = _resolve_symlinks(sandbox_path, mount_table, dict(symlinks))
    host_path = _find_host_path(resolved_path, mount_table)
    return host_path is not None and os.path.isfile(host_path)


def is_scratch_path(path: Path) -> bool:
    """Return whether `path` is in a running process's scratch directory, where its contents may still change."""
    return path.is_relative_to(get_cache_directory() / SCRATCH_DIRECTORY_NAME)


def create_mount_point(path: Path, is_directory: bool) -> None:
    """Create an empty directory or file at `path`, with its parents, unless it exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_directory:
        path.mkdir(exist_ok=True)
    else:
        path.touch()


def _find_host_path(sandbox_path: str, mount_table: MountTable) -> str | None:
    """Return the host path that backs `sandbox_path`, or None unless the innermost enclosing mount is read-only."""
    mount_point = sandbox_path
    while mount_point not in mount_table and mount_point != "/":
        mount_point = os.path.dirname(mount_point)

    mount = mount_table.get(mount_point)
    if mount is None or mount.writable:
        return None
    return f"{mount.source}{sandbox_path.removeprefix(mount_point)}"


def _resolve_symlinks(sandbox_path: str, mount_table: MountTable, root_symlinks: Mapping[str, str]) -> str:
    """Resolve `sandbox_path` against the sandbox's root, never against the host's."""
    resolved_path = "/"
    remaining_components = sandbox_path.split("/")
    hop_count = 0
    while remaining_components and hop_count < MAX_SYMLINK_HOPS:
        next_path = os.path.normpath(os.path.join(resolved_path, remaining_components.pop(0)))
        link_target = _read_mounted_symlink(next_path, mount_table) or root_symlinks.get(next_path)
        if not link_target:
            resolved_path = next_path
            continue

        if link_target.startswith("/"):
            resolved_path = "/"
        remaining_components = link_target.split("/") + remaining_components
        hop_count += 1
    return resolved_path


def _read_mounted_symlink(sandbox_path: str, mount_table: MountTable) -> str | None:
    """Return the target of `sandbox_path`, if it is a symlink inside a read-only mount."""
    if sandbox_path in mount_table:
        return None
    host_path = _find_host_path(sandbox_path, mount_table)
    if host_path and os.path.islink(host_path):
        return os.readlink(host_path)
    return None


def _insert_mount_point(target: str, is_directory: bool, mount_table: MountTable) -> None:
    """Update `mount_table` so that `target` exists inside a read-only mount.

    The nearest existing ancestor is replaced by a cached skeleton that also contains `target`. The ancestor's entries
    are then mounted onto the skeleton individually.
    """
    ancestor, host_directory = _find_existing_ancestor(target, mount_table)
    entries = sorted(os.scandir(host_directory), key=lambda entry: entry.name)
    symlinks = {entry.name: os.readlink(entry) for entry in entries if entry.is_symlink()}
    is_directory_by_name = {entry.name: entry.is_dir() for entry in entries if entry.name not in symlinks}
    relative_target = os.path.relpath(target, ancestor)

    def build_skeleton(skeleton: Path) -> None:
        for name, link_target in symlinks.items():
            (skeleton / name).symlink_to(link_target)
        for name, entry_is_directory in is_directory_by_name.items():
            create_mount_point(skeleton / name, entry_is_directory)
        create_mount_point(skeleton / relative_target, is_directory)
        for directory, _, _ in os.walk(skeleton):
            os.chmod(directory, 0o755)

    for name in is_directory_by_name:
        entry_target = f"{ancestor}/{name}"
        mount_table.setdefault(entry_target, Mount(Path(host_directory, name), entry_target))
    cache_key = hash_values(symlinks, is_directory_by_name, relative_target, is_directory)
    mount_table[ancestor] = Mount(get_or_build_entry(MOUNT_POINT_CACHE_KIND, cache_key, build_skeleton), ancestor)


def _find_existing_ancestor(sandbox_path: str, mount_table: MountTable) -> tuple[str, str]:
    """Return the sandbox path and the host path of the nearest existing directory above `sandbox_path`."""
    ancestor = sandbox_path
    while True:
        ancestor = os.path.dirname(ancestor)
        host_path = _find_host_path(ancestor, mount_table) or "/"
        if os.path.isdir(host_path):
            return ancestor, host_path
