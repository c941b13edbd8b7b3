"""The ledger records of registration. A seal contains everything that a verdict depends on, and nothing private."""

from datetime import date
from typing import Any, Literal

from gates.rule.text import RuleText
from harness.storage.blobs import BlobId
from harness.storage.ledger import FrozenModel, LedgerRecord

DrawPurpose = Literal["gate_2", "gate_3"]
SealedComparisonKind = Literal["gate_3", "held_out"]
SEALED_COMPARISON_KINDS: tuple[SealedComparisonKind, ...] = ("gate_3", "held_out")
SPLIT_BY_COMPARISON_KIND: dict[SealedComparisonKind, Literal["fresh", "held_out"]] = {
    "gate_3": "fresh",
    "held_out": "held_out",
}


class AgentFacts(FrozenModel):
    """The public facts about one configuration of an agent, from which labels are computed."""

    side: str
    """`incumbent` or `challenger`."""
    admitted: bool
    """Whether the agent passes gate 0."""
    configuration: str
    """The configuration hash. Empty for an agent that gate 0 declines."""
    harness: str | None
    """The agent whose harness it runs in. None if it runs in its own."""
    recipient: str
    """The party that could tune the agent on the tasks that it sends."""
    model: str | None
    """The pinned main model."""
    preset: str | None
    """The name, version and hash of its preset, separated by spaces."""
    simulated: bool
    """Whether the agent is a script that stands in for a real one."""
    training_cutoff: date | None
    """The declared end of the model's training data."""
    tuned_months: float | None
    """The declared months of tuning before the trial."""
    tuned_commits: int | None
    """The declared number of tuning commits before the trial."""
    budget_days: float | None
    """The tuning budget."""
    ways_to_later_code: tuple[str, ...]
    """A description of each mount, service or host tool that gives it access to future commits."""


class SealedTask(FrozenModel):
    """The hashes of one held-out or fresh task."""

    split: str
    """`held_out` or `fresh`."""
    conditions: str
    """The conditions hash that an attempt must have to count. The other hashes show which part of it changed."""
    statement: str
    """A prefix of the statement's blob id."""
    oracle: str
    """A hash prefix of the oracle, its patch and the reference patch."""
    environment: str
    """A hash prefix of the base commit and the environment commit."""


class SealedComparison(FrozenModel):
    """The design of a sealed comparison."""

    incumbent: str
    """The incumbent's name."""
    challengers: tuple[str, ...]
    """The names of the challengers, each of which is compared with the incumbent."""
    tasks: tuple[str, ...]
    """The task ids, oldest first."""
    runs: int
    """The number of runs of each agent on each task."""
    rule: RuleText
    """The decision rule."""
    null_result_means: str | None = None
    """What the team will do after a null result. None for the held-out comparison."""


class SealedTerms(FrozenModel):
    """Everything that a seal fixes."""

    agents: dict[str, AgentFacts]
    """Every agent of the protocol, by name."""
    as_of: date | None
    """The last day of the fresh window. None if the suite is not split."""
    fresh_from: date | None
    """The first day of the fresh window. None if the suite is not split."""
    tasks: dict[str, SealedTask]
    """Every held-out and fresh task, by id. Dev tasks are never sealed."""
    held_out_tasks: tuple[str, ...]
    """The ids of the held-out tasks that are eligible and not below the size floor, oldest first."""
    gate_3: SealedComparison | None
    """The comparison on fresh tasks, if the protocol has one."""
    held_out: SealedComparison | None
    """The comparison on held-out tasks, if the protocol has one."""
    sections: dict[str, Any]
    """The settings of gates 0, 1 and 2, the size floor, and the prices if a rule uses cost, by dotted key."""

    def get_comparison(self, kind: SealedComparisonKind) -> SealedComparison | None:
        """Return the design of the comparison of `kind`, or None if there is none."""
        return self.gate_3 if kind == "gate_3" else self.held_out

    def get_agent_facts(self, design: SealedComparison) -> dict[str, AgentFacts]:
        """Return the facts of the incumbent of `design`, then of its challengers, by name."""
        return {name: self.agents[name] for name in (design.incumbent, *design.challengers)}


class SealedDraw(FrozenModel):
    """The input and the result of one gate's draw."""

    pool: dict[str, str]
    """The stratum of each task that could be drawn, by id: its repository and size band, or empty if not stratified."""
    tasks: tuple[str, ...]
    """The ids of the drawn tasks, oldest first."""


class Registration(LedgerRecord):
    """A sealed protocol. The first is the registration, and each later one an amendment.

    The seal is this record's hash in the ledger's chain.
    """

    kind = "registration"

    seed: str
    """The seed from which tasks are drawn. An amendment keeps it."""
    terms: SealedTerms
    """Everything that the seal fixes."""
    settings: BlobId
    """The private protocol settings, as JSON by dotted key. They serve only to show what differs from the seal."""
    why: str | None = None
    """An amendment's reason, which the report quotes."""
    changes: tuple[str, ...] = ()
    """One line for each difference between an amendment and the previous seal."""
    release: str | None = None
    """The release of bakeoff that wrote the seal, as in a report's `made_by`. Null up to 0.2.0."""
    stratified: bool = False
    """Whether draws are stratified by repository and size band. An amendment keeps it. False up to 0.2.0."""
    draws: dict[DrawPurpose, SealedDraw] = {}
    """The draws of gates 2 and 3, if the protocol has them. Empty up to 0.2.0."""


class RunParticipants(LedgerRecord):
    """The agents of a `run` command, so that an unsealed comparison can also be labelled from the ledger alone."""

    kind = "lineup"

    agents: dict[str, AgentFacts]
    """The facts of each agent at the time of the run, by name."""
