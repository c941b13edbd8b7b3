"""The protocol of a kit: how its tasks are built and graded, and the recipient's agents."""

from collections.abc import Collection, Mapping
from typing import Any

import yaml
from pydantic import RootModel

from harness.protocol.agent import Agent
from harness.protocol.yaml_loader import load_yaml_document
from harness.trial import Trial

UNEXPORTED_REPOSITORY_KEYS = {"source", "branch", "issues", "prebuilt", "format", "image"}
EXPORTED_SANDBOX_KEYS = {"backend", "memory", "processes", "disk", "output"}
EXPORTED_AGENT_KEYS = {
    "side",
    "command",
    "preset",
    "version",
    "arguments",
    "env",
    "prepare",
    "prepare_timeout",
    "timeout",
    "model",
    "side_models",
    "recipient",
    "terms",
    "simulated",
}
"""Host tools and services belong to the trial's network, and are not exported."""
EXPORTED_API_KEYS = {"kind", "url", "key_env", "key_header", "query", "paths", "cloud", "region", "project"}
"""Headers and key commands belong to the trial's network, and are not exported."""


def render_kit_protocol(
    trial: Trial, repository_overrides: Mapping[str, Mapping[str, str]], agent_names: Collection[str]
) -> str:
    """Return the YAML of a protocol with these repositories and agents, with values as the user wrote them.

    `repository_overrides` holds, for each repository, the keys that point into the kit.
    """
    protocol = trial.protocol
    document = load_yaml_document(trial.protocol_path, RootModel[Any], "protocol").root

    repositories = {}
    for name, overrides in repository_overrides.items():
        section = document["repositories"][name]
        repositories[name] = {**overrides, **_select_keys(section, section.keys() - UNEXPORTED_REPOSITORY_KEYS)}
        if toolchain := protocol.get_repository(name).toolchain:
            repositories[name]["toolchain"] = [str(path) for path in toolchain]

    agents = {}
    api_hosts = set()
    for name in agent_names:
        agent = protocol.get_agent(name)
        if not agent.harness:
            agents[name] = _build_agent_section(agent, document["agents"][name])
            api_hosts |= {api.hosts[0] for api in agent.all_apis.values()}

    sections = {
        "name": "Dev split",
        "repositories": repositories,
        "sandbox": _select_keys(document.get("sandbox"), EXPORTED_SANDBOX_KEYS),
        "agents": agents,
        "policy": {"source_may_go_to": sorted(api_hosts)} if api_hosts and protocol.policy else None,
    }
    return yaml.safe_dump(_drop_empty_values(sections), sort_keys=False, width=1000)


def _build_agent_section(agent: Agent, section: Mapping[str, Any]) -> dict[str, Any]:
    """Return the exported keys of the agent's `section`, with its paths resolved."""
    resolved_values = {
        "preset": agent.preset,
        "mounts": [str(path) for path in agent.mounts],
        "files": {destination: str(path) for destination, path in agent.files.items()},
        "api": _select_keys(section.get("api"), EXPORTED_API_KEYS),
        "apis": {name: _select_keys(section["apis"][name], EXPORTED_API_KEYS) for name in agent.apis},
    }
    return _select_keys(section, EXPORTED_AGENT_KEYS) | _drop_empty_values(resolved_values)


def _select_keys(section: Mapping[str, Any] | None, keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in (section or {}).items() if key in keys}


def _drop_empty_values(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if value}
