"""Each format as its viewer displays it, with markup and long text in every field that a user writes."""

import json
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest
from markdown_it import MarkdownIt

from reports.publish import publish_report
from reports.rendering.report_files import build_report_schema
from tests.support.reports import ReportTrialBuilder, build_report_agent
from tests.support.review import launch_chromium
from tests.support.trials import resolve_first

pytestmark = pytest.mark.slow

MARKUP_TEXT = '</style><script>alert(1)</script> <img src="x.png"> [a](b) **c** | $x$ {{ 7*7 }} =1+1'
LONG_AGENT_NAME = "vendor_with_a_very_long_name_" + "x" * 45
PHONE_WIDTH_PIXELS = 390
RIGHT_MARGIN_POINTS = 555
PUBLISHED_SCHEMA_PATH = Path(__file__).parents[3] / "docs/report.schema.json"


@pytest.fixture(scope="module")
def report_paths(tmp_path_factory):
    builder = ReportTrialBuilder(tmp_path_factory.mktemp("markup"), run_count=1)
    builder.protocol["name"] = MARKUP_TEXT
    builder.protocol["vendor_claims"] = [{"agent": LONG_AGENT_NAME, "gain": 9, "source": MARKUP_TEXT}]
    builder.protocol["costs"]["offers"] = {LONG_AGENT_NAME: {"support": MARKUP_TEXT, "data_policy": MARKUP_TEXT * 4}}
    builder.protocol["gate_3"]["null_result_means"] = f"{MARKUP_TEXT} " * 12
    del builder.agents["vendor"]
    builder.agents[LONG_AGENT_NAME] = build_report_agent("challenger", simulated=True)
    builder.register()
    builder.update_agent(LONG_AGENT_NAME, model=MARKUP_TEXT).amend_registration(MARKUP_TEXT)
    builder.add_synthetic_attempts("ours", resolve_first(20))
    builder.add_synthetic_attempts(LONG_AGENT_NAME, resolve_first(21))
    return publish_report(builder.open_trial(), include_bundle=True).paths


def extract_pdf_text(path, *options):
    return subprocess.check_output(["pdftotext", *options, path, "-"], text=True)


def test_html_is_self_contained_escaped_and_fits_phone(report_paths):
    url = report_paths["html"].as_uri()
    requested_urls = []

    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": PHONE_WIDTH_PIXELS, "height": 800})
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(url)

        image_widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        alt_text_lengths = page.evaluate("[...document.images].map(image => image.alt.length)")
        assert requested_urls == [url]
        assert page.inner_text("h1") == MARKUP_TEXT
        assert page.query_selector("script") is None
        assert len(image_widths) == 3
        assert min(image_widths) > 0
        assert min(alt_text_lengths) > 30
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE_WIDTH_PIXELS


def test_pdf_cover_fits_first_page(report_paths):
    pages = extract_pdf_text(report_paths["pdf"]).split("\f")

    assert "<script>alert(1)</script>" in pages[0]
    assert "Data policy" in pages[0]
    assert pages[1].startswith("CONTENTS")


def test_pdf_marks_every_page_as_simulated(report_paths):
    pages = extract_pdf_text(report_paths["pdf"]).removesuffix("\f").split("\f")

    for page in pages:
        assert "SIMULATED" in page


def test_pdf_text_stays_within_right_margin(report_paths):
    bounding_boxes = extract_pdf_text(report_paths["pdf"], "-bbox")

    right_edges = map(float, re.findall(r'xMax="([\d.]+)"', bounding_boxes))
    assert max(right_edges) < RIGHT_MARGIN_POINTS


def test_pdf_repeats_chart_without_shifting_its_text(report_paths):
    bounding_boxes = extract_pdf_text(report_paths["pdf"], "-bbox")

    cover_x, section_x = map(float, re.findall(r'xMin="([\d.]+)"[^>]*>75%<', bounding_boxes))
    assert section_x == pytest.approx(cover_x, abs=1)


def test_markdown_escapes_user_markup(report_paths):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])

    html = parser.render(report_paths["markdown"].read_text())

    assert "&lt;script&gt;" in html
    assert "<table>" in html
    for markup in ("<script", "<img", "<a ", "<strong>c<"):
        assert markup not in html


def test_json_conforms_to_schema(report_paths):
    jsonschema.validate(json.loads(report_paths["json"].read_text()), build_report_schema())


def test_published_schema_is_current():
    assert json.loads(PUBLISHED_SCHEMA_PATH.read_text()) == build_report_schema(), "Run scripts/write_reference.py."
