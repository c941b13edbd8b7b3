"""Limit enforcement that is the same on every backend."""

import pytest

from harness.sandbox import monitor
from harness.sandbox.base import SandboxError
from harness.sandbox.bubblewrap import BubblewrapSandbox
from tests.support.engines import build_single_layer_spec, run_in_workspace


def test_monitor_reports_timeout_after_driver_suspension_as_sandbox_error(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "SUSPENSION_THRESHOLD_SECONDS", -1)

    spec = build_single_layer_spec(tmp_path)
    with BubblewrapSandbox().create_fork(spec) as fork, pytest.raises(SandboxError) as raised:
        run_in_workspace(fork, "sleep 9", timeout=0.05)

    assert raised.value.code == "driver_suspended"
