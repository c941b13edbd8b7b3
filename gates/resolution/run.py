"""The `run` command. It runs dev tasks at any time, held-out tasks after registration, and never fresh tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

from gates.exposure_guard import has_remaining_tuning_budget, require_no_sealed_task_exposure
from gates.registration.changes import require_registration
from gates.registration.records import RunParticipants, SealedComparison
from gates.registration.sealed_tasks import require_sealed_baselines
from gates.registration.terms import collect_agent_facts
from gates.resolution.comparisons import compute_trial_comparisons
from gates.resolution.regrading import regrade_mixed_comparisons
from gates.resolution.results import Comparison
from gates.scheduling import interleave_attempts
from gates.screening import require_admitted_agents
from harness.errors import InvalidInputError
from harness.runner.driver import run_attempts
from harness.storage.attempts import Attempt, AttemptPurpose
from harness.storage.tasks import SplitName, Task, get_task, read_split, read_tasks, read_tasks_in_split
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from suites.egress.inheritance import inherit_exposure, synchronize_exposure
from suites.revalidation import require_any_valid_task, require_valid_tasks, select_runnable_tasks
from suites.tasks.availability import TaskAvailability

RUNNABLE_SPLIT_BY_NORMALIZED_NAME: dict[str, SplitName] = {"dev": "dev", "heldout": "held_out"}


@dataclass(frozen=True)
class RunAgentsRequest:
    """The options of the `run` command."""

    agents: Sequence[str]
    split: str | None = None
    """The split's name as the user spelled it. It defaults to dev, unless `task_ids` is given."""
    task_ids: Sequence[str] = ()
    """The tasks to run. If it is empty, all tasks of the split are run."""
    runs_per_task: int | None = None
    """Defaults to the sealed run count on held-out tasks, and otherwise to 1."""
    jobs: int | None = None
    allow_exposure: bool = False
    """Whether to run even if that lowers the label of a sealed comparison."""


@dataclass(frozen=True)
class RunAgentsResult:
    """The result of the `run` command."""

    attempts: list[Attempt]
    """The requested attempts, including those that an earlier command ran."""
    executed_count: int
    """The number of attempts that this call ran."""
    comparisons: list[Comparison]
    """The comparisons that count any of `attempts`."""


def run_agents(trial: Trial, request: RunAgentsRequest, progress: ProgressReporter = NULL_PROGRESS) -> RunAgentsResult:
    """Run the missing attempts of `request`, and record the facts of its agents.

    Raise `InvalidInputError`, before running an agent, if gate 0 declines an agent or a task may not be run now.
    """
    agents = list(dict.fromkeys(request.agents))
    require_admitted_agents(trial, agents)
    tasks = _select_tasks(trial, request)

    split_by_task = read_split(trial.ledger)
    has_held_out_tasks = any(split_by_task.get(task.id) == "held_out" for task in tasks)
    design = require_registration(trial).terms.held_out if has_held_out_tasks else None
    tasks = _revalidate_tasks(trial, request, tasks, has_held_out_tasks, progress)
    runs_per_task = request.runs_per_task or (design.runs if design else 1)
    require_no_sealed_task_exposure(trial, agents, tasks, request.allow_exposure, runs_per_task)
    synchronize_exposure(trial)
    _warn_about_consequences(trial, agents, has_held_out_tasks, progress)
    if has_held_out_tasks:
        require_sealed_baselines(trial, tasks, request.jobs, progress)
    runnable_tasks = select_runnable_tasks(trial, tasks, request.jobs, progress)
    if request.task_ids or not runnable_tasks:
        require_valid_tasks(trial, tasks, request.jobs, progress)
    tasks = runnable_tasks

    purpose: AttemptPurpose = "held_out" if _matches_design(design, agents, tasks, runs_per_task) else "run"
    attempts: list[Attempt] = []
    executed_count = 0
    for agent_group in _group_agents(trial, agents, has_held_out_tasks):
        if not request.allow_exposure and not all(attempt.final for attempt in attempts):
            progress.log_message(f"{' and '.join(agent_group)} will run once the errors of the others are retried.")
            break
        requests = interleave_attempts(tasks, agent_group, runs_per_task)
        batch = run_attempts(trial, requests, purpose=purpose, jobs=request.jobs, progress=progress)
        attempts += batch.attempts
        executed_count += batch.executed_count

    _record_participants(trial, agents)
    attempts = regrade_mixed_comparisons(trial, attempts, request.jobs, progress)
    inherit_exposure(trial)  # Another trial may have sent these tasks during the run.
    return RunAgentsResult(attempts, executed_count, _find_comparisons(trial, attempts))


def _revalidate_tasks(
    trial: Trial, request: RunAgentsRequest, tasks: list[Task], has_held_out_tasks: bool, progress: ProgressReporter
) -> list[Task]:
    """Return the valid ones of `tasks`. A task that the request names must be valid."""
    revalidate_tasks = require_valid_tasks if request.task_ids else require_any_valid_task
    valid_tasks = revalidate_tasks(trial, tasks, request.jobs, progress)
    if has_held_out_tasks and valid_tasks != tasks:
        require_registration(trial)
    return valid_tasks


def _warn_about_consequences(
    trial: Trial, agents: Sequence[str], has_held_out_tasks: bool, progress: ProgressReporter
) -> None:
    if not read_split(trial.ledger):
        progress.log_message(
            "The suite is not split yet, so these tasks will be retired unless they fall in the dev range."
        )
    for name in agents:
        if has_held_out_tasks and has_remaining_tuning_budget(trial, name):
            progress.log_message(f"{name} has not had its tuning budget, so this cannot give it a CAPABILITY result.")


def _matches_design(
    design: SealedComparison | None, agents: Sequence[str], tasks: Sequence[Task], runs_per_task: int
) -> bool:
    """Return whether the run has exactly the tasks and run count of `design`, and only its agents."""
    if design is None or not set(agents) <= {design.incumbent, *design.challengers}:
        return False
    return runs_per_task == design.runs and {task.id for task in tasks} == set(design.tasks)


def _group_agents(trial: Trial, agents: Sequence[str], has_held_out_tasks: bool) -> list[list[str]]:
    """Split `agents` into non-empty groups that run one after the other.

    On held-out tasks, agents in a borrowed harness run last. Their model's vendor then receives no task before the
    vendor's own agent has run it.
    """
    deferred_agents = [name for name in agents if has_held_out_tasks and trial.protocol.get_agent(name).harness]
    immediate_agents = [name for name in agents if name not in deferred_agents]
    return [group for group in (immediate_agents, deferred_agents) if group]


def _record_participants(trial: Trial, agents: Sequence[str]) -> None:
    """Append the facts of `agents`, unless they equal those of the previous run."""
    participants = RunParticipants(agents={name: collect_agent_facts(trial, name) for name in agents})
    if participants != trial.ledger.find_last_record(RunParticipants):
        trial.ledger.append(participants)


def _find_comparisons(trial: Trial, attempts: Sequence[Attempt]) -> list[Comparison]:
    attempt_ids = {attempt.id for attempt in attempts}
    comparisons = compute_trial_comparisons(trial.ledger)
    return [comparison for comparison in comparisons if not attempt_ids.isdisjoint(comparison.attempts)]


def _select_tasks(trial: Trial, request: RunAgentsRequest) -> list[Task]:
    """Return the requested tasks, oldest first."""
    requested_split = None if request.split is None else _parse_split_name(request.split)
    split_by_task = read_split(trial.ledger)
    if not split_by_task and (requested_split or not request.task_ids):
        raise InvalidInputError(
            "The suite is not split yet.",
            "Run `bakeoff suite split`; or try one task with --task ID, which retires it unless it proves to be dev.",
            code="suite_not_split",
        )

    if not request.task_ids:
        return _read_nonempty_split(trial, requested_split or "dev")

    task_by_id = read_tasks(trial.ledger)
    for task_id in request.task_ids:
        task = task_by_id.get(task_id) or get_task(trial.ledger, task_id)  # `get_task` raises for an unknown id.
        if split_by_task:
            _require_runnable_task(task.id, split_by_task.get(task.id), requested_split)
    return [task for task in task_by_id.values() if task.id in request.task_ids]


def _read_nonempty_split(trial: Trial, split: SplitName) -> list[Task]:
    """Return every dev task, or the held-out tasks that a sealed comparison can use."""
    tasks = read_tasks_in_split(trial.ledger, split, include_invalid=True)
    availability = TaskAvailability.from_tasks(trial.protocol, split, tasks)
    if split == "held_out":
        tasks = list(availability.tasks)
    if not tasks:
        raise availability.build_shortage_error(
            f"The {split} split has no tasks.", "Run `bakeoff suite list` to see each task's split.", code="empty_split"
        )
    return tasks


def _require_runnable_task(task_id: str, split: SplitName | None, requested_split: SplitName | None) -> None:
    if split is None:
        raise InvalidInputError(
            f"{task_id} was added after the split, and is not assigned to one yet.",
            "Run `bakeoff suite split`.",
            code="task_not_split",
        )
    if split == "fresh":
        raise InvalidInputError(
            f"Only gate 3 runs fresh tasks, and {task_id} is one.",
            "Choose a dev or held-out task.",
            code="fresh_tasks_reserved",
        )
    if requested_split and split != requested_split:
        raise InvalidInputError(
            f"{task_id} is {split}, not {requested_split}.",
            "Omit --split, or choose another task.",
            code="task_split_mismatch",
        )


def _parse_split_name(text: str) -> SplitName:
    """Return the runnable split that `text` names, ignoring case and every character that is not a letter."""
    normalized_name = "".join(filter(str.isalpha, text.lower()))
    if normalized_name == "fresh":
        raise InvalidInputError(
            "Only gate 3 runs fresh tasks.",
            "Run `bakeoff gate 3`, or choose --split dev or --split held_out.",
            code="fresh_tasks_reserved",
        )
    if normalized_name not in RUNNABLE_SPLIT_BY_NORMALIZED_NAME:
        raise InvalidInputError(
            f"There is no split named {text!r} to run.", "Use dev or held_out.", code="invalid_split"
        )
    return RUNNABLE_SPLIT_BY_NORMALIZED_NAME[normalized_name]
