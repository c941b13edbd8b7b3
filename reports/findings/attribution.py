"""Attribution of a difference to the model and the harness, by way of crossed agents.

A crossed agent runs one side's model in the other side's harness.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gates.labels import format_label
from gates.registration.records import AgentFacts, RunParticipants
from gates.resolution.formatting import describe_comparison_tuning
from gates.resolution.results import Comparison
from gates.trial_history import TrialHistory
from harness.statistics.intervals import Interval, RunTally, compute_paired_interval, compute_rate_interval
from harness.storage.attempts import Attempt
from reports.formatting import format_difference_with_interval, format_task_count
from reports.model import Attribution, Claim, Route

type TaskKey = tuple[str, str]
"""A task id and a conditions hash."""


@dataclass(frozen=True)
class HarnessModelResults:
    """The results of one combination of harness and model in one comparison."""

    agent: str
    harness: str
    """The name of the agent whose harness was used."""
    model: str | None
    tallies: Mapping[TaskKey, RunTally]
    simulated: bool

    def select_tallies(self, task_keys: Sequence[TaskKey]) -> list[RunTally]:
        """Return the tally of each of `task_keys`, in order."""
        return [self.tallies[key] for key in task_keys]


class _ResultsIndex:
    """Looks up an agent's results in a comparison."""

    def __init__(self, history: TrialHistory) -> None:
        self._attempts_by_id = {attempt.id: attempt for attempt in history.attempts}
        self._facts_by_configuration: dict[tuple[str, str], AgentFacts] = {}

        sealed_agents = [seal.record.terms.agents for seal in history.seals]
        unsealed_agents = [record.agents for record in history.ledger.read_records(RunParticipants)]
        for facts_by_agent in (*sealed_agents, *unsealed_agents):
            for name, facts in facts_by_agent.items():
                self._facts_by_configuration[name, facts.configuration] = facts

    def get_results(self, comparison: Comparison, agent_name: str) -> HarnessModelResults:
        """Return the results of `agent_name`, which must have an attempt in `comparison`."""
        counted_attempts = [self._attempts_by_id[attempt_id] for attempt_id in comparison.attempts]
        attempts = [
            attempt.select_grade(comparison.grading_rules)
            for attempt in counted_attempts
            if attempt.start.agent == agent_name
        ]
        facts = self._facts_by_configuration.get((agent_name, attempts[0].start.configuration))
        return HarnessModelResults(
            agent=agent_name,
            harness=facts.harness if facts and facts.harness else agent_name,
            model=facts.model if facts else None,
            tallies=_count_runs_by_task(attempts),
            simulated=any(attempt.start.simulated for attempt in attempts),
        )


def _count_runs_by_task(attempts: Sequence[Attempt]) -> dict[TaskKey, RunTally]:
    outcomes_by_task = defaultdict(list)
    for attempt in attempts:
        if attempt.final:
            outcomes_by_task[attempt.start.task, attempt.start.conditions].append(attempt.outcome)
    return {key: (outcomes.count("resolved"), len(outcomes)) for key, outcomes in outcomes_by_task.items()}


def build_attributions(history: TrialHistory, claims: Sequence[Claim]) -> Iterator[Attribution]:
    """Yield an attribution for each finished comparison of two native harnesses that has a crossed agent."""
    index = _ResultsIndex(history)
    comparisons = [claim.comparison for claim in claims if claim.comparison.difference]
    for comparison in comparisons:
        if comparison.kind == "imported" or comparison.facts.challenger.harness or comparison.facts.incumbent.harness:
            continue
        candidates = [
            other
            for other in comparisons
            if other.kind == comparison.kind
            and other.grading_rules == comparison.grading_rules
            and other.facts.challenger.harness
        ]
        if not candidates:
            continue

        incumbent = index.get_results(comparison, comparison.incumbent)
        challenger = index.get_results(comparison, comparison.challenger)
        crossed_agents = _find_crossed_agents(index, candidates, incumbent, challenger)
        task_keys = _find_common_tasks(incumbent, [*crossed_agents, challenger])
        if crossed_agents and task_keys:
            yield _build_attribution(comparison, incumbent, challenger, crossed_agents, task_keys)


def _find_crossed_agents(
    index: _ResultsIndex,
    candidates: Sequence[Comparison],
    incumbent: HarnessModelResults,
    challenger: HarnessModelResults,
) -> list[HarnessModelResults]:
    """Return the challengers of `candidates` that combine one side's harness with the other side's model."""
    if not incumbent.model or not challenger.model or incumbent.model == challenger.model:
        return []

    # An agent that is in several comparisons gets the results of its first one, and the position of its last one.
    results_by_agent = {
        comparison.challenger: index.get_results(comparison, comparison.challenger)
        for comparison in reversed(candidates)
    }
    crossings = {(incumbent.agent, challenger.model), (challenger.agent, incumbent.model)}
    return [results for results in reversed(results_by_agent.values()) if (results.harness, results.model) in crossings]


def _find_common_tasks(first: HarnessModelResults, others: Sequence[HarnessModelResults]) -> list[TaskKey]:
    return [key for key in first.tallies if all(key in results.tallies for results in others)]


def _build_attribution(
    comparison: Comparison,
    incumbent: HarnessModelResults,
    challenger: HarnessModelResults,
    crossed_agents: Sequence[HarnessModelResults],
    task_keys: Sequence[TaskKey],
) -> Attribution:
    def compute_difference(before: HarnessModelResults, after: HarnessModelResults) -> Interval:
        return compute_paired_interval(
            after.select_tallies(task_keys), before.select_tallies(task_keys), comparison.level
        )

    def build_route(crossed: HarnessModelResults) -> Route:
        first_step = compute_difference(incumbent, crossed)
        second_step = compute_difference(crossed, challenger)
        changes_model_first = crossed.harness == incumbent.agent
        return Route(
            crossed=crossed.agent,
            harness_of=crossed.harness,
            model_of=challenger.agent if changes_model_first else incumbent.agent,
            model=first_step if changes_model_first else second_step,
            harness=second_step if changes_model_first else first_step,
        )

    agents = (incumbent, *crossed_agents, challenger)
    routes = tuple(map(build_route, crossed_agents))
    difference = compute_difference(incumbent, challenger)
    simulated = any(results.simulated for results in agents)
    summary = (
        f"{format_label('FIT', simulated)}: on {format_task_count(len(task_keys), comparison.kind)}, "
        f"{challenger.agent} minus {incumbent.agent} is {format_difference_with_interval(difference)}."
    )
    tuning = f"Tuning on this suite: {describe_comparison_tuning(comparison.facts)}."
    return Attribution(
        label="FIT",
        simulated=simulated,
        text=" ".join([summary, *map(_describe_route, routes), tuning]),
        kind=comparison.kind,
        incumbent=incumbent.agent,
        challenger=challenger.agent,
        tasks=len(task_keys),
        rates={results.agent: compute_rate_interval(results.select_tallies(task_keys)).estimate for results in agents},
        level=comparison.level,
        gap=difference,
        routes=routes,
    )


def _describe_route(route: Route) -> str:
    return (
        f"Judged by the model of {route.model_of} in the harness of {route.harness_of}, "
        f"{format_difference_with_interval(route.model)} go with the model and "
        f"{format_difference_with_interval(route.harness)} with the harness."
    )
