"""Selection of the commit at which `setup` runs, so that many tasks can share one environment."""

from datetime import datetime

from suites.tasks.mainline import Mainline
from suites.tasks.path_roles import PathClassifier


def select_environment_commits(mainline: Mainline, base_index: int, path_classifier: PathClassifier) -> list[str]:
    """Return one or two commits at which `setup` may run for the base at `base_index`, best first.

    The first is the oldest commit with the base's dependency files; all commits since then share it. The second is
    the oldest such commit in the base's calendar quarter, in case the code needs newer packages than the first
    resolves. Each is the base or an ancestor of it, so no environment contains future code.
    """
    _, base = next(mainline.iter_commits(base_index))
    base_quarter = _get_quarter(base.date)
    oldest_commit = base.id
    oldest_commit_in_quarter = base.id
    for _, commit in mainline.iter_commits(base_index):
        oldest_commit = commit.id
        if _get_quarter(commit.date) == base_quarter:
            oldest_commit_in_quarter = commit.id
        if any(map(path_classifier.is_dependency_file, commit.changed_paths)):
            break
    return list(dict.fromkeys([oldest_commit, oldest_commit_in_quarter]))


def _get_quarter(timestamp: datetime) -> tuple[int, int]:
    return timestamp.year, (timestamp.month - 1) // 3
