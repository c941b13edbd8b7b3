"""Which person wrote each task's reference patch, according to the repository's history."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from harness.git.mirror import SOURCE_HEAD_REF, RepositoryMirror
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory
from suites.statements.authorship import is_agent_authored
from suites.tasks.mainline import CommitLogEntry, read_commit_log
from suites.tasks.path_roles import PathClassifier

IDENTITY_PATTERN = re.compile(r"([^<>]*)<([^<>]*)>")
CO_AUTHOR_PATTERN = re.compile(r"(?im)^co-authored-by:([^<>\n]*<[^<>\n]+>)")
BOT_PATTERN = re.compile(
    r"(?i)\[bot\]|(^|[ <_.-])bot( <|@)|\b(dependabot|renovate|github-actions)\b|<noreply@github\.com>"
)
NUMSTAT_PATTERN = re.compile(rb"\n?(\d+|-)\t(\d+|-)\t(.*)", re.DOTALL)


@dataclass(frozen=True)
class Author:
    """A person's name and email address, as `.mailmap` gives them."""

    name: str
    email: str

    @property
    def key(self) -> tuple[str, str]:
        """What identifies the author. Both parts must match, since two people may share a name or an address."""
        return self.name.casefold(), self.email.casefold()

    def __str__(self) -> str:
        return f"{self.name} <{self.email}>".strip()


class AuthorResolver:
    """Finds the authors of tasks in the mirrors of a trial's repositories. Results are cached."""

    def __init__(self, trial: Trial, workspace_factory: WorkspaceFactory) -> None:
        self._protocol = trial.protocol
        self._workspace_factory = workspace_factory
        self._classifiers = {name: PathClassifier(settings) for name, settings in self._protocol.repositories.items()}
        self._find_cached_author = cache(self._find_commit_author)
        self._apply_cached_mailmap = cache(self._apply_mailmap)

    def find_author(self, task: Task) -> Author | None:
        """Return the person who wrote the reference patch of `task`, or None if its history names no person.

        Of a merge, this is whoever changed the most source lines in the merged commits. A commit by a bot or a coding
        agent counts for its first human co-author. Failing those, it is whoever merged or committed the change.
        """
        if not task.commit or task.repository not in self._classifiers:
            return None
        return self._find_cached_author(task.repository, task.commit)

    def _find_commit_author(self, repository: str, commit_id: str) -> Author | None:
        mirror = self._workspace_factory.get_mirror(repository)
        # An imported task may name a commit that the mirror lacks, or a root commit.
        revisions = ("--ignore-missing", "--topo-order", "--reverse", commit_id, "--not", f"{commit_id}^1")
        commits = read_commit_log(mirror, *revisions)
        if not commits:
            return None

        branch_commits = [commit for commit in commits if len(commit.parents) < 2]
        line_counts = self._count_source_lines(repository, mirror, revisions) if len(commits) > 1 else {commit_id: 1}
        line_count_by_key: Counter[tuple[str, str]] = Counter()
        author_by_key: dict[tuple[str, str], Author] = {}
        for commit in branch_commits:
            identities = [commit.author, *CO_AUTHOR_PATTERN.findall(commit.message)]
            if line_counts.get(commit.id) and (author := self._find_first_person(repository, commit, identities)):
                author_by_key.setdefault(author.key, author)
                line_count_by_key[author.key] += line_counts[commit.id]
        if line_count_by_key:
            return author_by_key[max(line_count_by_key, key=line_count_by_key.__getitem__)]

        last_commit = commits[-1]
        committer = mirror.run_git("log", "-1", "--format=%cn <%ce>", commit_id, "--").decode(errors="replace")
        return self._find_first_person(repository, last_commit, [last_commit.author, committer.strip()])

    def _count_source_lines(self, repository: str, mirror: RepositoryMirror, revisions: Sequence[str]) -> Counter[str]:
        """Return the number of source lines that each commit changes, by commit id. A binary file counts as one."""
        output = mirror.run_git(
            "log", "-z", "--no-merges", "--no-renames", "--numstat", "--format=%H", *revisions, "--"
        )
        line_counts: Counter[str] = Counter()
        commit_id = ""
        for field in output.split(b"\0"):
            match = NUMSTAT_PATTERN.fullmatch(field)
            if match is None:
                commit_id = field.decode().strip()
            elif self._classifiers[repository].get_role(os.fsdecode(match[3])) == "source":
                line_counts[commit_id] += 1 if match[1] == b"-" else int(match[1]) + int(match[2])
        return line_counts

    def _find_first_person(self, repository: str, commit: CommitLogEntry, identities: Sequence[str]) -> Author | None:
        """Return the first of `identities`, which `commit` names, that is neither a bot nor a coding agent."""
        for identity in identities:
            author = self._apply_cached_mailmap(repository, identity.strip())
            if author is None or BOT_PATTERN.search(str(author)):
                continue
            if not is_agent_authored(
                [replace(commit, author=str(author), message="")], self._protocol.suite.agent_authors
            ):
                return author
        return None

    def _apply_mailmap(self, repository: str, identity: str) -> Author | None:
        """Map `Name <email>` through the `.mailmap` of the mined branch. Return None if it has another form."""
        if not IDENTITY_PATTERN.fullmatch(identity):
            return None
        branch = self._protocol.get_repository(repository).branch
        mailmap_option = f"mailmap.blob={SOURCE_HEAD_REF if branch == 'HEAD' else branch}:.mailmap"
        mirror = self._workspace_factory.get_mirror(repository)
        output = mirror.run_git("-c", mailmap_option, "check-mailmap", "--stdin", stdin=f"{identity}\n".encode())
        match = IDENTITY_PATTERN.match(output.decode(errors="replace"))
        if match is None or not (match[1].strip() or match[2]):
            return None
        return Author(name=match[1].strip(), email=match[2])
