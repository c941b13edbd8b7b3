"""Fixtures for tests of workspaces, environments and images."""

import os

import pytest

from harness.workspace.factory import WorkspaceBase, WorkspaceFactory
from harness.workspace.network_settings import NETWORK_VARIABLE_PATTERN


@pytest.fixture
def isolated_network_settings(monkeypatch, tmp_path):
    """Remove the host's proxy and package index variables, and set HOME to `tmp_path`/home."""
    for name in filter(NETWORK_VARIABLE_PATTERN.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


@pytest.fixture
def run_in_fork():
    """A function that runs a shell line in a fork of a trial's HEAD, asserts its success and returns its stdout."""

    def run_command(trial, command_line):
        factory = WorkspaceFactory.from_trial(trial)
        head_commit = factory.get_mirror("sample").resolve_commit("HEAD")
        with factory.open_workspace(WorkspaceBase("sample", head_commit, head_commit)) as workspace:
            result = workspace.run(command_line, timeout=60)
        assert result.ok, result.format_log()
        return result.stdout.decode()

    return run_command
