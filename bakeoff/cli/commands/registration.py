"""`register` and `amend`."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.headroom import describe_missing_headroom
from gates.plan.inputs import collect_plan_inputs
from gates.registration.freshness import find_first_exposures
from gates.registration.power import get_experiment_design
from gates.registration.records import SEALED_COMPARISON_KINDS, Registration, SealedComparisonKind
from gates.registration.returned_agents import adopt_returned_agents
from gates.registration.sealing import amend_registration, register_trial
from gates.resolution.comparisons import compute_sealed_confidence_level, compute_trial_comparisons
from gates.rule.decision import parse_rule
from gates.rule.power_analysis import TARGET_POWER, PowerForecast, compute_power_forecast
from gates.trial_history import TrialHistory
from harness.statistics.simulation import SimulationParameters
from harness.storage.ledger import LedgerEntry
from harness.trial import Trial
from suites.egress.inheritance import find_unnamed_recipients

TITLE_BY_KIND = {"gate_3": "Gate 3", "held_out": "Held-out comparison"}
PRINTED_ADVANTAGES_POINTS = (10, 20, 30)
SPLIT_NAME_BY_KIND = {"gate_3": "fresh", "held_out": "held-out"}


def register_protocol(
    context: typer.Context,
    seed: Annotated[str | None, typer.Option(help="The seed of every draw. Default: a random one.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Seal the rule, the sizes, the agents, the split and the tasks, before there is any result."""
    trial = open_trial(context)
    with open_progress_display() as progress:
        entry = register_trial(trial, seed, progress)
    _emit_seal(trial, entry, [], as_json)


def amend_protocol(
    context: typer.Context,
    why: Annotated[str, typer.Option(metavar="TEXT", help="The reason. The report quotes it.")],
    returned_directory: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="First audit and adopt what a vendor sent back.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Seal a change. A comparison that already has results, and that the change affects, becomes EXPLORATORY."""
    trial = open_trial(context)
    with open_progress_display() as progress, ExitStack() as stack:
        if returned_directory:
            adoption = stack.enter_context(adopt_returned_agents(trial, returned_directory, progress))
            if adoption.ignored_keys:
                progress.log_message(f"Not adopted, since only you may set them: {', '.join(adoption.ignored_keys)}.")
            trial = open_trial(context)
        entry = amend_registration(trial, why, progress)
    label_changes = []
    for comparison in compute_trial_comparisons(trial.ledger):
        if late_changes := comparison.facts.late_changes:
            subject = f"{comparison.challenger} against {comparison.incumbent} ({comparison.kind})"
            label_changes.append(f"{subject} is {comparison.label}: {' '.join(late_changes)}")
    _emit_seal(trial, entry, label_changes, as_json)


def _emit_seal(trial: Trial, entry: LedgerEntry[Registration], label_changes: Sequence[str], as_json: bool) -> None:
    registration = entry.record
    forecast_by_kind = _compute_power_forecasts(trial, registration)
    exposure_notices = _describe_exposure(trial, registration)

    def print_text() -> None:
        for kind, forecast in forecast_by_kind.items():
            _print_sealed_comparison(trial, registration, kind, forecast)
        _print_agent_caveats(registration)
        for notice in exposure_notices:
            print_stdout(notice)
        if registration.why:
            print_stdout("Amended:")
            for change in registration.changes:
                print_stdout(f"  - {change}")
        for label_change in label_changes:
            print_stdout(label_change)
        print_stdout(f"Seal: {entry.hash}")
        print_stdout("Send it to the vendor, or commit it: only a copy kept elsewhere can prove it.")

    result: dict[str, object] = {
        "seal": entry.hash,
        "seed": registration.seed,
        "changes": registration.changes,
        "lowered": label_changes,
        "power": {kind: forecast.model_dump(mode="json") for kind, forecast in forecast_by_kind.items()},
        "exposure": exposure_notices,
    }
    for kind in SEALED_COMPARISON_KINDS:
        if design := registration.terms.get_comparison(kind):
            result[kind] = design.model_dump(mode="json") | {"words": parse_rule(design.rule).describe_rule()}
    emit_result(as_json, result, print_text)


def _compute_power_forecasts(trial: Trial, registration: Registration) -> dict[SealedComparisonKind, PowerForecast]:
    """Return the power of each sealed comparison, under the assumptions that `plan` uses."""
    inputs = collect_plan_inputs(trial, {})
    values = {name: plan_input.value for name, plan_input in inputs.items() if plan_input.value is not None}
    parameters = SimulationParameters(values["rate"], values["correlation"], values["shared"])
    forecasts = {}
    for kind in SEALED_COMPARISON_KINDS:
        if design := registration.terms.get_comparison(kind):
            forecasts[kind] = compute_power_forecast(parameters, get_experiment_design(design), parse_rule(design.rule))
    return forecasts


def _describe_power(forecast: PowerForecast) -> str:
    if not forecast.has_headroom:
        return f"{describe_missing_headroom(forecast)} See `bakeoff plan` before any sealed task is run."

    printed_points = [points for points in PRINTED_ADVANTAGES_POINTS if forecast.power[points] is not None]
    sentences = []
    if printed_points:
        probabilities = ", ".join(f"{forecast.power[points]:.0%} at {points}" for points in printed_points)
        sentences.append(f"Power, by the challenger's true advantage: {probabilities} points.")
    if len(printed_points) < len(PRINTED_ADVANTAGES_POINTS):
        sentences.append(f"The incumbent's rate leaves at most {round(forecast.max_gap * 100, 1):g} points.")
    if forecast.smallest_gap is None:
        sentences.append(f"Power never reaches {TARGET_POWER:.0%}.")
    else:
        sentences.append(f"Power reaches {TARGET_POWER:.0%} at {forecast.smallest_gap * 100:.0f} points.")
    return " ".join(sentences)


def _describe_exposure(trial: Trial, registration: Registration) -> list[str]:
    """Return a notice for each agent or unnamed recipient that already has sealed tasks."""
    terms = registration.terms
    notices = []
    sealed_task_ids: set[str] = set()
    for kind in SEALED_COMPARISON_KINDS:
        design = terms.get_comparison(kind)
        if design is None:
            continue
        sealed_task_ids.update(design.tasks)
        if registration.why:
            continue  # `amend` prints each label that falls.
        for name, facts in terms.get_agent_facts(design).items():
            exposed_ids = find_first_exposures(trial.ledger, name, facts).keys() & design.tasks
            if exposed_ids:
                notices.append(
                    f"{len(exposed_ids)} of the {SPLIT_NAME_BY_KIND[kind]} tasks are exposed to {name}. "
                    "Its result is EXPLORATORY unless it ran them first. See `bakeoff egress audit`."
                )

    for recipient, task_ids in find_unnamed_recipients(trial).items():
        if sent_ids := task_ids & sealed_task_ids:
            notices.append(
                f"Another trial sent {len(sent_ids)} of the sealed tasks to {recipient}, which this protocol does not "
                "name. If it can tune one of these agents, make it that agent's `recipient` and amend."
            )
    return notices


def _print_sealed_comparison(
    trial: Trial, registration: Registration, kind: SealedComparisonKind, forecast: PowerForecast
) -> None:
    design = registration.terms.get_comparison(kind)
    if design is None:
        return
    confidence_level = compute_sealed_confidence_level(TrialHistory(trial.ledger), kind)
    print_stdout(
        f"{TITLE_BY_KIND[kind]}: {' and '.join(design.challengers)} against {design.incumbent}, "
        f"{len(design.tasks)} {SPLIT_NAME_BY_KIND[kind]} tasks × {design.runs}, "
        f"with a {confidence_level * 100:.4g}% interval."
    )
    for sentence in parse_rule(design.rule).describe_rule():
        print_stdout(f"  {sentence}")
    print_stdout(f"  {_describe_power(forecast)}")
    if design.null_result_means:
        print_stdout(f"  What a null result means: {design.null_result_means}")
    print_stdout()


def _print_agent_caveats(registration: Registration) -> None:
    for name, facts in registration.terms.agents.items():
        if not facts.admitted:
            print_stdout(f"Left out, since gate 0 declines it: {name}.")
        for future_commit_access in facts.ways_to_later_code:
            print_stdout(f"The results of {name} will be EXPLORATORY, since {future_commit_access}.")
