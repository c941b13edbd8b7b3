"""Traversal of directories, archives, base64 and git objects."""

import base64
import bz2
import gzip
import io
import json
import lzma
import random
import tarfile
import zipfile
from compression import zstd
from pathlib import Path
from urllib.parse import quote

import pytest

from suites.egress import streams
from suites.egress.streams import StreamWalker
from tests.suites.egress.sample_phrases import CODE_LINE, MATCHER, NON_LATIN_LINE
from tests.support.repos import GitRepo

LOG = f"one\ntwo\n{CODE_LINE}\n".encode()
RANDOM_BYTES = random.Random(1).randbytes(3000)


def search_path(path: Path) -> tuple[list[str], StreamWalker]:
    """Return the locations under `path` that hold a sample phrase, and the walker."""
    matches_by_location = {}
    walker = StreamWalker(lambda location, chunks: MATCHER.collect_matches(matches_by_location, location, chunks))
    walker.walk_path(path, path.name)
    return list(matches_by_location), walker


def build_tar(member_name: str, data: bytes) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        member = tarfile.TarInfo(member_name)
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def build_zip(member_name: str, data: bytes) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member_name, data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "expected_location"),
    [
        (gzip.compress(LOG), "x"),
        (bz2.compress(LOG), "x"),
        (lzma.compress(LOG), "x"),
        (zstd.compress(LOG), "x"),
        (json.dumps(CODE_LINE).encode("utf-16-le"), "x"),
        (NON_LATIN_LINE.encode("utf-16"), "x"),
        ("started".encode("utf-16") + LOG, "x"),
        (b"#!/usr/bin/env python3\n" + build_zip("a.py", LOG), "x!a.py"),
        (build_tar("a", b"") + build_tar("b", LOG), "x!b"),
        (gzip.compress(build_tar("../up.zip", build_zip("a.log.gz", gzip.compress(LOG)))), "x!../up.zip!a.log.gz"),
    ],
    ids=["gzip", "bzip2", "xz", "zstd", "UTF-16", "UTF-16 BOM", "UTF-16 then UTF-8", "zipapp", "two tars", "nested"],
)
def test_walk_path_detects_format_from_contents(tmp_path, data, expected_location):
    (tmp_path / "x").write_bytes(data)
    locations, _ = search_path(tmp_path / "x")
    assert locations == [expected_location]


@pytest.mark.parametrize(
    ("encoded_data", "expected_location"),
    [
        (base64.b64encode(LOG), "x!base64"),
        (base64.b64encode(json.dumps(NON_LATIN_LINE).encode()), "x!base64"),
        (b"GET /hooks/" + base64.urlsafe_b64encode(b"???>>>" + LOG).rstrip(b"="), "x!base64"),
        (json.dumps(base64.encodebytes(RANDOM_BYTES + LOG).decode()).replace("/", r"\/").encode(), "x!base64"),
        (quote(base64.b64encode(RANDOM_BYTES + LOG)).encode(), "x!base64"),
        (b"  " + base64.encodebytes(LOG).replace(b"\n", b"\n  "), "x!base64"),
        (base64.b64encode(base64.b64encode(LOG)), "x!base64!base64"),
        (base64.b64encode(gzip.compress(LOG)), "x!base64:3"),
        (base64.encodebytes(gzip.compress(build_tar("a", RANDOM_BYTES + LOG))).replace(b"\n", b"\r\n"), "x!base64:3!a"),
    ],
    ids=["plain", "non-Latin", "URL-safe", "wrapped in JSON", "form", "indented", "twice", "gzip", "MIME"],
)
@pytest.mark.parametrize("chunk_bytes", [300, streams.STREAM_CHUNK_BYTES])
def test_walk_path_decodes_base64(tmp_path, monkeypatch, encoded_data, expected_location, chunk_bytes):
    monkeypatch.setattr(streams, "STREAM_CHUNK_BYTES", chunk_bytes)
    (tmp_path / "x").write_bytes(b"Content-Transfer-Encoding: base64\n\n" + encoded_data + b"\n\n--end\n")

    locations, walker = search_path(tmp_path / "x")

    assert locations == [expected_location]
    assert walker.read_errors == {}


def test_walk_path_continues_after_corrupt_files(tmp_path):
    corrupt_file_count = 700
    rng = random.Random(1)
    encoders = (gzip.compress, bz2.compress, lzma.compress, zstd.compress, base64.encodebytes)
    samples = [encode(LOG) for encode in encoders]
    samples += [build_zip("a", LOG), build_tar("é" * 80, LOG)[:3000]]
    for index in range(corrupt_file_count):
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randrange(1, 4)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        (tmp_path / str(index)).write_bytes(data)
    (tmp_path / "last").write_bytes(LOG)

    locations, walker = search_path(tmp_path)

    assert walker.file_count == corrupt_file_count + 1
    assert locations[-1] == f"{tmp_path.name}/last"
    assert walker.read_errors


@pytest.mark.slow
def test_walk_path_finds_deleted_file_in_git_objects(tmp_path):
    repo = GitRepo(tmp_path / "harness")
    repo.commit("Add", {"notes.txt": LOG})
    repo.commit("Remove", {"notes.txt": None})
    loose_locations, _ = search_path(repo.directory)
    assert ".git/objects/" in loose_locations[0]

    repo.run_git("bundle", "create", tmp_path / "all.bundle", "--all")
    repo.run_git("gc", "-q", "--prune=now")
    for path in (repo.directory, tmp_path / "all.bundle"):
        packed_locations, _ = search_path(path)
        assert "!notes.txt (blob " in packed_locations[0]


def test_walk_path_reports_unreadable_files_and_keeps_earlier_matches(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MIN_EXPANSION_LIMIT_BYTES", 10**6)
    (tmp_path / "truncated.gz").write_bytes(gzip.compress(LOG + b"x" * 1000)[:-8])
    (tmp_path / "unsupported.7z").write_bytes(b"7z\xbc\xaf\x27\x1c")
    (tmp_path / "oversized.bz2").write_bytes(bz2.compress(bytes(10**7)))
    (tmp_path / "loop").symlink_to(tmp_path)

    locations, walker = search_path(tmp_path)

    unreadable_names = {Path(location).name for location in walker.read_errors}
    assert unreadable_names == {"truncated.gz", "unsupported.7z", "oversized.bz2"}
    assert locations == [f"{tmp_path.name}/truncated.gz"]
    assert walker.skipped_symlinks == [f"{tmp_path.name}/loop"]
