"""Comparisons whose grades were made under two versions of the grading rules."""

import pytest

from gates.resolution.comparisons import compute_trial_comparisons
from gates.trial_history import TrialHistory
from harness.oracles.base import Grade
from harness.runner.grading import PatchGrader
from harness.storage.attempts import GRADING_RULES_VERSION, AttemptGraded, read_attempts
from harness.storage.ledger_snapshot import LedgerSnapshot
from reports.declared import read_declared_facts
from reports.findings.builder import build_report
from reports.verification.record_checks import find_ledger_inconsistencies
from reports.verification.regrading import RegradeResult

TAMPERING_GRADE = Grade(outcome="unresolved", reason="tampering")
ERROR_GRADE = Grade(outcome="error", reason="grading_failed")


@pytest.fixture
def set_new_grade(monkeypatch):
    """A function that sets the grade of every stored diff. The synthetic tasks have no commits to grade on."""

    def set_grade(grade):
        monkeypatch.setattr(PatchGrader, "grade_patch", lambda *arguments, **options: grade)

    set_grade(TAMPERING_GRADE)
    return set_grade


@pytest.fixture
def begun_builder(builder, set_new_grade):
    """A trial in which 6 of gate 3's 8 attempts were graded under rules 1."""
    builder.gate_3.update(tasks=4, runs_per_task=1)
    builder.register()
    builder.grading_rules = 1
    builder.max_attempts = 6
    builder.run_gate_3()
    builder.grading_rules = GRADING_RULES_VERSION
    return builder


def build_trial_report(builder):
    trial = builder.open_trial()
    report, _ = build_report(LedgerSnapshot(trial.ledger), read_declared_facts(trial))
    return report


def test_gate_3_supersedes_outdated_grades_once_without_running_agents(begun_builder):
    comparison = begun_builder.run_gate_3()
    head_hash = begun_builder.read_head_hash()
    begun_builder.run_gate_3()

    assert comparison.grading_rules == GRADING_RULES_VERSION
    assert comparison.agents["vendor"].resolved == 1
    assert len(begun_builder.execution_order) == 8
    assert begun_builder.read_head_hash() == head_hash
    assert list(find_ledger_inconsistencies(begun_builder.open_trial().ledger)) == []


@pytest.mark.slow
def test_verdict_is_pending_until_regrading_succeeds(begun_builder, set_new_grade):
    set_new_grade(ERROR_GRADE)
    comparison = begun_builder.run_gate_3()

    assert comparison.waiting_for == ("regrading",)
    assert comparison.agents == {}
    assert TrialHistory(begun_builder.open_trial().ledger).get_comparison_progress("gate_3").graded_count == 2
    assert build_trial_report(begun_builder).rounds == ()

    set_new_grade(TAMPERING_GRADE)
    assert begun_builder.run_gate_3().waiting_for == ()
    assert len(begun_builder.execution_order) == 8


@pytest.mark.slow
def test_finished_comparison_keeps_grades_that_another_one_supersedes(builder, set_new_grade):
    builder.update_agent("latecomer", side="challenger", command="latecomer", simulated=True)
    builder.grading_rules = 1
    [finished] = builder.run_agents("baseline", "vendor").comparisons
    builder.grading_rules = GRADING_RULES_VERSION

    builder.run_agents("latecomer")

    kept, new = compute_trial_comparisons(builder.open_trial().ledger)
    assert kept.grading_rules == 1
    assert kept.agents == finished.agents
    assert new.grading_rules == GRADING_RULES_VERSION
    report = build_trial_report(builder)
    assert [claim.grading.rules for claim in report.claims] == [(1,), (GRADING_RULES_VERSION,)]
    incumbent_counts = [round_.agents[0].resolved for round_ in report.rounds]
    assert incumbent_counts == [kept.agents["baseline"].resolved, new.agents["baseline"].resolved] == [1, 0]


@pytest.mark.parametrize(
    ("rules", "outcome", "is_accepted"), [(2, "resolved", True), (1, "resolved", False), (2, "error", False)]
)
def test_only_final_grade_under_higher_rules_supersedes(begun_builder, rules, outcome, is_accepted):
    ledger = begun_builder.open_trial().ledger
    original = ledger.read_records(AttemptGraded)[0]
    record = original.model_copy(update={"rules": rules, "outcome": outcome})

    ledger.append(record, record)

    assert read_attempts(ledger)[original.attempt].grade == (record if is_accepted else original)
    assert len(list(find_ledger_inconsistencies(ledger))) == (1 if is_accepted else 2)


def test_verify_reports_difference_under_earlier_rules_apart_from_mismatches(begun_builder, set_new_grade):
    set_new_grade(ERROR_GRADE)
    begun_builder.run_gate_3()
    attempts = read_attempts(begun_builder.open_trial().ledger).values()
    result = RegradeResult()

    result.record_grade([attempt for attempt in attempts if attempt.start.agent == "vendor"], TAMPERING_GRADE)

    assert len(result.rule_differences) == 3
    assert len(result.mismatches) == 1
