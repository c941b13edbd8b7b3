"""The format-independent blocks of a report. All their text is unescaped: each template escapes it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from reports.formatting import MISSING_VALUE_TEXT
from reports.model import LabelledClaim


@dataclass(frozen=True)
class HeadingBlock:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class TextBlock:
    """A paragraph. `style` is its CSS class."""

    text: str
    style: Literal["plain", "note", "warning"] = "plain"


@dataclass(frozen=True)
class BulletListBlock:
    """An unordered list."""

    items: Sequence[str]


@dataclass(frozen=True)
class StyledCell:
    """A table cell. `style` is its CSS class."""

    text: str
    style: Literal["good", "bad", "muted", "strong", "code"]


type TableCell = str | StyledCell
type TableRow = list[TableCell]

MISSING_VALUE_CELL = StyledCell(MISSING_VALUE_TEXT, "muted")
UNKNOWN_VALUE_CELL = StyledCell("Unknown", "muted")


@dataclass(frozen=True)
class TableBlock:
    """A table whose first column holds the row headers."""

    header: Sequence[str]
    rows: Sequence[Sequence[TableCell]]
    numeric_columns: Collection[int] = ()
    """The indexes of the right-aligned columns."""
    column_widths: Sequence[int] = ()
    """The widths of the first columns, in percent. The other columns share the remainder."""
    collapsed_title: str | None = None
    """If set, the HTML collapses the table under this title, and the PDF omits it."""


@dataclass(frozen=True)
class ChartBlock:
    """A chart. It is drawn lazily, so a format without images does not pay for it."""

    render_svg: Callable[[], str]
    alt_text: str
    caption: str = ""

    @cached_property
    def svg(self) -> str:
        """The result of `render_svg`, which the HTML and the PDF share."""
        return self.render_svg()


@dataclass(frozen=True)
class ClaimCardBlock:
    """A claim with its label, its reasons, and its permitted and forbidden statements."""

    title: str
    claim: LabelledClaim


ReportBlock = HeadingBlock | TextBlock | BulletListBlock | TableBlock | ChartBlock | ClaimCardBlock


@dataclass(frozen=True)
class ReportSection:
    """A numbered section of the report."""

    title: str
    blocks: Sequence[ReportBlock]
