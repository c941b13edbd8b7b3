"""A private, bare mirror of a source repository. The source is only ever read, and only by this package."""

import hashlib
import os
import re
from functools import cached_property
from pathlib import Path

from harness.errors import InvalidInputError
from harness.git.commands import GitCommandError, GitObjectReader, run_git, run_git_as_user
from harness.git.linked_content import FETCH_LOCK_FILE_NAME, resolve_linked_content
from harness.git.trees import GitTree
from harness.protocol.repository import is_git_url
from harness.utils.cache import discard_entry, get_or_build_entry
from harness.utils.filesystem import acquire_file_lock
from harness.utils.hashing import hash_values
from harness.utils.text import strip_url_credentials

SOURCE_HEAD_REF = "refs/bakeoff/head"
"""The mirror's copy of the source's HEAD."""
NO_CONVERSION_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding !eol !diff\n"
FULL_OBJECT_ID_PATTERN = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
COMMITTER_TIMESTAMP_PATTERN = re.compile(rb"(?m)^committer .* (\d+) [+-]\d+$")


def validate_repository_source(source: str) -> None:
    """Raise `InvalidInputError` unless `source` is a git URL, a file, or the root of a clone with full history."""
    if is_git_url(source) or Path(source).is_file():  # a file is a git bundle, which cloning validates
        return

    next_step = "Specify the top-level directory of a git clone, or a git URL."
    if not Path(source).is_dir():
        raise InvalidInputError(f"The repository {source} does not exist.", next_step, code="source_not_found")
    try:
        output = run_git_as_user("rev-parse", "--is-shallow-repository", "--show-prefix", cwd=Path(source))
    except GitCommandError as error:
        raise InvalidInputError(
            f"{source} is not a git repository that can be read: {error.stderr}", next_step, code="not_a_git_repository"
        ) from None

    shallow_flag, _, subdirectory = os.fsdecode(output).strip().partition("\n")
    if subdirectory:
        raise InvalidInputError(
            f"{source} is a subdirectory of a git repository, not a repository.",
            f"Set `source` to the top-level directory, and set `package: {subdirectory.rstrip('/')}`.",
            code="source_is_subdirectory",
        )
    if shallow_flag == "true":
        raise InvalidInputError(
            f"{source} is a shallow clone, so its history is incomplete.",
            f"Run `git -C {source} fetch --unshallow`.",
            code="shallow_clone",
        )


class RepositoryMirror:
    """The mirror of `source`, a path or a git URL. The constructor clones it into the cache if it is missing."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._has_fetched = False
        self._trees_by_commit: dict[str, GitTree] = {}
        # For each commit: a first-parent chain that includes it, root first, and its depth in that chain.
        self._chain_positions: dict[str, tuple[list[str], int]] = {}
        self.directory = get_or_build_entry("history", hash_values(source), self._clone_source)
        if not self._has_fetched and not self._is_readable():
            discard_entry(self.directory, build_id=None)
            get_or_build_entry("history", hash_values(source), self._clone_source)

    @cached_property
    def object_reader(self) -> GitObjectReader:
        """The reader of the mirror's objects, started on first access."""
        return GitObjectReader(self.directory)

    def run_git(self, *arguments: str | Path, stdin: bytes = b"") -> bytes:
        """Run git on the mirror and return its stdout, or raise `GitCommandError`."""
        return run_git(self.directory, *arguments, stdin=stdin)

    def fetch_updates(self) -> None:
        """Fetch the source's new commits, unless this instance has already done so."""
        with acquire_file_lock(self.directory / FETCH_LOCK_FILE_NAME):
            if not self._has_fetched:
                validate_repository_source(self.source)
                self._fetch_source(self.directory)

    def find_commit(self, revision: str) -> str | None:
        """Return the full id of a branch, tag or commit, or None. Fetch first, unless `revision` is a known full id."""
        if FULL_OBJECT_ID_PATTERN.fullmatch(revision):
            commit_object = self.object_reader.find_object(f"{revision}^{{commit}}")
            if commit_object:
                commit, _ = commit_object
                return commit

        self.fetch_updates()
        mirror_revision = re.sub(r"^HEAD(?=$|[~^])", SOURCE_HEAD_REF, revision)
        try:
            output = self.run_git("rev-parse", "--verify", "--end-of-options", f"{mirror_revision}^{{commit}}")
            return output.decode().strip()
        except GitCommandError, ValueError:  # an argument with a NUL raises ValueError
            return None

    def resolve_commit(self, revision: str) -> str:
        """Return `find_commit(revision)`, or raise `InvalidInputError` if there is no such commit."""
        commit = self.find_commit(revision)
        if commit is None:
            raise InvalidInputError(
                f"{strip_url_credentials(self.source)} has no commit or branch {revision!r}.",
                "Check the name, and fetch it into that clone if it is missing there.",
                code="commit_not_found",
            )
        return commit

    def compute_blob_id(self, content: bytes) -> str:
        """Return the object id that a file with `content` would have in this repository."""
        return hashlib.new(self._hash_algorithm, b"blob %d\0%s" % (len(content), content)).hexdigest()

    def get_commit_timestamp(self, commit: str) -> int:
        """Return the committer date of `commit`, as a Unix timestamp."""
        commit_object = self.object_reader.read_object(commit)
        return int(COMMITTER_TIMESTAMP_PATTERN.findall(commit_object)[0])

    def list_first_parent_commits(self, commit: str) -> list[str]:
        """Return the first-parent chain from the root commit up to and including `commit`, which is a full id."""
        # Index HEAD first: gates run the oldest task first, so every task would otherwise list the history again.
        if not self._chain_positions:
            self._index_first_parent_chain(SOURCE_HEAD_REF)
        if commit not in self._chain_positions:
            self._index_first_parent_chain(self.resolve_commit(commit))

        chain, depth = self._chain_positions[commit]
        return chain[:depth]

    def get_raw_tree(self, commit: str) -> GitTree:
        """Return the commit's tree as git stores it, with empty submodules and with pointers for Git LFS files."""
        commit_object = self.object_reader.read_object(self.resolve_commit(commit))
        _, tree_id, _ = commit_object.split(maxsplit=2)  # a commit object starts with "tree ID"
        return GitTree(self.directory, self.object_reader, tree_id.decode())

    def get_tree(self, commit: str) -> GitTree:
        """Return the commit's tree as a checkout has it. Submodules and Git LFS files are fetched if needed."""
        if commit not in self._trees_by_commit:
            self._trees_by_commit[commit] = resolve_linked_content(self.get_raw_tree(commit), self.source)
        return self._trees_by_commit[commit]

    @cached_property
    def _hash_algorithm(self) -> str:
        return self.run_git("rev-parse", "--show-object-format").decode().strip()

    def _is_readable(self) -> bool:
        """Return false if git no longer recognizes the mirror, or has lost its objects."""
        if not all((self.directory / name).exists() for name in ("HEAD", "config", "refs", "info/attributes")):
            return False
        objects_directory = self.directory / "objects"
        return any(objects_directory.glob("pack/*.pack")) or any(objects_directory.glob("??/*"))

    def _index_first_parent_chain(self, tip: str) -> None:
        chain = self.run_git("rev-list", "--first-parent", "--reverse", tip).decode().split()
        positions = {commit: (chain, depth) for depth, commit in enumerate(chain, start=1)}
        self._chain_positions.update(positions)

    def _clone_source(self, git_directory: Path) -> None:
        validate_repository_source(self.source)
        options = ("--quiet", "--bare", "--no-hardlinks", "--dissociate", "--template=")
        self._run_git_on_source("clone", *options, "--", self.source, git_directory)

        # The remote's URL may contain a password.
        run_git(git_directory, "config", "--remove-section", "remote.origin", allowed_exit_codes=(0, 128))
        # A task's commits must survive a rewrite of their branch.
        run_git(git_directory, "config", "gc.auto", "0")
        (git_directory / "info").mkdir(exist_ok=True)
        (git_directory / "info/attributes").write_text(NO_CONVERSION_ATTRIBUTES)

        self._fetch_source(git_directory)

    def _fetch_source(self, git_directory: Path) -> None:
        options = ("--quiet", "--prune", "--no-write-fetch-head", "--no-recurse-submodules", "--write-commit-graph")
        refspecs = [f"+HEAD:{SOURCE_HEAD_REF}"]
        refspecs += [f"+refs/{namespace}/*:refs/{namespace}/*" for namespace in ("heads", "tags", "remotes")]
        self._run_git_on_source(f"--git-dir={git_directory}", "fetch", *options, "--", self.source, *refspecs)
        self._has_fetched = True

    def _run_git_on_source(self, *arguments: str | Path) -> None:
        try:
            run_git_as_user(*arguments)
        except GitCommandError as error:
            raise InvalidInputError(
                f"Cannot read the repository {strip_url_credentials(self.source)}: {error.stderr}",
                "Check that it has commits, and that `git clone` of it works here without a prompt.",
                code="source_not_readable",
            ) from None
