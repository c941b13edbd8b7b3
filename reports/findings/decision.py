"""The trial's decision under the registered rule, with the recommended action."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gates.compatibility.status import Compatibility
from gates.registration.records import SealedComparison, SealedTerms
from gates.resolution.formatting import (
    DIFFICULTY_PHRASES,
    describe_comparison_verdict,
    describe_excluded_range,
    describe_saturation,
)
from gates.resolution.results import Comparison
from gates.resolution.task_difficulty import find_saturation
from gates.screening import Screening, get_check_caption
from reports.declared import Declared
from reports.findings.claims import describe_resolution_rates, describe_secondary_figures
from reports.formatting import VERDICT_DISPLAY_NAMES, join_with_conjunction
from reports.model import Claim, Decision, DecisionOutcome

PENDING_TITLE = "No decision yet: the trial is not finished"
COMMERCIAL_CRITERIA_TEXT = "price, switching cost, support and data policy"
TITLE_BY_NULL_CAUSE = {
    "nothing_detected": "Null result: no difference was detected",
    "interval_includes_zero": "Null result: the {leader}’s lead could be chance",
    "under_margin": "Null result: the {leader}’s lead does not pass the margin",
    "review_time_worse": "Null result: the {leader} resolved more, but its changes took too long to review",
    "other_condition": "Null result: the {leader} resolved more, but failed another condition",
}
EXPLANATION_BY_NULL_CAUSE = {
    "nothing_detected": "That could be chance, though a real difference is possible too.",
    "interval_includes_zero": "That is beyond the margin, but the interval includes zero, so it could be chance.",
    "under_margin": "The lead is unlikely to be chance, but it does not pass the margin that was set beforehand.",
    "review_time_worse": "The lead is unlikely to be chance, but its review time was over the rule's limit.",
    "other_condition": "The lead is unlikely to be chance, but another condition of the rule was not met.",
}
NEXT_STEP_BY_PENDING_CAUSE = {
    "regrading": "grade the earlier attempts again under the current rules",
    "attempts": "finish the sealed attempts",
    "errors": "rerun the attempts that ended in an error",
    "reviews": "finish gate 2's reviews",
    "cost": "settle the unknown costs",
    "wall_time": "settle the unknown times",
}


class GateRejection(NamedTuple):
    """The gate that rejected a challenger, and the evidence of each failed check."""

    gate_number: int
    reasons: list[str]


def find_rejected_challengers(
    declared: Declared, compatibility: Mapping[str, Compatibility]
) -> dict[str, GateRejection]:
    """Return the challengers that gate 0 or gate 1 rejected, by name."""
    rejections = {}
    for name in declared.list_agents_on_side("challenger"):
        screening = declared.agents[name].screening
        gate_1_result = compatibility.get(name)
        if screening.is_declined:
            rejections[name] = GateRejection(0, screening.decline_reasons)
        elif gate_1_result and not gate_1_result.passed:
            rejections[name] = GateRejection(1, [check.evidence for check in gate_1_result.checks if check.ok is False])
    return rejections


def rank_deciding_claims(claims: Sequence[Claim], terms: SealedTerms | None) -> list[Claim]:
    """Return the sealed claims of gate 3, or of the held-out comparison if gate 3 is not sealed. The first decides."""
    if terms is None:
        return []
    design = terms.gate_3 or terms.held_out
    if design is None:
        return []

    kind = "gate_3" if terms.gate_3 else "held_out"
    sealed_claims = [claim for claim in claims if claim.comparison.seal and claim.comparison.kind == kind]
    return sorted(sealed_claims, key=lambda claim: _get_claim_sort_key(claim, design))


def _get_claim_sort_key(claim: Claim, design: SealedComparison) -> tuple[float, ...]:
    """Order a win first, then pending, null and held results. Withdrawn and crossed agents come last."""
    comparison = claim.comparison
    is_withdrawn = comparison.challenger not in design.challengers
    has_borrowed_harness = bool(comparison.facts.challenger.harness)
    advantage = comparison.difference.estimate if comparison.difference else 0
    return (
        is_withdrawn,
        has_borrowed_harness,
        not _is_capability_win(claim),
        claim.verdict != "pending",
        claim.label != "CAPABILITY",
        claim.verdict == "incumbent_holds",
        -advantage,
    )


def _is_capability_win(claim: Claim) -> bool:
    return claim.label == "CAPABILITY" and claim.verdict == "challenger_wins"


def build_report_decision(
    claims: Sequence[Claim], terms: SealedTerms | None, declared: Declared, compatibility: Mapping[str, Compatibility]
) -> Decision:
    """Return the trial's decision. `terms` are those of the latest seal, or None before registration."""
    deciding_claims = rank_deciding_claims(claims, terms)
    rejections = find_rejected_challengers(declared, compatibility)

    challengers = declared.list_agents_on_side("challenger")
    # A challenger in another agent's harness is an experiment, not a product that is on offer.
    products = [name for name in challengers if not declared.agents[name].harness] or challengers
    has_product_result = any(
        claim.comparison.difference and claim.comparison.challenger in products for claim in deciding_claims
    )
    if products and not has_product_result and all(name in rejections for name in products):
        return _build_declined_decision({name: rejections[name] for name in products})

    unanswered_products = [name for name in products if declared.agents[name].screening.is_unanswered]
    if unanswered_products and not has_product_result and set(products) <= {*rejections, *unanswered_products}:
        return _build_unanswered_decision(unanswered_products, declared)

    admitted_claims = [claim for claim in deciding_claims if not find_failed_screening(claim, declared)]
    if any(map(_is_capability_win, admitted_claims)):
        deciding_claims = admitted_claims
    if deciding_claims:
        claim = deciding_claims[0]
        if screening := find_failed_screening(claim, declared):
            return _build_policy_breach_decision(claim, screening)
        if claim.verdict == "pending":
            return _build_pending_decision(claim)
        if claim.label == "CAPABILITY":
            return _build_rule_decision(deciding_claims)
        return _build_inconclusive_decision(claim)

    finished_claims = [claim for claim in claims if claim.comparison.difference]
    if finished_claims and "gate_3" not in declared.sections:
        return _build_inconclusive_decision(finished_claims[0])
    return _build_unsealed_decision(is_registered=terms is not None)


def find_failed_screening(claim: Claim, declared: Declared) -> Screening | None:
    """Return gate 0's current result if `claim` has a result and its challenger no longer passes, or else None."""
    agent = declared.agents.get(claim.comparison.challenger)
    if agent is None or agent.screening.passed or not claim.comparison.difference:
        return None
    return agent.screening


def _build_decision(
    outcome: DecisionOutcome, title: str, text: str, advice: str, claim: Claim | None = None
) -> Decision:
    return Decision(
        outcome=outcome,
        title=title,
        text=text,
        advice=advice,
        label=claim.label if claim and claim.comparison.difference else None,
        claim=claim.number if claim else None,
        null_result_means=claim.comparison.null_result_means if claim and claim.verdict == "null_result" else None,
    )


def _build_unsealed_decision(is_registered: bool) -> Decision:
    if is_registered:
        status = "The protocol is registered, but it seals no comparison."
    else:
        status = "The protocol is not registered yet."
    advice = "Do not sign or decline on this report. Ask for it again once gate 3 has run."
    return _build_decision("pending", PENDING_TITLE, f"No sealed comparison has been run. {status}", advice)


def _build_declined_decision(rejections: Mapping[str, GateRejection]) -> Decision:
    gate_numbers = sorted({rejection.gate_number for rejection in rejections.values()})
    subject = f"{next(iter(rejections))} did not pass" if len(rejections) == 1 else "no challenger passed"
    reasons = " ".join(
        f"Gate {rejection.gate_number} turned {name} away. {' '.join(rejection.reasons)}"
        for name, rejection in rejections.items()
    )
    return _build_decision(
        "declined",
        f"Declined: {subject} gate {join_with_conjunction(map(str, gate_numbers), 'or')}",
        f"{reasons} This says nothing about how many tasks a declined agent would resolve.",
        "Do not buy on these terms. If the vendor puts these points right, the trial can go on from here.",
    )


def _build_unanswered_decision(agent_names: Sequence[str], declared: Declared) -> Decision:
    sentences = []
    for name in agent_names:
        checks = declared.agents[name].screening.checks
        captions = [f"“{get_check_caption(check.name)}”" for check in checks if check.ok is False]
        sentences.append(f"For {name}, gate 0 has no answer on {join_with_conjunction(captions)}.")
    return _build_decision(
        "pending",
        f"Unanswered: the terms of {join_with_conjunction(agent_names)} are not filled in",
        f"{' '.join(sentences)} An agent may not run until its terms are known.",
        "Do not sign or decline on this report. Ask the vendor for these answers.",
    )


def _build_policy_breach_decision(claim: Claim, screening: Screening) -> Decision:
    """Return the decision for a claim with a result, whose challenger has since stopped passing gate 0."""
    name = claim.comparison.challenger
    result = f"Before that it ran in the trial. {describe_resolution_rates(claim.comparison)}"
    text = f"The terms of {name} no longer pass gate 0. {' '.join(screening.decline_reasons)} {result}"
    if screening.is_unanswered:
        advice = "Do not sign or decline on this report. Ask the vendor for these answers."
        return _build_decision("pending", f"Unanswered: the terms of {name} are not filled in", text, advice, claim)
    advice = "Do not buy on these terms, whatever the result. Ask the vendor to put these points right."
    return _build_decision("declined", f"Declined: the terms of {name} now break the policy", text, advice, claim)


def _build_pending_decision(claim: Claim) -> Decision:
    next_steps = join_with_conjunction(NEXT_STEP_BY_PENDING_CAUSE[cause] for cause in claim.comparison.waiting_for)
    text = f"{describe_resolution_rates(claim.comparison)} {describe_comparison_verdict(claim.comparison)}"
    advice = f"Do not sign or decline on this report. The trial's lead must first {next_steps}."
    return _build_decision("pending", PENDING_TITLE, text, advice, claim)


def _build_inconclusive_decision(claim: Claim) -> Decision:
    """Return the decision for a claim whose label is FIT or EXPLORATORY."""
    sentences = [describe_resolution_rates(claim.comparison)]
    # The sentence with the rates already gives both sides' tuning.
    sentences += [reason.text for reason in claim.reasons if reason.code != "no_tuning_budget"]
    if claim.label == "FIT":
        title = "No decision: the trial measured fit, not capability"
        sentences.append(
            "So this shows how well each side fits those conditions, and not which agent is the more capable."
        )
    else:
        title = "No decision: the result is exploratory"

    first_rule = claim.comparison.first_rule
    if first_rule and first_rule.verdict != "pending":
        first_verdict = VERDICT_DISPLAY_NAMES[first_rule.verdict].lower()
        sentences.append(f"As it was sealed before that, the rule gives this verdict: {first_verdict}.")

    remedies = " ".join(dict.fromkeys(reason.remedy for reason in claim.reasons))
    advice = f"Do not sign or decline on this result. A result that can decide takes more work. {remedies}"
    return _build_decision("no_decision", title, " ".join(sentences), advice, claim)


def _build_rule_decision(deciding_claims: Sequence[Claim]) -> Decision:
    """Return the rule's verdict on the first of `deciding_claims`, which is finished and labelled CAPABILITY."""
    claim = deciding_claims[0]
    comparison = claim.comparison
    conclusion = describe_saturation(comparison) or f"The trial rules out {describe_excluded_range(comparison)}"
    text = f"{describe_resolution_rates(comparison)} {_explain_verdict(comparison)} {conclusion}"

    if claim.verdict == "challenger_wins":
        winners = [other.comparison.challenger for other in deciding_claims if _is_capability_win(other)]
        advice = (
            f"The rule supports a switch to {join_with_conjunction(winners, 'or')}. "
            f"Weigh the gain against {COMMERCIAL_CRITERIA_TEXT}."
        )
        if len(winners) == 1:
            title = f"The challenger wins: {winners[0]}"
        else:
            title = f"Challengers win: {join_with_conjunction(winners)}"
            advice += " The trial does not rank the winners."
        return _build_decision("challenger_wins", title, text, advice, claim)

    if claim.verdict == "incumbent_holds":
        advice = f"Keep {comparison.incumbent}. The trial gives no ground to pay for {comparison.challenger}."
        return _build_decision("incumbent_holds", f"The incumbent holds: {comparison.incumbent}", text, advice, claim)

    if saturation := find_saturation(comparison):
        title = f"Null result: these tasks were {DIFFICULTY_PHRASES[saturation.difficulty]}"
        advice = (
            "The rule chooses neither agent. Repeat the trial on tasks that leave room for a lead, "
            f"or decide on {COMMERCIAL_CRITERIA_TEXT}."
        )
        return _build_decision("null_result", title, text, advice, claim)

    leader = "challenger" if comparison.difference and comparison.difference.estimate > 0 else "incumbent"
    title = TITLE_BY_NULL_CAUSE[comparison.null_cause or "nothing_detected"].format(leader=leader)
    advice = f"The rule chooses neither agent. Decide on {COMMERCIAL_CRITERIA_TEXT}."
    return _build_decision("null_result", title, text, advice, claim)


def _explain_verdict(comparison: Comparison) -> str:
    if comparison.verdict != "null_result":
        winning_side = "challenger" if comparison.verdict == "challenger_wins" else "incumbent"
        return f"That meets what the rule asks of the {winning_side}."

    explanation = EXPLANATION_BY_NULL_CAUSE[comparison.null_cause or "nothing_detected"]
    if comparison.null_cause == "other_condition" and comparison.figures:
        explanation += f" {describe_secondary_figures(comparison)}"
    return explanation
