"""The sections on the trial's claims, the vendors' claims, and the attribution of a difference."""

from collections.abc import Iterator, Sequence
from functools import partial

from gates.labels import format_label
from gates.resolution.formatting import format_percent
from reports.formatting import TASK_KIND_DISPLAY_NAMES, format_confidence_level
from reports.model import Attribution, Claim, Report, VendorFinding
from reports.rendering.blocks import (
    MISSING_VALUE_CELL,
    ChartBlock,
    ClaimCardBlock,
    ReportBlock,
    ReportSection,
    StyledCell,
    TableBlock,
    TableRow,
    TextBlock,
)
from reports.rendering.charts.attribution import draw_attribution_chart

LABELS_INTRODUCTION = (
    "Every comparison carries a label, which is worked out from the trial's records. CAPABILITY compares the agents "
    "themselves, and only it can decide. FIT shows how well an agent suits a harness, or a set of tasks, that grew up "
    "around the other side. EXPLORATORY describes some runs, and no more. A harness is the program around a model: "
    "it finds files, makes edits and decides when to stop."
)
NO_CLAIMS_TEXT = "No comparison has been run, so nothing may be said about how many tasks any agent resolves."


def build_claim_sections(report: Report) -> Iterator[ReportSection]:
    """Yield the section with a card for each claim, and the section on vendor claims if there are any."""
    introduction = TextBlock(LABELS_INTRODUCTION if report.claims else NO_CLAIMS_TEXT)
    yield ReportSection("What may be claimed", [introduction, *map(_build_claim_card, report.claims)])
    if report.vendor_claims:
        yield ReportSection("What the vendors said", [_build_vendor_claims_table(report.vendor_claims)])


def _build_claim_card(claim: Claim) -> ClaimCardBlock:
    comparison = claim.comparison
    task_kind = TASK_KIND_DISPLAY_NAMES[comparison.kind]
    title = f"Claim {claim.number}: {comparison.challenger} against {comparison.incumbent}, on {task_kind} tasks"
    return ClaimCardBlock(title, claim)


def _build_vendor_claims_table(findings: Sequence[VendorFinding]) -> TableBlock:
    rows: list[TableRow] = []
    for finding in findings:
        claim = finding.claim
        declared_value = f"A lead of {claim.gain:g} points" if claim.gain else f"A score of {claim.score:g}%"
        result = f"{finding.text} See claim {finding.tested_by}." if finding.tested_by else finding.text
        rows.append([claim.agent, StyledCell(declared_value, "strong"), claim.source or MISSING_VALUE_CELL, result])
    return TableBlock(["Agent", "Declared", "Source", "What the trial found"], rows, column_widths=(15, 21, 19))


def build_attribution_sections(report: Report) -> Iterator[ReportSection]:
    """Yield the section "Harness or model?", if the report has an attribution."""
    blocks: list[ReportBlock] = []
    for attribution in report.attributions:
        blocks.append(TextBlock(attribution.text))
        blocks.append(_build_attribution_chart(attribution))
        blocks.append(_build_attribution_table(attribution))
    if blocks:
        yield ReportSection("Harness or model?", blocks)


def _build_attribution_chart(attribution: Attribution) -> ChartBlock:
    rows = [("The whole gap", attribution.gap)]
    for route in attribution.routes:
        rows.append((f"The model, in the harness of {route.harness_of}", route.model))
        rows.append((f"The harness, with the model of {route.model_of}", route.harness))
    return ChartBlock(
        partial(draw_attribution_chart, rows, format_label(attribution.label, attribution.simulated)),
        alt_text="The gap and its parts, with the intervals given above.",
        caption=(
            f"Each step leads from {attribution.incumbent} toward {attribution.challenger}, "
            f"and has a {format_confidence_level(attribution.level)} interval. "
            "A model step and its harness step add up to the gap. "
            "Large steps that cancel mean that a model does well only in the harness that it knows."
        ),
    )


def _build_attribution_table(attribution: Attribution) -> TableBlock:
    def build_row(agent_name: str, harness_owner: str, model_owner: str) -> TableRow:
        return [agent_name, harness_owner, model_owner, format_percent(attribution.rates[agent_name])]

    incumbent = attribution.incumbent
    challenger = attribution.challenger
    rows = [build_row(incumbent, incumbent, incumbent)]
    rows += [build_row(route.crossed, route.harness_of, route.model_of) for route in attribution.routes]
    rows.append(build_row(challenger, challenger, challenger))
    header = ["Agent", "Harness of", "Model of", "Tasks resolved"]
    return TableBlock(header, rows, numeric_columns=(3,), column_widths=(34, 24, 24))
