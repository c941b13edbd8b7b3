"""The state that all containers of one backend share: the engine, the user, the label and the base image."""

import io
import json
import os
import tarfile
import threading

from harness.sandbox.base import RootFilesystem
from harness.sandbox.container.engine import ContainerEngine
from harness.sandbox.container.ownership import ROOT_UID, UNPRIVILEGED_UID
from harness.utils.cache import get_cache_directory
from harness.utils.hashing import hash_values


class ContainerRuntime:
    """The engine `engine_name` as configured for this user. Raises `SandboxError` if it does not respond."""

    def __init__(self, engine_name: str) -> None:
        self.engine = ContainerEngine(engine_name)
        engine_info = json.loads(self.engine.run_checked_command("info", "--format", "{{json .}}"))
        server_errors = engine_info.get("ServerErrors")
        if server_errors:
            raise self.engine.create_error(" ".join(server_errors))

        self.is_rootless: bool = engine_name == "podman" and engine_info["host"]["security"]["rootless"]
        self.needs_chown = os.getuid() == ROOT_UID
        self.uid = UNPRIVILEGED_UID if self.needs_chown else os.getuid()
        self.gid = UNPRIVILEGED_UID if self.needs_chown else os.getgid()

        cache_id = hash_values(os.uname().nodename, str(get_cache_directory()))[:16]
        self.container_label = f"bakeoff.cache={cache_id}"
        """Identifies the containers whose forks are in this machine's cache."""

        self._available_images: set[str] = set()
        self._image_lock = threading.Lock()

    def get_or_import_empty_image(self, root: RootFilesystem) -> str:
        """Return the name of an image that holds only the top-level symlinks of `root`, importing it if necessary."""
        image_name = f"localhost/bakeoff-empty:{hash_values(root.symlinks)[:16]}"
        with self._image_lock:
            if image_name not in self._available_images:
                if not self.engine.find_image_id(image_name):
                    self.engine.run_checked_command("import", "-", image_name, stdin=_build_symlink_archive(root))
                self._available_images.add(image_name)
        return image_name


def _build_symlink_archive(root: RootFilesystem) -> bytes:
    """Return a tar archive of the top-level symlinks of `root`, with one more so that it is never empty."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for link_path, link_target in [*root.symlinks, ("/.bakeoff", ".")]:
            member = tarfile.TarInfo(link_path.lstrip("/"))
            member.type = tarfile.SYMTYPE
            member.linkname = link_target
            archive.addfile(member)
    return buffer.getvalue()
