"""The location of the cache, and the atomic creation of its entries."""

import pytest

from harness.utils.cache import get_cache_directory, get_cache_entry_path, get_or_build_entry


@pytest.mark.parametrize(
    ("variable_names", "expected_path"),
    [
        (["BAKEOFF_CACHE", "XDG_CACHE_HOME", "HOME"], "BAKEOFF_CACHE"),
        (["XDG_CACHE_HOME", "HOME"], "XDG_CACHE_HOME/bakeoff"),
        (["HOME"], "HOME/.cache/bakeoff"),
    ],
)
def test_get_cache_directory_follows_variable_precedence(tmp_path, monkeypatch, variable_names, expected_path):
    monkeypatch.delenv("BAKEOFF_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for name in variable_names:
        monkeypatch.setenv(name, str(tmp_path / name))

    assert get_cache_directory() == tmp_path / expected_path


def test_get_or_build_entry_builds_once(tmp_path, monkeypatch):
    monkeypatch.setenv("BAKEOFF_CACHE", str(tmp_path))
    get_or_build_entry("example", "key", lambda directory: (directory / "value").write_text("first"))

    entry_path = get_or_build_entry("example", "key", lambda directory: (directory / "value").write_text("second"))

    assert (entry_path / "value").read_text() == "first"


def test_get_or_build_entry_discards_failed_build(tmp_path, monkeypatch):
    monkeypatch.setenv("BAKEOFF_CACHE", str(tmp_path))

    def fail_after_write(directory):
        (directory / "value").touch()
        raise RuntimeError

    with pytest.raises(RuntimeError):
        get_or_build_entry("example", "key", fail_after_write)

    assert not get_cache_entry_path("example", "key").exists()


@pytest.mark.parametrize(
    ("kind", "removed_names", "expected_names"),
    [
        ("snapshots", ["key/first"], {"second"}),
        ("snapshots", ["key.fingerprint"], {"second"}),
        ("snapshots", [], {"first"}),
        ("images", ["key/first"], {"second"}),
        ("images", ["key.fingerprint"], {"first"}),
    ],
)
def test_get_or_build_entry_rebuilds_only_damaged_entry(tmp_path, monkeypatch, kind, removed_names, expected_names):
    monkeypatch.setenv("BAKEOFF_CACHE", str(tmp_path / "old"))
    get_or_build_entry(kind, "key", lambda directory: (directory / "first").touch())
    # A moved cache is valid, and no entry of it has been verified yet.
    monkeypatch.setenv("BAKEOFF_CACHE", str((tmp_path / "old").rename(tmp_path / "new")))
    for name in removed_names:
        (get_cache_directory() / kind / name).unlink()

    entry_path = get_or_build_entry(kind, "key", lambda directory: (directory / "second").touch())

    assert {path.name for path in entry_path.iterdir()} == expected_names
