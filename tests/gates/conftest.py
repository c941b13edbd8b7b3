"""Fixtures for the tests of registration, comparisons and planning."""

import pytest

from tests.support.resolution import STUB_API, ResolutionTrialBuilder


@pytest.fixture
def builder(tmp_path, monkeypatch):
    """An unregistered synthetic trial, whose fake runner replaces the real one in gate 3 and in `run`."""
    builder = ResolutionTrialBuilder(tmp_path)
    monkeypatch.setattr("gates.resolution.gate.run_attempts", builder.run_attempts)
    monkeypatch.setattr("gates.resolution.run.run_attempts", builder.run_attempts)
    return builder


@pytest.fixture
def tuning_builder(builder):
    """A registered trial with a tuned incumbent, and a vendor that has an unused tuning budget.

    The agent `borrower` runs the vendor's model in the incumbent's harness.
    """
    builder.update_protocol(held_out={"runs_per_task": 1})
    builder.update_agent("baseline", tuning={"months": 14, "commits": 63})
    builder.update_agent("vendor", tuning={"budget_days": 8}, api=STUB_API)
    builder.update_agent("borrower", side="challenger", harness="baseline", recipient="vendor", api=STUB_API)
    return builder.register()
