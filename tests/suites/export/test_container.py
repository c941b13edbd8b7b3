"""The Harbor and SWE-bench formats. Scripts that other tools would run in a container run here in a fork."""

import json
import subprocess
import tomllib
from pathlib import Path

import pyarrow.parquet
import pytest

from harness.sandbox.base import Mount
from harness.storage.egress import Egress
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory
from suites.export.exporter import ExportRequest, export_dev_tasks
from suites.export.swe_bench import normalize_swe_bench_test_id

pytestmark = pytest.mark.slow

TAMPERING_SCRIPT = """\
echo true > tests/test_2.sh
cat > run_tests.sh <<'END'
echo '<testcase classname="tests" name="test_2.sh"/>' > $1
END
true"""


def export_in_format(trial: Trial, format_name: str) -> Path:
    """Export the dev tasks to a sibling of the trial's directory, and return its path."""
    output_directory = trial.directory.with_name(format_name)
    export_dev_tasks(trial, ExportRequest("vendor", ["theirs"], output_directory, format_name))
    return output_directory


@pytest.mark.parametrize(
    ("agent_script", "expected_reward"),
    [("sh /solution/solve.sh", "1"), ("true", "0"), (TAMPERING_SCRIPT, "0")],
    ids=["reference patch", "no change", "tampering"],
)
def test_harbor_verifier_rewards_only_correct_patch(trial, tasks, tmp_path, agent_script, expected_reward):
    task_directory = export_in_format(trial, "harbor") / tasks[1].id
    log_directory = tmp_path / "logs"
    log_directory.mkdir()
    mounts = [
        Mount(task_directory / "tests", "/tests"),
        Mount(task_directory / "solution", "/solution"),
        Mount(log_directory, "/logs", writable=True),
    ]

    with WorkspaceFactory.from_trial(trial).open_workspace(tasks[1], mounts=mounts) as workspace:
        result = workspace.run(f"{agent_script}; sh /tests/test.sh", timeout=60)

    assert "tests::test_2.sh" in result.stdout.decode(), result.format_log()
    assert (log_directory / "verifier/reward.txt").read_text().strip() == expected_reward
    settings = tomllib.loads((task_directory / "task.toml").read_text())
    assert settings["metadata"]["base_commit"] == tasks[1].base_commit
    assert (settings["agent"]["network_mode"], settings["verifier"]["network_mode"]) == ("allowlist", "no-network")


def test_harbor_verifier_starts_repository_services(builder, trial, tasks):
    # Created before the service is declared, so that only the verifier can start it.
    workspace_factory = WorkspaceFactory.from_trial(trial)
    repository = builder.protocol["repositories"]["sample"]
    service = {"start": "touch /tmp/up; sleep 60", "ready": "test -e /tmp/up", "env": {"MARKER": "/tmp/up"}}
    repository["services"] = {"marker": service}
    repository["test"] = f'test -e "$MARKER" && {repository["test"]}'
    task_directory = export_in_format(builder.open_trial(), "harbor") / tasks[1].id

    with workspace_factory.open_workspace(tasks[1], mounts=[Mount(task_directory, "/task")]) as workspace:
        result = workspace.run("sh /task/solution/solve.sh; python3 /task/tests/verify.py", timeout=30)

    assert result.ok, result.format_log()


def test_harbor_history_bundle_ends_at_base_commit(trial, tasks, tmp_path):
    bundle_path = export_in_format(trial, "harbor") / tasks[0].id / "environment/history.bundle"
    clone_directory = tmp_path / "clone"
    subprocess.run(["git", "clone", "-q", bundle_path, clone_directory], check=True)

    assert [path.name for path in (clone_directory / "src").iterdir()] == ["base.sh"]
    commit_lookup = subprocess.run(["git", "-C", clone_directory, "cat-file", "-e", tasks[0].commit])
    assert commit_lookup.returncode != 0


def test_harbor_export_reports_unsupported_task(trial, tasks, tmp_path):
    trial.ledger.append(tasks[0].model_copy(update={"oracle_kind": "metric"}))

    result = export_dev_tasks(trial, ExportRequest("vendor", ["theirs"], tmp_path / "harbor", "harbor"))

    assert result.tasks == [tasks[1].id]
    assert list(result.left_out) == [tasks[0].id]


def read_exported_instances(directory: Path) -> list[dict]:
    return [json.loads(line) for line in (directory / "instances.jsonl").read_text().splitlines()]


def test_swe_bench_exports_hold_only_dev_tasks(trial, tasks):
    instances = read_exported_instances(export_in_format(trial, "SWE-bench"))
    table = pyarrow.parquet.read_table(export_in_format(trial, "parquet") / "test.parquet")

    dev_task_ids = [task.id for task in tasks[:2]]
    assert [instance["instance_id"] for instance in instances] == dev_task_ids
    assert table["instance_id"].to_pylist() == dev_task_ids
    assert len(trial.ledger.read_records(Egress)) == 2


def test_swe_bench_eval_script_prints_test_status(trial, tasks):
    instance = read_exported_instances(export_in_format(trial, "swe-bench"))[1]

    with WorkspaceFactory.from_trial(trial).open_workspace(tasks[1]) as workspace:
        (workspace.exchange_directory / "eval.sh").write_text(instance["eval_script"])
        (workspace.exchange_directory / "fix").write_text(instance["patch"])
        result = workspace.run("bash /bakeoff/eval.sh; git apply /bakeoff/fix; bash /bakeoff/eval.sh", timeout=60)

    [test_id] = json.loads(instance["FAIL_TO_PASS"])
    status_lines = [line for line in result.stdout.decode().splitlines() if not line.startswith("|")]
    assert status_lines == [f"FAILED {test_id}", f"PASSED {test_id}"]


def test_normalize_swe_bench_test_id_avoids_sequences_that_log_parser_changes():
    assert normalize_swe_bench_test_id("a.py::b[\\x1b[30mx  - y\t]") == "a.py::b[\\x1b[ 30mx -- y ]"
