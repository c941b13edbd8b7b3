"""Runs gate 1, and the smoke test of `agent check`."""

from collections.abc import Sequence
from dataclasses import dataclass

from gates.compatibility.checks import AttemptObservation, determine_model_location, evaluate_compatibility_checks
from gates.compatibility.status import Compatibility, read_compatibility_records
from gates.registration.changes import require_no_unsealed_changes
from gates.screening import list_admitted_agents, require_admitted_agents
from harness.agents.configuration import compute_configuration_hash, resolve_effective_agent
from harness.errors import InvalidInputError
from harness.gateway.transcript import read_transcript
from harness.protocol.gates import Gate1
from harness.runner.driver import AttemptRequest, run_attempts
from harness.storage.attempts import Attempt, AttemptCaptured, AttemptPurpose
from harness.storage.tasks import Task, read_split, read_tasks, read_tasks_in_split
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from suites.revalidation import require_valid_tasks, select_first_runnable_tasks
from suites.tasks.availability import TaskAvailability
from suites.tasks.split import compute_next_split
from suites.tasks.validity import read_valid_tasks

STDERR_TAIL_BYTES = 20_000


@dataclass(frozen=True)
class CompatibilityResult:
    """One agent's attempts, and the result of the checks on them."""

    attempts: list[Attempt]
    record: Compatibility | None
    """None if any attempt ended in an error, which is no evidence about the agent."""


def run_gate_1(
    trial: Trial, jobs: int | None = None, progress: ProgressReporter = NULL_PROGRESS
) -> dict[str, CompatibilityResult]:
    """Run each agent that gate 0 admits on the oldest dev tasks, and return the results by agent.

    Append each result that differs from the agent's latest record. Raise `InvalidInputError` if the trial differs
    from its seal, has no admitted agent, or has too few dev tasks.
    """
    require_no_unsealed_changes(trial)
    agents = list_admitted_agents(trial.protocol)
    if not agents:
        # If gate 0 declined every agent, its reasons are the more useful error.
        require_admitted_agents(trial, trial.protocol.agents)
        raise InvalidInputError(
            "The protocol has no agents.", "Add them under `agents` in protocol.yaml.", code="no_agents"
        )

    results = _run_and_evaluate_agents(trial, agents, _select_tasks(trial, jobs, progress), "gate_1", jobs, progress)

    with trial.ledger.acquire_write_lock():
        latest_records = read_compatibility_records(trial)
        records = [result.record for result in results.values() if result.record]
        if new_records := [record for record in records if record != latest_records.get(record.agent)]:
            trial.ledger.append(*new_records)
    return results


def run_agent_smoke_test(
    trial: Trial, agent: str, progress: ProgressReporter = NULL_PROGRESS, allow_retirement: bool = False
) -> CompatibilityResult:
    """Evaluate gate 1's checks on one attempt at the oldest dev task, or at the oldest that the split would make dev.

    The attempt is recorded, and the result is not. Raise `InvalidInputError` if gate 0 declines `agent` or there is
    no such task. If `allow_retirement` is true, the oldest task of an unsplit suite is accepted instead.
    """
    require_admitted_agents(trial, [agent])
    is_split = bool(read_split(trial.ledger))
    if is_split:
        tasks = read_tasks_in_split(trial.ledger, "dev", include_invalid=True)
    else:
        tasks = read_valid_tasks(trial) or list(read_tasks(trial.ledger).values())
    if not tasks:
        raise InvalidInputError(
            f"There is no dev task to run {agent} on.", "Run `bakeoff suite mine`.", code="too_few_dev_tasks"
        )

    if is_split:
        [task] = select_first_runnable_tasks(trial, tasks, 1, None, progress) or require_valid_tasks(trial, tasks[:1])
    else:
        [task] = require_valid_tasks(trial, [_select_unsplit_task(trial, tasks, allow_retirement)], progress=progress)
        progress.log_message(f"The suite is not split yet. The split will retire {task.id} unless it is a dev task.")
    results = _run_and_evaluate_agents(trial, [agent], [task], "run", jobs=1, progress=progress)
    return results[agent]


def _select_unsplit_task(trial: Trial, tasks: Sequence[Task], allow_retirement: bool) -> Task:
    """Return the first of `tasks` that a split would now make dev, or else the first that it would retire anyway."""
    try:
        split_by_task = compute_next_split(trial.protocol, trial.ledger).tasks
        cause = "The split would have no dev task."
    except InvalidInputError as error:
        split_by_task = {}
        cause = error.cause

    for split_name in ("dev", "retired"):
        for task in tasks:
            if split_by_task.get(task.id) == split_name:
                return task
    if allow_retirement:
        return tasks[0]
    raise InvalidInputError(
        f"The suite is not split yet, and this check could retire {tasks[0].id}. {cause}",
        "Mine older tasks or change `suite.dev`, then run `bakeoff suite split`. Or spend that task, with --anyway.",
        code="check_would_retire_task",
    )


def _select_tasks(trial: Trial, jobs: int | None, progress: ProgressReporter) -> list[Task]:
    """Return the oldest `gate_1.tasks` valid, eligible dev tasks. Without a `gate_1` section, fewer are accepted."""
    if not read_split(trial.ledger):
        raise InvalidInputError(
            "Gate 1 runs dev tasks, and the suite is not split.", "Run `bakeoff suite split`.", code="suite_not_split"
        )

    section = trial.protocol.gate_1
    task_count = (section or Gate1()).tasks
    min_task_count = task_count if section else 1
    dev_tasks = read_tasks_in_split(trial.ledger, "dev", include_invalid=True)
    availability = TaskAvailability.from_tasks(trial.protocol, "dev", dev_tasks)
    dev_tasks = select_first_runnable_tasks(trial, availability.tasks, task_count, jobs, progress)
    if len(dev_tasks) < min_task_count:
        raise availability.build_shortage_error(
            f"Gate 1 needs {task_count} dev tasks, and there are {len(dev_tasks)}.",
            "Lower `gate_1.tasks`.",
            code="too_few_dev_tasks",
        )
    return dev_tasks


def _run_and_evaluate_agents(
    trial: Trial,
    agents: Sequence[str],
    tasks: Sequence[Task],
    purpose: AttemptPurpose,
    jobs: int | None,
    progress: ProgressReporter,
) -> dict[str, CompatibilityResult]:
    requests = [AttemptRequest(task, agent, 1) for task in tasks for agent in agents]
    batch = run_attempts(trial, requests, purpose=purpose, jobs=jobs, progress=progress)

    results = {}
    for agent in agents:
        attempts = [attempt for attempt in batch.attempts if attempt.start.agent == agent]
        is_complete = all(attempt.final for attempt in attempts)
        record = _evaluate_attempts(trial, agent, attempts) if is_complete else None
        results[agent] = CompatibilityResult(attempts, record)
    return results


def _evaluate_attempts(trial: Trial, agent_name: str, attempts: Sequence[Attempt]) -> Compatibility:
    agent = resolve_effective_agent(trial.protocol, agent_name)
    observations = [_read_observation(trial, attempt.capture) for attempt in attempts if attempt.capture]
    checks = evaluate_compatibility_checks(agent, observations)
    return Compatibility(
        agent=agent_name,
        configuration=compute_configuration_hash(trial, agent_name),
        passed=all(check.ok is not False for check in checks),
        checks=checks,
        attempts=tuple(attempt.id for attempt in attempts),
        model_location=determine_model_location(agent, observations),
        simulated=agent.simulated,
    )


def _read_observation(trial: Trial, capture: AttemptCaptured) -> AttemptObservation:
    return AttemptObservation(
        capture=capture,
        transcript=read_transcript(trial.blobs, capture.usage),
        has_diff=bool(trial.blobs.get(capture.diff)),
        stderr_tail=trial.blobs.get(capture.stderr)[-STDERR_TAIL_BYTES:].decode(errors="replace"),
    )
