"""The chart of gate 2's review times."""

import math

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gates.review.results import Findings
from reports.rendering.charts import drawing

MIN_AXIS_RATIO = 1.6
"""The ratio axis includes at least this ratio and its reciprocal."""
AXIS_PADDING_FACTOR = 1.25


@drawing.render_as_svg
def draw_review_time_chart(findings: Findings, max_ratio: float, label: str) -> Figure:
    """Draw each task's review minutes, and the ratio of review times against the rule's limit `max_ratio`."""
    figure = drawing.create_figure(2.2, label)
    _draw_minutes_panel(figure, findings)
    _draw_ratio_panel(figure, findings, max_ratio)
    return figure


def _draw_minutes_panel(figure: Figure, findings: Findings) -> None:
    tasks = sorted(findings.tasks, key=lambda task: task.incumbent)
    incumbent_minutes = [task.incumbent for task in tasks]
    challenger_minutes = [task.challenger for task in tasks]
    positions = range(len(tasks))

    axes = drawing.add_panel(figure, "Minutes to review, by task", left=0.045, width=0.56)
    axes.vlines(positions, incumbent_minutes, challenger_minutes, color=drawing.NEUTRAL_COLOR, linewidth=0.8)
    series = axes.plot(positions, incumbent_minutes, "s", color="white", mec=drawing.MUTED_TEXT_COLOR, markersize=4.5)
    series += axes.plot(positions, challenger_minutes, "o", color=drawing.ACCENT_COLOR, markersize=4.5)

    max_minutes = max(incumbent_minutes + challenger_minutes)
    axes.set(xticks=[], xlim=(-0.7, len(tasks) - 0.3), ylim=(0, max_minutes * 1.1), axisbelow=True)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=drawing.TICK_STEPS))
    axes.tick_params(length=0)
    axes.grid(axis="y", color=drawing.BACKGROUND_COLOR)
    names = [drawing.truncate_middle(side.agent, 26) for side in (findings.incumbent, findings.challenger)]
    axes.legend(series, names, ncols=2, frameon=False, loc="upper right", bbox_to_anchor=(1, 0.02), handletextpad=0.1)


def _draw_ratio_panel(figure: Figure, findings: Findings, max_ratio: float) -> None:
    """The x coordinate is the natural logarithm of the ratio."""
    ratio = findings.ratio
    log_estimate = math.log(ratio.estimate)
    log_low = math.log(ratio.low or ratio.estimate)  # A single task gives no interval.
    log_high = math.log(ratio.high or ratio.estimate)
    log_max_ratio = math.log(max_ratio)
    axis_limit = AXIS_PADDING_FACTOR * max(abs(log_low), abs(log_high), abs(log_max_ratio), math.log(MIN_AXIS_RATIO))
    tick_ratios = _select_tick_ratios(axis_limit)

    axes = drawing.add_panel(figure, "Ratio of review times", left=0.67, width=0.31)
    axes.set(xlim=(-axis_limit, axis_limit), ylim=(0, 1))
    axes.set_xticks([math.log(tick) for tick in tick_ratios], [f"{tick:.2g}×" for tick in tick_ratios])
    drawing.draw_zero_line(axes)
    drawing.draw_threshold(axes, log_max_ratio, f"limit {max_ratio:g}×")
    drawing.draw_interval(axes, 0.35, log_low, log_estimate, log_high)
    drawing.draw_value_badge(axes, log_estimate, 0.51, f"{ratio.estimate:.2f}×")


def _select_tick_ratios(axis_limit: float) -> list[float]:
    """Return up to five evenly spaced powers of two, centred on 1, whose logarithms are within `axis_limit`."""
    exponent_step = math.ceil(axis_limit / math.log(2) / 2) if axis_limit > math.log(2) else 0.5
    candidates = [2 ** (exponent_step * index) for index in range(-2, 3)]
    return [ratio for ratio in candidates if abs(math.log(ratio)) <= axis_limit]
