"""The names and contents of the files that make up a report."""

import json
from dataclasses import dataclass, replace

from harness.storage.ledger_snapshot import LedgerSnapshot
from reports.declared import Declared
from reports.findings.builder import build_report
from reports.model import FINGERPRINT_PLACEHOLDER, Report
from reports.rendering.documents import render_report_html, render_report_markdown
from reports.rendering.manifest import MANIFEST_FILE_NAME
from reports.rendering.outline import ReportOutline, build_report_outline
from reports.sql.csv_output import format_query_result_csv
from reports.stage import JSON_FILE_NAME

HTML_FILE_NAME = "report.html"
MARKDOWN_FILE_NAME = "report.md"
SCHEMA_FILE_NAME = "report.schema.json"
CSV_FILE_NAME = "attempts.csv"
PDF_FILE_NAME = "report.pdf"
BUNDLE_FILE_NAME = "evidence.zip"
BUNDLE_LEDGER_FILE_NAME = "ledger.jsonl"
REPORT_FILE_NAMES = {
    "html": HTML_FILE_NAME,
    "markdown": MARKDOWN_FILE_NAME,
    "json": JSON_FILE_NAME,
    "schema": SCHEMA_FILE_NAME,
    "csv": CSV_FILE_NAME,
    "pdf": PDF_FILE_NAME,
    "manifest": MANIFEST_FILE_NAME,
}
"""By the key under which `report --json` prints each file."""


@dataclass(frozen=True)
class RenderedReport:
    """A report in the formats that are reproducible byte for byte."""

    outline: ReportOutline
    texts: dict[str, str]
    """The HTML, Markdown, JSON and CSV, by file name."""

    @property
    def report(self) -> Report:
        """The model that `texts` were rendered from."""
        return self.outline.report

    def insert_fingerprint(self, fingerprint: str) -> RenderedReport:
        """Return a copy whose `report` and `texts` have `fingerprint` instead of the placeholder."""
        evidence = self.report.evidence.model_copy(update={"fingerprint": fingerprint})
        outline = replace(self.outline, report=self.report.model_copy(update={"evidence": evidence}))
        texts = {name: text.replace(FINGERPRINT_PLACEHOLDER, fingerprint) for name, text in self.texts.items()}
        return RenderedReport(outline, texts)

    def encode_files(self) -> dict[str, bytes]:
        """Return `texts` and the JSON Schema as UTF-8, by file name."""
        files = {name: text.encode() for name, text in self.texts.items()}
        files[SCHEMA_FILE_NAME] = json.dumps(build_report_schema(), indent=1).encode()
        return files


def build_report_schema() -> dict[str, object]:
    """Return the JSON Schema of report.json."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Report.model_json_schema(mode="serialization")


def render_report_files(ledger: LedgerSnapshot, declared: Declared) -> RenderedReport:
    """Build the report, and render it in every format except PDF, with a placeholder for the fingerprint."""
    report, attempts_table = build_report(ledger, declared)
    outline = build_report_outline(report)
    texts = {
        HTML_FILE_NAME: render_report_html(outline),
        MARKDOWN_FILE_NAME: render_report_markdown(outline),
        JSON_FILE_NAME: report.model_dump_json(indent=1) + "\n",
        CSV_FILE_NAME: format_query_result_csv(attempts_table),
    }
    return RenderedReport(outline, texts)
