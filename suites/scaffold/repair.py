"""Repair of a repository's settings by the curator. Its answer counts only once it passes the same checks."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, override

from pydantic import ValidationError

from harness.agents.launch import AgentLaunchConfig, prepare_launch
from harness.protocol.agent import CURATOR_NAME
from harness.protocol.fields import ConfigSection
from harness.runner.egress import record_sent_snapshots
from harness.storage.attempts import AttemptUsage
from harness.storage.curation import CurationStep, CuratorRun
from harness.storage.egress import Egress, SnapshotSent
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.text import get_last_lines
from harness.workspace.environments import PreparationError
from harness.workspace.factory import WorkspaceBase, WorkspaceFactory
from suites.curation.answers import UnusableAnswerError
from suites.curation.inputs import CuratorInputs
from suites.curation.providers import list_curator_recipients
from suites.curation.runs import CuratorRunner, record_curator_start
from suites.scaffold.checks import CheckResult, CheckScope, create_workspace_factory
from suites.scaffold.proof import COMMAND_KEYS, RepositoryProver
from suites.validation.admission import list_setup_commits

MAX_REPAIR_ROUNDS = 3
MAX_LOG_LINES = 150
CURATOR_RECIPE_NAME = "the curator's recipe"


class RepairAnswer(ConfigSection):
    """The repository settings that the curator may choose. None of them gives a fork more of the host."""

    setup: str | None = None
    build: str | None = None
    test: str
    format: str | None = None
    env: dict[str, str] = {}
    services: list[str] | dict[str, dict[str, Any]] = {}
    test_paths: list[str] = []
    test_files: list[str] = []
    dependency_paths: list[str] = []


@dataclass
class RepairResult:
    """What the curator did for one repository."""

    usages: list[AttemptUsage] = field(default_factory=list)
    """The usage of each of its runs."""
    errors: list[str] = field(default_factory=list)
    """Why it did not run, or why an answer could not be checked."""
    simulated: bool = False

    @property
    def cost(self) -> float | None:
        """The cost of the runs, or None unless it is known for each."""
        costs = [usage.cost for usage in self.usages if usage.cost is not None]
        return sum(costs) if len(costs) == len(self.usages) else None


class SettingsRepairer:
    """Repairs the settings for which `prover` found no proof. The caller applies the policy, and holds the driver lock.

    Raises `InvalidInputError` for a setting or key of the curator that cannot work.
    """

    def __init__(self, prover: RepositoryProver) -> None:
        self._prover = prover
        self._trial = prover.trial
        self._launch = prepare_launch(prover.trial, CURATOR_NAME)
        self._probes = prover.list_probes()
        self._failure_sections = list(map(_describe_failure, prover.proof.all_checks))

    def repair_settings(self, result: RepairResult) -> None:
        """Run up to `MAX_REPAIR_ROUNDS` rounds, and write the first answer that works. Fill in `result`.

        Raise `InfrastructureError` after a fatal fault, such as a refused key.
        """
        record_curator_start(self._trial, self._launch)
        result.simulated = self._launch.agent.simulated
        earlier_run_count = len(self._trial.ledger.read_records(CuratorRun))
        try:
            self._run_rounds(result)
        finally:
            result.usages = [run.usage for run in self._trial.ledger.read_records(CuratorRun)[earlier_run_count:]]

    def _run_rounds(self, result: RepairResult) -> None:
        prover = self._prover
        newest_probe, oldest_probe = self._probes[0], self._probes[-1]
        settings = prover.repository.model_dump(mode="json", exclude_defaults=True)
        for round_number in range(1, MAX_REPAIR_ROUNDS + 1):
            prover.progress.log_message(f"{prover.proof.name}: running the curator, round {round_number}")
            try:
                settings = self._get_or_run_answer(settings)
            except UnusableAnswerError as error:
                result.errors.append(str(error))
                self._failure_sections.append(f"## Your answer could not be used\n\n{error}")
                continue

            recipe_name = f"{CURATOR_RECIPE_NAME} {round_number}"
            check = prover.check_settings(settings, recipe_name, newest_probe, CheckScope.SUITE)
            if check.is_working:
                other_probes = [oldest_probe] if oldest_probe != newest_probe else []
                other_checks = [
                    prover.check_settings(settings, recipe_name, probe, CheckScope.SELECTION) for probe in other_probes
                ]
                prover.adopt_settings(settings, check, other_checks)
                return
            self._failure_sections.append(_describe_failure(check))

    def _get_or_run_answer(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return `settings` with the curator's changes, or raise `UnusableAnswerError`."""
        # The other settings have paths of the host.
        visible_keys = {"package", *RepairAnswer.model_fields}
        visible_settings = {key: value for key, value in settings.items() if key in visible_keys}
        input_files = {
            "settings.json": f"{json.dumps(visible_settings, indent=1)}\n".encode(),
            "failures.md": "\n\n".join(self._failure_sections or ["No command is known yet."]).encode(errors="replace"),
        }

        workspace_factory, base = self._prepare_base(settings)
        inputs = CuratorInputs(_build_placeholder_task(self._trial, base), CurationStep.REPAIR, input_files)
        runner = _RepairRunner(self._trial, workspace_factory, self._launch, base)
        return runner.get_or_run_answer(inputs, lambda answer: self._parse_answer(settings, answer))

    def _prepare_base(self, settings: Mapping[str, Any]) -> tuple[WorkspaceFactory, WorkspaceBase]:
        """Return what opens a fork without `build` and `services`, and without `setup` unless that is known to work."""
        name = self._prover.proof.name
        commit = self._probes[0].commit
        repository = self._prover.build_repository(settings).model_copy(update={"build": None, "services": {}})
        checks = [check for check in self._prover.proof.all_checks if check.repository.setup == repository.setup]
        if any(check.has_environment for check in checks):
            workspace_factory = create_workspace_factory(self._trial, name, repository)
            for environment_commit in list_setup_commits(workspace_factory, name, commit):
                base = WorkspaceBase(name, commit, environment_commit)
                try:
                    workspace_factory.get_or_build_environment(base)
                    return workspace_factory, base
                except PreparationError:
                    continue

        bare_repository = repository.model_copy(update={"setup": None})
        return create_workspace_factory(self._trial, name, bare_repository), WorkspaceBase(name, commit, commit)

    def _parse_answer(self, settings: Mapping[str, Any], answer: bytes) -> dict[str, Any]:
        try:
            changes = RepairAnswer.model_validate_json(answer).model_dump(exclude_unset=True)
            new_settings = {**settings, **dict.fromkeys(COMMAND_KEYS), **changes}
            new_settings = {key: value for key, value in new_settings.items() if value}
            self._prover.build_repository(new_settings)
        except ValidationError as error:
            details = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
            raise UnusableAnswerError(f"The answer is not valid. {details}") from None
        if "\\u0000" in json.dumps(changes):
            raise UnusableAnswerError("The answer has a NUL, which no command accepts.")
        return new_settings


class _RepairRunner(CuratorRunner):
    """Records egress as the snapshot of `base`, because the tasks that it contains may not be mined yet."""

    def __init__(
        self, trial: Trial, workspace_factory: WorkspaceFactory, launch: AgentLaunchConfig, base: WorkspaceBase
    ) -> None:
        super().__init__(trial, workspace_factory, launch)
        self._base = base

    @override
    def _record_egress(self, inputs: CuratorInputs, egress: Egress) -> None:
        records = [
            SnapshotSent(
                repository=self._base.repository,
                commit=self._base.base_commit,
                recipient=recipient,
                configuration=self._launch.configuration_hash,
                hosts=egress.hosts,
            )
            for recipient in list_curator_recipients(self._trial.protocol, self._launch.agent, egress.hosts)
        ]
        record_sent_snapshots(self._trial, records, is_simulated=self._launch.agent.simulated)


def _build_placeholder_task(trial: Trial, base: WorkspaceBase) -> Task:
    """Return a task with an empty id, statement and oracle, through which an agent gets a fork of `base`."""
    empty_blob = trial.blobs.put(b"")
    return Task(
        id="",
        repository=base.repository,
        commit="",
        base_commit=base.base_commit,
        environment_commit=base.environment_commit,
        date=datetime.now(UTC),
        depth=0,
        statement=empty_blob,
        oracle=empty_blob,
        oracle_patch=empty_blob,
        solution=empty_blob,
    )


def _describe_failure(check: CheckResult) -> str:
    commands = check.repository.model_dump(include={*COMMAND_KEYS, "env"}, exclude_defaults=True)
    sections: Sequence[str] = (
        f"## {check.recipe_name}: `{check.failed_step}` failed",
        f"```json\n{json.dumps(commands, indent=1)}\n```",
        f"```\n{get_last_lines(check.log, MAX_LOG_LINES)}\n```",
    )
    return "\n\n".join(sections)
