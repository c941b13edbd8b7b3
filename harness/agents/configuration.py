"""An agent's effective settings, and the hash of everything about it that can change its results."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from harness.agents.host_programs import HostPrograms, find_host_programs
from harness.agents.install import InstalledPackage, find_installed_package
from harness.agents.pins import pin_agent, resolve_mount_points, resolve_search_path, select_changed_programs
from harness.agents.preset import Preset, is_preset_file, list_preset_names, load_preset
from harness.errors import InvalidInputError
from harness.protocol.agent import CURATOR_NAME, HARNESS_KEYS, Agent, AgentSettings
from harness.protocol.model import Protocol
from harness.sandbox.mount_contents import compute_content_hash
from harness.trial import Trial
from harness.utils.cache import get_cache_directory
from harness.utils.hashing import hash_values

# The settings that are hashed by value. The four that are subtracted are hashed by the content that they refer to.
HASHED_AGENT_KEYS = {*HARNESS_KEYS, "model", "side_models", "simulated"} - {"mounts", "files", "preset", "version"}
HASHED_API_KEYS = {"kind", "url", "headers", "query", "paths", "cloud", "region", "project"}
HASHED_LIMIT_KEYS = {"memory", "processes", "disk", "output"}
KERNEL_FILESYSTEMS = ("/proc", "/sys")


@dataclass(frozen=True)
class AgentConfiguration:
    """A configuration hash, with the inputs that were read to compute it. A launch uses these, and never rereads."""

    hash: str
    preset: Preset | None
    package: InstalledPackage | None
    content_hashes: dict[Path, str]
    """The content hash of each host path in `mounts` and `files`."""
    mount_points: tuple[Path, ...]
    """The sandbox path of each of `mounts`."""
    search_path: str
    """The PATH of the host tools."""
    programs_by_tool: dict[str, HostPrograms]


_configuration_cache: WeakKeyDictionary[Trial, dict[str, AgentConfiguration]] = WeakKeyDictionary()


def resolve_effective_agent(protocol: Protocol, agent_name: str) -> Agent:
    """Return the agent as it runs: if it names a `harness`, with that agent's command, mounts, tools and limits."""
    agent = protocol.get_agent(agent_name)
    if not agent.harness:
        return agent

    harness_owner = protocol.get_agent(agent.harness)
    overrides = {key: getattr(harness_owner, key) for key in HARNESS_KEYS}
    overrides["env"] = harness_owner.env | agent.env
    overrides["simulated"] = agent.simulated or harness_owner.simulated
    return agent.model_copy(update=overrides)


def resolve_launch_settings(protocol: Protocol, agent_name: str) -> AgentSettings:
    """Return the curator if `agent_name` is its name, and otherwise the result of `resolve_effective_agent`."""
    if protocol.curator and agent_name == CURATOR_NAME:
        return protocol.curator
    return resolve_effective_agent(protocol, agent_name)


def resolve_configuration(trial: Trial, agent_name: str) -> AgentConfiguration:
    """Read and hash the agent's inputs, once for the lifetime of `trial`. Nothing is appended to the ledger.

    Raise `InvalidInputError` if the agent's package is not installed, or if a mount cannot be hashed or would expose
    the trial's private data.
    """
    configuration_by_agent = _configuration_cache.setdefault(trial, {})
    if agent_name not in configuration_by_agent:
        configuration_by_agent[agent_name] = _read_configuration(trial, agent_name)
    return configuration_by_agent[agent_name]


def compute_configuration_hash(trial: Trial, agent_name: str) -> str:
    """Hash the agent's command, mounts, files, host tools, preset, models and APIs, and the limits."""
    return resolve_configuration(trial, agent_name).hash


def pin_configuration(trial: Trial, agent_name: str) -> None:
    """Pin the agent's mount points and host tool programs. Call it before storing its configuration hash."""
    configuration = resolve_configuration(trial, agent_name)
    agent = resolve_launch_settings(trial.protocol, agent_name)
    pin_agent(
        trial, agent_name, agent, configuration.mount_points, configuration.search_path, configuration.programs_by_tool
    )


def load_agent_preset(agent: AgentSettings) -> Preset | None:
    """Load the agent's preset, with the agent's `version` if it pins one. Return None if it has no preset."""
    if not agent.preset:
        return None
    return load_preset(agent.preset, agent.version).select_cloud(agent.api.cloud if agent.api else None)


def resolve_preset_to_install(protocol: Protocol | None, name: str) -> Preset:
    """Return the preset of the agent `name`, or else the built-in preset or preset file `name`.

    A version that `protocol` pins overrides the preset's default.
    """
    agents: dict[str, AgentSettings] = {}
    if protocol:
        agents = {agent_name: resolve_launch_settings(protocol, agent_name) for agent_name in protocol.agents}
        if protocol.curator:
            agents[CURATOR_NAME] = protocol.curator

    if name in agents:
        preset = load_agent_preset(agents[name])
        if preset:
            return preset
        if name not in list_preset_names():
            raise InvalidInputError(
                f"{name} has its own `command`, so there is nothing to install.",
                f"Try it with `bakeoff agent check {shlex.quote(name)}`.",
                code="nothing_to_install",
            )

    preset_name = name if is_preset_file(name) else name.strip().lower()
    pinned_version = next((agent.version for agent in agents.values() if agent.preset == preset_name), None)
    return load_preset(preset_name, pinned_version)


def require_installed_package(trial: Trial, agent_name: str) -> InstalledPackage | None:
    """Return the package that the agent runs, or None if it runs none. Raise `InvalidInputError` if it is missing."""
    preset = load_agent_preset(resolve_launch_settings(trial.protocol, agent_name))
    if preset is None or preset.package is None:
        return None

    package = find_installed_package(preset)
    if package is None:
        raise InvalidInputError(
            f"{agent_name} runs {preset.package} {preset.version}, which is not installed.",
            f"Run `bakeoff agent install {shlex.quote(agent_name)}`.",
            code="agent_not_installed",
        )
    return package


def _read_configuration(trial: Trial, agent_name: str) -> AgentConfiguration:
    """Changing any key of the hashed values changes stored hashes.

    Defaults are excluded, so that a setting added in a later release does not change the hash of an agent without it.
    """
    agent = resolve_launch_settings(trial.protocol, agent_name)
    host_paths = [*agent.mounts, *agent.files.values()]
    for path in host_paths:
        _require_mountable_path(trial, agent_name, path)
    content_hashes = {path: compute_content_hash(path) for path in host_paths}
    mount_points = tuple(resolve_mount_points(trial, agent_name, agent))
    preset = load_agent_preset(agent)
    package = require_installed_package(trial, agent_name)

    search_path = resolve_search_path(trial, agent_name, agent)
    programs_by_tool = {
        name: find_host_programs(tool.command, trial.directory, search_path) for name, tool in agent.host_tools.items()
    }

    values = _collect_hashed_settings(trial, agent) | {
        "mounts": {str(point): content_hashes[path] for path, point in zip(agent.mounts, mount_points, strict=True)},
        "files": {destination: content_hashes[source] for destination, source in agent.files.items()},
        "preset": preset.model_dump(mode="json", exclude_defaults=True) if preset else None,
        "package": package.hash if package else None,
    }
    if changed_programs := select_changed_programs(trial, agent_name, agent, programs_by_tool):
        values["programs"] = changed_programs
    return AgentConfiguration(
        hash_values(values), preset, package, content_hashes, mount_points, search_path, programs_by_tool
    )


def _collect_hashed_settings(trial: Trial, agent: AgentSettings) -> dict[str, object]:
    """Return the part of the configuration hash's input that comes from the protocol alone."""
    spending = trial.protocol.spending
    cap = None
    if agent.all_apis and spending.per_attempt:
        cap = spending.model_dump(
            exclude_defaults=True, include={"per_attempt": True, "prices": set(agent.pinned_models)}
        )

    return agent.model_dump(mode="json", exclude_defaults=True, include=HASHED_AGENT_KEYS) | {
        "apis": {
            api_name: api.model_dump(mode="json", exclude_defaults=True, include=HASHED_API_KEYS)
            for api_name, api in agent.all_apis.items()
        },
        "limits": trial.protocol.sandbox.model_dump(mode="json", exclude_defaults=True, include=HASHED_LIMIT_KEYS),
        "cap": cap,
    }


def _require_mountable_path(trial: Trial, agent_name: str, path: Path) -> None:
    """Raise `InvalidInputError` if `path` is in a kernel filesystem, or overlaps the trial's state or the cache."""
    resolved_path = path.resolve()
    if any(resolved_path.is_relative_to(mount_point) for mount_point in KERNEL_FILESYSTEMS):
        raise InvalidInputError(
            f"{path} exposes the host's live state, so it cannot be sealed.",
            f"Remove it from the `mounts` or `files` of {agent_name}.",
            code="mount_in_kernel_filesystem",
        )

    for private_directory in (trial.state_directory.resolve(), get_cache_directory().resolve()):
        if private_directory.is_relative_to(resolved_path) or resolved_path.is_relative_to(private_directory):
            raise InvalidInputError(
                f"{agent_name} could read {path}, which overlaps {private_directory}, which holds the tasks' answers.",
                "Move the agent to a separate directory, and list that under `mounts`.",
                code="mount_exposes_answers",
            )
