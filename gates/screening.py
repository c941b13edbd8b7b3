"""Gate 0: checks each agent's declared terms and network destinations against the policy."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from pydantic import Field

from harness.agents.configuration import resolve_effective_agent
from harness.errors import InvalidInputError
from harness.protocol.agent import Agent, AgentSettings, Policy, Terms
from harness.protocol.api import is_loopback_host
from harness.protocol.model import Protocol
from harness.storage.ledger import FrozenModel
from harness.trial import Trial

CHECK_CAPTIONS = {
    "source_destinations": "Source stays within the policy",
    "runs_in_our_sandbox": "Can run in our sandbox",
    "non_interactive": "Needs nobody at the keyboard",
    "uploads_repository": "Leaves the repository with us",
    "trains_on_code": "No training on our code",
    "model_commitment_months": "Holds its model version",
    "runs_in_sandbox": "Starts in the sandbox",
    "no_other_host": "Needs no other host",
    "no_provider_tools": "Needs no provider's tools",
    "keeps_to_pin": "Keeps to the pinned models",
    "local_checkout": "Works on a local checkout",
    "unattended": "Runs unattended",
    "leaves_diff": "Leaves a change",
}
"""By check name, the requirement as a statement that is true of an agent that passes."""
NO_DESTINATION_ASSURANCE = "The trial gives no assurance about where it sends source."


class Check(FrozenModel):
    """The result of one check of gate 0 or gate 1."""

    name: str
    """A stable identifier of the check."""
    ok: bool | None
    """Whether the agent passed. None if bakeoff could not test it, which never counts as a failure."""
    evidence: str
    """What the result rests on, in plain English. It contains nothing private."""
    basis: Literal["observed", "declared"] = "declared"
    """Whether bakeoff observed the evidence, or a person declared it in the protocol."""
    known: bool = Field(default=True, exclude_if=lambda value: value)
    """False if the fact is unknown. `ok` then says only whether gate 0 lets the agent run regardless."""


class Screening(FrozenModel):
    """The result of gate 0 for one agent."""

    passed: bool
    checks: tuple[Check, ...]

    @property
    def is_declined(self) -> bool:
        """Whether a known fact breaks the policy."""
        return any(check.ok is False and check.known for check in self.checks)

    @property
    def is_unanswered(self) -> bool:
        """Whether the agent may not run only because some of its terms are not filled in."""
        return not self.passed and not self.is_declined

    @property
    def decline_reasons(self) -> list[str]:
        """The evidence of each failed check."""
        return [check.evidence for check in self.checks if check.ok is False]


@dataclass(frozen=True)
class _RequiredTerm:
    """A boolean key of an agent's `terms`, with the value that gate 0 requires."""

    key: str
    required_value: bool
    pass_evidence: str
    failure_evidence: str


# Reports store every evidence string in this module, as `Check.evidence`. Do not reword.
REQUIRED_HARNESS_TERMS = (
    _RequiredTerm("runs_in_our_sandbox", True, "It runs in our sandbox.", "It cannot run in our sandbox."),
    _RequiredTerm(
        "non_interactive", True, "It runs with nobody at the keyboard.", "It needs a person at the keyboard."
    ),
    _RequiredTerm("uploads_repository", False, "It does not upload the repository.", "It uploads the repository."),
)
REQUIRED_MODEL_TERMS = (
    _RequiredTerm(
        "trains_on_code", False, "The vendor will not train on our code.", "The vendor may train on our code."
    ),
)


def screen_agents(protocol: Protocol) -> dict[str, Screening]:
    """Return the result of gate 0 for every agent, in the protocol's order.

    Destinations are checked for all agents. Terms are checked only for challengers, and only if there is a policy.
    """
    screenings = {}
    for name, agent in protocol.agents.items():
        term_checks = []
        if protocol.policy and agent.side == "challenger":
            harness_owner = protocol.get_agent(agent.harness or name)
            term_checks = _check_terms(agent, harness_owner, protocol.policy)
        effective_agent = resolve_effective_agent(protocol, name)
        passes_terms = all(check.ok for check in term_checks)
        checks = [_check_destinations(effective_agent, protocol.policy, passes_terms=passes_terms), *term_checks]
        screenings[name] = Screening(passed=all(check.ok for check in checks), checks=tuple(checks))
    return screenings


def get_check_caption(check_name: str) -> str:
    """Return the requirement that a check of gate 0 or gate 1 tests, in plain English."""
    return CHECK_CAPTIONS.get(check_name, check_name.replace("_", " ").capitalize())


def list_admitted_agents(protocol: Protocol) -> list[str]:
    """Return the names of the agents that pass gate 0, in the protocol's order."""
    return [name for name, screening in screen_agents(protocol).items() if screening.passed]


def require_admitted_agents(trial: Trial, agents: Iterable[str]) -> None:
    """Raise `InvalidInputError` if any of `agents` is not in the protocol or fails gate 0."""
    screenings = screen_agents(trial.protocol)
    for name in agents:
        trial.protocol.get_agent(name)  # Raises if the name is unknown.
        if not screenings[name].passed:
            raise InvalidInputError(
                f"Gate 0 declines {name}. {' '.join(screenings[name].decline_reasons)}",
                "Omit the agent; or, if the facts have changed, correct its `terms` or the `policy`.",
                code="agent_declined",
            )


def list_curator_decline_reasons(curator: AgentSettings, policy: Policy | None) -> list[str]:
    """Return the evidence of each check that `curator` fails. Its terms are optional, as the incumbent's are."""
    terms = [*REQUIRED_HARNESS_TERMS, *REQUIRED_MODEL_TERMS] if policy else []
    checks = [_check_destinations(curator, policy, passes_terms=True)]
    checks += [_check_required_term(curator.terms, term) for term in terms]
    return [check.evidence for check in checks if check.known and not check.ok]


def find_disallowed_hosts(hosts: Iterable[str], policy: Policy | None) -> list[str]:
    """Return those of `hosts` that are neither loopback hosts nor matched by `policy.source_may_go_to`."""
    allowed_patterns = policy.source_may_go_to if policy else ()
    return [
        host
        for host in hosts
        if not is_loopback_host(host) and not any(fnmatchcase(host, pattern) for pattern in allowed_patterns)
    ]


def _check_destinations(agent: AgentSettings, policy: Policy | None, *, passes_terms: bool) -> Check:
    """Check the hosts that the protocol names. They are all of the destinations only if our sandbox confines it."""
    remote_hosts = [host for host in agent.hosts if not is_loopback_host(host)]
    disallowed_hosts = find_disallowed_hosts(remote_hosts, policy)
    is_confined = passes_terms and agent.terms.runs_in_our_sandbox is not False and not agent.terms.uploads_repository
    if not disallowed_hosts and not is_confined:
        return Check(name="source_destinations", ok=True, evidence=NO_DESTINATION_ASSURANCE, known=False)

    if disallowed_hosts:
        evidence = f"It sends source to {', '.join(disallowed_hosts)}, which `policy.source_may_go_to` does not list."
    elif remote_hosts:
        evidence = f"It sends source only to {', '.join(remote_hosts)}, which the policy lists."
    else:
        evidence = "It sends source to no host outside this machine."
    return Check(name="source_destinations", ok=not disallowed_hosts, evidence=evidence)


def _check_terms(agent: Agent, harness_owner: Agent, policy: Policy) -> list[Check]:
    """Check a challenger's terms. An unset harness term is inherited, or skipped if the harness is the incumbent's."""
    checks = []
    for term in REQUIRED_HARNESS_TERMS:
        if getattr(agent.terms, term.key) is not None:
            checks.append(_check_required_term(agent.terms, term))
        elif harness_owner.side == "challenger":
            checks.append(_check_required_term(harness_owner.terms, term))
    checks += [_check_required_term(agent.terms, term) for term in REQUIRED_MODEL_TERMS]
    checks.append(_check_model_commitment(agent.terms.model_commitment_months, policy.contract_months))
    return checks


def _check_required_term(terms: Terms, term: _RequiredTerm) -> Check:
    value = getattr(terms, term.key)
    if value is None:
        return _build_missing_term_check(term.key)
    passed = value == term.required_value
    return Check(name=term.key, ok=passed, evidence=term.pass_evidence if passed else term.failure_evidence)


def _check_model_commitment(commitment_months: float | None, contract_months: float | None) -> Check:
    name = "model_commitment_months"
    if contract_months is None:
        return Check(name=name, ok=True, evidence="The policy sets no `contract_months`.")
    if commitment_months is None:
        return _build_missing_term_check(name)
    evidence = (
        f"The vendor holds the model version for {commitment_months:g} months, "
        f"and the contract runs for {contract_months:g}."
    )
    return Check(name=name, ok=commitment_months >= contract_months, evidence=evidence)


def _build_missing_term_check(key: str) -> Check:
    evidence = f"`terms.{key}` has no answer, and a missing answer is not a yes."
    return Check(name=key, ok=False, evidence=evidence, known=False)
