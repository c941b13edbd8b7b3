"""Formats a comparison as text, for the terminal, a pull request and a grade's log."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from harness.scoring.comparison import CandidateVerdict, ScoreComparison
from harness.scoring.decision import MetricEvaluation, MetricFinding
from harness.utils.text import truncate_list

METRIC_TABLE_COLUMNS = ("Metric", "Kind", "Base", "Base spread", "Candidate", "Change", "Finding")
METRIC_TABLE_ALIGNMENTS = ("---", "---", "---:", "---:", "---:", "---:", "---")
DEFAULT_SIGNIFICANT_DIGITS = 4
MAX_SIGNIFICANT_DIGITS = 16
DIFFERENCE_SIGNIFICANT_DIGITS = 3
MAX_FIXED_POINT_VALUE = 10**15
MAX_LISTED_PATHS = 10


def format_score(value: Decimal | float, digits: int = DEFAULT_SIGNIFICANT_DIGITS) -> str:
    """Return `value` with `digits` significant digits or, if its integer part is longer, as a grouped integer."""
    number = float(value)
    if 10**digits <= abs(number) < MAX_FIXED_POINT_VALUE:
        return f"{number:,.0f}"
    return f"{number:.{digits}g}"


def format_metric_row(evaluation: MetricEvaluation) -> tuple[str, ...]:
    """Return a cell for each of `METRIC_TABLE_COLUMNS`."""
    metric = evaluation.metric
    digits = _choose_significant_digits(evaluation)
    is_exact = metric.role == "quality" and evaluation.is_deterministic
    return (
        metric.key,
        f"control ({metric.tolerance})" if metric.role == "control" else metric.role,
        format_score(evaluation.base_median, digits),
        "deterministic" if is_exact else format_score(evaluation.spread, DIFFERENCE_SIGNIFICANT_DIGITS),
        format_score(evaluation.candidate_median, digits),
        _format_relative_change(evaluation.base_median, evaluation.candidate_median),
        evaluation.finding.value,
    )


def _choose_significant_digits(evaluation: MetricEvaluation) -> int:
    """Return enough digits to distinguish the two medians, if their difference is a finding."""
    if evaluation.finding not in (MetricFinding.SAME, MetricFinding.WITHIN_NOISE):
        for digits in range(DEFAULT_SIGNIFICANT_DIGITS, MAX_SIGNIFICANT_DIGITS + 1):
            if format_score(evaluation.base_median, digits) != format_score(evaluation.candidate_median, digits):
                return digits
    return DEFAULT_SIGNIFICANT_DIGITS


def _format_relative_change(base: Decimal, candidate: Decimal) -> str:
    if not base:
        return ""
    percentage = float((candidate - base) / abs(base) * 100)
    sign = "+" if percentage > 0 else ""
    return f"{sign}{format_score(percentage, DIFFERENCE_SIGNIFICANT_DIGITS)}%"


def iter_verdict_notes(verdict: CandidateVerdict) -> Iterator[str]:
    """Yield a sentence for each fact about `verdict` that its table does not show."""
    if verdict.restored_paths:
        paths = ", ".join(truncate_list(verdict.restored_paths, MAX_LISTED_PATHS))
        yield f"Restoring the protected paths undid its changes to {paths}."

    for evaluation in verdict.metrics:
        key = evaluation.metric.key
        is_quality = evaluation.metric.role == "quality"
        difference = evaluation.candidate_median - evaluation.base_median
        if is_quality and not evaluation.is_deterministic:
            yield f"{key} is not deterministic on the base, so it is judged against its spread."
        elif is_quality and evaluation.finding is MetricFinding.WORSE and difference >= 0:
            yield f"{key} is deterministic on the base, and fell in some of the candidate's rounds."
        elif evaluation.finding is MetricFinding.WITHIN_NOISE and abs(difference) > evaluation.spread:
            resolution = format_score(evaluation.noise, DIFFERENCE_SIGNIFICANT_DIGITS)
            yield f"{key} differs by no more than its own step, {resolution}. Print more digits of it."


def render_comparison_markdown(comparison: ScoreComparison, candidate_names: Sequence[str], base_commit: str) -> str:
    """Return a Markdown section for each candidate, with its verdict, metric table and notes."""
    blocks = []
    for name, verdict in zip(candidate_names, comparison.verdicts, strict=True):
        blocks.append(f"### {verdict.label}: {_escape_markdown(name)}")
        blocks.append(_escape_markdown(verdict.detail))
        if verdict.metrics:
            blocks.append(_render_metric_table(verdict.metrics))
        blocks += map(_escape_markdown, iter_verdict_notes(verdict))

    blocks.append(f"Medians of {comparison.scoring.rounds} rounds, taken in turns with the base, {base_commit[:12]}.")
    return "\n\n".join(blocks) + "\n"


def _render_metric_table(evaluations: Sequence[MetricEvaluation]) -> str:
    rows: list[Iterable[str]] = [METRIC_TABLE_COLUMNS, METRIC_TABLE_ALIGNMENTS]
    rows += [map(_escape_markdown, format_metric_row(evaluation)) for evaluation in evaluations]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, escaped so that it produces no markup, link or mention."""
    single_line = " ".join(text.split())
    escaped_text = re.sub(r"([\\`*_[\]<>|~&#!$])", r"\\\1", single_line)
    # A zero-width space prevents the automatic linking of `@user` and of URLs.
    return re.sub(r"@|:(?=//)", r"\g<0>&#8203;", escaped_text)
