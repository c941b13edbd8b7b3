"""Comparisons that no seal covers: dev runs, unsealed selections of held-out tasks or runs, and imported patches."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gates.labels import LabelFacts, TaskSetName
from gates.registration.records import AgentFacts, RunParticipants
from gates.resolution.analysis import analyze_agent_results
from gates.resolution.evidence import MIXED_RULES_ANALYSIS, AgentEvidence
from gates.resolution.results import Comparison, ComparisonKind, build_labeled_comparison
from gates.rule.decision import build_margin_rule
from gates.trial_history import TrialHistory
from harness.statistics.score_intervals import compute_bonferroni_level
from harness.storage.attempts import Attempt, AttemptPurpose, find_common_rules
from harness.storage.ledger import Ledger
from harness.storage.tasks import read_split, read_tasks

TASK_SET_BY_KIND: dict[ComparisonKind, TaskSetName] = {"held_out": "held_out", "dev": "dev", "imported": "other"}
"""The exploratory comparison kinds in the order in which they are listed, with their values of `LabelFacts.tasks`."""
EXECUTED_PURPOSES: tuple[AttemptPurpose, ...] = ("run", "held_out", "gate_1", "gate_2")
"""The purposes of the attempts that bakeoff executed and that an exploratory comparison may count."""


@dataclass(frozen=True)
class _Pairing:
    """The evidence for one challenger against the incumbent."""

    incumbent: AgentEvidence
    challenger: AgentEvidence

    @property
    def attempts(self) -> list[Attempt]:
        return [*self.incumbent.attempts, *self.challenger.attempts]


class _EvidenceCollector:
    """Selects the attempts that count for each agent in an exploratory comparison."""

    def __init__(self, history: TrialHistory, task_ids: Sequence[str]) -> None:
        self._history = history
        self._task_ids = task_ids
        self._split_by_task = read_split(history.ledger)
        self._facts_by_agent = _index_agent_facts(history)

    def find_latest_incumbent(self) -> str | None:
        """Return the most recently recorded agent whose latest facts make it the incumbent."""
        for agent in reversed(self._facts_by_agent):
            facts = self._get_latest_facts(agent)
            if facts and facts.side == "incumbent":
                return agent
        return None

    def collect_evidence(self, agent: str, kind: ComparisonKind) -> AgentEvidence:
        """Return the evidence of `agent` for a comparison of `kind`."""
        if kind == "imported":
            return self._collect_imported_evidence(agent)
        splits = ("held_out",) if kind == "held_out" else ("dev", "retired")
        return self._collect_executed_evidence(agent, splits)

    def collect_incumbent_evidence(self, agent: str, kind: ComparisonKind) -> AgentEvidence:
        """Like `collect_evidence`, but an incumbent without imported attempts is represented by its dev runs."""
        evidence = self.collect_evidence(agent, kind)
        if kind == "imported" and not evidence.attempts:
            return self._collect_executed_evidence(agent, ("dev",))
        return evidence

    def _collect_imported_evidence(self, agent: str) -> AgentEvidence:
        """Select the latest import for each task and run."""
        attempts = self._list_finished_attempts(agent, ("imported",), set(self._task_ids))
        latest_attempts = {(attempt.start.task, attempt.start.run): attempt for attempt in attempts}
        return AgentEvidence(agent, self._get_latest_facts(agent), list(latest_attempts.values()))

    def _collect_executed_evidence(self, agent: str, splits: Collection[str]) -> AgentEvidence:
        """Select the attempts on `splits` under the agent's latest configuration and each task's latest conditions."""
        task_ids = {task_id for task_id in self._task_ids if self._split_by_task.get(task_id, "dev") in splits}
        attempts = self._list_finished_attempts(agent, EXECUTED_PURPOSES, task_ids)

        facts_by_configuration = self._facts_by_agent.get(agent, {})
        attempted_configurations = {attempt.start.configuration for attempt in attempts}
        configurations = [key for key in facts_by_configuration if key in attempted_configurations]
        configuration = configurations[-1] if configurations else ""
        attempts = [attempt for attempt in attempts if attempt.start.configuration == configuration]

        latest_conditions = {attempt.start.task: attempt.start.conditions for attempt in attempts}
        attempts = [
            attempt for attempt in attempts if attempt.start.conditions == latest_conditions[attempt.start.task]
        ]
        return AgentEvidence(agent, facts_by_configuration.get(configuration), attempts)

    def _list_finished_attempts(
        self, agent: str, purposes: Sequence[AttemptPurpose], task_ids: Collection[str]
    ) -> list[Attempt]:
        return [
            attempt
            for attempt in self._history.attempts_by_agent[agent]
            if attempt.outcome and attempt.start.purpose in purposes and attempt.start.task in task_ids
        ]

    def _get_latest_facts(self, agent: str) -> AgentFacts | None:
        return next(reversed(self._facts_by_agent.get(agent, {}).values()), None)


def iter_exploratory_comparisons(
    history: TrialHistory,
    sealed_comparisons: Sequence[Comparison],
    excluded_tasks: Collection[str],
    default_incumbent: str | None,
) -> Iterator[Comparison]:
    """Yield the held-out, dev and imported comparisons that none of `sealed_comparisons` already contains.

    Each agent counts with the configuration that it last ran, and only on tasks that both sides have attempted.
    `default_incumbent` is used if the ledger names no incumbent.
    """
    tasks = read_tasks(history.ledger).values()
    task_ids = [task.id for task in tasks if task.id not in excluded_tasks and not task.invalid_reason]
    collector = _EvidenceCollector(history, task_ids)
    incumbent = collector.find_latest_incumbent() or default_incumbent
    if incumbent is None:
        return

    challengers = [agent for agent in history.attempts_by_agent if agent != incumbent]
    for kind in TASK_SET_BY_KIND:
        incumbent_evidence = collector.collect_incumbent_evidence(incumbent, kind)
        pairings = []
        for challenger in challengers:
            pairing = _pair_on_shared_tasks(incumbent_evidence, collector.collect_evidence(challenger, kind))
            if pairing and not _is_contained_in_any(pairing, sealed_comparisons):
                pairings.append(pairing)

        level = compute_bonferroni_level(len(pairings))
        for pairing in pairings:
            yield _build_comparison(history.ledger, kind, pairing, task_ids, level)


def _index_agent_facts(history: TrialHistory) -> dict[str, dict[str, AgentFacts]]:
    """Return the recorded facts by agent and configuration hash. Both levels have the most recent key last."""
    agents_by_number: dict[int, Mapping[str, AgentFacts]] = {
        seal.number: seal.record.terms.agents for seal in history.seals
    }
    agents_by_number |= {entry.number: entry.record.agents for entry in history.ledger.read_entries(RunParticipants)}

    facts_by_agent: dict[str, dict[str, AgentFacts]] = {}
    for number in sorted(agents_by_number):
        for agent, facts in agents_by_number[number].items():
            # Removing a key before inserting it moves it to the end.
            facts_by_configuration = facts_by_agent.pop(agent, {})
            facts_by_configuration.pop(facts.configuration, None)
            facts_by_configuration[facts.configuration] = facts
            facts_by_agent[agent] = facts_by_configuration
    return facts_by_agent


def _pair_on_shared_tasks(incumbent: AgentEvidence, challenger: AgentEvidence) -> _Pairing | None:
    """Restrict both sides to the tasks that both attempted under equal conditions. Imports match by task alone.

    Return None if there is no such task, or if all of the challenger's attempts were made by gates or sealed runs.
    """
    purposes = {attempt.start.purpose for attempt in challenger.attempts}
    is_imported = "imported" in purposes
    if not is_imported and "run" not in purposes:
        return None

    def get_key(attempt: Attempt) -> tuple[str, str]:
        return attempt.start.task, "" if is_imported else attempt.start.conditions

    # Tasks that only a sealed run attempted are omitted, so that its running total is never shown.
    challenger_keys = {get_key(attempt) for attempt in challenger.attempts if attempt.start.purpose != "held_out"}
    shared_keys = challenger_keys & {get_key(attempt) for attempt in incumbent.attempts}
    if not shared_keys:
        return None

    def filter_evidence(evidence: AgentEvidence) -> AgentEvidence:
        return replace(evidence, attempts=[attempt for attempt in evidence.attempts if get_key(attempt) in shared_keys])

    return _Pairing(filter_evidence(incumbent), filter_evidence(challenger))


def _is_contained_in_any(pairing: _Pairing, comparisons: Sequence[Comparison]) -> bool:
    attempt_ids = {attempt.id for attempt in pairing.attempts}
    return any(attempt_ids.issubset(comparison.attempts) for comparison in comparisons)


def _build_comparison(
    ledger: Ledger, kind: ComparisonKind, pairing: _Pairing, ordered_task_ids: Sequence[str], level: float
) -> Comparison:
    attempts = pairing.attempts
    attempted_task_ids = {attempt.start.task for attempt in attempts}
    task_ids = [task_id for task_id in ordered_task_ids if task_id in attempted_task_ids]

    rule = build_margin_rule()
    grading_rules = find_common_rules(attempts)
    analysis = MIXED_RULES_ANALYSIS
    if grading_rules is not None:
        incumbent_results = pairing.incumbent.select_grades(grading_rules).collect_results(task_ids)
        challenger_results = pairing.challenger.select_grades(grading_rules).collect_results(task_ids)
        analysis = analyze_agent_results(task_ids, incumbent_results, challenger_results, rule, level)
    facts = LabelFacts(
        incumbent=pairing.incumbent.build_side_facts(ledger, task_ids),
        challenger=pairing.challenger.build_side_facts(ledger, task_ids),
        tasks=TASK_SET_BY_KIND[kind],
        sealed=False,
        imported=kind == "imported",
    )
    return build_labeled_comparison(
        analysis,
        facts,
        rule,
        kind=kind,
        simulated=pairing.incumbent.simulated or pairing.challenger.simulated,
        level=level,
        runs_per_task=max(attempt.start.run for attempt in attempts),
        attempts_done=len(attempts),
        attempts_needed=len(attempts),
        grading_rules=grading_rules,
        tasks=tuple(task_ids),
        attempts=tuple(attempt.id for attempt in attempts),
    )
