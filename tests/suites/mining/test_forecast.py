"""Tests of the forecast of task counts."""

import pytest

from suites.mining.forecast import TaskForecast, estimate_task_counts
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

GATE_3_SETTINGS = {"null_result_means": "We keep the incumbent."}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return create_sample_repo(tmp_path_factory.mktemp("forecast") / "repo", older_count=10, fresh_count=4)


def list_choice_titles(forecast: TaskForecast) -> list[str]:
    return [choice.partition(":")[0] for choice in forecast.choices]


def test_forecast_counts_splits_and_lists_choices_for_shortfall(tmp_path, repo):
    builder = TrialBuilder.from_repo(tmp_path, repo, suite={"dev": "30%"}, gate_3=GATE_3_SETTINGS | {"tasks": 6})

    forecast = estimate_task_counts(builder.open_trial())

    assert forecast.candidates == {"sample": {"dev": 3, "held_out": 7, "fresh": 4}}
    assert forecast.expected_fresh == 3
    assert list_choice_titles(forecast) == ["More repositories", "A longer window", "A wider interval"]
    assert "fresh_weeks: 23" in forecast.choices[1]  # The eighth candidate is 160 days old.


def test_forecast_lists_no_choices_if_gate_3_can_be_filled(tmp_path, repo):
    builder = TrialBuilder.from_repo(tmp_path, repo, gate_3=GATE_3_SETTINGS | {"tasks": 3})

    assert estimate_task_counts(builder.open_trial()).choices == []


def test_forecast_suggests_earlier_window_without_fresh_candidates(tmp_path, repo):
    builder = TrialBuilder.from_repo(tmp_path, repo, suite={"as_of": "2027-01-01"})

    forecast = estimate_task_counts(builder.open_trial())

    assert list_choice_titles(forecast) == ["More repositories", "An earlier window", "A longer window"]


def test_forecast_counts_left_out_commits_by_reason(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=1)
    repo = builder.repo
    repo.commit("Fix an old bug", {"src/base.sh": "echo old\n"}, days_ago=90)
    repo.commit("Fix a bug", {"src/base.sh": "echo new\n"}, days_ago=9)
    repo.commit("Fix another bug", {"src/base.sh": "echo newer\n"})
    repo.commit("Add a read-me", {"README.md": "text\n"})
    repo.add_feature(2)

    output = builder.run_command("status", in_process=True).stdout
    forecast = builder.run_command_json("status", in_process=True)["forecast"]

    assert forecast["left_out"] == {"sample": {"no_test_change": 2, "no_source_change": 1}}
    assert "--write-tests" in forecast["choices"][-1]
    assert "2  it changes no test" in output
    assert "About 0" not in output


@pytest.mark.parametrize("has_candidate", [False, True])
def test_status_and_mine_name_same_step_once_no_candidate_is_left(tmp_path, has_candidate):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=0)
    if has_candidate:
        builder.repo.commit("Tidy", {"src/base.sh": "echo 'base'\n", "tests/test_more.sh": "true\n"})
        assert builder.run_command_json("status", in_process=True)["next"] == "bakeoff suite mine"

    next_step = builder.run_command_json("suite", "mine", in_process=True)["next"]

    assert builder.run_command_json("status", in_process=True)["next"] == next_step
    assert "bakeoff init" in next_step
    assert ("suite show" in next_step) == has_candidate
