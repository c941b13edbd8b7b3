"""The JUnit report of a test program that is based on unittest."""

import inspect
import subprocess
import sys

import pytest

from harness.oracles import unittest_junit
from harness.oracles.junit import CaseStatus, read_junit_report
from harness.protocol.repository import Repository
from harness.workspace.protected_paths import list_test_programs

RUNNER_SOURCE = """\
import sys, unittest
class Result(unittest.TextTestResult): pass
suite = unittest.defaultTestLoader.loadTestsFromNames(sys.argv[1:])
sys.exit(not unittest.TextTestRunner(resultclass=Result).run(suite).wasSuccessful())
"""
TEST_SOURCE = """\
import unittest

class Cases(unittest.TestCase):
    def test_pass(self): pass
    def test_fail(self): self.fail("a \\0 b")
    def test_error(self): raise KeyError
    def test_skip(self): self.skipTest("no")
    @unittest.expectedFailure
    def test_expected_failure(self): self.fail()
    @unittest.expectedFailure
    def test_unexpected_success(self): pass
    def test_subtests_pass(self):
        with self.subTest(number=1.5): pass
    def test_subtests_fail(self):
        for number in (0, 1):
            with self.subTest(number=number): self.assertTrue(number)
    def test_nested_run(self):
        Cases("test_error").run(unittest.TestResult())
        unittest.FunctionTestCase(self.fail).run(unittest.TestResult())

class Unprepared(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise KeyError
    def test_never_run(self): pass
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unittest")
    files = {
        "backend/manage.py": RUNNER_SOURCE,
        "backend/app/__init__.py": "",
        "backend/app/tests.py": TEST_SOURCE,
        "backend/app/test_broken.py": "raise KeyError('on import')",
        "backend/app/test_selected.py": TEST_SOURCE,
    }
    (directory / "backend/app").mkdir(parents=True)
    for path, source in files.items():
        (directory / path).write_text(source)
    selection = ["backend/app/test_broken.py", "backend/app/tests.py", "backend/app/test_selected.py::Cases::test_pass"]

    source = inspect.getsource(unittest_junit)
    command = [sys.executable, "-c", source, "report.xml", "backend/manage.py", *selection]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)

    assert process.returncode == 1, process.stderr
    return read_junit_report(directory / "report.xml")


def test_report_has_one_case_for_each_test(report):
    assert report.statuses == {
        "app.tests.Cases::test_pass": CaseStatus.PASSED,
        "app.tests.Cases::test_fail": CaseStatus.FAILED,
        "app.tests.Cases::test_error": CaseStatus.FAILED,
        "app.tests.Cases::test_skip": CaseStatus.SKIPPED,
        "app.tests.Cases::test_expected_failure": CaseStatus.SKIPPED,
        "app.tests.Cases::test_unexpected_success": CaseStatus.FAILED,
        "app.tests.Cases::test_subtests_pass": CaseStatus.PASSED,
        "app.tests.Cases::test_subtests_fail": CaseStatus.FAILED,
        "app.tests.Cases::test_nested_run": CaseStatus.PASSED,
        "::setUpClass (app.tests.Unprepared)": CaseStatus.FAILED,
        "unittest.loader._FailedTest.app::test_broken": CaseStatus.FAILED,
        "app.test_selected.Cases::test_pass": CaseStatus.PASSED,
    }


def test_report_has_failure_message_and_traceback(report):
    message, output = report.failure_texts["app.tests.Cases::test_fail"]

    assert message == "AssertionError: a \\x00 b"
    assert "in test_fail" in output


def test_wrapped_script_is_a_protected_test_program():
    repository = Repository.model_construct(test="python {unittest} {junit} backend/manage.py test {tests}")

    assert "backend/manage.py" in list_test_programs(repository)
