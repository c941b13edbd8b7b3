"""Conversion of an image to a root file system. It is unpacked once, to a directory that every back end can fork."""

import json
import os
import re
from functools import partial
from pathlib import Path

from harness.errors import InvalidInputError
from harness.git.changes import create_directories, read_file_from_disk
from harness.git.mirror import RepositoryMirror
from harness.sandbox.base import Mount, RootFilesystem
from harness.sandbox.host_root import SANDBOX_ETC_FILES, SYSTEM_PATH
from harness.sandbox.mounts import is_file_in_mounts
from harness.utils.cache import create_scratch_directory, get_or_build_entry
from harness.utils.filesystem import remove_path, restore_owner_permissions
from harness.utils.hashing import hash_values
from harness.workspace.images.repository_copies import find_repository_files_in_image
from harness.workspace.images.sources import OCI_LAYOUT_REFERENCE, ImageSource, run_image_tool

IMAGE_CACHE_FORMAT_VERSION = 2
RESERVED_ROOT_ENTRY_PATTERN = re.compile(r"proc|sys|dev|tmp|workspace|bakeoff.*|\.bakeoff|\.dockerenv")
EXCLUDED_VARIABLE_PATTERN = re.compile(r"(?i)home|hostname|user|logname|\w+_proxy")
ACCOUNT_FILE_NAMES = ("passwd", "group")


def get_or_unpack_image(image: ImageSource, image_digest: str) -> Path:
    """Return the cache entry of the unpacked image, which has its tree in `files/` and its variables in `env.json`."""
    key = hash_values(IMAGE_CACHE_FORMAT_VERSION, image_digest)
    return get_or_build_entry("images", key, partial(_unpack_image, image, image_digest))


def build_image_root(
    image: ImageSource, image_digest: str, mirror: RepositoryMirror, toolchain: tuple[Path, ...]
) -> RootFilesystem:
    """Return the image as a root file system, without any copy of the repository and with `toolchain` mounted.

    Raise `InvalidInputError` if the image cannot be fetched or unpacked, or has no /bin/sh.
    """
    image_entry = get_or_unpack_image(image, image_digest)
    root_directory = image_entry / "files"
    notes = [f"pinned as {image.format_pinned_reference(image_digest)}"]

    excluded_paths = find_repository_files_in_image(image_entry, mirror)
    if excluded_paths:
        key = hash_values(IMAGE_CACHE_FORMAT_VERSION, image_digest, excluded_paths)
        filtered_entry = get_or_build_entry("images", key, partial(_copy_without_paths, root_directory, excluded_paths))
        root_directory = filtered_entry / "files"
        notes.append(
            f"{len(excluded_paths):,} paths are left out as the repository's own code, such as /{excluded_paths[0]}"
        )

    paths = [path for path in sorted(root_directory.iterdir()) if not RESERVED_ROOT_ENTRY_PATTERN.fullmatch(path.name)]
    mounts = [Mount(path, f"/{path.name}") for path in paths if not path.is_symlink()]
    symlinks = tuple((f"/{path.name}", os.readlink(path)) for path in paths if path.is_symlink())
    if not is_file_in_mounts("/bin/sh", mounts, symlinks):
        raise InvalidInputError(
            f"The image {image.name} has no /bin/sh.",
            "Use an image with a shell, such as a builder stage.",
            code="image_has_no_shell",
        )

    env = _read_image_variables(image_entry)
    identity = (f"image: {image_digest}",)  # hashed into cache keys
    root = RootFilesystem(tuple(mounts), symlinks, env, identity, root_directory / "etc", notes=tuple(notes))
    return root.with_toolchain(toolchain)


def _read_image_variables(image_entry: Path) -> dict[str, str]:
    """Return the image's environment variables, except those that describe its own user, host or proxy."""
    env = {}
    for assignment in json.loads((image_entry / "env.json").read_text()):
        name, _, value = assignment.partition("=")
        if not EXCLUDED_VARIABLE_PATTERN.fullmatch(name):
            env[name] = value
    env["PATH"] = env.get("PATH") or ":".join(SYSTEM_PATH)
    return env


def _unpack_image(image: ImageSource, image_digest: str, entry_path: Path) -> None:
    run_tool = partial(run_image_tool, error_prefix=f"Cannot unpack the image {image.name}", code="image_unpack_failed")
    root_directory = entry_path / "files"
    assignments: list[str] = []
    with create_scratch_directory() as directory:
        if image.fetch_oci_layout(image_digest, directory):
            unpack_options = ("--rootless", "--image", OCI_LAYOUT_REFERENCE)
            run_tool("umoci", "raw", "unpack", *unpack_options, root_directory, cwd=directory)
            inspect_output = run_tool("skopeo", "inspect", "--config", f"oci:{OCI_LAYOUT_REFERENCE}", cwd=directory)
            runtime_config = json.loads(inspect_output).get("config") or {}
            assignments = runtime_config.get("Env") or []
        elif os.path.isdir(image.name):
            copy_options = ("-RPxT", "--preserve=mode,timestamps,links", "--reflink=auto")
            run_tool("cp", *copy_options, f"{image.name}/", root_directory)
        else:
            root_directory.mkdir()
            tar_options = ("--no-same-owner", "--anchored", "--exclude=dev/*", "--exclude=./dev/*", "--force-local")
            run_tool("tar", "--extract", *tar_options, "--file", image.name, "--directory", root_directory)
    (entry_path / "env.json").write_text(json.dumps(assignments))

    restore_owner_permissions(root_directory)
    run_tool("find", root_directory, "!", "-type", "f,d,l", "-delete")
    _write_etc_files(root_directory)
    run_tool("chmod", "-R", "u+w,a+rX,ug-s", root_directory)  # the sandbox's user is not the image's user


def _write_etc_files(root_directory: Path) -> None:
    """Write the sandbox's files to /etc. The image's accounts are appended, because the first matching line wins."""
    create_directories(root_directory, ["etc"])
    for name, text in SANDBOX_ETC_FILES.items():
        path = root_directory / "etc" / name
        content = text.encode()
        image_file = read_file_from_disk(path)
        if image_file and name in ACCOUNT_FILE_NAMES and not path.is_symlink():
            content += image_file.data

        path.unlink(missing_ok=True)
        path.write_bytes(content)


def _copy_without_paths(source_directory: Path, excluded_paths: list[str], entry_path: Path) -> None:
    """Copy an unpacked image to `entry_path`/files with hard links, then remove `excluded_paths` from the copy."""
    root_directory = entry_path / "files"
    run_image_tool(
        "cp",
        "-al",
        source_directory,
        root_directory,
        error_prefix="Cannot copy the image",
        code="image_copy_failed",
        next_step="Check the cache's disk.",
    )

    for excluded_path in excluded_paths:
        path = root_directory / excluded_path
        remove_path(path)

        # Python would import an empty directory as a namespace package.
        parent = path.parent
        while parent != root_directory and not any(parent.iterdir()):
            parent.rmdir()
            parent = parent.parent
