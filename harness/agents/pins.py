"""Agent pins, which keep an agent the same when the trial moves or the caller's PATH changes."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from harness.agents.host_programs import HostPrograms, find_host_programs
from harness.protocol.agent import AgentSettings
from harness.storage.blobs import BlobId
from harness.storage.ledger import FrozenModel, LedgerLine, LedgerRecord
from harness.trial import Trial
from harness.utils.hashing import hash_values

REGISTRATION_KIND = "registration"
PATH_BEARING_KEYS = {"command", "prepare", "env", "arguments"}


class AgentPinned(LedgerRecord):
    """What an agent with mounts or host tools takes from the host."""

    kind = "agent_pinned"

    agent: str
    """The agent's name."""
    programs: dict[str, str]
    """The hash of each host tool's programs, by the hash of its `command`."""
    paths: BlobId
    """The agent's mount points and the PATH of its host tools, as JSON."""


class _PinnedPaths(FrozenModel):
    mount_points: tuple[Path, ...] = ()
    search_path: str | None = None


def is_registered(trial: Trial) -> bool:
    """Return whether the trial has a seal."""
    return _find_sealed_settings_id(trial) is not None


def resolve_mount_points(trial: Trial, agent_name: str, agent: AgentSettings) -> list[Path]:
    """Return the sandbox path of each of `agent.mounts`.

    It is the host path, except that a mount which moved with the trial keeps its pinned path, since the agent's command
    refers to that. If the agent's settings name only the new path, the new path applies.
    """
    if not agent.mounts:
        return []
    pinned_points = _read_pinned_paths(trial, agent_name).mount_points
    settings_text = agent.model_dump_json(include=PATH_BEARING_KEYS)

    mount_points: list[Path] = []
    for path in agent.mounts:
        relative_parts = Path(os.path.relpath(path, trial.directory)).parts
        suffix = tuple(part for part in relative_parts if part != os.pardir)
        candidates = [
            point
            for point in pinned_points
            if point.parts[-len(suffix) :] == suffix
            and point not in (*mount_points, *agent.mounts)
            and (str(point) in settings_text or str(path) not in settings_text)
        ]
        mount_points.append(candidates[0] if candidates and path not in pinned_points else path)
    return mount_points


def resolve_search_path(trial: Trial, agent_name: str, agent: AgentSettings) -> str:
    """Return the PATH of the agent's host tools: the pinned one in a registered trial, and otherwise the caller's.

    The caller's is appended if it has a program that the pinned one lacks. The programs' hash reveals any difference.
    """
    caller_path = os.environ.get("PATH", os.defpath)
    pinned_path = _read_pinned_paths(trial, agent_name).search_path if agent.host_tools else None
    if pinned_path is None or pinned_path == caller_path or not is_registered(trial):
        return caller_path

    extended_path = os.pathsep.join([pinned_path, caller_path])
    for tool in agent.host_tools.values():
        pinned_programs = find_host_programs(tool.command, trial.directory, pinned_path)
        if len(find_host_programs(tool.command, trial.directory, extended_path).paths) > len(pinned_programs.paths):
            return extended_path
    return pinned_path


def select_changed_programs(
    trial: Trial, agent_name: str, agent: AgentSettings, programs_by_tool: Mapping[str, HostPrograms]
) -> dict[str, str]:
    """Return the programs' hash for each host tool whose programs differ from the first pin of its `command`.

    The configuration hash covers only these, so the first pin changes no configuration hash.
    """
    first_hashes: dict[str, str] = {}
    for pin in _read_pins(trial, agent_name):
        first_hashes = pin.programs | first_hashes
    return {
        name: programs.hash
        for name, programs in programs_by_tool.items()
        if first_hashes.get(hash_values(agent.host_tools[name].command), programs.hash) != programs.hash
    }


def pin_agent(
    trial: Trial,
    agent_name: str,
    agent: AgentSettings,
    mount_points: tuple[Path, ...],
    search_path: str,
    programs_by_tool: Mapping[str, HostPrograms],
) -> None:
    """Append a pin of these values, unless the agent has no mounts or host tools, or its latest pin is equal."""
    if not agent.mounts and not agent.host_tools:
        return
    paths = _PinnedPaths(mount_points=mount_points, search_path=search_path if agent.host_tools else None)
    pin = AgentPinned(
        agent=agent_name,
        programs={hash_values(tool.command): programs_by_tool[name].hash for name, tool in agent.host_tools.items()},
        paths=trial.blobs.put(paths.model_dump_json()),
    )
    with trial.ledger.acquire_write_lock():
        if _read_pins(trial, agent_name)[-1:] != [pin]:
            trial.ledger.append(pin)


def _read_pins(trial: Trial, agent_name: str) -> list[AgentPinned]:
    return [pin for pin in trial.ledger.read_records(AgentPinned) if pin.agent == agent_name]


def _read_pinned_paths(trial: Trial, agent_name: str) -> _PinnedPaths:
    """Return the paths of the pin that the latest seal covers, or else of the latest pin.

    A dev run under unsealed settings appends a pin too, which must not affect the sealed agent.
    """
    entries = [entry for entry in trial.ledger.read_entries(AgentPinned) if entry.record.agent == agent_name]
    seal_number = max((line["number"] for line in _read_seal_lines(trial)), default=0)
    sealed_entries = [entry for entry in entries if entry.number < seal_number]
    if sealed_entries:
        return _PinnedPaths.model_validate_json(trial.blobs.get(sealed_entries[-1].record.paths))

    paths = _PinnedPaths.model_validate_json(trial.blobs.get(entries[-1].record.paths)) if entries else _PinnedPaths()
    if settings_id := _find_sealed_settings_id(trial):  # A seal of release 0.2.0 has mount points, but no pin.
        agent = trial.protocol.agents.get(agent_name)
        harness_owner = agent.harness if agent and agent.harness else agent_name
        sealed_mounts = json.loads(trial.blobs.get(settings_id)).get(f"agents.{harness_owner}.mounts")
        return _PinnedPaths(mount_points=sealed_mounts or paths.mount_points, search_path=paths.search_path)
    return paths


def _read_seal_lines(trial: Trial) -> list[LedgerLine]:
    """Return the registration records as stored, because their type belongs to a higher layer."""
    return [line for line in trial.ledger.read_lines() if line["kind"] == REGISTRATION_KIND]


def _find_sealed_settings_id(trial: Trial) -> BlobId | None:
    seal_lines = _read_seal_lines(trial)
    return seal_lines[-1]["data"]["settings"] if seal_lines else None
