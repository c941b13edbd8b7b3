"""Backend selection and capacity."""

import os
import sys

import pytest

from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.backends import get_fork_capacity, open_sandbox
from harness.sandbox.base import SandboxError
from tests.support.cli import run_bakeoff, run_bakeoff_json


def test_get_fork_capacity_is_one_if_memory_limit_exceeds_machine():
    assert get_fork_capacity(SandboxSettings(memory=2**50), ray_address=None) == 1


def test_get_fork_capacity_is_bounded_by_cpu_count():
    capacity = get_fork_capacity(SandboxSettings(memory=2**20), ray_address=None)

    assert 1 <= capacity <= len(os.sched_getaffinity(0))


def test_open_sandbox_rejects_other_platforms(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")

    with pytest.raises(SandboxError) as raised:
        open_sandbox(SandboxSettings(), ray_address=None)

    assert raised.value.code == "unsupported_platform"


def test_doctor_recommends_wsl_on_windows(tmp_path, monkeypatch):
    # Load the command first, because modules that it imports also read `sys.platform`.
    run_bakeoff(tmp_path, "doctor", "--help", in_process=True)
    monkeypatch.setattr(sys, "platform", "win32")

    [check] = run_bakeoff_json(tmp_path, "doctor", expected_exit_code=1, in_process=True)["checks"]

    assert not check["ok"]
    assert "WSL 2" in check["fix"]
