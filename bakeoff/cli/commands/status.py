"""`status`: the trial's progress, and the next command."""

from dataclasses import asdict, replace

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result, print_stdout
from bakeoff.cli.trials import open_trial
from gates.stages import list_trial_stages
from harness.storage.egress import KitOrigin
from harness.storage.tasks import Split, read_tasks
from reports.stage import get_report_stage
from suites.tasks.tuning import list_tuning_efforts

STAGE_LINE_FORMAT = "{:<10}{:<7}{}"
"""Fixed widths, since importing rich for a table would add a fifth to this command's time."""


def show_status(context: typer.Context, as_json: JsonOption = False) -> None:
    """Show the trial's progress, and the next command."""
    trial = open_trial(context)
    if kit_origin := trial.ledger.find_last_record(KitOrigin):
        from gates.kit_stages import list_kit_stages  # Lazy: it imports importlib.metadata, which is slow.

        stages = list_kit_stages(trial, kit_origin)
    else:
        stages = [*list_trial_stages(trial), get_report_stage(trial)]
    if not kit_origin and not read_tasks(trial.ledger):
        from suites.mining.next_step import find_step_without_tasks  # Lazy: it reads the repositories.

        detail, next_step = find_step_without_tasks(trial)
        stages[0] = replace(stages[0], detail=detail, next=next_step)
    next_command = next((stage.next for stage in stages if stage.next), "bakeoff verify")
    tuning_by_agent = {effort.agent: effort.format_summary() for effort in list_tuning_efforts(trial)}

    forecast = None
    forecast_values = None
    if trial.ledger.find_last_record(Split) is None:
        # Lazy: it imports the miner, which `status` does not need after the split.
        from bakeoff.cli.views import forecasts
        from suites.mining.forecast import estimate_task_counts

        forecast = estimate_task_counts(trial)
        forecast_values = forecasts.serialize_task_forecast(forecast)

    def print_text() -> None:
        print_stdout(f"{trial.protocol.name}\n")
        for stage in stages:
            state = "to do" if stage.next else "done"
            print_stdout(STAGE_LINE_FORMAT.format(stage.name, state, stage.detail))
        for agent_name, summary in tuning_by_agent.items():
            print_stdout(STAGE_LINE_FORMAT.format("tuning", "", f"{agent_name}: {summary}"))
        if forecast:
            print_stdout()
            forecasts.print_task_forecast(forecast)
        print_stdout(f"\nNext: {next_command}")

    result = {
        "next": next_command,
        "stages": [asdict(stage) for stage in stages],
        "tuning": tuning_by_agent,
        "forecast": forecast_values,
    }
    emit_result(as_json, result, print_text)
