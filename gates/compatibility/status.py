"""The recorded results of gate 1."""

from collections.abc import Sequence
from typing import Literal

from gates.screening import Check, require_admitted_agents
from harness.agents.configuration import compute_configuration_hash
from harness.errors import InvalidInputError
from harness.storage.ledger import Ledger, LedgerRecord
from harness.trial import Trial

CompatibilityStatus = Literal["passed", "failed", "not_run"]
ModelLocation = Literal["this_machine", "outside", "none"]


class Compatibility(LedgerRecord):
    """The result of gate 1 for one configuration of one agent."""

    kind = "compatibility"

    agent: str
    """The agent's name."""
    configuration: str
    """The agent's configuration hash."""
    passed: bool
    """Whether no check failed. A check that could not be tested is not a failure."""
    checks: tuple[Check, ...]
    """The result of each check, with its evidence."""
    attempts: tuple[str, ...]
    """The ids of the attempts that were observed."""
    model_location: ModelLocation
    """Where its model ran. `none` means that it called no model API, so any model ran inside the sandbox."""
    simulated: bool = False
    """Whether the agent is a script that stands in for a real one."""


def read_compatibility_records(trial: Trial) -> dict[str, Compatibility]:
    """Return each agent's latest record by name, whichever configuration it is for."""
    return {record.agent: record for record in trial.ledger.read_records(Compatibility)}


def read_compatibility_by_configuration(ledger: Ledger) -> dict[tuple[str, str], Compatibility]:
    """Return the latest record for each (agent name, configuration hash)."""
    return {(record.agent, record.configuration): record for record in ledger.read_records(Compatibility)}


def get_compatibility_status(trial: Trial, agent: str) -> CompatibilityStatus:
    """Return the result of gate 1 for the current configuration of `agent`."""
    records = read_compatibility_by_configuration(trial.ledger)
    # The configuration hash reads the agent's mounts and package, so it is computed only if a record could match.
    if not any(record.agent == agent for record in records.values()):
        return "not_run"

    record = records.get((agent, compute_configuration_hash(trial, agent)))
    if record is None:
        return "not_run"
    return "passed" if record.passed else "failed"


def require_compatible_agents(trial: Trial, agents: Sequence[str]) -> None:
    """Raise `InvalidInputError` unless each of `agents` passes gate 0 and has passed gate 1 as it is configured now.

    If the protocol has no `gate_1` section, an agent that has not run gate 1 is accepted too.
    """
    require_admitted_agents(trial, agents)
    for name in agents:
        status = get_compatibility_status(trial, name)
        if status == "failed":
            raise InvalidInputError(
                f"The current configuration of {name} failed gate 1.", "Run `bakeoff gate 1`.", code="gate_1_failed"
            )
        if status == "not_run" and trial.protocol.gate_1:
            raise InvalidInputError(
                f"The current configuration of {name} has not run gate 1.",
                "Run `bakeoff gate 1`.",
                code="gate_1_not_run",
            )
