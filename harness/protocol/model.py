"""The root model of protocol.yaml."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from harness.errors import InvalidInputError
from harness.protocol.agent import CURATOR_NAME, Agent, AgentSettings, Policy
from harness.protocol.api import Spending
from harness.protocol.commercial import Costs, VendorClaim
from harness.protocol.fields import ConfigName, ConfigSection
from harness.protocol.gates import Gate1, Gate2, Gate3, HeldOut
from harness.protocol.repository import Repository, lookup_repository
from harness.protocol.sandbox import SandboxSettings
from harness.protocol.suite import SuiteSettings


class Protocol(ConfigSection):
    """The settings of one trial."""

    name: str = "Coding agent trial"
    """The title of the report."""
    repositories: Annotated[dict[ConfigName, Repository], Field(min_length=1)]
    """Where tasks come from, by name."""
    sandbox: SandboxSettings = SandboxSettings.model_construct()
    """The back end, and the limits of each fork."""
    suite: SuiteSettings = SuiteSettings.model_construct()
    """Mining and the split."""
    agents: dict[ConfigName, Agent] = {}
    """The agents, by name: one incumbent, and any number of challengers."""
    curator: AgentSettings | None = None
    """The preset or command that `suite curate` runs."""
    policy: Policy | None = None
    """Gate 0. Without it, no API outside this machine is called."""
    costs: Costs = Costs.model_construct()
    """Prices for the report."""
    vendor_claims: tuple[VendorClaim, ...] = ()
    """Public scores and promised gains, which the report sets beside the intervals."""
    spending: Spending = Spending.model_construct()
    """Model prices, and caps on what an attempt and the trial may spend."""
    held_out: HeldOut | None = None
    """Seals a comparison on all held-out tasks."""
    gate_1: Gate1 | None = None
    """Does each agent run in our sandbox?"""
    gate_2: Gate2 | None = None
    """What does its output cost to review?"""
    gate_3: Gate3 | None = None
    """Does it resolve more?"""

    @model_validator(mode="after")
    def _validate_harness_references(self) -> Self:
        for name, agent in self.agents.items():
            harness_owner = self.agents.get(agent.harness or name)
            if harness_owner is None or harness_owner.harness:
                raise ValueError(f"`agents.{name}.harness` must name an agent that has its own command or preset")
        return self

    @model_validator(mode="after")
    def _validate_curator_name(self) -> Self:
        if self.curator and CURATOR_NAME in self.agents:
            raise ValueError(f"rename `agents.{CURATOR_NAME}`, because the `curator` section uses that name")
        return self

    def get_agent(self, name: str) -> Agent:
        """Return the agent `name`, or raise `InvalidInputError`."""
        if name not in self.agents:
            next_step = f"Use one of: {', '.join(self.agents)}." if self.agents else "Add it under `agents`."
            raise InvalidInputError(f"The protocol has no agent named {name!r}.", next_step, code="agent_not_found")
        return self.agents[name]

    def get_repository(self, name: str) -> Repository:
        """Return the repository `name`, or raise `InvalidInputError`."""
        return lookup_repository(name, self.repositories)

    def get_recipient(self, agent_name: str) -> str:
        """Return who could tune the agent on what it sees: its `recipient`, or by default its name."""
        return self.get_agent(agent_name).recipient or agent_name

    def list_agents_on_side(self, side: str) -> list[str]:
        """Return the names of the agents whose `side` is `incumbent` or `challenger`, in the protocol's order."""
        return [name for name, agent in self.agents.items() if agent.side == side]
