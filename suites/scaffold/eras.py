"""Partition of the commits that will be mined into eras: runs of commits for which the same recipe is detected."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby, islice, pairwise

from harness.git.mirror import RepositoryMirror
from harness.protocol.repository import Repository
from suites.scaffold.detection import detect_ecosystems, list_recipes
from suites.scaffold.ecosystem import Ecosystem
from suites.scaffold.package_tree import PackageTree
from suites.scaffold.recipe import Recipe
from suites.tasks.mainline import Mainline
from suites.tasks.path_roles import PathClassifier

MAX_LOOKBACK = timedelta(days=3 * 365)
MAX_LOOKBACK_COMMITS = 1500
MAX_PROBES = 300
"""About as many candidates as a default suite needs."""
INITIAL_SAMPLE_COUNT = 6
MAX_SAMPLE_COUNT = 40
MAX_ERAS = 4
SELECTED_TEST_FILE_COUNT = 5


@dataclass(frozen=True)
class Probe:
    """A commit at which a recipe may be checked: the base commit of a candidate, or the branch's tip."""

    commit: str
    date: date
    is_candidate_base: bool
    changed_test_paths: tuple[str, ...]
    """The test files that the candidate and the next older ones change."""


@dataclass(frozen=True)
class Era:
    """Consecutive probes whose first recipes have the same commands."""

    newest_probe: Probe
    oldest_probe: Probe
    trees: Sequence[PackageTree]
    """The package at the probes that were inspected, which include both ends."""
    recipes: Sequence[Recipe]
    """Those of `newest_probe`, best first. There is at least one."""


def detect_eras(mirror: RepositoryMirror, repository: Repository, as_of: date | None) -> list[Era]:
    """Return the eras of the commits up to `as_of`, newest first, or none if the newest commit has no recipe.

    Only the `branch` and `package` of `repository` are used.
    """
    tip_commit = mirror.resolve_commit(repository.branch)
    tip_tree = PackageTree(mirror.get_raw_tree(tip_commit), repository.package)
    ecosystems = detect_ecosystems(tip_tree)
    tip_recipes = list_recipes(tip_tree, ecosystems)
    if not tip_recipes:
        return []

    path_settings = {key: tuple(tip_recipes[0].settings[key]) for key in ("test_paths", "test_files")}
    probes = list_probes(mirror, repository.model_copy(update=_drop_empty_values(path_settings)), as_of)
    return _EraFinder(mirror, repository.package, ecosystems, probes).list_eras()


def list_probes(mirror: RepositoryMirror, repository: Repository, as_of: date | None) -> list[Probe]:
    """Return the last commit up to `as_of`, and the bases of the candidates before it, newest first.

    If there is no candidate, return the commits themselves.
    """
    mainline = Mainline(mirror, mirror.resolve_commit(repository.branch))
    commits = [commit for _, commit in islice(mainline.iter_commits(), MAX_LOOKBACK_COMMITS)]
    commits = [commit for commit in commits if not as_of or commit.date.date() <= as_of] or commits
    classifier = PathClassifier(repository)
    candidates = [
        commit
        for commit in commits
        if commit.parents and {"source", "test"} <= set(map(classifier.get_role, commit.changed_paths))
    ]

    if candidates:
        test_paths = [list(filter(classifier.is_runnable_test, commit.changed_paths)) for commit in candidates]
        probes = [
            Probe(commit.parents[0], commit.date.date(), True, _collect_test_paths(test_paths[index:]))
            for index, commit in enumerate(candidates[:MAX_PROBES])
        ]
    else:
        probes = [Probe(commit.id, commit.date.date(), False, ()) for commit in commits[:MAX_PROBES]]

    recent_probes = [probe for probe in probes if probes[0].date - probe.date <= MAX_LOOKBACK]
    tip_probe = Probe(commits[0].id, commits[0].date.date(), False, probes[0].changed_test_paths)
    return [tip_probe, *recent_probes] if candidates else recent_probes


def _collect_test_paths(paths_by_candidate: Sequence[Sequence[str]]) -> tuple[str, ...]:
    candidate_count = 4 * SELECTED_TEST_FILE_COUNT
    return tuple(dict.fromkeys(path for paths in paths_by_candidate[:candidate_count] for path in paths))


def _drop_empty_values(settings: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    return {key: value for key, value in settings.items() if value}


class _EraFinder:
    """Samples `probes` evenly, and bisects between samples whose recipes differ."""

    def __init__(
        self, mirror: RepositoryMirror, package: str, ecosystems: Sequence[Ecosystem], probes: Sequence[Probe]
    ) -> None:
        self._mirror = mirror
        self._package = package
        self._ecosystems = ecosystems
        self._probes = probes
        self._tree_by_index: dict[int, PackageTree] = {}
        self._recipes_by_index: dict[int, list[Recipe]] = {}

    def list_eras(self) -> list[Era]:
        """Return the newest `MAX_ERAS` eras. Probes that have no recipe belong to none."""
        last_index = len(self._probes) - 1
        for step in range(INITIAL_SAMPLE_COUNT + 1):
            self._inspect_probe(step * last_index // INITIAL_SAMPLE_COUNT)
        self._inspect_probe(min(1, last_index))
        while len(self._tree_by_index) < MAX_SAMPLE_COUNT and (index := self._find_unresolved_boundary()):
            self._inspect_probe(index)

        eras = []
        detected_indexes = sorted(index for index, recipes in self._recipes_by_index.items() if recipes)
        for _, group in islice(groupby(detected_indexes, key=self._get_commands), MAX_ERAS):
            indexes = list(group)
            # Mining reuses the environment of a candidate's base, and never that of the tip.
            newest_index = next((index for index in indexes if self._probes[index].is_candidate_base), indexes[0])
            trees = [self._tree_by_index[index] for index in indexes]
            recipes = self._recipes_by_index[newest_index]
            eras.append(Era(self._probes[newest_index], self._probes[indexes[-1]], trees, recipes))
        return eras

    def _inspect_probe(self, index: int) -> None:
        if index not in self._tree_by_index:
            tree = PackageTree(self._mirror.get_raw_tree(self._probes[index].commit), self._package)
            self._tree_by_index[index] = tree
            self._recipes_by_index[index] = list_recipes(tree, self._ecosystems)

    def _get_commands(self, index: int) -> object:
        recipes = self._recipes_by_index[index]
        return recipes[0].commands if recipes else None

    def _find_unresolved_boundary(self) -> int | None:
        """Return the index midway between the newest two samples that differ and are not adjacent, if there are any."""
        boundaries = [
            (newer_index, older_index)
            for newer_index, older_index in pairwise(sorted(self._tree_by_index))
            if self._get_commands(newer_index) != self._get_commands(older_index)
        ]
        for newer_index, older_index in boundaries[:MAX_ERAS]:
            if older_index - newer_index > 1:
                return (newer_index + older_index) // 2
        return None
