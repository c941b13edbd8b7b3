"""Snapshots. A snapshot is the tree at a commit, with its past history and nothing later, as a stack of layers.

Index the first-parent chain from 0. A commit's layer is stacked on the layer of the commit whose index is its own with
the last non-zero octal digit cleared. So stacks are short, adjacent commits share all layers but the top one, and every
layer of a snapshot is built from one of its ancestors.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness.git.attributes import ATTRIBUTES_FILE_NAME, convert_to_working_tree, list_converted_paths
from harness.git.changes import write_files
from harness.git.mirror import RepositoryMirror
from harness.git.trees import GitTree
from harness.sandbox.overlay_layers import compute_whiteout_paths, write_whiteouts
from harness.utils.cache import get_or_build_entry
from harness.utils.cache_fingerprints import read_build_id
from harness.utils.hashing import hash_values
from harness.workspace.git_directories import GitDirectoryWriter, list_submodule_git_files

SNAPSHOT_FORMAT_VERSION = 2
FULL_COPY_MARKER_FILE = "whole"
"""Marks a cache entry that is a complete tree, and so replaces the layers below it."""
LAYER_DIRECTORY_NAME = "files"


def get_or_build_snapshot(mirror: RepositoryMirror, commit: str) -> list[Path]:
    """Return the layers of the snapshot at `commit`, lowest first, building those that are not cached."""
    chain = mirror.list_first_parent_commits(commit)
    key = hash_values(SNAPSHOT_FORMAT_VERSION, mirror.source)  # two clones may share a commit but not their tags
    layers: list[Path] = []
    lower_commit = None
    for index in _list_layer_indices(len(chain) - 1):
        layer_commit = chain[index]
        lower_layer = layers[-1] if layers else None
        key = hash_values(key, layer_commit, mirror.get_tree(layer_commit).id)
        build_layer = partial(_build_layer, mirror, layer_commit, lower_commit, lower_layer)
        entry_path = get_or_build_entry("snapshots", key, build_layer)

        if (entry_path / FULL_COPY_MARKER_FILE).exists():
            layers.clear()
        layers.append(entry_path / LAYER_DIRECTORY_NAME)
        lower_commit = layer_commit
        key = hash_values(key, read_build_id(entry_path))  # the next layer's index has the mtimes of this build
    return layers


def iter_tags_at_commit(mirror: RepositoryMirror, commit: str) -> Iterator[tuple[str, str]]:
    """Yield the object id and ref name of each reachable tag that is no newer than `commit`.

    A snapshot needs its tags because builds often derive a version number from them.
    """
    commit_timestamp = mirror.get_commit_timestamp(commit)
    format_option = "--format=%(objectname) %(refname) %(creatordate:unix)"
    output = mirror.run_git("for-each-ref", "--merged", commit, format_option, "refs/tags")
    for line in os.fsdecode(output).splitlines():
        object_id, ref_name, tag_timestamp = line.split(" ")
        if tag_timestamp and int(tag_timestamp) <= commit_timestamp:
            yield object_id, ref_name


def _list_layer_indices(commit_index: int) -> list[int]:
    """Return the chain indices of a snapshot's layers, lowest first: 0o123 gives 0, 0o100, 0o120 and 0o123."""
    digit_count = len(f"{commit_index:o}")
    return sorted({commit_index - commit_index % 8**exponent for exponent in range(digit_count + 1)})


def _can_write_whiteouts(directory: Path) -> bool:
    try:
        write_whiteouts(directory, ["probe"])
    except OSError:
        return False
    (directory / "probe").unlink()
    return True


def _build_layer(
    mirror: RepositoryMirror, commit: str, lower_commit: str | None, lower_layer: Path | None, entry_path: Path
) -> None:
    """Write the difference from `lower_commit` to `commit`, or a full copy if the file system has no whiteouts."""
    layer = entry_path / LAYER_DIRECTORY_NAME
    layer.mkdir()
    if not _can_write_whiteouts(entry_path):
        lower_commit = None
        lower_layer = None
        (entry_path / FULL_COPY_MARKER_FILE).touch()

    tree = mirror.get_tree(commit)
    lower_tree = mirror.get_tree(lower_commit) if lower_commit else None
    changed_paths = set(tree.iter_differing_paths(lower_tree))
    if lower_tree:
        changed_paths |= _collect_rewritten_paths(lower_tree, tree, changed_paths)
    written_paths = {path for path in changed_paths if tree.has_file(path)}

    converted_files = {path: tree.read_file(path) for path in list_converted_paths(tree, written_paths)}
    converted_files = convert_to_working_tree(tree, converted_files)
    write_files(layer, ((path, converted_files.get(path) or tree.read_file(path)) for path in sorted(written_paths)))
    if lower_tree:
        _write_deletions(layer, lower_tree, tree, changed_paths - written_paths, written_paths)

    writer = GitDirectoryWriter(mirror, commit, layer, written_paths, lower_commit, lower_layer)
    writer.write_git_directories(iter_tags_at_commit(mirror, commit))


def _collect_rewritten_paths(lower_tree: GitTree, tree: GitTree, changed_paths: set[str]) -> set[str]:
    """Return the files to write even if their blobs are unchanged: they have other attributes, or another index."""
    directories = {os.path.dirname(path) for path in changed_paths if os.path.basename(path) == ATTRIBUTES_FILE_NAME}
    paths = {path for directory in directories for path in tree.iter_file_paths(directory)}
    rewritten_paths = {*list_converted_paths(lower_tree, paths), *list_converted_paths(tree, paths)}

    lower_submodules = {(submodule.path, submodule.name) for submodule in lower_tree.submodules}
    submodules = {(submodule.path, submodule.name) for submodule in tree.submodules}
    for directory, _ in lower_submodules ^ submodules:
        rewritten_paths.update(tree.iter_file_paths(directory))
    return rewritten_paths


def _write_deletions(
    layer: Path, lower_tree: GitTree, tree: GitTree, deleted_paths: set[str], written_paths: set[str]
) -> None:
    """Hide `deleted_paths`, and what is left of each submodule that only `lower_tree` has."""
    submodule_files = list_submodule_git_files(tree)
    removed_paths = deleted_paths | (list_submodule_git_files(lower_tree) - submodule_files)
    removed_paths |= {submodule.path for submodule in lower_tree.submodules if not tree.find_entry(submodule.path)}
    submodule_directories = {f"{submodule.path}/.git" for submodule in tree.submodules}
    occupied_paths = written_paths | submodule_files | (submodule_directories - removed_paths)
    write_whiteouts(layer, compute_whiteout_paths(lower_tree, removed_paths, occupied_paths))
