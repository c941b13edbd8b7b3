"""The guards of steps that cannot be undone, and the results that an open review hides."""

import pytest

from gates.registration.sealing import amend_registration, register_trial
from gates.review.state import close_review_set_early
from gates.stages import list_trial_stages
from harness.errors import InvalidInputError
from harness.storage.attempts import read_attempts
from harness.storage.ledger_snapshot import LedgerSnapshot
from reports.declared import read_declared_facts
from reports.rendering.report_files import render_report_files
from suites.tasks.tuning import log_tuning
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder, resolve_first


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return create_sample_repo(tmp_path_factory.mktemp("guards") / "repo", 1, 0)


@pytest.fixture
def create_builder(tmp_path, repo):
    def create(task_count=4, run_count=1, **sections):
        gate_3 = {"tasks": task_count, "runs_per_task": run_count, "null_result_means": "Nothing changes."}
        return TrialBuilder.from_repo(tmp_path / "trial", repo, gate_3=gate_3, **sections).add_synthetic_tasks(1, 2, 6)

    return create


def get_next_command(builder):
    return next((stage.next for stage in list_trial_stages(builder.open_trial()) if stage.next), None)


def test_gate_3_and_status_wait_for_tuning_budget(create_builder):
    builder = create_builder().update_agent("theirs", tuning={"budget_days": 8}).register()
    assert get_next_command(builder).startswith("bakeoff suite export --to theirs")
    builder.record_egress("dev", "theirs")
    log_tuning(builder.open_trial(), "theirs", 7)
    assert get_next_command(builder) == "bakeoff tuning log theirs --days D"

    error = builder.run_command_json("gate", "3", expected_exit_code=2, in_process=True)

    assert error["code"] == "tuning_budget_unspent"
    assert read_attempts(builder.open_trial().ledger) == {}
    log_tuning(builder.open_trial(), "theirs", 1)
    assert get_next_command(builder) == "bakeoff gate 3"


def test_unspent_budget_does_not_block_gate_3_that_has_started(create_builder):
    builder = create_builder(task_count=6).update_agent("theirs", tuning={"budget_days": 8}).register()
    builder.add_synthetic_attempts("ours", resolve_first(0))
    assert get_next_command(builder) == "bakeoff gate 3"

    builder.add_synthetic_attempts("theirs", resolve_first(6))
    assert builder.run_command_json("gate", "3", in_process=True)["verdict"] == "challenger_wins"


@pytest.mark.parametrize(("task_count", "run_count"), [(1, 1), (1, 3), (3, 1)])
def test_register_rejects_design_without_possible_winner(create_builder, task_count, run_count):
    builder = create_builder(task_count, run_count)
    with pytest.raises(InvalidInputError) as error:
        register_trial(builder.open_trial())
    assert error.value.code == "no_possible_winner"
    assert "at least 4 tasks" in error.value.next_step


def test_amend_checks_only_changed_design(create_builder):
    builder = create_builder(task_count=2).register()
    amend_registration(builder.update_agent("theirs", timeout="1m").open_trial(), "A shorter timeout")

    builder.update_protocol(held_out={})
    with pytest.raises(InvalidInputError) as error:
        amend_registration(builder.open_trial(), "A second comparison")
    assert error.value.code == "no_possible_winner"


@pytest.mark.slow
def test_register_prints_the_power_that_plan_computes(create_builder):
    builder = create_builder(task_count=6, run_count=3)
    expected_power = builder.run_command_json("plan", in_process=True)["design"]["power"]

    assert builder.run_command_json("register", in_process=True)["power"]["gate_3"]["power"] == expected_power
    assert f"{expected_power['30']:.0%} at 30 points" in builder.run_command("register", in_process=True).stdout


@pytest.mark.slow
def test_agent_check_before_split_asks_before_it_retires_a_task(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=0, fresh_count=1).mine_tasks()

    error = builder.run_command_json("agent", "check", "theirs", expected_exit_code=2, in_process=True)
    assert error["code"] == "check_would_retire_task"
    assert read_attempts(builder.open_trial().ledger) == {}

    first_attempt_id = builder.run_command_json("agent", "check", "theirs", "--anyway", in_process=True)["id"]
    assert builder.run_command_json("agent", "check", "theirs", in_process=True)["id"] == first_attempt_id


@pytest.mark.slow
def test_open_review_hides_results_until_it_closes(tmp_path):
    builder = TrialBuilder.from_sample_repo(
        tmp_path, older_count=2, suite={"dev": 1}, held_out={}, gate_2={"tasks": 1, "reviewers": 1}
    )
    builder.update_agent("ours", command="echo tried > notes.txt").mine_tasks().split_tasks().register()
    builder.run_command("gate", "2", expected_exit_code=3, in_process=True)
    run_arguments = ("run", "--split", "held_out", "--agent", "ours", "--agent", "theirs")
    query = ("sql", "select distinct outcome from attempts")

    result = builder.run_command_json(*run_arguments, in_process=True)
    assert {attempt["outcome"] for attempt in result["attempts"]} == {"hidden"}
    assert result["comparisons"] == []
    assert "resolved" not in builder.run_command(*run_arguments, in_process=True).stdout
    assert "resolved" not in builder.run_command(*query, in_process=True).stdout
    rendered = render_report_files(
        LedgerSnapshot(builder.open_trial().ledger), read_declared_facts(builder.open_trial())
    )
    assert [runs.grid for runs in rendered.report.rounds[0].agents] == [{}, {}]
    assert "resolved" not in rendered.texts["attempts.csv"]
    attempt_id = result["attempts"][1]["id"]
    error = builder.run_command_json("attempt", attempt_id, expected_exit_code=2, in_process=True)
    assert error["code"] == "attempt_under_review"

    close_review_set_early(builder.open_trial(), "No reviewer is available.")
    assert builder.run_command_json(*run_arguments, in_process=True)["difference"]["estimate"] == 1
    assert builder.run_command_json("attempt", attempt_id, in_process=True)["outcome"] == "resolved"
    assert "resolved" in builder.run_command(*query, in_process=True).stdout
