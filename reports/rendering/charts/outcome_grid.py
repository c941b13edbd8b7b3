"""The grid of outcomes, with one column per task and one row per run of each agent."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from reports.rendering.charts import drawing

MIN_GRID_COLUMNS = 40
MAX_GRID_HEIGHT_INCHES = 8.0
GRID_WIDTH = 0.976
"""As a fraction of the figure's width."""
HEADINGS_PER_GRID_WIDTH = 32
"""The height of an agent's name is the grid's width divided by this, whatever the size of a cell."""
TASK_TICK_INTERVAL = 5


class _CellStyle(NamedTuple):
    shape: Path
    face_color: str
    edge_color: str


SQUARE = Path([(-0.4, -0.4), (0.4, -0.4), (0.4, 0.4), (-0.4, 0.4), (0, 0)], closed=True)
CROSS = Path([(-0.3, -0.3), (0.3, 0.3), (-0.3, 0.3), (0.3, -0.3)], [Path.MOVETO, Path.LINETO] * 2)
CELL_STYLE_BY_OUTCOME_LETTER = {
    "r": _CellStyle(SQUARE, drawing.ACCENT_COLOR, drawing.ACCENT_COLOR),
    "u": _CellStyle(SQUARE, "white", drawing.NEUTRAL_COLOR),
    "e": _CellStyle(CROSS, "none", drawing.TEXT_COLOR),
}


class AgentOutcomes(NamedTuple):
    """One agent's part of the grid."""

    agent: str
    letters_by_task: Sequence[str]
    """For each task, one letter per run, as in `Runs.grid`."""

    @property
    def run_count(self) -> int:
        """The largest number of runs of any task."""
        return max(map(len, self.letters_by_task), default=1)


@drawing.render_as_svg
def draw_outcome_grid_chart(
    agents: Sequence[AgentOutcomes], first_task_number: int, column_count: int, label: str
) -> Figure:
    """Draw the outcomes of consecutive tasks. Charts with the same `column_count` have cells of the same size."""
    column_count = max(column_count, MIN_GRID_COLUMNS)
    heading_rows = column_count / HEADINGS_PER_GRID_WIDTH
    row_count = sum(outcomes.run_count for outcomes in agents) + heading_rows * len(agents)
    grid_height_inches = min(MAX_GRID_HEIGHT_INCHES, row_count * drawing.CHART_WIDTH_INCHES * GRID_WIDTH / column_count)
    task_numbers = range(first_task_number, first_task_number + len(agents[0].letters_by_task))

    figure = drawing.create_figure(grid_height_inches + 0.42, label)
    axes = _add_grid_axes(figure, task_numbers, column_count, row_count)

    centers_by_letter: dict[str, list[tuple[float, float]]] = defaultdict(list)
    top = 0.0
    for outcomes in agents:
        axes.text(
            first_task_number - 0.4, top + heading_rows * 0.8, drawing.truncate_middle(outcomes.agent, 80), size=8
        )
        for task_number, letters in zip(task_numbers, outcomes.letters_by_task, strict=True):
            for run_index, letter in enumerate(letters):
                centers_by_letter[letter].append((task_number, top + heading_rows + 0.5 + run_index))
        top += outcomes.run_count + heading_rows

    _draw_cells(axes, centers_by_letter)
    return figure


def _add_grid_axes(figure: Figure, task_numbers: range, column_count: int, row_count: float) -> Axes:
    """Add axes on which x is the task number, and y counts rows from the top."""
    bottom = 0.4 / figure.get_figheight()
    axes = figure.add_axes((drawing.LEFT_MARGIN, bottom, GRID_WIDTH, 1 - bottom), yticks=[], ylim=(row_count, 0))
    first_number = task_numbers.start
    ticks = [number for number in task_numbers if number == first_number or number % TASK_TICK_INTERVAL == 0]
    axes.set(xlim=(first_number - 0.5, first_number + column_count - 0.5), xticks=ticks)
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(length=0, labelsize=6.5)
    return axes


def _draw_cells(axes: Axes, centers_by_letter: Mapping[str, Sequence[tuple[float, float]]]) -> None:
    """Draw all cells with the same outcome as one compound path."""
    for letter, style in CELL_STYLE_BY_OUTCOME_LETTER.items():
        if letter not in centers_by_letter:
            continue
        cells = [
            Path(style.shape.vertices + center, style.shape.codes)  # type: ignore[operator]
            for center in centers_by_letter[letter]
        ]
        path = Path.make_compound_path(*cells)
        axes.add_artist(
            PathPatch(path, facecolor=style.face_color, edgecolor=style.edge_color, linewidth=0.6, clip_on=False)
        )
