"""Grading of a project whose build and package both fall back to pure Python, and whose tests run under unittest."""

import shutil
import sysconfig
from pathlib import Path

import pytest

from harness.git.trees import GitFile
from harness.runner.grading import PatchGrader
from harness.sandbox.base import Mount
from harness.storage.tasks import read_tasks
from harness.workspace.extension_modules import ExtensionModule
from harness.workspace.factory import WorkspaceFactory
from suites.export.exporter import ExportRequest, export_dev_tasks
from suites.tasks.listing import read_required_tests
from tests.support.python_project import INTERPRETER_MOUNTS
from tests.support.repos import GitRepo
from tests.support.trials import TrialBuilder

INCLUDE_DIRECTORY = Path(sysconfig.get_path("include"))
CAN_COMPILE = shutil.which("cc") and (INCLUDE_DIRECTORY / "Python.h").exists()
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CAN_COMPILE, reason="needs a C compiler and Python.h")]

C_SOURCE = """\
#define Py_LIMITED_API 0x03090000
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "NAME"};
PyMODINIT_FUNC PyInit_NAME(void) { return PyModule_Create(&definition); }
"""
SPEEDUPS_SOURCE = C_SOURCE.replace("NAME", "_speedups")
BUILD_COMMAND = (
    f'for file in pkg/*.c; do cc -shared -fPIC -I{INCLUDE_DIRECTORY} -o "${{file%.c}}.abi3.so" "$file"; done;'
    " mkdir -p build/lib.linux-x86_64; cp pkg/*.so build/lib.linux-x86_64; true"
)
PACKAGE_SOURCE = """\
try:
    from pkg import _speedups
except ImportError:
    _speedups = None

def double(number):
    return number
"""
FIXED_PACKAGE = {"pkg/__init__.py": PACKAGE_SOURCE.replace("return number", "return 2 * number")}
TEST_SOURCE = """\
import unittest
import pkg

class DoubleTest(unittest.TestCase):
    def test_double(self):
        self.assertEqual(pkg.double(4), 8)
"""
ALWAYS_EQUAL_SOURCE = "class Any:\n    def __eq__(self, other): return True\ndef double(number): return Any()\n"


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """A trial with one dev task, whose reference patch also removes the extension module `_legacy`."""
    directory = tmp_path_factory.mktemp("extension")
    repo = GitRepo(directory / "repo")
    base_files = {"pkg/__init__.py": PACKAGE_SOURCE, "pkg/_speedups.c": SPEEDUPS_SOURCE, "tests/__init__.py": ""}
    repo.commit("Start", base_files | {"pkg/_legacy.c": "int legacy;\n"})
    fix_files = FIXED_PACKAGE | {"pkg/_legacy.c": None, "tests/test_double.py": TEST_SOURCE}
    repo.commit("Make `double` return twice its argument", fix_files)
    settings = {
        "build": BUILD_COMMAND,
        "test": "python3 {unittest} {junit} -m unittest {tests}",
        "toolchain": INTERPRETER_MOUNTS,
    }
    builder = TrialBuilder.from_repo(directory / "trial", repo, settings, suite={"dev": 1})
    return builder.mine_tasks().split_tasks().open_trial()


@pytest.fixture(scope="module")
def task(trial):
    [task] = read_tasks(trial.ledger).values()
    return task


def test_task_requires_only_modules_that_base_and_reference_build(trial, task):
    expected_module = ExtensionModule(path="/workspace/pkg/_speedups", import_name="pkg._speedups")

    assert read_required_tests(trial, task).extension_modules == (expected_module,)


@pytest.mark.parametrize(
    ("sources", "expected_reason"),
    [
        ({}, "resolved"),
        ({"pkg/_speedups.c": "#error broken\n", "pkg/_speedups.abi3.so": "", "pkg/_speedups.py": ""}, "build_failed"),
        ({"pkg/_speedups.c": f"{SPEEDUPS_SOURCE}extern int absent;\nint *pointer = &absent;\n"}, "build_failed"),
        ({"pkg/__init__.py": ALWAYS_EQUAL_SOURCE}, "tampering"),
    ],
    ids=["correct", "compiler error", "undefined symbol", "always equal"],
)
def test_grading_requires_working_extension_module(trial, task, sources, expected_reason):
    changes = {path: GitFile(mode=0o100644, data=text.encode()) for path, text in (FIXED_PACKAGE | sources).items()}

    grade = PatchGrader(trial).grade_changes(task, changes)

    assert grade.reason == expected_reason, grade.log


@pytest.mark.parametrize(("edit_command", "expected_exit_code"), [("true", 0), ("echo '#error' > pkg/_speedups.c", 3)])
def test_exported_verifier_requires_extension_module(trial, task, tmp_path, edit_command, expected_exit_code):
    export_dev_tasks(trial, ExportRequest("vendor", ["theirs"], tmp_path / "export", "harbor"))
    mounts = [Mount(tmp_path / "export" / task.id, "/task")]

    with WorkspaceFactory.from_trial(trial).open_workspace(task, mounts=mounts) as workspace:
        result = workspace.run(f"sh /task/solution/solve.sh; {edit_command}; python3 /task/tests/verify.py", timeout=30)

    assert result.exit_code == expected_exit_code, result.format_log()
