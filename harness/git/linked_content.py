"""Submodules and Git LFS files. Both are converted to ordinary files of the tree."""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import urljoin

from harness.git.commands import GitCommandError, run_git, run_git_as_user
from harness.git.trees import DIRECTORY_MODE, SUBMODULE_MODE, GitTree, Submodule, join_tree_path
from harness.protocol.repository import is_git_url
from harness.utils.cache import create_scratch_directory
from harness.utils.filesystem import acquire_file_lock
from harness.utils.hashing import hash_bytes, hash_values

logger = logging.getLogger(__name__)

FETCH_LOCK_FILE_NAME = "bakeoff.lock"
"""The file in a mirror whose lock serializes fetches into it."""
LFS_POINTER_PATTERN = "^oid sha256:[0-9a-f]{64}$"
REMOVE_ENTRY_MODE = 0
"""The mode with which `git update-index --index-info` removes a path."""

_tree_ids_without_lfs_rules: set[str] = set()


def resolve_linked_content(tree: GitTree, source: str) -> GitTree:
    """Return `tree` with the content of its submodules and LFS files, fetched from the repository `source`.

    The new objects are written to the tree's git directory. `list_missing_linked_content` lists what was unavailable.
    """
    index_entries = list(_iter_lfs_index_entries(tree, source))
    submodules = []
    for submodule in _iter_submodules(tree):
        submodule_tree = _resolve_submodule(tree, source, submodule)
        submodules.append(submodule._replace(is_available=submodule_tree is not None))
        if submodule_tree:
            index_entries += _iter_submodule_index_entries(submodule, submodule_tree)
            submodules += [_nest_submodule(submodule, child) for child in submodule_tree.submodules]

    tree = replace(tree, submodules=tuple(submodules))
    if not index_entries:
        return tree

    with create_scratch_directory() as directory:
        env = {"GIT_INDEX_FILE": str(directory / "index")}
        index_info = b"".join(index_entries)
        run_git(tree.git_directory, "read-tree", tree.id, env=env)
        run_git(tree.git_directory, "update-index", "--replace", "-z", "--index-info", stdin=index_info, env=env)
        tree_id = run_git(tree.git_directory, "write-tree", env=env).decode().strip()
    return replace(tree, id=tree_id)


def list_missing_linked_content(resolved_tree: GitTree) -> list[str]:
    """Return the paths of the submodules and LFS pointers that remain in a result of `resolve_linked_content`."""
    submodule_paths = [submodule.path for submodule in resolved_tree.submodules if not submodule.is_available]
    return submodule_paths + _list_lfs_pointer_paths(resolved_tree)


def _format_index_entry(mode: int, object_id: str, path: str) -> bytes:
    return os.fsencode(f"{mode:o} {object_id}\t{path}\0")


def _find_local_git_directory(source: str) -> Path | None:
    """Return the git directory of `source`, or None if `source` is a URL or a bundle."""
    if is_git_url(source) or not Path(source).is_dir():
        return None
    output = run_git_as_user("rev-parse", "--git-common-dir", cwd=Path(source))
    return Path(source, os.fsdecode(output.strip()))


def _iter_submodules(tree: GitTree) -> Iterator[Submodule]:
    """Yield the submodules that are both declared in .gitmodules and present in `tree`."""
    if not tree.has_file(".gitmodules"):
        return

    output = run_git(
        tree.git_directory, "config", "-z", "--list", "--blob", f"{tree.id}:.gitmodules", allowed_exit_codes=(0, 1, 128)
    )
    settings = {}
    for setting in os.fsdecode(output).split("\0"):
        key, _, value = setting.partition("\n")
        settings[key] = value

    for key, path in settings.items():
        if match := re.fullmatch(r"submodule\.(.+)\.path", key):
            name = match[1]
            entry = tree.find_entry(path)
            if entry and entry.mode == SUBMODULE_MODE:
                yield Submodule(name, path, settings.get(f"submodule.{name}.url", ""), entry.id)


def _list_submodule_sources(source: str, submodule: Submodule) -> list[str]:
    """Return the repositories that may have the submodule's commits. Only a remote `source` gives a remote one."""
    url = submodule.url
    if is_git_url(source):
        is_relative_url = url.startswith(".")
        return [urljoin(source.rstrip("/") + "/", url) if is_relative_url else url]

    git_directory = _find_local_git_directory(source) or Path(source)
    candidates = []
    for path in (Path(source, submodule.path, ".git"), git_directory / "modules" / submodule.name):
        if path.exists():
            candidates.append(str(path.parent if path.name == ".git" else path))
    if url and not is_git_url(url):
        candidates.append(str(Path(source, url)))
    return candidates


@cache
def _fetch_submodule(mirror_directory: Path, source: str, submodule: Submodule) -> str:
    """Fetch the submodule into the mirror, and return the repository that it came from, or `source` on failure."""
    for submodule_source in _list_submodule_sources(source, submodule):
        namespace = f"refs/bakeoff/modules/{hash_values(submodule_source)[:16]}"
        refspecs = (
            f"+HEAD:{namespace}/head",
            f"+refs/heads/*:{namespace}/heads/*",
            f"+refs/remotes/*:{namespace}/remotes/*",
        )
        options = ("-q", "--no-tags", "--no-write-fetch-head")
        try:
            with acquire_file_lock(mirror_directory / FETCH_LOCK_FILE_NAME):
                run_git_as_user(f"--git-dir={mirror_directory}", "fetch", *options, "--", submodule_source, *refspecs)
        except GitCommandError as error:
            logger.debug("Cannot fetch the submodule %s: %s", submodule.path, error.stderr)
        else:
            return submodule_source
    return source


def _resolve_submodule(tree: GitTree, source: str, submodule: Submodule) -> GitTree | None:
    """Return the resolved tree of the submodule's commit, or None if that commit is unavailable."""
    # One fetch serves every commit of the submodule, so the commit must not be part of the memoization key.
    submodule_source = _fetch_submodule(tree.git_directory, source, submodule._replace(commit=""))
    tree_object = tree.object_reader.find_object(f"{submodule.commit}^{{tree}}")
    if tree_object is None:
        return None
    tree_id, _ = tree_object
    return resolve_linked_content(replace(tree, id=tree_id), submodule_source)


def _nest_submodule(parent: Submodule, child: Submodule) -> Submodule:
    """Return `child`, whose paths are relative to `parent`, with paths that are relative to the parent's own tree."""
    parent_path = f"{parent.path}/{child.parent_path}".rstrip("/")
    return child._replace(path=f"{parent.path}/{child.path}", parent_path=parent_path)


def _iter_submodule_index_entries(submodule: Submodule, submodule_tree: GitTree) -> Iterator[bytes]:
    """Yield the index entries that replace the submodule with its files."""
    yield _format_index_entry(REMOVE_ENTRY_MODE, submodule.commit, submodule.path)
    for path in submodule_tree.iter_file_paths():
        entry = submodule_tree.find_entry(path)
        if entry:
            yield _format_index_entry(entry.mode, entry.id, join_tree_path(submodule.path, path))


def _has_lfs_rule(tree: GitTree) -> bool:
    """Return whether any .gitattributes file, at any depth, has an LFS rule. Each distinct directory is read once."""
    pending_trees = [tree]
    visited_ids = []
    while pending_trees:
        directory = pending_trees.pop()
        if directory.id in _tree_ids_without_lfs_rules:
            continue
        if "filter=lfs" in directory.read_text(".gitattributes"):
            return True
        visited_ids.append(directory.id)
        entries = directory.list_directory().values()
        pending_trees += [replace(tree, id=entry.id) for entry in entries if entry.mode == DIRECTORY_MODE]

    _tree_ids_without_lfs_rules.update(visited_ids)
    return False


def _list_lfs_pointer_paths(tree: GitTree) -> list[str]:
    if not _has_lfs_rule(tree):
        return []

    output = run_git(tree.git_directory, "grep", "-lzIE", LFS_POINTER_PATTERN, tree.id, allowed_exit_codes=(0, 1))
    paths = [os.fsdecode(name).removeprefix(f"{tree.id}:") for name in output.split(b"\0") if name]
    return [path for path in paths if tree.read_text(path).startswith("version https://git-lfs")]


@cache
def _store_lfs_object(mirror_directory: Path, source: str, pointer: str) -> str | None:
    """Store the content that `pointer` refers to as a git blob, and return its id, or None if it is unavailable."""
    checksum = re.findall("sha256:([0-9a-f]{64})", pointer)[0]
    content = _fetch_lfs_content(mirror_directory, source, pointer, checksum)
    if content is None or hash_bytes(content) != checksum:
        return None
    return run_git(mirror_directory, "hash-object", "-w", "--stdin", stdin=content).decode().strip()


def _fetch_lfs_content(mirror_directory: Path, source: str, pointer: str, checksum: str) -> bytes | None:
    """Read the content from the local LFS store, or else download it from the source's remote."""
    local_git_directory = _find_local_git_directory(source)
    store_directory = (local_git_directory or mirror_directory) / "lfs/objects"
    object_path = store_directory / checksum[:2] / checksum[2:4] / checksum
    if object_path.exists():
        return object_path.read_bytes()

    try:
        remote_url = source
        if local_git_directory:
            remote_url = run_git_as_user("config", "remote.origin.url", cwd=local_git_directory).decode().strip()
        options = (f"--git-dir={mirror_directory}", "-c", f"remote.origin.url={remote_url}")
        return run_git_as_user(*options, "lfs", "smudge", stdin=pointer.encode(), cwd=mirror_directory)
    except GitCommandError as error:
        logger.debug("Cannot fetch the LFS object %s: %s", checksum, error.stderr)
        return None


def _iter_lfs_index_entries(tree: GitTree, source: str) -> Iterator[bytes]:
    """Yield the index entries that replace each LFS pointer with its content, if that is available."""
    for path in _list_lfs_pointer_paths(tree):
        blob_id = _store_lfs_object(tree.git_directory, source, tree.read_text(path))
        entry = tree.find_entry(path)
        if blob_id and entry:
            yield _format_index_entry(entry.mode, blob_id, path)
