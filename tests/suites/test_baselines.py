"""Baselines: mining defers the entire suite, and no regression or broken suite goes unnoticed because of it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gates.registration.changes import list_unsealed_changes
from gates.resolution.gate import run_gate_3
from gates.resolution.run import RunAgentsRequest, run_agents
from harness.errors import InfrastructureError, InvalidInputError
from harness.oracles.tests import RequiredTests
from harness.runner.attempt_identity import resolve_conditions_hash
from harness.runner.driver import AttemptRequest, run_attempts
from harness.runner.grading import PatchGrader
from harness.storage.attempts import AttemptCaptured, AttemptStarted
from harness.storage.baselines import Baseline, BaselineRecorded
from harness.storage.tasks import Split, Task, read_tasks
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS
from reports.verification.record_checks import find_ledger_inconsistencies
from suites.export.exporter import ExportRequest, export_dev_tasks
from suites.revalidation import retry_invalid_tasks, select_runnable_tasks, select_valid_tasks
from suites.tasks.listing import read_required_tests
from suites.validation.admission import embed_baseline
from tests.support.repos import SOLVER_COMMAND, create_sample_repo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

BASE_TEST = "tests::test_base.sh"
REGRESSION_PATCH = b"""\
diff --git a/src/base.sh b/src/base.sh
--- a/src/base.sh
+++ b/src/base.sh
@@ -1 +1 @@
-echo base
+echo broken
"""
# It runs only in the entire suite, and removes the report while feature 3 is the latest.
REPORT_REMOVING_TEST = '[ ! -e src/feature_3.sh ] || [ -e src/feature_4.sh ] || rm "$report"\n'


@pytest.fixture(scope="module")
def template_builder(tmp_path_factory):
    """A trial whose tasks 1 and 2 are dev, and 3 and 4 are fresh. Task 3's entire suite gives no report."""
    directory = tmp_path_factory.mktemp("baselines")
    files = {"tests/test_report.sh": REPORT_REMOVING_TEST, "tests/test_tool.sh": '[ -n "$(command -v tool)" ]\n'}
    repo = create_sample_repo(directory / "repo", older_count=2, fresh_count=2, files=files)
    gate_3 = {"tasks": 2, "runs_per_task": 1, "null_result_means": "Price decides."}
    builder = TrialBuilder.from_repo(directory / "trial", repo, suite={"dev": 2}, gate_3=gate_3)
    return builder.mine_tasks(jobs=1).split_tasks()


@pytest.fixture
def builder(template_builder, tmp_path):
    return template_builder.copy_to(tmp_path / "trial")


def get_feature_task(trial: Trial, number: int) -> Task:
    return list(read_tasks(trial.ledger).values())[number - 1]


def list_baseline_task_ids(trial: Trial) -> list[str]:
    return [record.task for record in trial.ledger.read_records(BaselineRecorded)]


def test_apply_baseline_omits_flaky_and_waived_tests():
    partial_tests = RequiredTests(
        selection=["a.py"], fail_to_pass=["a", "waived"], flaky=["flaky"], needs_baseline=True
    )
    baseline = Baseline(passed=["a", "flaky", "other", "waived"], not_passed=["failed"])

    required_tests = partial_tests.waive(["waived"]).apply_baseline(baseline)

    assert required_tests.in_whole_suite == ("a", "other")
    assert required_tests.not_required_in_whole_suite == ("failed", "flaky", "waived")
    assert not {"needs_baseline", "flaky", "hangs_on_base"} & required_tests.model_dump().keys()


def test_mining_runs_entire_suite_for_only_first_task(builder):
    trial = builder.open_trial()

    assert len(read_tasks(trial.ledger)) == 4
    assert list_baseline_task_ids(trial) == [get_feature_task(trial, 4).id]
    assert BASE_TEST in read_required_tests(trial, get_feature_task(trial, 4)).pass_to_pass
    assert read_required_tests(trial, get_feature_task(trial, 1)).needs_baseline


def test_parallel_and_resumed_mining_runs_entire_suite_once(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=4)

    trial = builder.mine_tasks(limit=3, jobs=3).mine_tasks().open_trial()

    assert len(read_tasks(trial.ledger)) == 4
    assert len(list_baseline_task_ids(trial)) == 1


def test_mining_runs_entire_suite_in_each_environment(tmp_path):
    repo = create_sample_repo(tmp_path / "repo", older_count=2)
    repo.commit("Add a dependency", {"requirements.txt": "library\n"})
    repo.add_feature(3)

    trial = TrialBuilder.from_repo(tmp_path / "trial", repo, {"setup": "true"}).mine_tasks().open_trial()

    assert len(list_baseline_task_ids(trial)) == 2


def test_mining_stops_if_entire_suite_cannot_run(tmp_path):
    repo = create_sample_repo(tmp_path / "repo", older_count=2, files={"tests/test_report.sh": 'rm "$report"\n'})
    builder = TrialBuilder.from_repo(tmp_path / "trial", repo)

    with pytest.raises(InfrastructureError, match="running the entire suite") as raised:
        builder.mine_tasks(jobs=2)

    assert raised.value.code == "no_tasks_mined"
    assert not read_tasks(builder.open_trial().ledger)


def test_grading_makes_baseline_once_and_only_for_passing_diff(builder):
    trial = builder.open_trial()
    task = get_feature_task(trial, 1)
    grader = PatchGrader(trial)

    assert grader.grade_patch(task, REGRESSION_PATCH).reason == "tests_failed"
    assert task.id not in list_baseline_task_ids(trial)

    patches = [trial.blobs.get(task.solution) + suffix for suffix in (REGRESSION_PATCH, b"")]
    with ThreadPoolExecutor(2) as executor:
        regression_grade, reference_grade = executor.map(lambda patch: grader.grade_patch(task, patch), patches)

    assert regression_grade.failed_tests == (BASE_TEST,)
    assert reference_grade.outcome == "resolved"
    assert list_baseline_task_ids(trial).count(task.id) == 1
    assert get_feature_task(trial, 1) == task


def test_run_detects_regression_outside_changed_tests(builder):
    builder.update_agent("theirs", command=f"{SOLVER_COMMAND}; echo 'echo broken' > src/base.sh")
    trial = builder.open_trial()

    [attempt] = run_agents(trial, RunAgentsRequest(["theirs"], task_ids=[get_feature_task(trial, 1).id])).attempts

    assert attempt.grade.reason == "broke_tests"


def test_gate_3_stops_before_first_attempt_if_suite_cannot_run(builder):
    trial = builder.register().open_trial()
    broken_task = get_feature_task(trial, 3)

    with pytest.raises(InvalidInputError, match=broken_task.id) as raised:
        run_gate_3(trial)

    assert raised.value.code == "sealed_task_invalid"
    assert not trial.ledger.read_records(AttemptStarted)
    retry_invalid_tasks(trial, None, NULL_PROGRESS)
    invalid_task = get_feature_task(trial, 3)
    assert invalid_task.invalid_reason == "no_report"
    assert "running the entire suite" in trial.blobs.get_text(invalid_task.invalid_log)


def test_first_held_out_attempt_waits_for_baselines_of_entire_comparison(builder):
    task_ids = list(read_tasks(builder.open_trial().ledger))
    split = builder.open_trial().ledger.find_last_record(Split)
    builder.add_records(split.model_copy(update={"tasks": dict.fromkeys(task_ids[1:3], "held_out")}))
    trial = builder.update_protocol(gate_3=None, held_out={"runs_per_task": 1}).register().open_trial()

    with pytest.raises(InvalidInputError, match=task_ids[2]):
        run_agents(trial, RunAgentsRequest(["ours"], task_ids=[task_ids[1]]))

    assert not trial.ledger.read_records(AttemptStarted)


def test_driver_starts_no_agent_without_baseline(builder):
    trial = builder.open_trial()

    [attempt] = run_attempts(trial, [AttemptRequest(get_feature_task(trial, 3), "theirs", 1)], purpose="run").attempts

    assert attempt.outcome == "error"
    assert not trial.ledger.read_records(AttemptCaptured)


def test_baseline_keeps_seal(builder):
    task = get_feature_task(builder.open_trial(), 2)
    split = builder.open_trial().ledger.find_last_record(Split)
    trial = builder.add_records(split.model_copy(update={"tasks": {task.id: "held_out"}})).register().open_trial()
    conditions = resolve_conditions_hash(trial, task)

    assert select_runnable_tasks(trial, [task]) == [task]

    assert task.id in list_baseline_task_ids(trial)
    assert resolve_conditions_hash(trial, get_feature_task(trial, 2)) == conditions
    assert not list_unsealed_changes(trial)


def test_baseline_is_not_made_where_reference_patch_fails(builder):
    builder.protocol["repositories"]["sample"]["build"] = "rm src/feature_1.sh src/base.sh"
    trial = builder.mark_tasks_valid().open_trial()
    task = get_feature_task(trial, 1)

    assert select_runnable_tasks(trial, [task]) == [task]

    assert task.id not in list_baseline_task_ids(trial)


def test_unsealed_setting_that_changes_baseline_changes_conditions(builder, tmp_path):
    trial = builder.open_trial()
    task = get_feature_task(trial, 4)
    conditions = resolve_conditions_hash(trial, task)

    trial = builder.update_protocol(sandbox={"memory": "3G"}).open_trial()
    [equivalent_task] = select_valid_tasks(trial, [task])
    assert resolve_conditions_hash(trial, equivalent_task) == conditions

    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "tool").touch(mode=0o755)
    builder.protocol["repositories"]["sample"]["toolchain"] = [str(tmp_path / "tools")]
    trial = builder.open_trial()
    [changed_task] = select_valid_tasks(trial, [task])
    assert resolve_conditions_hash(trial, changed_task) != conditions
    assert "tests::test_tool.sh" in read_required_tests(trial, changed_task).pass_to_pass


def test_revalidation_keeps_oracle_that_holds_its_baseline(builder):
    trial = builder.open_trial()
    [record] = trial.ledger.read_records(BaselineRecorded)
    task = embed_baseline(trial, get_feature_task(trial, 4), record.read_results(trial.blobs))
    trial = builder.add_records(task).update_protocol(sandbox={"memory": "3G"}).open_trial()

    [new_task] = select_valid_tasks(trial, [task])

    assert new_task.revalidated
    assert new_task.oracle == task.oracle


def test_export_includes_baselines(builder, tmp_path):
    export_dev_tasks(builder.open_trial(), ExportRequest("theirs", ["theirs"], tmp_path / "kit"))

    kit = Trial(tmp_path / "kit")
    for number in (1, 2):
        assert BASE_TEST in read_required_tests(kit, get_feature_task(kit, number)).in_whole_suite
    assert not list_baseline_task_ids(kit)


def test_verification_rejects_win_without_baseline(builder):
    builder.add_synthetic_attempts("theirs", lambda task_index, run: True, split="dev")

    messages = list(find_ledger_inconsistencies(builder.open_trial().ledger))

    assert len(messages) == 2
    assert all("has no baseline" in message for message in messages)
