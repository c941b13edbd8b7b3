"""Tests of the tuning log."""

import pytest

from harness.errors import InvalidInputError
from suites.tasks.tuning import list_tuning_efforts, log_tuning, sum_tuning_days
from tests.support.trials import build_scripted_agent


@pytest.fixture
def builder(create_stub_trial):
    agents = {
        "theirs": build_scripted_agent("challenger", tuning={"budget_days": 8}),
        "ours": build_scripted_agent("incumbent", tuning={"months": 14, "commits": 63}),
    }
    return create_stub_trial().update_protocol(agents=agents)


@pytest.fixture
def trial(builder):
    return builder.open_trial()


def test_tuning_log_command_adds_days_against_budget(builder, trial):
    log_tuning(trial, "theirs", 7)

    result = builder.run_command_json("tuning", "log", "theirs", "--days", "1,5", in_process=True)

    assert result["agents"]["theirs"]["days"] == 8.5
    summaries = [effort.format_summary() for effort in list_tuning_efforts(trial)]
    assert summaries == ["14 months and 63 commits before the trial", "8.5 of 8 budgeted days, 0.5 over"]


def test_sum_tuning_days_ignores_later_days_but_not_later_undo(trial):
    log_tuning(trial, "theirs", 5)
    log_tuning(trial, "theirs", 3)
    log_tuning(trial, "theirs", 1, undo=True)

    assert sum_tuning_days(trial.ledger, "theirs", before_entry_number=2) == 4


def test_log_tuning_rejects_unknown_agent(trial):
    with pytest.raises(InvalidInputError, match="nobody"):
        log_tuning(trial, "nobody", 1)

    assert trial.ledger.read_lines() == []


@pytest.mark.parametrize(
    ("days", "undo", "expected_code"),
    [
        (0, False, "invalid_tuning_days"),
        (-1, False, "invalid_tuning_days"),
        (float("nan"), False, "invalid_tuning_days"),
        (1, True, "undo_exceeds_logged_days"),
    ],
)
def test_log_tuning_rejects_invalid_days(trial, days, undo, expected_code):
    with pytest.raises(InvalidInputError) as raised:
        log_tuning(trial, "theirs", days, undo=undo)

    assert raised.value.code == expected_code
    assert trial.ledger.read_lines() == []
