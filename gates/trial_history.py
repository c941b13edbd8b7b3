"""An index of a trial's attempts and seals. `status` imports it, so it must load neither numpy nor lark."""

from collections.abc import Iterator
from dataclasses import dataclass

from gates.compatibility.status import read_compatibility_by_configuration
from gates.registration.records import (
    SPLIT_BY_COMPARISON_KIND,
    Registration,
    SealedComparison,
    SealedComparisonKind,
    SealedTerms,
)
from harness.storage.attempts import Attempt, AttemptGraded, find_common_rules, read_attempts
from harness.storage.ledger import Ledger, LedgerEntry


@dataclass(frozen=True)
class ComparisonProgress:
    """The attempt counts of a sealed comparison, summed over all its agents."""

    graded_count: int
    """The final attempts, except those whose outdated grade must be superseded."""
    error_count: int
    required_count: int


class _AttemptsByAgent(dict[str, list[Attempt]]):
    """Returns an empty list for an agent without attempts. Unlike in a `defaultdict`, a lookup inserts no key."""

    def __missing__(self, agent: str) -> list[Attempt]:
        return []


class TrialHistory:
    """The attempts and seals that `ledger` held when this object was created, in ledger order."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.attempts = list(read_attempts(ledger).values())
        self.seals = ledger.read_entries(Registration)
        self.attempts_by_agent = _AttemptsByAgent()
        for attempt in self.attempts:
            self.attempts_by_agent.setdefault(attempt.start.agent, []).append(attempt)

    def list_sealed_attempts(self, terms: SealedTerms, design: SealedComparison, agent: str) -> list[Attempt]:
        """Return the attempts of `agent` that match the sealed configuration, tasks, conditions and run count."""
        conditions_by_task = {task_id: terms.tasks[task_id].conditions for task_id in design.tasks}
        return [
            attempt
            for attempt in self.attempts_by_agent[agent]
            if attempt.start.configuration == terms.agents[agent].configuration
            and attempt.start.conditions == conditions_by_task.get(attempt.start.task)
            and attempt.start.run <= design.runs
            and attempt.start.purpose != "imported"
        ]

    def list_active_challengers(self, terms: SealedTerms, design: SealedComparison) -> list[str]:
        """Return the challengers of `design`, except those that failed gate 1 and have no sealed attempt."""
        compatibility_by_configuration = read_compatibility_by_configuration(self.ledger)
        challengers = []
        for name in design.challengers:
            compatibility = compatibility_by_configuration.get((name, terms.agents[name].configuration))
            if compatibility is None or compatibility.passed or self.list_sealed_attempts(terms, design, name):
                challengers.append(name)
        return challengers

    def list_active_agents(self, terms: SealedTerms, design: SealedComparison) -> list[str]:
        """Return the incumbent of `design`, followed by its active challengers."""
        return [design.incumbent, *self.list_active_challengers(terms, design)]

    def list_interleaved_agents(
        self, terms: SealedTerms, design: SealedComparison, agent: str
    ) -> list[tuple[str, str]]:
        """Return (name, configuration) of each agent of `design` whose requests cannot expose a task to `agent`.

        These run in their own harness, and started only after the configuration of `agent` was sealed. Two agents of
        one vendor are interleaved, so neither can be tuned on what the other sends in the meantime.
        """
        seal_number = self._find_first_seal_number(agent, terms.agents[agent].configuration)
        interleaved_agents = []
        for name, facts in terms.get_agent_facts(design).items():
            attempts = self.list_sealed_attempts(terms, design, name)
            if not facts.harness and all(attempt.number > seal_number for attempt in attempts):
                interleaved_agents.append((name, facts.configuration))
        return interleaved_agents

    def get_comparison_progress(self, kind: SealedComparisonKind) -> ComparisonProgress | None:
        """Return the progress of the latest seal's comparison of `kind`, or None if no such comparison is sealed."""
        if not self.seals:
            return None
        terms = self.seals[-1].record.terms
        design = terms.get_comparison(kind)
        if design is None:
            return None

        agents = self.list_active_agents(terms, design)
        attempts = [attempt for agent in agents for attempt in self.list_sealed_attempts(terms, design, agent)]
        graded_attempts = [attempt for attempt in attempts if attempt.final]
        if find_common_rules(attempts) is None:
            graded_attempts = [attempt for attempt in graded_attempts if not attempt.has_outdated_grade]
        return ComparisonProgress(
            graded_count=len(graded_attempts),
            error_count=sum(attempt.outcome == "error" for attempt in attempts),
            required_count=len(agents) * len(design.tasks) * design.runs,
        )

    def iter_sealed_designs(
        self, kind: SealedComparisonKind
    ) -> Iterator[tuple[LedgerEntry[Registration], SealedComparison]]:
        """Yield each seal that has a comparison of `kind`, with that comparison, oldest first."""
        for seal in self.seals:
            if design := seal.record.terms.get_comparison(kind):
                yield seal, design

    def find_first_grade_numbers(self, kind: SealedComparisonKind) -> dict[str, int]:
        """Return, by agent, the ledger number of its first final grade on the split of `kind`.

        Attempts under any configuration count. Imported attempts do not.
        """
        agent_by_attempt_id = {
            attempt.id: attempt.start.agent
            for attempt in self.attempts
            if attempt.start.split == SPLIT_BY_COMPARISON_KIND[kind] and attempt.start.purpose != "imported"
        }
        first_numbers: dict[str, int] = {}
        for entry in self.ledger.read_entries(AttemptGraded):
            agent = agent_by_attempt_id.get(entry.record.attempt)
            if agent is not None and entry.record.outcome != "error":
                first_numbers.setdefault(agent, entry.number)
        return first_numbers

    def _find_first_seal_number(self, agent: str, configuration: str) -> int:
        """Return the ledger number of the first seal that contains this configuration of `agent`."""
        return min(
            seal.number
            for seal in self.seals
            if agent in seal.record.terms.agents and seal.record.terms.agents[agent].configuration == configuration
        )
