"""Content-addressed copies of an agent's mounts."""

import os
import shutil

import pytest

from harness.errors import InvalidInputError
from harness.sandbox import mount_contents
from harness.sandbox.frozen_mounts import get_or_build_frozen_copy
from harness.sandbox.mount_contents import compute_content_hash, get_or_compute_content_hash


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("BAKEOFF_CACHE", str(tmp_path / "cache"))
    directory = tmp_path / "agent"
    directory.mkdir()
    (directory / "run").write_text("version 1")
    return directory


def test_frozen_copy_rejects_edit_during_copying(source, monkeypatch):
    content_hash = compute_content_hash(source)
    copy_file = shutil.copyfile

    def copy_edited_file(path, destination):
        (source / "run").write_text("version 2")
        copy_file(path, destination)
        (source / "run").write_text("version 1")

    with monkeypatch.context() as patch, pytest.raises(InvalidInputError) as raised:
        patch.setattr(shutil, "copyfile", copy_edited_file)
        get_or_build_frozen_copy(source, content_hash)

    assert raised.value.code == "mount_changed"
    assert (get_or_build_frozen_copy(source, content_hash) / "run").read_text() == "version 1"


@pytest.mark.parametrize("name", ["run", "extra", "__pycache__"])
def test_frozen_copy_is_rebuilt_after_cache_entry_is_modified(source, name):
    content_hash = compute_content_hash(source)
    (get_or_build_frozen_copy(source, content_hash) / name).write_text("modified")

    copy_path = get_or_build_frozen_copy(source, content_hash)

    assert {path.name: path.read_text() for path in copy_path.iterdir()} == {"run": "version 1"}


def test_frozen_copy_of_symlink_to_file_is_that_file(source):
    (source / "link").symlink_to("run")

    copy_path = get_or_build_frozen_copy(source / "link", compute_content_hash(source / "link"))

    assert copy_path.read_text() == "version 1"


def test_frozen_copy_rejects_source_with_unhashed_name(source):
    git_directory = source.rename(source.with_name(".git"))

    with pytest.raises(InvalidInputError) as raised:
        get_or_build_frozen_copy(git_directory, compute_content_hash(git_directory))

    assert raised.value.code == "mount_not_hashed"


def test_cached_content_hash_detects_edit_with_restored_size_and_timestamp(source, monkeypatch):
    monkeypatch.setattr(mount_contents, "TIMESTAMP_RESOLUTION_NS", 0)
    status = (source / "run").stat()
    original_hash = get_or_compute_content_hash(source)

    (source / "run").write_text("version 2")
    while (source / "run").stat().st_ctime_ns == status.st_ctime_ns:
        (source / "run").touch()
    os.utime(source / "run", ns=(status.st_atime_ns, status.st_mtime_ns))

    assert get_or_compute_content_hash(source) != original_hash
