"""The style and the drawing primitives that all charts share."""

import io
import math
import warnings
from collections.abc import Callable
from functools import wraps

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from reports.formatting import escape_unprintable_characters, format_signed_points

TEXT_COLOR = "#16233a"
MUTED_TEXT_COLOR = "#566175"
ACCENT_COLOR = "#1d4e89"
NEUTRAL_COLOR = "#aab4c2"
BACKGROUND_COLOR = "#eceff4"
SMALL_FONT_SIZE = 7.5

CHART_WIDTH_INCHES = 7.0
TITLE_OFFSET_INCHES = 0.13
FOOTER_OFFSET_INCHES = 0.06
PANEL_TOP_MARGIN_INCHES = 0.24
PANEL_BOTTOM_MARGIN_INCHES = 0.44
LEFT_MARGIN = 0.012
"""As a fraction of the figure's width."""
REFERENCE_LINE_HEIGHT = 0.84
"""As a fraction of the panel's height. The line's caption goes above it."""
REFERENCE_CAPTION_HEIGHT = 0.88
TICK_STEPS = (1, 2, 5, 10)

CHART_RC_PARAMS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bakeoff",
    "font.family": "DejaVu Sans",  # It ships with matplotlib, so the SVG is identical on every machine.
    "font.size": 8.5,
    "text.parse_math": False,
    "text.color": TEXT_COLOR,
    "axes.edgecolor": NEUTRAL_COLOR,
    "axes.linewidth": 0.6,
    "axes.facecolor": "none",
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "xtick.color": NEUTRAL_COLOR,
    "xtick.labelcolor": MUTED_TEXT_COLOR,
    "xtick.labelsize": SMALL_FONT_SIZE,
    "ytick.color": NEUTRAL_COLOR,
    "ytick.labelcolor": MUTED_TEXT_COLOR,
    "ytick.labelsize": SMALL_FONT_SIZE,
}
VIEWER_FONT_FAMILIES = "Helvetica, Arial, 'Liberation Sans', sans-serif"


def render_as_svg[**P](draw_figure: Callable[P, Figure]) -> Callable[P, str]:
    """Decorate `draw_figure` to draw in the report's style, ignoring the user's matplotlibrc, and to return SVG."""

    @wraps(draw_figure)
    def render_svg(*args: P.args, **kwargs: P.kwargs) -> str:
        buffer = io.StringIO()
        with matplotlib.rc_context(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # Missing glyphs are harmless: the viewer's fonts draw the text.
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(CHART_RC_PARAMS)  # type: ignore[arg-type]
            figure = draw_figure(*args, **kwargs)
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return buffer.getvalue().replace("'DejaVu Sans'", VIEWER_FONT_FAMILIES)

    return render_svg


def truncate_middle(text: str, max_length: int) -> str:
    """Return `text` as one printable line of at most `max_length` characters, with an ellipsis in the middle."""
    line = " ".join(escape_unprintable_characters(text).split())
    if len(line) <= max_length:
        return line
    head_length = max_length // 2
    tail_length = max_length - head_length - 1
    return f"{line[:head_length]}…{line[-tail_length:]}"


def create_figure(height_inches: float, label: str) -> Figure:
    """Return a figure with the claim's `label` in its footer, so that a chart that is copied elsewhere keeps it."""
    figure = Figure((CHART_WIDTH_INCHES, height_inches))
    footer_text = truncate_middle(label, 70)
    figure.text(LEFT_MARGIN, get_footer_y(figure), footer_text, size=7, color=MUTED_TEXT_COLOR, weight="bold")
    return figure


def get_title_y(figure: Figure) -> float:
    """Return the baseline of panel titles, as a fraction of the figure's height."""
    return 1 - TITLE_OFFSET_INCHES / figure.get_figheight()


def get_footer_y(figure: Figure) -> float:
    """Return the baseline of the footer, as a fraction of the figure's height."""
    return FOOTER_OFFSET_INCHES / figure.get_figheight()


def add_panel(figure: Figure, title: str, *, left: float, width: float) -> Axes:
    """Add titled axes without y ticks. `left` and `width` are fractions of the figure's width."""
    figure_height = figure.get_figheight()
    bottom = PANEL_BOTTOM_MARGIN_INCHES / figure_height
    height = (figure_height - PANEL_BOTTOM_MARGIN_INCHES - PANEL_TOP_MARGIN_INCHES) / figure_height
    figure.text(left, get_title_y(figure), title, weight="bold")
    return figure.add_axes((left, bottom, width, height), yticks=[])


def configure_difference_axis(axes: Axes, max_magnitude: float) -> float:
    """Give `axes` a symmetric x axis in percentage points that includes `max_magnitude`, and return its limit."""
    limit = min(1.0, math.ceil(max_magnitude * 10 + 0.5) / 10)
    axes.set_xlim(-limit, limit)
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=TICK_STEPS, symmetric=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda difference, _: format_tick_points(difference)))
    return limit


def format_tick_points(difference: float) -> str:
    """Format a difference in percentage points, without a zero decimal."""
    return format_signed_points(difference).removesuffix(".0")


def draw_interval(axes: Axes, y: float, low: float, estimate: float, high: float, color: str = ACCENT_COLOR) -> None:
    """Draw a horizontal interval, with a dot at `estimate`."""
    axes.plot([low, high], [y, y], color=color, linewidth=2.2, marker="|", markersize=8, mew=1.4, clip_on=False)
    axes.plot(estimate, y, "o", color=color, markersize=8, mec="white", mew=1.2, clip_on=False)


def draw_value_badge(axes: Axes, x: float, y: float, text: str) -> None:
    """Draw `text` in white on an accent-coloured box."""
    box = {"boxstyle": "square,pad=0.22", "facecolor": ACCENT_COLOR, "linewidth": 0}
    axes.text(x, y, text, ha="center", weight="bold", size=10, color="white", bbox=box)


def draw_zero_line(axes: Axes) -> None:
    """Draw the vertical line that marks no difference."""
    axes.axvline(0, ymax=REFERENCE_LINE_HEIGHT, color=NEUTRAL_COLOR, linewidth=0.8)


def draw_threshold(axes: Axes, x: float, caption: str, alignment: str = "center") -> None:
    """Draw a dashed vertical line with `caption` above it. The y axis must span 0 to 1."""
    axes.axvline(x, ymax=REFERENCE_LINE_HEIGHT, color=MUTED_TEXT_COLOR, linewidth=0.8, dashes=(3, 2))
    axes.text(x, REFERENCE_CAPTION_HEIGHT, caption, ha=alignment, size=SMALL_FONT_SIZE, color=MUTED_TEXT_COLOR)
