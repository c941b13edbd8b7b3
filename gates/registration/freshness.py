"""Determines which tasks of the fresh split no agent can have seen."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto

from gates.registration.records import AgentFacts, SealedComparison, SealedTerms
from harness.errors import InvalidInputError
from harness.storage.attempts import read_attempts
from harness.storage.ledger import Ledger
from harness.storage.tasks import Split, read_tasks_in_split
from harness.trial import Trial
from suites.tasks.ancestry import TaskAncestry
from suites.tasks.exposure import compute_exposures


class StalenessKind(Enum):
    """Why a task of the fresh split does not count as fresh."""

    BEFORE_FRESH_WINDOW = auto()
    ALREADY_RUN = auto()
    EXPOSED = auto()
    BEFORE_TRAINING_CUTOFF = auto()


@dataclass(frozen=True)
class StalenessReason:
    """Why a task is stale, and for which agents."""

    kind: StalenessKind
    agents: tuple[str, ...] = ()
    """Empty if the task is stale for every agent."""

    def describe_reason(self) -> str:
        """Return the reason as a phrase for an error message."""
        agent_names = " and ".join(self.agents)
        match self.kind:
            case StalenessKind.BEFORE_FRESH_WINDOW:
                return "dated before the fresh window"
            case StalenessKind.ALREADY_RUN:
                return "already run"
            case StalenessKind.EXPOSED:
                return f"exposed to {agent_names}"
            case StalenessKind.BEFORE_TRAINING_CUTOFF:
                return f"public, and not later than the training cut-off of {agent_names}"


def find_first_exposures(
    ledger: Ledger, agent: str, facts: AgentFacts, interleaved_agents: Collection[tuple[str, str]] = ()
) -> Mapping[str, int]:
    """Return, by task id, the ledger number at which the task was first exposed to `agent` as described by `facts`.

    Requests of the (name, configuration) pairs in `interleaved_agents` do not count as exposure.
    """
    return compute_exposures(
        ledger,
        agent=agent,
        recipient=facts.recipient,
        side=facts.side,
        configuration=facts.configuration,
        interleaved_agents=interleaved_agents,
    )


def has_gate_3_started(ledger: Ledger) -> bool:
    """Return whether gate 3 has started any attempt."""
    return any(attempt.start.purpose == "gate_3" for attempt in read_attempts(ledger).values())


def find_staleness_reasons(
    trial: Trial, terms: SealedTerms, design: SealedComparison
) -> dict[str, StalenessReason | None]:
    """Return why each task of the fresh split is stale for the agents of `design`, or None if it is not.

    The keys are task ids, oldest first. Raise `InvalidInputError` if a task is public and an agent that is not
    simulated has no `training_cutoff`.
    """
    ledger = trial.ledger
    agents = terms.get_agent_facts(design)
    split_record = ledger.find_last_record(Split)
    tasks = read_tasks_in_split(ledger, "fresh")
    effective_dates = TaskAncestry(ledger).compute_effective_dates(tasks)
    exposures_by_agent = {name: find_first_exposures(ledger, name, facts) for name, facts in agents.items()}
    attempts = read_attempts(ledger).values()
    attempted_task_ids = {attempt.start.task for attempt in attempts if attempt.start.purpose != "gate_3"}

    reasons: dict[str, StalenessReason | None] = {}
    for task in tasks:
        task_date = effective_dates[task.id].date()
        exposed_agents = tuple(name for name, exposures in exposures_by_agent.items() if task.id in exposures)
        if split_record is None or task_date < split_record.fresh_from:
            reasons[task.id] = StalenessReason(StalenessKind.BEFORE_FRESH_WINDOW)
        elif task.id in attempted_task_ids:
            reasons[task.id] = StalenessReason(StalenessKind.ALREADY_RUN)
        elif exposed_agents:
            reasons[task.id] = StalenessReason(StalenessKind.EXPOSED, exposed_agents)
        elif trial.protocol.get_repository(task.repository).public:
            reasons[task.id] = _check_training_cutoffs(task.repository, task_date, agents)
        else:
            reasons[task.id] = None
    return reasons


def _check_training_cutoffs(
    repository: str, task_date: date, agents: Mapping[str, AgentFacts]
) -> StalenessReason | None:
    """Return a reason that names the first agent whose training data may include a task of a public repository."""
    for name, facts in agents.items():
        if facts.training_cutoff and task_date <= facts.training_cutoff:
            return StalenessReason(StalenessKind.BEFORE_TRAINING_CUTOFF, (name,))
        if not facts.training_cutoff and not facts.simulated:
            raise InvalidInputError(
                f"{repository} is public, so a model may have been trained on its tasks, "
                f"and {name} has no `training_cutoff`.",
                f"Add `agents.{name}.training_cutoff`; or `simulated: true` if it is a script.",
                code="training_cutoff_missing",
            )
    return None
