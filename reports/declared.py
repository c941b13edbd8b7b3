"""The publishable subset of the protocol. It and the ledger are a report's only inputs.

The report's fingerprint hashes these models, so their field names must not change.
"""

from gates.registration.changes import list_public_unsealed_changes
from gates.registration.records import Registration
from gates.screening import Screening, screen_agents
from harness.agents.configuration import resolve_effective_agent
from harness.errors import InvalidInputError
from harness.protocol.commercial import Costs, VendorClaim
from harness.protocol.model import Protocol
from harness.storage.ledger import FrozenModel
from harness.trial import Trial

GATE_SECTION_NAMES = ("policy", "gate_1", "gate_2", "gate_3", "held_out")


class Limits(FrozenModel):
    """The resource limits of one attempt. Sizes are in bytes."""

    seconds: float
    memory: int
    processes: int
    disk: int
    output: int
    spending: float | None


class DeclaredAgent(FrozenModel):
    """An agent's identity, tuning, terms and limits, as the protocol declares them."""

    side: str
    harness: str | None
    model: str | None
    recipient: str
    simulated: bool
    tuned_months: float | None
    tuned_commits: int | None
    budget_days: float | None
    trains_on_code: bool | None
    uploads_repository: bool | None
    limits: Limits
    screening: Screening
    """Gate 0's result."""


class Declared(FrozenModel):
    """The protocol's publishable facts. They include no command, path, environment variable or person's name."""

    name: str
    agents: dict[str, DeclaredAgent]
    public_repositories: tuple[str, ...]
    sections: tuple[str, ...]
    """The members of `GATE_SECTION_NAMES` that the protocol defines."""
    costs: Costs
    vendor_claims: tuple[VendorClaim, ...]
    unsealed_changes: tuple[str, ...] | None
    """How the protocol differs from its seal, or None if that is unknown. Results always follow the sealed terms."""

    def list_agents_on_side(self, side: str) -> list[str]:
        """Return the names of the agents on `side`, in protocol order."""
        return [name for name, agent in self.agents.items() if agent.side == side]


def read_declared_facts(trial: Trial) -> Declared:
    """Extract the publishable facts of the trial's current protocol.

    Raise `InvalidInputError` if an offer or a vendor claim names an agent that the protocol does not define.
    """
    protocol = trial.protocol
    screenings = screen_agents(protocol)
    _validate_agent_references(protocol)
    return Declared(
        name=protocol.name,
        agents={name: _build_declared_agent(protocol, name, screenings[name]) for name in protocol.agents},
        public_repositories=tuple(name for name, repository in protocol.repositories.items() if repository.public),
        sections=tuple(section for section in GATE_SECTION_NAMES if getattr(protocol, section)),
        costs=protocol.costs,
        vendor_claims=protocol.vendor_claims,
        unsealed_changes=_find_unsealed_changes(trial),
    )


def _validate_agent_references(protocol: Protocol) -> None:
    referenced_names = [*protocol.costs.offers, *(claim.agent for claim in protocol.vendor_claims)]
    for name in referenced_names:
        if name not in protocol.agents:
            raise InvalidInputError(
                f"`costs.offers` or `vendor_claims` names {name!r}, which is not an agent.",
                f"Use one of: {', '.join(protocol.agents)}.",
                code="agent_not_found",
            )


def _build_declared_agent(protocol: Protocol, name: str, screening: Screening) -> DeclaredAgent:
    agent = resolve_effective_agent(protocol, name)
    return DeclaredAgent(
        side=agent.side,
        harness=agent.harness,
        model=agent.model,
        recipient=protocol.get_recipient(name),
        simulated=agent.simulated,
        tuned_months=agent.tuning.months,
        tuned_commits=agent.tuning.commits,
        budget_days=agent.tuning.budget_days,
        trains_on_code=agent.terms.trains_on_code,
        uploads_repository=agent.terms.uploads_repository,
        limits=Limits(
            seconds=agent.timeout,
            spending=protocol.spending.per_attempt if agent.all_apis else None,
            **protocol.sandbox.model_dump(include={"memory", "processes", "disk", "output"}),
        ),
        screening=screening,
    )


def _find_unsealed_changes(trial: Trial) -> tuple[str, ...] | None:
    registration = trial.ledger.find_last_record(Registration)
    if registration is None:
        return ()
    try:
        return tuple(list_public_unsealed_changes(trial, registration))
    except InvalidInputError:  # A report must still be possible after the agents are uninstalled.
        return None
