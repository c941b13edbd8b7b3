"""Finds the amendments that changed a comparison after it had results."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise

from gates.registration.records import Registration, SealedComparisonKind, SealedTerms
from gates.rule.conditions import REVIEW_METRICS, RuleMetric
from gates.rule.decision import parse_rule
from harness.storage.ledger import LedgerEntry


class _DesignPart(Enum):
    """A part of a comparison's design. The values are stored in `LabelFacts.late_changes`. Do not reword."""

    RULE = "the rule"
    REVIEW_CONDITIONS = "the review conditions"
    PRICES = "the prices"
    NULL_RESULT_MEANING = "what a null result means"
    RUN_COUNT = "the run count"
    TASKS = "the tasks"


@dataclass(frozen=True)
class _AgentPart:
    """The sealed facts of one agent, as a part of a comparison."""

    name: str


_ComparisonPart = _DesignPart | _AgentPart


@dataclass(frozen=True)
class FirstResultNumbers:
    """The ledger numbers from which someone could have seen a result. None where there is no result."""

    either_side: int | None
    """The first grade of the incumbent or the challenger."""
    challenger: int | None
    """The challenger's first grade."""
    reviews: int | None
    """The first review of the two agents' diffs."""


@dataclass(frozen=True)
class LateAmendment:
    """An amendment that changed a comparison after it had results."""

    previous_seal: LedgerEntry[Registration]
    """The seal that the amendment replaced."""
    description: str


def find_late_amendments(
    seals: Sequence[LedgerEntry[Registration]],
    kind: SealedComparisonKind,
    challenger: str,
    first_results: FirstResultNumbers,
) -> list[LateAmendment]:
    """Return the amendments that changed the comparison of `challenger` after a relevant result, oldest first."""
    late_amendments = []
    for amendment_number, (old_seal, new_seal) in enumerate(pairwise(seals), start=1):
        late_parts = []
        for part in _list_changed_parts(old_seal.record.terms, new_seal.record.terms, kind, challenger):
            result_number = _get_first_result_number(part, kind, challenger, first_results)
            if result_number is not None and result_number < new_seal.number:
                late_parts.append(part)
        if late_parts:
            late_amendments.append(LateAmendment(old_seal, _describe_amendment(amendment_number, late_parts)))
    return late_amendments


def _list_changed_parts(
    old_terms: SealedTerms, new_terms: SealedTerms, kind: SealedComparisonKind, challenger: str
) -> list[_ComparisonPart]:
    old_values = _collect_part_values(old_terms, kind, challenger)
    new_values = _collect_part_values(new_terms, kind, challenger)
    return [part for part in old_values | new_values if old_values.get(part) != new_values.get(part)]


def _collect_part_values(
    terms: SealedTerms, kind: SealedComparisonKind, challenger: str
) -> dict[_ComparisonPart, object]:
    """Return a comparable value for each part of the comparison. It is None if the part does not apply."""
    design = terms.get_comparison(kind)
    if design is None:
        return {}

    rule = parse_rule(design.rule, kind)
    review_thresholds = {threshold for threshold in rule.thresholds if threshold.metric in REVIEW_METRICS}
    review_sizes = [terms.sections.get("gate_2.tasks"), terms.sections.get("gate_2.reviewers")]
    prices = {key: price for key, price in terms.sections.items() if key.startswith("spending.")}
    return {
        _DesignPart.RULE: rule,
        _DesignPart.REVIEW_CONDITIONS: (review_thresholds, review_sizes) if review_thresholds else None,
        _DesignPart.PRICES: prices if RuleMetric.COST_PER_RESOLVED_TASK in rule.metrics else None,
        _DesignPart.NULL_RESULT_MEANING: design.null_result_means,
        _DesignPart.RUN_COUNT: design.runs,
        _DesignPart.TASKS: {task_id: terms.tasks[task_id].conditions for task_id in design.tasks},
        _AgentPart(design.incumbent): terms.agents[design.incumbent],
        _AgentPart(challenger): terms.agents[challenger] if challenger in design.challengers else None,
    }


def _get_first_result_number(
    part: _ComparisonPart, kind: SealedComparisonKind, challenger: str, first_results: FirstResultNumbers
) -> int | None:
    """Return the ledger number after which a change of `part` is late, or None if no change is."""
    if part == _DesignPart.REVIEW_CONDITIONS:
        numbers = (first_results.reviews, first_results.either_side)
        return min((number for number in numbers if number is not None), default=None)
    if part == _AgentPart(challenger) and kind == "held_out":
        # The incumbent may have held-out results from another pairing while this challenger is still being tuned.
        return first_results.challenger
    return first_results.either_side


def _describe_amendment(amendment_number: int, parts: list[_ComparisonPart]) -> str:
    if _DesignPart.RULE in parts:  # The rule includes its review conditions.
        parts = [part for part in parts if part != _DesignPart.REVIEW_CONDITIONS]
    names = [part.name if isinstance(part, _AgentPart) else part.value for part in parts]
    # Stored in `LabelFacts.late_changes` and `Reason.text`. Do not reword.
    return f"Amendment {amendment_number} changed {' and '.join(names)} after there were results."
