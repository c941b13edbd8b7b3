"""Gate 2's results as claims. They are labelled by the same rules as any other comparison on held-out tasks."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from gates.labels import LabelFacts, find_label_reasons, format_label, select_label
from gates.registration.records import AgentFacts, SealedTerms
from gates.resolution.evidence import AgentEvidence
from gates.review.descriptions import describe_review_answer
from gates.review.records import ReviewSet, SubmittedReview
from gates.review.results import ReviewResult, read_review_result
from gates.review.state import read_review_sets
from gates.trial_history import TrialHistory
from harness.storage.ledger import Ledger
from reports.findings.claims import (
    SIMULATION_RESTRICTION,
    add_simulation_prefix,
    describe_label_conditions,
    iter_label_restrictions,
)
from reports.model import ReviewClaim


def build_review_claims(history: TrialHistory) -> tuple[ReviewClaim, ...]:
    """Return a claim for the latest review of each challenger that has one."""
    review_sets = {state.review_set.id: state.review_set for state in read_review_sets(history.ledger)}
    challengers: list[str] = []
    for review_set in review_sets.values():
        challengers += review_set.challengers

    claims = []
    for challenger in dict.fromkeys(challengers):
        if result := read_review_result(history.ledger, challenger):
            claims.append(_build_review_claim(result, _collect_label_facts(history, review_sets, result)))
    return tuple(claims)


def _build_review_claim(result: ReviewResult, facts: LabelFacts) -> ReviewClaim:
    reasons = find_label_reasons(facts)
    label = select_label(reasons)
    statement = describe_review_answer(result)
    if result.findings:
        statement = f"{describe_label_conditions(label, facts)}, {statement}"
    label_restrictions = iter_label_restrictions(label, facts, "is the cheaper to review")
    return ReviewClaim(
        label=label,
        simulated=result.simulated,
        text=f"{format_label(label, result.simulated)}: {statement}",
        reasons=reasons,
        may_say=(add_simulation_prefix(statement, result.simulated),),
        may_not_say=(*label_restrictions, *_iter_forbidden_statements(result)),
        result=result,
        facts=facts,
    )


def _iter_forbidden_statements(result: ReviewResult) -> Iterator[str]:
    if not result.findings:
        yield "Anything about either agent's review time."
    else:
        yield "That the ratio is exact, or that it would hold for other reviewers."
        if result.findings.blinding.unblinded:
            yield "That the review was blind: reviewers could tell the sides apart."
    if result.simulated:
        yield SIMULATION_RESTRICTION


def _collect_label_facts(
    history: TrialHistory, review_sets: Mapping[str, ReviewSet], result: ReviewResult
) -> LabelFacts:
    task_ids = review_sets[result.review_set].tasks
    incumbent = _collect_agent_evidence(history, result, result.incumbent, task_ids)
    challenger = _collect_agent_evidence(history, result, result.challenger, task_ids)
    first_review_number = _find_first_review_number(history.ledger, review_sets, result.challenger)
    return LabelFacts(
        incumbent=incumbent.build_side_facts(history.ledger, task_ids),
        challenger=challenger.build_side_facts(history.ledger, task_ids),
        tasks="held_out",
        sealed=bool(incumbent.facts and challenger.facts) and not result.closed_early,
        late_changes=tuple(_describe_late_amendments(history, result, first_review_number)),
    )


def _collect_agent_evidence(
    history: TrialHistory, result: ReviewResult, agent_name: str, task_ids: Sequence[str]
) -> AgentEvidence:
    """Collect the attempts whose diffs were reviewed: run 1 of each task, in the reviewed configuration."""
    configuration_hash = result.configurations[agent_name]
    reviewed_task_ids = set(task_ids)
    attempts = [
        attempt
        for attempt in history.attempts_by_agent[agent_name]
        if attempt.start.task in reviewed_task_ids
        and attempt.start.run == 1
        and attempt.start.configuration == configuration_hash
    ]
    return AgentEvidence(agent_name, _find_sealed_facts(history, agent_name, configuration_hash), attempts)


def _find_sealed_facts(history: TrialHistory, agent_name: str, configuration_hash: str) -> AgentFacts | None:
    """Return the agent's facts from the latest seal that has this configuration."""
    for seal in reversed(history.seals):
        facts = seal.record.terms.agents.get(agent_name)
        if facts and facts.configuration == configuration_hash:
            return facts
    return None


def _find_first_review_number(ledger: Ledger, review_sets: Mapping[str, ReviewSet], challenger: str) -> int | None:
    """Return the record number of the first review in any set that includes `challenger`."""
    set_ids = {review_set.id for review_set in review_sets.values() if challenger in review_set.challengers}
    for entry in ledger.read_entries(SubmittedReview):
        if entry.record.review_set in set_ids:
            return entry.number
    return None


def _describe_late_amendments(
    history: TrialHistory, result: ReviewResult, first_review_number: int | None
) -> Iterator[str]:
    """Yield a sentence for each amendment that changed either agent or gate 2 after the first review."""
    if first_review_number is None:
        return
    for amendment_number, (previous_seal, seal) in enumerate(pairwise(history.seals), start=1):
        if seal.number <= first_review_number:
            continue
        previous_terms = _select_review_terms(previous_seal.record.terms, result)
        amended_terms = _select_review_terms(seal.record.terms, result)
        changed_names = [name for name in previous_terms if previous_terms[name] != amended_terms[name]]
        if changed_names:
            yield f"Amendment {amendment_number} changed {', '.join(changed_names)} after there were reviews."


def _select_review_terms(terms: SealedTerms, result: ReviewResult) -> dict[str, object]:
    """Return the sealed terms that affect `result`, by display name."""
    return {
        result.incumbent: terms.agents.get(result.incumbent),
        result.challenger: terms.agents.get(result.challenger),
        "gate 2": {key: value for key, value in terms.sections.items() if key.startswith("gate_2.")},
    }
