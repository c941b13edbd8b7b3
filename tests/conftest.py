"""Settings that apply to every test."""

import gc
import os
import uuid

import pytest
from hypothesis import settings

from bakeoff.cli.main import GC_THRESHOLD
from tests.support.processes import disable_fsync

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(GC_THRESHOLD)
disable_fsync()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("exhaustive") and not os.environ.get("BAKEOFF_TEST_EVERYTHING"):
        pytest.skip("Set BAKEOFF_TEST_EVERYTHING=1.")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Point BAKEOFF_CACHE at a temporary directory, so that no test reads or writes the user's cache."""
    os.environ["BAKEOFF_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def isolated_session_state(tmp_path_factory):
    """Point XDG_STATE_HOME at a temporary directory, so that no fixture reads or writes the user's exposure record."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="module", autouse=True)
def isolated_module_state(isolated_session_state):
    """Give each module's fixtures their own XDG_STATE_HOME."""
    yield from _override_state_home()


@pytest.fixture(autouse=True)
def isolated_state(isolated_module_state):
    """Give each test its own XDG_STATE_HOME, because sample repositories have the same commit ids."""
    yield from _override_state_home()


def _override_state_home():
    """Set XDG_STATE_HOME, until the generator resumes, to a new path that is created only if it is written to."""
    parent = os.environ["XDG_STATE_HOME"]
    os.environ["XDG_STATE_HOME"] = f"{parent}/{uuid.uuid4().hex[:12]}"
    yield
    os.environ["XDG_STATE_HOME"] = parent
