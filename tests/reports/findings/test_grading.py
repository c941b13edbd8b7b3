"""What the report says about tampering, controls, grading rules and void tries."""

import pytest

from harness.storage.attempts import GRADING_RULES_VERSION, AttemptCaptured, AttemptGraded, AttemptUsage
from harness.storage.tasks import read_tasks_in_split
from reports.rendering.outline import build_report_outline
from tests.support.reports import ReportTrialBuilder, rewrite_ledger
from tests.support.trials import build_start_record

pytestmark = pytest.mark.slow

TASK_COUNT = 6


def create_graded_trial(directory, *, rules=GRADING_RULES_VERSION, tampering_count=0, void_costs=()):
    """The first two tasks have no control. `vendor` has a void try on its first task for each of `void_costs`."""
    builder = ReportTrialBuilder(directory, 1, 1, TASK_COUNT, run_count=1).register()
    trial = builder.open_trial()
    blob = trial.blobs.put("")

    def build_capture(start, cost):
        blobs = {"diff": blob, "stdout": blob, "stderr": blob}
        usage = AttemptUsage(cost=cost)
        return AttemptCaptured(attempt=start.attempt, exit_code=0, stopped_by=None, seconds=1, usage=usage, **blobs)

    records = []
    for agent in ("ours", "vendor"):
        for index, task in enumerate(read_tasks_in_split(trial.ledger, "fresh")):
            start = build_start_record(trial, task, agent, 1, "fresh", "gate_3")
            if agent == "vendor" and index == 0:
                for cost in void_costs:
                    records += [start, build_capture(start, cost)]
            reason = "tampering" if agent == "vendor" and index < tampering_count else "tests_failed"
            fields = {"outcome": "unresolved", "reason": reason, "rules": rules}
            controls = None if rules == 1 else int(index >= 2)
            grade = AttemptGraded(attempt=start.attempt, details=blob, controls=controls, **fields)
            records += [start, build_capture(start, 1), grade]
    return builder.add_records(*records)


def test_first_page_warns_of_tampering_and_counts_tasks_without_controls(tmp_path):
    outline = build_report_outline(create_graded_trial(tmp_path, tampering_count=3).build_report())

    [warning] = outline.warnings
    [note] = outline.grading_notes
    assert "ours, 0 of 6; vendor, 3 of 6" in warning
    assert note.startswith("For 2 tasks no control")


def test_first_page_names_earlier_rules_and_claims_no_absence_of_tampering(tmp_path):
    notes = " ".join(build_report_outline(create_graded_trial(tmp_path, rules=1).build_report()).grading_notes)

    assert "under version 1 of the rules" in notes
    assert "0 of 6" not in notes


def test_round_totals_void_tries_apart_from_counted_cost(tmp_path):
    incumbent, challenger = create_graded_trial(tmp_path, void_costs=(2, 0.5)).build_report().rounds[0].agents

    assert incumbent.void_tries == 0
    assert incumbent.void_cost == 0
    assert challenger.void_tries == 2
    assert challenger.void_cost == 2.5
    assert challenger.cost == TASK_COUNT


def test_void_cost_is_unknown_if_one_try_has_no_cost(tmp_path):
    assert create_graded_trial(tmp_path, void_costs=(2, None)).build_report().rounds[0].agents[1].void_cost is None


def test_finished_comparison_names_its_own_rules_after_one_attempt_is_regraded(tmp_path):
    builder = create_graded_trial(tmp_path, rules=1)
    grade = builder.open_trial().ledger.find_last_record(AttemptGraded)

    report = builder.add_records(grade.model_copy(update={"rules": GRADING_RULES_VERSION})).build_report()

    assert report.claims[0].grading.rules == (1,)


def test_comparison_that_mixes_rules_has_no_grading_notes(tmp_path):
    def raise_last_rules_version(entries):
        entries[-1]["data"]["rules"] = GRADING_RULES_VERSION

    builder = create_graded_trial(tmp_path, rules=1)
    rewrite_ledger(builder.open_trial().ledger.path, raise_last_rules_version)

    outline = build_report_outline(builder.build_report())

    assert outline.report.decision.outcome == "pending"
    assert outline.grading_notes == []
