"""A claim says what it was measured on."""

import json
from random import Random

import pytest

from harness.storage.attempts import AttemptGraded, AttemptStarted
from harness.storage.index_ranges import compute_index_ranges, has_common_index
from harness.storage.tasks import MODEL_WRITTEN_TESTS_FLAG, read_tasks_in_split
from reports.findings.task_profile import describe_doubtful_tasks
from reports.rendering.documents import render_report_markdown
from reports.rendering.outline import build_report_outline
from reports.rendering.report_files import RenderedReport
from reports.verification.blob_checks import find_inconsistent_blobs
from reports.verification.file_comparison import compare_report_files
from suites.tasks.oracle_strength import OracleChecked, hash_oracle_inputs
from tests.support.reports import ReportTrialBuilder, create_gate_3_trial, rewrite_ledger
from tests.support.trials import resolve_first

pytestmark = pytest.mark.slow

COUNTS = {"dev_count": 0, "held_out_count": 0, "fresh_count": 20, "run_count": 1}


@pytest.fixture
def builder(tmp_path):
    """Both sides resolve tasks 0 to 9, only `vendor` 10 to 13, and neither 14 to 19."""
    return create_gate_3_trial(tmp_path, resolve_first(10), resolve_first(14), **COUNTS)


def read_fresh_tasks(builder):
    return read_tasks_in_split(builder.open_trial().ledger, "fresh")


def build_oracle_check(task, undetected_count, **fields):
    counts = {"hunks": 2, "tried_hunks": 2, "undetected_hunks": undetected_count}
    return OracleChecked(task=task.id, details=task.oracle, **({"inputs": hash_oracle_inputs(task)} | counts | fields))


def record_failed_tests(builder, failures_by_index):
    """Rewrite the ledger. `failures_by_index` maps a task's index to the index ranges of `ours` and of `vendor`."""
    task_ids = [task.id for task in read_fresh_tasks(builder)]
    ledger = builder.open_trial().ledger
    starts = {start.attempt: start for start in ledger.read_records(AttemptStarted)}

    def edit_entries(entries):
        for data in (entry["data"] for entry in entries if entry["kind"] == AttemptGraded.kind):
            start = starts[data["attempt"]]
            if failures := failures_by_index.get(task_ids.index(start.task)):
                data["failed_tests"] = failures[start.agent == "vendor"]

    rewrite_ledger(ledger.path, edit_entries)


def test_first_page_gives_size_and_separation_and_no_count_of_unchecked_oracles(builder):
    report = builder.build_report()

    assert report.claims[0].task_profile.weak_oracles is None
    assert build_report_outline(report).task_notes[:3] == [
        "The typical (median) task was a change of 30 lines.",
        "4 of 20 tasks separated the sides: 4 in favour of vendor, and 0 in favour of ours.",
        "Not checked for weak tests: 20 tasks.",
    ]


def test_weak_oracles_are_counted_for_the_attempted_tests(builder):
    tasks = read_fresh_tasks(builder)
    edited_task = tasks[2].model_copy(update={"oracle": "0" * 64})
    builder.add_records(
        *(build_oracle_check(task, 1) for task in tasks[10:14]),
        build_oracle_check(tasks[0], 0, hunks=30),
        edited_task,
        build_oracle_check(edited_task, 1),
    )

    claim = builder.build_report().claims[0]

    profile = claim.task_profile
    assert (profile.oracles_checked, profile.oracles_partly_checked, profile.oracles_unchecked) == (5, 1, 15)
    assert profile.weak_oracles == 4
    assert profile.without_weak_oracles.rates == {"ours": 10 / 16, "vendor": 10 / 16}
    assert claim.comparison.difference.estimate == pytest.approx(0.2)


def test_result_is_also_given_without_model_written_tests(builder):
    task_ids = [task.id for task in read_fresh_tasks(builder)[10:14]]

    def add_flags(entries):
        for entry in entries:
            if entry["kind"] == "task" and entry["data"]["id"] in task_ids:
                entry["data"]["flags"] = [MODEL_WRITTEN_TESTS_FLAG]

    rewrite_ledger(builder.open_trial().ledger.path, add_flags)

    profile = builder.build_report().claims[0].task_profile

    assert profile.without_model_written_tests.rates == {"ours": 10 / 16, "vendor": 10 / 16}
    assert "A model wrote the tests of 4 tasks, where the real fix had none." in describe_doubtful_tasks(profile)


def test_result_omits_only_tasks_on_which_every_run_failed_the_same_test(builder):
    first_test = [[0, 1]]
    record_failed_tests(
        builder,
        {
            10: (first_test, None),
            14: (first_test, first_test),
            15: ([[0, 3]], [[2, 5]]),
            16: (first_test, [[1, 2]]),
            17: ([], None),
            18: (first_test, None),
        },
    )

    profile = builder.build_report().claims[0].task_profile

    assert profile.without_common_failures.flagged_tasks == 2
    assert profile.without_common_failures.difference.estimate == pytest.approx(4 / 18)
    assert profile.common_failures_unknown == 2


def test_verification_compares_failed_tests_with_the_stored_grade(builder):
    record_failed_tests(builder, {14: ([[0, 1]], None)})
    trial = builder.open_trial()

    [message] = find_inconsistent_blobs(trial.ledger, trial.blobs)

    assert "other failed tests" in message


def test_index_ranges_intersect_as_the_sets_of_names_do():
    rng = Random(1)
    test_ids = [f"test_{index}" for index in range(8)]
    for _ in range(300):
        failures = [set(rng.sample(test_ids, rng.randrange(9))) for _ in range(rng.randint(1, 4))]
        range_sets = [compute_index_ranges(test_ids, failed_ids) for failed_ids in failures]
        assert has_common_index(range_sets) == bool(set.intersection(*failures))


@pytest.mark.parametrize(
    ("incumbent_count", "challenger_count", "expected_difficulty"),
    [(18, 20, "too_easy"), (18, 16, "too_easy"), (17, 17, None), (20, 8, None), (1, 2, "too_hard"), (1, 3, None)],
)
def test_no_lead_is_ruled_out_without_room_for_the_margin(
    tmp_path, incumbent_count, challenger_count, expected_difficulty
):
    builder = ReportTrialBuilder(tmp_path, **COUNTS)
    builder.update_protocol(vendor_claims=[{"agent": "vendor", "gain": "45 points"}]).register()
    report = builder.add_gate_3_attempts(resolve_first(incumbent_count), resolve_first(challenger_count)).build_report()

    page = render_report_markdown(build_report_outline(report)).lower().replace("neither ruled out", "")

    assert report.claims[0].task_profile.difficulty == expected_difficulty
    assert report.decision.title.endswith("to tell") == bool(expected_difficulty)
    assert ("rules out" in page or "ruled out" in page) == (expected_difficulty is None)


def test_terminal_output_says_that_tasks_were_too_easy(tmp_path):
    table_path = tmp_path / "results.csv"
    table_path.write_text("task,a,b\n" + "".join(f"t{index},1,1\n" for index in range(40)))
    builder = ReportTrialBuilder(tmp_path / "trial", **COUNTS)
    arguments = ("compare", table_path, "--incumbent", "a", "--challenger", "b")

    assert "too easy to tell" in builder.run_command(*arguments, in_process=True).stdout
    assert builder.run_command_json(*arguments, in_process=True)["ruled_out"] is None


@pytest.mark.parametrize(("status", "error_count"), [("ruled_out", 0), ("met", 1)])
def test_earlier_release_may_have_ruled_out_a_gain_on_easy_tasks(tmp_path, status, error_count):
    builder = ReportTrialBuilder(tmp_path, **COUNTS)
    builder.update_protocol(vendor_claims=[{"agent": "vendor", "gain": "45 points"}]).register()
    report = builder.add_gate_3_attempts(resolve_first(20), resolve_first(20)).build_report()
    earlier_values = report.model_dump(mode="json")
    earlier_values["vendor_claims"][0]["status"] = status
    del earlier_values["claims"][0]["task_profile"]

    expected = RenderedReport(build_report_outline(report), {"report.json": report.model_dump_json()})
    result = compare_report_files({"report.json": json.dumps(earlier_values)}, expected, "0.2.0")

    assert len(result.errors) == error_count
