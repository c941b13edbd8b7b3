"""The kit that an agent gets besides the task: environment variables, files, host tool scripts and the bridge."""

import json
import logging
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.agents.portable import copy_python
from harness.agents.preset import Preset
from harness.errors import InvalidInputError
from harness.gateway.config import GATEWAY_PORT
from harness.gateway.shell_conventions import expand_variables
from harness.git.changes import read_file_from_disk
from harness.git.trees import EXECUTABLE_FILE_MODE, REGULAR_FILE_MODE, GitFile
from harness.protocol.agent import AgentSettings
from harness.sandbox.mount_contents import walk_mount
from harness.utils.cache import get_or_build_entry
from harness.utils.hashing import hash_values

logger = logging.getLogger(__name__)

PACKAGE_MOUNT_POINT = "/bakeoff-agent"
BRIDGE_MOUNT_POINT = "/bakeoff-bridge"
KIT_MOUNT_POINT = "/bakeoff-kit"
GATEWAY_URL = f"http://127.0.0.1:{GATEWAY_PORT}"
PLACEHOLDER_KEY = "bakeoff-placeholder"
BRIDGE_SCRIPT_PATH = Path(__file__).parents[1] / "gateway/bridge.py"
BRIDGE_COMMAND = f"{BRIDGE_MOUNT_POINT}/python -I -S {BRIDGE_MOUNT_POINT}/bridge.py"
PROXY_VARIABLES = {"http_proxy": GATEWAY_URL, "https_proxy": GATEWAY_URL, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0"}
"""As a proxy, the gateway forwards nothing, but it records the hosts that the agent tries to reach."""


def uses_gateway(agent: AgentSettings) -> bool:
    """Return whether `agent` declares a model API, a service or a host tool."""
    return bool(agent.all_apis or agent.services or agent.host_tools)


def build_agent_variables(agent: AgentSettings, preset: Preset | None) -> dict[str, str]:
    """Return the agent's environment: bakeoff's variables, then the preset's, then the agent's `env`.

    In the last two, `${NAME}` expands to a variable that was set earlier.
    """
    env = {"BAKEOFF_MODEL": agent.model or ""} | _build_gateway_variables(agent)
    templates: list[tuple[str, str]] = []
    if preset:
        env["BAKEOFF_AGENT"] = PACKAGE_MOUNT_POINT
        env |= preset.get_side_model_variables(agent)
        if agent.api:
            templates += preset.apis.get(agent.api.kind, {}).items()
        templates += preset.env.items()
    templates += agent.env.items()

    for name, template in templates:
        env[name] = expand_variables(template, env.get)
    return env


def _build_gateway_variables(agent: AgentSettings) -> dict[str, str]:
    env = {}
    for name in agent.all_apis:
        if name:
            env[f"BAKEOFF_API_URL_{_to_variable_suffix(name)}"] = f"{GATEWAY_URL}/apis/{name}"
        else:
            env["BAKEOFF_API_URL"] = f"{GATEWAY_URL}/api"
        env["BAKEOFF_API_KEY"] = PLACEHOLDER_KEY
    if agent.api and agent.api.region:
        env["BAKEOFF_API_REGION"] = agent.api.region

    for name in agent.services:
        env[f"BAKEOFF_SERVICE_URL_{_to_variable_suffix(name)}"] = f"{GATEWAY_URL}/services/{name}"

    if uses_gateway(agent):
        env |= PROXY_VARIABLES
        env |= {name.upper(): value for name, value in PROXY_VARIABLES.items()}
    return env


def _to_variable_suffix(name: str) -> str:
    return name.upper().replace("-", "_")


def build_agent_files(
    agent: AgentSettings, preset: Preset | None, frozen_copies: Mapping[Path, Path]
) -> dict[str, GitFile]:
    """Return the preset's and the agent's `files` by destination. A host path is read from `frozen_copies`.

    The agent's file replaces the preset's, except that two JSON files are merged, with the agent's values preferred.
    """
    files = {}
    if preset:
        env = build_agent_variables(agent, preset)
        for destination, template in preset.files.items():
            files[destination] = GitFile(REGULAR_FILE_MODE, expand_variables(template, env.get).encode())

    for destination, source in agent.files.items():
        for path, file in _iter_source_files(frozen_copies[source], destination):
            if path in files and path.endswith(".json"):
                files[path] = _merge_json_files(files[path], file, source)
            else:
                files[path] = file
    return files


def _iter_source_files(source: Path, destination: str) -> Iterator[tuple[str, GitFile]]:
    """Yield the file `source`, or each file under the directory `source`, with its path under `destination`."""
    for path, status in walk_mount(source):
        if stat.S_ISDIR(status.st_mode):
            continue
        file = read_file_from_disk(path)
        if file:
            yield destination + path.removeprefix(str(source)), file


def _merge_json_files(preset_file: GitFile, agent_file: GitFile, source: Path) -> GitFile:
    try:
        merged_value = _merge_json_values(json.loads(preset_file.data), json.loads(agent_file.data))
    except ValueError as error:
        raise InvalidInputError(
            f"{source} is not JSON: {error}.",
            "Correct it, so that it can be merged with the preset's file.",
            code="agent_file_not_json",
        ) from None
    return GitFile(agent_file.mode, json.dumps(merged_value).encode())


def _merge_json_values(base: Any, override: Any) -> Any:
    """Merge two objects recursively. In every other case, return `override`."""
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {key: _merge_json_values(base.get(key), value) for key, value in override.items()}


def get_or_build_bridge_directory() -> Path:
    """Return the cache entry that holds bridge.py and a minimal Python for it, building it if it is missing."""

    def build_entry(directory: Path) -> None:
        logger.debug("Building the gateway's bridge from %s", sys.executable)
        directory.chmod(0o755)  # A container may run under another uid.
        copy_python(sys.executable, directory)
        (directory / BRIDGE_SCRIPT_PATH.name).write_bytes(BRIDGE_SCRIPT_PATH.read_bytes())

    cache_key = hash_values(os.path.realpath(sys.executable), sys.version, BRIDGE_SCRIPT_PATH.read_text())
    return get_or_build_entry("bridges", cache_key, build_entry)


def build_host_tool_scripts(agent: AgentSettings) -> dict[str, GitFile]:
    """Return a script bin/NAME for each of the agent's host tools, which calls that tool through the bridge."""
    scripts = {}
    for name in agent.host_tools:
        script = f'#!/bin/sh\nexec {BRIDGE_COMMAND} tool {GATEWAY_PORT} {name} "$@"\n'
        scripts[f"bin/{name}"] = GitFile(EXECUTABLE_FILE_MODE, script.encode())
    return scripts
