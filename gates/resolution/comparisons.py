"""Computes a trial's comparisons from its ledger alone, without reading the protocol, a blob or a repository."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from gates.labels import LabelFacts
from gates.registration.records import (
    SEALED_COMPARISON_KINDS,
    SPLIT_BY_COMPARISON_KIND,
    Registration,
    SealedComparison,
    SealedComparisonKind,
)
from gates.resolution.amendments import FirstResultNumbers, LateAmendment, find_late_amendments
from gates.resolution.analysis import analyze_agent_results
from gates.resolution.evidence import MIXED_RULES_ANALYSIS, AgentEvidence, extract_review_metrics
from gates.resolution.exploratory import iter_exploratory_comparisons
from gates.resolution.results import Comparison, ComparisonAnalysis, FirstRule, build_labeled_comparison
from gates.review.results import ReviewResult, read_review_result
from gates.rule.conditions import REVIEW_METRICS
from gates.rule.decision import DecisionRule, parse_rule
from gates.trial_history import TrialHistory
from harness.statistics.score_intervals import compute_bonferroni_level
from harness.storage.attempts import Attempt, find_common_rules
from harness.storage.ledger import Ledger, LedgerEntry


@dataclass(frozen=True)
class _SealedPairing:
    """The evidence for one challenger against the incumbent, under one seal."""

    seal: LedgerEntry[Registration]
    design: SealedComparison
    task_ids: list[str]
    """The design's tasks, without the excluded ones."""
    incumbent: AgentEvidence
    challenger: AgentEvidence
    review: ReviewResult | None
    """Gate 2's result for these two configurations."""

    @property
    def rule(self) -> DecisionRule:
        return parse_rule(self.design.rule)

    @property
    def attempts(self) -> list[Attempt]:
        return [*self.incumbent.attempts, *self.challenger.attempts]

    @property
    def finished_count(self) -> int:
        return sum(attempt.outcome is not None for attempt in self.attempts)

    @property
    def required_count(self) -> int:
        return 2 * len(self.task_ids) * self.design.runs

    @property
    def is_complete(self) -> bool:
        return self.finished_count >= self.required_count

    @property
    def grading_rules(self) -> int | None:
        return find_common_rules(self.attempts) if self.is_complete else None

    @property
    def applicable_review(self) -> ReviewResult | None:
        """`review`, if the rule reads a metric that gate 2 measures."""
        return self.review if self.rule.metrics & REVIEW_METRICS else None

    @property
    def is_simulated(self) -> bool:
        review = self.applicable_review
        return self.incumbent.simulated or self.challenger.simulated or bool(review and review.simulated)

    def analyze_results(self, level: float) -> ComparisonAnalysis:
        """Return the analysis, which contains no totals until every attempt has an outcome under the same rules."""
        if not self.is_complete:
            return ComparisonAnalysis(verdict="pending", waiting_for=("attempts",))
        grading_rules = self.grading_rules
        if grading_rules is None:
            return MIXED_RULES_ANALYSIS
        return analyze_agent_results(
            self.task_ids,
            self.incumbent.select_grades(grading_rules).collect_results(self.task_ids),
            self.challenger.select_grades(grading_rules).collect_results(self.task_ids),
            self.rule,
            level,
            extract_review_metrics(self.applicable_review),
        )


def compute_trial_comparisons(
    ledger: Ledger, *, excluded_tasks: Collection[str] = (), incumbent: str | None = None
) -> list[Comparison]:
    """Return gate 3's comparisons, then the sealed held-out ones, then the exploratory ones.

    The task ids in `excluded_tasks` are omitted, and a comparison that loses a task no longer counts as sealed.
    `incumbent` is used only if the ledger names none, as in a trial that contains nothing but imported results.
    """
    history = TrialHistory(ledger)
    sealed_comparisons: list[Comparison] = []
    for kind in SEALED_COMPARISON_KINDS:
        sealed_comparisons += iter_sealed_comparisons(history, kind, excluded_tasks)
    exploratory_comparisons = iter_exploratory_comparisons(history, sealed_comparisons, excluded_tasks, incumbent)
    return [*sealed_comparisons, *exploratory_comparisons]


def iter_sealed_comparisons(
    history: TrialHistory, kind: SealedComparisonKind, excluded_tasks: Collection[str] = ()
) -> Iterator[Comparison]:
    """Yield each challenger's comparison of `kind`, under the latest seal that includes the challenger.

    A challenger that an amendment withdrew, or that failed gate 1, is included only if it has results.
    """
    first_grade_numbers = history.find_first_grade_numbers(kind)
    level = compute_sealed_confidence_level(history, kind)
    latest_design_by_challenger = {}
    for seal, design in history.iter_sealed_designs(kind):
        for challenger in design.challengers:
            latest_design_by_challenger[challenger] = (seal, design)

    for challenger, (seal, design) in latest_design_by_challenger.items():
        is_current_seal = seal is history.seals[-1]
        is_active = is_current_seal and challenger in history.list_active_challengers(seal.record.terms, design)
        if not is_active and challenger not in first_grade_numbers:
            continue

        pairing = _collect_pairing(history, seal, design, challenger, excluded_tasks)
        if not pairing.task_ids:
            continue

        first_results = _get_first_result_numbers(pairing, first_grade_numbers)
        late_amendments = find_late_amendments(history.seals, kind, challenger, first_results)
        first_rule = None
        if late_amendments:
            original_seal = late_amendments[0].previous_seal
            first_rule = _evaluate_original_seal(history, original_seal, kind, challenger, level, excluded_tasks)
        yield _build_comparison(history.ledger, kind, pairing, level, late_amendments, first_rule)


def compute_sealed_confidence_level(history: TrialHistory, kind: SealedComparisonKind) -> float:
    """Return the Bonferroni-corrected confidence level of the comparisons of `kind`.

    The correction counts every challenger in the last seal before the first result and in any later seal, so that
    withdrawing one challenger never narrows another's interval.
    """
    first_grade_number = min(history.find_first_grade_numbers(kind).values(), default=None)
    seal_numbers_before_results = [
        seal.number for seal in history.seals if first_grade_number is None or seal.number < first_grade_number
    ]
    first_counted_number = max(seal_numbers_before_results, default=0)

    challengers: set[str] = set()
    for seal, design in history.iter_sealed_designs(kind):
        if seal.number >= first_counted_number:
            challengers.update(design.challengers)
    return compute_bonferroni_level(len(challengers))


def _collect_pairing(
    history: TrialHistory,
    seal: LedgerEntry[Registration],
    design: SealedComparison,
    challenger: str,
    excluded_tasks: Collection[str],
) -> _SealedPairing:
    terms = seal.record.terms

    def collect_evidence(agent: str) -> AgentEvidence:
        sealed_attempts = history.list_sealed_attempts(terms, design, agent)
        attempts = [attempt for attempt in sealed_attempts if attempt.start.task not in excluded_tasks]
        interleaved_agents = history.list_interleaved_agents(terms, design, agent)
        return AgentEvidence(agent, terms.agents[agent], attempts, interleaved_agents)

    configurations = {name: terms.agents[name].configuration for name in (design.incumbent, challenger)}
    return _SealedPairing(
        seal=seal,
        design=design,
        task_ids=[task_id for task_id in design.tasks if task_id not in excluded_tasks],
        incumbent=collect_evidence(design.incumbent),
        challenger=collect_evidence(challenger),
        review=read_review_result(history.ledger, challenger, configurations),
    )


def _get_first_result_numbers(pairing: _SealedPairing, first_grade_numbers: Mapping[str, int]) -> FirstResultNumbers:
    agents = (pairing.incumbent.name, pairing.challenger.name)
    grade_numbers = [first_grade_numbers[agent] for agent in agents if agent in first_grade_numbers]
    return FirstResultNumbers(
        either_side=min(grade_numbers, default=None),
        challenger=first_grade_numbers.get(pairing.challenger.name),
        reviews=pairing.review.first_review if pairing.review else None,
    )


def _evaluate_original_seal(
    history: TrialHistory,
    seal: LedgerEntry[Registration],
    kind: SealedComparisonKind,
    challenger: str,
    level: float,
    excluded_tasks: Collection[str],
) -> FirstRule | None:
    """Return the result under `seal`, which a late amendment replaced, or None if it lacks this comparison."""
    design = seal.record.terms.get_comparison(kind)
    if design is None or challenger not in design.challengers:
        return None

    pairing = _collect_pairing(history, seal, design, challenger, excluded_tasks)
    analysis = pairing.analyze_results(level)
    return FirstRule(
        seal=seal.hash,
        rule=tuple(pairing.rule.describe_rule()),
        verdict=analysis.verdict,
        difference=analysis.difference,
    )


def _build_comparison(
    ledger: Ledger,
    kind: SealedComparisonKind,
    pairing: _SealedPairing,
    level: float,
    late_amendments: list[LateAmendment],
    first_rule: FirstRule | None,
) -> Comparison:
    facts = LabelFacts(
        incumbent=pairing.incumbent.build_side_facts(ledger, pairing.task_ids),
        challenger=pairing.challenger.build_side_facts(ledger, pairing.task_ids),
        tasks=SPLIT_BY_COMPARISON_KIND[kind],
        sealed=len(pairing.task_ids) == len(pairing.design.tasks),
        late_changes=tuple(amendment.description for amendment in late_amendments),
    )
    return build_labeled_comparison(
        pairing.analyze_results(level),
        facts,
        pairing.rule,
        kind=kind,
        simulated=pairing.is_simulated,
        level=level,
        runs_per_task=pairing.design.runs,
        attempts_done=pairing.finished_count,
        attempts_needed=pairing.required_count,
        grading_rules=pairing.grading_rules,
        seal=pairing.seal.hash,
        null_result_means=pairing.design.null_result_means,
        first_rule=first_rule,
        tasks=tuple(pairing.task_ids),
        attempts=tuple(attempt.id for attempt in pairing.attempts) if pairing.is_complete else (),
    )
