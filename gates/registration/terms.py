"""Builds the terms that a seal would contain now. `status` imports this, so it must load neither numpy nor lark."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gates.registration.records import AgentFacts, SealedComparison, SealedTask, SealedTerms
from gates.rule.text import build_protocol_rule_text
from gates.screening import list_admitted_agents
from harness.agents.configuration import compute_configuration_hash, require_installed_package, resolve_effective_agent
from harness.protocol.gates import Decision, Gate3, HeldOut
from harness.protocol.model import Protocol
from harness.runner.attempt_identity import resolve_conditions_hash
from harness.storage.tasks import Split, Task, read_split
from harness.trial import Trial
from harness.utils.hashing import hash_values
from suites.egress.future_commits import find_future_commit_access
from suites.tasks.approvals import hash_oracle
from suites.tasks.availability import is_drawable
from suites.tasks.validity import read_valid_tasks

HASH_PREFIX_LENGTH = 16


def build_current_terms(trial: Trial, gate_3_tasks: Sequence[str]) -> SealedTerms:
    """Return the terms of the trial's current protocol and tasks, with the ids `gate_3_tasks` as gate 3's sample."""
    protocol = trial.protocol
    split_record = trial.ledger.find_last_record(Split)
    valid_tasks = read_valid_tasks(trial)
    tasks = _collect_sealed_tasks(trial, valid_tasks)
    drawable_ids = {task.id for task in valid_tasks if is_drawable(protocol, task)}
    held_out_tasks = tuple(
        task_id for task_id, task in tasks.items() if task.split == "held_out" and task_id in drawable_ids
    )
    agents = {name: collect_agent_facts(trial, name) for name in protocol.agents}
    return SealedTerms(
        agents=agents,
        as_of=split_record.as_of if split_record else None,
        fresh_from=split_record.fresh_from if split_record else None,
        tasks=tasks,
        held_out_tasks=held_out_tasks,
        gate_3=_build_design(protocol, protocol.gate_3, agents, gate_3_tasks),
        held_out=_build_design(protocol, protocol.held_out, agents, held_out_tasks),
        sections=_collect_sealed_sections(protocol),
    )


def collect_agent_facts(trial: Trial, name: str) -> AgentFacts:
    """Return the current facts of the agent `name`. The files of an agent that gate 0 declines are not inspected."""
    agent = resolve_effective_agent(trial.protocol, name)
    is_admitted = name in list_admitted_agents(trial.protocol)
    preset = require_installed_package(trial, name) if is_admitted else None
    return AgentFacts(
        side=agent.side,
        admitted=is_admitted,
        configuration=compute_configuration_hash(trial, name) if is_admitted else "",
        harness=agent.harness,
        recipient=trial.protocol.get_recipient(name),
        model=agent.model,
        preset=f"{preset.name} {preset.version} {preset.hash}" if preset else None,
        simulated=agent.simulated,
        training_cutoff=agent.training_cutoff,
        tuned_months=agent.tuning.months,
        tuned_commits=agent.tuning.commits,
        budget_days=agent.tuning.budget_days,
        # These sentences are compared with those in stored seals, so rewording one would break every such seal.
        ways_to_later_code=tuple(find_future_commit_access(trial, name)) if is_admitted else (),
    )


def select_default_challengers(protocol: Protocol, challengers: Sequence[str]) -> list[str]:
    """Return those of `challengers` that run in their own harness, or all of them if none does."""
    native_challengers = [name for name in challengers if not protocol.get_agent(name).harness]
    return native_challengers or list(challengers)


def flatten_to_dotted_keys(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each leaf of nested dicts, omitting leaves that are None."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from flatten_to_dotted_keys(child, f"{prefix}.{key}" if prefix else key)
    elif value is not None:
        yield prefix, value


def _collect_sealed_tasks(trial: Trial, valid_tasks: Sequence[Task]) -> dict[str, SealedTask]:
    split_by_task = read_split(trial.ledger)
    return {
        task.id: SealedTask(
            split=split_by_task[task.id],
            conditions=resolve_conditions_hash(trial, task),
            statement=task.statement[:HASH_PREFIX_LENGTH],
            oracle=hash_oracle(task)[:HASH_PREFIX_LENGTH],
            environment=hash_values(task.base_commit, task.environment_commit)[:HASH_PREFIX_LENGTH],
        )
        for task in valid_tasks
        if split_by_task.get(task.id) in ("held_out", "fresh")
    }


def _build_design(
    protocol: Protocol, section: Gate3 | HeldOut | None, agents: Mapping[str, AgentFacts], task_ids: Sequence[str]
) -> SealedComparison | None:
    """Return the design of the protocol's `section`, without validating it, or None if the section is absent."""
    if section is None:
        return None

    candidates = dict.fromkeys(section.challengers or protocol.list_agents_on_side("challenger"))
    challengers = [name for name in candidates if name in agents and agents[name].admitted]
    if isinstance(section, Gate3) and not section.challengers:
        challengers = select_default_challengers(protocol, challengers)

    incumbents = protocol.list_agents_on_side("incumbent")
    return SealedComparison(
        incumbent=incumbents[0] if incumbents else "",
        challengers=tuple(challengers),
        tasks=tuple(task_ids),
        runs=section.runs_per_task,
        rule=build_protocol_rule_text(protocol, section.decision),
        null_result_means=section.null_result_means if isinstance(section, Gate3) else None,
    )


def _collect_sealed_sections(protocol: Protocol) -> dict[str, Any]:
    sections: dict[str, Any] = {}
    if protocol.policy:
        sections["policy"] = {
            "source_may_go_to": sorted(protocol.policy.source_may_go_to),
            "months": protocol.policy.contract_months,
        }
    if protocol.suite.min_lines:
        sections["suite"] = {"min_lines": protocol.suite.min_lines}
    if protocol.gate_1:
        sections["gate_1"] = {"tasks": protocol.gate_1.tasks}
    if protocol.gate_2:
        sections["gate_2"] = protocol.gate_2.model_dump(include={"tasks", "not_worse_ratio", "idle_after"})
        # The reviewers' names are private and may change, so only their number is sealed.
        sections["gate_2"]["reviewers"] = len(protocol.gate_2.reviewers)
    if any(_uses_cost(section.decision) for section in (protocol.gate_3, protocol.held_out) if section):
        sections["spending"] = protocol.spending.model_dump(include={"prices"})
    return dict(flatten_to_dotted_keys(sections))


def _uses_cost(decision: Decision) -> bool:
    """Return whether the rule has a condition on cost, in which case the prices are sealed.

    This searches the text, because parsing it would load lark in `status` and fail on a rule that is being edited.
    The two agree for a valid rule, since only the cost metric's keyword contains "cost". The result determines sealed
    bytes, so it must never change for an existing rule.
    """
    return "cost" in (decision.challenger_wins + decision.incumbent_holds).lower()
