"""Detection of a repository's code in its image. The copy is often newer than every task, so no fork may see it."""

import json
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from harness.git.mirror import SOURCE_HEAD_REF, RepositoryMirror
from harness.git.trees import GitTree
from harness.utils.cache import get_or_build_entry
from harness.utils.hashing import hash_values

MIN_MATCH_BYTES = 48
"""Unrelated projects have identical files that are shorter than this."""
MAX_MATCH_BYTES = 16 * 1024**2
THIRD_PARTY_PATH_PATTERN = re.compile(
    r"(?i)(^|/)((licen[cs]e|copying|notice|\.)[^/]*$|(_?vendor(ed)?|third[-_]?party|node_modules)/)"
)
BYTECODE_PATH_PATTERN = re.compile(r"(__pycache__/)?(?P<module>[^/.]+)(\.[^/]*)?\.pyc$")


class _CopyLocation(NamedTuple):
    """A directory of the image that is a copy of a directory of the repository."""

    image_directory: PurePath
    repository_directory: PurePath


def find_repository_files_in_image(image_entry: Path, mirror: RepositoryMirror) -> list[str]:
    """Return the sorted paths of the repository's files, their bytecode and all `.git` directories in an image.

    `image_entry` is the cache entry of the unpacked image. The result is cached for each HEAD of the repository.
    """
    head_commit = mirror.resolve_commit(mirror.run_git("rev-parse", SOURCE_HEAD_REF).decode().strip())

    def write_paths(entry_path: Path) -> None:
        paths = _scan_image(image_entry / "files", mirror, mirror.get_raw_tree(head_commit))
        (entry_path / "paths.json").write_text(json.dumps(sorted(paths)))

    entry_path = get_or_build_entry("image-copies", hash_values(image_entry.name, head_commit), write_paths)
    paths: list[str] = json.loads((entry_path / "paths.json").read_text())
    return paths


def _scan_image(image_root: Path, mirror: RepositoryMirror, tree: GitTree) -> set[str]:
    repository_paths_by_name = defaultdict(list)
    for path in _iter_first_party_paths(tree):
        repository_paths_by_name[os.path.basename(path)].append(PurePath(path))

    git_directories: set[str] = set()
    image_paths: set[str] = set()
    copy_locations: set[_CopyLocation] = set()
    for directory, subdirectory_names, file_names in os.walk(image_root):
        relative_directory = Path(directory).relative_to(image_root)
        if ".git" in subdirectory_names:
            subdirectory_names.remove(".git")
            git_directories.add(str(relative_directory / ".git"))

        image_paths.update(str(relative_directory / name) for name in file_names)
        for name in repository_paths_by_name.keys() & set(file_names):
            if _is_in_repository_history(Path(directory, name), mirror):
                copy_locations.add(_infer_copy_location(relative_directory / name, repository_paths_by_name[name]))

    # One identical file locates a copy. Its other files may have been edited, or be newer than the mirror's history.
    copied_paths = set()
    for location in copy_locations:
        for path in _iter_first_party_paths(tree, "/".join(location.repository_directory.parts)):
            copied_paths.add(str(location.image_directory / os.path.relpath(path, location.repository_directory)))
    return git_directories | {path for path in image_paths if _get_source_path(path) in copied_paths}


def _iter_first_party_paths(tree: GitTree, directory: str = "") -> Iterator[str]:
    return (path for path in tree.iter_file_paths(directory) if not THIRD_PARTY_PATH_PATTERN.search(path))


def _get_source_path(path: str) -> str:
    """Return the `.py` file of a `.pyc` file, and any other path unchanged."""
    return BYTECODE_PATH_PATTERN.sub(r"\g<module>.py", path)


def _infer_copy_location(image_path: PurePath, repository_paths: list[PurePath]) -> _CopyLocation:
    """Align `image_path` with the one of `repository_paths` with which it has the longest common suffix."""
    locations = [_strip_common_suffix(image_path, repository_path) for repository_path in repository_paths]
    return min(locations, key=lambda location: len(location.image_directory.parts))


def _strip_common_suffix(image_path: PurePath, repository_path: PurePath) -> _CopyLocation:
    while image_path.name and image_path.name == repository_path.name:
        image_path = image_path.parent
        repository_path = repository_path.parent
    return _CopyLocation(image_path, repository_path)


def _is_in_repository_history(path: Path, mirror: RepositoryMirror) -> bool:
    """Return whether `path` is a regular file of a distinctive size whose content is a blob of `mirror`."""
    file_status = path.lstat()
    if not stat.S_ISREG(file_status.st_mode) or not MIN_MATCH_BYTES <= file_status.st_size <= MAX_MATCH_BYTES:
        return False
    blob_id = mirror.compute_blob_id(path.read_bytes())
    return mirror.object_reader.find_object(blob_id) is not None
