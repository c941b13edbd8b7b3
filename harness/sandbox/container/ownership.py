"""File ownership for containers that root starts.

A container normally runs as the caller's uid, so that the caller owns what it writes. When the caller's uid is 0,
containers run as `UNPRIVILEGED_UID`, and mounted files are chowned to it.
"""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from harness.sandbox.base import ForkSpec, Mount, SandboxError
from harness.sandbox.local_fork import select_overlay_layers
from harness.sandbox.mounts import is_scratch_path
from harness.utils.cache import get_or_build_entry
from harness.utils.hashing import hash_values
from harness.utils.subprocesses import run_subprocess

ROOT_UID = 0
UNPRIVILEGED_UID = 61000
CHOWNED_LAYER_CACHE_KIND = "lent"
"""The name of a cache directory, so it must not change."""


def prepare_unprivileged_spec(spec: ForkSpec, fork_directory: Path, is_full_copy: bool) -> ForkSpec:
    """Return `spec` with mounts that `UNPRIVILEGED_UID` can read, and layers that it owns.

    Scratch directories are chowned in place. Other mounts are copied into `fork_directory` if necessary, and other
    layers into the cache. Layers that the fork copies itself are unchanged.
    """
    mounts = [_prepare_mount(mount, fork_directory / f"mount-{index}") for index, mount in enumerate(spec.mounts)]
    layers_by_mount_point = dict(spec.layers)
    for mount_point, layers in select_overlay_layers(spec, is_full_copy).items():
        layers_by_mount_point[mount_point] = [_prepare_layer(layer) for layer in layers]
    return replace(spec, mounts=mounts, layers=layers_by_mount_point)


@contextmanager
def chown_temporarily(directories: Sequence[Path]) -> Iterator[None]:
    """Chown `directories` recursively to `UNPRIVILEGED_UID`, and back to root on exit.

    Each directory is locked meanwhile, so commands that write to the same directory are serialized.
    """
    with ExitStack() as stack:
        for directory in sorted(directories):
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)

        stack.callback(_chown_recursively, ROOT_UID, *directories)
        _chown_recursively(UNPRIVILEGED_UID, *directories)
        yield


def chown_root_files(directory: Path) -> None:
    """Chown what root owns under `directory` to `UNPRIVILEGED_UID`. Every other file keeps its ctime."""
    owner = f"{UNPRIVILEGED_UID}:{UNPRIVILEGED_UID}"
    run_subprocess(["chown", "-hR", f"--from={ROOT_UID}", owner, directory], build_error=_build_sandbox_error)


def _prepare_layer(layer: Path) -> Path:
    """Return `layer` or a cached copy, owned by `UNPRIVILEGED_UID`. Only a file's owner can modify it in a fork."""
    if is_scratch_path(layer):
        _chown_recursively(UNPRIVILEGED_UID, layer)
        return layer

    status = layer.stat()
    cache_key = hash_values(str(layer), status.st_ino, status.st_ctime_ns)
    cache_entry = get_or_build_entry(
        CHOWNED_LAYER_CACHE_KIND, cache_key, lambda entry: _copy_and_chown(layer, entry / "files")
    )
    return cache_entry / "files"


def _prepare_mount(mount: Mount, copy_destination: Path) -> Mount:
    """Return a readable equivalent of `mount`. The user's files are never chowned: unreadable ones are copied."""
    if mount.writable:
        return mount
    if is_scratch_path(mount.source):
        _chown_recursively(UNPRIVILEGED_UID, mount.source)
        return mount
    if _is_world_accessible(mount.source):
        return mount

    _copy_and_chown(mount.source, copy_destination)
    return mount._replace(source=copy_destination)


@lru_cache(maxsize=256)
def _is_world_accessible(path: Path) -> bool:
    """Return whether any user can read everything under `path`, and execute everything that its owner can."""
    unreadable_test = ["!", "-perm", "-o=r"]
    owner_only_executable_test = ["-perm", "-u=x", "!", "-perm", "-o=x"]
    expression = ["(", *unreadable_test, "-o", *owner_only_executable_test, ")", "-print", "-quit"]
    return not run_subprocess(["find", "-H", path, *expression], build_error=_build_sandbox_error).stdout


def _copy_and_chown(source: Path, destination: Path) -> None:
    run_subprocess(["cp", "-aHT", "--reflink=auto", source, destination], build_error=_build_sandbox_error)
    _chown_recursively(UNPRIVILEGED_UID, destination)


def _chown_recursively(uid: int, *paths: Path) -> None:
    run_subprocess(["chown", "-hR", f"{uid}:{uid}", *paths], build_error=_build_sandbox_error)


def _build_sandbox_error(message: str) -> SandboxError:
    return SandboxError(f"The sandbox failed: {message}", "Run `bakeoff doctor`.")
