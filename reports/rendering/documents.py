"""Rendering of a report outline as HTML, Markdown and PDF."""

import base64
import logging
import re
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from importlib.metadata import version
from itertools import count
from types import ModuleType
from typing import Any

import pydyf

from harness.errors import InfrastructureError
from reports.model import FINGERPRINT_PLACEHOLDER
from reports.rendering.blocks import ChartBlock
from reports.rendering.outline import ReportOutline
from reports.rendering.templating import HTML_TEMPLATE_ENVIRONMENT, MARKDOWN_TEMPLATE_ENVIRONMENT

logger = logging.getLogger(__name__)

COVER_FONT_SCALES = (1.04, 0.96, 0.88, 0.8, 0.72)
PDF_FOOTER_OPERATORS = f"q BT 0.34 0.38 0.46 rg /Footer 7 Tf 48.2 13 Td (Fingerprint {FINGERPRINT_PLACEHOLDER}) Tj ET Q"
"""Draws grey 7 pt text at the left margin, below the page number's line."""


def render_report_html(outline: ReportOutline, *, for_print: bool = False) -> str:
    """Return a self-contained document without scripts. `for_print` prepares it for WeasyPrint."""
    chart_numbers = count()

    def encode_chart_url(chart: ChartBlock) -> str:
        svg = chart.svg
        if for_print:
            # WeasyPrint shifts an image's text each time that it draws the same URL, so every URL must be unique.
            svg += f"<!-- {next(chart_numbers)} -->"
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"

    html = HTML_TEMPLATE_ENVIRONMENT.get_template("report.html.j2").render(
        outline=outline,
        report=outline.report,
        generator=f"bakeoff {outline.report.made_by}, matplotlib {version('matplotlib')}",
        for_print=for_print,
        encode_chart_url=encode_chart_url,
    )
    if for_print:
        # Text that WeasyPrint draws is stored as compressed glyph ids, in which no placeholder can be replaced.
        html = html.replace(FINGERPRINT_PLACEHOLDER, "At the foot of every page")
    return html.lstrip() + "\n"


def render_report_markdown(outline: ReportOutline) -> str:
    """Return Markdown in which each chart is replaced by its alt text, so that it needs no other file."""
    markdown = MARKDOWN_TEMPLATE_ENVIRONMENT.get_template("report.md.j2").render(outline=outline, report=outline.report)
    return re.sub(r"\n{3,}", "\n\n", markdown).strip() + "\n"


def render_report_pdf(outline: ReportOutline) -> bytes:
    """Return an A4 PDF with a placeholder for the fingerprint. Raise `InfrastructureError` if Pango is missing."""
    font_scale = _select_cover_font_scale(outline)
    logger.debug("Rendering the PDF with a cover font scale of %s", font_scale)
    return bytes(_render_print_layout(outline, font_scale).write_pdf(finisher=_add_fingerprint_footer))


def _add_fingerprint_footer(_document: Any, pdf: Any) -> None:
    """Draw the placeholder on each page of the `pydyf.PDF`, uncompressed, so that it can be replaced in the bytes."""
    footer = pydyf.Stream([PDF_FOOTER_OPERATORS], compress=False)
    pdf.add_object(footer)
    font = pydyf.Dictionary({"Type": "/Font", "Subtype": "/Type1", "BaseFont": "/Courier"})

    def resolve_reference(reference: bytes) -> Any:
        return pdf.objects[int(reference.split()[0])]

    for page in map(resolve_reference, pdf.page_references):
        page["Contents"] = pydyf.Array([footer.reference, page["Contents"]])
        resolve_reference(resolve_reference(page["Resources"])["Font"])["Footer"] = font


def _select_cover_font_scale(outline: ReportOutline) -> float:
    """Return the largest scale at which the cover fits one page despite long declared text or many offers, or 1."""
    cover = replace(outline, sections=[])
    for font_scale in COVER_FONT_SCALES:
        if len(_render_print_layout(cover, font_scale).pages) == 1:
            return font_scale
    return 1


def _render_print_layout(outline: ReportOutline, cover_font_scale: float) -> Any:
    """Return a paginated `weasyprint.Document`."""
    weasyprint = _import_weasyprint()
    document = weasyprint.HTML(
        string=render_report_html(outline, for_print=True),
        url_fetcher=weasyprint.URLFetcher(allowed_protocols={"data"}),
    )
    return document.render(stylesheets=[weasyprint.CSS(string=f".cover {{ font-size: {cover_font_scale}em }}")])


def _import_weasyprint() -> ModuleType:
    """Import WeasyPrint lazily, because it is slow to load and needs Pango."""
    try:
        with redirect_stdout(sys.stderr):  # On failure it prints installation advice, which would corrupt `--json`.
            import weasyprint
    except OSError:
        raise InfrastructureError(
            "report.html and the other files are written, but not the PDF, which needs the Pango library.",
            "Install it (`apt-get install libpangoft2-1.0-0 libharfbuzz-subset0 fonts-liberation`), or add --no-pdf.",
            code="pdf_libraries_missing",
        ) from None
    module: ModuleType = weasyprint
    return module
