"""Conversion between blobs and working tree files, as the `eol`, `ident` and `working-tree-encoding` attributes say.

git does the conversion, in a temporary repository with no configuration, so no filter program runs. The rules are
always those of the base commit: a diff cannot change how its own files are converted.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from harness.git.changes import FileChanges, write_files
from harness.git.commands import GitCommandError, format_core_config, run_git
from harness.git.trees import REGULAR_FILE_MODE, SYMLINK_MODE, GitFile, GitTree, join_tree_path, list_parent_directories
from harness.utils.cache import create_scratch_directory

ATTRIBUTES_FILE_NAME = ".gitattributes"
CONVERSION_ATTRIBUTES = ("text", "crlf", "eol", "ident", "working-tree-encoding")
RESET_RULE = f"* {' '.join(f'!{name}' for name in CONVERSION_ATTRIBUTES)}\n".encode()
"""Starts a submodule's rules, because those of its superproject do not apply to it."""
CHECKOUT_RULE_PATTERN = re.compile(rb"\s(eol=crlf|ident|working-tree-encoding)\b")
NORMALIZATION_RULE_PATTERN = re.compile(rb"\s(text|crlf|eol)\b")
MAX_BATCH_FILES = 500
"""git matches each file of a batch against the rule of every other."""


def convert_to_working_tree(tree: GitTree, files: FileChanges) -> FileChanges:
    """Return `files`, which have the content of blobs, as a checkout under the attributes of `tree` writes them."""
    rules = _read_rules(tree, _select_regular_files(files), CHECKOUT_RULE_PATTERN)
    converted_files = dict(files)
    for batch in batched(rules.items(), MAX_BATCH_FILES, strict=False):
        with _create_converter(tree, dict(batch)) as converter:
            converted_files |= converter.check_out_files(files)
    return converted_files


def convert_to_blobs(tree: GitTree, files: FileChanges) -> FileChanges:
    """Return the working tree's `files` as `git add` stores them in a checkout of `tree`.

    A file that equals its checkout gets the blob of `tree`, even if git would normalize that blob. A file that is
    invalid in its `working-tree-encoding` is returned unconverted.
    """
    regular_files = _select_regular_files(files)
    files_with_cr = [path for path, file in regular_files.items() if b"\r" in file.data]
    rules = _read_rules(tree, regular_files, CHECKOUT_RULE_PATTERN)
    rules |= _read_rules(tree, files_with_cr, NORMALIZATION_RULE_PATTERN)

    base_files = {path: tree.read_file(path) for path in rules}
    converted_files = dict(files)
    for path, checked_out_file in convert_to_working_tree(tree, base_files).items():
        base_file = base_files[path]
        if base_file and checked_out_file and checked_out_file.data == regular_files[path].data:
            converted_files[path] = regular_files[path]._replace(data=base_file.data)
            del rules[path]

    for batch in batched(rules.items(), MAX_BATCH_FILES, strict=False):
        converted_files |= _add_files(tree, dict(batch), files)
    return converted_files


def list_converted_paths(tree: GitTree, paths: Collection[str]) -> list[str]:
    """Return those of `paths` whose content a checkout under the attributes of `tree` may convert."""
    return list(_read_rules(tree, paths, CHECKOUT_RULE_PATTERN))


def _select_regular_files(files: FileChanges) -> dict[str, GitFile]:
    return {path: file for path, file in files.items() if file and file.mode != SYMLINK_MODE}


def _add_files(tree: GitTree, rules: Mapping[str, bytes], files: FileChanges) -> FileChanges:
    """Convert the paths in `rules` to blobs. One file that git rejects fails its batch, so bisect to omit it."""
    with _create_converter(tree, rules) as converter:
        converted_files = converter.add_files(files)
    if converted_files is not None or len(rules) == 1:
        return converted_files or {}

    first_half, second_half = batched(rules.items(), (len(rules) + 1) // 2, strict=False)
    return _add_files(tree, dict(first_half), files) | _add_files(tree, dict(second_half), files)


def _read_rules(tree: GitTree, paths: Collection[str], pattern: re.Pattern[bytes]) -> dict[str, bytes]:
    """Return the conversion attributes, in the syntax of .gitattributes, of the paths where they match `pattern`."""
    directories = {"", *(parent for path in paths for parent in list_parent_directories(path))} if paths else set()
    submodule_paths = {submodule.path for submodule in tree.submodules}
    attribute_files = {}
    for directory in directories:
        path = join_tree_path(directory, ATTRIBUTES_FILE_NAME)
        file = tree.read_file(path)
        content = file.data if file and file.mode != SYMLINK_MODE else b""
        if directory in submodule_paths:
            content = RESET_RULE + content
        if content:
            attribute_files[path] = GitFile(REGULAR_FILE_MODE, content)
    if not any(pattern.search(file.data) for file in attribute_files.values()):
        return {}

    with _create_temporary_repository(tree) as repository:
        write_files(repository.work_tree, attribute_files.items())
        path_list = os.fsencode("".join(f"{path}\0" for path in paths))
        output = repository.run_git("check-attr", "-z", "--stdin", *CONVERSION_ATTRIBUTES, stdin=path_list)

    rules = dict.fromkeys(paths, b"")
    for encoded_path, name, value in batched(output.split(b"\0")[:-1], 3, strict=True):
        if value != b"unspecified":
            setting = {b"set": name, b"unset": b"-" + name}.get(value, name + b"=" + value)
            rules[os.fsdecode(encoded_path)] += b" " + setting
    return {path: rule for path, rule in rules.items() if pattern.search(rule)}


@dataclass(frozen=True)
class _TemporaryRepository:
    work_tree: Path

    def run_git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        env = {"GIT_WORK_TREE": str(self.work_tree)}
        return run_git(self.work_tree / ".git", *arguments, stdin=stdin, env=env, cwd=self.work_tree)


@contextmanager
def _create_temporary_repository(tree: GitTree) -> Iterator[_TemporaryRepository]:
    """Yield an empty repository that can read the objects of `tree`."""
    with create_scratch_directory() as work_tree:
        git_directory = work_tree / ".git"
        (git_directory / "refs").mkdir(parents=True)
        (git_directory / "objects/info").mkdir(parents=True)
        (git_directory / "objects/info/alternates").write_bytes(bytes(tree.git_directory / "objects"))
        (git_directory / "HEAD").write_text("ref: refs/heads/main\n")
        (git_directory / "config").write_text(format_core_config(tree.id))
        yield _TemporaryRepository(work_tree)


@dataclass(frozen=True)
class _Converter:
    """Converts the files at `paths_by_name`. Each has a number as its name, so that no path needs quoting."""

    tree: GitTree
    repository: _TemporaryRepository
    paths_by_name: Mapping[str, str]

    def check_out_files(self, files: FileChanges) -> FileChanges:
        names = self._write_files(files)
        blob_ids = self.repository.run_git("hash-object", "-w", "--no-filters", "--", *names).decode().split()
        self._write_index(dict(zip(names, blob_ids, strict=True)))
        self.repository.run_git("checkout-index", "--all", "--force")
        return self._replace_data(files, [(self.repository.work_tree / name).read_bytes() for name in names])

    def add_files(self, files: FileChanges) -> FileChanges | None:
        """Return the converted files, or None if git rejects one."""
        names = self._write_files(files)
        # `text=auto` does not normalize a file whose blob in the index has CRLF.
        entries = {name: self.tree.find_entry(path) for name, path in self.paths_by_name.items()}
        self._write_index(
            {
                name: entry.id
                for name, entry in entries.items()
                if entry and self.tree.has_file(self.paths_by_name[name])
            }
        )
        try:
            self.repository.run_git("update-index", "--add", "--", *names)
        except GitCommandError:
            return None

        output = self.repository.run_git("cat-file", "--batch", stdin="".join(f":{name}\n" for name in names).encode())
        contents = []
        offset = 0
        for _ in names:
            start = output.index(b"\n", offset) + 1
            size = int(output[offset:start].split()[-1])  # the header is "ID TYPE SIZE"
            contents.append(output[start : start + size])
            offset = start + size + 1
        return self._replace_data(files, contents)

    def _write_files(self, files: FileChanges) -> list[str]:
        write_files(self.repository.work_tree, ((name, files[path]) for name, path in self.paths_by_name.items()))
        return list(self.paths_by_name)

    def _write_index(self, blob_ids_by_name: Mapping[str, str]) -> None:
        lines = [f"{REGULAR_FILE_MODE:o} {blob_id}\t{name}\n" for name, blob_id in blob_ids_by_name.items()]
        self.repository.run_git("update-index", "--index-info", stdin="".join(lines).encode())

    def _replace_data(self, files: FileChanges, contents: list[bytes]) -> FileChanges:
        converted_files: FileChanges = {}
        for path, data in zip(self.paths_by_name.values(), contents, strict=True):
            file = files[path]
            assert file
            converted_files[path] = file._replace(data=data)
        return converted_files


@contextmanager
def _create_converter(tree: GitTree, rules: Mapping[str, bytes]) -> Iterator[_Converter]:
    with _create_temporary_repository(tree) as repository:
        lines = [b"%d%s\n" % (index, rule) for index, rule in enumerate(rules.values())]
        (repository.work_tree / ATTRIBUTES_FILE_NAME).write_bytes(b"".join(lines))
        yield _Converter(tree, repository, {str(index): path for index, path in enumerate(rules)})
