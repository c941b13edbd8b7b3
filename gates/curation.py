"""`suite curate`, under gate 0's policy and the rules of exposure."""

from collections.abc import Sequence
from dataclasses import dataclass

from gates.exposure_guard import collect_exposed_task_ids
from gates.screening import list_curator_decline_reasons
from harness.agents.configuration import compute_configuration_hash
from harness.errors import InvalidInputError
from harness.protocol.agent import CURATOR_NAME, AgentSettings
from harness.protocol.model import Protocol
from harness.runner.driver import acquire_driver_lock
from harness.storage.attempts import AttemptUsage
from harness.storage.curation import CuratorRun
from harness.storage.tasks import Task, get_task, read_split, read_tasks
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from suites.curation.curator import BatchCurator, CurationFailure
from suites.curation.providers import find_vendor_hosts, list_curator_recipients
from suites.curation.selection import SkipReason, find_skip_reasons
from suites.tasks.exposure import normalize_recipient
from suites.untested_fixes import UntestedFixMiner, WrittenTestsResult


@dataclass(frozen=True)
class CurationResult:
    """The result of `run_curator`. A task that was neither skipped nor failed was curated."""

    tasks: list[Task]
    """The latest version of each selected task."""
    skip_reasons: dict[str, SkipReason]
    failures: dict[str, CurationFailure]
    usages: list[AttemptUsage]
    """The usage of each run that this call made."""
    simulated: bool
    written_tests: WrittenTestsResult


def run_curator(
    trial: Trial,
    task_ids: Sequence[str] = (),
    *,
    jobs: int | None = None,
    allow_exposure: bool = False,
    write_tests: bool = False,
    commits: Sequence[str] = (),
    progress: ProgressReporter = NULL_PROGRESS,
) -> CurationResult:
    """Curate the tasks with `task_ids`, or by default all that have no attempt. Finished runs are not repeated.

    If `write_tests` is true, first make tasks of the untested fixes among `commits`, or else in the fresh window.
    With `commits` or `task_ids`, only the new tasks and `task_ids` are curated.

    Raise `InvalidInputError`, before anything is sent, if the policy declines the curator, or if it would expose a task
    outside the dev split to an agent and `allow_exposure` is false.
    """
    curator = require_admitted_curator(trial)
    configuration = compute_configuration_hash(trial, CURATOR_NAME)
    with acquire_driver_lock(trial, progress):
        named_tasks = [get_task(trial.ledger, task_id) for task_id in dict.fromkeys(task_ids)]
        earlier_run_count = len(trial.ledger.read_records(CuratorRun))
        written_tests = WrittenTestsResult()
        if write_tests:
            miner = UntestedFixMiner(trial, progress)
            if fixes := miner.list_fixes(commits):
                if not allow_exposure:
                    _require_no_exposure(trial, curator, [fix.placeholder_task for fix in fixes])
                written_tests = miner.mine_fixes(fixes, jobs)

        tasks = [*named_tasks, *written_tests.tasks] if task_ids or commits else list(read_tasks(trial.ledger).values())
        skip_reasons = find_skip_reasons(trial, tasks, configuration, include_attempted=bool(task_ids))
        pending_tasks = [task for task in tasks if task.id not in skip_reasons]

        failures = {}
        if pending_tasks:
            if not allow_exposure:
                _require_no_exposure(trial, curator, pending_tasks)
            failures = BatchCurator(trial, pending_tasks, progress).curate_tasks(jobs)
        usages = [run.usage for run in trial.ledger.read_records(CuratorRun)[earlier_run_count:]]

    task_by_id = read_tasks(trial.ledger)
    latest_tasks = [task_by_id.get(task.id, task) for task in tasks]
    return CurationResult(latest_tasks, skip_reasons, failures, usages, curator.simulated, written_tests)


def require_admitted_curator(trial: Trial) -> AgentSettings:
    """Return the protocol's curator. Raise `InvalidInputError` if there is none, or the policy declines it."""
    curator = trial.protocol.curator
    if curator is None:
        raise InvalidInputError(
            "The protocol has no `curator`.",
            "Add that section to protocol.yaml, with an agent's `preset` or `command`, `model` and `api`.",
            code="curator_not_set",
        )
    if reasons := list_curator_decline_reasons(curator, trial.protocol.policy):
        raise InvalidInputError(
            f"Gate 0 declines the curator. {' '.join(reasons)}",
            "Use another curator; or, if the facts have changed, correct its `terms` or the `policy`.",
            code="curator_declined",
        )
    return curator


def list_agents_reached_by_curator(protocol: Protocol, curator: AgentSettings) -> list[str]:
    """Return the agents whose recipient receives what `curator` sends."""
    if not curator.hosts:
        return []
    recipients = set(map(normalize_recipient, list_curator_recipients(protocol, curator, curator.hosts)))
    return [name for name in protocol.agents if normalize_recipient(protocol.get_recipient(name)) in recipients]


def _require_no_exposure(trial: Trial, curator: AgentSettings, tasks: Sequence[Task]) -> None:
    """Raise `InvalidInputError` if an agent's recipient would get a task that a sealed comparison may still use."""
    protocol = trial.protocol
    agents = list_agents_reached_by_curator(protocol, curator)
    if not agents:
        return
    split_by_task = read_split(trial.ledger)
    exposed_ids = collect_exposed_task_ids(trial, tasks)
    exposed_count = sum(split_by_task.get(task_id) not in ("dev", "retired") for task_id in exposed_ids)
    if not exposed_count:
        return

    vendor_hosts = find_vendor_hosts(protocol, curator.hosts)
    agent = next(iter(vendor_hosts or agents))
    shared_party = f"the recipient {protocol.get_recipient(agent)}"
    next_step = "Use a curator with another provider and `recipient`, or name only dev tasks."
    if vendor_hosts:
        shared_party = f"the host {vendor_hosts[agent]}"
        next_step += f" If the operator of that host cannot tune {agent}, list it in `policy.neutral_hosts`."
    raise InvalidInputError(
        f"The curator shares {shared_party} with {agent}, so it would expose {exposed_count} of the held-out, fresh "
        f"or unplaced tasks, with their reference patches. They would never be fresh for {agent} again, in any trial, "
        "and a comparison on them would be EXPLORATORY.",
        f"{next_step} Or accept that, with --anyway.",
        code="curator_exposes_tasks",
    )
