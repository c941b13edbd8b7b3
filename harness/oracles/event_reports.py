"""A reader of the JSON events of `go test` and `cargo test`, neither of which writes a complete JUnit report.

This file is copied into exports, so it must import only the standard library and run on Python 3.9.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

PASSED = "passed"
SKIPPED = "skipped"
FAILED = "failed"
STATUS_BY_GO_ACTION = {"pass": PASSED, "skip": SKIPPED, "fail": FAILED}
STATUS_BY_LIBTEST_EVENT = {"ok": PASSED, "ignored": SKIPPED, "failed": FAILED}
PROGRAM_CASE_NAME = "(test program)"
"""The name of the failed case that stands for a test program that did not compile, or that failed outside any test."""

DETECTION_BYTES = 1024**2
XML_START_PATTERN = re.compile(r"\s*<")
EVENT_START_PATTERN = re.compile(r'\{ ?"(?:Time|Action|ImportPath|reason|type)": ?"')
"""An event may follow a test's own output on the same line."""
GO_BUILD_FAILURE_PATTERN = re.compile(r"FAIL\s+(\S+) \[(?:build|setup) failed\]")
"""Before Go 1.24, a build failure is printed as text."""
CARGO_RUNNING_PATTERN = re.compile(r"(?:^|\s)Running .*/deps/([\w.-]+)")


class ReportedCase(NamedTuple):
    """The result of one test. `suite` is its Go package, or the root source file of its Rust test program."""

    suite: str
    name: str
    status: str
    seconds: str = ""
    output: str = ""


def is_event_report(path: Path) -> bool:
    """Return whether the first `DETECTION_BYTES` of `path` hold an event, and are not the start of an XML document."""
    with path.open("rb") as file:
        text = file.read(DETECTION_BYTES).decode("utf-8-sig", "replace")
    return not XML_START_PATTERN.match(text) and bool(EVENT_START_PATTERN.search(text))


def iter_event_cases(lines: Iterable[str], root_prefix: str) -> Iterator[ReportedCase]:
    """Yield the cases in the output of `go test -json`, or of `cargo test` with JSON from both Cargo and libtest.

    A test that starts and never ends has failed. `root_prefix` is removed from paths. Other lines are ignored.
    """
    go_reader = _GoEventReader()
    cargo_reader = _CargoEventReader(root_prefix)
    for line in lines:
        event = _parse_event(line)
        if "Action" in event:
            yield from go_reader.handle_event(event)
        elif event:
            yield from cargo_reader.handle_event(event)
        elif match := GO_BUILD_FAILURE_PATTERN.match(line):
            yield ReportedCase(match[1], PROGRAM_CASE_NAME, FAILED, output=line)
        elif match := CARGO_RUNNING_PATTERN.search(line):
            yield from cargo_reader.start_program(match[1])

    yield from go_reader.end_all_packages()
    yield from cargo_reader.end_program()


def _parse_event(line: str) -> dict[str, Any]:
    """Return the event in `line`, or an empty dictionary if it has none."""
    match = EVENT_START_PATTERN.search(line)
    if not match:
        return {}
    try:
        event: dict[str, Any] = json.JSONDecoder().raw_decode(line, match.start())[0]
    except (ValueError, RecursionError):  # fmt: skip
        return {}
    return event


def _get_text(event: dict[str, Any], key: str) -> str:
    """Return a string or a number of `event` as text, and "" for any other value."""
    value = event.get(key)
    return str(value) if isinstance(value, (str, int, float)) else ""


class _GoEventReader:
    """Reads the events that `go doc cmd/test2json` describes. Those of different packages may be interleaved."""

    def __init__(self) -> None:
        self._outputs_by_package: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        """The output of each unfinished test by name. The package's own output has the empty name."""
        self._build_outputs: defaultdict[str, list[str]] = defaultdict(list)
        self._packages_with_failed_test: set[str] = set()

    def handle_event(self, event: dict[str, Any]) -> Iterator[ReportedCase]:
        action = _get_text(event, "Action")
        if action.startswith("build-"):
            self._build_outputs[_get_text(event, "ImportPath")].append(_get_text(event, "Output"))
            return

        package = _get_text(event, "Package")
        name = _get_text(event, "Test")
        outputs = self._outputs_by_package[package]
        status = STATUS_BY_GO_ACTION.get(action)
        if action == "run":
            outputs[name] = []
        elif action == "output":
            outputs.setdefault(name if name in outputs else "", []).append(_get_text(event, "Output"))
        elif status and name:
            if status == FAILED:
                self._packages_with_failed_test.add(package)
            yield ReportedCase(package, name, status, _get_text(event, "Elapsed"), "".join(outputs.pop(name, ())))
        elif status == FAILED:
            yield from self._end_failed_package(package, self._build_outputs[_get_text(event, "FailedBuild")])
        elif status:
            del self._outputs_by_package[package]

    def end_all_packages(self) -> Iterator[ReportedCase]:
        """Yield the failures of the packages whose last event is missing."""
        for package in list(self._outputs_by_package):
            yield from self._end_failed_package(package, [])

    def _end_failed_package(self, package: str, build_output: list[str]) -> Iterator[ReportedCase]:
        outputs = self._outputs_by_package.pop(package)
        package_output = "".join([*build_output, *outputs.pop("", ())])
        for name, output in outputs.items():
            yield ReportedCase(package, name, FAILED, output="".join(output) + package_output)
        if not outputs and package not in self._packages_with_failed_test:
            yield ReportedCase(package, PROGRAM_CASE_NAME, FAILED, output=package_output)


class _CargoEventReader:
    """Reads Cargo's artifact messages, and the events of the test programs, which run one at a time."""

    def __init__(self, root_prefix: str) -> None:
        self._root_prefix = root_prefix
        self._source_by_executable: dict[str, str] = {}
        self._source = ""
        """The root source file of the running program. Its path distinguishes the packages of a workspace."""
        self._unfinished_tests: set[str] = set()
        self._is_suite_unfinished = False

    def handle_event(self, event: dict[str, Any]) -> Iterator[ReportedCase]:
        event_type = _get_text(event, "type")
        event_name = _get_text(event, "event")
        name = _get_text(event, "name")
        if _get_text(event, "reason") == "compiler-artifact" and isinstance(event.get("target"), dict):
            executable_name = _get_text(event, "executable").rpartition("/")[2]
            source = _get_text(event["target"], "src_path").removeprefix(self._root_prefix)
            self._source_by_executable[executable_name] = source
        elif event_type == "suite":
            self._is_suite_unfinished = event_name == "started"
        elif event_type == "test" and event_name == "started":
            self._unfinished_tests.add(name)
        elif event_type == "test" and event_name in STATUS_BY_LIBTEST_EVENT:
            self._unfinished_tests.discard(name)
            output = _get_text(event, "stdout") + _get_text(event, "message")
            status = STATUS_BY_LIBTEST_EVENT[event_name]
            yield ReportedCase(self._source, name, status, _get_text(event, "exec_time"), output)

    def start_program(self, executable_name: str) -> Iterator[ReportedCase]:
        """End the running program, unless Cargo did not build `executable_name`, as when a test prints that line."""
        if executable_name in self._source_by_executable:
            yield from self.end_program()
            self._source = self._source_by_executable[executable_name]

    def end_program(self) -> Iterator[ReportedCase]:
        """Yield the failures of the running program, if it exited before its last event."""
        names = sorted(self._unfinished_tests)
        if self._is_suite_unfinished and not names:
            names = [PROGRAM_CASE_NAME]
        for name in names:
            yield ReportedCase(self._source, name, FAILED, output="The test program exited before this test ended.")
        self._unfinished_tests.clear()
        self._is_suite_unfinished = False
