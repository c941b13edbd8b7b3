"""Adoption of the agent settings that a vendor sends back. They are untrusted, and may name only their own files."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from harness.agents.preset import is_preset_file
from harness.errors import IntegrityError, InvalidInputError
from harness.protocol.agent import Agent
from harness.protocol.yaml_loader import load_yaml_document
from harness.trial import Trial
from harness.utils.progress import ProgressReporter
from suites.egress.audit import audit_paths, record_leaks
from suites.scaffold.protocol_editor import read_protocol_text, set_value

TUNABLE_KEYS = {"command", "preset", "version", "arguments", "env", "prepare", "files", "model", "side_models"}
"""The other keys set limits and terms, or give access to the host, so only the lead changes them."""
RETURNED_DIRECTORY_NAME = "returned"
UNREAD_PATH_COUNT = 3


class _ReturnedProtocol(BaseModel):
    """The part of a kit's protocol.yaml that is read."""

    agents: dict[str, Agent] = {}


@dataclass(frozen=True)
class AdoptionResult:
    """The settings that differ from the trial's, each as `AGENT.KEY`."""

    adopted_keys: list[str]
    ignored_keys: list[str]


@contextmanager
def adopt_returned_agents(trial: Trial, directory: Path, progress: ProgressReporter) -> Iterator[AdoptionResult]:
    """Audit `directory`, copy the files that its agents use into the trial, and write their settings to protocol.yaml.

    The copy and the edit are undone if the body raises. A leak is recorded, and raises `IntegrityError`.
    """
    directory = directory.resolve()
    if not (directory / "protocol.yaml").is_file():
        raise InvalidInputError(
            f"{directory} is not a directory with a protocol.yaml.",
            "Unpack what the vendor sent, and specify the directory that holds its protocol.yaml.",
            code="protocol_not_found",
        )
    agents = load_yaml_document(directory / "protocol.yaml", _ReturnedProtocol, "returned protocol").agents
    _require_no_leak(trial, directory, _get_single_recipient(trial, agents), progress)

    original_bytes = trial.protocol_path.read_bytes()
    (trial.directory / RETURNED_DIRECTORY_NAME).mkdir(exist_ok=True)
    copy_directory = Path(tempfile.mkdtemp(prefix="", dir=trial.directory / RETURNED_DIRECTORY_NAME))
    try:
        yield _edit_protocol(trial, agents, _FileCopier(directory, copy_directory, trial.directory))
    except BaseException:
        trial.protocol_path.write_bytes(original_bytes)
        shutil.rmtree(copy_directory)
        raise


def _get_single_recipient(trial: Trial, agents: Mapping[str, Agent]) -> str:
    protocol = trial.protocol
    are_challengers = all(protocol.get_agent(name).side == "challenger" for name in agents)
    recipients = set(map(protocol.get_recipient, agents))
    if not are_challengers or len(recipients) != 1:
        raise InvalidInputError(
            f"The returned protocol must name only one recipient's challengers, not: {', '.join(agents) or 'none'}.",
            "Correct its `agents`.",
            code="returned_agents_invalid",
        )
    return recipients.pop()


def _require_no_leak(trial: Trial, directory: Path, recipient: str, progress: ProgressReporter) -> None:
    audit = audit_paths(trial, [directory], recipient, progress)
    record_leaks(trial, audit.leaks, recipient)
    if audit.leaks:
        raise IntegrityError(
            f"{audit.leaks[0].location_with_line} holds a task that {recipient} may not have. Nothing is amended.",
            "The leak is recorded. Run `bakeoff egress audit` to see every location.",
            code="returned_files_leak",
        )
    if audit.read_errors:
        raise InvalidInputError(
            f"The audit cannot read {', '.join(list(audit.read_errors)[:UNREAD_PATH_COUNT])}.",
            f"Run `bakeoff egress audit --dry-run {directory}` for the causes, and ask for readable files.",
            code="returned_files_unreadable",
        )


@dataclass(frozen=True)
class _FileCopier:
    source_directory: Path
    copy_directory: Path
    trial_directory: Path

    def copy_path(self, path: Path) -> str:
        """Copy the file or directory `path`, and return the copy's path relative to the trial. Links stay links."""
        source = path.resolve()
        if self.source_directory not in source.parents or not source.exists():
            raise InvalidInputError(
                f"The returned protocol names {path}, which is not among the returned files.",
                f"Put it below {self.source_directory}, and give its path relative to protocol.yaml.",
                code="returned_path_outside",
            )
        target = self.copy_directory / source.relative_to(self.source_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir() and not target.exists():
            shutil.copytree(source, target, symlinks=True)
        elif not target.exists():
            shutil.copy2(source, target)
        return os.path.relpath(target, self.trial_directory)


def _edit_protocol(trial: Trial, agents: Mapping[str, Agent], copier: _FileCopier) -> AdoptionResult:
    """A key that the kit omits is ignored only if the vendor set it."""
    text = read_protocol_text(trial.protocol_path)
    result = AdoptionResult([], [])
    for name, agent in agents.items():
        current_agent = trial.protocol.get_agent(name)
        for key in sorted(TUNABLE_KEYS | agent.model_fields_set):
            if getattr(agent, key) == getattr(current_agent, key):
                continue
            if key in TUNABLE_KEYS:
                text = set_value(text, ("agents", name, key), _build_value(agent, current_agent, key, copier))
                result.adopted_keys.append(f"{name}.{key}")
            else:
                result.ignored_keys.append(f"{name}.{key}")
    trial.protocol_path.write_text(text, "utf-8")
    return result


def _build_value(agent: Agent, current_agent: Agent, key: str, copier: _FileCopier) -> object:
    """Return the YAML value of `key`, or None to remove it. A host path that the lead chose is kept."""
    if key == "preset" and agent.preset and is_preset_file(agent.preset):
        return copier.copy_path(Path(agent.preset))
    if key == "files":
        known_paths = set(current_agent.files.values())
        return {
            destination: str(path) if path in known_paths else copier.copy_path(path)
            for destination, path in agent.files.items()
        } or None
    return agent.model_dump(mode="json", include={key})[key] or None
