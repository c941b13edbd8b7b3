"""Tar streams of layers."""

import os

from harness.sandbox.overlay_layers import is_opaque_directory, write_whiteouts
from harness.sandbox.tar_stream import extract_tar_stream, hash_tar_stream, iter_tar_chunks


def test_tar_stream_round_trip_preserves_overlay_markers_and_hash(tmp_path):
    layer = tmp_path / "layer"
    opaque_directory = layer / "replaced"
    opaque_directory.mkdir(parents=True)
    os.setxattr(opaque_directory, "user.overlay.opaque", b"y")
    (opaque_directory / os.fsdecode(b"-special\n\xff")).write_text("text")
    (opaque_directory / "link").symlink_to("/missing")
    write_whiteouts(layer, ["deleted"])
    destination = tmp_path / "destination"
    destination.mkdir()

    stream_hash = extract_tar_stream(iter_tar_chunks(layer), destination)

    assert hash_tar_stream(layer) == stream_hash
    assert hash_tar_stream(destination) == stream_hash
    assert is_opaque_directory(destination / "replaced")
    assert (destination / "deleted").is_char_device()
