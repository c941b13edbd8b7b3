"""Toolchain pins. A registered trial runs the host tools that it sealed, whatever the caller's PATH is."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InvalidInputError
from harness.protocol.repository import Repository
from harness.sandbox.backends import list_command_tokens
from harness.sandbox.host_root import read_tool_versions
from harness.sandbox.host_tools import find_required_tools, list_required_tool_names
from harness.sandbox.mount_contents import get_or_compute_content_hash
from harness.storage.blobs import BlobId
from harness.storage.ledger import LedgerRecord
from harness.trial import Trial
from harness.utils.hashing import hash_values

OPERATING_SYSTEM_PART = "operating system"


class ToolchainPinned(LedgerRecord):
    """What a repository's forks take from the host. A later record with the same repository replaces it."""

    kind = "toolchain_pinned"

    repository: str
    """The repository's name in the protocol."""
    hashes: dict[str, str]
    """The hashes of the system's name, each tool's version and executable, `toolchain` and `prebuilt`."""
    executables: BlobId
    """The host path of each tool, as JSON by name. It is null for a tool that was not installed."""


@dataclass(frozen=True)
class PinnedToolchain:
    """The executables that a repository's forks run, and the hashes that they must have."""

    repository_name: str
    repository: Repository
    executables: dict[str, Path]
    expected_hashes: dict[str, str]

    def require_unchanged(self) -> None:
        """Raise `InvalidInputError` if the host differs from the pin. Unmodified files are not read again."""
        actual_hashes = _hash_toolchain(self.repository, self.executables)
        differences = actual_hashes.items() ^ self.expected_hashes.items()
        if differences:
            changed_parts = sorted({part for part, _ in differences})
            raise InvalidInputError(
                f"The toolchain of {self.repository_name} differs from its seal in: {', '.join(changed_parts)}.",
                'Restore the sealed version, or seal this one with `bakeoff amend --why "..."`.',
                code="toolchain_changed",
            )


def find_pinned_toolchain(trial: Trial, repository_name: str) -> PinnedToolchain | None:
    """Return the repository's pinned toolchain without checking it, or None if the repository has no pin."""
    pins = _read_pins(trial, repository_name)
    if not pins:
        return None
    repository = trial.protocol.get_repository(repository_name)
    executables = _resolve_executables(trial, repository, pins[-1])
    return PinnedToolchain(repository_name, repository, executables, pins[-1].hashes)


def find_amended_toolchain_hash(trial: Trial, repository_name: str) -> str | None:
    """Return the hash of the repository's latest pin if it differs from its first, and otherwise None.

    Attempt ids cover only this value, so the first pin changes no id.
    """
    pins = _read_pins(trial, repository_name)
    if not pins or pins[-1].hashes == pins[0].hashes:
        return None
    return hash_values(pins[-1].hashes)


def pin_trial_toolchains(trial: Trial, *, update: bool, repository_names: Collection[str] | None = None) -> list[str]:
    """Pin the toolchain of each repository, or of each in `repository_names`, that has no pin.

    If `update` is true, also replace each outdated pin. Return the names of the repositories whose pin was replaced.
    """
    updated_names = []
    with trial.ledger.acquire_write_lock():
        for name, repository in trial.protocol.repositories.items():
            if repository_names is not None and name not in repository_names:
                continue
            pins = _read_pins(trial, name)
            if pins and not update:
                continue

            executables = _resolve_executables(trial, repository, pins[-1] if pins else None)
            hashes = _hash_toolchain(repository, executables)
            if pins and pins[-1].hashes == hashes:
                continue
            paths = dict.fromkeys(_list_tool_names(repository)) | {
                tool: str(path) for tool, path in executables.items()
            }
            trial.ledger.append(
                ToolchainPinned(repository=name, hashes=hashes, executables=trial.blobs.put(json.dumps(paths)))
            )
            if pins:
                updated_names.append(name)
    return updated_names


def list_replaced_toolchain_pins(trial: Trial, record_number: int) -> list[ToolchainPinned]:
    """Return each pin that was in force at ledger record `record_number`, and from which the latest pin differs."""
    earlier_pins: dict[str, ToolchainPinned] = {}
    latest_pins = {}
    for entry in trial.ledger.read_entries(ToolchainPinned):
        pin = entry.record
        latest_pins[pin.repository] = pin
        if entry.number < record_number or pin.repository not in earlier_pins:
            earlier_pins[pin.repository] = pin
    return [pin for name, pin in earlier_pins.items() if pin.hashes != latest_pins[name].hashes]


def _read_pins(trial: Trial, repository_name: str) -> list[ToolchainPinned]:
    return [pin for pin in trial.ledger.read_records(ToolchainPinned) if pin.repository == repository_name]


def _list_tool_names(repository: Repository) -> list[str]:
    return [] if repository.image else list_required_tool_names(list_command_tokens(repository))


def _resolve_executables(trial: Trial, repository: Repository, pin: ToolchainPinned | None) -> dict[str, Path]:
    """Return each tool's pinned executable. Search PATH for a tool that is not in `pin`, or whose file is missing."""
    pinned_paths: dict[str, str | None] = json.loads(trial.blobs.get(pin.executables)) if pin else {}
    executables = {}
    for name in _list_tool_names(repository):
        pinned_path = pinned_paths.get(name)
        if name in pinned_paths and pinned_path is None:
            continue
        if pinned_path and Path(pinned_path).is_file():
            executables[name] = Path(pinned_path)
        elif executable := find_required_tools({name}).get(name):
            executables[name] = executable
    return executables


def _hash_toolchain(repository: Repository, executables: dict[str, Path]) -> dict[str, str]:
    """Return a hash for each part of the toolchain. No key or value depends on a host path."""
    hashes = {}
    if not repository.image:
        executables = {name: path for name, path in executables.items() if path.is_file()}
        operating_system, *versions = read_tool_versions(executables)
        hashes[OPERATING_SYSTEM_PART] = hash_values(operating_system)
        for (name, executable), version in zip(executables.items(), versions, strict=True):
            hashes[name] = hash_values(version, get_or_compute_content_hash(executable))

    if repository.toolchain:
        hashes["toolchain"] = hash_values(*map(_hash_optional_path, repository.toolchain))
    if repository.prebuilt:
        hashes["prebuilt"] = hash_values(_hash_optional_path(repository.prebuilt))
    return hashes


def _hash_optional_path(path: Path) -> str | None:
    return get_or_compute_content_hash(path) if path.exists() else None
