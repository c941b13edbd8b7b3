"""Export of exactly the git objects that a set of commits needs."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, filterfalse
from pathlib import Path
from typing import NamedTuple

from harness.git.commands import run_git
from harness.git.mirror import RepositoryMirror
from harness.git.trees import GitTree
from harness.utils.cache import create_scratch_directory, get_or_build_entry
from harness.utils.hashing import hash_bytes, hash_values
from harness.workspace.snapshots import iter_tags_at_commit

MAIN_BRANCH_REF = "refs/heads/main"
SHA1_HEX_LENGTH = 40
PACK_DIRECTORY = "objects/pack"
LISTING_FILE_NAME = "objects"


class _SubmoduleCommit(NamedTuple):
    id: str


class _LfsObject(NamedTuple):
    contents: bytes


@dataclass(frozen=True)
class ExportedHistory:
    """A pack or a bundle in the staged export."""

    path: Path
    git_directory: Path
    """The mirror that it was made from."""
    object_ids: list[str]
    """Its objects that no earlier history of the export has."""
    listing: bytes
    """The lines of `git rev-list --objects` that name those objects."""
    refs: bytes
    """The output of `git show-ref`, which is all that a bundle holds besides objects."""

    def iter_object_paths(self) -> Iterator[tuple[str, str]]:
        """Yield the id and a path of each object, newest first. A commit's path is empty."""
        for line in os.fsdecode(self.listing).split("\n"):
            object_id, _, path = line.partition(" ")
            yield object_id, path

    def sort_by_path(self, object_ids: Collection[str]) -> list[str]:
        """Return `object_ids` in an order in which the consecutive versions of each file are adjacent."""
        ids_by_path = defaultdict(list)
        unlisted_ids = set(object_ids)
        for object_id, path in self.iter_object_paths():
            if object_id in unlisted_ids:
                unlisted_ids.remove(object_id)
                ids_by_path[path].append(object_id)
        return [*chain.from_iterable(ids_by_path[path] for path in sorted(ids_by_path)), *unlisted_ids]


class ExportedHistories:
    """Writes the git histories of one export. `items` has all their objects, as the index of each pack lists them."""

    def __init__(self) -> None:
        self.items: list[ExportedHistory] = []
        self.object_ids: set[str] = set()

    def write_repository(self, mirror: RepositoryMirror, commits: Sequence[str], directory: Path) -> None:
        """Create a bare repository with `commits`, their ancestors and their tags. The last commit is the main branch.

        The pack is cached, since an export is often repeated after a refusal.
        """
        _create_bare_repository(directory, commits[-1])
        target_by_ref = _list_refs(mirror, commits)
        for commit in dict.fromkeys(commits):
            for linked_object in _iter_linked_objects(mirror.get_raw_tree(commit), mirror.get_tree(commit)):
                if isinstance(linked_object, _SubmoduleCommit):
                    target_by_ref[f"refs/heads/submodule-{linked_object.id}"] = linked_object.id
                else:
                    _write_lfs_object(directory, linked_object.contents)

        def build_entry(entry_path: Path) -> None:
            listing = _write_pack(mirror, target_by_ref.values(), entry_path)
            (entry_path / LISTING_FILE_NAME).write_bytes(listing)

        entry_path = get_or_build_entry("packs", hash_values(sorted(target_by_ref.values())), build_entry)
        for pack_file in entry_path.glob("pack-*"):
            shutil.copy(pack_file, directory / PACK_DIRECTORY)
        _create_refs(directory, target_by_ref)
        [pack_path] = (directory / PACK_DIRECTORY).glob("*.pack")
        self._add_history(pack_path, mirror, directory, (entry_path / LISTING_FILE_NAME).read_bytes())

    def write_bundle(self, mirror: RepositoryMirror, commit: str, path: Path) -> None:
        """Write a bundle with `commit` as its main branch, and its ancestors and tags, but no submodule."""
        target_by_ref = _list_refs(mirror, [commit])
        with create_scratch_directory() as scratch_directory:
            directory = scratch_directory / "git"
            _create_bare_repository(directory, commit)
            listing = _write_pack(mirror, target_by_ref.values(), directory / PACK_DIRECTORY)
            _create_refs(directory, target_by_ref)
            run_git(directory, "bundle", "create", "--quiet", path, "--all")
            self._add_history(path, mirror, directory, listing)

    def _add_history(self, path: Path, mirror: RepositoryMirror, directory: Path, listing: bytes) -> None:
        """Record that the file `path` has no other objects than those of the repository in `directory`."""
        output = run_git(directory, "cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)")
        new_ids = list(filterfalse(self.object_ids.__contains__, output.decode().split()))
        if self.items:
            lines = listing.split(b"\n")
            listing = b"\n".join(line for line in lines if line.partition(b" ")[0].decode() not in self.object_ids)
        self.object_ids.update(new_ids)
        self.items.append(ExportedHistory(path, mirror.directory, new_ids, listing, run_git(directory, "show-ref")))


def _create_bare_repository(directory: Path, main_commit: str) -> None:
    object_format = "sha1" if len(main_commit) == SHA1_HEX_LENGTH else "sha256"
    directory.mkdir(parents=True)
    options = ["--quiet", "--bare", "--template=", "--initial-branch=main", f"--object-format={object_format}"]
    run_git(directory, "init", *options)


def _list_refs(mirror: RepositoryMirror, commits: Sequence[str]) -> dict[str, str]:
    """Return the target of each branch and tag that `commits` need, by ref name."""
    main_commit = commits[-1]
    distinct_commits = list(dict.fromkeys(commits))
    tips = mirror.run_git("merge-base", "--independent", *distinct_commits).decode().split()
    target_by_ref = {f"refs/heads/base-{tip}": tip for tip in tips if tip != main_commit}
    target_by_ref[MAIN_BRANCH_REF] = main_commit

    # Listing tags walks the entire history, and a descendant that is no older has all the tags of a commit.
    oldest_tip_timestamp = min(map(mirror.get_commit_timestamp, tips))
    for commit in distinct_commits:
        if commit in tips or mirror.get_commit_timestamp(commit) > oldest_tip_timestamp:
            target_by_ref |= {ref: target for target, ref in iter_tags_at_commit(mirror, commit)}
    return target_by_ref


def _write_pack(mirror: RepositoryMirror, targets: Iterable[str], directory: Path) -> bytes:
    """Write a pack of the objects that `targets` reach, and its index, into `directory`. Return their listing."""
    revisions = "".join(f"{target}\n" for target in targets)
    listing = mirror.run_git("rev-list", "--objects", "--stdin", stdin=revisions.encode())
    mirror.run_git("pack-objects", "--quiet", "--delta-base-offset", directory / "pack", stdin=listing)
    return listing


def _create_refs(directory: Path, target_by_ref: Mapping[str, str]) -> None:
    ref_updates = "".join(f"create {ref} {target}\n" for ref, target in target_by_ref.items())
    run_git(directory, "update-ref", "--stdin", stdin=os.fsencode(ref_updates))


def _write_lfs_object(git_directory: Path, contents: bytes) -> None:
    checksum = hash_bytes(contents)
    path = git_directory / "lfs/objects" / checksum[:2] / checksum[2:4] / checksum
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)


def _iter_linked_objects(
    raw_tree: GitTree, resolved_tree: GitTree, prefix: str = ""
) -> Iterator[_SubmoduleCommit | _LfsObject]:
    """Yield the submodule commits and Git LFS objects of `raw_tree`, which lies at `prefix` in `resolved_tree`."""
    if not prefix and raw_tree.id == resolved_tree.id:
        return
    output = run_git(raw_tree.git_directory, "ls-tree", "-r", "-z", raw_tree.id)
    for line in output.split(b"\0")[:-1]:
        _, object_type, object_id, path = map(os.fsdecode, re.split(rb"[ \t]", line, maxsplit=3))
        if object_type == "commit":
            if submodule_tree := raw_tree.object_reader.find_object(f"{object_id}^{{tree}}"):
                tree_id, _ = submodule_tree
                yield _SubmoduleCommit(object_id)
                yield from _iter_linked_objects(replace(raw_tree, id=tree_id), resolved_tree, f"{prefix}{path}/")
            continue
        resolved_entry = resolved_tree.find_entry(prefix + path)
        if resolved_entry and resolved_entry.id != object_id:
            yield _LfsObject(resolved_tree.object_reader.read_object(resolved_entry.id))
