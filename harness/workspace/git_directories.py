"""The git directories in a snapshot's layer: the repository's, and one for each submodule, as in a recursive clone."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.git.changes import create_directories
from harness.git.commands import format_core_config, run_git
from harness.git.mirror import RepositoryMirror
from harness.git.trees import GitTree, Submodule, join_tree_path, list_parent_directories
from harness.utils.hashing import hash_values
from harness.utils.text import strip_url_credentials

SNAPSHOT_BRANCH_REF = "refs/heads/main"
SNAPSHOT_GIT_CONFIG = """[core]
\tcheckStat = minimal
\ttrustctime = false
[user]
\tname = agent
\temail = agent@localhost
[gc]
\tauto = 0
"""
"""The index is current in every fork because git compares only size and mtime: inode, owner and ctime all differ."""
SUBMODULE_PACK_PATH = "objects/pack/pack-submodule"
"""A constant, so that a layer's pack hides that of a lower layer, which may have a later commit of the submodule."""
SUBMODULE_GIT_FILES = (
    "HEAD",
    "config",
    "index",
    "shallow",
    f"{SUBMODULE_PACK_PATH}.pack",
    f"{SUBMODULE_PACK_PATH}.idx",
)
SAFE_SUBMODULE_NAME_PATTERN = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


def list_submodule_git_files(tree: GitTree) -> set[str]:
    """Return the paths of the files that `GitDirectoryWriter` writes for the submodules of `tree`."""
    paths = set()
    for submodule in tree.submodules:
        if submodule.is_available:
            git_directory = _get_git_directory_path(tree, submodule)
            paths.add(f"{submodule.path}/.git")
            paths.update(f"{git_directory}/{name}" for name in SUBMODULE_GIT_FILES)
    return paths


def build_index_refresh_script(tree: GitTree) -> str:
    """Return a shell script for a real copy of the snapshot of `tree`, which restores git's full comparison.

    With size and mtime alone, git misses `mv a b` if they are equal. The script must run in the fork, since the index
    records the owner that git sees there.
    """
    paths = [".", *(f"./{submodule.path}" for submodule in tree.submodules if submodule.is_available)]
    return f"""command -v git || exit 0
for path in {shlex.join(paths)}; do
  git -C "$path" config --unset core.checkStat
  git -C "$path" config --unset core.trustctime
  git -C "$path" update-index -q --ignore-submodules --refresh
done"""


@dataclass(frozen=True)
class GitDirectoryWriter:
    """Writes the git directories of `commit` into `layer`, which already has the files `written_paths`.

    `lower_layer` is the top layer of the snapshot at `lower_commit`. Both are None if `layer` is a complete tree.
    """

    mirror: RepositoryMirror
    commit: str
    layer: Path
    written_paths: Collection[str]
    lower_commit: str | None
    lower_layer: Path | None

    def write_git_directories(self, tags: Iterable[tuple[str, str]]) -> None:
        """Write every git directory. `tags` has the object id and the ref name of each tag."""
        git_directory = self._create_git_directory(".git", self._format_config(parent_path=""))
        refs = [(self.commit, SNAPSHOT_BRANCH_REF), *tags]
        revisions = [object_id for object_id, _ in refs]
        if self.lower_commit:
            revisions.append(f"^{self.lower_commit}")
        revision_list = "".join(f"{revision}\n" for revision in revisions).encode()
        pack_prefix = git_directory / "objects/pack/pack"
        self.mirror.run_git("pack-objects", "--revs", "--quiet", pack_prefix, stdin=revision_list)

        packed_refs = "".join(f"{object_id} {ref_name}\n" for object_id, ref_name in refs)
        (git_directory / "HEAD").write_text(f"ref: {SNAPSHOT_BRANCH_REF}\n")
        (git_directory / "packed-refs").write_bytes(os.fsencode(packed_refs))

        for submodule in self._tree.submodules:
            if not os.path.lexists(self.layer / submodule.path):
                create_directories(self.layer, [*list_parent_directories(submodule.path), submodule.path])
            if submodule.is_available:
                self._write_submodule(submodule)
        self._write_index(".git", "", self.commit)

    @property
    def _tree(self) -> GitTree:
        return self.mirror.get_tree(self.commit)

    def _create_git_directory(self, path: str, config: str) -> Path:
        git_directory = self.layer / path
        for name in ("objects/pack", "objects/info", "refs/heads", "refs/tags", "info", "hooks"):
            (git_directory / name).mkdir(parents=True, exist_ok=True)
        (git_directory / "config").write_bytes(os.fsencode(config))
        return git_directory

    def _format_config(self, parent_path: str) -> str:
        """Return the configuration of the repository at `parent_path`, with its available submodules initialized."""
        config = format_core_config(self.commit) + SNAPSHOT_GIT_CONFIG
        for submodule in self._tree.submodules:
            if submodule.is_available and submodule.parent_path == parent_path:
                url = _quote_config_value(strip_url_credentials(submodule.url))
                config += f"[submodule {_quote_config_value(submodule.name)}]\n\tactive = true\n\turl = {url}\n"
        return config

    def _write_submodule(self, submodule: Submodule) -> None:
        """Write a shallow repository that has only the submodule's checked-out commit."""
        git_path = _get_git_directory_path(self._tree, submodule)
        work_tree = _quote_config_value(os.path.relpath(f"/{submodule.path}", f"/{git_path}"))
        config = f"{self._format_config(submodule.path)}[core]\n\tworktree = {work_tree}\n"
        git_directory = self._create_git_directory(git_path, config)
        for name in ("HEAD", "shallow"):
            (git_directory / name).write_text(f"{submodule.commit}\n")
        git_link = f"gitdir: {os.path.relpath(f'/{git_path}', f'/{submodule.path}')}\n"
        (self.layer / submodule.path / ".git").write_bytes(os.fsencode(git_link))

        lower_submodules = self.mirror.get_tree(self.lower_commit).submodules if self.lower_commit else ()
        if submodule not in lower_submodules or submodule.parent_path:
            self._write_submodule_pack(submodule.commit, git_directory / SUBMODULE_PACK_PATH)
        self._write_index(git_path, submodule.path, submodule.commit)

    def _write_submodule_pack(self, commit: str, pack_prefix: Path) -> None:
        tree_objects = self.mirror.run_git("rev-list", "--objects", "--no-object-names", f"{commit}^{{tree}}")
        object_list = f"{commit}\n".encode() + tree_objects
        options = ("--quiet", "--window=0", pack_prefix)
        pack_hash = self.mirror.run_git("pack-objects", *options, stdin=object_list).decode().strip()
        for suffix in (".pack", ".idx"):
            os.rename(f"{pack_prefix}-{pack_hash}{suffix}", f"{pack_prefix}{suffix}")
        Path(f"{pack_prefix}-{pack_hash}.rev").unlink(missing_ok=True)

    def _write_index(self, git_path: str, work_tree_path: str, commit: str) -> None:
        """Write a current index of `commit`. The size and mtime of a file in a lower layer come from that one's index.

        Resolved LFS files are marked as skip-worktree, so that they do not show as modified.
        """
        git_directory = self.layer / git_path
        work_tree = self.layer / work_tree_path
        env = {"GIT_WORK_TREE": str(work_tree), "GIT_OBJECT_DIRECTORY": str(self.mirror.directory / "objects")}

        def update_index(options: tuple[str, ...], paths: Iterable[str]) -> None:
            path_list = os.fsencode("".join(f"{path}\0" for path in paths))
            if path_list:
                arguments = ("update-index", *options, "-z", "--stdin")
                run_git(git_directory, *arguments, stdin=path_list, env=env, cwd=work_tree)

        if self.lower_layer and (self.lower_layer / git_path / "index").exists():
            shutil.copyfile(self.lower_layer / git_path / "index", git_directory / "index")
            prefix = join_tree_path(work_tree_path, "")
            paths = [path.removeprefix(prefix) for path in self.written_paths if path.startswith(prefix)]
            update_index(("--force-remove",), paths)
        run_git(git_directory, "read-tree", "--reset", commit, env=env, cwd=work_tree)
        update_index(("--skip-worktree",), self._list_lfs_paths(work_tree_path, commit))

        options = ("-q", "--ignore-missing", "--ignore-submodules", "--refresh")
        run_git(git_directory, "update-index", *options, env=env, cwd=work_tree)

    def _list_lfs_paths(self, work_tree_path: str, commit: str) -> list[str]:
        """Return the files of `commit` whose pointers the checkout at `work_tree_path` replaces with their content."""
        resolved_tree = self._tree
        if work_tree_path:
            entry = resolved_tree.find_entry(work_tree_path)
            if entry is None:  # the submodule has no files
                return []
            resolved_tree = GitTree(resolved_tree.git_directory, resolved_tree.object_reader, entry.id)
        raw_tree = self.mirror.get_raw_tree(commit)
        return [path for path in raw_tree.iter_differing_paths(resolved_tree) if raw_tree.has_file(path)]


def _get_git_directory_path(tree: GitTree, submodule: Submodule) -> str:
    """Return the path at which git keeps the submodule's repository. A name that could escape is replaced by a hash."""
    name = submodule.name
    if not SAFE_SUBMODULE_NAME_PATTERN.fullmatch(name):
        name = hash_values(name)[:16]
    for parent in tree.submodules:
        if parent.path == submodule.parent_path:
            return f"{_get_git_directory_path(tree, parent)}/modules/{name}"
    return f".git/modules/{name}"


def _quote_config_value(value: str) -> str:
    escaped_value = re.sub(r'[\\"]', r"\\\g<0>", value).replace("\n", r"\n")
    return f'"{escaped_value}"'
