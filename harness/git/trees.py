"""The files of one commit. Directories are read on demand, so the cost does not depend on the repository's size."""

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from harness.git.commands import GitObjectReader

REGULAR_FILE_MODE = 0o100644
EXECUTABLE_FILE_MODE = 0o100755
SYMLINK_MODE = 0o120000
DIRECTORY_MODE = 0o040000
SUBMODULE_MODE = 0o160000
NON_FILE_MODES = (DIRECTORY_MODE, SUBMODULE_MODE)
UNSAFE_ENTRY_NAMES = (b".git", b".", b"..")


class GitFile(NamedTuple):
    """A regular file, an executable or a symlink."""

    mode: int
    data: bytes
    """The file's content, or the symlink's target."""


class TreeEntry(NamedTuple):
    """The mode and object id of one entry of a git tree."""

    mode: int
    id: str


class Submodule(NamedTuple):
    """A submodule that is both declared in a .gitmodules file and present in the tree."""

    name: str
    path: str
    url: str
    commit: str
    parent_path: str = ""
    """The path of the submodule that contains this one, if there is one."""
    is_available: bool = False
    """Whether its commit was fetched, so that the tree has its files."""


@dataclass(frozen=True)
class GitTree:
    """The git tree object `id`. Paths are relative to it and use `/`; the empty path is the tree itself."""

    git_directory: Path
    object_reader: GitObjectReader
    id: str
    submodules: tuple[Submodule, ...] = ()
    """In a result of `resolve_linked_content`, the submodules at every depth, each before those that it contains."""

    def list_directory(self, directory: str = "") -> dict[str, TreeEntry]:
        """Return the entries of `directory` by name, or none if it is not a directory. Do not mutate the result."""
        entry = self.find_entry(directory) if directory else TreeEntry(DIRECTORY_MODE, self.id)
        if entry is None or entry.mode != DIRECTORY_MODE:
            return {}
        return _read_tree_entries(self.object_reader, entry.id)

    def find_entry(self, path: str) -> TreeEntry | None:
        """Return the file, directory or submodule at `path`, or None. The empty path has no entry."""
        directory, _, name = path.rpartition("/")
        return self.list_directory(directory).get(name)

    def has_file(self, path: str) -> bool:
        """Return whether `path` is a file or a symlink."""
        entry = self.find_entry(path)
        return entry is not None and entry.mode not in NON_FILE_MODES

    def read_file(self, path: str) -> GitFile | None:
        """Return the file or symlink at `path`, or None."""
        entry = self.find_entry(path)
        if entry is None or entry.mode in NON_FILE_MODES:
            return None
        mode = SYMLINK_MODE if entry.mode == SYMLINK_MODE else normalize_file_mode(entry.mode)
        return GitFile(mode, self.object_reader.read_object(entry.id))

    def read_bytes(self, path: str) -> bytes | None:
        """Return the data of the file or symlink at `path`, or None."""
        file = self.read_file(path)
        return file.data if file else None

    def read_text(self, path: str) -> str:
        """Return the file's data as UTF-8 with invalid bytes replaced, or an empty string if there is no file."""
        data = self.read_bytes(path) or b""
        return data.decode(errors="replace")

    def iter_file_paths(self, directory: str = "") -> Iterator[str]:
        """Yield the path of every file and symlink under `directory`, recursively."""
        for name, entry in self.list_directory(directory).items():
            path = join_tree_path(directory, name)
            if entry.mode == DIRECTORY_MODE:
                yield from self.iter_file_paths(path)
            elif entry.mode != SUBMODULE_MODE:
                yield path

    def iter_differing_paths(self, other: GitTree | None, directory: str = "") -> Iterator[str]:
        """Yield the files under `directory` that differ from `other`'s, or that only one tree has. None is empty."""
        entries = self.list_directory(directory)
        other_entries = other.list_directory(directory) if other else {}
        for name in sorted(entries.keys() | other_entries.keys()):
            entry = entries.get(name)
            other_entry = other_entries.get(name)
            if entry == other_entry:
                continue

            path = join_tree_path(directory, name)
            modes = {version.mode for version in (entry, other_entry) if version}
            if modes.difference(NON_FILE_MODES):
                yield path
            if DIRECTORY_MODE in modes:
                yield from self.iter_differing_paths(other, path)


@lru_cache(maxsize=2048)
def _read_tree_entries(object_reader: GitObjectReader, tree_id: str) -> dict[str, TreeEntry]:
    """Parse a tree object, omitting entries whose names could escape a checkout or write to its `.git`."""
    id_byte_count = len(tree_id) // 2
    entry_pattern = rb"(?s)(\d+) ([^\0]+)\0(.{%d})" % id_byte_count
    return {
        os.fsdecode(name): TreeEntry(int(mode, 8), binary_id.hex())
        for mode, name, binary_id in re.findall(entry_pattern, object_reader.read_object(tree_id))
        if name.lower() not in UNSAFE_ENTRY_NAMES and b"/" not in name
    }


def normalize_file_mode(mode: int) -> int:
    """Return the mode that git records for a regular file with the permissions `mode`."""
    return EXECUTABLE_FILE_MODE if mode & stat.S_IXUSR else REGULAR_FILE_MODE


def join_tree_path(directory: str, name: str) -> str:
    """Return the path of `name` in `directory`, which is empty for the root."""
    return f"{directory}/{name}" if directory else name


def list_parent_directories(path: str) -> list[str]:
    """Return the ancestors of a relative path, outermost first: `a/b/c` gives `a` and `a/b`."""
    return [path[: slash.start()] for slash in re.finditer("/", path)]
