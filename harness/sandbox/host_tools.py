"""Discovery of the development tools that are installed on the host."""

import os
import shutil
from collections.abc import Set as AbstractSet
from functools import cache
from pathlib import Path

from harness.errors import InfrastructureError
from harness.utils.subprocesses import run_subprocess

DEFAULT_TOOLS = ("python3", "node", "git")
SUPPORTED_TOOLS = (
    *DEFAULT_TOOLS,
    "uv",
    "poetry",
    "pnpm",
    "yarn",
    "bun",
    "deno",
    "go",
    "cargo",
    "java",
    "mvn",
    "gradle",
    "ruby",
)
"""The order determines a root's PATH and identity, which are hashed."""
JAVA_BUILD_TOOLS = frozenset({"mvn", "gradle", "gradlew", "mvnw"})
EXECUTABLE_PATH_QUERIES = {
    "python3": ("-I", "-S", "-c", "import os, sys; print(os.path.realpath(sys.executable))"),
    "node": ("-p", "process.execPath"),
    "ruby": ("-e", "print RbConfig.ruby"),
}
"""Arguments that make a tool print its own path. A version manager puts only a shim on PATH."""
QUERY_TIMEOUT_SECONDS = 20


def list_required_tool_names(command_tokens: AbstractSet[str]) -> list[str]:
    """Return the supported tools that are defaults or that `command_tokens` require, whether or not installed."""
    required_names = {*DEFAULT_TOOLS, *command_tokens}
    if command_tokens & JAVA_BUILD_TOOLS:
        required_names.add("java")
    return [name for name in SUPPORTED_TOOLS if name in required_names]


def find_required_tools(command_tokens: AbstractSet[str]) -> dict[str, Path]:
    """Return the executables, by name, of the required tools that are on the caller's PATH."""
    search_path = os.environ.get("PATH", os.defpath)
    executables = {}
    for name in list_required_tool_names(command_tokens):
        if executable := find_tool_executable(name, search_path):
            executables[name] = executable
    return executables


@cache
def find_tool_executable(name: str, search_path: str) -> Path | None:
    """Return the executable of the tool `name` on `search_path`, with symlinks and shims resolved, or None.

    For uv, fall back to the copy that bakeoff depends on.
    """
    launcher = shutil.which(name, path=search_path)
    if name == "uv":
        from uv import find_uv_bin  # lazy: most repositories do not use uv

        return Path(launcher or find_uv_bin()).resolve()
    if launcher is None:
        return None

    executable = Path(launcher).resolve()
    rustup = shutil.which("rustup", path=search_path) if name == "cargo" else None
    if rustup:
        return Path(_query_tool(rustup, "which", name) or executable)

    is_shim = "shim" in executable.name or Path(launcher).parent.name == "shims"
    if is_shim and name in EXECUTABLE_PATH_QUERIES:
        reported_path = _query_tool(launcher, *EXECUTABLE_PATH_QUERIES[name])
        return Path(reported_path) if reported_path else None
    return executable


def get_installation_path(executable: Path) -> Path:
    """Return the installation prefix of `executable`, or `executable` itself if the prefix may hold user files."""
    prefix = executable.parent.parent
    home = Path.home()
    shared_prefixes = (home, *home.parents, home / ".local", home / ".cargo", Path("/opt"))
    if executable.name == "uv" or executable.parent.name != "bin" or prefix in shared_prefixes:
        return executable
    return prefix


def query_tool_version(name: str, executable: Path) -> str:
    """Run the tool `name`, and return the first line of its version output, or "" if it prints none."""
    lines = _query_tool(executable, "version" if name == "go" else "--version").splitlines()
    return lines[0] if lines else ""


def _query_tool(*command: str | Path) -> str:
    """Return the stripped stdout of `command` whatever its exit code, or "" if it cannot start or times out."""
    try:
        process = run_subprocess(command, cwd=Path("/"), timeout=QUERY_TIMEOUT_SECONDS, allowed_exit_codes=None)
    except OSError, InfrastructureError:
        return ""
    return process.stdout.decode(errors="replace").strip()
