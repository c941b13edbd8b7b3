"""The structure of the report: a self-contained first page, followed by the sections."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gates.resolution.formatting import describe_saturation
from reports.findings.decision import find_failed_screening
from reports.findings.grading import (
    RULES_VERSION_WITHOUT_CONTROLS,
    count_tampering_attempts,
    describe_grading_limitations,
    describe_tampering,
)
from reports.findings.task_profile import UNSEALED_VIEW_NOTE, describe_doubtful_tasks, describe_task_separation
from reports.formatting import (
    VERDICT_DISPLAY_NAMES,
    format_count,
    format_difference_with_interval,
    format_long_date,
    join_with_conjunction,
)
from reports.model import Claim, Report
from reports.rendering.blocks import ChartBlock, ReportSection, TableBlock
from reports.rendering.price_table import build_price_table
from reports.rendering.sections.claims import build_attribution_sections, build_claim_sections
from reports.rendering.sections.gates import build_gate_sections
from reports.rendering.sections.methodology import build_methodology_sections
from reports.rendering.sections.results import build_comparison_chart_block, build_result_sections

VENDOR_CLAIM_STATUS_PHRASES = {
    "ruled_out": "is ruled out on our tasks",
    "not_ruled_out": "is neither ruled out nor confirmed",
    "met": "is met on our tasks",
    "not_tested": "could not be tested",
}
LABEL_DESCRIPTIONS = {
    "CAPABILITY": "A fair, sealed comparison of the agents themselves",
    "FIT": "Holds only for this harness and this tuning",
    "EXPLORATORY": "Describes these runs, and decides nothing",
}


@dataclass(frozen=True)
class ReportOutline:
    """The content that the templates render. Every field except `sections` is for the first page."""

    report: Report
    date_line: str
    label_description: str | None
    warnings: list[str]
    chart: ChartBlock | None
    rule_note: str | None
    task_notes: list[str]
    """The sentences on the tasks on which the deciding claim was measured."""
    grading_notes: list[str]
    """The sentences on how the deciding claim was graded, and on the tasks that it leaves out."""
    other_results: list[str]
    """One sentence for each result that does not decide, but that a reader may have heard of."""
    price_table: TableBlock
    sections: list[ReportSection]


def build_report_outline(report: Report) -> ReportOutline:
    """Return the outline of `report`. No chart is drawn yet."""
    decision = report.decision
    evidence_time = report.evidence.time
    claim = report.get_claim(decision.claim) if decision.claim else None
    return ReportOutline(
        report=report,
        date_line=f"Evidence up to {format_long_date(evidence_time)}" if evidence_time else "No evidence yet",
        label_description=LABEL_DESCRIPTIONS[decision.label] if decision.label else None,
        warnings=list(_iter_warnings(report)),
        chart=build_comparison_chart_block(claim) if claim and claim.comparison.difference else None,
        rule_note=_describe_rule(report, claim) if claim else None,
        task_notes=list(_iter_task_notes(report, claim)) if claim else [],
        grading_notes=list(_iter_grading_notes(report, claim)) if claim else [],
        other_results=list(_describe_other_results(report, claim)),
        price_table=build_price_table(report),
        sections=[
            *build_claim_sections(report),
            *build_result_sections(report),
            *build_attribution_sections(report),
            *build_gate_sections(report),
            *build_methodology_sections(report),
        ],
    )


def _describe_rule(report: Report, claim: Claim) -> str:
    harness_definition = "A harness is the program that puts a model to work."
    seal = next((seal for seal in report.seals if seal.hash == claim.comparison.seal), None)
    if seal is None:
        return harness_definition
    return f"The rule, sealed on {format_long_date(seal.time)}. {' '.join(claim.comparison.rule)} {harness_definition}"


def _iter_warnings(report: Report) -> Iterator[str]:
    if report.declared.unsealed_changes:
        yield "The protocol has changed since it was sealed. See “The registered rule” before you rely on this report."
    if any(delivery.route == "leak" for delivery in report.deliveries):
        yield "Some tasks leaked. See “The tasks, and who received them”."
    for result in report.superseded:
        yield result.text
    for claim in report.claims:
        if claim.number != report.decision.claim and find_failed_screening(claim, report.declared):
            yield f"{claim.comparison.challenger} no longer passes gate 0, whatever claim {claim.number} shows."
    for trial_round in report.rounds:
        if any(map(count_tampering_attempts, trial_round.agents)):
            yield describe_tampering(trial_round)


def _iter_task_notes(report: Report, claim: Claim) -> Iterator[str]:
    profile = claim.task_profile
    if profile is None:
        return
    yield from describe_task_separation(claim.comparison, profile)
    has_verdict = report.decision.outcome == claim.verdict != "pending"
    if not has_verdict and (saturation_text := describe_saturation(claim.comparison)):  # Else the decision says it.
        yield saturation_text
    yield from describe_doubtful_tasks(profile)
    if profile.without_weak_oracles or profile.without_common_failures:
        yield UNSEALED_VIEW_NOTE


def _iter_grading_notes(report: Report, claim: Claim) -> Iterator[str]:
    comparison = claim.comparison
    for agent_name, task_ids in comparison.lacking.items():
        cause = "every run of {} ended in an error" if comparison.seal else "{} has no graded run"
        tasks = f"{len(task_ids):,} of {format_count(len(comparison.tasks), 'task')}"
        yield f"Left out of both rates: {tasks}, on which {cause.format(agent_name)}."
    if claim.grading is None:
        return
    trial_round = next(trial_round for trial_round in report.rounds if claim.number in trial_round.claims)
    has_controls = claim.grading.rules != (RULES_VERSION_WITHOUT_CONTROLS,)
    if has_controls and not any(map(count_tampering_attempts, trial_round.agents)):  # Else it is a warning.
        yield describe_tampering(trial_round)
    yield from describe_grading_limitations(claim.grading)


def _describe_other_results(report: Report, deciding_claim: Claim | None) -> Iterator[str]:
    other_claims = [claim for claim in report.claims if claim is not deciding_claim and claim.comparison.difference]
    if deciding_claim:
        yield from _describe_other_capability_claims(other_claims, deciding_claim)

    for finding in report.vendor_claims:
        if finding.claim.gain:
            subject = f"The lead of {finding.claim.gain:g} points that was promised for {finding.claim.agent}"
            yield f"{subject} {VENDOR_CLAIM_STATUS_PHRASES[finding.status]}."

    for label in ("FIT", "EXPLORATORY"):
        numbers = [str(claim.number) for claim in other_claims if claim.label == label]
        if len(numbers) == 1:
            yield f"Another comparison (claim {numbers[0]}) is labelled {label}, and cannot decide."
        elif numbers:
            number_list = join_with_conjunction(numbers)
            yield f"Other comparisons (claims {number_list}) are labelled {label}, and cannot decide."

    amendments = report.seals[1:]
    if amendments:
        yield f"The protocol has {format_count(len(amendments), 'amendment')}."


def _describe_other_capability_claims(claims: Sequence[Claim], deciding_claim: Claim) -> Iterator[str]:
    """Describe the other challengers on the deciding tasks, and each held-out result with a different verdict."""
    for claim in claims:
        comparison = claim.comparison
        if claim.label != "CAPABILITY" or not comparison.difference:
            continue
        is_same_kind = comparison.kind == deciding_claim.comparison.kind
        if is_same_kind or claim.verdict != deciding_claim.verdict:
            qualifier = "" if is_same_kind else " on held-out tasks, which does not decide"
            verdict = VERDICT_DISPLAY_NAMES[claim.verdict].lower()
            difference = format_difference_with_interval(comparison.difference)
            yield f"Claim {claim.number}, {comparison.challenger}{qualifier}: {verdict}, {difference}."
