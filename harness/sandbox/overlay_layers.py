"""Layers: directories in overlayfs format, each of which holds only its differences from the layers below it."""

import fcntl
import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from harness.git.changes import FileChanges, create_directories, write_files
from harness.git.trees import GitTree, list_parent_directories
from harness.utils.filesystem import remove_path

OPAQUE_XATTR_NAMES = ("user.overlay.opaque", "trusted.overlay.opaque")
FICLONE_IOCTL = 0x40049409
MIN_REFLINK_BYTES = 64 * 1024


def is_opaque_directory(directory: str | Path) -> bool:
    """Return whether `directory` hides the directory with the same path in lower layers."""
    for xattr_name in OPAQUE_XATTR_NAMES:
        with suppress(OSError):
            return os.getxattr(directory, xattr_name, follow_symlinks=False) == b"y"
    return False


def write_whiteouts(layer: Path, paths: Iterable[str]) -> None:
    """Create a whiteout, overlayfs's deletion marker, at each of the relative `paths` in `layer`."""
    for path in paths:
        create_directories(layer, list_parent_directories(path))
        os.mknod(layer / path, stat.S_IFCHR | 0o600, 0)


def compute_whiteout_paths(base: GitTree, deleted: set[str], written: set[str]) -> list[str]:
    """Return the minimal sorted paths to hide in a layer that removes `deleted` from `base` and adds `written`.

    As in a git checkout, a directory is removed together with its last file.
    """
    occupied_directories = _collect_parent_directories(written)
    emptied_directories = set()
    for directory in _collect_parent_directories(deleted) - occupied_directories:
        if all(path in deleted for path in base.iter_file_paths(directory)):
            emptied_directories.add(directory)

    removed_paths = (deleted | emptied_directories) - occupied_directories
    return sorted(path for path in removed_paths - written if removed_paths.isdisjoint(list_parent_directories(path)))


def write_layer(layer: Path, base: GitTree, changes: FileChanges) -> None:
    """Populate the empty directory `layer` so that overlaying it on `base` applies `changes`."""
    deleted_paths, written_paths = _partition_changed_paths(changes)
    write_files(layer, changes.items())
    write_whiteouts(layer, compute_whiteout_paths(base, deleted_paths, written_paths))


def apply_changes_to_copy(directory: Path, base: GitTree, changes: FileChanges) -> None:
    """Apply `changes` to `directory`, which is a full copy of `base`."""
    deleted_paths, written_paths = _partition_changed_paths(changes)
    whiteout_paths = compute_whiteout_paths(base, deleted_paths, written_paths)
    for path in whiteout_paths + sorted(written_paths):
        create_directories(directory, list_parent_directories(path))
        remove_path(directory / path)
    write_files(directory, changes.items())


def flatten_layers(layers: Sequence[str | Path], destination: str | Path) -> None:
    """Copy the merged view of `layers`, lowest first, into the empty directory `destination`.

    Each visible file is copied once, with its mode and mtime.
    """
    files: dict[str, os.DirEntry[str]] = {}
    directories: dict[str, list[str]] = {}
    for layer in layers:
        with os.scandir(layer) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    directories.pop(entry.name, None)
                    files[entry.name] = entry
                elif entry.name in directories and not is_opaque_directory(entry.path):
                    directories[entry.name].append(entry.path)
                else:
                    files.pop(entry.name, None)
                    directories[entry.name] = [entry.path]

    for name, entry in files.items():
        if entry.is_symlink():
            _copy_symlink(entry.path, f"{destination}/{name}")
        elif entry.is_file():
            _copy_regular_file(entry.path, f"{destination}/{name}")
    for name, sources in directories.items():
        os.mkdir(f"{destination}/{name}")
        flatten_layers(sources, f"{destination}/{name}")


def _copy_symlink(source: str, destination: str) -> None:
    status = os.lstat(source)
    os.symlink(os.readlink(source), destination)
    os.utime(destination, ns=(status.st_mtime_ns, status.st_mtime_ns), follow_symlinks=False)


def _copy_regular_file(source: str, destination: str) -> None:
    """Copy with fewer system calls than `shutil.copy2`, and without the atime, which shows what other forks read."""
    source_descriptor = os.open(source, os.O_RDONLY)
    try:
        status = os.fstat(source_descriptor)
        descriptor = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            _copy_content(source_descriptor, descriptor, status.st_size)
            os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
            os.utime(descriptor, ns=(status.st_mtime_ns, status.st_mtime_ns))
        finally:
            os.close(descriptor)
    finally:
        os.close(source_descriptor)


def _copy_content(source_descriptor: int, descriptor: int, byte_count: int) -> None:
    """Share the blocks of a large file if the file system can, and otherwise copy them."""
    if byte_count >= MIN_REFLINK_BYTES:
        with suppress(OSError):
            fcntl.ioctl(descriptor, FICLONE_IOCTL, source_descriptor)
            return
    while byte_count:
        copied_count = os.sendfile(descriptor, source_descriptor, None, byte_count)
        if not copied_count:
            return
        byte_count -= copied_count


def _collect_parent_directories(paths: Iterable[str]) -> set[str]:
    return {directory for path in paths for directory in list_parent_directories(path)}


def _partition_changed_paths(changes: FileChanges) -> tuple[set[str], set[str]]:
    """Return the paths that `changes` deletes, and the paths that it writes."""
    written_paths = {path for path, file in changes.items() if file}
    return changes.keys() - written_paths, written_paths
