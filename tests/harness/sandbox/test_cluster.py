"""The Ray backend. Ray runs only inside tests.support.cluster, so one test starts it and runs the others in there."""

import os
import socket
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.protocol.repository import Repository
from harness.sandbox.backends import build_repository_host_root
from harness.sandbox.base import SandboxError
from harness.sandbox.cluster.nodes import ClusterNode
from harness.sandbox.cluster.worker import TRANSFER_CACHE_KIND, build_worker_host_root
from harness.storage.attempts import AttemptStarted, read_attempts
from harness.utils.cache import SCRATCH_DIRECTORY_NAME
from tests.support.cli import BAKEOFF_EXECUTABLE
from tests.support.cluster import NODE_NUMBERS, find_node_processes, get_node_cache_directory, wrap_with_ray_cluster
from tests.support.crash_recovery import GATE_3_SETTINGS, assert_no_repeated_steps, read_outcomes
from tests.support.engines import (
    PROJECT_ROOT,
    RUN_ALL_BACKEND_TESTS,
    build_single_layer_spec,
    create_busybox_root,
    open_sandbox_backend,
    run_in_workspace,
)
from tests.support.model_server import ModelServer
from tests.support.processes import find_processes, wait_until
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder, build_scripted_agent

RAY_ADDRESS = os.environ.get("BAKEOFF_TEST_RAY")
API_KEY = "dummy-key-that-must-stay-on-the-driver"
AGENT_SLEEP_DURATION = "0.617"
"""A distinctive argument, by which `find_processes` identifies running agents."""
MODEL_REQUEST_SCRIPT = f"""\
wget -Y off -qO /tmp/reply --post-data '{{"model": "m", "messages": []}}' $BAKEOFF_API_URL/chat/completions || exit
grep -q Done /tmp/reply && test -e /env/ready || exit
sleep {AGENT_SLEEP_DURATION}
"""
DRIVER_CACHE_KINDS = {"history", "snapshots", "environments", "images"}

requires_cluster = pytest.mark.skipif(not RAY_ADDRESS, reason="test_cluster_suite_passes_on_two_nodes runs it.")


@pytest.mark.slow
@pytest.mark.skipif(bool(RAY_ADDRESS), reason="This process is already inside the cluster.")
@pytest.mark.skipif(not find_spec("ray"), reason="Ray has no build for this Python.")
@pytest.mark.exhaustive
def test_cluster_suite_passes_on_two_nodes(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/inner"]
    if RUN_ALL_BACKEND_TESTS:
        command.append(Path(__file__).with_name("test_conformance.py"))
        command.append(
            "tests/harness/workspace/test_clone_conformance.py::test_operations_and_captured_diff_match_clone"
        )
    for test in (test_remote_fork_uploads_layers_once_and_migrates, test_gate_3_matches_local_outcomes_after_node_loss):
        command.append(f"{__file__}::{test.__name__}")
    env = os.environ | {"BAKEOFF_TEST_NODES": str(tmp_path)}

    argv = wrap_with_ray_cluster(tmp_path, command)
    process = subprocess.run(argv, cwd=PROJECT_ROOT, env=env, capture_output=True, text=True)

    assert process.returncode == 0, process.stdout + process.stderr


@requires_cluster
def test_remote_fork_uploads_layers_once_and_migrates(tmp_path, monkeypatch):
    called_methods = []
    call_worker = ClusterNode.call_worker

    def record_call(node, method_name, *arguments, **options):
        called_methods.append(method_name)
        return call_worker(node, method_name, *arguments, **options)

    monkeypatch.setattr(ClusterNode, "call_worker", record_call)
    (tmp_path / "file").write_text("layer\n")
    spec = build_single_layer_spec(tmp_path)
    sandbox = open_sandbox_backend("ray")

    with (
        sandbox.create_fork(spec) as fork,
        sandbox.create_fork(spec) as second_fork,
        sandbox.create_fork(spec),
        sandbox.create_fork(spec),
    ):
        assert fork.node is not second_fork.node
        assert called_methods.count("cache_upload") == len(NODE_NUMBERS)

        (fork.exchange_directory / "input").write_text("input\n")
        run_in_workspace(fork, "echo built > /tmp/output")
        fork.node.ray.kill(fork.node.actor)

        def has_migrated():
            assert run_in_workspace(fork, "cat file /bakeoff/input /tmp/output").stdout == b"layer\ninput\nbuilt\n"
            return fork.node is second_fork.node

        wait_until(has_migrated)  # `ray.kill` is asynchronous


def create_gateway_trial(parent_directory, server_url):
    """Return a trial of three tasks on a BusyBox image, whose agents call the model API at `server_url`."""
    api_settings = {"model": "m", "api": {"kind": "openai", "url": server_url, "key_env": "MODEL_KEY"}}
    agents = {
        "incumbent": build_scripted_agent("incumbent", "[ $n = 2 ]", **api_settings),
        "challenger": build_scripted_agent("challenger", **api_settings),
    }
    for agent in agents.values():
        agent["command"] = MODEL_REQUEST_SCRIPT + agent["command"]

    repo = create_sample_repo(parent_directory / "repo", fresh_count=3)
    repository_settings = {"image": str(create_busybox_root(parent_directory / "image")), "setup": ": > /env/ready"}
    gate_3 = GATE_3_SETTINGS | {"tasks": 3, "runs_per_task": 2}
    return TrialBuilder.from_repo(parent_directory / "cluster", repo, repository_settings, agents=agents, gate_3=gate_3)


def run_gate_3_and_kill_node(trial, nodes_directory):
    """Run gate 3 on the cluster, kill node 2 while both nodes are running agents, and return the exit code."""

    def are_both_nodes_busy():
        return len(trial.ledger.read_records(AttemptStarted)) > 5 and len(find_processes(AGENT_SLEEP_DURATION)) > 2

    with subprocess.Popen([BAKEOFF_EXECUTABLE, "-C", trial.directory, "gate", "3", "--ray", RAY_ADDRESS]) as driver:
        wait_until(are_both_nodes_busy, timeout=200)
        for process in find_node_processes(nodes_directory, 2):
            process.kill()
    return driver.returncode


@requires_cluster
def test_gate_3_matches_local_outcomes_after_node_loss(tmp_path, monkeypatch):
    nodes_directory = Path(os.environ["BAKEOFF_TEST_NODES"])
    monkeypatch.setenv("MODEL_KEY", API_KEY)
    with ModelServer(key=API_KEY) as server:
        cluster_builder = create_gateway_trial(tmp_path, server.url)
        assert cluster_builder.run_command_json("suite", "mine", "--ray", RAY_ADDRESS)["tasks"] == 3
        local_builder = cluster_builder.split_tasks().register().copy_to(tmp_path / "local")

        cluster_trial = cluster_builder.open_trial()
        assert run_gate_3_and_kill_node(cluster_trial, nodes_directory) == 0
        local_builder.run_command("gate", "3", "--jobs=6")

    outcomes = read_outcomes(cluster_trial)
    restart_count = sum(attempt.starts - 1 for attempt in read_attempts(cluster_trial.ledger).values())
    assert outcomes == read_outcomes(local_builder.open_trial())
    assert Counter(outcomes.values()) == {"resolved": 8, "unresolved": 4}
    assert 1 <= restart_count <= 2
    assert_no_repeated_steps(cluster_trial.ledger)
    assert cluster_builder.run_command_json("verify")["ok"]

    cache_directories = [get_node_cache_directory(nodes_directory, number) for number in NODE_NUMBERS]
    for cache_directory in cache_directories:
        cache_kinds = {path.name for path in cache_directory.iterdir()}
        assert cache_kinds >= {TRANSFER_CACHE_KIND, SCRATCH_DIRECTORY_NAME}
        assert cache_kinds.isdisjoint(DRIVER_CACHE_KINDS)

    key_search = ["grep", "-rlF", "--devices=skip", API_KEY, os.environ["RAY_TMPDIR"], *cache_directories]
    assert subprocess.run(key_search, capture_output=True).stdout == b""


@pytest.mark.slow
def test_ray_option_rejects_malformed_address(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path)

    error = builder.run_command_json("suite", "mine", "--ray", "local", expected_exit_code=2, in_process=True)

    assert error["code"] == "invalid_ray_address"
    assert not builder.open_trial().ledger.read_lines()


@pytest.mark.slow
def test_ray_option_rejects_unreachable_address(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path)

    with socket.socket() as bound_socket:  # it reserves the port, but does not listen
        bound_socket.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*bound_socket.getsockname())
        error = builder.run_command_json("suite", "mine", "--ray", address, expected_exit_code=3, in_process=True)

    assert error["code"] == "ray_cluster_unreachable"
    assert address in error["error"]
    assert not builder.open_trial().ledger.read_lines()


def test_build_worker_host_root_reproduces_driver_root():
    driver_root = build_repository_host_root(Repository(source=".", test="true"))

    assert build_worker_host_root(driver_root, []) == driver_root


def test_build_worker_host_root_rejects_different_toolchain():
    root = build_repository_host_root(Repository(source=".", test="true"))
    driver_root = replace(root, identity=(*root.identity, "python3: 2.7"))

    with pytest.raises(SandboxError) as raised:
        build_worker_host_root(driver_root, [])

    assert raised.value.code == "node_toolchain_mismatch"
    assert "python3: 2.7" in raised.value.cause
