"""`TrialBuilder`, which sets up every test's trial, and shorthands for its most common uses."""

import shutil
from copy import deepcopy
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Self
from unittest import mock

import yaml

from gates.registration.sealing import amend_registration, register_trial
from harness.agents.configuration import compute_configuration_hash
from harness.oracles.base import Grade
from harness.runner.attempt_identity import resolve_attempt_id, resolve_conditions_hash
from harness.storage.attempts import AttemptCaptured, AttemptGraded, AttemptStarted, AttemptUsage
from harness.storage.egress import Egress
from harness.storage.tasks import Split, Task, read_tasks, read_tasks_in_split
from harness.trial import Trial
from suites.mining.miner import mine_tasks
from suites.tasks.split import split_suite
from suites.tasks.validity import attach_current_settings
from tests.support.cli import CliResult, run_bakeoff, run_bakeoff_json
from tests.support.repos import AS_OF, SOLVER_COMMAND, TEST_COMMAND, GitRepo, create_sample_repo
from tests.support.tasks import build_task

SYNTHETIC_AS_OF = date(2027, 1, 4)
PRIVATE_TEXT = "PRIVATE-TEXT"
"""The content of synthetic blobs. It must never appear in a report."""
SYNTHETIC_USAGE = AttemptUsage(calls=4, input_tokens=9000, cached_tokens=500, output_tokens=500, cost=0.5)
POSSIBLE_WINNER_CHECK = "gates.registration.sealing.require_possible_winner"
"""The builder disables it, since most tests run the fewest attempts that show their subject."""
_PURPOSE_BY_SPLIT = {"fresh": "gate_3", "held_out": "held_out", "dev": "run"}
_GRADE_BY_RESULT = {
    True: {"outcome": "resolved", "reason": "resolved"},
    False: {"outcome": "unresolved", "reason": "tests_failed"},
    "error": {"outcome": "error", "reason": "provider_fault"},
}


class TrialBuilder:
    """Sets up a trial in `directory`. Methods that change the trial return the builder, so calls can be chained.

    `protocol` is the content of protocol.yaml as a dict, and tests may edit it. Every method that opens the trial or
    runs a command first writes pending edits. `repo` is the trial's repository, if the builder was made from one.
    `seal` is the hash of the registration, once `register` has been called.
    """

    def __init__(self, directory: Path, protocol: dict, repo: GitRepo | None = None) -> None:
        self.directory = directory
        self.protocol = deepcopy(protocol)
        self.repo = repo
        self.seal: str | None = None
        self._saved_yaml: str | None = None

    @staticmethod
    def from_repo(directory: Path, repo: GitRepo, repository_settings=None, **sections) -> TrialBuilder:
        """Start a trial on `repo`, named `sample`. The incumbent `ours` solves no task, the challenger `theirs` all.

        `sections` replace top-level keys of the protocol, except that `suite` is merged with its defaults.
        """
        repository = {"source": str(repo.directory), "test": TEST_COMMAND} | (repository_settings or {})
        agents = {"ours": build_scripted_agent("incumbent", "false"), "theirs": build_scripted_agent("challenger")}
        suite = {"as_of": f"{AS_OF:%Y-%m-%d}", "repeats": 1} | sections.get("suite", {})
        protocol = {"repositories": {"sample": repository}, "agents": agents, **sections, "suite": suite}
        return TrialBuilder(directory, protocol, repo).write_protocol()

    @staticmethod
    def from_sample_repo(parent_directory: Path, older_count=1, fresh_count=0, **sections) -> TrialBuilder:
        """Create a sample repository in `parent_directory`/repo, and a trial on it in `parent_directory`/trial."""
        repo = create_sample_repo(parent_directory / "repo", older_count, fresh_count)
        return TrialBuilder.from_repo(parent_directory / "trial", repo, **sections)

    @staticmethod
    def from_directory(directory: Path) -> TrialBuilder:
        """Continue an existing trial. Its protocol.yaml is not rewritten until `protocol` is edited."""
        builder = TrialBuilder(directory, yaml.safe_load((directory / "protocol.yaml").read_text()))
        builder._saved_yaml = builder._serialize_protocol()
        return builder

    @property
    def agents(self) -> dict:
        """The protocol's `agents` section."""
        return self.protocol["agents"]

    @agents.setter
    def agents(self, agents: dict) -> None:
        self.protocol["agents"] = agents

    def copy_to(self, directory: Path) -> TrialBuilder:
        """Copy the trial to `directory`, which must not exist, and return the copy's builder. `repo` is shared."""
        self.write_protocol()
        shutil.copytree(self.directory, directory)
        builder = TrialBuilder.from_directory(directory)
        builder.repo = self.repo
        builder.seal = self.seal
        return builder

    def write_protocol(self) -> Self:
        """Write protocol.yaml, if `protocol` has changed since this builder last wrote or read it."""
        protocol_yaml = self._serialize_protocol()
        if protocol_yaml != self._saved_yaml:
            self.directory.mkdir(parents=True, exist_ok=True)
            (self.directory / "protocol.yaml").write_text(protocol_yaml)
            self._saved_yaml = protocol_yaml
        return self

    def update_protocol(self, **sections) -> Self:
        """Replace top-level keys of the protocol and write it. A value of None removes the key."""
        for name, section in sections.items():
            if section is None:
                self.protocol.pop(name, None)
            else:
                self.protocol[name] = deepcopy(section)
        return self.write_protocol()

    def update_agent(self, name: str, **settings) -> Self:
        """Merge `settings` into the agent `name`, adding the agent if it is new, and write the protocol."""
        self.agents[name] = self.agents.get(name, {}) | deepcopy(settings)
        return self.write_protocol()

    def open_trial(self) -> Trial:
        """Return a new `Trial`, as a command would open it. A `Trial` caches its protocol, so reopen after edits."""
        self.write_protocol()
        return Trial(self.directory)

    def run_command(self, *arguments, **options) -> CliResult:
        """Run `bakeoff arguments...` on the trial. `options` are those of `run_bakeoff`, such as `in_process`."""
        self.write_protocol()
        return run_bakeoff(self.directory, *arguments, **options)

    def run_command_json(self, *arguments, **options):
        """Run a command with `--json`, and return its parsed stdout."""
        self.write_protocol()
        return run_bakeoff_json(self.directory, *arguments, **options)

    def mine_tasks(self, **options) -> Self:
        """Mine the repositories. This runs their tests in a sandbox."""
        mine_tasks(self.open_trial(), **options)
        return self

    def split_tasks(self) -> Self:
        """Assign the tasks to the dev, held-out and fresh splits."""
        split_suite(self.open_trial())
        return self

    def register(self, seed: str | None = "seed") -> Self:
        """Seal the protocol, and store the hash in `seal`. A design that is too small for a winner is accepted."""
        with mock.patch(POSSIBLE_WINNER_CHECK):
            self.seal = register_trial(self.open_trial(), seed).hash
        return self

    def amend_registration(self, reason: str) -> Self:
        """Seal the protocol's changes as an amendment. `seal` keeps the first registration's hash."""
        with mock.patch(POSSIBLE_WINNER_CHECK):
            amend_registration(self.open_trial(), reason)
        return self

    def add_records(self, *records) -> Self:
        """Append `records` to the ledger."""
        self.open_trial().ledger.append(*records)
        return self

    def add_synthetic_tasks(self, dev_count=0, held_out_count=0, fresh_count=0, record_split=True) -> Self:
        """Record tasks without commits, one a day up to SYNTHETIC_AS_OF, named dev-0, held_out-0, fresh-0 and so on.

        They belong to the protocol's first repository. Their split is recorded too, if `record_split` is true.
        """
        counts = {"dev": dev_count, "held_out": held_out_count, "fresh": fresh_count}
        split_by_task = {f"{split}-{index}": split for split, count in counts.items() for index in range(count)}
        trial = self.open_trial()
        blob = trial.blobs.put(PRIVATE_TEXT)
        repository = next(iter(self.protocol["repositories"]))
        newest_date = datetime(SYNTHETIC_AS_OF.year, SYNTHETIC_AS_OF.month, SYNTHETIC_AS_OF.day, 12, tzinfo=UTC)
        records = []
        for depth, task_id in enumerate(split_by_task, start=1):
            task_date = newest_date - timedelta(days=len(split_by_task) - depth)
            records.append(attach_current_settings(trial, build_task(task_id, repository, depth, task_date, blob)))
        if record_split:
            fresh_from = SYNTHETIC_AS_OF - timedelta(days=fresh_count - 1)
            records.append(Split(as_of=SYNTHETIC_AS_OF, fresh_from=fresh_from, tasks=split_by_task))
        return self.add_records(*records)

    def update_tasks(self, task_ids, **fields) -> Self:
        """Record a new version of each task in `task_ids`, with `fields` replaced."""
        tasks = read_tasks(self.open_trial().ledger)
        return self.add_records(*(tasks[task_id].model_copy(update=fields) for task_id in task_ids))

    def mark_tasks_valid(self) -> Self:
        """Record every task as validated under the current settings, since a synthetic task cannot be validated."""
        trial = self.open_trial()
        return self.add_records(*(attach_current_settings(trial, task) for task in read_tasks(trial.ledger).values()))

    def add_synthetic_attempts(
        self, agent: str, get_result, split="fresh", run_count=None, usage: AttemptUsage = SYNTHETIC_USAGE, purpose=None
    ) -> Self:
        """Record graded attempts of `agent` on the tasks of `split`, without running it.

        `get_result(task_index, run)` returns True (resolved), False (tests failed), "error", the name of the limit
        that stopped the agent, or None to omit the attempt. `run_count` defaults to gate 3's `runs_per_task` on the
        fresh split, and to 1 elsewhere. An attempt lasts 300 + task_index seconds.
        """
        trial = self.open_trial()
        if run_count is None:
            run_count = self.protocol["gate_3"]["runs_per_task"] if split == "fresh" else 1
        blob = trial.blobs.put(PRIVATE_TEXT)
        output_blobs = {"diff": blob, "stdout": blob, "stderr": blob}
        details_by_result = {}
        records = []
        for task_index, task in enumerate(read_tasks_in_split(trial.ledger, split)):
            for run in range(1, run_count + 1):
                result = get_result(task_index, run)
                if result is None:
                    continue
                grade = _GRADE_BY_RESULT.get(result, {"outcome": "unresolved", "reason": result})
                if result not in details_by_result:
                    details_by_result[result] = trial.blobs.put(Grade(**grade, log=PRIVATE_TEXT).model_dump_json())
                start = build_start_record(trial, task, agent, run, split, purpose or _PURPOSE_BY_SPLIT[split])
                capture = AttemptCaptured(
                    attempt=start.attempt,
                    exit_code=0,
                    stopped_by=None if result in _GRADE_BY_RESULT else result,
                    seconds=300 + task_index,
                    usage=usage,
                    **output_blobs,
                )
                grading = AttemptGraded(attempt=start.attempt, details=details_by_result[result], **grade)
                records += [start, capture, grading]
        return self.add_records(*records)

    def record_egress(self, split: str, recipient: str | None, route="export") -> Self:
        """Record that the statements and snapshots of the tasks of `split` were sent to `recipient`."""
        task_ids = [task.id for task in read_tasks_in_split(self.open_trial().ledger, split)]
        egress = Egress(tasks=task_ids, recipient=recipient, route=route, parts=("statement", "snapshot"))
        return self.add_records(egress)

    def _serialize_protocol(self) -> str:
        return yaml.safe_dump(self.protocol, sort_keys=False)


def build_scripted_agent(side, solve_condition="true", **settings) -> dict:
    """Return the settings of an agent that solves the sample tasks for which the shell test `solve_condition` holds.

    In `solve_condition`, $n is the feature's number.
    """
    command = SOLVER_COMMAND.replace("if true", f"if {solve_condition}")
    return {"side": side, "command": command, "simulated": True} | settings


def build_start_record(trial: Trial, task: Task, agent: str, run: int, split, purpose) -> AttemptStarted:
    """Return the record with which the runner would start this attempt."""
    return AttemptStarted(
        attempt=resolve_attempt_id(trial, task, agent, run),
        task=task.id,
        agent=agent,
        run=run,
        configuration=compute_configuration_hash(trial, agent),
        conditions=resolve_conditions_hash(trial, task),
        split=split,
        purpose=purpose,
        simulated=trial.protocol.get_agent(agent).simulated,
    )


def resolve_first(task_count: int):
    """Return a `get_result` for `add_synthetic_attempts` that resolves every run of the first `task_count` tasks."""
    return lambda task_index, run: task_index < task_count


def create_trial(directory: Path, repo: GitRepo, repository_settings=None, **sections) -> Trial:
    """Write or overwrite the protocol as `TrialBuilder.from_repo` does, and open the trial."""
    return TrialBuilder.from_repo(directory, repo, repository_settings, **sections).open_trial()


def create_mined_trial(parent_directory: Path, older_count=1, fresh_count=0, **sections) -> tuple[Trial, GitRepo]:
    """Return a mined but unsplit trial and its repository, laid out as by `TrialBuilder.from_sample_repo`."""
    builder = TrialBuilder.from_sample_repo(parent_directory, older_count, fresh_count, **sections)
    return builder.mine_tasks().open_trial(), builder.repo


def copy_trial(trial: Trial, parent_directory: Path) -> Trial:
    """Copy `trial` to `parent_directory`/trial, and open the copy."""
    return TrialBuilder.from_directory(trial.directory).copy_to(parent_directory / "trial").open_trial()
