"""Conversion between changes and patches, and the limits on a patch."""

import random

import pytest

from harness.git.changes import MAX_PATCH_BYTES, MAX_PATCH_FILES, PatchError, apply_patch, format_patch
from harness.git.mirror import RepositoryMirror
from harness.git.trees import EXECUTABLE_FILE_MODE, REGULAR_FILE_MODE, SYMLINK_MODE, GitFile
from tests.support.repos import GitRepo

PATHS = ["plain.txt", "with space.txt", 'quo"te', "é/ü.py", "a/b/c", "b/a", "tab\there", "-dash", "x b/y"]
CONTENTS = [b"", b"one\n", b"one\r\ntwo\r\n", b"no last newline", b"\0\1\2", b"--- a/x\r\n+++ b/x\n", b"\xff\n"]
FILE_VERSIONS = [
    None,
    GitFile(SYMLINK_MODE, b"target"),
    *(GitFile(REGULAR_FILE_MODE, content) for content in CONTENTS),
    *(GitFile(EXECUTABLE_FILE_MODE, content) for content in CONTENTS),
]


@pytest.fixture(scope="module")
def base_tree(tmp_path_factory):
    """A tree with every second path of `PATHS`. The content of plain.txt is "one"."""
    repo = GitRepo(tmp_path_factory.mktemp("changes") / "repo")
    commit = repo.commit("Start", dict(zip(PATHS[::2], CONTENTS[1:], strict=False)))
    return RepositoryMirror(str(repo.directory)).get_tree(commit)


@pytest.mark.parametrize("seed", range(40))
def test_apply_patch_inverts_format_patch(base_tree, seed):
    rng = random.Random(seed)
    new_files = {path: rng.choice(FILE_VERSIONS) for path in rng.sample(PATHS, rng.randint(1, 4))}
    changes = {path: file for path, file in new_files.items() if file != base_tree.read_file(path)}

    assert apply_patch(base_tree, format_patch(base_tree, changes)) == changes


def test_apply_patch_rejects_mismatched_context(base_tree):
    patch = b"--- a/plain.txt\n+++ b/plain.txt\n@@ -1 +1 @@\n-two\n+three\n"

    with pytest.raises(PatchError) as raised:
        apply_patch(base_tree, patch)

    assert raised.value.code == "patch_does_not_apply"
    assert "plain.txt" in raised.value.cause


@pytest.mark.parametrize(
    "patch",
    [
        b"diff --git a/x b/x\nnew file mode 100644\nGIT binary patch\nliteral %d\n" % (MAX_PATCH_BYTES + 1),
        b"\ndiff --git a/x b/x\nnew file mode 100644" * (MAX_PATCH_FILES + 1),
    ],
    ids=["binary_size", "file_count"],
)
def test_apply_patch_rejects_patch_over_limit(base_tree, patch):
    with pytest.raises(PatchError) as raised:
        apply_patch(base_tree, patch)

    assert raised.value.code == "patch_too_large"
