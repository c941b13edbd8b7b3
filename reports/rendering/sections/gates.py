"""The sections with the evidence of gates 0, 1 and 2."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from gates.labels import format_label
from gates.resolution.formatting import format_percent
from gates.review.descriptions import list_review_remarks
from gates.review.records import ReviewVerdict
from gates.review.results import Findings
from gates.screening import Check, get_check_caption
from reports.formatting import format_count, format_key_as_title, join_with_conjunction
from reports.model import Gate, Report, ReviewClaim
from reports.rendering.blocks import (
    UNKNOWN_VALUE_CELL,
    BulletListBlock,
    ChartBlock,
    ClaimCardBlock,
    HeadingBlock,
    ReportBlock,
    ReportSection,
    StyledCell,
    TableBlock,
    TableRow,
    TextBlock,
)
from reports.rendering.charts.review_time import draw_review_time_chart

CHECK_RESULT_CELLS = {
    True: StyledCell("Yes", "good"),
    False: StyledCell("No", "bad"),
    None: StyledCell("Untested", "muted"),
}
MODEL_LOCATION_DESCRIPTIONS = {
    "this_machine": "The model ran on the trial's machine (declared)",
    "outside": "The model ran outside the trial's machine",
    "none": "No model outside the sandbox was called",
}
REVIEW_VERDICT_DISPLAY_NAMES: dict[ReviewVerdict, str] = {
    "merge": "Would merge",
    "merge_with_changes": "Would merge with changes",
    "reject": "Would reject",
}


def build_gate_sections(report: Report) -> Iterator[ReportSection]:
    """Yield the sections of gates 2, 1 and 0, in that order: the later a gate, the more it matters to a reader."""
    yield ReportSection("Gate 2: what does review cost?", list(_iter_gate_2_blocks(report)))
    yield ReportSection("Gate 1: does it run here?", list(_iter_gate_1_blocks(report)))
    yield ReportSection("Gate 0: may we run it?", list(_iter_gate_0_blocks(report)))


def _build_not_run_block(gate: Gate) -> TextBlock:
    return TextBlock(f"Gate {gate.number} was not run. {gate.detail}")


def _iter_gate_0_blocks(report: Report) -> Iterator[ReportBlock]:
    if "policy" in report.declared.sections:
        method = "Each challenger's terms were held against the policy. The incumbent is asked only where source goes."
    else:
        method = "The protocol has no policy, so no terms were checked, and no outside host could receive source."
    screenings = {name: agent.screening for name, agent in report.declared.agents.items()}
    summary = _describe_agent_groups(
        {
            "May run": [name for name, screening in screenings.items() if screening.passed],
            "Declined": [name for name, screening in screenings.items() if screening.is_declined],
            "Unanswered": [name for name, screening in screenings.items() if screening.is_unanswered],
        }
    )
    yield TextBlock(f"{method} {summary}")
    if screenings:
        yield _build_checks_table({name: screening.checks for name, screening in screenings.items()})


def _iter_gate_1_blocks(report: Report) -> Iterator[ReportBlock]:
    results = report.compatibility
    if not results:
        yield _build_not_run_block(report.gates[1])
        return

    summary = _describe_agent_groups(
        {
            "Passed": [name for name, result in results.items() if result.passed],
            "Failed": [name for name, result in results.items() if not result.passed],
        }
    )
    yield TextBlock(f"Each agent ran a few dev tasks, which it did not have to resolve. {summary}")
    yield _build_checks_table({name: result.checks for name, result in results.items()})

    agents_by_location = {}
    for location, description in MODEL_LOCATION_DESCRIPTIONS.items():
        agents_by_location[description] = [
            name for name, result in results.items() if result.model_location == location
        ]
    yield TextBlock(_describe_agent_groups(agents_by_location), "note")


def _describe_agent_groups(agents_by_caption: Mapping[str, Sequence[str]]) -> str:
    """Return `Caption: a and b.` for each group that is not empty."""
    return " ".join(
        f"{caption}: {join_with_conjunction(names)}." for caption, names in agents_by_caption.items() if names
    )


def _build_checks_table(checks_by_agent: Mapping[str, Sequence[Check]]) -> TableBlock:
    """Return a table with one row per distinct result of each check. Agents with the same result share a row."""
    results_by_check_name: dict[str, dict[Check, list[str]]] = defaultdict(dict)
    for agent_name, checks in checks_by_agent.items():
        for check in checks:
            results_by_check_name[check.name].setdefault(check, []).append(agent_name)

    rows: list[TableRow] = []
    for check_name, agents_by_result in results_by_check_name.items():
        caption = get_check_caption(check_name)
        for index, (check, agent_names) in enumerate(agents_by_result.items()):
            applies_to_all = len(agent_names) > 1 and len(agent_names) == len(checks_by_agent)
            row: TableRow = [
                caption if index == 0 else "",
                "All" if applies_to_all else ", ".join(agent_names),
                CHECK_RESULT_CELLS[check.ok] if check.known else UNKNOWN_VALUE_CELL,
                check.evidence,
                StyledCell("" if check.ok is None or not check.known else check.basis, "muted"),
            ]
            rows.append(row)
    return TableBlock(["Check", "Agent", "Met", "Evidence", "Basis"], rows, column_widths=(24, 23, 10, 35))


def _iter_gate_2_blocks(report: Report) -> Iterator[ReportBlock]:
    if not report.reviews:
        yield _build_not_run_block(report.gates[2])
    for claim in report.reviews:
        yield from _iter_review_blocks(claim)


def _iter_review_blocks(claim: ReviewClaim) -> Iterator[ReportBlock]:
    result = claim.result
    findings = result.findings
    remarks = list_review_remarks(result)
    yield ClaimCardBlock(f"Review time: {result.challenger} against {result.incumbent}", claim)

    if findings:
        label = format_label(claim.label, claim.simulated)
        yield ChartBlock(
            partial(draw_review_time_chart, findings, result.not_worse_ratio, label),
            alt_text=claim.text,
            caption=(
                f"{format_count(result.reviewers, 'reviewer')} read the changes without being told whose they were. "
                f"A ratio above 1 means that those of {result.challenger} took longer."
            ),
        )
        yield _build_review_table(findings)
        yield HeadingBlock("Agreement and blinding")
        yield BulletListBlock([*remarks, *_describe_blinding_treatments(findings)])
    elif remarks:
        yield HeadingBlock("Remarks")
        yield BulletListBlock(remarks)


def _build_review_table(findings: Findings) -> TableBlock:
    sides = (findings.incumbent, findings.challenger)
    rows: list[TableRow] = [
        ["Typical minutes a review (geometric mean)", *(StyledCell(f"{side.minutes:.1f}", "strong") for side in sides)],
        ["Median minutes", *(f"{side.median_minutes:.1f}" for side in sides)],
        ["Reviews", *(f"{side.reviews:,}" for side in sides)],
    ]
    for verdict, caption in REVIEW_VERDICT_DISPLAY_NAMES.items():
        tallies = [side.verdicts[verdict] for side in sides]
        rows.append([caption, *(f"{tally.reviews:,} ({format_percent(tally.share)})" for tally in tallies)])
    rows.append(["Median lines changed", *(f"{side.median_lines:g}" for side in sides)])

    header = ["Measure", *(side.agent for side in sides)]
    return TableBlock(header, rows, numeric_columns=(1, 2), column_widths=(40,))


def _describe_blinding_treatments(findings: Findings) -> Iterator[str]:
    for side in (findings.incumbent, findings.challenger):
        treatments = [
            f"{format_key_as_title(name).lower()} ({count:,})" for name, count in sorted(side.treatments.items())
        ]
        if treatments:
            yield f"Blinding treated these in the changes of {side.agent}: {', '.join(treatments)}."
