"""Builds a plan from its inputs, the power analysis and the schedule."""

from collections.abc import Mapping
from datetime import date

from gates.plan.headroom import Headroom, analyze_headroom
from gates.plan.inputs import PlanInput, collect_plan_inputs
from gates.plan.schedule import TrialSchedule, build_trial_schedule
from gates.rule.decision import DecisionRule, build_margin_rule, parse_rule
from gates.rule.power_analysis import (
    ExperimentDesign,
    PowerForecast,
    compute_power_forecast,
    propose_alternative_designs,
)
from gates.rule.text import build_protocol_rule_text
from gates.rule.validation import validate_rule
from harness.errors import InvalidInputError
from harness.protocol.gates import MAX_RUNS, MAX_TASKS
from harness.statistics.simulation import SimulationParameters
from harness.storage.ledger import FrozenModel
from harness.trial import Trial

MAX_DURATION_YEARS = 100
MAX_START_YEAR = 9000
HOURS_PER_YEAR = 365 * 24
PLAN_OPTION_RANGES = {
    "tasks": (1, MAX_TASKS),
    "runs": (1, MAX_RUNS),
    "challengers": (1, 100),
    "jobs": (1, 4096),
    "margin": (0, 99),
    "minutes": (0, 100_000),
    "cost": (0, 10**9),
    "rate": (0, 1),
    "correlation": (0, 1),
    "shared": (0, 1),
    "tuning_days": (0, 1000),
    "review_minutes": (0, 1000),
}
"""The inclusive minimum and maximum of each option."""


class Plan(FrozenModel):
    """A forecast of gate 3's power, duration and cost, and a schedule of the trial's remaining steps."""

    inputs: dict[str, PlanInput]
    rule: tuple[str, ...]
    """The decision rule, in plain English."""
    assumed_met: tuple[str, ...]
    """The rule's other metrics, such as review time, which the forecast assumes to be in the winner's favour."""
    design: PowerForecast
    """The forecast for the design in `inputs`."""
    alternatives: tuple[PowerForecast, ...]
    """The forecasts for other numbers of tasks and runs."""
    headroom: Headroom | None
    """None until the incumbent has run enough dev tasks."""
    schedule: TrialSchedule


def build_trial_plan(
    trial: Trial | None,
    options: Mapping[str, float | None],
    *,
    margin: float | None = None,
    start: date,
    deadline: date | None = None,
    access_ends: date | None = None,
) -> Plan:
    """Return a plan for `trial`, or for the default assumptions if it is None. Nothing is written.

    `options` override inputs by name, except where they are None. `margin`, in percentage points, replaces the
    protocol's rule with a margin rule. `access_ends` is the last day of access to the vendor's agent. Raise
    `InvalidInputError` if an option is out of range or the protocol's rule is invalid.
    """
    _validate_option_ranges({**options, "margin": margin})
    if start.year > MAX_START_YEAR:
        raise InvalidInputError(
            f"The start date {start} is after the year {MAX_START_YEAR}.",
            "Give an earlier date, such as 2027-01-04.",
            code="invalid_option",
        )

    inputs = collect_plan_inputs(trial, options)
    values = {name: plan_input.value for name, plan_input in inputs.items() if plan_input.value is not None}
    rule = _select_rule(trial, margin)
    design = ExperimentDesign(int(values["tasks"]), int(values["runs"]), int(values["challengers"]))
    if _compute_hours(design, values) > MAX_DURATION_YEARS * HOURS_PER_YEAR:
        raise InvalidInputError(
            f"The {design.attempt_count:,} attempts of this design would run for over {MAX_DURATION_YEARS} years.",
            "Use fewer attempts, or more --jobs.",
            code="plan_too_long",
        )

    alternatives = propose_alternative_designs(design)
    return Plan(
        inputs=inputs,
        rule=tuple(rule.describe_rule()),
        assumed_met=tuple(sorted(metric.value for metric in rule.metrics)),
        design=_build_forecast(design, rule, values),
        alternatives=tuple(_build_forecast(alternative, rule, values) for alternative in alternatives),
        headroom=analyze_headroom(trial, rule) if trial else None,
        schedule=build_trial_schedule(values, design.attempt_count, start, deadline, access_ends),
    )


def _validate_option_ranges(options: Mapping[str, float | None]) -> None:
    for name, value in options.items():
        minimum, maximum = PLAN_OPTION_RANGES[name]
        if value is not None and not minimum <= value <= maximum:
            noun = "a fraction" if maximum == 1 else "a number"
            raise InvalidInputError(
                f"`{name.replace('_', '-')}` is {value:g}.",
                f"Give {noun} from {minimum} to {maximum:,}.",
                code="invalid_option",
            )


def _select_rule(trial: Trial | None, margin: float | None) -> DecisionRule:
    """Return the rule for `margin` if it is given, else gate 3's validated rule, else the default rule."""
    if margin is not None:
        return build_margin_rule(margin)
    if trial is None or trial.protocol.gate_3 is None:
        return build_margin_rule()
    rule = parse_rule(build_protocol_rule_text(trial.protocol, trial.protocol.gate_3.decision))
    validate_rule(rule, "gate_3")
    return rule


def _build_forecast(design: ExperimentDesign, rule: DecisionRule, values: Mapping[str, float]) -> PowerForecast:
    """Return the power forecast of `design`, with its duration and cost."""
    parameters = SimulationParameters(values["rate"], values["correlation"], values["shared"])
    forecast = compute_power_forecast(parameters, design, rule)
    cost = design.attempt_count * values["cost"] if "cost" in values else None
    return forecast.model_copy(update={"hours": _compute_hours(design, values), "cost": cost})


def _compute_hours(design: ExperimentDesign, values: Mapping[str, float]) -> float:
    return design.attempt_count * values["minutes"] / values["jobs"] / 60
