"""Comparisons computed from a ledger."""

import shutil

from gates.resolution.comparisons import compute_trial_comparisons
from harness.storage.ledger import Ledger
from tests.support.resolution import BOTH_AGENTS


def test_compute_trial_comparisons_reads_only_ledger(builder, tmp_path_factory):
    expected_comparison = builder.register().run_gate_3()
    ledger_path = tmp_path_factory.mktemp("auditor") / "ledger.jsonl"
    shutil.copy(builder.open_trial().ledger.path, ledger_path)

    assert compute_trial_comparisons(Ledger(ledger_path)) == [expected_comparison]


def test_compute_trial_comparisons_with_excluded_tasks_is_exploratory(builder):
    task_ids = builder.register().run_gate_3().tasks

    (comparison,) = compute_trial_comparisons(builder.open_trial().ledger, excluded_tasks=task_ids[:2])

    assert comparison.paired_tasks == 18
    assert comparison.label == "EXPLORATORY"


def test_compute_trial_comparisons_hides_totals_of_incomplete_held_out_run(builder):
    builder.max_attempts = 30
    builder.update_protocol(held_out={"runs_per_task": 1}).register().run_held_out(*BOTH_AGENTS)

    gate_3_comparison, held_out_comparison = compute_trial_comparisons(builder.open_trial().ledger)

    assert gate_3_comparison.agents == {}
    assert held_out_comparison.agents == {}
