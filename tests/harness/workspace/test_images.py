"""Images as the root of a fork: their formats, their pins, and the removal of the repository's code from them."""

import hashlib
import io
import json
import shutil
import socket
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.errors import InvalidInputError
from harness.runner.attempt_identity import resolve_conditions_hash
from harness.storage.tasks import read_tasks
from harness.workspace.images.pins import (
    ImagePinned,
    get_or_pin_image_digest,
    get_or_pin_image_reference,
    resolve_image_digest,
)
from tests.support.engines import create_busybox_root, isolate_container_engine
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder, create_trial

pytestmark = pytest.mark.slow

SOURCE_CODE = "def answer():\n    return 'long enough that no other project has this file'\n"
LICENSE_TEXT = SOURCE_CODE * 2
VENDORED_CODE = SOURCE_CODE * 3
MEDIA_TYPE_PREFIX = "application/vnd.oci.image"
MANIFEST_MEDIA_TYPE = f"{MEDIA_TYPE_PREFIX}.manifest.v1+json"
OCI_FORMATS = ("oci", "oci-archive", "docker-archive")


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    files = {
        "src/shop/core.py": SOURCE_CODE,
        "src/shop/edited.py": "old\n",
        "LICENSE": LICENSE_TEXT,
        "vendor/six.py": VENDORED_CODE,
    }
    return create_sample_repo(tmp_path_factory.mktemp("images") / "repo", older_count=1, files=files)


@pytest.fixture(scope="module")
def busybox_root(tmp_path_factory):
    files = {"etc/version": "1\n", "old": "", "root/.tool/x": "x\n"}
    return create_busybox_root(tmp_path_factory.mktemp("busybox"), files)


def build_tar(directory=None, files=None):
    """Return a tar archive of `directory`, and of `files`, which maps paths to text."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        if directory:
            archive.add(directory, ".")
        for path, text in (files or {}).items():
            member = tarfile.TarInfo(path)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def build_oci_image(root_directory, version):
    """Return an image's blobs by digest, and its manifest's descriptor.

    The first layer is `root_directory`. The second writes `version` to /etc/version and deletes /old.
    """
    blobs = {}

    def add_blob(media_type, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        blobs[digest] = data
        return {"mediaType": media_type, "digest": digest, "size": len(data)}

    layer_archives = [build_tar(root_directory), build_tar(files={"etc/version": version, ".wh.old": ""})]
    layers = [add_blob(f"{MEDIA_TYPE_PREFIX}.layer.v1.tar", archive) for archive in layer_archives]
    config = {
        "os": "linux",
        "architecture": "amd64",
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
        "config": {"Env": ["PATH=/bin", "TOOL_HOME=/root/.tool", "HOME=/root", "https_proxy=http://x"]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_MEDIA_TYPE,
        "layers": layers,
        "config": add_blob(f"{MEDIA_TYPE_PREFIX}.config.v1+json", json.dumps(config).encode()),
    }
    return blobs, add_blob(MANIFEST_MEDIA_TYPE, json.dumps(manifest).encode())


def write_oci_layout(directory, blobs, manifest_descriptor):
    (directory / "blobs/sha256").mkdir(parents=True)
    for digest, data in blobs.items():
        (directory / "blobs" / digest.replace(":", "/")).write_bytes(data)
    (directory / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest_descriptor]}))
    (directory / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def write_image(path, image_format, root_directory):
    """Write `root_directory` to `path` in `image_format`. An image in an OCI format has version 2."""
    if image_format == "directory":
        path.symlink_to(root_directory)
        return

    staging_path = path.with_name("staging")  # tar and skopeo would misparse a colon in `path`
    if image_format == "tar.gz":
        subprocess.run(["tar", "czf", staging_path, "-C", root_directory, "."], check=True)
    else:
        write_oci_layout(path.with_name("layout"), *build_oci_image(root_directory, "2\n"))
        command = ["skopeo", "copy", "-q", "oci:layout", f"{image_format}:{staging_path.name}"]
        subprocess.run(command, cwd=path.parent, check=True)
    staging_path.rename(path)


class FakeRegistry(ThreadingHTTPServer):
    """An OCI registry on a loopback port, with the single image `image_name`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RegistryHandler)
        self.image_name = f"127.0.0.1:{self.server_port}/team/tools"
        self.content_by_reference = {}

    def push_latest(self, root_directory, version):
        """Store an image, move the tag `latest` to it, and return its digest."""
        blobs, manifest_descriptor = build_oci_image(root_directory, version)
        digest = manifest_descriptor["digest"]
        self.content_by_reference |= blobs | {"latest": blobs[digest]}
        return digest


class RegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        reference = self.path.rpartition("/")[2]
        content = self.server.content_by_reference.get(reference, b"{}")
        self.send_response(200)
        self.send_header("Content-Type", MANIFEST_MEDIA_TYPE)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """A running `FakeRegistry`, which skopeo is configured to reach over plain HTTP."""
    with FakeRegistry() as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        config_path = tmp_path / "home/.config/containers/registries.conf"
        config_path.parent.mkdir(parents=True)
        config_path.write_text(f'[[registry]]\nlocation = "{server.image_name}"\ninsecure = true\n')
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.mark.parametrize("image_format", ["directory", "tar.gz", *OCI_FORMATS])
def test_image_in_each_format_is_root_of_fork(image_format, repo, busybox_root, tmp_path, run_in_fork):
    write_image(tmp_path / "an: image", image_format, busybox_root)
    trial = create_trial(tmp_path, repo, {"image": "an: image"})
    command_line = (
        "cat /etc/version /root/.tool/x; id -un; echo $HOME; echo $TOOL_HOME$https_proxy; echo $(ls /old /usr)"
    )

    version, tool_file, user, home, image_variables, existing_paths = run_in_fork(trial, command_line).splitlines()

    assert tool_file == "x"
    assert user == "agent"
    assert home == "/home/agent"
    if image_format in OCI_FORMATS:
        assert version == "2"
        assert image_variables == "/root/.tool"
        assert existing_paths == ""
    else:
        assert version == "1"
        assert image_variables == ""
        assert existing_paths == "/old"
    assert get_or_pin_image_reference(trial, "sample").startswith("an: image (sha256:")


def test_moved_tag_is_ignored_until_pin_is_updated(repo, busybox_root, registry, tmp_path, monkeypatch, run_in_fork):
    first_digest = registry.push_latest(busybox_root, "1\n")
    builder = TrialBuilder.from_repo(tmp_path, repo, {"image": f"{registry.image_name}:latest"}).mine_tasks()
    trial = builder.open_trial()
    [task] = read_tasks(trial.ledger).values()
    first_conditions_hash = resolve_conditions_hash(trial, task)

    second_digest = registry.push_latest(busybox_root, "2\n")
    monkeypatch.setenv("BAKEOFF_CACHE", str(tmp_path / "empty cache"))
    trial = builder.open_trial()
    assert run_in_fork(trial, "cat /etc/version") == "1\n"
    assert resolve_conditions_hash(trial, task) == first_conditions_hash
    assert get_or_pin_image_reference(trial, "sample") == f"{registry.image_name}@{first_digest}"

    update_result = builder.run_command_json("image", "update", in_process=True)
    assert update_result == {"images": {"sample": f"{registry.image_name}@{second_digest}"}}
    trial = builder.open_trial()
    assert run_in_fork(trial, "cat /etc/version") == "2\n"
    assert resolve_conditions_hash(trial, task) != first_conditions_hash


@pytest.mark.exhaustive
def test_engine_builds_each_dockerfile_once_and_serves_local_images(repo, busybox_root, tmp_path, run_in_fork):
    shutil.copytree(busybox_root, tmp_path / "system", symlinks=True)
    with isolate_container_engine("podman"):
        for version in ("one", "one", "two"):
            (tmp_path / "Dockerfile").write_text(f"FROM scratch\nCOPY system /\nENV VERSION={version}\n")
            trial = create_trial(tmp_path, repo, {"image": "Dockerfile"})
            assert run_in_fork(trial, "echo $VERSION") == f"{version}\n"

        first_digest = trial.ledger.read_records(ImagePinned)[0].digest
        subprocess.run(["podman", "tag", first_digest, "localhost/tools:1"], check=True)
        trial = create_trial(tmp_path, repo, {"image": "localhost/tools:1"}, sandbox={"backend": "podman"})
        version, user = run_in_fork(trial, "echo $VERSION; id -un").split()

    assert version == "one"
    assert user == "agent"
    assert len(trial.ledger.read_records(ImagePinned)) == 3


def test_image_root_excludes_repository_code(repo, tmp_path, run_in_fork):
    repository_files = {
        "app/src/shop/core.py": SOURCE_CODE,
        "app/src/shop/edited.py": "later",
        "app/.git/HEAD": "later",
        "lib/site-packages/shop/core.py": SOURCE_CODE,
        "lib/site-packages/shop/__pycache__/core.cpython-311.pyc": "later",
    }
    unrelated_files = {
        "app/node_modules/a.js": "a",
        "lib/other/core.py": "b",
        "lib/LICENSE": LICENSE_TEXT,
        "lib/six.py": VENDORED_CODE,
    }
    create_busybox_root(tmp_path / "root", repository_files | unrelated_files)
    trial = create_trial(tmp_path, repo, {"image": "./root"})

    visible_paths = run_in_fork(trial, "find /app /lib -type f -o -name shop").split()

    assert sorted(visible_paths) == sorted(f"/{path}" for path in unrelated_files)
    assert (tmp_path / "root/app/src/shop/core.py").exists()


def test_setup_uses_image_etc_without_following_its_symlinks(repo, tmp_path, run_in_fork):
    host_directory = tmp_path / "host"
    host_directory.mkdir()
    create_busybox_root(tmp_path / "root", {"etc/version": "3\n", "var/cache/cached": "", "env/stale": ""})
    (tmp_path / "root/etc/ssl").symlink_to(host_directory)
    trial = create_trial(tmp_path, repo, {"image": "root", "setup": "cp /etc/version /var/cache/cached /env"})

    version, *environment_files = run_in_fork(trial, "cat /env/version; ls /env").split()

    assert version == "3"
    assert environment_files == ["cached", "version"]
    assert list(host_directory.iterdir()) == []


@pytest.mark.parametrize(
    ("image_template", "expected_code"),
    [
        ("missing.tar", "image_not_found"),
        ("./protocol.yaml", "image_format_unknown"),
        ("./empty", "image_has_no_shell"),
        ("127.0.0.1:{closed_port}/tools:1", "image_fetch_failed"),
    ],
)
def test_invalid_image_stops_mining_without_rejecting_commits(image_template, expected_code, repo, tmp_path):
    (tmp_path / "empty").mkdir()
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        _, closed_port = reserved_socket.getsockname()
        image = image_template.format(closed_port=closed_port)
        builder = TrialBuilder.from_repo(tmp_path, repo, {"image": image})

        with pytest.raises(InvalidInputError) as raised:
            builder.mine_tasks()

    assert raised.value.code == expected_code
    assert image.removeprefix("./") in raised.value.cause
    assert {line["kind"] for line in builder.open_trial().ledger.read_lines()} <= {ImagePinned.kind}


def test_archive_digest_depends_on_content_and_not_on_path(repo, busybox_root, tmp_path):
    def pin_archive(name, content):
        (tmp_path / name).write_bytes(content)
        return get_or_pin_image_digest(create_trial(tmp_path, repo, {"image": name}), "sample")

    original_digest = pin_archive("a.tar", build_tar(busybox_root))
    moved_digest = pin_archive("b.tar", build_tar(busybox_root))
    modified_digest = pin_archive("b.tar", build_tar(busybox_root, {"new": ""}))

    assert moved_digest == original_digest
    assert modified_digest != original_digest


def test_resolve_image_digest_appends_nothing_to_ledger(repo, busybox_root, tmp_path):
    trial = create_trial(tmp_path, repo, {"image": str(busybox_root)})

    digest = resolve_image_digest(trial, "sample")
    assert trial.ledger.read_lines() == []

    assert get_or_pin_image_digest(trial, "sample") == digest
    assert [pin.digest for pin in trial.ledger.read_records(ImagePinned)] == [digest]
