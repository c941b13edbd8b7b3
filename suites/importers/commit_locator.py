"""Resolution of an imported row to a repository of the trial and a commit in it."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory
from suites.tasks.source_rows import SourceRow

COMMIT_PREFIX_PATTERN = re.compile("[0-9a-f]{7,64}")


class CommitLocator:
    """Finds commits in the trial's repositories, or only in `repository_name` if that is given."""

    def __init__(self, trial: Trial, repository_name: str | None = None) -> None:
        self.trial = trial
        self.workspace_factory = WorkspaceFactory.from_trial(trial)
        self.repositories = trial.protocol.repositories
        if repository_name:
            self.repositories = {repository_name: trial.protocol.get_repository(repository_name)}
        self._commits_by_prefix: dict[str, dict[str, str]] = {}

    def find_commit_by_repository(self, revision: str) -> dict[str, str]:
        """Return the full commit id in each repository that has `revision`. Fetches where it is missing.

        Only a hash matches, because a branch or a tag can move.
        """
        prefix = revision.strip().lower()
        if not COMMIT_PREFIX_PATTERN.fullmatch(prefix):
            return {}
        if prefix not in self._commits_by_prefix:
            commits = {name: self._find_commit(name, prefix) for name in self.repositories}
            self._commits_by_prefix[prefix] = {name: commit for name, commit in commits.items() if commit}
        return self._commits_by_prefix[prefix]

    def _find_commit(self, repository_name: str, prefix: str) -> str | None:
        mirror = self.workspace_factory.get_mirror(repository_name)
        revision = f"{prefix}^{{commit}}"
        commit_object = mirror.object_reader.find_object(revision)
        if commit_object is None:
            mirror.fetch_updates()
            commit_object = mirror.object_reader.find_object(revision)
        if commit_object is None:
            return None
        commit, _ = commit_object
        return commit if commit.startswith(prefix) else None

    def has_repository_named(self, name: str) -> bool:
        """Return whether the last component of `name`, such as `pallets/click`, is that of a repository or source."""
        sources = [repository.source for repository in self.repositories.values()]
        return _get_base_name(name) in map(_get_base_name, [*self.repositories, *sources])

    def resolve_row_commit(self, row: SourceRow, field: str) -> tuple[str, str]:
        """Return a repository that has the commit in `field`, and the commit's full id.

        The repository that the row's `repo` names is preferred. Raise `InvalidRowError` if none has the commit.
        """
        revision = row.get_required_text(field).strip()
        commits = self.find_commit_by_repository(revision)
        if not commits:
            names = " or ".join(self.repositories)
            raise row.build_field_error(
                field, f"{revision[:70]!r} is not the hash of a commit in {names}; fetch it if it is one"
            )
        preferred_name = row.get_text("repo").strip().casefold()
        repository_name = next((name for name in commits if name.casefold() == preferred_name), min(commits))
        return repository_name, commits[repository_name]

    def select_package_repository(self, repository_name: str, paths: Iterable[str]) -> str:
        """Of the repositories that share the source of `repository_name`, return the one with most of `paths`."""
        changed_paths = [PurePosixPath(path) for path in paths]
        source = self.repositories[repository_name].source

        def rank_repository(name: str) -> tuple[int, int, bool]:
            package = self.repositories[name].package
            path_count = sum(path.is_relative_to(package) for path in changed_paths)
            return path_count, len(package), name == repository_name

        names = [name for name, repository in self.repositories.items() if repository.source == source]
        return max(names, key=rank_repository)


def _get_base_name(name: str) -> str:
    return PurePosixPath(name.strip().casefold().removesuffix(".git")).name
