"""The forms of a repository's `image` (reference, archive, directory, Dockerfile): their digests, and fetching them."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InvalidInputError
from harness.sandbox.container.engine import ContainerEngine
from harness.sandbox.tar_stream import hash_tar_stream
from harness.utils.cache import create_scratch_directory, get_or_build_entry
from harness.utils.hashing import hash_bytes, hash_values
from harness.utils.subprocesses import run_subprocess
from harness.utils.text import strip_url_credentials

DOCKERFILE_NAME_PATTERN = re.compile(r"(?i)(.*\.)?(docker|container)file(\.(?!t?gz$|tar)[\w-]+)?")
TRANSPORT_PREFIX_PATTERN = re.compile(r"^(docker://|docker-daemon:|containers-storage:)")
ENGINE_BY_TRANSPORT_PREFIX = {"docker-daemon:": "docker", "containers-storage:": "podman"}
OCI_LAYOUT_REFERENCE = "layout:image"
"""The relative directory and the tag to which `fetch_oci_layout` copies an image."""
UMOCI_COMPRESSION_OPTIONS = ("--dest-compress-format=gzip", "--dest-compress-level=1")
"""Options that make skopeo write layers in a format that umoci reads."""

CORRECT_IMAGE_NEXT_STEP = "Correct `image` in protocol.yaml."
UPDATE_IMAGE_NEXT_STEP = (
    "Load that image into the engine; or run `bakeoff image update` to pin the current one, and rerun its attempts."
)
FETCH_IMAGE_NEXT_STEP = (
    "Check `image` in protocol.yaml, and that `skopeo login` or `docker login` was run. Start a path with ./, "
    "and an image that only an engine has with docker-daemon: or containers-storage:."
)


def run_image_tool(
    program: str,
    *arguments: str | Path,
    error_prefix: str,
    code: str,
    next_step: str = CORRECT_IMAGE_NEXT_STEP,
    cwd: Path | None = None,
) -> bytes:
    """Run `program` and return its stdout.

    If it fails, raise an `InvalidInputError` with `code` and `next_step`, whose cause starts with `error_prefix`.
    """
    if not shutil.which(program):
        raise InvalidInputError(
            f"{error_prefix}: {program} is not installed.",
            f"Run `apt-get install {program}`.",
            code="image_tool_not_installed",
        )

    def build_error(stderr: str) -> InvalidInputError:
        return InvalidInputError(f"{strip_url_credentials(error_prefix)}: {stderr}", next_step, code=code)

    return run_subprocess([program, *arguments], cwd=cwd, build_error=build_error).stdout


@dataclass(frozen=True)
class ImageSource:
    """The value of a repository's `image`. Its methods raise `InvalidInputError` if the image is unavailable."""

    name: str
    """An OCI reference, or an absolute path."""
    backend: str
    """The sandbox back end. If it is a container engine, its images are used before a registry's."""

    @property
    def path(self) -> Path | None:
        """The resolved path that `name` is, or None if `name` is a reference."""
        if not self.name.startswith("/"):
            return None
        if not os.path.exists(self.name):
            raise InvalidInputError(
                f"The image {self.name} does not exist.", CORRECT_IMAGE_NEXT_STEP, code="image_not_found"
            )
        return Path(self.name).resolve()

    @property
    def dockerfile(self) -> Path | None:
        """The Dockerfile that `path` is or, unless it is a root file system, contains. None if there is none."""
        path = self.path
        if path is None:
            return None
        if path.is_dir() and not (path / "bin").exists():
            return next(filter(Path.is_file, (path / "Dockerfile", path / "Containerfile")), None)
        return path if path.is_file() and DOCKERFILE_NAME_PATTERN.fullmatch(path.name) else None

    def compute_fingerprint(self) -> str:
        """Return a location-independent hash of the Dockerfile, files or reference. A pin lasts until it changes."""
        dockerfile = self.dockerfile
        if dockerfile:
            return hash_bytes(dockerfile.read_bytes())
        path = self.path
        return _hash_path_content(path) if path else hash_values(self.name)

    def resolve_digest(self) -> str:
        """Return the image's current digest. This builds a Dockerfile, and may query an engine or a registry."""
        dockerfile = self.dockerfile
        if dockerfile:
            return self._build_dockerfile(dockerfile)
        path = self.path
        if path:
            return f"sha256:{_hash_path_content(path)}"

        engine = self._select_source_engine()
        engine_digest = engine.find_image_digest(self._reference) if engine else None
        if engine_digest:
            return engine_digest
        manifest = self._run_skopeo("inspect", "--raw", self._format_registry_source(self._reference))
        return f"sha256:{hash_bytes(manifest)}"

    def fetch_oci_layout(self, image_digest: str, directory: Path) -> bool:
        """Copy the image to `OCI_LAYOUT_REFERENCE` in `directory`. For a plain root file system, just return False."""
        source = self._prepare_skopeo_source(image_digest, directory)
        if source is None:
            return False
        destination = f"oci:{OCI_LAYOUT_REFERENCE}"
        self._run_skopeo("copy", "--quiet", *UMOCI_COMPRESSION_OPTIONS, source, destination, cwd=directory)
        return True

    def format_pinned_reference(self, image_digest: str) -> str:
        """Return a name by which someone else can obtain the same image. It is stored, so its format is fixed."""
        if self.name.startswith("/"):
            return f"{os.path.basename(self.name)} ({image_digest})"
        return f"{strip_tag_and_digest(self._reference)}@{image_digest}"

    @property
    def _reference(self) -> str:
        """`name` without its transport prefix."""
        return TRANSPORT_PREFIX_PATTERN.sub("", self.name)

    def _prepare_skopeo_source(self, image_digest: str, directory: Path) -> str | None:
        """Return the image as a source for `skopeo copy` in `directory`, or None if it is a plain root file system."""
        if self.dockerfile:
            return self._export_engine_image(self._select_build_engine(), image_digest, directory)

        path = self.path
        if path:
            transport = _detect_transport(path)
            if transport is None:
                return None
            (directory / "source").symlink_to(path)  # skopeo would parse a colon in `path` as the start of a tag
            return f"{transport}:source"

        pinned_reference = self.format_pinned_reference(image_digest)
        engine = self._select_source_engine()
        if engine:
            image_id = engine.find_image_id(pinned_reference) or engine.find_image_id(image_digest)
            if image_id:
                return self._export_engine_image(engine, image_id, directory)
        return self._format_registry_source(pinned_reference)

    def _select_source_engine(self) -> ContainerEngine | None:
        """Return the engine that the transport prefix or else the back end names, or None for bubblewrap."""
        for prefix, engine_name in ENGINE_BY_TRANSPORT_PREFIX.items():
            if self.name.startswith(prefix):
                return ContainerEngine(engine_name)
        return None if self.backend == "bubblewrap" else ContainerEngine(self.backend)

    def _select_build_engine(self) -> ContainerEngine:
        """Return the back end's engine or, for bubblewrap, the first engine that is installed."""
        if self.backend != "bubblewrap":
            return ContainerEngine(self.backend)
        for engine_name in ("podman", "docker"):
            if shutil.which(engine_name):
                return ContainerEngine(engine_name)
        raise InvalidInputError(
            f"Building {self.name} requires Podman or Docker.",
            "Run `apt-get install podman`.",
            code="image_tool_not_installed",
        )

    def _format_registry_source(self, reference: str) -> str:
        """Return `reference` as a skopeo source in a registry. Raise an error if `name` specifies an engine instead."""
        if self.name.startswith(tuple(ENGINE_BY_TRANSPORT_PREFIX)):
            raise InvalidInputError(
                f"The engine does not have the image {reference}, or does not respond.",
                UPDATE_IMAGE_NEXT_STEP,
                code="image_not_found",
            )
        tagged_name, _, digest = reference.partition("@")
        return f"docker://{strip_tag_and_digest(tagged_name)}@{digest}" if digest else f"docker://{tagged_name}"

    def _run_skopeo(self, *arguments: str, cwd: Path | None = None) -> bytes:
        return run_image_tool(
            "skopeo",
            *arguments,
            cwd=cwd,
            error_prefix=f"Cannot get the image {self.name}",
            code="image_fetch_failed",
            next_step=FETCH_IMAGE_NEXT_STEP,
        )

    def _build_dockerfile(self, dockerfile: Path) -> str:
        """Build `dockerfile` with its directory as the context, and return the image id as `sha256:HEX`."""
        with create_scratch_directory() as directory:
            id_file = directory / "id"
            arguments = ("build", "--iidfile", id_file, "--file", dockerfile, dockerfile.parent)
            run_image_tool(
                self._select_build_engine().name,
                *arguments,
                error_prefix=f"Cannot build {dockerfile}",
                code="image_build_failed",
                next_step=f"Correct {dockerfile.name}.",
            )
            return "sha256:" + id_file.read_text().strip().removeprefix("sha256:")

    def _export_engine_image(self, engine: ContainerEngine, image_id: str, directory: Path) -> str:
        """Save an engine's image in `directory`, and return it as a skopeo source. Rebuild it if the engine lost it."""
        dockerfile = self.dockerfile
        if dockerfile and not engine.find_image_id(image_id):
            rebuilt_id = self._build_dockerfile(dockerfile)
            if rebuilt_id != image_id:
                raise InvalidInputError(
                    f"{dockerfile} no longer builds the image that this trial pinned, {image_id}.",
                    UPDATE_IMAGE_NEXT_STEP,
                    code="image_digest_mismatch",
                )

        engine.run_checked_command("save", "--output", directory / "saved.tar", image_id, timeout=None)
        return "docker-archive:saved.tar"


def strip_tag_and_digest(reference: str) -> str:
    """Return an image reference without its `:tag` and `@digest`."""
    return re.sub(r"(:[^/:@]+)?(@.*)?$", "", reference)


def _detect_transport(path: Path) -> str | None:
    """Return skopeo's name for the format of a directory or an archive, or None for a plain root file system."""
    if path.is_dir():
        return "oci" if (path / "oci-layout").is_file() else None

    arguments = ("--list", "--force-local", "--file", path)
    listing = run_image_tool(
        "tar", *arguments, error_prefix=f"{path} is neither an archive nor a Dockerfile", code="image_format_unknown"
    )
    member_names = {name.removeprefix(b"./") for name in listing.splitlines()}
    if b"manifest.json" in member_names:
        return "docker-archive"
    if b"oci-layout" in member_names:
        return "oci-archive"
    return None


def _hash_path_content(path: Path) -> str:
    """Return the SHA-256 of a file or a directory tree.

    It may be gigabytes, so the hash is cached until the name, inode, size or change time of one of its files changes.
    """
    if path == Path("/"):
        raise InvalidInputError(
            "The image is /, the host's root directory.",
            "Remove `image` to use the host's toolchain.",
            code="image_is_host_root",
        )

    def write_hash(entry_path: Path) -> None:
        if path.is_dir():
            content_hash = hash_tar_stream(path)
        else:
            with path.open("rb") as file:
                content_hash = hashlib.file_digest(file, "sha256").hexdigest()
        (entry_path / "hash").write_text(content_hash)

    arguments = (path, "-xdev", "-printf", r"%P %i %s %C@\0")
    listing = run_image_tool(
        "find", *arguments, error_prefix=f"Cannot read the image {path}", code="image_not_readable"
    )
    entry_path = get_or_build_entry("image-hashes", hash_values(str(path), hash_bytes(listing)), write_hash)
    return (entry_path / "hash").read_text()
