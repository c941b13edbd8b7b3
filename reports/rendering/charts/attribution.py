"""The chart of a difference and its model and harness components."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from harness.statistics.intervals import Interval
from reports.formatting import format_signed_points
from reports.rendering.charts import drawing

ROW_HEIGHT_INCHES = 0.36


@drawing.render_as_svg
def draw_attribution_chart(rows: Sequence[tuple[str, Interval]], label: str) -> Figure:
    """Draw one captioned interval per row. The first row is the total difference, and the others are its components."""
    figure = drawing.create_figure(0.75 + ROW_HEIGHT_INCHES * len(rows), label)
    axes = drawing.add_panel(figure, "Difference, in points", left=0.46, width=0.52)
    max_magnitude = max(max(abs(interval.low), abs(interval.high)) for _, interval in rows)
    drawing.configure_difference_axis(axes, max_magnitude)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.axvline(0, color=drawing.NEUTRAL_COLOR, linewidth=0.8)

    # With this transform, x is a fraction of the panel's width, and negative values lie to its left.
    text_options: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center"}
    for row_index, (caption, interval) in enumerate(rows):
        is_total = row_index == 0
        color = drawing.TEXT_COLOR if is_total else drawing.ACCENT_COLOR
        weight = "bold" if is_total else "normal"
        drawing.draw_interval(axes, row_index, interval.low, interval.estimate, interval.high, color)
        axes.text(-0.86, row_index, drawing.truncate_middle(caption, 52), weight=weight, **text_options)
        axes.text(-0.03, row_index, format_signed_points(interval.estimate), ha="right", weight="bold", **text_options)
    return figure
