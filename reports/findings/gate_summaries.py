"""The one-line summary of each gate on the report's first page."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gates.compatibility.status import Compatibility
from reports.declared import Declared
from reports.formatting import VERDICT_DISPLAY_NAMES, format_count, format_signed_points, join_with_conjunction
from reports.model import Claim, Gate, GateSummaryStatus, ReviewClaim

QUESTION_BY_PROTOCOL_SECTION = {
    "policy": "May we run it?",
    "gate_1": "Does it run here?",
    "gate_2": "What does review cost?",
    "gate_3": "Does it resolve more?",
}
"""In the order of the gates' numbers."""
STATUS_BY_VERDICT: dict[str, GateSummaryStatus] = {
    "challenger_wins": "passed",
    "incumbent_holds": "failed",
    "null_result": "neutral",
    "pending": "pending",
}


class _GateSummary(NamedTuple):
    status: GateSummaryStatus
    answer: str
    detail: str


def summarize_gates(
    declared: Declared,
    compatibility: Mapping[str, Compatibility],
    reviews: Sequence[ReviewClaim],
    gate_3_claim: Claim | None,
) -> tuple[Gate, ...]:
    """Return the summaries of gates 0 to 3, including the gates that were not run."""
    gate_1_passed_by_agent = {name: result.passed for name, result in compatibility.items()}
    summary_by_section = {
        "policy": _summarize_screening(declared),
        "gate_1": _summarize_pass_counts(gate_1_passed_by_agent, declared, failure_caption="Failed"),
        "gate_2": _summarize_review(_select_review(reviews, gate_3_claim)) if reviews else None,
        "gate_3": _summarize_resolution(gate_3_claim) if gate_3_claim else None,
    }

    gates = []
    for number, (section, question) in enumerate(QUESTION_BY_PROTOCOL_SECTION.items()):
        summary = summary_by_section[section]
        if summary is None:
            detail = "The trial has not reached it." if section in declared.sections else "It is not in the protocol."
            summary = _GateSummary("not_run", "Not run", detail)
        gates.append(
            Gate(
                number=number, question=question, standing=summary.status, answer=summary.answer, detail=summary.detail
            )
        )
    return tuple(gates)


def _summarize_screening(declared: Declared) -> _GateSummary | None:
    passed_by_agent = {name: agent.screening.passed for name, agent in declared.agents.items()}
    if "policy" not in declared.sections and all(passed_by_agent.values()):
        return None

    unanswered_agents = [name for name, agent in declared.agents.items() if agent.screening.is_unanswered]
    answered_results = {name: passed for name, passed in passed_by_agent.items() if name not in unanswered_agents}
    summary = _summarize_pass_counts(answered_results, declared, failure_caption="Declined")
    if not unanswered_agents:
        return summary

    detail = f"Unanswered: {join_with_conjunction(unanswered_agents)}."
    if summary and not all(answered_results.values()):
        detail += f" {summary.detail}"
    return _GateSummary("pending", f"{sum(passed_by_agent.values())} of {len(passed_by_agent)} passed", detail)


def _summarize_pass_counts(
    passed_by_agent: Mapping[str, bool], declared: Declared, failure_caption: str
) -> _GateSummary | None:
    if not passed_by_agent:
        return None

    failed_agents = [name for name, passed in passed_by_agent.items() if not passed]
    status: GateSummaryStatus
    if not failed_agents:
        status = "passed"
    elif any(passed_by_agent.get(name) for name in declared.list_agents_on_side("challenger")):
        status = "mixed"
    else:
        status = "failed"

    agent_count = len(passed_by_agent)
    answer = f"{agent_count - len(failed_agents)} of {agent_count} passed"
    return _GateSummary(status, answer, f"{failure_caption}: {join_with_conjunction(failed_agents) or 'none'}.")


def _select_review(reviews: Sequence[ReviewClaim], gate_3_claim: Claim | None) -> ReviewClaim:
    """Return the review of gate 3's challenger, or else the first review."""
    for review in reviews:
        if gate_3_claim and review.result.challenger == gate_3_claim.comparison.challenger:
            return review
    return reviews[0]


def _summarize_review(claim: ReviewClaim) -> _GateSummary:
    result = claim.result
    if result.verdict == "pending":
        progress = f"{result.reviews_done} of {format_count(result.reviews_needed, 'review')} are in."
        return _GateSummary("pending", "Pending", progress)
    if not result.findings:
        return _GateSummary("not_run", "Not measured", "Nobody read both diffs of any task.")

    answer = "Within the limit" if result.not_worse else "Over the limit"
    if claim.label != "CAPABILITY":
        return _GateSummary("neutral", answer, f"Labelled {claim.label}: see its conditions under gate 2.")
    ratio = result.findings.ratio.estimate
    detail = f"{result.challenger}: {ratio:.2f} times as long. The limit is {result.not_worse_ratio:g}."
    return _GateSummary("passed" if result.not_worse else "failed", answer, detail)


def _summarize_resolution(claim: Claim) -> _GateSummary:
    comparison = claim.comparison
    if not comparison.difference:
        progress = f"{comparison.attempts_done:,} of {format_count(comparison.attempts_needed, 'attempt')} are made."
        return _GateSummary("pending", "Pending", progress)
    if claim.label != "CAPABILITY":
        return _GateSummary("neutral", f"{claim.label} only", f"See the conditions of claim {claim.number}.")

    detail = f"{comparison.challenger}: {format_signed_points(comparison.difference.estimate)} points."
    return _GateSummary(STATUS_BY_VERDICT[claim.verdict], VERDICT_DISPLAY_NAMES[claim.verdict], detail)
