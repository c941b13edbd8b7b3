"""The contents of git objects, which a search of a repository's files would not see."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness.git.commands import GitCommandError, GitObjectReader, run_git


def list_reachable_objects(git_directory: Path, root_ids: Iterable[str]) -> dict[str, str]:
    """Return the id of each object reachable from `root_ids`, with one of its paths. A commit's path is empty."""
    stdin = "".join(f"{object_id}\n" for object_id in root_ids).encode()
    output = run_git(git_directory, "rev-list", "--objects", "--stdin", stdin=stdin)
    path_by_id = {}
    for line in filter(None, os.fsdecode(output).split("\n")):
        object_id, _, path = line.partition(" ")
        path_by_id[object_id] = path
    return path_by_id


def iter_pack_objects(pack_path: Path, seen_ids: set[str]) -> Iterator[tuple[str, bytes]]:
    """Yield a description and the contents of each object of the pack that is not in `seen_ids`, and add it there.

    Creates a git directory beside `pack_path`. Raise `ValueError` if the pack cannot be indexed.
    """
    git_directory = _index_pack(pack_path)
    output = run_git(
        git_directory, "cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname) %(objecttype)"
    )
    type_by_id = dict(line.split() for line in output.decode().splitlines())

    path_by_id = {}
    commit_ids = [object_id for object_id, object_type in type_by_id.items() if object_type == "commit"]
    # A pack may lack objects that its commits refer to.
    with suppress(GitCommandError):
        path_by_id = list_reachable_objects(git_directory, commit_ids)

    object_reader = GitObjectReader(git_directory)
    for object_id, object_type in type_by_id.items():
        if object_id not in seen_ids:
            seen_ids.add(object_id)
            description = f"{path_by_id.get(object_id, '')} ({object_type} {object_id[:12]})".lstrip()
            yield description, object_reader.read_object(object_id)


def _index_pack(pack_path: Path) -> Path:
    """Create a repository that holds the pack. A pack does not state its object format, so both are tried."""
    for object_format in ("sha1", "sha256"):
        git_directory = pack_path.with_name(object_format)
        run_git(git_directory, "init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        linked_path = git_directory / "objects/pack/pack-found.pack"
        os.link(pack_path, linked_path)
        with suppress(GitCommandError):
            run_git(git_directory, "index-pack", linked_path)
            return git_directory
    raise ValueError("it is a damaged git pack, or one that needs objects from elsewhere")
