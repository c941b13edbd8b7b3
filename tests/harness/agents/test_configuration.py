"""The configuration hash, and the rules for an agent's mounts."""

import os
import shutil
import socket

import pytest

from harness.agents.configuration import compute_configuration_hash
from harness.errors import InvalidInputError
from suites.egress.future_commits import find_future_commit_access

pytestmark = pytest.mark.slow


@pytest.fixture
def mount(tmp_path):
    directory = tmp_path / "agent"
    (directory / "__pycache__").mkdir(parents=True)
    (directory / "run").write_text("version 1")
    return directory


@pytest.fixture
def compute_hash(task_trial, mount):
    """A function that returns the hash of an agent with `mount` and the given settings."""

    def compute(**settings):
        trial = task_trial.configure_agent(**{"command": "x", "mounts": [str(mount)]} | settings)
        return compute_configuration_hash(trial, "a")

    return compute


def test_configuration_hash_ignores_timestamps_caches_and_declared_facts(compute_hash, mount):
    original_hash = compute_hash()
    os.utime(mount / "run", (1, 1))
    (mount / "__pycache__/run.pyc").touch()
    assert compute_hash(terms={"trains_on_code": False}, tuning={"months": 2}) == original_hash


def test_configuration_hash_changes_with_settings_and_mount_contents(compute_hash, mount):
    hashes = [
        compute_hash(),
        compute_hash(command="y"),
        compute_hash(env={"A": "b"}),
        compute_hash(prepare="p"),
        compute_hash(timeout="1m"),
        compute_hash(side_models="m2"),
        compute_hash(files={"a": str(mount / "run")}),
    ]
    (mount / "run").write_text("version 2")
    hashes.append(compute_hash())
    assert len(set(hashes)) == len(hashes)


def test_mount_of_trial_directory_is_rejected(task_trial):
    with pytest.raises(InvalidInputError) as raised:
        task_trial.run_agent(command="x", mounts=[str(task_trial.directory)])
    assert raised.value.code == "mount_exposes_answers"


def test_mount_with_socket_is_rejected(task_trial, mount, monkeypatch):
    monkeypatch.chdir(mount)  # The absolute path may exceed the length limit of a socket address.
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("index.sock")
        with pytest.raises(InvalidInputError) as raised:
            task_trial.run_agent(command="x", mounts=[str(mount)])
    assert raised.value.code == "mount_contains_socket"
    assert "index.sock" in raised.value.cause


def test_future_commit_access_lists_mounts_and_host_tools(task_trial, tmp_path):
    repo = task_trial.builder.repo
    (tmp_path / "clean").mkdir()
    (tmp_path / "clean/feature_1.sh").write_text("echo another project's file\n")
    (tmp_path / "vendored").mkdir()
    shutil.copy(repo.directory / "src/feature_1.sh", tmp_path / "vendored")
    repo.run_git("clone", "-q", "--bare", ".", tmp_path / "mirror")

    host_tools = {"past": {"command": "x", "stops_at_base_commit": True}, "search": {"command": "x"}}
    mounts = [str(tmp_path / name) for name in ("clean", "vendored", "mirror")]
    trial = task_trial.configure_agent(command="x", mounts=mounts, host_tools=host_tools)
    # These sentences are stored in seals.
    assert find_future_commit_access(trial, "a") == [
        "its mount vendored holds a copy of code from sample",
        "its mount mirror holds a copy of code from sample",
        "its host tool search is not declared to stop at the base commit",
    ]
