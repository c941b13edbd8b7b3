"""After `register`, a change of any one input leaves the attempt the same, stops the command, or lowers the label."""

import os
import random
import shutil
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import pytest

from gates.registration.changes import require_registration
from gates.registration.records import Registration
from gates.resolution.gate import run_gate_3
from harness.errors import InvalidInputError
from harness.runner import driver
from harness.storage.attempts import read_attempts
from harness.storage.tasks import read_tasks_in_split
from tests.support.trials import TrialBuilder, build_scripted_agent

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("BAKEOFF_TEST_SEED", "17"))
PROBE_COMMAND = (
    'cd "$MOUNT"; find . -printf "%p %m %T@ %l\\n" | sort; cat run.sh link; cd /workspace; '
    'cat AGENTS.md "$BAKEOFF_STATEMENT"; ls -A ~/skills; env | sort; node; extra; search; lookup'
)
"""Prints every input that reaches the agent."""


@dataclass
class SealedTrial:
    """A registered trial, and the host files that its challenger `theirs` uses."""

    builder: TrialBuilder
    host_directory: Path
    monkeypatch: pytest.MonkeyPatch
    text: str = "changed"

    def get_path(self, name: str) -> Path:
        return self.builder.directory / name

    def move_trial(self) -> None:
        self.builder.directory = self.builder.directory.rename(self.host_directory / f"moved-{self.text}")

    def shadow_program(self, name: str) -> None:
        """Put another program `name` first on the caller's PATH."""
        write_script(self.host_directory / "other/bin" / name, f"echo {self.text}")
        self.monkeypatch.setenv("PATH", str(self.host_directory / "other/bin"), prepend=os.pathsep)

    def replace_symlink(self) -> None:
        self.get_path("agent/link").unlink()
        self.get_path("agent/link").symlink_to("run.sh")

    def replace_statement(self) -> None:
        trial = self.builder.open_trial()
        task = read_tasks_in_split(trial.ledger, "fresh")[0]
        self.builder.add_records(task.model_copy(update={"statement": trial.blobs.put(self.text)}))

    def update_repository(self, **settings) -> None:
        self.builder.protocol["repositories"]["sample"] |= settings

    def run_probe(self) -> tuple[str, str, str]:
        """Run the challenger's first attempt of gate 3, and return its id, output and outcome."""
        trial = self.builder.open_trial()
        require_registration(trial)
        task = read_tasks_in_split(trial.ledger, "fresh")[0]
        [attempt] = driver.run_attempts(trial, [driver.AttemptRequest(task, "theirs", 1)], purpose="gate_3").attempts
        return attempt.id, trial.blobs.get_text(attempt.capture.stdout), attempt.outcome


def write_script(path: Path, command: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{command}\n")
    path.chmod(0o755)


@pytest.fixture(scope="module")
def create_sealed_trial(tmp_path_factory):
    """A function that restores one registered trial. The paths never vary, since they are inputs too."""
    root = tmp_path_factory.mktemp("sealed")
    host_directory = root / "host"
    host_directory.mkdir()
    trial_directory = host_directory / "trial"
    builder = TrialBuilder.from_sample_repo(root, older_count=1, fresh_count=6, suite={"dev": 1})
    builder = builder.mine_tasks().split_tasks().copy_to(trial_directory)

    for name, text in {"agent/run.sh": "run", "agent/data": "data", "AGENTS.md": "notes", "skills/git": "git"}.items():
        (trial_directory / name).parent.mkdir(exist_ok=True)
        (trial_directory / name).write_text(f"{text}\n")
    (trial_directory / "agent/link").symlink_to("data")
    write_script(trial_directory / "tools/search.sh", ". ./tools/helper.sh; nested")
    write_script(trial_directory / "tools/helper.sh", "echo sealed helper")
    for name in ("node", "lookup", "nested"):
        write_script(host_directory / "sealed/bin" / name, f"echo sealed {name}")
    write_script(host_directory / "toolchain/bin/extra", "echo sealed extra")

    builder.protocol["repositories"]["sample"]["toolchain"] = [str(host_directory / "toolchain")]
    builder.agents["theirs"] = build_scripted_agent(
        "challenger",
        mounts=["agent"],
        files={"AGENTS.md": "AGENTS.md", "~/skills": "skills"},
        env={"MOUNT": str(trial_directory / "agent")},
        host_tools={
            "search": {"command": "./tools/search.sh", "stops_at_base_commit": True},
            "lookup": {"command": "lookup", "stops_at_base_commit": True},
        },
    )
    builder.agents["theirs"]["command"] = f"{PROBE_COMMAND}; {builder.agents['theirs']['command']}"
    builder.update_protocol(gate_3={"tasks": 6, "runs_per_task": 1, "null_result_means": "We decide on price."})
    search_path = os.pathsep.join([str(host_directory / "sealed/bin"), os.environ["PATH"]])
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PATH", search_path)
        builder.register()
    shutil.copytree(host_directory, root / "template", symlinks=True)

    def create(monkeypatch):
        shutil.rmtree(host_directory)
        shutil.copytree(root / "template", host_directory, symlinks=True)
        monkeypatch.setenv("PATH", search_path)
        return SealedTrial(TrialBuilder.from_directory(trial_directory), host_directory, monkeypatch)

    return create


@pytest.fixture
def sealed(create_sealed_trial, monkeypatch):
    return create_sealed_trial(monkeypatch)


@pytest.fixture(scope="module")
def expected_attempt(create_sealed_trial):
    with pytest.MonkeyPatch.context() as monkeypatch:
        attempt = create_sealed_trial(monkeypatch).run_probe()
    assert attempt[1].endswith("sealed node\nsealed extra\nsealed helper\nsealed nested\nsealed lookup\n")
    assert attempt[2] == "resolved"
    return attempt


NEUTRAL_CHANGES = {
    "mount_git_directory": lambda sealed: write_script(sealed.get_path("agent/.git/hook"), sealed.text),
    "mount_bytecode": lambda sealed: write_script(sealed.get_path("agent/__pycache__/a.pyc"), sealed.text),
    "mount_timestamp": lambda sealed: os.utime(sealed.get_path("agent/data"), (5, 5)),
    "mount_group_mode": lambda sealed: sealed.get_path("agent/data").chmod(0o670),
    "files_cache_directory": lambda sealed: write_script(sealed.get_path("skills/.ruff_cache/a"), sealed.text),
    "node_on_path": lambda sealed: sealed.shadow_program("node"),
    "python_on_path": lambda sealed: sealed.shadow_program("python3"),
    "host_tool_on_path": lambda sealed: sealed.shadow_program("lookup"),
    "nested_program_on_path": lambda sealed: sealed.shadow_program("nested"),
    "caller_variable": lambda sealed: sealed.monkeypatch.setenv("MOUNT", sealed.text),
    "trial_name": lambda sealed: sealed.builder.update_protocol(name=sealed.text),
    "trial_location": SealedTrial.move_trial,
}
EFFECTIVE_CHANGES = {
    "mount_content": lambda sealed: sealed.get_path("agent/run.sh").write_text(sealed.text),
    "mount_new_file": lambda sealed: sealed.get_path(f"agent/{sealed.text}").touch(),
    "mount_executable_bit": lambda sealed: sealed.get_path("agent/run.sh").chmod(0o755),
    "mount_symlink_target": SealedTrial.replace_symlink,
    "file_content": lambda sealed: sealed.get_path("AGENTS.md").write_text(sealed.text),
    "file_removed": lambda sealed: sealed.get_path("skills/git").unlink(),
    "host_tool_script": lambda sealed: write_script(sealed.get_path("tools/search.sh"), f"echo {sealed.text}"),
    "host_tool_helper": lambda sealed: write_script(sealed.get_path("tools/helper.sh"), f"echo {sealed.text}"),
    "host_tool_program": lambda sealed: write_script(sealed.host_directory / "sealed/bin/lookup", sealed.text),
    "host_tool_nested_program": lambda sealed: write_script(sealed.host_directory / "sealed/bin/nested", sealed.text),
    "tool_executable": lambda sealed: write_script(sealed.host_directory / "sealed/bin/node", f"echo {sealed.text}"),
    "tool_removed": lambda sealed: (sealed.host_directory / "sealed/bin/node").unlink(),
    "toolchain_content": lambda sealed: write_script(sealed.host_directory / "toolchain/bin/extra", sealed.text),
    "toolchain_key": lambda sealed: sealed.update_repository(toolchain=[]),
    "repository_variable": lambda sealed: sealed.update_repository(env={"NAME": sealed.text}),
    "test_command": lambda sealed: sealed.update_repository(test=f"echo {sealed.text}"),
    "agent_variable": lambda sealed: sealed.builder.update_agent("theirs", env={"MOUNT": sealed.text}),
    "agent_model": lambda sealed: sealed.builder.update_agent("theirs", model=sealed.text),
    "agent_timeout": lambda sealed: sealed.builder.update_agent("theirs", timeout="1m"),
    "memory_limit": lambda sealed: sealed.builder.update_protocol(sandbox={"memory": "1G"}),
    "statement": SealedTrial.replace_statement,
}


def apply_changes(sealed: SealedTrial, change_name: str) -> None:
    """Apply the change `change_name` after two random neutral ones, which must not mask it."""
    rng = random.Random(f"{SEED} {change_name}")
    for name in [*rng.sample(sorted(NEUTRAL_CHANGES), 2), change_name]:
        sealed.text = f"text{rng.getrandbits(32)}"
        (NEUTRAL_CHANGES | EFFECTIVE_CHANGES)[name](sealed)


@pytest.mark.parametrize("change_name", NEUTRAL_CHANGES)
def test_neutral_change_gives_same_attempt(expected_attempt, sealed, change_name):
    apply_changes(sealed, change_name)

    assert sealed.run_probe() == expected_attempt


@pytest.mark.parametrize("change_name", EFFECTIVE_CHANGES)
def test_effective_change_stops_gate_3_before_any_attempt(sealed, change_name):
    apply_changes(sealed, change_name)
    trial = sealed.builder.open_trial()

    with pytest.raises(InvalidInputError) as raised:
        run_gate_3(trial)

    assert raised.value.code in ("unsealed_changes", "toolchain_changed")
    assert not read_attempts(trial.ledger)


@pytest.mark.parametrize("change_name", ["host_tool_helper", "tool_executable", "toolchain_content", "mount_content"])
def test_amended_change_after_result_lowers_label(sealed, change_name):
    sealed.builder.add_synthetic_attempts("ours", lambda *_: False).add_synthetic_attempts("theirs", lambda *_: True)
    assert run_gate_3(sealed.builder.open_trial())[0][0].label == "CAPABILITY"

    apply_changes(sealed, change_name)
    sealed.builder.amend_registration("An update.")
    sealed.builder.add_synthetic_attempts("ours", lambda *_: False).add_synthetic_attempts("theirs", lambda *_: True)

    assert run_gate_3(sealed.builder.open_trial())[0][0].label == "EXPLORATORY"


@pytest.mark.parametrize(
    ("change_name", "expected_code"),
    [
        ("mount_content", None),
        ("file_content", None),
        ("host_tool_script", "host_tool_changed"),
        ("tool_executable", "toolchain_changed"),
    ],
)
def test_change_during_batch_never_reaches_attempt(expected_attempt, sealed, monkeypatch, change_name, expected_code):
    run_agent = driver.run_agent

    def change_input_and_run_agent(*arguments, **options):
        EFFECTIVE_CHANGES[change_name](sealed)
        return run_agent(*arguments, **options)

    monkeypatch.setattr(driver, "run_agent", change_input_and_run_agent)
    if expected_code is None:
        assert sealed.run_probe() == expected_attempt
        return

    with pytest.raises(InvalidInputError) as raised:
        sealed.run_probe()
    assert raised.value.code == expected_code
    assert not any(attempt.final for attempt in read_attempts(sealed.builder.open_trial().ledger).values())


def test_unrelated_amendment_does_not_seal_changed_toolchain(sealed):
    EFFECTIVE_CHANGES["tool_executable"](sealed)
    sealed.builder.update_agent("theirs", model="m2").amend_registration("A new model.")

    with pytest.raises(InvalidInputError) as raised:
        sealed.run_probe()
    assert raised.value.code == "toolchain_changed"

    sealed.builder.amend_registration("A new Node.js.")
    assert sealed.builder.open_trial().ledger.find_last_record(Registration).changes == (
        "repositories.sample: toolchain changed",
    )
    assert "changed\nsealed extra" in sealed.run_probe()[1]


def test_seal_without_pins_survives_move_and_is_pinned_at_first_attempt(expected_attempt, sealed):
    registration = sealed.builder.open_trial().ledger.find_last_record(Registration)
    ledger_path = sealed.builder.open_trial().ledger.path
    lines = ledger_path.read_text().splitlines(keepends=True)
    ledger_path.write_text("".join(takewhile(lambda line: '"kind":"toolchain_pinned"' not in line, lines)))
    sealed.builder.add_records(registration)  # Release 0.2.0 wrote no pins.

    sealed.move_trial()
    assert sealed.run_probe() == expected_attempt

    EFFECTIVE_CHANGES["host_tool_script"](sealed)
    with pytest.raises(InvalidInputError) as raised:
        sealed.run_probe()
    assert raised.value.code == "unsealed_changes"


def test_ledger_has_no_host_path(sealed):
    assert str(sealed.host_directory) not in sealed.builder.open_trial().ledger.path.read_text()
