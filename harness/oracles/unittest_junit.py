"""Runs a test program that is based on unittest, such as Django's `manage.py test`, and writes its results as JUnit.

The arguments are the report's path, then a script or `-m MODULE`, then that program's arguments. Paths of test files
among those become dotted labels. The program keeps its own runner class, settings and output.

This source is inserted into the test command, so it must import only the standard library and run on Python 3.8.
"""

from __future__ import annotations

import os
import re
import runpy
import sys
import time
import traceback
import unittest
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

TEST_ID_PATTERN = re.compile(r"([\w.]+)\.(.+)", re.DOTALL)
TAG_BY_RESULT_METHOD = {
    "addSuccess": None,
    "addError": "error",
    "addFailure": "failure",
    "addSubTest": "failure",
    "addUnexpectedSuccess": "failure",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}


class ResultRecorder:
    """Collects a `testcase` element for each test that is reported to any `unittest.TestResult`."""

    def __init__(self) -> None:
        self.suite = ElementTree.Element("testsuite")
        self._case_by_id: dict[str, ElementTree.Element] = {}
        self._running_result: unittest.TestResult | None = None
        self._start_time = 0.0
        self._read_clock = time.perf_counter  # A test may replace the module's attribute.

    def install(self) -> None:
        """Wrap the methods of `unittest.TestResult`, which every runner's result class extends."""
        for name in ("startTest", "stopTest", *TAG_BY_RESULT_METHOD):
            setattr(unittest.TestResult, name, self._wrap_method(name, getattr(unittest.TestResult, name)))

    def _wrap_method(self, name: str, method: Callable[..., None]) -> Callable[..., None]:
        def record_and_call(result: unittest.TestResult, test: Any, *arguments: Any, **options: Any) -> None:
            # Another result than the running test's belongs to a test that this test runs itself.
            if self._running_result is None or self._running_result is result:
                self._record_event(name, result, test, [*arguments, *options.values()])
            method(result, test, *arguments, **options)

        return record_and_call

    def _record_event(self, name: str, result: unittest.TestResult, test: Any, arguments: list[Any]) -> None:
        if name == "startTest":
            self._running_result = result
            self._start_time = self._read_clock()
        elif name == "stopTest":
            self._running_result = None
            if test.id() in self._case_by_id:
                self._case_by_id[test.id()].set("time", f"{self._read_clock() - self._start_time:.3f}")
        elif name != "addSubTest" or arguments[-1] is not None:
            self._record_outcome(test, TAG_BY_RESULT_METHOD[name], arguments[-1] if arguments else "")

    def _record_outcome(self, test: Any, tag: str | None, detail: Any) -> None:
        """`detail` is the `sys.exc_info()` of a failure, or else a message."""
        if type(test).__name__ == "_SubTest":
            test = test.test_case
        test_id = test.id()
        if test_id not in self._case_by_id:
            match = TEST_ID_PATTERN.fullmatch(test_id)
            class_name, name = match.groups() if match else ("", test_id)
            self._case_by_id[test_id] = ElementTree.SubElement(self.suite, "testcase", classname=class_name, name=name)
        if tag is None:
            return

        outcome = ElementTree.SubElement(self._case_by_id[test_id], tag)
        if isinstance(detail, tuple):
            outcome.set("message", "".join(traceback.format_exception_only(*detail[:2])).strip())
            outcome.text = "".join(traceback.format_exception(*detail))
        else:
            outcome.set("message", str(detail))


def report_load_errors_as_tests() -> None:
    """Make a module that raises on import one failed test, as discovery does. unittest catches only ImportError."""
    load_tests = unittest.TestLoader.loadTestsFromName

    def load_tests_or_error(self: unittest.TestLoader, name: str, module: Any = None) -> unittest.TestSuite:
        try:
            return load_tests(self, name, module)
        except Exception as error:
            return self.suiteClass([unittest.loader._FailedTest(name, error)])  # type: ignore[attr-defined]

    unittest.TestLoader.loadTestsFromName = load_tests_or_error  # type: ignore[method-assign]


def convert_path_to_label(argument: str, script_directory: str) -> str:
    """Return the label of `path/module.py` or `path/module.py::Class::test`, and any other `argument` unchanged."""
    path, *attribute_names = argument.split("::")
    if not path.endswith(".py") or not os.path.isfile(path):
        return argument

    module_path = os.path.relpath(path, script_directory)
    if module_path.startswith("../") or os.path.exists(os.path.join(script_directory, "__init__.py")):
        module_path = os.path.relpath(path)
    names = os.path.splitext(module_path)[0].split("/")
    return ".".join(name for name in [*names, *attribute_names] if name != "__init__")


def run_program(program: str, *arguments: str) -> None:
    """Run a script, or the module after `-m`, as the interpreter does."""
    script_directory = os.getcwd() if program == "-m" else os.path.dirname(os.path.abspath(program))
    labels = [convert_path_to_label(argument, script_directory) for argument in arguments]
    sys.path[0] = script_directory
    if program == "-m":
        sys.argv = labels
        runpy.run_module(labels[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = [program, *labels]
        runpy.run_path(program, run_name="__main__")


def main() -> None:
    report_path = os.path.abspath(sys.argv[1])
    process_id = os.getpid()
    recorder = ResultRecorder()
    recorder.install()
    report_load_errors_as_tests()
    try:
        run_program(*sys.argv[2:])
    finally:
        if os.getpid() == process_id:
            ElementTree.ElementTree(recorder.suite).write(report_path, encoding="utf-8")


if __name__ == "__main__":
    main()
