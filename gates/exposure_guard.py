"""Rejects a run that would expose sealed tasks to an agent's recipient, and so lower a comparison's label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gates.labels import SideFacts
from gates.registration.records import SealedComparisonKind
from gates.trial_history import TrialHistory
from harness.agents.configuration import resolve_effective_agent
from harness.errors import InvalidInputError
from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from suites.tasks.ancestry import TaskAncestry
from suites.tasks.exposure import normalize_recipient
from suites.tasks.tuning import sum_tuning_days

COMPARISON_TITLES: dict[SealedComparisonKind, str] = {"held_out": "held-out", "gate_3": "gate 3"}


@dataclass(frozen=True)
class _PlannedRun:
    """A run that is about to start."""

    agents: Sequence[str]
    task_ids: set[str]
    runs_per_task: int
    senders: Sequence[str]
    """The agents that call a model API, and so send tasks to their recipient."""
    exposed_task_ids: set[str]
    """The run's tasks and their ancestors."""

    def includes_attempts(self, agent: str, task_ids: set[str], runs_per_task: int) -> bool:
        """Return whether the run makes at least `runs_per_task` attempts of `agent` on each of `task_ids`."""
        return agent in self.agents and self.runs_per_task >= runs_per_task and task_ids <= self.task_ids


def require_no_sealed_task_exposure(
    trial: Trial,
    agents: Sequence[str],
    tasks: Sequence[Task],
    allow_exposure: bool = False,
    runs_per_task: int = 1,
    protected_kinds: Sequence[SealedComparisonKind] = ("held_out", "gate_3"),
) -> None:
    """Raise `InvalidInputError` if running `agents` on `tasks` would make a sealed comparison EXPLORATORY.

    Only comparisons of `protected_kinds` are checked, and none if `allow_exposure` is true. The caller must run
    agents that borrow a harness after all others.
    """
    if allow_exposure:
        return
    senders = [name for name in agents if resolve_effective_agent(trial.protocol, name).all_apis]
    if not senders:
        return
    history = TrialHistory(trial.ledger)
    if not history.seals:
        return

    planned_run = _PlannedRun(
        agents=agents,
        task_ids={task.id for task in tasks},
        runs_per_task=runs_per_task,
        senders=senders,
        exposed_task_ids=collect_exposed_task_ids(trial, tasks),
    )
    for kind in protected_kinds:
        _require_no_comparison_exposure(trial, history, kind, planned_run)


def has_remaining_tuning_budget(trial: Trial, agent: str) -> bool:
    """Return whether `agent` runs in its own harness and has a tuning budget that is not yet fully logged."""
    settings = trial.protocol.get_agent(agent)
    if settings.harness or not settings.tuning.budget_days:
        return False
    tuned_days = sum_tuning_days(trial.ledger, agent)
    return not SideFacts(
        name=agent, budget_days=settings.tuning.budget_days, tuned_days=tuned_days
    ).has_used_tuning_budget


def _require_no_comparison_exposure(
    trial: Trial, history: TrialHistory, kind: SealedComparisonKind, planned_run: _PlannedRun
) -> None:
    """Check each own-harness agent of the sealed comparison against each sender that has the same recipient."""
    protocol = trial.protocol
    terms = history.seals[-1].record.terms
    design = terms.get_comparison(kind)
    if design is None:
        return

    protected_agents = [
        name
        for name in history.list_active_agents(terms, design)
        if name in protocol.agents and not protocol.get_agent(name).harness
    ]
    exposed_task_ids = planned_run.exposed_task_ids.intersection(design.tasks)
    for agent in protected_agents:
        attempts = history.list_sealed_attempts(terms, design, agent)
        graded_count_by_task = Counter(attempt.start.task for attempt in attempts if attempt.final)
        unfinished_task_ids = {task_id for task_id in exposed_task_ids if graded_count_by_task[task_id] < design.runs}
        if not unfinished_task_ids:
            continue

        recipient = protocol.get_recipient(agent)
        finishes_in_run = planned_run.includes_attempts(agent, unfinished_task_ids, design.runs)
        for sender in planned_run.senders:
            if normalize_recipient(protocol.get_recipient(sender)) != normalize_recipient(recipient):
                continue
            exposure = (
                f"{sender} would send {len(unfinished_task_ids)} of the {COMPARISON_TITLES[kind]} tasks to {recipient}"
            )
            if has_remaining_tuning_budget(trial, agent):
                raise _build_exposure_before_tuning_error(exposure, agent)
            runs_after_agent = finishes_in_run and protocol.get_agent(sender).harness
            if sender not in protected_agents and not runs_after_agent:
                raise _build_exposure_before_run_error(exposure, agent, kind)


def _build_exposure_before_tuning_error(exposure: str, agent: str) -> InvalidInputError:
    return InvalidInputError(
        f"This run would expose sealed tasks: {exposure}, before {agent} has used its tuning budget. "
        f"Once tuned, {agent} could only get EXPLORATORY on them.",
        f"Finish the tuning first, and record it with `bakeoff tuning log {agent} --days D`. "
        "Or accept that label, with --anyway.",
        code="exposure_before_tuning",
    )


def _build_exposure_before_run_error(exposure: str, agent: str, kind: SealedComparisonKind) -> InvalidInputError:
    prerequisite = agent if kind == "held_out" else "`bakeoff gate 3`"
    return InvalidInputError(
        f"This run would expose sealed tasks: {exposure}, before {agent} has run them in its own harness. "
        f"{agent} could then only get EXPLORATORY.",
        f"Run {prerequisite} first. Or accept that label, with --anyway.",
        code="exposure_before_sealed_run",
    )


def collect_exposed_task_ids(trial: Trial, tasks: Sequence[Task]) -> set[str]:
    """Return the ids of `tasks` and of their ancestors, whose reference patches a task's snapshot contains."""
    ancestor_ids = TaskAncestry(trial.ledger).collect_ancestor_ids(tasks)
    return {task.id for task in tasks} | (ancestor_ids & read_tasks(trial.ledger).keys())
