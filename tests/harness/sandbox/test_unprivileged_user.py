"""The conformance tests, run again as a user other than root."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.engines import PROJECT_ROOT, RUN_ALL_BACKEND_TESTS, wrap_as_unprivileged_user


@pytest.mark.slow
@pytest.mark.skipif(os.getuid() != 0, reason="The entire suite is already running as an unprivileged user.")
def test_conformance_suite_passes_as_unprivileged_user():
    test_path = Path(__file__).with_name("test_conformance.py")
    command = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", test_path, "-k", "not podman"]
    if RUN_ALL_BACKEND_TESTS:
        command = ["env", "BAKEOFF_TEST_EVERYTHING=1", *command]
    else:
        command += ["-m", "uid_dependent"]

    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        argv = wrap_as_unprivileged_user(command, Path(home))
        process = subprocess.run(argv, cwd=PROJECT_ROOT, capture_output=True, text=True)

    assert process.returncode == 0, process.stdout + process.stderr
