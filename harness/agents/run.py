"""Execution of one agent on one task. It may happen on another machine, so it never opens the ledger."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.agents.kit import uses_gateway
from harness.agents.launch import AgentLaunchConfig
from harness.agents.shell import AgentShell, build_agent_command
from harness.agents.supervision import needs_interactive_input
from harness.gateway.call_results import detect_all_calls_rejected, detect_client_timeout
from harness.gateway.config import GatewayConfig
from harness.gateway.faults import TRIAL_BUDGET_FAULT, InfrastructureFault
from harness.gateway.shell_conventions import START_FAILURE_EXIT_CODES
from harness.git.changes import FileChanges
from harness.git.trees import GitTree, list_parent_directories
from harness.oracles.base import TaskContents
from harness.sandbox.base import EXCHANGE_PATH, CommandResult
from harness.storage.attempts import AttemptUsage
from harness.storage.egress import Egress
from harness.storage.reasons import Termination
from harness.storage.tasks import Task
from harness.utils.filesystem import remove_path
from harness.utils.path_patterns import compile_path_patterns
from harness.workspace.factory import WorkspaceFactory
from harness.workspace.workspace import Workspace

if TYPE_CHECKING:
    from harness.gateway.server import Gateway

STATEMENT_FILENAME = "statement.md"
MAX_PREPARE_LOG_BYTES = 1000


@dataclass(frozen=True)
class AgentRunResult:
    """The ungraded result of one run of an agent."""

    command_result: CommandResult
    """The output of the agent, or of `prepare` if that failed. `stopped_by` is the attempt's termination."""
    changes: FileChanges
    omitted_paths: list[str]
    """The paths that are not in `changes` because the diff exceeded its limits."""
    usage: AttemptUsage
    transcript: bytes | None
    """The gateway's `Transcript` as JSON, or None if the agent uses no gateway."""
    fault: InfrastructureFault | None
    """The explanation of an infrastructure termination."""


def run_agent(
    workspace_factory: WorkspaceFactory,
    launch: AgentLaunchConfig,
    contents: TaskContents,
    prepare_workspace: Callable[[Workspace], None],
    record_egress: Callable[[Egress], object],
    charge: Callable[[float], bool],
    collect_output: Callable[[Workspace], None] = lambda workspace: None,
) -> AgentRunResult:
    """Run the agent's `prepare` line and then its command in a new fork of the task, and capture its changes.

    `prepare_workspace` is called between the two, and `collect_output` after the command.
    `record_egress` must return only once the record is on disk.
    `charge` has the contract of `SpendTracker.charge`. Raise `InfrastructureError` if the trial's cap is spent.
    """
    agent = launch.agent
    if agent.all_apis and launch.spending.trial is not None and not charge(0):
        raise TRIAL_BUDGET_FAULT.to_error()

    with ExitStack() as exit_stack:
        shell = AgentShell(launch, exit_stack)
        workspace = exit_stack.enter_context(
            workspace_factory.open_workspace(
                contents.task, mounts=shell.mounts, changes=launch.workspace_files, has_real_tree=True
            )
        )

        with _open_gateway(_AttemptGatewayDriver(launch, contents.task, record_egress, charge)) as gateway:
            fault = None
            prepare_changes = FileChanges()
            if agent.prepare:
                result = shell.run_command(workspace, gateway, agent.prepare, agent.prepare_timeout, env={})
                fault = _detect_prepare_failure(result)
                prepare_changes = workspace.read_changes()
                # `prepare` could have left a symlink at the path of the statement.
                _clear_directory(workspace.exchange_directory)

            if not fault:
                statement_env = write_statement(workspace, contents)
                prepare_workspace(workspace)
                command = build_agent_command(launch)
                result = shell.run_command(workspace, gateway, command, agent.timeout, statement_env)
                collect_output(workspace)

            if gateway and result.stopped_by == Termination.TIMEOUT:
                fault = gateway.meter.detect_provider_stall(agent.timeout) or fault

        capture = workspace.capture_changes()

    changes = _filter_agent_changes(launch, capture.changes, prepare_changes, workspace.base_tree)
    return _build_run_result(launch, result, changes, capture.omitted_paths, gateway, fault)


def write_statement(workspace: Workspace, contents: TaskContents) -> dict[str, str]:
    """Write the task's statement into the fork, and return the environment variable that holds its path."""
    (workspace.exchange_directory / STATEMENT_FILENAME).write_text(contents.statement, "utf-8")
    return {"BAKEOFF_STATEMENT": f"{EXCHANGE_PATH}/{STATEMENT_FILENAME}"}


@dataclass(frozen=True)
class _AttemptGatewayDriver:
    """The `GatewayDriver` of one attempt."""

    launch: AgentLaunchConfig
    task: Task
    append_egress: Callable[[Egress], object]
    charge_trial: Callable[[float], bool]

    def record_egress(self, hosts: tuple[str, ...]) -> None:
        egress = Egress(
            tasks=(self.task.id,),
            recipient=self.launch.agent.recipient or self.launch.agent_name,
            route="model_api",
            parts=("statement", "snapshot"),
            agent=self.launch.agent_name,
            configuration=self.launch.configuration_hash,
            hosts=hosts,
        )
        self.append_egress(egress)

    def charge(self, cost: float) -> bool:
        return self.charge_trial(cost)


@contextmanager
def _open_gateway(driver: _AttemptGatewayDriver) -> Iterator[Gateway | None]:
    """Yield the attempt's gateway, or None if the agent uses none."""
    launch = driver.launch
    if not uses_gateway(launch.agent):
        yield None
        return

    from harness.gateway.server import Gateway  # Imported lazily, because it loads aiohttp.

    task = driver.task
    task_context = {"task": task.id, "repository": task.repository, "base_commit": task.base_commit}
    config = GatewayConfig(launch.agent, launch.spending, launch.trial_directory, task_context, launch.key_variables)
    with Gateway(config, driver) as gateway:
        yield gateway


def _clear_directory(directory: Path) -> None:
    directory.chmod(directory.stat().st_mode | 0o700)
    for entry in directory.iterdir():
        remove_path(entry)


def _filter_agent_changes(
    launch: AgentLaunchConfig, changes: FileChanges, prepare_changes: FileChanges, base_tree: GitTree
) -> FileChanges:
    """Return `changes` without the agent's configured files, its preset's byproducts and the output of `prepare`.

    Everything under a file or directory that `prepare` created, such as an index, counts as its output.
    """
    preset = launch.preset
    byproducts = compile_path_patterns(preset.byproducts) if preset and preset.byproducts else None
    created_paths = {_find_topmost_new_path(path, base_tree) for path in prepare_changes if path not in launch.files}

    agent_changes = FileChanges()
    for path, file in changes.items():
        is_byproduct = byproducts is not None and byproducts.match_file(path)
        is_unchanged_since_prepare = path in prepare_changes and prepare_changes[path] == file
        is_under_created_path = not created_paths.isdisjoint([*list_parent_directories(path), path])
        if not (path in launch.files or is_byproduct or is_unchanged_since_prepare or is_under_created_path):
            agent_changes[path] = file
    return agent_changes


def _find_topmost_new_path(path: str, base_tree: GitTree) -> str | None:
    """Return the shortest prefix of `path` that is not in `base_tree`, or None if `path` itself is in it."""
    for prefix in [*list_parent_directories(path), path]:
        if not base_tree.find_entry(prefix):
            return prefix
    return None


def _build_run_result(
    launch: AgentLaunchConfig,
    result: CommandResult,
    changes: FileChanges,
    omitted_paths: list[str],
    gateway: Gateway | None,
    fault: InfrastructureFault | None,
) -> AgentRunResult:
    """Determine the attempt's termination and usage. The gateway's log decides, because exit codes hide failures."""
    termination = result.stopped_by
    usage = AttemptUsage()
    transcript_json = None
    if gateway:
        meter = gateway.meter
        fault = meter.fault or fault
        fault = fault or detect_all_calls_rejected(meter.call_results)
        termination = termination or meter.stop_reason
        if not termination:  # Otherwise bakeoff, and not the agent, closed the connections.
            fault = fault or detect_client_timeout(meter.call_results)
        transcript = meter.build_transcript()
        usage = transcript.compute_usage(launch.agent.pinned_models, meter.compute_throttled_seconds())
        transcript_json = transcript.model_dump_json().encode()

    fault = fault or _detect_start_failure(launch, result, usage)
    may_be_waiting = termination in (None, Termination.TIMEOUT, Termination.OUTPUT)
    if fault:
        termination = fault.reason
    elif may_be_waiting and needs_interactive_input(result, has_changes=bool(changes)):
        termination = Termination.WAITING_FOR_INPUT

    command_result = replace(result, stopped_by=termination)
    return AgentRunResult(command_result, changes, omitted_paths, usage, transcript_json, fault)


def _detect_prepare_failure(result: CommandResult) -> InfrastructureFault | None:
    if result.ok:
        return None
    cause = f"`prepare` failed: {result.format_log(MAX_PREPARE_LOG_BYTES)}"
    return InfrastructureFault(Termination.PREPARE_FAILED, cause)


def _detect_start_failure(
    launch: AgentLaunchConfig, result: CommandResult, usage: AttemptUsage
) -> InfrastructureFault | None:
    """Return a fault if the shell could not execute a preset's package."""
    if not launch.package or result.exit_code not in START_FAILURE_EXIT_CODES or usage.calls:
        return None
    return InfrastructureFault(
        Termination.AGENT_NOT_STARTED,
        f"{launch.package.name} cannot start on this repository's root filesystem.",
        "Use an `image` that has glibc, bash and the core utilities.",
    )
