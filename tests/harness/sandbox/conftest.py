"""The `backend` fixture of the conformance tests, and the markers that select which backends run each test."""

import os
import subprocess
from contextlib import contextmanager
from functools import cache

import pytest

from harness.protocol.sandbox import SandboxSettings
from harness.sandbox.base import ENVIRONMENT_PATH, WORKSPACE_PATH, ForkSpec
from harness.sandbox.bubblewrap import BubblewrapSandbox
from harness.sandbox.host_root import build_host_root
from harness.sandbox.overlay_layers import write_whiteouts
from harness.utils.cache import get_cache_directory
from tests.support.engines import (
    RUN_ALL_BACKEND_TESTS,
    isolate_container_engine,
    open_sandbox_backend,
    run_in_workspace,
)

FALLBACK_OVERLAY_MODES = ("mount_first", "copy")
MARKERS = (
    "overlay_dependent: also runs in bubblewrap's fallback overlay modes, which share all other code with `native`",
    "engine_independent: does not run on Podman, because it tests code that all backends share",
    "uid_dependent: also runs as an unprivileged user",
)
LAYER_FILES = (
    "lower/inherited",
    "lower/overridden",
    "lower/deleted",
    "lower/replaced/inner",
    "lower/moved/inner",
    "upper/overridden",
    "env/tool",
)
"""The files of the layers. Each contains its own path."""


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_collection_modifyitems(items):
    if not RUN_ALL_BACKEND_TESTS:
        items[:] = [item for item in items if not _is_redundant(item)]


def _is_redundant(item):
    """Return whether `item` is a conformance test that covers no more code than it does on the default backend."""
    if item.path.name != "test_conformance.py":
        return False
    backend_name = item.callspec.params["backend"]
    if backend_name in FALLBACK_OVERLAY_MODES:
        return not item.get_closest_marker("overlay_dependent") and _supports_native_overlays()
    return backend_name == "podman" and bool(item.get_closest_marker("engine_independent"))


@cache
def _supports_native_overlays():
    return "--overlay" in subprocess.run(["bwrap", "--help"], capture_output=True, text=True).stdout


def _list_backend_parameters():
    if os.environ.get("BAKEOFF_TEST_RAY"):
        return ["ray"]
    engines = ["podman", "docker"] if os.environ.get("BAKEOFF_TEST_DOCKER") else ["podman"]
    return ["native", *FALLBACK_OVERLAY_MODES, *(pytest.param(engine, marks=pytest.mark.slow) for engine in engines)]


class BackendFixture:
    """Creates forks on the backend `name`, with two workspace layers and one environment layer."""

    def __init__(self, name, layers_directory):
        self.name = name
        self.sandbox = open_sandbox_backend(name)
        self.root = build_host_root(set(), ())
        self.layers = {
            WORKSPACE_PATH: [layers_directory / "lower", layers_directory / "upper"],
            ENVIRONMENT_PATH: [layers_directory / "env"],
        }
        for path in LAYER_FILES:
            (layers_directory / path).parent.mkdir(parents=True, exist_ok=True)
            (layers_directory / path).write_text(f"{path}\n")
        write_whiteouts(layers_directory / "upper", ["deleted"])

    def build_spec(self, mounts=(), network=False, **limits):
        """Return a fork's spec. `limits` are fields of `SandboxSettings`."""
        return ForkSpec(self.root, self.layers, SandboxSettings(**limits), mounts, {"FORK_VARIABLE": "1"}, network)

    @contextmanager
    def create_fork(self, **spec_options):
        """Yield a new fork. `spec_options` are the parameters of `build_spec`."""
        with self.sandbox.create_fork(self.build_spec(**spec_options)) as fork:
            yield fork

    def run_command(self, command_line, timeout=60, env=None, supervisor=None, **spec_options):
        """Run `command_line` in a new fork, and return its result."""
        with self.create_fork(**spec_options) as fork:
            return run_in_workspace(fork, command_line, timeout=timeout, env=env, supervisor=supervisor)

    def check_output(self, command_line, **options):
        """Call `run_command`, assert that the command succeeds, and return its stripped stdout."""
        result = self.run_command(command_line, **options)
        assert result.ok, result.format_log()
        return result.stdout.decode().strip()


@pytest.fixture(scope="module", params=_list_backend_parameters())
def backend(request, tmp_path_factory):
    """Each backend in turn, with a cache whose path needs escaping in mount options."""
    name = request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BAKEOFF_CACHE", str(tmp_path_factory.mktemp("cache, with: separators")))
        if name == "native" and BubblewrapSandbox().mode != "native":
            pytest.skip("Native overlays require bubblewrap 0.11.")
        with isolate_container_engine(name):
            yield BackendFixture(name, get_cache_directory() / "layers" / "entry")
