"""The index of a trial's attempts and seals."""

import subprocess
import sys

import pytest

from gates.trial_history import ComparisonProgress, TrialHistory


def test_get_comparison_progress_counts_graded_attempts(builder):
    builder.max_attempts = 79
    builder.register().run_gate_3()

    progress = TrialHistory(builder.open_trial().ledger).get_comparison_progress("gate_3")

    assert progress == ComparisonProgress(graded_count=79, error_count=0, required_count=80)


def test_attempts_by_agent_lookup_inserts_no_key(builder):
    history = TrialHistory(builder.open_trial().ledger)

    assert history.attempts_by_agent["vendor"] == []
    assert "vendor" not in history.attempts_by_agent


@pytest.mark.slow
def test_status_modules_import_no_heavy_library():
    script = "import sys, gates.stages, gates.trial_history, gates.registration.changes; print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "numpy" not in modules
    assert "lark" not in modules
    assert "gates.rule.decision" not in modules
