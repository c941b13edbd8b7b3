"""The `sandbox` section."""

from typing import Annotated, Literal

from pydantic import PositiveInt

from harness.protocol.fields import CaseInsensitive, ConfigSection, SizeInBytes


class SandboxSettings(ConfigSection):
    """The sandbox back end, and the limits of each fork."""

    backend: Annotated[Literal["bubblewrap", "podman", "docker"], CaseInsensitive] = "bubblewrap"
    """What isolates each fork."""
    memory: SizeInBytes = 4 * 1024**3
    """The memory limit of one fork."""
    processes: PositiveInt = 1024
    """How many processes and threads one fork may have."""
    disk: SizeInBytes = 10 * 1024**3
    """How much one fork may write."""
    output: SizeInBytes = 32 * 1024**2
    """How much one command may print, on each stream."""
