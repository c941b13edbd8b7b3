"""The driver: it runs the attempts that have no final outcome, records each step, and retries errors."""

import errno
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import IO, NamedTuple

from harness.agents.launch import pin_launch_inputs, prepare_launch
from harness.agents.run import AgentRunResult, run_agent
from harness.agents.spending import SpendTracker, compute_captured_cost
from harness.agents.task_tools import attach_task_tools
from harness.oracles.base import Grade, Oracle, TaskContents
from harness.oracles.timing_lock import acquire_timing_lock
from harness.runner.attempt_identity import resolve_attempt_id, resolve_conditions_hash
from harness.runner.egress import record_egress
from harness.runner.grading import (
    INFRASTRUCTURE_ERROR_TYPES,
    PatchGrader,
    apply_termination_reason,
    build_error_grade,
    build_void_grade,
)
from harness.runner.parallel import run_in_parallel
from harness.runner.progress_tracker import AttemptProgressTracker
from harness.runner.recording import record_capture, record_grade
from harness.sandbox.backends import get_fork_capacity
from harness.sandbox.base import CommandCancelledError, cancellation_event
from harness.sandbox.monitor import require_free_disk_space
from harness.storage.attempts import Attempt, AttemptCaptured, AttemptPurpose, AttemptStarted, read_attempts
from harness.storage.reasons import INFRASTRUCTURE_TERMINATIONS, GradeReason
from harness.storage.tasks import Task, read_split
from harness.trial import Trial
from harness.utils.filesystem import acquire_file_lock
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from harness.workspace.factory import WorkspaceFactory

logger = logging.getLogger(__name__)

MAX_TRIES_PER_ATTEMPT = 3
"""How many times one command tries an attempt whose outcome is `error`."""
RESERVED_DISK_BYTES = 64 * 1024**2
"""Disk space that is released when the disk fills up, so that the running attempts can still be captured."""
MAX_RESERVED_DISK_FRACTION = 0.25
MAX_PROGRESS_CAUSE_LENGTH = 200
INTERRUPTED_GRADE = Grade(
    outcome="error", reason=GradeReason.INTERRUPTED, detail="bakeoff was stopped while the agent ran."
)


class AttemptRequest(NamedTuple):
    """Run number `run` of the agent named `agent` on `task`."""

    task: Task
    agent: str
    run: int


@dataclass(frozen=True)
class AttemptBatchResult:
    """The result of `run_attempts`."""

    attempts: list[Attempt]
    """One attempt for each distinct request, in the order of the requests."""
    executed_count: int
    """How many of them had no final outcome before the call."""


def run_attempts(
    trial: Trial,
    requests: Sequence[AttemptRequest],
    *,
    purpose: AttemptPurpose,
    jobs: int | None = None,
    progress: ProgressReporter = NULL_PROGRESS,
) -> AttemptBatchResult:
    """Run, grade and record each of `requests` that has no final outcome, starting them in order.

    `jobs` defaults to the sandbox's capacity. The call blocks while another process runs this trial's attempts.
    After a fatal error, such as a refused key, no attempt starts; it is raised once the running ones are recorded.
    """
    request_by_id = {resolve_attempt_id(trial, *request): request for request in requests}
    with acquire_driver_lock(trial, progress):
        attempts = read_attempts(trial.ledger)
        pending_requests = {
            attempt_id: request
            for attempt_id, request in request_by_id.items()
            if attempt_id not in attempts or not attempts[attempt_id].final
        }
        if pending_requests:
            with tempfile.TemporaryFile(dir=trial.state_directory) as reserve_file:
                driver = _AttemptDriver(trial, purpose, pending_requests, jobs, progress, reserve_file)
                driver.run_batch(attempts)
            attempts = read_attempts(trial.ledger)
    return AttemptBatchResult([attempts[attempt_id] for attempt_id in request_by_id], len(pending_requests))


@contextmanager
def acquire_driver_lock(trial: Trial, progress: ProgressReporter) -> Iterator[None]:
    """Wait until no other process runs this trial's attempts or its curator, and exclude them."""
    lock_path = trial.state_directory / "driver.lock"
    lock_path.parent.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as exit_stack:
        try:
            exit_stack.enter_context(acquire_file_lock(lock_path, blocking=False))
        except BlockingIOError:
            progress.log_message("Another bakeoff is running this trial's attempts. Waiting for it.")
            exit_stack.enter_context(acquire_file_lock(lock_path))
        yield


class _AttemptDriver:
    """Runs `requests`, which are keyed by attempt id. The caller holds the driver lock."""

    def __init__(
        self,
        trial: Trial,
        purpose: AttemptPurpose,
        requests: dict[str, AttemptRequest],
        jobs: int | None,
        progress: ProgressReporter,
        reserve_file: IO[bytes],
    ) -> None:
        self._trial = trial
        self._purpose = purpose
        self._requests = requests
        self._progress = progress
        self._reserve_file = reserve_file
        self._fatal_error: Exception | None = None

        agent_names = sorted({request.agent for request in requests.values()})
        self._launches = {agent_name: prepare_launch(trial, agent_name) for agent_name in agent_names}
        pin_launch_inputs(trial, agent_names)
        self._workspace_factory = WorkspaceFactory.from_trial(trial)
        self._workspace_factory.require_working_sandbox({request.task.repository for request in requests.values()})
        self._grader = PatchGrader(trial, self._workspace_factory)

        self._jobs = jobs or get_fork_capacity(trial.protocol.sandbox, trial.ray_address)
        self._split_by_task = read_split(trial.ledger)
        self._spend_tracker = SpendTracker(trial)
        initial_cost = compute_captured_cost(trial.ledger) if trial.protocol.spending.prices else None
        self._progress_tracker = AttemptProgressTracker(len(requests), self._jobs, initial_cost)

    def run_batch(self, existing_attempts: dict[str, Attempt]) -> None:
        """Run all requests, resuming from `existing_attempts`. Then raise the first fatal error, if there was one."""
        self._reserve_disk_space()
        self._record_interruptions(existing_attempts)
        self._progress.begin("Attempts", len(self._requests))
        self._progress.set_status_provider(self._progress_tracker.get_status)

        def process_attempt(attempt_id: str) -> str | None:
            return self._process_attempt(attempt_id, existing_attempts.get(attempt_id))

        attempt_ids = takewhile(lambda _: not self._fatal_error, self._requests)
        with run_in_parallel(process_attempt, attempt_ids, self._jobs) as progress_lines:
            for line in filter(None, progress_lines):
                self._progress.advance(line)
        if self._fatal_error:
            raise self._fatal_error

    def _reserve_disk_space(self) -> None:
        with suppress(OSError):
            free_bytes = require_free_disk_space(self._trial.state_directory)
            reserved_bytes = min(RESERVED_DISK_BYTES, int(free_bytes * MAX_RESERVED_DISK_FRACTION))
            os.posix_fallocate(self._reserve_file.fileno(), 0, reserved_bytes)

    def _record_interruptions(self, attempts: dict[str, Attempt]) -> None:
        # No other driver is running, so an attempt with only a start record was interrupted.
        interrupted_ids = [attempt.id for attempt in attempts.values() if not attempt.capture and not attempt.grade]
        if interrupted_ids:
            record_grade(self._trial, interrupted_ids, INTERRUPTED_GRADE)
            self._progress.log_message(f"Interrupted earlier, and recorded as such: {', '.join(interrupted_ids)}.")

    def _stop_scheduling(self, error: Exception) -> None:
        """Start no more attempts. The running ones may finish, because their model calls are already billed."""
        if self._fatal_error:
            return
        self._fatal_error = error
        if self._jobs > 1:
            first_line = str(error).partition("\n")[0]
            self._progress.log_message(f"{first_line} No more attempts will start.")

    def _process_attempt(self, attempt_id: str, existing_attempt: Attempt | None) -> str | None:
        """Complete an attempt, and return its progress line, or None after a fatal error.

        The line does not reveal whether the task was resolved, because the gates hide that.
        """
        try:
            with self._progress_tracker.track_attempt(attempt_id):
                grade = self._complete_attempt(attempt_id, existing_attempt)
        except CommandCancelledError:
            raise
        except Exception as error:
            self._stop_scheduling(error)
            return None

        request = self._requests[attempt_id]
        line = f"{request.task.id} {request.agent} run {request.run}"
        if grade.outcome != "error":
            return line
        self._progress_tracker.increment_totals(error_count=1)
        cause = grade.detail.partition("\n")[0][:MAX_PROGRESS_CAUSE_LENGTH].rstrip(":. ")
        return f"{line}: error, {grade.reason}. {cause}. See `bakeoff attempt {attempt_id}`."

    def _complete_attempt(self, attempt_id: str, existing_attempt: Attempt | None) -> Grade:
        """Try an attempt until its outcome is not `error` or it has no tries left. Record each grade; return the last.

        If a try counts and only its grading failed, its capture is graded again without running the agent.
        """
        request = self._requests[attempt_id]
        capture = existing_attempt.capture if existing_attempt else None

        for try_number in range(1, MAX_TRIES_PER_ATTEMPT + 1):
            logger.debug("Attempt %s: try %d of %s on %s", attempt_id, try_number, request.agent, request.task.id)
            if capture and capture.stopped_by not in INFRASTRUCTURE_TERMINATIONS:
                grade = self._grader.grade_patch(request.task, self._trial.blobs.get(capture.diff), request.run)
            else:
                grade, capture = self._run_and_grade(attempt_id, request)
            if capture:
                grade = apply_termination_reason(grade, capture)

            record_grade(self._trial, [attempt_id], grade)
            if grade.outcome != "error" or self._fatal_error:
                break
        return grade

    def _run_and_grade(self, attempt_id: str, request: AttemptRequest) -> tuple[Grade, AttemptCaptured | None]:
        """Run the agent once, and return the grade and the recorded capture. A sandbox failure leaves no capture."""
        contents = TaskContents.from_blobs(self._trial.blobs, request.task)
        with acquire_timing_lock(str(self._trial.state_directory)):
            error_grade = self._grader.run_self_check(request.task)
            self._record_start(attempt_id, request)
            if error_grade:
                return error_grade, None
            try:
                run_result = self._run_agent(request, contents, self._grader.get_oracle(request.task))
            except INFRASTRUCTURE_ERROR_TYPES as error:
                return build_error_grade(GradeReason.SANDBOX_FAILED, error), None

        if run_result.fault and run_result.fault.is_fatal:
            self._stop_scheduling(run_result.fault.to_error())

        void_grade = build_void_grade(run_result.command_result.stopped_by)
        if void_grade:
            return void_grade, self._record_capture(attempt_id, request.task, run_result)

        with ThreadPoolExecutor(1) as executor:  # Grading overlaps with the capture's disk writes.
            capture_future = executor.submit(self._record_capture, attempt_id, request.task, run_result)
            grade = self._grader.grade_changes(request.task, run_result.changes, request.run)
        return grade, capture_future.result()

    def _record_start(self, attempt_id: str, request: AttemptRequest) -> None:
        """Append the start record, unless the batch was cancelled or the disk is full, in which case raise."""
        if cancellation_event.is_set():
            raise CommandCancelledError
        require_free_disk_space(self._trial.state_directory)

        launch = self._launches[request.agent]
        start = AttemptStarted(
            attempt=attempt_id,
            task=request.task.id,
            agent=request.agent,
            run=request.run,
            configuration=launch.configuration_hash,
            conditions=resolve_conditions_hash(self._trial, request.task),
            purpose=self._purpose,
            split=self._split_by_task.get(request.task.id),
            simulated=launch.agent.simulated,
        )
        self._trial.ledger.append(start)

    def _run_agent(self, request: AttemptRequest, contents: TaskContents, oracle: Oracle) -> AgentRunResult:
        with attach_task_tools(self._launches[request.agent], oracle, request.run) as launch:
            return run_agent(
                self._workspace_factory,
                launch,
                contents,
                prepare_workspace=lambda workspace: oracle.prepare_workspace(workspace, request.run),
                record_egress=lambda egress: record_egress(self._trial, egress),
                charge=self._charge,
            )

    def _charge(self, cost: float) -> bool:
        self._progress_tracker.increment_totals(cost=cost)
        return self._spend_tracker.charge(cost)

    def _record_capture(self, attempt_id: str, task: Task, run_result: AgentRunResult) -> AttemptCaptured:
        """Record the capture. If the disk is full, stop scheduling, release the reserved space and write it again."""
        base_tree = self._workspace_factory.get_base_tree(task)
        try:
            return record_capture(self._trial, attempt_id, run_result, base_tree)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._stop_scheduling(error)
            self._reserve_file.truncate(0)
            return record_capture(self._trial, attempt_id, run_result, base_tree)
