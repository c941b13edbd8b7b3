"""Tests of the assignment of tasks to splits."""

from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.errors import InvalidInputError
from harness.storage.egress import Egress
from harness.storage.tasks import Task, read_split
from suites.tasks.import_records import TasksImported
from suites.tasks.split import assign_new_tasks_to_splits, split_suite
from tests.support.tasks import ZERO_DIGEST, build_stub_task

RANK_BY_SPLIT = {"dev": 0, "held_out": 1, "fresh": 2}
HISTORY_BY_REPOSITORY = {"sample": "sample", "package": "sample", "other": "other"}
TASK_ARGUMENTS = st.fixed_dictionaries(
    {
        "repository": st.sampled_from(list(HISTORY_BY_REPOSITORY)),
        "depth": st.integers(1, 30),
        "days_ago": st.integers(0, 120),
    }
)


def build_task_sequence(older_count, fresh_count=0) -> list[Task]:
    """Return the tasks t1, t2, ... at depths 10, 20, ... The newest older task is 100 days old."""
    ages_in_days = [*range(99 + older_count, 99, -1), *range(fresh_count, 0, -1)]
    return [build_stub_task(f"t{number}", number * 10, age) for number, age in enumerate(ages_in_days, start=1)]


@pytest.mark.parametrize(
    ("older_count", "dev_setting", "expected_dev_count"),
    [(187, None, 60), (20, None, 6), (2, None, 1), (1, None, 0), (10, 4, 4), (10, "50%", 5)],
)
def test_split_suite_assigns_oldest_tasks_to_dev(create_stub_trial, older_count, dev_setting, expected_dev_count):
    trial = create_stub_trial(build_task_sequence(older_count, fresh_count=3), dev=dev_setting).open_trial()

    splits = split_suite(trial)

    held_out_count = older_count - expected_dev_count
    assert list(splits.values()) == ["dev"] * expected_dev_count + ["held_out"] * held_out_count + ["fresh"] * 3


def test_split_suite_uses_window_of_exactly_eight_weeks(create_stub_trial):
    tasks = [
        build_stub_task("before", depth=1, days_ago=56),
        build_stub_task("first", depth=2, days_ago=55),
        build_stub_task("last", depth=3, days_ago=0),
        build_stub_task("after", depth=4, days_ago=-1),
    ]

    splits = split_suite(create_stub_trial(tasks).open_trial())

    assert splits == {"before": "held_out", "first": "fresh", "last": "fresh"}


def test_split_suite_rejects_dev_count_above_older_count(create_stub_trial):
    trial = create_stub_trial(build_task_sequence(3), dev=9).open_trial()

    with pytest.raises(InvalidInputError, match=r"\b9\b") as raised:
        split_suite(trial)

    assert raised.value.code == "too_few_dev_tasks"


def test_split_suite_rejects_empty_suite(create_stub_trial):
    with pytest.raises(InvalidInputError) as raised:
        split_suite(create_stub_trial().open_trial())

    assert raised.value.code == "no_tasks"


def test_split_command_dry_run_records_nothing(create_stub_trial):
    builder = create_stub_trial(build_task_sequence(6, fresh_count=1), dev=2)

    result = builder.run_command("suite", "split", "--dry-run", in_process=True)

    assert "Nothing was recorded" in result.stdout
    assert read_split(builder.open_trial().ledger) == {}


def test_split_command_keeps_boundaries_after_protocol_change(create_stub_trial):
    builder = create_stub_trial(build_task_sequence(6, fresh_count=1), dev=2).split_tasks()
    builder.add_records(
        build_stub_task("old", depth=1, days_ago=300),
        build_stub_task("middle", depth=45, days_ago=101.5),
        build_stub_task("new", depth=99, days_ago=0),
    )
    builder.protocol["suite"].update(dev=5, fresh_weeks=50)

    result = builder.run_command_json("suite", "split", in_process=True)

    assert result["dev"] == ["old", "t1", "t2"]
    assert result["held_out"] == ["t3", "t4", "middle", "t5", "t6"]
    assert result["fresh"] == ["t7", "new"]


def test_split_suite_retires_exported_tasks_outside_dev(create_stub_trial):
    export = Egress(tasks=("t1", "t3", "t5"), recipient="theirs", route="export", parts=("statement", "snapshot"))
    trial = create_stub_trial([*build_task_sequence(4, fresh_count=1), export], dev=1).open_trial()

    assert split_suite(trial) == {"t1": "dev", "t2": "held_out", "t3": "retired", "t4": "held_out", "t5": "retired"}


@pytest.mark.parametrize(("never_tuned", "expected_split"), [(False, "held_out"), (True, "fresh")])
def test_split_suite_makes_recent_import_fresh_only_if_never_tuned(create_stub_trial, never_tuned, expected_split):
    records = [
        build_stub_task("old", depth=1, days_ago=99, origin="imported"),
        build_stub_task("new", depth=2, days_ago=1, origin="imported"),
        TasksImported(tasks=("old", "new"), names=ZERO_DIGEST, never_tuned=never_tuned),
    ]

    assert split_suite(create_stub_trial(records, dev=0).open_trial()) == {"old": "held_out", "new": expected_split}


def test_assign_new_tasks_retires_fresh_task_imported_as_tuned(create_stub_trial):
    builder = create_stub_trial(build_task_sequence(1, fresh_count=2)).split_tasks()
    builder.add_records(TasksImported(tasks=("t2",), names=ZERO_DIGEST, never_tuned=False))

    assert assign_new_tasks_to_splits(builder.open_trial()) == {"t2": "retired"}


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(TASK_ARGUMENTS, min_size=1, max_size=15), st.lists(TASK_ARGUMENTS, max_size=10))
def test_split_follows_ancestry_despite_wrong_dates_and_late_tasks(
    create_stub_trial, initial_arguments, late_arguments
):
    all_arguments = initial_arguments + late_arguments
    tasks = [build_stub_task(f"t{index}", **arguments) for index, arguments in enumerate(all_arguments)]
    trial = create_stub_trial(tasks[: len(initial_arguments)]).open_trial()

    initial_splits = split_suite(trial)
    trial.ledger.append(*tasks[len(initial_arguments) :])
    assign_new_tasks_to_splits(trial)

    splits = read_split(trial.ledger)
    assert splits.items() >= initial_splits.items()
    assert len(splits) == len(tasks)
    active_tasks = [task for task in tasks if splits[task.id] != "retired"]
    for ancestor, descendant in permutations(active_tasks, 2):
        is_same_history = HISTORY_BY_REPOSITORY[ancestor.repository] == HISTORY_BY_REPOSITORY[descendant.repository]
        if is_same_history and ancestor.depth < descendant.depth:
            assert RANK_BY_SPLIT[splits[ancestor.id]] <= RANK_BY_SPLIT[splits[descendant.id]]
