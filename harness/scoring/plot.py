"""Plots the scores of each round. Importing this module loads matplotlib, which is slow."""

import io
import warnings
from collections.abc import Sequence
from decimal import Decimal
from statistics import median
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from harness.scoring.comparison import BASE_INDEX, CALIBRATION_RUNS, ScoreComparison, select_scores
from harness.scoring.settings import Metric
from harness.scoring.tolerance import compute_absolute_tolerance

FIGURE_WIDTH_INCHES = 7.5
PANEL_HEIGHT_INCHES = 2.0
LEGEND_ROW_HEIGHT_INCHES = 0.2
MAX_LABEL_CHARACTERS = 90
MAX_ROUND_TICKS = 10

CANDIDATE_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BASE_COLOR = "#444444"
BAND_COLOR = "#e8e8e8"
BORDER_COLOR = "#bbbbbb"
BAND_LABEL = "the base's median ± its spread, or ± a control's tolerance"
ROLE_DESCRIPTIONS = {"quality": "more is better", "speed": "less is better", "control": "should not move"}
PLOT_STYLE: dict[str, Any] = {
    "axes.edgecolor": BORDER_COLOR,
    "axes.formatter.useoffset": False,
    "axes.ymargin": 0.1,
    "font.size": 9,
    "svg.fonttype": "none",  # Writes labels as text, not as outlines.
    "svg.hashsalt": "bakeoff",  # Makes element ids reproducible.
    "text.parse_math": False,  # `$` in a name is not a formula.
}


def render_rounds_plot(comparison: ScoreComparison, candidate_names: Sequence[str], image_format: str = "svg") -> bytes:
    """Return an image with a panel for each metric. The caller's matplotlib settings are ignored and preserved."""
    image = io.BytesIO()
    with matplotlib.style.context(["default", PLOT_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The viewer's fonts render the text of an SVG.
        figure = _draw_figure(comparison, candidate_names)
        figure.savefig(image, format=image_format, metadata={"Title": "Scores in each round", "Date": None})
    return image.getvalue()


def _draw_figure(comparison: ScoreComparison, candidate_names: Sequence[str]) -> Figure:
    legend_handles: list[Line2D | Patch] = [Line2D([], [], label="base", **_get_line_style(BASE_INDEX))]
    for side_index, (name, verdict) in enumerate(zip(candidate_names, comparison.verdicts, strict=True), 1):
        label = _sanitize_label(f"{verdict.label}: {name}")
        legend_handles.append(Line2D([], [], label=label, **_get_line_style(side_index)))
    legend_handles.append(Patch(color=BAND_COLOR, label=BAND_LABEL))

    metrics = comparison.scoring.metrics
    height = PANEL_HEIGHT_INCHES * len(metrics) + LEGEND_ROW_HEIGHT_INCHES * len(legend_handles)
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, height), layout="constrained")
    figure.legend(handles=legend_handles, loc="outside upper left", frameon=False, handlelength=3)
    for panel_number, metric in enumerate(metrics, 1):
        _draw_panel(figure.add_subplot(len(metrics), 1, panel_number), comparison, metric)
    return figure


def _draw_panel(axes: Axes, comparison: ScoreComparison, metric: Metric) -> None:
    """Draw the calibration runs at x ≤ 0, and round n at x = n."""
    calibration_scores = select_scores(comparison.samples, BASE_INDEX, "calibration", metric.key)
    scores_by_side = [
        select_scores(comparison.samples, side_index, "round", metric.key)
        for side_index in range(len(comparison.verdicts) + 1)
    ]
    _draw_band(axes, metric, calibration_scores, scores_by_side[BASE_INDEX])
    _draw_series(axes, BASE_INDEX, calibration_scores, first_x=1 - CALIBRATION_RUNS)
    for side_index, scores in enumerate(scores_by_side):
        _draw_series(axes, side_index, scores, first_x=1)

    # A speed axis starts at zero, so that heights are proportional to durations.
    lowest_score = min(min(scores) for scores in (calibration_scores, *scores_by_side) if scores)
    if metric.role == "speed" and lowest_score >= 0:
        axes.update_datalim([(0, 0)])
        axes.autoscale_view()
        axes.set_ylim(bottom=0)

    title = f"{_sanitize_label(metric.key)} ({ROLE_DESCRIPTIONS[metric.role]})"
    axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    _draw_round_axis(axes, comparison.scoring.rounds)


def _draw_band(
    axes: Axes, metric: Metric, calibration_scores: Sequence[Decimal], base_scores: Sequence[Decimal]
) -> None:
    """Shade the range within which a candidate does not differ from the base."""
    base_median = median(base_scores or calibration_scores)  # No round runs if every candidate fails its warm-up.
    if metric.role == "control":
        half_width = compute_absolute_tolerance(metric.tolerance, base_median)
    else:
        all_base_scores = [*calibration_scores, *base_scores]
        half_width = max(all_base_scores) - min(all_base_scores)
    axes.axhspan(float(base_median - half_width), float(base_median + half_width), color=BAND_COLOR, linewidth=0)


def _draw_series(axes: Axes, side_index: int, scores: Sequence[Decimal], first_x: int) -> None:
    x_values = range(first_x, first_x + len(scores))
    axes.plot(x_values, list(map(float, scores)), clip_on=False, in_layout=False, **_get_line_style(side_index))


def _draw_round_axis(axes: Axes, round_count: int) -> None:
    tick_values = MaxNLocator(MAX_ROUND_TICKS, integer=True).tick_values(1, round_count)
    round_numbers = [int(value) for value in tick_values if 1 <= value <= round_count]
    calibration_center = (1 - CALIBRATION_RUNS) / 2
    axes.set_xticks([calibration_center, *round_numbers], ["base alone", *map(str, round_numbers)])
    axes.set_xlim(0.5 - CALIBRATION_RUNS, round_count + 0.5)
    axes.set_xlabel("round")
    axes.axvline(0.5, color=BORDER_COLOR, linewidth=0.8)


def _get_line_style(side_index: int) -> dict[str, Any]:
    """Each side has smaller markers and longer dashes than the previous one, so that equal scores stay visible."""
    style = {"marker": "o", "markersize": max(3, 7.5 - 1.8 * side_index), "markeredgewidth": 0, "linewidth": 1.2}
    if side_index == BASE_INDEX:
        return style | {"color": BASE_COLOR}
    color = CANDIDATE_COLORS[(side_index - 1) % len(CANDIDATE_COLORS)]
    return style | {"color": color, "dashes": (1 + side_index, 2)}


def _sanitize_label(text: str) -> str:
    """Truncate `text`, and replace unprintable characters, some of which XML forbids."""
    return "".join(character if character.isprintable() else "?" for character in text[:MAX_LABEL_CHARACTERS])
