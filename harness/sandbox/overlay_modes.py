"""Detection of the fastest method by which bubblewrap can give a fork writable layers on this machine."""

import logging
import re
import shlex
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from harness.sandbox.base import SandboxError
from harness.sandbox.overlay_layers import write_whiteouts
from harness.utils.cache import create_scratch_directory
from harness.utils.subprocesses import run_subprocess

logger = logging.getLogger(__name__)

OverlayMode = Literal["native", "mount_first", "copy"]
"""Fastest first: bubblewrap mounts the overlay; it is mounted before bubblewrap starts; or the layers are copied."""

BUBBLEWRAP_PROBE_OPTIONS = ("--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc")
PROBE_TIMEOUT_SECONDS = 60


class _NamespaceSysctl(NamedTuple):
    name: str
    blocking_value: str
    remedy: str


_NAMESPACE_SYSCTLS = (
    _NamespaceSysctl(
        "kernel.apparmor_restrict_unprivileged_userns",
        "1",
        "Run `scripts/setup`, which gives bubblewrap alone an AppArmor profile.",
    ),
    _NamespaceSysctl(
        "kernel.unprivileged_userns_clone", "0", "Run `sudo sysctl -w kernel.unprivileged_userns_clone=1`."
    ),
    _NamespaceSysctl("user.max_user_namespaces", "0", "Run `sudo sysctl -w user.max_user_namespaces=15000`."),
)


@cache
def detect_overlay_mode(bubblewrap_executable: str) -> OverlayMode:
    """Return the fastest mode that passes a probe. Raises `SandboxError` if bubblewrap cannot start any sandbox."""
    if _probe_overlay_mode(bubblewrap_executable, "native"):
        return "native"

    _run_probe([bubblewrap_executable, *BUBBLEWRAP_PROBE_OPTIONS, "true"])
    if _probe_overlay_mode(bubblewrap_executable, "mount_first"):
        return "mount_first"
    return "copy"


def format_overlay_options(layers: Sequence[Path], upper_directory: Path, work_directory: Path) -> str:
    """Return the overlayfs mount options for `layers`, which are ordered lowest first."""
    lowerdir = ":".join(_escape_mount_option(layer) for layer in reversed(layers))
    upperdir = _escape_mount_option(upper_directory)
    workdir = _escape_mount_option(work_directory)
    return f"userxattr,lowerdir={lowerdir},upperdir={upperdir},workdir={workdir}"


def wrap_with_overlay_mount(
    layers: Sequence[Path], upper_directory: Path, work_directory: Path, command: list[str]
) -> list[str]:
    """Return an argv that runs `command` in a mount namespace with the overlay mounted on `upper_directory`.

    Bubblewrap before 0.11 cannot mount an overlay itself.
    """
    mount_executable = shutil.which("mount") or "mount"
    unshare_executable = shutil.which("unshare") or "unshare"
    options = format_overlay_options(layers, upper_directory, work_directory)
    mount_line = shlex.join([mount_executable, "-t", "overlay", "overlay", "-o", options, str(upper_directory)])
    return [unshare_executable, "-Urm", "/bin/sh", "-c", f'{mount_line} && exec "$@"', "sh", *command]


def _escape_mount_option(path: Path) -> str:
    return re.sub(r"([\\,:])", r"\\\1", str(path))


def _probe_overlay_mode(bubblewrap_executable: str, mode: OverlayMode) -> bool:
    """Return whether an overlay in `mode` supports whiteouts and opaque directories on the cache's filesystem."""
    with create_scratch_directory() as scratch_directory:
        lower_directory = scratch_directory / "lower"
        upper_directory = scratch_directory / "upper"
        work_directory = scratch_directory / "work"
        for directory in (lower_directory, lower_directory / "replaced", upper_directory, work_directory):
            directory.mkdir()

        mount_point = str(upper_directory)
        # Replacing a directory requires extended attributes, which some filesystems lack.
        replace_command = ["/bin/sh", "-c", 'rmdir "$0/replaced" && mkdir "$0/replaced"', mount_point]
        command = [bubblewrap_executable, *BUBBLEWRAP_PROBE_OPTIONS]
        if mode == "native":
            command += ["--overlay-src", str(lower_directory)]
            command += ["--overlay", str(upper_directory), str(work_directory), mount_point]
        else:
            command += ["--bind", str(upper_directory), mount_point]
            command = wrap_with_overlay_mount([lower_directory], upper_directory, work_directory, command)

        try:
            write_whiteouts(upper_directory, ["deleted"])
            _run_probe(command + replace_command)
        except (OSError, SandboxError) as error:
            logger.debug("Overlay mode %s is unavailable: %s", mode, error)
            return False
        return True


def _run_probe(command: Sequence[str]) -> None:
    """Run `command`, and raise `SandboxError` unless it succeeds. It is logged, so it must hold no variable value."""
    try:
        run_subprocess(command, timeout=PROBE_TIMEOUT_SECONDS, build_error=_build_probe_error)
    except OSError as error:
        raise _build_probe_error(str(error)) from None


def _build_probe_error(message: str) -> SandboxError:
    return SandboxError(
        f"bubblewrap cannot start a sandbox here: {message}",
        f"{_explain_enabling_user_namespaces()} Or set `sandbox: {{backend: podman}}` or `docker`.",
        code="user_namespaces_unavailable",
    )


def _explain_enabling_user_namespaces() -> str:
    for sysctl in _NAMESPACE_SYSCTLS:
        path = Path("/proc/sys", *sysctl.name.split("."))
        if path.exists() and path.read_text().strip() == sysctl.blocking_value:
            return f"User namespaces are blocked. {sysctl.remedy}"
    return "Allow user namespaces; in a container, that requires `--privileged`."
