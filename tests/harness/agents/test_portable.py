"""Self-contained copies of programs."""

import shutil
from pathlib import Path

import pytest

from harness.agents.portable import copy_program


@pytest.mark.slow
def test_copied_program_loads_copied_libraries(task_trial, tmp_path):
    runtime_directory = tmp_path / "runtime"
    runtime_directory.mkdir()
    copy_program(Path(shutil.which("grep")), runtime_directory)

    command = f"{runtime_directory}/bin/grep -o '/.*libc[.-].*' /proc/self/maps"
    libraries = task_trial.run_agent(command=command, mounts=[str(runtime_directory)]).stdout.split()
    assert libraries
    assert all(library.startswith(str(runtime_directory)) for library in libraries)
