"""The section of each round of attempts, and its first part: the rates and the difference of each claim."""

from collections.abc import Iterator
from functools import partial

from gates.labels import format_label
from gates.resolution.formatting import describe_saturation, format_percent
from gates.resolution.results import Comparison
from harness.statistics.score_intervals import CONFIDENCE_LEVEL
from reports.findings.claims import describe_label_conditions, describe_secondary_figures
from reports.findings.grading import describe_grading_limitations
from reports.findings.task_profile import (
    UNSEALED_VIEW_NOTE,
    describe_doubtful_tasks,
    describe_result_without_tasks,
    describe_task_distribution,
    describe_task_separation,
)
from reports.formatting import (
    TASK_KIND_DISPLAY_NAMES,
    VERDICT_DISPLAY_NAMES,
    format_confidence_level,
    format_count,
    format_difference_with_interval,
    format_task_count,
    join_with_conjunction,
)
from reports.model import Claim, Report, Round
from reports.rendering.blocks import (
    ChartBlock,
    HeadingBlock,
    ReportBlock,
    ReportSection,
    StyledCell,
    TableBlock,
    TableRow,
    TextBlock,
)
from reports.rendering.charts.comparison import draw_comparison_chart
from reports.rendering.sections.attempts import iter_attempt_blocks


def build_result_sections(report: Report) -> Iterator[ReportSection]:
    """Yield one section for each of the report's rounds."""
    for trial_round in report.rounds:
        blocks: list[ReportBlock] = []
        for claim_number in trial_round.claims:
            blocks += _iter_comparison_blocks(report.get_claim(claim_number))
        blocks += iter_attempt_blocks(report, trial_round)
        yield ReportSection(_format_round_title(trial_round), blocks)


def _format_round_title(trial_round: Round) -> str:
    task_kind = TASK_KIND_DISPLAY_NAMES[trial_round.kind]
    if not trial_round.sealed:
        return f"Unsealed results on {task_kind} tasks"
    if trial_round.kind == "gate_3":
        return "Gate 3: results on fresh tasks"
    return f"Results on {task_kind} tasks"


def _iter_comparison_blocks(claim: Claim) -> Iterator[ReportBlock]:
    comparison = claim.comparison
    status = VERDICT_DISPLAY_NAMES[claim.verdict].lower() if claim.label == "CAPABILITY" else f"{claim.label} only"
    yield HeadingBlock(f"Claim {claim.number}: {comparison.challenger} against {comparison.incumbent} ({status})")
    if not comparison.difference:
        yield TextBlock(claim.text)
        return

    yield build_comparison_chart_block(claim)
    yield _build_rates_table(comparison)
    yield from map(TextBlock, _iter_comparison_notes(claim))


def build_comparison_chart_block(claim: Claim) -> ChartBlock:
    """Return the chart of a claim's rates and difference. Its comparison must have a difference."""
    comparison = claim.comparison
    assert comparison.difference
    label = format_label(claim.label, claim.simulated)
    conditions = describe_label_conditions(claim.label, comparison.facts)
    rates = join_with_conjunction(
        f"{name} resolved {format_percent(side.rate)}" for name, side in comparison.agents.items()
    )
    difference = format_difference_with_interval(comparison.difference)

    tasks = format_task_count(comparison.paired_tasks, comparison.kind)
    runs = format_count(comparison.runs_per_task, "run")
    if not comparison.seal and comparison.runs_per_task != 1:  # Only a seal fixes the run count of every task.
        runs = f"up to {runs}"
    levels = _describe_confidence_levels(comparison)
    return ChartBlock(
        partial(draw_comparison_chart, comparison, label),
        alt_text=f"{label}. {conditions}, {rates}. The difference is {difference}.",
        caption=f"{conditions}: {tasks}, {runs} of each. Lines span what the runs leave open ({levels}).",
    )


def _describe_confidence_levels(comparison: Comparison) -> str:
    rate_level = format_confidence_level(CONFIDENCE_LEVEL)
    difference_level = format_confidence_level(comparison.level)
    if difference_level == rate_level:
        return f"{rate_level} intervals"
    return f"{rate_level} intervals; {difference_level} for the difference"


def _build_rates_table(comparison: Comparison) -> TableBlock:
    run_count = min(max(side.pass_at_k) for side in comparison.agents.values())
    has_repeated_runs = run_count > 1
    header = ["Agent", "Rate", "95% interval", "Runs resolved"]
    if has_repeated_runs:
        header += [f"Any of {run_count} runs", f"All of {run_count} runs"]

    rows = []
    for name, side in comparison.agents.items():
        resolved_runs = f"{side.resolved:,} of {side.graded:,}"
        if side.errors:
            resolved_runs += f" ({side.resolved:,} of {side.graded + side.errors:,} with errors)"
        interval = f"{format_percent(side.low)} to {format_percent(side.high)}"
        row: TableRow = [name, StyledCell(format_percent(side.rate), "strong"), interval, resolved_runs]
        if has_repeated_runs:
            row += [format_percent(side.pass_at_k[run_count]), format_percent(side.pass_hat_k[run_count])]
        rows.append(row)

    column_widths = (24, 9, 19) if has_repeated_runs else (32,)
    return TableBlock(header, rows, numeric_columns=range(1, len(header)), column_widths=column_widths)


def _iter_comparison_notes(claim: Claim) -> Iterator[str]:
    comparison = claim.comparison
    if comparison.figures:
        yield describe_secondary_figures(comparison)

    if claim.grading:
        yield from describe_grading_limitations(claim.grading)

    error_count = sum(side.errors for side in comparison.agents.values())
    if error_count:
        effect = "The verdict waits for them" if claim.verdict == "pending" else "They could not change the verdict"
        yield f"Errors that were not the agent's: {error_count:,}. None counts as a loss. {effect}."

    for agent_name, task_ids in comparison.lacking.items():
        tasks = format_count(len(task_ids), "task")
        yield (
            f"Left out of both rates, because {agent_name} has no graded run: {tasks}. "
            "The counts of runs cover every task."
        )

    first_rule = comparison.first_rule
    if first_rule:
        result = VERDICT_DISPLAY_NAMES[first_rule.verdict].lower()
        if first_rule.difference:
            result += f", with a difference of {format_difference_with_interval(first_rule.difference)}"
        rule = " ".join(first_rule.rule)
        yield f"Under the seal that stood at the first result: {result}. Its rule was this. {rule}"

    yield from _iter_task_notes(claim)


def _iter_task_notes(claim: Claim) -> Iterator[str]:
    profile = claim.task_profile
    assert profile
    yield " ".join([*describe_task_separation(claim.comparison, profile), *describe_task_distribution(profile)])
    if saturation_text := describe_saturation(claim.comparison):
        yield saturation_text

    sentences = list(describe_doubtful_tasks(profile))
    if unflagged := claim.without_flagged:
        sentences.append(f"Flagged as doubtful, for any reason: {format_count(unflagged.flagged_tasks, 'task')}.")
        sentences.append(describe_result_without_tasks(unflagged))
    if unflagged or profile.without_weak_oracles or profile.without_common_failures:
        sentences.append(UNSEALED_VIEW_NOTE)
    if sentences:
        yield " ".join(sentences)
