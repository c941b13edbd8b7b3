"""A Python project whose tests run under a copy of this environment's pytest, with no network."""

import shutil
import sys
import sysconfig
from pathlib import Path

from tests.support.repos import GitRepo

INTERPRETER_MOUNTS = [] if Path(sys.executable).resolve().is_relative_to("/usr") else [sys.base_prefix]
"""The directories that a fork must mount to run this interpreter."""
_SITE_PACKAGES = Path(sysconfig.get_path("purelib"))
_PYTEST_MODULES = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py.py")
PYTEST_OPTIONS = "-q -p no:cacheprovider -p no:debugging -p no:unraisableexception"
"""The disabled plugins import pdb and run the garbage collector, which is a large part of a short run."""
INTERPRETER_PATH = Path(sys.base_prefix, "bin", Path(sys.executable).resolve().name)
MINIMAL_RUNNER_SOURCE = """\
import os, sys
report_path, *test_paths = sys.argv[1:]
cases = []
for path in test_paths or sorted(f"tests/{name}" for name in os.listdir("tests") if name.startswith("test_")):
    module_name = path.removesuffix(".py").replace("/", ".")
    namespace = {}
    exec(open(path).read(), namespace)
    for name in [name for name in namespace if name.startswith("test")]:
        try:
            namespace[name]()
            child = ""
        except Exception:
            child = "<failure/>"
        cases.append(f'<testcase classname="{module_name}" name="{name}">{child}</testcase>')
with open(report_path, "w") as report:
    report.write(f"<testsuite>{''.join(cases)}</testsuite>")
"""
"""Runs plain test functions and reports them under pytest's ids, without pytest's start-up time."""
MINIMAL_RUNNER_SETTINGS = {
    "test": f"{INTERPRETER_PATH} -S -B run_tests.py {{junit}} {{tests}}",
    "toolchain": INTERPRETER_MOUNTS,
}
"""The settings of a repository whose run_tests.py is `MINIMAL_RUNNER_SOURCE`."""


def install_pytest(directory: Path) -> dict:
    """Copy pytest into `directory`, and return the settings of a repository that runs that copy."""
    for name in _PYTEST_MODULES:
        source = _SITE_PACKAGES / name
        if source.is_dir():
            shutil.copytree(source, directory / name)
        else:
            shutil.copy(source, directory / name)
    return {
        "test": f"{INTERPRETER_PATH} -S -m pytest {PYTEST_OPTIONS} {{tests}} --junitxml={{junit}}",
        "toolchain": [str(directory), *INTERPRETER_MOUNTS],
        "env": {"PYTHONPATH": str(directory)},
    }


def create_python_repo(directory: Path, files) -> GitRepo:
    """Create a repository with one commit, which holds `files` and a pytest.ini."""
    repo = GitRepo(directory)
    repo.commit("Start", {"pytest.ini": "[pytest]\n", ".gitignore": "build/\n"} | files)
    return repo
