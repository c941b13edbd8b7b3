"""Assembly of the report. It is a pure function of the ledger and the declared facts, so `verify` can recompute it."""

from collections.abc import Mapping, Sequence

from gates.compatibility.status import Compatibility
from gates.registration.records import Registration, SealedTerms
from gates.trial_history import TrialHistory
from harness.storage.ledger import Ledger, LedgerEntry
from harness.storage.ledger_snapshot import LedgerSnapshot
from harness.utils.release import compute_release_id
from reports.declared import Declared
from reports.findings.approvals import summarize_approvals
from reports.findings.attribution import build_attributions
from reports.findings.claims import build_claims
from reports.findings.curation import summarize_curators
from reports.findings.decision import build_report_decision, find_rejected_challengers, rank_deciding_claims
from reports.findings.gate_summaries import summarize_gates
from reports.findings.open_review import omit_results_under_review
from reports.findings.prices import build_price_summaries
from reports.findings.provenance import describe_trial_limitations, summarize_deliveries, summarize_task_pools
from reports.findings.reviews import build_review_claims
from reports.findings.rounds import build_attempts_table, build_rounds
from reports.findings.superseded import find_superseded_results
from reports.findings.vendor_claims import evaluate_vendor_claim
from reports.model import FINGERPRINT_PLACEHOLDER, Claim, Curator, Effort, Evidence, LabelledClaim, Report, Seal
from reports.sql.database import LedgerDatabase, QueryResult
from reports.sql.views import ViewDataSource
from suites.tasks.tuning import sum_tuning_days


def build_report(ledger: LedgerSnapshot, declared: Declared) -> tuple[Report, QueryResult]:
    """Return the report, with a placeholder for its fingerprint, and the table for attempts.csv."""
    history = TrialHistory(ledger)
    source = ViewDataSource(ledger)
    database = LedgerDatabase(source, ("tasks", "attempts", "egress"))
    terms = history.seals[-1].record.terms if history.seals else None
    flags_by_task = {task.id: task.flags for task in source.tasks.values() if task.flags}
    incumbent = next(iter(declared.list_agents_on_side("incumbent")), None)

    claims = build_claims(ledger, incumbent, flags_by_task, source.attempts)
    reviews = build_review_claims(history)
    pools = summarize_task_pools(database)
    curators = tuple(summarize_curators(ledger, declared))
    compatibility = _read_compatibility_results(ledger, terms)
    decision = build_report_decision(claims, terms, declared, compatibility)
    deciding_claim = claims[decision.claim - 1] if decision.claim else None

    report = Report(
        made_by=compute_release_id(),
        title=declared.name,
        simulated=_has_simulated_evidence(history, declared, [*claims, *reviews, *curators], compatibility),
        decision=decision,
        gates=summarize_gates(declared, compatibility, reviews, _find_gate_3_claim(claims, terms)),
        prices=tuple(build_price_summaries(declared, find_rejected_challengers(declared, compatibility))),
        claims=claims,
        superseded=tuple(find_superseded_results(history, claims)),
        reviews=reviews,
        rounds=build_rounds(database, claims, source.attempts),
        vendor_claims=tuple(evaluate_vendor_claim(vendor_claim, claims) for vendor_claim in declared.vendor_claims),
        attributions=tuple(build_attributions(history, claims)),
        compatibility=compatibility,
        deliveries=tuple(summarize_deliveries(ledger, database)),
        tuning=tuple(_build_tuning_effort(ledger, declared, terms, name) for name in declared.agents),
        seals=tuple(map(_build_seal, history.seals)),
        suite=pools,
        curators=curators,
        approvals=summarize_approvals(ledger),
        flags=flags_by_task,
        limits=tuple(describe_trial_limitations(deciding_claim, reviews, pools, declared, curators)),
        declared=declared,
        evidence=_build_evidence(ledger),
    )
    return omit_results_under_review(ledger, report, build_attempts_table(database, claims, source.attempts))


def _read_compatibility_results(ledger: Ledger, terms: SealedTerms | None) -> dict[str, Compatibility]:
    """Return each agent's latest gate 1 result. For a sealed agent, only its sealed configuration counts."""
    results = {}
    for result in ledger.read_records(Compatibility):
        sealed_agent = terms.agents.get(result.agent) if terms else None
        if sealed_agent is None or sealed_agent.configuration == result.configuration:
            results[result.agent] = result
    return results


def _find_gate_3_claim(claims: Sequence[Claim], terms: SealedTerms | None) -> Claim | None:
    return next((claim for claim in rank_deciding_claims(claims, terms) if claim.comparison.kind == "gate_3"), None)


def _has_simulated_evidence(
    history: TrialHistory,
    declared: Declared,
    findings: Sequence[LabelledClaim | Curator],
    compatibility: Mapping[str, Compatibility],
) -> bool:
    return (
        any(finding.simulated for finding in findings)
        or any(result.simulated for result in compatibility.values())
        or any(attempt.start.simulated for attempt in history.attempts)
        or any(agent.simulated for agent in declared.agents.values())
    )


def _build_tuning_effort(ledger: Ledger, declared: Declared, terms: SealedTerms | None, agent_name: str) -> Effort:
    """Prefer the sealed values to those of the current protocol."""
    sealed_agent = terms.agents.get(agent_name) if terms else None
    facts = sealed_agent or declared.agents[agent_name]
    return Effort(
        agent=agent_name,
        months=facts.tuned_months,
        commits=facts.tuned_commits,
        budget_days=facts.budget_days,
        logged_days=sum_tuning_days(ledger, agent_name),
    )


def _build_seal(entry: LedgerEntry[Registration]) -> Seal:
    return Seal(
        hash=entry.hash, time=entry.time, record=entry.number, why=entry.record.why, changes=entry.record.changes
    )


def _build_evidence(ledger: Ledger) -> Evidence:
    lines = ledger.read_lines()
    return Evidence(
        records=len(lines),
        head=ledger.read_head_hash(),
        time=lines[-1]["time"] if lines else None,
        fingerprint=FINGERPRINT_PLACEHOLDER,
    )
