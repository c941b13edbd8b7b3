"""The content of a capture's diagnostics blob."""

import os

from harness.agents.attempt_diagnostics import MAX_STORED_OMITTED_PATHS, AttemptDiagnostics, build_diagnostics


def test_build_diagnostics_returns_none_without_fault_or_omitted_paths():
    assert build_diagnostics(None, []) is None


def test_build_diagnostics_limits_paths_and_counts_all():
    paths = [f"large-{index}" for index in range(MAX_STORED_OMITTED_PATHS + 3)]
    diagnostics = build_diagnostics(None, paths)
    assert diagnostics.omitted_paths == tuple(paths[:MAX_STORED_OMITTED_PATHS])
    assert diagnostics.omitted_path_count == len(paths)
    assert "'large-0'" in diagnostics.format_text()
    assert "3 more" in diagnostics.format_text()


def test_build_diagnostics_serializes_path_that_is_not_utf_8():
    diagnostics = build_diagnostics(None, [os.fsdecode(b"caf\xe9")])
    assert AttemptDiagnostics.model_validate_json(diagnostics.model_dump_json()) == diagnostics
