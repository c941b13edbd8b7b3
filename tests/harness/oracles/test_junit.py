"""The JUnit reader."""

import ast
import re
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.oracles import event_reports, junit
from harness.oracles.junit import CaseStatus, InvalidJUnitReportError, read_junit_report

CHILD_ELEMENT_BY_STATUS = {CaseStatus.PASSED: "", CaseStatus.SKIPPED: "<skipped/>", CaseStatus.FAILED: "<failure/>"}


def write_report(directory, xml):
    path = directory / "report.xml"
    path.write_text(xml)
    return path


def build_case_xml(name="a", children="", attributes=""):
    return f'<testcase classname="c" name="{name}" {attributes}>{children}</testcase>'


def build_suite_xml(children):
    return f"<testsuite>{children}</testsuite>"


def build_entity_expansion_xml():
    """Return a document whose nested entities expand to two gigabytes."""
    declarations = ['<!ENTITY e0 "ha">']
    for level in range(1, 10):
        references = f"&e{level - 1};" * 10
        declarations.append(f'<!ENTITY e{level} "{references}">')
    return f"<!DOCTYPE a [{''.join(declarations)}]><a>&e9;</a>"


@pytest.mark.parametrize(
    ("cases_xml", "expected_status"),
    [
        (build_case_xml(children="<system-out>FAILED</system-out>"), CaseStatus.PASSED),
        (build_case_xml(children="<error/>"), CaseStatus.FAILED),
        (build_case_xml(children="<skipped/>"), CaseStatus.SKIPPED),
        (build_case_xml(children="<skipped/><failure/>"), CaseStatus.FAILED),
        (build_case_xml(children="<flakyFailure/>"), CaseStatus.PASSED),
        (build_case_xml(children="<failure/><rerunFailure/>"), CaseStatus.FAILED),
        (build_case_xml(attributes='status="notrun"'), CaseStatus.SKIPPED),
        (build_case_xml(attributes='status="FAILED"'), CaseStatus.FAILED),
        (build_case_xml(attributes='status="run"'), CaseStatus.PASSED),
        (build_case_xml() + build_case_xml(children="<failure/>") + build_case_xml(), CaseStatus.FAILED),
        (build_suite_xml(build_suite_xml(build_case_xml(children="<failure/>"))), CaseStatus.FAILED),
    ],
)
def test_read_junit_report_uses_worst_status_and_ignores_header(tmp_path, cases_xml, expected_status):
    path = write_report(tmp_path, f'<testsuite tests="9" failures="0" errors="3">{cases_xml}</testsuite>')

    assert read_junit_report(path).statuses == {"c::a": expected_status}


def test_read_junit_report_preserves_spaces_and_quotes_in_ids(tmp_path):
    path = write_report(tmp_path, build_suite_xml(build_case_xml("says &quot;hi&quot; [a b]")))

    assert list(read_junit_report(path).statuses) == ['c::says "hi" [a b]']


def test_read_junit_report_treats_build_failure_as_failed_case(tmp_path):
    path = write_report(tmp_path, build_suite_xml(build_case_xml("[build failed]", "<error/>")))

    assert read_junit_report(path).statuses == {"c::[build failed]": CaseStatus.FAILED}


def test_read_junit_report_merges_directory_without_following_symlinks(tmp_path):
    reports_directory = tmp_path / "reports"
    module_directory = reports_directory / "module"
    module_directory.mkdir(parents=True)
    (module_directory / "TEST-first.xml").write_text(build_suite_xml(build_case_xml("first")))
    (reports_directory / "second.xml").write_text(build_suite_xml(build_case_xml("second", "<failure/>")))
    (tmp_path / "outside.xml").write_text(build_suite_xml(build_case_xml("outside")))
    (module_directory / "link.xml").symlink_to(tmp_path / "outside.xml")

    assert read_junit_report(reports_directory).statuses == {
        "c::first": CaseStatus.PASSED,
        "c::second": CaseStatus.FAILED,
    }


@pytest.mark.parametrize(
    ("xml", "expected_code"),
    [
        pytest.param("", "report_missing", id="empty_file"),
        pytest.param('<testsuites tests="4"/>', "report_empty", id="no_cases"),
        pytest.param(f"<testsuite>{build_case_xml()}", "report_malformed", id="truncated"),
        pytest.param("<a>" * 200 + "</a>" * 200, "report_too_complex", id="deep_nesting"),
        pytest.param(build_entity_expansion_xml(), "report_malformed", id="entity_expansion"),
    ],
)
def test_read_junit_report_rejects_invalid_report(tmp_path, xml, expected_code):
    with pytest.raises(InvalidJUnitReportError) as raised:
        read_junit_report(write_report(tmp_path, xml))

    assert raised.value.code == expected_code


def test_read_junit_report_rejects_oversized_file_without_parsing(tmp_path):
    path = tmp_path / "report.xml"
    with path.open("wb") as file:
        file.truncate(junit.MAX_REPORT_BYTES + 1)

    with pytest.raises(InvalidJUnitReportError) as raised:
        read_junit_report(path)

    assert raised.value.code == "report_too_large"


@pytest.mark.slow
def test_read_junit_report_uses_no_memory_for_other_elements(tmp_path):
    properties_xml = "<property/>" * 200_000
    path = write_report(tmp_path, f"<testsuite xmlns='urn:junit'>{properties_xml}{build_case_xml()}</testsuite>")

    tracemalloc.start()
    try:
        statuses = read_junit_report(path).statuses
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert statuses == {"c::a": CaseStatus.PASSED}
    assert peak_bytes < 8 * junit.READ_CHUNK_BYTES


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(CaseStatus)), min_size=1))
def test_read_junit_report_keeps_worst_status_in_any_order(tmp_path_factory, cases):
    cases_xml = "".join(build_case_xml(name, CHILD_ELEMENT_BY_STATUS[status]) for name, status in cases)
    path = write_report(tmp_path_factory.mktemp("junit"), build_suite_xml(cases_xml))

    # Sorting puts each name's highest status last, where it overwrites the others.
    assert read_junit_report(path).statuses == {f"c::{name}": status for name, status in sorted(cases)}


@pytest.mark.parametrize("exported_module", [junit, event_reports])
def test_report_reader_needs_only_python_3_9_syntax_and_standard_library(exported_module):
    module = ast.parse(Path(exported_module.__file__).read_text(), feature_version=(3, 9))

    imported_modules = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            imported_modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imported_modules.add(node.module)

    imported_modules -= {"event_reports", event_reports.__name__}
    assert {name.partition(".")[0] for name in imported_modules} <= sys.stdlib_module_names


def read_cases(directory, cases_xml):
    """Write and read a report whose suite holds the bytes `cases_xml`."""
    path = directory / "cases.xml"
    path.write_bytes(b"<testsuite>%b</testsuite>" % cases_xml)
    return read_junit_report(path)


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1024])
def test_read_junit_report_escapes_forbidden_characters(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(junit, "READ_CHUNK_BYTES", chunk_bytes)
    failure = b'<failure message="\x00 &#0; &#x1b; &#xD800;">\xff \xef\xbf\xbe \xc3\xa9 &#233;&amp;</failure>'

    report = read_cases(tmp_path, b'<testcase name="a">%b</testcase>' % failure)

    assert report.failure_texts == {"::a": (r"\x00 \x00 \x1b \ud800", r"\xff \ufffe é é&")}


@pytest.mark.parametrize("encoding", ["utf-16", "iso-8859-1"])
def test_read_junit_report_uses_declared_encoding(tmp_path, encoding):
    path = tmp_path / "report.xml"
    path.write_bytes(f'<?xml version="1.0" encoding="{encoding}"?><testcase name="é"/>'.encode(encoding))

    assert list(read_junit_report(path).statuses) == ["::é"]


def test_read_junit_report_includes_file_unless_class_names_it(tmp_path):
    report = read_cases(
        tmp_path,
        b'<testcase file="/workspace/a.js" classname="test" name="same" time="1,000.5"/>'
        b'<testsuite file="b.js"><testcase classname="test" name="same" time="nan"/></testsuite>'
        b'<testcase file="tests/test_c.py" classname="tests.test_c.TestC" name="same"/>',
    )

    assert report.seconds == {"a.js::test::same": 1000.5, "b.js::test::same": 0, "tests.test_c.TestC::same": 0}
    assert report.unqualified_ids == {"a.js::test::same": "test::same", "b.js::test::same": "test::same"}


def test_read_junit_report_numbers_id_that_several_reports_have(tmp_path):
    (tmp_path / "a.xml").write_text('<testcase classname="c" name="same"/>')
    (tmp_path / "b.xml").write_text('<testcase classname="c" name="same"><failure/></testcase>')

    assert read_junit_report(tmp_path).statuses == {"c::same #1": CaseStatus.PASSED, "c::same #2": CaseStatus.FAILED}


def test_read_junit_report_keeps_both_ends_of_long_failure(tmp_path):
    text = b"first" + b"." * 100_000 + b"last"
    failed_case = b'<testcase name="a"><failure message="%b">%b</failure><system-out>out</system-out></testcase>'
    passed_case = b'<testcase name="b"><system-out>out</system-out></testcase>'

    [(message, output)] = read_cases(tmp_path, failed_case % (text, text) + passed_case).failure_texts.values()

    assert re.fullmatch(r"first\.{495}\n\[99,009 characters omitted]\n\.{496}last", message)
    assert re.fullmatch(r"first\.{1995}\n\[[\d,]+ characters omitted]\n\.{1991}last\nout", output)
