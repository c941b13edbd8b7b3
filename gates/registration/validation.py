"""Checks that a set of terms can be sealed."""

from gates.registration.records import (
    SEALED_COMPARISON_KINDS,
    Registration,
    SealedComparison,
    SealedComparisonKind,
    SealedTerms,
)
from gates.rule.conditions import REVIEW_METRICS, MetricAspect, RuleMetric
from gates.rule.decision import parse_rule
from gates.rule.validation import validate_rule
from gates.screening import list_admitted_agents, require_admitted_agents
from harness.agents.configuration import resolve_effective_agent
from harness.errors import InvalidInputError
from harness.protocol.model import Protocol
from harness.trial import Trial
from suites.tasks.availability import TaskAvailability


def validate_terms(trial: Trial, terms: SealedTerms) -> None:
    """Raise `InvalidInputError` if a comparison in `terms` lacks an agent, a task or a rule that can be evaluated.

    Gate 3's sample is not checked, since it is drawn afterwards.
    """
    protocol = trial.protocol
    for kind in SEALED_COMPARISON_KINDS:
        if design := terms.get_comparison(kind):
            _validate_sides(trial, kind, design)
            _validate_design_rule(protocol, kind, design)

    if terms.as_of is None and (protocol.gate_2 or protocol.gate_3 or protocol.held_out):
        raise InvalidInputError(
            "The suite is not split yet, and the seal includes the split.",
            "Run `bakeoff suite split` first.",
            code="suite_not_split",
        )
    if terms.held_out and not terms.held_out.tasks:
        raise TaskAvailability.from_split(trial, "held_out").build_shortage_error(
            "`held_out` seals a comparison on the held-out tasks, and there are none.",
            "Mine more tasks, or remove the section.",
            code="empty_split",
        )


def _validate_sides(trial: Trial, kind: SealedComparisonKind, design: SealedComparison) -> None:
    protocol = trial.protocol
    incumbents = protocol.list_agents_on_side("incumbent")
    if len(incumbents) != 1:
        raise InvalidInputError(
            f"`{kind}` needs exactly one incumbent, and the protocol has {len(incumbents)}.",
            "Give one agent `side: incumbent`, and the others `side: challenger`.",
            code="invalid_incumbent_count",
        )
    require_admitted_agents(trial, incumbents)

    section = protocol.gate_3 if kind == "gate_3" else protocol.held_out
    listed_challengers = section.challengers if section else ()
    for name in listed_challengers:
        if protocol.get_agent(name).side != "challenger":
            raise InvalidInputError(
                f"`{kind}.challengers` names {name}, the incumbent.", "Name only challengers.", code="not_a_challenger"
            )

    if not design.challengers:
        # An amendment must be able to record that the last challenger's terms now break the policy.
        has_declined_agent = len(list_admitted_agents(protocol)) < len(protocol.agents)
        if has_declined_agent and trial.ledger.find_last_record(Registration):
            return
        # If gate 0 declined every challenger, its reasons are the more useful error.
        require_admitted_agents(trial, listed_challengers or protocol.list_agents_on_side("challenger"))
        raise InvalidInputError(
            f"`{kind}` needs a challenger.", "Add an agent with `side: challenger`.", code="no_challenger"
        )


def _validate_design_rule(protocol: Protocol, kind: SealedComparisonKind, design: SealedComparison) -> None:
    """Validate the rule, and check that the trial can measure each metric that it reads."""
    rule = parse_rule(design.rule, kind)
    validate_rule(rule, kind)

    review_metrics = sorted(rule.metrics & REVIEW_METRICS)
    if review_metrics and not protocol.gate_2:
        raise InvalidInputError(
            f"`{kind}.decision` uses {' and '.join(review_metrics)}, which gate 2 measures, "
            "and there is no `gate_2` section.",
            "Add `gate_2: {tasks: 20, reviewers: 3}`, or remove that condition from the rule.",
            code="rule_requires_gate_2",
        )

    if RuleMetric.COST_PER_RESOLVED_TASK in rule.metrics:
        for name in design.challengers:
            _require_measurable_cost(protocol, kind, name)
    if (RuleMetric.COST_PER_RESOLVED_TASK, MetricAspect.RELATIVE) in rule.metric_keys:
        _require_measurable_cost(protocol, kind, design.incumbent)


def _require_measurable_cost(protocol: Protocol, kind: SealedComparisonKind, name: str) -> None:
    agent = resolve_effective_agent(protocol, name)
    are_models_priced = all(model in protocol.spending.prices for model in agent.pinned_models)
    if not (agent.all_apis and agent.pinned_models and are_models_priced):
        raise InvalidInputError(
            f"`{kind}.decision` uses cost per resolved task, and the cost of {name} cannot be measured.",
            "Give it an `api`, and each of its models a price under `spending.prices`; or remove the condition.",
            code="cost_not_measurable",
        )
