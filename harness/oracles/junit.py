"""A streaming reader of untrusted JUnit reports. It reads only test cases, because header totals are often wrong.

This file is copied into exports, so it must import only the standard library and run on Python 3.9.
"""

from __future__ import annotations

import codecs
import math
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from xml.parsers import expat

if __package__:
    from harness.oracles.event_reports import is_event_report, iter_event_cases
else:  # An export has event_reports.py beside this file.
    from event_reports import is_event_report, iter_event_cases  # type: ignore[import-not-found, no-redef]

MAX_REPORT_BYTES = 256 * 1024**2
MAX_REPORT_FILES = 50_000
MAX_DEPTH = 100
"""The maximum nesting of XML elements, and of report directories."""
MAX_ELEMENTS = 3_000_000
READ_CHUNK_BYTES = 1024**2
MAX_MESSAGE_LENGTH = 1_000
MAX_OUTPUT_LENGTH = 4_000
"""How many characters of a failure's message and output are kept: half from the start, and half from the end."""
MAX_FAILURE_TEXTS = 2_000
"""The message and output are kept for this many failed cases."""

FORBIDDEN_CHARACTER_PATTERN = re.compile("[\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f\\ud800-\\udfff\\ufffe\\uffff]")
CHARACTER_REFERENCE_PATTERN = re.compile(r"&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,8}));")
MAX_REFERENCE_LENGTH = 12
MAX_CODE_POINT = 0x10FFFF
ENCODING_DECLARATION_PATTERN = re.compile(rb"""<\?xml[^>]{0,100}encoding=["']([\w.-]+)""")
ESCAPED_COLOR_PATTERN = re.compile(r"(?:\\x1b|&#27;)\[[0-9;]*m")
"""Matches an ANSI color sequence as it is after `_escape_forbidden_characters`, or as Surefire escapes it."""
OUTPUT_TAGS = ("system-out", "system-err")


class CaseStatus(IntEnum):
    """The result of a test case. If a test id occurs more than once, its highest status applies."""

    PASSED = 0
    SKIPPED = 1
    FAILED = 2


CaseStatuses = dict[str, CaseStatus]

# `flakyFailure` and `flakyError` are omitted, because by themselves they mean that a rerun passed.
STATUS_BY_CHILD_TAG = {
    "skipped": CaseStatus.SKIPPED,
    "failure": CaseStatus.FAILED,
    "error": CaseStatus.FAILED,
    "rerunFailure": CaseStatus.FAILED,
    "rerunError": CaseStatus.FAILED,
}
STATUS_BY_ATTRIBUTE = {
    "skipped": CaseStatus.SKIPPED,
    "disabled": CaseStatus.SKIPPED,
    "notrun": CaseStatus.SKIPPED,
    "ignored": CaseStatus.SKIPPED,
    "pending": CaseStatus.SKIPPED,
    "failed": CaseStatus.FAILED,
    "failure": CaseStatus.FAILED,
    "fail": CaseStatus.FAILED,
    "error": CaseStatus.FAILED,
    "errored": CaseStatus.FAILED,
}


class InvalidJUnitReportError(Exception):
    """A report is missing, empty, malformed or too large. `code` identifies the condition."""

    def __init__(self, message: str, code: str = "invalid_report") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class JUnitReport:
    """The cases of a report, by id, in report order.

    An id is `file::classname::name`, without the file if the report has none or `classname` already names it.
    If an id occurs in several report files, each occurrence ends in an ordinal, such as ` #2`.
    """

    statuses: CaseStatuses = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    """The `time` of each case, summed over its repetitions. It is 0 if the report has none."""
    failure_texts: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The message and the output of each failed case."""
    unqualified_ids: dict[str, str] = field(default_factory=dict)
    """`classname::name`, for each id that differs from it."""


def read_junit_report(path: Path, root_directory: str = "/workspace") -> JUnitReport:
    """Read `path`, an XML file or a directory that is searched recursively. Raises `InvalidJUnitReportError`.

    A file may hold the JSON events of `go test` or `cargo test` instead of XML.
    The files in ids are relative to `root_directory`, where the repository was when the tests ran.
    """
    parser = _ReportParser(root_directory)
    total_bytes = 0
    for file_index, (file_path, file_bytes) in enumerate(_iter_report_files(path, depth=0)):
        total_bytes += file_bytes
        if total_bytes > MAX_REPORT_BYTES or file_index >= MAX_REPORT_FILES:
            raise InvalidJUnitReportError(
                f"the report is over the limit of {MAX_REPORT_BYTES // 1024**2} MB or {MAX_REPORT_FILES:,} files",
                code="report_too_large",
            )
        try:
            parser.parse_file(file_path)
        except (expat.ExpatError, OSError, ValueError, LookupError) as error:
            raise InvalidJUnitReportError(f"the report is not JUnit XML ({error})", code="report_malformed") from None

    if not total_bytes:
        raise InvalidJUnitReportError("the test command wrote no report to {junit}", code="report_missing")
    if not parser.cases:
        raise InvalidJUnitReportError("the report holds no test", code="report_empty")
    return parser.build_report()


def _iter_report_files(path: Path, depth: int) -> Iterator[tuple[Path, int]]:
    """Yield the path and size of each non-empty XML file at or under `path`.

    The code under test created these files, so symlinks are never followed.
    """
    try:
        status = path.lstat()
        child_names = sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) and depth < MAX_DEPTH else []
    except OSError:
        return

    if stat.S_ISREG(status.st_mode) and status.st_size and path.suffix.lower() == ".xml":
        yield path, status.st_size
    for name in child_names:
        yield from _iter_report_files(path / name, depth + 1)


def _iter_xml_text(path: Path) -> Iterator[str]:
    """Yield the text of `path` in chunks, with backslash escapes for invalid bytes and characters that XML forbids."""
    with path.open("rb") as file:
        chunk = file.read(READ_CHUNK_BYTES)
        decoder = codecs.getincrementaldecoder(_detect_encoding(chunk))("backslashreplace")
        pending_text = ""
        while chunk:
            text = pending_text + decoder.decode(chunk)
            # A character reference may continue in the next chunk.
            split_index = text.rfind("&", -MAX_REFERENCE_LENGTH)
            if split_index < 0:
                split_index = len(text)
            pending_text = text[split_index:]
            yield _escape_forbidden_characters(text[:split_index])
            chunk = file.read(READ_CHUNK_BYTES)
        yield _escape_forbidden_characters(pending_text + decoder.decode(b"", True))


def _detect_encoding(first_chunk: bytes) -> str:
    """Raise `LookupError` if the declared encoding is unknown, or is not a text encoding."""
    if first_chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    match = ENCODING_DECLARATION_PATTERN.match(first_chunk)
    encoding = match[1].decode() if match else "utf-8-sig"
    "<".encode(encoding)
    return encoding


def _escape_forbidden_characters(text: str) -> str:
    def escape_reference(match: re.Match[str]) -> str:
        code_point = int(match[1], 16) if match[1] else int(match[2])
        if code_point > MAX_CODE_POINT:
            return "\ufffd"
        return chr(code_point) if FORBIDDEN_CHARACTER_PATTERN.match(chr(code_point)) else match[0]

    text = CHARACTER_REFERENCE_PATTERN.sub(escape_reference, text)
    return FORBIDDEN_CHARACTER_PATTERN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _parse_seconds(text: str) -> float:
    try:
        seconds = float(text.replace(",", ""))  # Surefire groups thousands.
    except ValueError:
        return 0.0
    return seconds if math.isfinite(seconds) and seconds > 0 else 0.0


class _BoundedText:
    """Accumulates text, and keeps only its first and last `max_length / 2` characters."""

    def __init__(self, max_length: int) -> None:
        self._half_length = max_length // 2
        self._text = ""
        self._omitted_count = 0

    def append(self, text: str) -> None:
        self._text += text
        excess_count = len(self._text) - 2 * self._half_length
        if excess_count > 0:
            self._omitted_count += excess_count
            self._text = self._text[: self._half_length] + self._text[-self._half_length :]

    def format_text(self) -> str:
        marker = f"\n[{self._omitted_count:,} characters omitted]\n" if self._omitted_count else ""
        text = self._text[: self._half_length] + marker + self._text[self._half_length :]
        return ESCAPED_COLOR_PATTERN.sub("", text).strip()


@dataclass
class _Case:
    """The merged repetitions of one test case."""

    status: CaseStatus = CaseStatus.PASSED
    seconds: float = 0.0
    failure_text: tuple[str, str] | None = None


@dataclass
class _OpenElement:
    """An element whose end tag has not been read."""

    file: str
    """Its `file` attribute, or else that of its nearest ancestor."""
    case: _Case | None = None
    """Set only for a test case."""
    message: str = ""
    output: _BoundedText | None = None
    """The output of the test case that this element is, or to which its text belongs."""


class _ReportParser:
    """Accumulates cases without building a tree, so memory use depends on the test count and not the file size."""

    def __init__(self, root_directory: str) -> None:
        self.cases: dict[tuple[str, str, int], _Case] = {}
        """Each key is the file, the unqualified id, and the index of the report file."""
        self._root_prefix = root_directory.rstrip("/") + "/"
        self._element_stack: list[_OpenElement] = []
        self._element_count = 0
        self._report_index = 0
        self._failure_text_count = 0

    def parse_file(self, path: Path) -> None:
        self._report_index += 1
        if is_event_report(path):
            self._parse_events(path)
        else:
            self._parse_xml(path)

    def _parse_events(self, path: Path) -> None:
        """Record each case of an event report as its JUnit element."""
        with path.open(encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            for case in iter_event_cases(file, self._root_prefix):
                attributes = {"classname": case.suite, "name": case.name, "status": case.status, "time": case.seconds}
                attributes = {name: _escape_forbidden_characters(value) for name, value in attributes.items()}
                self._handle_start_tag("testcase", attributes)
                self._handle_start_tag("system-out", {})
                self._handle_text(_escape_forbidden_characters(case.output))
                self._handle_end_tag("system-out")
                self._handle_end_tag("testcase")

    def _parse_xml(self, path: Path) -> None:
        xml_parser = expat.ParserCreate("utf-8")
        xml_parser.buffer_text = True
        xml_parser.StartElementHandler = self._handle_start_tag
        xml_parser.EndElementHandler = self._handle_end_tag
        xml_parser.CharacterDataHandler = self._handle_text
        for text in _iter_xml_text(path):
            xml_parser.Parse(text)
        xml_parser.Parse("", True)

    def build_report(self) -> JUnitReport:
        report = JUnitReport()
        report_counts = Counter((file, unqualified_id) for file, unqualified_id, _ in self.cases)
        ordinals: Counter[str] = Counter()
        for (file, unqualified_id, _), case in self.cases.items():
            test_id = f"{file}::{unqualified_id}" if file else unqualified_id
            if report_counts[file, unqualified_id] > 1:
                ordinals[test_id] += 1
                test_id += f" #{ordinals[test_id]}"

            report.statuses[test_id] = max(case.status, report.statuses.get(test_id, case.status))
            report.seconds[test_id] = case.seconds
            if case.failure_text:
                report.failure_texts[test_id] = case.failure_text
            if test_id != unqualified_id:
                report.unqualified_ids[test_id] = unqualified_id
        return report

    def _handle_start_tag(self, tag: str, attributes: dict[str, str]) -> None:
        self._element_count += 1
        if len(self._element_stack) >= MAX_DEPTH or self._element_count > MAX_ELEMENTS:
            raise InvalidJUnitReportError(
                f"the report is over the limit of {MAX_DEPTH} levels or {MAX_ELEMENTS:,} elements",
                code="report_too_complex",
            )

        parent = self._element_stack[-1] if self._element_stack else _OpenElement("")
        element = _OpenElement(attributes.get("file") or parent.file)
        self._element_stack.append(element)
        if tag == "testcase":
            element.case = self._record_case(element.file, attributes)
            element.output = _BoundedText(MAX_OUTPUT_LENGTH)
        elif not parent.case or tag in OUTPUT_TAGS:
            element.output = parent.output
        elif tag in STATUS_BY_CHILD_TAG:
            parent.case.status = max(parent.case.status, STATUS_BY_CHILD_TAG[tag])
            if STATUS_BY_CHILD_TAG[tag] == CaseStatus.FAILED:
                parent.message = parent.message or attributes.get("message", "")
                element.output = parent.output

    def _handle_text(self, text: str) -> None:
        element = self._element_stack[-1]
        if element.output and not element.case:
            element.output.append(text)

    def _handle_end_tag(self, tag: str) -> None:
        element = self._element_stack.pop()
        case = element.case
        if not element.output:
            return
        if not case:
            element.output.append("\n")
        elif case.status == CaseStatus.FAILED and not case.failure_text:
            message = _BoundedText(MAX_MESSAGE_LENGTH)
            message.append(element.message)
            failure_text = (message.format_text(), element.output.format_text())
            if any(failure_text) and self._failure_text_count < MAX_FAILURE_TEXTS:
                case.failure_text = failure_text
                self._failure_text_count += 1

    def _record_case(self, file: str, attributes: dict[str, str]) -> _Case:
        class_name = attributes.get("classname", "")
        file = file.removeprefix("file://").removeprefix(self._root_prefix).removeprefix("./")
        module_name = file.removesuffix(".py").replace("/", ".")
        if file == class_name or (file.endswith(".py") and f"{class_name}.".startswith(f"{module_name}.")):
            file = ""

        unqualified_id = f"{class_name}::{attributes.get('name', '')}"
        case = self.cases.setdefault((file, unqualified_id, self._report_index), _Case())
        status = STATUS_BY_ATTRIBUTE.get(attributes.get("status", "").lower(), CaseStatus.PASSED)
        case.status = max(case.status, status)
        case.seconds += _parse_seconds(attributes.get("time", ""))
        return case
