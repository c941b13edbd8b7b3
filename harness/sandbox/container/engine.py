"""The `podman` and `docker` command lines, which are compatible in everything that bakeoff uses."""

import re
import shutil
import subprocess
from pathlib import Path

from harness.sandbox.base import SandboxError
from harness.utils.subprocesses import run_subprocess

ENGINE_TIMEOUT_SECONDS = 60
MAX_ERROR_CHARACTERS = 500
NEXT_STEP_BY_ENGINE = {
    "podman": "Check that `podman info` works for this user.",
    "docker": "Start the Docker daemon, and check that `docker info` works for this user (the `docker` group).",
}


class ContainerEngine:
    """The client of the engine `name`, "podman" or "docker". Raises `SandboxError` if it is not installed."""

    def __init__(self, name: str) -> None:
        executable = shutil.which(name)
        if executable is None:
            raise SandboxError(
                f"{name} is not installed.",
                "Install it, or set `sandbox: {backend: bubblewrap}`.",
                code="container_engine_not_installed",
            )
        self.name = name
        self.executable = executable

    def run_command(self, *arguments: str | Path) -> subprocess.CompletedProcess[bytes]:
        """Run a subcommand, and return its result whatever its exit code. Raises `SandboxError` if it times out."""
        command = [self.executable, *arguments]
        return run_subprocess(
            command, timeout=ENGINE_TIMEOUT_SECONDS, allowed_exit_codes=None, build_error=self.create_error
        )

    def run_checked_command(
        self, *arguments: str | Path, stdin: bytes = b"", timeout: float | None = ENGINE_TIMEOUT_SECONDS
    ) -> str:
        """Run a subcommand, and return its stripped stdout. Raises `SandboxError` if it fails or times out."""
        command = [self.executable, *arguments]
        process = run_subprocess(command, stdin=stdin, timeout=timeout, build_error=self.create_error)
        return process.stdout.decode(errors="replace").strip()

    def create_error(self, message: str) -> SandboxError:
        """Return the error for a failure of this engine. Only the end of a long `message` is kept."""
        return SandboxError(
            f"{self.name} failed: {message[-MAX_ERROR_CHARACTERS:]}",
            NEXT_STEP_BY_ENGINE[self.name],
            code="container_engine_failed",
        )

    def remove_containers(self, *container_names: str) -> None:
        """Kill and remove containers, with their anonymous volumes. A missing container is not an error."""
        options = ["--force", "--volumes"]
        if self.name == "podman":
            options.append("--time=0")
        self.run_command("rm", *options, *container_names)

    def find_image_id(self, reference: str) -> str | None:
        """Return the id of the local image `reference`, or None if the engine does not have it."""
        return self._inspect_image(reference, "{{.Id}}")

    def find_image_digest(self, reference: str) -> str | None:
        """Return the registry digest of the local image `reference`, or its id if it has none, or None if absent."""
        return self._inspect_image(reference, "{{.RepoDigests}} {{.Id}}")

    def _inspect_image(self, reference: str, template: str) -> str | None:
        """Return the first SHA-256 digest in the output of `image inspect --format template`."""
        process = self.run_command("image", "inspect", "--format", template, "--", reference)
        if process.returncode:
            return None
        if match := re.search(r"[0-9a-f]{64}", process.stdout.decode()):
            return f"sha256:{match[0]}"
        return None
