"""Preparation of an agent's launch on the driver, which finds configuration errors before any attempt starts."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.agents.configuration import (
    AgentConfiguration,
    pin_configuration,
    resolve_configuration,
    resolve_launch_settings,
)
from harness.agents.host_programs import HostPrograms
from harness.agents.install import InstalledPackage, require_intact_package
from harness.agents.kit import build_agent_files
from harness.agents.pins import is_registered
from harness.agents.preset import Preset
from harness.agents.spending import SpendTracker
from harness.errors import InvalidInputError
from harness.gateway.faults import TRIAL_BUDGET_FAULT
from harness.gateway.shell_conventions import list_referenced_variables
from harness.git.changes import FileChanges
from harness.git.trees import GitFile
from harness.protocol.agent import AgentSettings
from harness.protocol.api import Api, Endpoint, Spending
from harness.protocol.model import Protocol
from harness.sandbox.base import Mount
from harness.sandbox.frozen_mounts import get_or_build_frozen_copy
from harness.trial import Trial
from harness.workspace.toolchain_pins import pin_trial_toolchains

HOME_PREFIX = "~/"


@dataclass(frozen=True)
class AgentLaunchConfig:
    """Everything that is needed to start an agent, on any task and any machine. It contains no key."""

    agent_name: str
    agent: AgentSettings
    configuration_hash: str
    preset: Preset | None
    package: InstalledPackage | None
    files: dict[str, GitFile]
    """The preset's and the agent's files, by destination."""
    mounts: tuple[Mount, ...]
    """The frozen copies of the agent's mounts."""
    programs_by_tool: dict[str, HostPrograms]
    """The programs of the agent's host tools, as the configuration hash covers them."""
    spending: Spending
    trial_directory: Path
    key_variables: frozenset[str]
    """The variables that hold the keys of all agents, because a host tool can read them all."""

    @property
    def workspace_files(self) -> FileChanges:
        """The files that are written to the workspace."""
        return {path: file for path, file in self.files.items() if not path.startswith(HOME_PREFIX)}

    @property
    def home_files(self) -> dict[str, GitFile]:
        """The files that are written to the agent's home directory, by path relative to it."""
        return {
            path.removeprefix(HOME_PREFIX): file for path, file in self.files.items() if path.startswith(HOME_PREFIX)
        }


def prepare_launch(trial: Trial, agent_name: str) -> AgentLaunchConfig:
    """Validate the agent's settings, probe its keys over the network, and return its launch configuration.

    Its mounts and files are copied into the cache.
    Raise `InvalidInputError` for a setting or key that cannot work, and `InfrastructureError` if the cap is spent.
    """
    protocol = trial.protocol
    agent = resolve_launch_settings(protocol, agent_name)
    if agent_name in protocol.agents:
        agent = _equalize_api_limits(agent, protocol)
    configuration = resolve_configuration(trial, agent_name)
    preset = configuration.preset

    _require_compatible_api(agent_name, agent, preset)
    _require_enforceable_caps(agent_name, agent, protocol.spending)
    if agent.all_apis and not SpendTracker(trial).charge(0):
        raise TRIAL_BUDGET_FAULT.to_error()
    for endpoint in _list_endpoints(agent):
        from harness.gateway.key_probe import require_valid_key  # Imported lazily, because it loads aiohttp.

        require_valid_key(endpoint, agent.model, trial.directory)

    if preset and configuration.package:
        require_intact_package(preset, configuration.package)
    frozen_copies = {
        path: get_or_build_frozen_copy(path, content_hash)
        for path, content_hash in configuration.content_hashes.items()
    }
    mounts = [
        Mount(frozen_copies[path], str(mount_point))
        for path, mount_point in zip(agent.mounts, configuration.mount_points, strict=True)
    ]
    files = build_agent_files(agent, preset, frozen_copies)

    return AgentLaunchConfig(
        agent_name=agent_name,
        agent=_apply_search_path(agent, configuration),
        configuration_hash=configuration.hash,
        preset=preset,
        package=configuration.package,
        files=files,
        mounts=tuple(mounts),
        programs_by_tool=configuration.programs_by_tool,
        spending=protocol.spending,
        trial_directory=trial.directory,
        key_variables=_collect_key_variables(protocol),
    )


def pin_launch_inputs(trial: Trial, agent_names: Iterable[str]) -> None:
    """Append the missing pins of `agent_names`, and of the toolchains if the trial's seal predates such pins."""
    for agent_name in agent_names:
        pin_configuration(trial, agent_name)
    if is_registered(trial):
        pin_trial_toolchains(trial, update=False)


def _apply_search_path(agent: AgentSettings, configuration: AgentConfiguration) -> AgentSettings:
    """Return `agent` with host tools that run with the PATH on which their programs were hashed."""
    assignment = f"export PATH={shlex.quote(configuration.search_path)}"
    host_tools = {
        name: tool.model_copy(update={"command": f"{assignment}; {tool.command}"})
        for name, tool in agent.host_tools.items()
    }
    return agent.model_copy(update={"host_tools": host_tools})


def _list_endpoints(agent: AgentSettings) -> list[Endpoint]:
    return [*agent.all_apis.values(), *agent.services.values()]


def _collect_key_variables(protocol: Protocol) -> frozenset[str]:
    """Return the variables that any endpoint of an agent or of the curator names in `key_env` or `headers`."""
    variables = set()
    for agent in filter(None, [*protocol.agents.values(), protocol.curator]):
        for endpoint in _list_endpoints(agent):
            if endpoint.key_env:
                variables.add(endpoint.key_env)
            for header_value in endpoint.headers.values():
                variables.update(list_referenced_variables(header_value))
    return frozenset(variables)


def _equalize_api_limits(agent: AgentSettings, protocol: Protocol) -> AgentSettings:
    """Give each API of `agent` the protocol's highest `retries`, and the lowest `concurrency` for its `url`."""
    protocol_apis = [api for other_agent in protocol.agents.values() for api in other_agent.all_apis.values()]

    def equalize_api(api: Api) -> Api:
        concurrency = min(other_api.concurrency for other_api in protocol_apis if other_api.url == api.url)
        retries = max(other_api.retries for other_api in protocol_apis)
        return api.model_copy(update={"concurrency": concurrency, "retries": retries})

    main_api = equalize_api(agent.api) if agent.api else None
    named_apis = {name: equalize_api(api) for name, api in agent.apis.items()}
    return agent.model_copy(update={"api": main_api, "apis": named_apis})


def _require_compatible_api(agent_name: str, agent: AgentSettings, preset: Preset | None) -> None:
    """Require an `api` of a kind that the preset supports, and a `model` for any API whose pin is enforced."""
    if preset and preset.apis and not (agent.api and agent.api.kind in preset.apis):
        raise InvalidInputError(
            f"The preset of {agent_name} needs an `api` of kind {' or '.join(preset.apis)}.",
            "Correct its `api` in protocol.yaml.",
            code="api_kind_unsupported",
        )
    if not agent.model and any(api.kind != "other" for api in agent.all_apis.values()):
        raise InvalidInputError(
            f"{agent_name} has an API but no `model`, so every call would be refused.",
            "Set its `model` in protocol.yaml.",
            code="model_not_pinned",
        )


def _require_enforceable_caps(agent_name: str, agent: AgentSettings, spending: Spending) -> None:
    """If `spending` has a cap, require that the cost of every call of `agent` can be computed."""
    if not agent.all_apis or not spending.has_cap:
        return
    if any(api.kind == "other" for api in agent.all_apis.values()):
        raise InvalidInputError(
            f"The tokens of an API of kind `other` cannot be counted, so no cap can be enforced for {agent_name}.",
            "Remove the caps under `spending`.",
            code="tokens_not_countable",
        )
    for model in agent.pinned_models:
        if model not in spending.prices:
            raise InvalidInputError(
                f"No cap can be enforced while {model} has no price.",
                "Add it under `spending.prices`.",
                code="model_has_no_price",
            )
