"""The chart of two agents' resolution rates and their difference."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from gates.resolution.formatting import format_percent
from gates.resolution.results import Comparison
from reports.formatting import format_interval_bounds, format_signed_points
from reports.rendering.charts import drawing

CHALLENGER_BAR_COLOR = "#5c8cc4"
BAR_HEIGHT = 0.36
DIFFERENCE_PANEL_LEFT = 0.46
DIFFERENCE_PANEL_RIGHT = 0.98
MAX_BADGE_POSITION = 0.87
"""As a fraction of the axis limit. Beyond it, the badge would overflow the panel."""


@drawing.render_as_svg
def draw_comparison_chart(comparison: Comparison, label: str) -> Figure:
    """Draw both rates, and their difference with the rule's margins. `comparison` must have a difference."""
    figure = drawing.create_figure(1.85, label)
    _draw_rates_panel(figure, comparison)
    _draw_difference_panel(figure, comparison)
    _draw_direction_captions(figure, comparison)
    return figure


def _draw_rates_panel(figure: Figure, comparison: Comparison) -> None:
    axes = drawing.add_panel(figure, "Tasks resolved", left=drawing.LEFT_MARGIN, width=0.37)
    axes.set(xlim=(0, 1), ylim=(1.45, -0.7), xticks=[0, 0.25, 0.5, 0.75, 1])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda rate, _: format_percent(rate) if rate else "0"))

    bars = ((comparison.incumbent, drawing.NEUTRAL_COLOR), (comparison.challenger, CHALLENGER_BAR_COLOR))
    for row_index, (agent_name, color) in enumerate(bars):
        side = comparison.agents[agent_name]
        bar_y = row_index + 0.05
        caption_y = row_index - 0.24
        axes.barh(bar_y, 1, BAR_HEIGHT, color=drawing.BACKGROUND_COLOR)
        axes.barh(bar_y, side.rate, BAR_HEIGHT, color=color)
        axes.plot(
            [side.low, side.high],
            [bar_y, bar_y],
            color=drawing.TEXT_COLOR,
            linewidth=1,
            marker="|",
            markersize=6,
            clip_on=False,
        )
        axes.text(0, caption_y, drawing.truncate_middle(agent_name, 34))
        axes.text(1, caption_y, format_percent(side.rate), ha="right", weight="bold", size=10)


def _draw_difference_panel(figure: Figure, comparison: Comparison) -> None:
    difference = comparison.difference
    assert difference
    margin_by_sign = {}
    if comparison.incumbent_margin is not None:
        margin_by_sign[-1] = comparison.incumbent_margin
    if comparison.challenger_margin is not None:
        margin_by_sign[1] = comparison.challenger_margin

    axes = drawing.add_panel(figure, "Difference, in percentage points", left=DIFFERENCE_PANEL_LEFT, width=0.52)
    max_magnitude = max(abs(value) for value in (difference.low, difference.high, *margin_by_sign.values()))
    axis_limit = drawing.configure_difference_axis(axes, max_magnitude)
    axes.set_ylim(0, 1)
    _draw_margins(axes, margin_by_sign, axis_limit)
    drawing.draw_zero_line(axes)

    drawing.draw_interval(axes, 0.27, difference.low, difference.estimate, difference.high)
    max_badge_x = axis_limit * MAX_BADGE_POSITION
    badge_x = max(-max_badge_x, min(max_badge_x, difference.estimate))
    drawing.draw_value_badge(axes, badge_x, 0.48, format_signed_points(difference.estimate))
    caption = f"interval {format_interval_bounds(difference)}"
    figure.text(DIFFERENCE_PANEL_RIGHT, drawing.get_title_y(figure), caption, ha="right", color=drawing.ACCENT_COLOR)


def _draw_margins(axes: Axes, margin_by_sign: dict[int, float], axis_limit: float) -> None:
    """Draw each margin, and shade the range between them. The incumbent's has the sign -1, the challenger's 1."""
    if len(margin_by_sign) == 2:
        axes.axvspan(
            -margin_by_sign[-1],
            margin_by_sign[1],
            ymax=drawing.REFERENCE_LINE_HEIGHT,
            color=drawing.BACKGROUND_COLOR,
            linewidth=0,
        )
    for sign, margin in margin_by_sign.items():
        # Near zero, centred captions would overlap, so they extend outward.
        outward_alignment = "left" if sign > 0 else "right"
        alignment = "center" if margin > axis_limit / 4 else outward_alignment
        drawing.draw_threshold(axes, sign * margin, f"margin {drawing.format_tick_points(sign * margin)}", alignment)


def _draw_direction_captions(figure: Figure, comparison: Comparison) -> None:
    y = drawing.get_footer_y(figure)
    style = {"size": drawing.SMALL_FONT_SIZE, "color": drawing.MUTED_TEXT_COLOR}
    incumbent = drawing.truncate_middle(comparison.incumbent, 24)
    challenger = drawing.truncate_middle(comparison.challenger, 24)
    figure.text(DIFFERENCE_PANEL_LEFT, y, f"← {incumbent} ahead", fontdict=style)
    figure.text(DIFFERENCE_PANEL_RIGHT, y, f"{challenger} ahead →", fontdict=style, ha="right")
