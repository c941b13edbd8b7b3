"""The sealed results that an amendment later set aside. They stay on the report's first page."""

from collections.abc import Iterator, Sequence

from gates.labels import format_label
from gates.registration.records import SEALED_COMPARISON_KINDS
from gates.resolution.comparisons import iter_sealed_comparisons
from gates.resolution.results import Comparison
from gates.trial_history import TrialHistory
from harness.storage.ledger_snapshot import LedgerSnapshot
from reports.findings.claims import describe_resolution_rates
from reports.formatting import VERDICT_DISPLAY_NAMES
from reports.model import Claim, SupersededResult


def find_superseded_results(history: TrialHistory, claims: Sequence[Claim]) -> Iterator[SupersededResult]:
    """Yield the first result of each sealed comparison, if it preceded an amendment and no claim still has it."""
    current_results = {_get_result_key(claim.comparison) for claim in claims if claim.comparison.seal}
    seen_pairings = set()
    for amendment_number, comparison in _iter_results_before_amendments(history):
        pairing = (comparison.kind, comparison.challenger)
        if pairing not in seen_pairings and _get_result_key(comparison) not in current_results:
            yield _build_superseded_result(amendment_number, comparison)
        seen_pairings.add(pairing)


def _iter_results_before_amendments(history: TrialHistory) -> Iterator[tuple[int, Comparison]]:
    """Yield each amendment's 1-based number with each comparison that had a result just before it."""
    for amendment_number, amendment in enumerate(history.seals[1:], start=1):
        earlier_history = TrialHistory(LedgerSnapshot(history.ledger, amendment.number - 1))
        for kind in SEALED_COMPARISON_KINDS:
            for comparison in iter_sealed_comparisons(earlier_history, kind):
                if comparison.difference:
                    yield amendment_number, comparison


def _get_result_key(comparison: Comparison) -> tuple[object, ...]:
    """Identify a result by its evidence and its rule, which retries of errors and later reviews do not change."""
    return comparison.kind, comparison.challenger, frozenset(comparison.attempts), comparison.rule, comparison.label


def _build_superseded_result(amendment_number: int, comparison: Comparison) -> SupersededResult:
    assert comparison.difference
    verdict = VERDICT_DISPLAY_NAMES[comparison.verdict].lower()
    label = format_label(comparison.label, comparison.simulated)
    return SupersededResult(
        amendment=amendment_number,
        kind=comparison.kind,
        challenger=comparison.challenger,
        label=comparison.label,
        verdict=comparison.verdict,
        rates={name: side.rate for name, side in comparison.agents.items()},
        difference=comparison.difference,
        text=(
            f"The first result, before amendment {amendment_number}, was: {verdict} ({label}). "
            f"{describe_resolution_rates(comparison)}"
        ),
    )
