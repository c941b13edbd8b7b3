"""The output of `plan` and `register` on the room that the tasks leave for a challenger."""

from bakeoff.cli.output import print_stdout, print_table
from gates.plan.headroom import BandSummary, FloorRecommendation, Headroom
from gates.rule.power_analysis import PowerForecast


def describe_missing_headroom(forecast: PowerForecast) -> str:
    """Return why no challenger could win. `forecast.has_headroom` must be false."""
    return (
        f"NO CHALLENGER COULD WIN, except by chance: at a rate of {1 - forecast.max_gap:.0%} for the incumbent, "
        f"the largest possible advantage is {round(forecast.max_gap * 100, 1):g} points, and the rule needs more."
    )


def print_headroom(headroom: Headroom, required_task_count: int) -> None:
    """Print the dev rates by size band, and the recommended floor. `required_task_count` is the size of gate 3."""
    agents = list(dict.fromkeys(agent for summary in headroom.bands for agent in summary.rates))
    rows = [_format_band_row(summary, agents) for summary in headroom.bands]
    print_table(("size", "changed", "fresh tasks", *(f"{agent} on dev" for agent in agents)), rows)

    recommendation = headroom.recommendation
    if recommendation is None:
        print_stdout(
            "In these dev runs, no size floor leaves a challenger room to win. "
            "Mine larger tasks or a harder repository, and run the incumbent on them."
        )
        return
    print_stdout(_describe_recommendation(recommendation, headroom.min_lines))
    if recommendation.min_lines and recommendation.fresh_tasks < required_task_count:
        print_stdout(
            f"Gate 3 needs {required_task_count} fresh tasks, and that floor leaves {recommendation.fresh_tasks}. "
            "Add a repository, or lower `gate_3.tasks`."
        )


def _format_band_row(summary: BandSummary, agents: list[str]) -> list[object]:
    rates = (summary.rates.get(agent) for agent in agents)
    cells = [f"{rate.rate:.0%} of {rate.tasks}" if rate else "-" for rate in rates]
    return [summary.band, summary.band.describe_range(), summary.fresh_tasks, *cells]


def _describe_recommendation(recommendation: FloorRecommendation, current_min_lines: int) -> str:
    floor = f"`suite.min_lines: {recommendation.min_lines}`" if recommendation.min_lines else "none"
    dev_rate = recommendation.incumbent
    text = (
        f"Recommended size floor: {floor}. "
        f"The incumbent then resolves {dev_rate.rate:.0%} of {dev_rate.tasks} dev tasks."
    )
    if recommendation.min_lines == current_min_lines:
        return text
    return f"{text} The seal covers the floor, so set it before any held-out or fresh task is run."
