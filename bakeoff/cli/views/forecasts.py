"""The output of the task forecast, for `init` and `status`."""

from dataclasses import asdict

from bakeoff.cli.output import print_stdout, print_table
from suites.mining.forecast import TaskForecast
from suites.tasks.rejections import REJECTION_DESCRIPTIONS


def serialize_task_forecast(forecast: TaskForecast) -> dict[str, object]:
    """Return `forecast` as the JSON value of the key `forecast`."""
    return asdict(forecast) | {"window": forecast.window._asdict(), "gate_3_can_be_filled": not forecast.choices}


def print_task_forecast(forecast: TaskForecast) -> None:
    """Print the candidate counts by repository and split, what is left out, and whether they can fill gate 3."""
    window = forecast.window
    print_stdout(f"Candidate commits, with the fresh window from {window.fresh_from} to {window.as_of}:")
    rows = [(repository_name, *counts.values()) for repository_name, counts in forecast.candidates.items()]
    print_table(("repository", "dev", "held-out", "fresh"), rows)
    for repository_name, counts in forecast.left_out.items():
        if counts:
            print_stdout(f"Other commits of {repository_name} in the fresh window, which are left out:")
        for reason, commit_count in counts.items():
            print_stdout(f"  {commit_count:>4}  {REJECTION_DESCRIPTIONS[reason]}")

    fresh_count = forecast.fresh_candidate_count
    if fresh_count > 1:
        estimate = f"About {forecast.expected_fresh} of the {fresh_count} fresh candidates should become tasks"
    else:
        estimate = "Only one candidate is fresh" if fresh_count else "No candidate is fresh"

    if not forecast.choices:
        print_stdout(f"{estimate}, which fills gate 3's {forecast.needed}.")
    elif fresh_count >= forecast.needed:
        print_stdout(f"{estimate}, so gate 3's {forecast.needed} may not be filled. If it is not, the choices are:")
    else:
        print_stdout(f"{estimate}, so gate 3's {forecast.needed} cannot be filled. The choices are:")
    for choice in forecast.choices:
        print_stdout(f"- {choice}")
