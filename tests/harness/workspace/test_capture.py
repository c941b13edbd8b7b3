"""Which new files are captured, compared with git's own .gitignore handling."""

import random

import pytest

from harness.git.mirror import RepositoryMirror
from harness.workspace.capture import IgnoredPathMatcher
from tests.support.repos import GitRepo

IGNORE_RULES = [
    "*.log", "/out", "out/", "a/**/b.txt", "b.*", "a/*", "a/**", "*", "/*", "**/out/**", "out/*",
    "!keep.log", "!b.txt", "!*/", "!out", "!a/", "!a/out/", "!*.c", "!/a/**", "[z-a]", "odd\\", "!", "# note",
]  # fmt: skip
DIRECTORY_PREFIXES = ("", "a/", "a/out/", "out/")
FILE_NAMES = ("x.log", "keep.log", "b.txt", "b.c")
NEW_PATHS = [prefix + name for prefix in DIRECTORY_PREFIXES for name in FILE_NAMES]


@pytest.mark.parametrize("seed", range(20))
def test_ignored_path_matcher_agrees_with_git(tmp_path, seed):
    rng = random.Random(seed)
    newline, encoding = rng.choice([("\n", "utf-8"), ("\r\n", "utf-8-sig")])
    ignore_files = {
        path: newline.join(rng.sample(IGNORE_RULES, 4)).encode(encoding) for path in (".gitignore", "a/.gitignore")
    }
    repo = GitRepo(tmp_path / "repo")
    repo.commit("Start", dict.fromkeys(ignore_files, ""))  # tracks the files before their rules can ignore them
    base_commit = repo.commit("Add the rules", ignore_files)
    for path in NEW_PATHS:
        (repo.directory / path).parent.mkdir(parents=True, exist_ok=True)
        (repo.directory / path).touch()
    expected_paths = set(repo.run_git("ls-files", "-o", "--exclude-standard").split())

    is_ignored = IgnoredPathMatcher(RepositoryMirror(str(repo.directory)).get_tree(base_commit))

    assert {path for path in NEW_PATHS if not is_ignored(path)} == expected_paths
