"""Conversion between blobs and working tree files."""

import pytest

from harness.git.attributes import convert_to_blobs, convert_to_working_tree
from harness.git.mirror import RepositoryMirror
from harness.git.trees import EXECUTABLE_FILE_MODE, REGULAR_FILE_MODE, GitFile
from tests.support.repos import GitRepo

ATTRIBUTES = """
[attr]windows text eol=crlf
*.bat windows
*.utf16 text working-tree-encoding=UTF-16LE-BOM
*.md text=auto
"""


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    repo = GitRepo(tmp_path_factory.mktemp("attributes") / "repo")
    repo.commit("Start", {"unnormalized.bat": "one\r\ntwo\n", "legacy.md": "one\r\n"})
    # `git add -A` would normalize the existing files.
    (repo.directory / "raw").mkdir()
    (repo.directory / "raw/.gitattributes").write_text("*.bat -text !eol\n")
    (repo.directory / ".gitattributes").write_text(ATTRIBUTES)
    repo.run_git("add", ".gitattributes", "raw")
    repo.run_git("commit", "-qm", "Add attributes")
    return RepositoryMirror(str(repo.directory)).get_tree("HEAD")


def create_files(data_by_path):
    return {path: GitFile(REGULAR_FILE_MODE, data) for path, data in data_by_path.items()}


def test_conversion_round_trips_with_macros_nested_rules_and_odd_names(tree):
    blobs = create_files({'a "b"\n.bat': b"x\n", "raw/c.bat": b"x\n", "d.utf16": b"x"}) | {"deleted.bat": None}
    expected_files = blobs | create_files({'a "b"\n.bat': b"x\r\n", "d.utf16": b"\xff\xfex\0"})

    assert convert_to_working_tree(tree, blobs) == expected_files
    assert convert_to_blobs(tree, expected_files) == blobs


def test_convert_to_blobs_keeps_unnormalized_blob_if_only_mode_changed(tree):
    files = {"unnormalized.bat": GitFile(EXECUTABLE_FILE_MODE, b"one\r\ntwo\r\n")}

    assert convert_to_blobs(tree, files) == {"unnormalized.bat": GitFile(EXECUTABLE_FILE_MODE, b"one\r\ntwo\n")}


def test_convert_to_blobs_normalizes_auto_text_unless_blob_has_crlf(tree):
    files = create_files({"legacy.md": b"two\r\n", "new.md": b"two\r\n"})

    assert convert_to_blobs(tree, files) == create_files({"legacy.md": b"two\r\n", "new.md": b"two\n"})


@pytest.mark.slow
def test_convert_to_blobs_skips_only_file_with_invalid_encoding(tree):
    files = create_files({"a.bat": b"x\r\n", "invalid.utf16": b"odd", "z.bat": b"y\r\n"})

    assert convert_to_blobs(tree, files) == files | create_files({"a.bat": b"x\n", "z.bat": b"y\n"})
