"""The state of each stage of a trial, as `status` shows it. This module runs nothing and writes nothing."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gates.compatibility.status import CompatibilityStatus, get_compatibility_status
from gates.exposure_guard import has_remaining_tuning_budget
from gates.registration.changes import list_unsealed_changes
from gates.registration.freshness import has_gate_3_started
from gates.registration.records import Registration
from gates.review.state import read_review_sets
from gates.screening import list_admitted_agents
from gates.trial_history import ComparisonProgress, TrialHistory
from harness.protocol.model import Protocol
from harness.storage.egress import Egress
from harness.storage.tasks import Split, SplitName, Task, read_split, read_tasks, read_tasks_in_split
from harness.trial import Trial
from suites.tasks.availability import TaskAvailability
from suites.tasks.exposure import normalize_recipient
from suites.tasks.oracle_strength import list_unchecked_tasks
from suites.tasks.sealed_ids import read_sealed_task_ids
from suites.tasks.tuning import sum_tuning_days
from suites.tasks.validity import TaskValidityIndex

SPLIT_TITLES: dict[SplitName, str] = {"dev": "dev", "held_out": "held out", "fresh": "fresh"}


@dataclass(frozen=True)
class TrialStage:
    """The state of one stage. The field names are keys of `status --json`."""

    name: str
    detail: str
    next: str | None = None
    """The command or edit that advances the stage. None if the stage is complete or not required."""


def list_trial_stages(trial: Trial) -> list[TrialStage]:
    """Return the trial's stages in order. The list ends early if a side has no agent, or no challenger remains."""
    return [*_iter_suite_stages(trial), *_iter_gate_stages(trial)]


def _iter_suite_stages(trial: Trial) -> Iterator[TrialStage]:
    tasks = read_tasks(trial.ledger)
    if tasks:
        yield TrialStage("tasks", _describe_task_counts(trial, list(tasks.values())))
    else:
        yield TrialStage("tasks", "none yet", "bakeoff suite mine")

    if trial.ledger.find_last_record(Split) is None:
        yield TrialStage("split", "not yet made", "bakeoff suite split")
        return
    split_by_task = read_split(trial.ledger)
    phrases = []
    for split, title in SPLIT_TITLES.items():
        split_tasks = [task for task in tasks.values() if split_by_task.get(task.id) == split]
        availability = TaskAvailability.from_tasks(trial.protocol, split, split_tasks)
        phrase = f"{len(availability.tasks)} {title}"
        if exclusions := availability.describe_exclusions():
            phrase += f" (not counted: {exclusions})"
        phrases.append(phrase)
    if retired_count := sum(split_by_task.get(task_id) == "retired" for task_id in tasks):
        phrases.append(f"{retired_count} retired")
    yield TrialStage("split", ", ".join(phrases))

    # A task without a split is dated after the fresh window, so no seal would contain it yet.
    unsealed_ids = split_by_task.keys() - read_sealed_task_ids(trial.ledger)
    if unchecked_count := sum(task.id in unsealed_ids for task in list_unchecked_tasks(trial)):
        yield TrialStage("check", f"not yet run on {unchecked_count} of the tasks to seal", "bakeoff suite check")


def _describe_task_counts(trial: Trial, tasks: Sequence[Task]) -> str:
    index = TaskValidityIndex(trial, resolve_images=False)
    current_versions = [index.find_current_version(task) for task in tasks]
    detail = str(len(tasks))
    if stale_count := sum(version is None for version in current_versions):
        detail += f"; {stale_count} stale, to be validated under the current settings before use"
    if invalid_count := sum(bool(version and version.invalid_reason) for version in current_versions):
        detail += f"; {invalid_count} left out, as not valid under the current settings"
    return detail


def _iter_gate_stages(trial: Trial) -> Iterator[TrialStage]:
    protocol = trial.protocol
    challengers = set(protocol.list_agents_on_side("challenger"))
    if not challengers or not protocol.list_agents_on_side("incumbent"):
        yield TrialStage("agents", "not yet named", "add an incumbent and a challenger under `agents` in protocol.yaml")
        return

    admitted_agents = list_admitted_agents(protocol)
    yield _get_gate_0_stage(protocol, admitted_agents)
    if challengers.isdisjoint(admitted_agents):
        return

    yield _get_registration_stage(trial)

    status_by_agent = {name: get_compatibility_status(trial, name) for name in admitted_agents}
    remaining_agents = [name for name, status in status_by_agent.items() if status != "failed"]
    yield from _iter_tuning_stages(trial, remaining_agents)
    yield _get_gate_1_stage(protocol, status_by_agent)
    if challengers.isdisjoint(remaining_agents):
        return

    yield _get_gate_2_stage(trial)
    yield from _iter_comparison_stages(trial, remaining_agents)


def _get_gate_0_stage(protocol: Protocol, admitted_agents: Sequence[str]) -> TrialStage:
    declined_agents = [name for name in protocol.agents if name not in admitted_agents]
    if not declined_agents:
        return TrialStage("gate 0", "admits every agent")
    is_incumbent_declined = any(name in declined_agents for name in protocol.list_agents_on_side("incumbent"))
    next_step = "bakeoff gate 0" if is_incumbent_declined else None
    return TrialStage("gate 0", f"declines {', '.join(declined_agents)}", next_step)


def _get_registration_stage(trial: Trial) -> TrialStage:
    protocol = trial.protocol
    seals = trial.ledger.read_entries(Registration)
    if not seals:
        if protocol.gate_3 or protocol.gate_2 or protocol.held_out:
            return TrialStage("seal", "not yet registered", "bakeoff register")
        return TrialStage("seal", "nothing to register", "add a `gate_3` section to protocol.yaml")

    if changes := list_unsealed_changes(trial):
        return TrialStage("seal", f"the trial differs from it: {'; '.join(changes)}", 'bakeoff amend --why "..."')

    amendment_count = len(seals) - 1
    suffix = f" (amendment {amendment_count})" if amendment_count else ""
    return TrialStage("seal", seals[-1].hash + suffix)


def _iter_tuning_stages(trial: Trial, agents: Sequence[str]) -> Iterator[TrialStage]:
    """Yield the export and the tuning, if any of `agents` has a budget. Neither is due once gate 3 has started."""
    protocol = trial.protocol
    settings_by_agent = {name: protocol.get_agent(name) for name in agents}
    budgeted_agents = [
        name for name, agent in settings_by_agent.items() if agent.tuning.budget_days and not agent.harness
    ]
    if not budgeted_agents:
        return
    unfinished_agents = [name for name in budgeted_agents if has_remaining_tuning_budget(trial, name)]
    due_agents = [] if unfinished_agents and has_gate_3_started(trial.ledger) else unfinished_agents

    # A challenger with logged days already has tasks to tune on.
    waiting_recipients = [
        protocol.get_recipient(name)
        for name in due_agents
        if settings_by_agent[name].side == "challenger" and not sum_tuning_days(trial.ledger, name)
    ]
    yield _get_export_stage(trial, waiting_recipients)

    if not unfinished_agents:
        yield TrialStage("budget", "every tuning budget is used")
        return
    command = None
    if due_agents:
        command = f"bakeoff tuning log {shlex.quote(due_agents[0])} --days D"
    yield TrialStage("budget", f"days of tuning are left for {', '.join(unfinished_agents)}", command)


def _get_export_stage(trial: Trial, waiting_recipients: Sequence[str]) -> TrialStage:
    exports = [egress for egress in trial.ledger.read_records(Egress) if egress.route == "export"]
    served_recipients = dict.fromkeys(
        egress.recipient for egress in exports if egress.recipient and not egress.inherited
    )
    served_keys = set(map(normalize_recipient, served_recipients))
    has_dev_tasks = not read_split(trial.ledger) or bool(read_tasks_in_split(trial.ledger, "dev"))
    for recipient in waiting_recipients:
        if has_dev_tasks and normalize_recipient(recipient) not in served_keys:
            output_directory = trial.directory / f"for-{recipient}"
            command = shlex.join(["bakeoff", "suite", "export", "--to", recipient, "--out", str(output_directory)])
            return TrialStage("export", f"{recipient} has no dev tasks yet", command)
    return TrialStage("export", f"to {', '.join(served_recipients)}" if served_recipients else "none")


def _get_gate_1_stage(protocol: Protocol, status_by_agent: Mapping[str, CompatibilityStatus]) -> TrialStage:
    statuses = set(status_by_agent.values())
    if protocol.gate_1 is None and statuses == {"not_run"}:
        return _build_omitted_stage("gate 1")

    detail = ", ".join(f"{name} {status.replace('_', ' ')}" for name, status in status_by_agent.items())
    is_incomplete = protocol.gate_1 is not None and "not_run" in statuses
    incumbent_failed = any(status_by_agent.get(name) == "failed" for name in protocol.list_agents_on_side("incumbent"))
    return TrialStage("gate 1", detail, "bakeoff gate 1" if is_incomplete or incumbent_failed else None)


def _get_gate_2_stage(trial: Trial) -> TrialStage:
    if trial.protocol.gate_2 is None:
        return _build_omitted_stage("gate 2")

    review_sets = read_review_sets(trial.ledger)
    registration = trial.ledger.find_last_record(Registration)
    if not review_sets or registration is None:
        return TrialStage("gate 2", "no diffs to review yet", "bakeoff gate 2")

    latest_set = review_sets[-1]
    sealed_agents = registration.terms.agents
    for name, configuration in latest_set.review_set.configurations.items():
        if name not in sealed_agents or sealed_agents[name].configuration != configuration:
            return TrialStage("gate 2", "an agent changed after its diffs were made", "bakeoff gate 2")

    detail = f"{latest_set.completed_review_count} of {latest_set.required_review_count} reviews are in"
    return TrialStage("gate 2", detail, None if latest_set.closing_record else "bakeoff review serve")


def _iter_comparison_stages(trial: Trial, agents: Sequence[str]) -> Iterator[TrialStage]:
    history = TrialHistory(trial.ledger)
    if trial.protocol.held_out:
        agent_options = " ".join(f"--agent {shlex.quote(name)}" for name in agents)
        command = f"bakeoff run --split held_out {agent_options}"
        yield _build_comparison_stage("held-out", history.get_comparison_progress("held_out"), command)

    if trial.protocol.gate_3:
        yield _build_comparison_stage("gate 3", history.get_comparison_progress("gate_3"), "bakeoff gate 3")
    else:
        yield _build_omitted_stage("gate 3")


def _build_comparison_stage(name: str, progress: ComparisonProgress | None, command: str) -> TrialStage:
    if progress is None:
        return TrialStage(name, "not yet run", command)

    detail = f"{progress.graded_count} of {progress.required_count} attempts graded"
    if progress.error_count:
        detail += f", {progress.error_count} ended in an error"
    is_complete = progress.graded_count == progress.required_count
    return TrialStage(name, detail, None if is_complete else command)


def _build_omitted_stage(name: str) -> TrialStage:
    return TrialStage(name, "not in the protocol")
