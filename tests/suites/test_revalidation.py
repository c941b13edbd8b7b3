"""Tasks whose settings change after they were validated."""

import json

import pytest

from gates.compatibility.gate import run_agent_smoke_test, run_gate_1
from gates.registration.changes import list_unsealed_changes
from gates.registration.records import Registration
from gates.resolution.gate import run_gate_3
from gates.resolution.run import RunAgentsRequest, run_agents
from gates.stages import list_trial_stages
from harness.errors import InvalidInputError
from harness.storage.attempts import AttemptStarted
from harness.storage.tasks import Task, read_split, read_tasks
from harness.trial import Trial
from harness.workspace.images.pins import pin_trial_images
from suites.editing.edits import edit_statement
from suites.export.exporter import ExportRequest, export_dev_tasks
from suites.importers.predictions import Prediction, grade_predictions
from suites.revalidation import select_valid_tasks
from suites.tasks.listing import read_required_tests
from suites.tasks.validity import TaskValidityIndex
from tests.support.repos import TEST_COMMAND
from tests.support.resolution import ResolutionTrialBuilder
from tests.support.trials import TrialBuilder, build_start_record

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def template_builder(tmp_path_factory):
    """A trial whose tasks 1 and 2 are dev, 3 is held out, and 4 is fresh."""
    builder = TrialBuilder.from_sample_repo(
        tmp_path_factory.mktemp("revalidation"),
        older_count=3,
        fresh_count=1,
        suite={"dev": 2},
        gate_3={"tasks": 1, "runs_per_task": 1, "null_result_means": "Price decides."},
    )
    return builder.mine_tasks().split_tasks()


@pytest.fixture
def builder(template_builder, tmp_path):
    return template_builder.copy_to(tmp_path / "trial")


@pytest.fixture
def settings(builder):
    return builder.protocol["repositories"]["sample"]


def format_solving_build(number: int) -> str:
    """Return a `build` under which the test of feature `number` passes on the base."""
    return f"echo 'echo the answer of feature {number} is {number * 7}' > src/feature_{number}.sh"


def list_tasks(builder) -> list[Task]:
    return list(read_tasks(builder.open_trial().ledger).values())


def count_stale_tasks(trial: Trial) -> int:
    index = TaskValidityIndex(trial)
    return sum(index.find_current_version(task) is None for task in read_tasks(trial.ledger).values())


def get_tasks_detail(builder) -> str:
    return list_trial_stages(builder.open_trial())[0].detail


def remove_recorded_settings(builder) -> None:
    """Store the tasks as release 0.2.0 did."""
    builder.add_records(*(task.model_copy(update={"settings": ""}) for task in list_tasks(builder)))


def test_invalid_task_is_left_out_and_returns_with_its_settings(builder, settings, monkeypatch):
    original_task, other_task, *_ = list_tasks(builder)
    split_by_task = read_split(builder.open_trial().ledger)
    settings["build"] = format_solving_build(1)
    assert "4 stale" in get_tasks_detail(builder)

    result = run_agents(builder.open_trial(), RunAgentsRequest(["ours"]))

    assert [attempt.start.task for attempt in result.attempts] == [other_task.id]
    assert "2 stale" in get_tasks_detail(builder)
    assert "1 left out" in get_tasks_detail(builder)
    shown_task = builder.run_command_json("suite", "show", original_task.id, in_process=True)
    assert shown_task["invalid_reason"] == "no_failing_test"

    edited_task = edit_statement(builder.open_trial(), list_tasks(builder)[0], "An edited statement")
    del settings["build"]
    monkeypatch.setattr("suites.revalidation.revalidate_test_task", None)
    [restored_task] = select_valid_tasks(builder.open_trial(), [edited_task])

    assert restored_task.oracle == original_task.oracle
    assert restored_task.statement == edited_task.statement
    assert get_tasks_detail(builder) == "4"
    assert read_split(builder.open_trial().ledger) == split_by_task


@pytest.mark.parametrize("origin", ["mined", "imported"])
def test_revalidation_finds_required_tests_again(builder, settings, origin):
    task = list_tasks(builder)[0].model_copy(update={"origin": origin})
    settings["test"] = f"{TEST_COMMAND}; sed -i \"s/classname=.tests./classname='renamed'/\" {{junit}}"
    trial = builder.add_records(task).open_trial()

    [new_task] = select_valid_tasks(trial, [task])

    assert read_required_tests(trial, new_task).fail_to_pass[0].startswith("renamed::")
    unchanged_fields = {"id", "origin", "statement", "statement_by", "solution", "oracle_patch", "date", "depth"}
    assert new_task.model_dump(include=unchanged_fields) == task.model_dump(include=unchanged_fields)


def test_commands_refuse_invalid_task(builder, settings, tmp_path):
    task = list_tasks(builder)[0]
    settings["build"] = format_solving_build(1)
    patch_path = tmp_path / "empty.patch"
    patch_path.touch()

    result = builder.run_command_json("grade", task.id, patch_path, expected_exit_code=2, in_process=True)
    assert "task_invalid" in json.dumps(result)

    trial = builder.open_trial()
    commands = [
        lambda: run_agents(trial, RunAgentsRequest(["ours"], task_ids=[task.id])),
        lambda: grade_predictions(trial, [Prediction(task, "ours", 1, b"", "model")]),
    ]
    for command in commands:
        with pytest.raises(InvalidInputError) as raised:
            command()
        assert raised.value.code == "task_invalid"
    assert trial.ledger.read_records(AttemptStarted) == []


@pytest.mark.parametrize("run_check", [run_gate_1, lambda trial: run_agent_smoke_test(trial, "ours")])
def test_compatibility_checks_use_next_valid_task(builder, settings, run_check):
    settings["build"] = format_solving_build(1)
    trial = builder.update_protocol(gate_1={"tasks": 1}).open_trial()

    run_check(trial)

    assert {start.task for start in trial.ledger.read_records(AttemptStarted)} == {list_tasks(builder)[1].id}


def test_kit_has_only_valid_tasks_and_accepts_them(builder, settings, tmp_path):
    invalid_task, valid_task, *_ = list_tasks(builder)
    settings["build"] = format_solving_build(1)
    builder.update_protocol(sandbox={"processes": 500})

    result = export_dev_tasks(builder.open_trial(), ExportRequest("theirs", ["theirs"], tmp_path / "kit"))

    assert result.tasks == [valid_task.id]
    assert list(result.left_out) == [invalid_task.id]
    assert count_stale_tasks(Trial(tmp_path / "kit")) == 0

    kit_builder = TrialBuilder.from_directory(tmp_path / "kit").update_protocol(sandbox={"processes": 600})
    assert len(select_valid_tasks(kit_builder.open_trial(), list_tasks(kit_builder))) == 1


def test_seal_of_0_2_0_holds_again_after_refused_amendment_is_undone(builder, settings):
    builder.register()
    remove_recorded_settings(builder)
    settings.update(build=format_solving_build(4), toolchain=[str(builder.directory.parent / "tools")])
    (builder.directory.parent / "tools").mkdir()

    with pytest.raises(InvalidInputError) as raised:
        builder.amend_registration("A build step")
    assert raised.value.code == "too_few_fresh_tasks"

    del settings["build"], settings["toolchain"]
    assert list_unsealed_changes(builder.open_trial()) == []
    [comparison], _ = run_gate_3(builder.open_trial())
    assert comparison.label == "CAPABILITY"


def test_amendment_validates_tasks_under_each_new_toolchain(builder, settings, tmp_path):
    tool_directory = tmp_path / "tools"
    tool_directory.mkdir()
    builder.register()
    settings["toolchain"] = [str(tool_directory)]
    builder.amend_registration("A new tool")
    first_hash = list_tasks(builder)[3].toolchain

    (tool_directory / "data").write_text("new")
    builder.amend_registration("A new version of it")

    assert list_tasks(builder)[3].toolchain not in (None, first_hash)
    assert list_unsealed_changes(builder.open_trial()) == []


def test_register_omits_invalid_task(builder, settings):
    settings["build"] = format_solving_build(3)

    terms = builder.register().open_trial().ledger.find_last_record(Registration).terms

    assert list(terms.tasks) == [list_tasks(builder)[3].id]


def test_gate_3_refuses_task_that_unsealed_setting_invalidates(builder):
    builder.register().update_protocol(sandbox={"memory": "1MB"})
    trial = builder.open_trial()

    with pytest.raises(InvalidInputError) as raised:
        run_gate_3(trial)

    assert raised.value.code == "unsealed_changes"
    assert trial.ledger.read_records(AttemptStarted) == []


def test_mine_retries_invalid_task(builder):
    task = list_tasks(builder)[0]
    builder.add_records(task.model_copy(update={"invalid_reason": "setup_failed", "revalidated": True}))

    builder.run_command("suite", "mine", in_process=True)

    assert list_tasks(builder)[0].invalid_reason is None


def test_task_without_settings_is_trusted_only_under_attempted_conditions(builder, settings):
    remove_recorded_settings(builder)
    assert count_stale_tasks(builder.open_trial()) == 4

    builder.add_records(build_start_record(builder.open_trial(), list_tasks(builder)[0], "ours", 1, "dev", "run"))
    assert count_stale_tasks(builder.open_trial()) == 3

    settings["env"] = {"MODE": "other"}
    assert count_stale_tasks(builder.open_trial()) == 4


def test_attempt_after_revalidation_is_no_evidence_for_other_settings(builder):
    remove_recorded_settings(builder)
    [task] = select_valid_tasks(builder.open_trial(), list_tasks(builder)[:1])
    builder.add_records(build_start_record(builder.open_trial(), task, "ours", 1, "dev", "run"))

    builder.update_protocol(sandbox={"processes": 500})

    assert count_stale_tasks(builder.open_trial()) == 4


def test_status_finds_changed_image_without_resolving_it(tmp_path, monkeypatch):
    builder = ResolutionTrialBuilder(tmp_path)
    (tmp_path / "rootfs/bin").mkdir(parents=True)
    builder.protocol["repositories"]["service"]["image"] = "./rootfs"
    pin_trial_images(builder.mark_tasks_valid().open_trial())
    assert get_tasks_detail(builder) == "50"

    (tmp_path / "rootfs/bin/tool").write_text("new")

    assert count_stale_tasks(builder.open_trial()) == 50
    monkeypatch.setattr("harness.workspace.images.sources.ImageSource.resolve_digest", None)
    assert "50 stale" in get_tasks_detail(builder)
