"""One run of the curator in a fork, with its egress and its cost recorded."""

import os
import stat
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness.agents.launch import AgentLaunchConfig
from harness.agents.run import AgentRunResult, run_agent
from harness.agents.spending import SpendTracker
from harness.oracles.base import TaskContents
from harness.oracles.timing_lock import acquire_timing_lock
from harness.runner.driver import MAX_TRIES_PER_ATTEMPT
from harness.runner.egress import record_egress
from harness.runner.recording import store_usage
from harness.sandbox.monitor import require_free_disk_space
from harness.storage.curation import CurationStep, CuratorRun, CuratorStarted
from harness.storage.egress import Egress, EgressPart
from harness.storage.reasons import Termination
from harness.trial import Trial
from harness.utils.filesystem import restore_owner_permissions
from harness.workspace.factory import WorkspaceFactory
from harness.workspace.workspace import Workspace
from suites.curation.answers import UnusableAnswerError
from suites.curation.inputs import ANSWER_FILE_NAMES, INPUT_DIRECTORY_NAME, CuratorInputs
from suites.curation.providers import list_agents_sharing_provider, list_curator_recipients

MAX_ANSWER_BYTES = 8 * 1024**2
MAX_LOG_BYTES = 500
EGRESS_PARTS_BY_STEP: dict[CurationStep, tuple[EgressPart, ...]] = {
    CurationStep.WRITE: ("statement", "snapshot", "oracle", "solution"),
    CurationStep.VERIFY: ("statement", "snapshot", "oracle"),
}


def record_curator_start(trial: Trial, launch: AgentLaunchConfig) -> None:
    """Append the facts of the curator of `launch`, unless they are the last that the ledger has."""
    curator = launch.agent
    record = CuratorStarted(
        configuration=launch.configuration_hash,
        models=curator.pinned_models,
        hosts=curator.hosts,
        shares_provider_with=tuple(list_agents_sharing_provider(trial.protocol, curator)),
        simulated=curator.simulated,
    )
    if trial.ledger.find_last_record(CuratorStarted) != record:
        trial.ledger.append(record)


class CuratorRunner:
    """Runs the curator of `launch`. Threads may share it."""

    def __init__(self, trial: Trial, workspace_factory: WorkspaceFactory, launch: AgentLaunchConfig) -> None:
        self._trial = trial
        self._workspace_factory = workspace_factory
        self._launch = launch
        self._spend_tracker = SpendTracker(trial)

    def get_or_run_answer[T](self, inputs: CuratorInputs, parse_answer: Callable[[bytes], T]) -> T:
        """Return the parsed answer to `inputs`. The curator runs only if the ledger has no usable one.

        A run with an infrastructure fault is retried. Raise `InfrastructureError` if the fault is fatal, and
        `UnusableAnswerError` if the curator fails or `parse_answer` raises it.
        """
        if stored_answer := self._find_stored_answer(inputs):
            try:
                return parse_answer(stored_answer)
            except UnusableAnswerError:
                pass  # The task's findings or the checks have changed since, so the curator runs again.

        remaining_tries = MAX_TRIES_PER_ATTEMPT
        while True:
            remaining_tries -= 1
            result, answer = self._run_in_fork(inputs)
            failure: str | None = "bakeoff stopped while it checked the answer."
            try:
                parsed_answer = parse_answer(_require_answer(inputs, result, answer))
                failure = None
                return parsed_answer
            except UnusableAnswerError as error:
                failure = str(error)
                if result.fault and result.fault.is_fatal:
                    raise result.fault.to_error() from None
                if not result.fault or not remaining_tries:
                    raise
            finally:
                self._record_run(inputs, result, answer, failure)

    def _find_stored_answer(self, inputs: CuratorInputs) -> bytes | None:
        key = (inputs.task.id, self._launch.configuration_hash, inputs.compute_hash())
        for run in reversed(self._trial.ledger.read_records(CuratorRun)):
            if (run.task, run.configuration, run.inputs) == key and run.answer and not run.failure:
                return self._trial.blobs.get(run.answer)
        return None

    def _run_in_fork(self, inputs: CuratorInputs) -> tuple[AgentRunResult, bytes | None]:
        """Return the run's result, and its answer file if it left one."""
        answer = None

        def write_inputs(workspace: Workspace) -> None:
            input_directory = workspace.exchange_directory / INPUT_DIRECTORY_NAME
            input_directory.mkdir()
            for name, content in inputs.files.items():
                (input_directory / name).write_bytes(content)

        def collect_answer(workspace: Workspace) -> None:
            nonlocal answer
            restore_owner_permissions(workspace.exchange_directory)
            answer = _read_answer_file(workspace.exchange_directory / ANSWER_FILE_NAMES[inputs.step])

        require_free_disk_space(self._trial.state_directory)
        curator = self._launch.agent
        launch = replace(self._launch, agent=curator.model_copy(update={"env": inputs.variables | curator.env}))
        contents = TaskContents.from_blobs(self._trial.blobs, inputs.task)
        with acquire_timing_lock(str(self._trial.state_directory)):
            result = run_agent(
                self._workspace_factory,
                launch,
                replace(contents, statement=inputs.render_instructions()),
                prepare_workspace=write_inputs,
                record_egress=lambda egress: self._record_egress(inputs, egress),
                charge=self._spend_tracker.charge,
                collect_output=collect_answer,
            )
        return result, answer

    def _record_egress(self, inputs: CuratorInputs, egress: Egress) -> None:
        """Record the gateway's `egress` with the curator's route and parts, once for each recipient."""
        update = {"route": "rewrite", "parts": EGRESS_PARTS_BY_STEP[inputs.step]}
        recipients = list_curator_recipients(self._trial.protocol, self._launch.agent, egress.hosts)
        records = [egress.model_copy(update=update | {"recipient": recipient}) for recipient in recipients]
        record_egress(self._trial, *records)

    def _record_run(
        self, inputs: CuratorInputs, result: AgentRunResult, answer: bytes | None, failure: str | None
    ) -> None:
        blobs = self._trial.blobs
        command_result = result.command_result
        record = CuratorRun(
            task=inputs.task.id,
            step=inputs.step,
            configuration=self._launch.configuration_hash,
            inputs=inputs.compute_hash(),
            answer=blobs.put(answer) if answer else None,
            failure=blobs.put(failure) if failure else None,
            stdout=blobs.put(command_result.stdout),
            stderr=blobs.put(command_result.stderr),
            exit_code=command_result.exit_code,
            stopped_by=command_result.stopped_by,
            seconds=round(command_result.seconds, 3),
            usage=store_usage(blobs, result),
        )
        self._trial.ledger.append(record)


def _read_answer_file(path: Path) -> bytes | None:
    """Return at most one byte more than `MAX_ANSWER_BYTES`, or None unless `path` is a regular file."""
    if not os.path.lexists(path) or not stat.S_ISREG(path.lstat().st_mode):
        return None
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(MAX_ANSWER_BYTES + 1)


def _require_answer(inputs: CuratorInputs, result: AgentRunResult, answer: bytes | None) -> bytes:
    """Return `answer`, or raise `UnusableAnswerError` unless the run ended normally and wrote it."""
    command_result = result.command_result
    if result.fault:
        raise UnusableAnswerError(result.fault.cause)
    # A curator changes no file, so a final question in its output is classified as waiting for input.
    has_exited = command_result.exit_code == 0 and command_result.stopped_by in (None, Termination.WAITING_FOR_INPUT)
    if not has_exited:
        raise UnusableAnswerError(f"The curator did not exit normally.\n{command_result.format_log(MAX_LOG_BYTES)}")
    if answer is None:
        raise UnusableAnswerError(f"The curator wrote no regular file {inputs.variables['BAKEOFF_CURATION_ANSWER']}.")
    if len(answer) > MAX_ANSWER_BYTES:
        raise UnusableAnswerError(f"The answer is over the limit of {MAX_ANSWER_BYTES:,} bytes.")
    return answer
