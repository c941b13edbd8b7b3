"""A synthetic trial with a fake runner, so that tests of registration and gate 3 take milliseconds."""

from pathlib import Path

from gates.registration.records import Registration
from gates.resolution.gate import run_gate_3
from gates.resolution.results import Comparison
from gates.resolution.run import RunAgentsRequest, RunAgentsResult, run_agents
from harness.runner.attempt_identity import resolve_attempt_id
from harness.runner.driver import AttemptBatchResult, AttemptRequest
from harness.storage.attempts import GRADING_RULES_VERSION, AttemptCaptured, AttemptGraded, AttemptUsage, read_attempts
from harness.storage.egress import Egress
from harness.storage.reasons import GradeReason, Termination
from harness.storage.tasks import Task, read_split
from harness.trial import Trial
from tests.support.trials import TrialBuilder, build_start_record

STUB_API = {"kind": "openai", "url": "http://127.0.0.1:9/v1"}
"""Only written into the protocol: the fake runner opens no connection."""
BOTH_AGENTS = ("baseline", "vendor")
_REASON_BY_OUTCOME = {
    "resolved": GradeReason.RESOLVED,
    "unresolved": GradeReason.TESTS_FAILED,
    "error": Termination.PROVIDER_FAULT,
}


class ResolutionTrialBuilder(TrialBuilder):
    """A trial of 6 dev, 20 held-out and 24 fresh synthetic tasks, whose `run_attempts` can replace the runner's.

    The incumbent is named `baseline` and the challenger `vendor`. `gate_3` is that section of the protocol. The fake
    runner appends (task id, agent, run) to `execution_order`, records `usage` and `grading_rules` for every attempt,
    and runs at most `max_attempts` attempts a call.
    """

    def __init__(self, directory: Path, record_split=True) -> None:
        protocol = {
            "repositories": {"service": {"source": "service", "test": "pytest --junitxml={junit}"}},
            "agents": {
                "baseline": {"side": "incumbent", "command": "baseline", "simulated": True},
                "vendor": {"side": "challenger", "command": "vendor", "simulated": True},
            },
            "gate_3": {"tasks": 20, "runs_per_task": 2, "null_result_means": "Price decides."},
        }
        super().__init__(directory, protocol)
        self.gate_3 = self.protocol["gate_3"]
        self.usage = AttemptUsage()
        self.execution_order = []
        self.max_attempts = None
        self.grading_rules = GRADING_RULES_VERSION
        self.add_synthetic_tasks(dev_count=6, held_out_count=20, fresh_count=24, record_split=record_split)

    def read_registration(self) -> Registration:
        """Return the latest registration or amendment."""
        return self.open_trial().ledger.find_last_record(Registration)

    def read_head_hash(self) -> str:
        """Return the hash of the ledger's last record."""
        return self.open_trial().ledger.read_head_hash()

    def run_gate_3(self, **options) -> Comparison:
        """Run gate 3, which must have exactly one active challenger, and return its comparison."""
        (comparison,), _ = run_gate_3(self.open_trial(), **options)
        return comparison

    def run_agents(self, *agents: str, **options) -> RunAgentsResult:
        """Do what the `run` command does. `options` are fields of `RunAgentsRequest`."""
        return run_agents(self.open_trial(), RunAgentsRequest(agents, **options))

    def run_held_out(self, *agents: str, **options) -> RunAgentsResult:
        """Call `run_agents` on the held-out split."""
        return self.run_agents(*agents, split="held_out", **options)

    def get_outcome(self, task: Task, agent: str, run: int) -> str:
        """Return an attempt's outcome: `baseline` resolves every fourth task, others all. Tests may replace this."""
        return "resolved" if agent != "baseline" or task.depth % 4 == 0 else "unresolved"

    def run_attempts(
        self, trial: Trial, requests: list[AttemptRequest], *, purpose, **_runner_options
    ) -> AttemptBatchResult:
        """Record the requested attempts that have no final outcome yet, without running an agent."""
        request_by_id = {resolve_attempt_id(trial, *request): request for request in requests}
        final_ids = {attempt.id for attempt in read_attempts(trial.ledger).values() if attempt.final}
        pending_requests = [request for attempt_id, request in request_by_id.items() if attempt_id not in final_ids]
        pending_requests = pending_requests[: self.max_attempts]

        split_by_task = read_split(trial.ledger)
        records = []
        for task, agent, run in pending_requests:
            self.execution_order.append((task.id, agent, run))
            records += self._build_records(trial, task, agent, run, split_by_task.get(task.id), purpose)
        trial.ledger.append(*records)

        attempt_by_id = read_attempts(trial.ledger)
        attempts = [attempt_by_id[attempt_id] for attempt_id in request_by_id if attempt_id in attempt_by_id]
        return AttemptBatchResult(attempts, len(pending_requests))

    def _build_records(self, trial: Trial, task: Task, agent: str, run: int, split, purpose) -> list:
        start = build_start_record(trial, task, agent, run, split, purpose)
        records = [start.model_copy(update={"simulated": True})]
        if trial.protocol.get_agent(agent).api:
            egress = Egress(
                tasks=(task.id,),
                recipient=trial.protocol.get_recipient(agent),
                route="model_api",
                parts=("statement", "snapshot"),
                hosts=("api.vendor.example",),
                agent=agent,
                configuration=start.configuration,
            )
            records.append(egress)

        empty_blob = trial.blobs.put("")
        output_blobs = {"diff": empty_blob, "stdout": empty_blob, "stderr": empty_blob}
        capture = AttemptCaptured(
            attempt=start.attempt, exit_code=0, stopped_by=None, seconds=120, usage=self.usage, **output_blobs
        )
        outcome = self.get_outcome(task, agent, run)
        grade = AttemptGraded(
            attempt=start.attempt,
            outcome=outcome,
            reason=_REASON_BY_OUTCOME[outcome],
            details=empty_blob,
            rules=self.grading_rules,
        )
        return [*records, capture, grade]
