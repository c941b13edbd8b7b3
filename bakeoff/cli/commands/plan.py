"""`plan`: the differences that a design can detect, and its time and cost."""

from datetime import date
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption, get_trial_directory
from bakeoff.cli.output import emit_result, print_stdout, print_table
from bakeoff.cli.trials import find_trial, open_trial
from bakeoff.cli.views.headroom import describe_missing_headroom, print_headroom
from gates.plan.planner import Plan, build_trial_plan
from gates.rule.power_analysis import PowerForecast
from harness.errors import InvalidInputError
from harness.protocol.fields import parse_date

PLAN_INPUT_LABELS = {
    "rate": "incumbent's resolution rate",
    "correlation": "correlation between runs of a task",
    "shared": "difficulty shared between agents",
    "minutes": "minutes an attempt",
    "cost": "cost of an attempt",
    "jobs": "attempts at once",
    "review_minutes": "minutes a review",
}


def show_plan(
    context: typer.Context,
    tasks: Annotated[int | None, typer.Option(help="Gate 3's tasks.")] = None,
    runs: Annotated[int | None, typer.Option(help="Runs of each agent on each task.")] = None,
    challengers: Annotated[int | None, typer.Option(help="How many challengers.")] = None,
    margin: Annotated[float | None, typer.Option(help="In points, instead of the rule's.")] = None,
    rate: Annotated[float | None, typer.Option(help="The incumbent's resolution rate, from 0 to 1.")] = None,
    correlation: Annotated[float | None, typer.Option(help="Between two runs of one task.")] = None,
    shared: Annotated[float | None, typer.Option(help="How far the same tasks are hard for all.")] = None,
    minutes: Annotated[float | None, typer.Option(help="The time of one attempt.")] = None,
    cost: Annotated[float | None, typer.Option(help="The cost of one attempt.")] = None,
    jobs: Annotated[int | None, typer.Option(help="How many attempts run at once.")] = None,
    tuning_days: Annotated[float | None, typer.Option(help="Tuning that is still to come.")] = None,
    review_minutes: Annotated[float | None, typer.Option(help="The time of one review.")] = None,
    start: Annotated[str | None, typer.Option(metavar="DATE", help="The first day. Default: today.")] = None,
    deadline: Annotated[str | None, typer.Option(metavar="DATE", help="When the decision is due.")] = None,
    access_ends: Annotated[str | None, typer.Option(metavar="DATE", help="The vendor's last day of access.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Forecast gate 3's interval, power, time and cost, for this design and better ones. It needs no trial.

    Each figure comes from its option, or else from dev runs, the protocol or a stated assumption.
    """
    options: dict[str, float | None] = {
        "tasks": tasks,
        "runs": runs,
        "challengers": challengers,
        "jobs": jobs,
        "rate": rate,
        "correlation": correlation,
        "shared": shared,
        "minutes": minutes,
        "cost": cost,
        "tuning_days": tuning_days,
        "review_minutes": review_minutes,
    }
    # A directory that `-C` names must hold a trial. The current directory need not.
    has_explicit_directory = bool(get_trial_directory(context).parts)
    trial = open_trial(context) if has_explicit_directory else find_trial(context)
    plan = build_trial_plan(
        trial,
        options,
        margin=margin,
        start=_parse_date_option(start, "--start") or date.today(),
        deadline=_parse_date_option(deadline, "--deadline"),
        access_ends=_parse_date_option(access_ends, "--access-ends"),
    )

    def print_text() -> None:
        _print_designs(plan)
        print_stdout()
        if plan.headroom:
            print_headroom(plan.headroom, plan.design.tasks)
            print_stdout()
        _print_inputs(plan)
        print_stdout()
        _print_schedule(plan)

    emit_result(as_json, plan.model_dump(mode="json"), print_text)


def _parse_date_option(text: str | None, option_name: str) -> date | None:
    if text is None:
        return None
    try:
        return parse_date(text)
    except ValueError as error:
        cause = f"{option_name} {text!r} is not a date: {error}."
        raise InvalidInputError(cause, "Write it like 2027-01-04.", code="invalid_option") from None


def _print_designs(plan: Plan) -> None:
    design = plan.design
    if not design.has_headroom:
        print_stdout(describe_missing_headroom(design))
    if design.smallest_gap is None:
        advantage = "no possible advantage"
    else:
        advantage = f"a true advantage of {design.smallest_gap * 100:.0f} points or more"
    print_stdout(f"With {design.tasks} tasks × {design.runs_per_task}, {advantage} wins four times in five.")
    print_stdout(plan.rule[0])
    if plan.assumed_met:
        print_stdout(f"The chances below take the conditions on {' and '.join(plan.assumed_met)} as met.")
    print_stdout()

    forecasts = [design, *plan.alternatives]
    titles = [f"{forecast.tasks} × {forecast.runs_per_task}" for forecast in forecasts]
    titles[0] += " (this)"
    columns = [_format_forecast_cells(forecast) for forecast in forecasts]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    print_table(["tasks × runs", *titles], rows)

    fresh_count = plan.inputs["fresh_tasks"].value
    if fresh_count is not None and fresh_count < max(forecast.tasks for forecast in forecasts):
        print_stdout(
            f"Gate 3 can draw from {fresh_count:.0f} fresh tasks. "
            "A design with more needs another repository, or more time."
        )


def _format_forecast_cells(forecast: PowerForecast) -> dict[str, str]:
    smallest_gap = "none" if forecast.smallest_gap is None else f"{forecast.smallest_gap * 100:.0f}"
    power_cells = {
        f"power at a gap of {points}": "impossible" if power is None else f"{power:.0%}"
        for points, power in forecast.power.items()
    }
    return {
        "interval of a rate, points": f"±{forecast.rate_half_width * 100:.1f}",
        "interval of the difference, points": f"±{forecast.difference_half_width * 100:.1f}",
        "smallest gap seen 4 times in 5": smallest_gap,
        **power_cells,
        "false winner": f"{forecast.false_winner:.1%}",
        "false winner, hard case": f"{forecast.false_winner_hard_case:.1%}",
        "attempts": f"{forecast.attempts:,}",
        "hours": f"{forecast.hours:,.1f}",
        "cost": "unknown" if forecast.cost is None else f"{forecast.cost:,.0f}",
    }


def _print_inputs(plan: Plan) -> None:
    rows = []
    for name, label in PLAN_INPUT_LABELS.items():
        plan_input = plan.inputs[name]
        value = "" if plan_input.value is None else f"{round(plan_input.value, 3):g}"
        rows.append((label, value, plan_input.source))
    print_table(("based on", "value", "source"), rows)


def _print_schedule(plan: Plan) -> None:
    schedule = plan.schedule
    rows = [(step.name, step.attempts or "", step.days, step.first_day, step.last_day) for step in schedule.steps]
    print_table(("still to do", "attempts", "working days", "from", "to"), rows)
    for limit in schedule.limits:
        if limit.spare_days >= 0:
            print_stdout(f"Fits the {limit.name} ({limit.day}); working days to spare: {limit.spare_days}.")
        else:
            print_stdout(f"DOES NOT FIT the {limit.name} ({limit.day}); working days short: {-limit.spare_days}.")
    if not schedule.fits:
        print_stdout("To gain time: start sooner, use more --jobs, or run gate 3 while the reviews come in.")
