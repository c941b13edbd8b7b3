"""Selection of the sandbox backend on this machine."""

import sys

from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.base import Sandbox, SandboxError
from harness.sandbox.bubblewrap import BubblewrapSandbox


def open_local_sandbox(settings: SandboxSettings) -> Sandbox:
    """Return the backend that `settings.backend` names. Raises `SandboxError` if this machine cannot run it."""
    if sys.platform != "linux":
        raise SandboxError(
            f"Forks require bakeoff to run on their Linux kernel, but the platform is {sys.platform}.",
            "Run bakeoff inside your container engine's Linux machine: `podman machine ssh` or `colima ssh`.",
            code="unsupported_platform",
        )
    if settings.backend == "bubblewrap":
        return BubblewrapSandbox()

    from harness.sandbox.container.backend import ContainerSandbox  # lazy: the default backend does not need it

    return ContainerSandbox(settings.backend)
