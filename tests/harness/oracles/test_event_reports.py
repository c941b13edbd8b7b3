"""Reports that hold the JSON events of `go test` or `cargo test`."""

import json
import random

import pytest

from harness.oracles.junit import CaseStatus, InvalidJUnitReportError, read_junit_report

PASSED = CaseStatus.PASSED
SKIPPED = CaseStatus.SKIPPED
FAILED = CaseStatus.FAILED


def read_lines(directory, lines):
    path = directory / "report.xml"
    path.write_text("\n".join(lines))
    return read_junit_report(path)


def build_go_event(action, test=None, package="m/a", **fields):
    event = {"Time": "2026-01-01T00:00:00Z", "Action": action, "Package": package, "Test": test, **fields}
    return json.dumps({key: value for key, value in event.items() if value}, separators=(",", ":"))


def build_go_test_events(test, action, package="m/a", output="text\n"):
    return [
        build_go_event("run", test, package),
        build_go_event("output", test, package, Output=output),
        build_go_event(action, test, package, Elapsed=0.25),
    ]


def build_cargo_artifact(source_path, executable_name):
    target = {"src_path": f"/workspace/{source_path}"}
    return json.dumps({"reason": "compiler-artifact", "target": target, "executable": f"/t/deps/{executable_name}"})


def build_libtest_event(event_type, event, **fields):
    return "{ " + json.dumps({"type": event_type, "event": event, **fields})[1:]


def build_libtest_program(executable_name, test_lines):
    return [
        f"     Running unittests src/lib.rs (/t/deps/{executable_name})",
        build_libtest_event("suite", "started"),
        *test_lines,
    ]


def test_go_events_give_status_duration_and_failure_output(tmp_path):
    lines = [
        *build_go_test_events("TestA", "pass"),
        *build_go_test_events("TestB/x", "fail", output="\x1b[31mgot\x1b[0m \x00\n"),
        *build_go_test_events("TestC", "skip"),
        build_go_event("fail"),
        build_go_event("output", package="m/empty", Output="? m/empty [no test files]\n"),
        build_go_event("skip", package="m/empty"),
    ]

    report = read_lines(tmp_path, lines)

    assert report.statuses == {"m/a::TestA": PASSED, "m/a::TestB/x": FAILED, "m/a::TestC": SKIPPED}
    assert report.seconds["m/a::TestA"] == 0.25
    assert report.failure_texts == {"m/a::TestB/x": ("", r"got \x00")}


@pytest.mark.parametrize("last_events", [[], [build_go_event("fail")]], ids=["truncated", "package_failed"])
def test_unfinished_go_test_fails_with_package_output(tmp_path, last_events):
    lines = [build_go_event("run", "TestA"), build_go_event("output", Output="signal: killed\n"), *last_events]

    report = read_lines(tmp_path, lines)

    assert report.failure_texts == {"m/a::TestA": ("", "signal: killed")}


def test_go_build_failure_is_a_failed_case_of_its_package(tmp_path):
    lines = [
        '{"ImportPath":"m/a [m/a.test]","Action":"build-output","Output":"undefined: Twice\\n"}',
        '{"ImportPath":"m/a [m/a.test]","Action":"build-fail"}',
        build_go_event("fail", FailedBuild="m/a [m/a.test]"),
        "FAIL\tm/old [build failed]",
    ]

    report = read_lines(tmp_path, lines)

    assert report.statuses == {"m/a::(test program)": FAILED, "m/old::(test program)": FAILED}
    assert report.failure_texts["m/a::(test program)"] == ("", "undefined: Twice")


def test_go_statuses_do_not_depend_on_interleaving_of_packages(tmp_path):
    rng = random.Random(1)
    expected_statuses = {}
    queues = []
    for package in ("m/a", "m/b", "m/c"):
        queue = []
        for number in range(20):
            action, status = rng.choice([("pass", PASSED), ("skip", SKIPPED), ("fail", FAILED)])
            queue += build_go_test_events(f"Test{number}", action, package)
            expected_statuses[f"{package}::Test{number}"] = status
        queues.append([*queue, build_go_event("fail", package=package)])
    lines = []
    while any(queues):
        lines.append(rng.choice(list(filter(None, queues))).pop(0))

    assert read_lines(tmp_path, lines).statuses == expected_statuses


def test_cargo_events_distinguish_packages_and_survive_a_crash(tmp_path):
    started_event = build_libtest_event("test", "started", name="tests::t")
    last_program_lines = [
        started_event,
        "     Running tests/other.rs (/nested/deps/other-1)",
        "output of a child process" + build_libtest_event("test", "ok", name="tests::t", exec_time=0.5),
        build_libtest_event("test", "failed", name="u", stdout="left: 4"),
        build_libtest_event("test", "ignored", name="v"),
        build_libtest_event("suite", "failed"),
    ]
    lines = [
        "   Compiling a v0.1.0 (/workspace/a)",
        *(build_cargo_artifact(f"{package}/src/lib.rs", f"{package}-1") for package in "abc"),
        *build_libtest_program("a-1", [started_event]),
        *build_libtest_program("b-1", []),
        *build_libtest_program("c-1", last_program_lines),
    ]

    report = read_lines(tmp_path, lines)

    assert report.statuses == {
        "a/src/lib.rs::tests::t": FAILED,
        "b/src/lib.rs::(test program)": FAILED,
        "c/src/lib.rs::tests::t": PASSED,
        "c/src/lib.rs::u": FAILED,
        "c/src/lib.rs::v": SKIPPED,
    }
    assert report.seconds["c/src/lib.rs::tests::t"] == 0.5
    assert report.failure_texts["c/src/lib.rs::u"] == ("", "left: 4")


@pytest.mark.parametrize(
    "line",
    [
        '{"reason":"build-finished","success":false}',
        '{"reason":"compiler-artifact","target":[]}',
        '{ "type": "test", "event": ["ok"], "name": {} }',
        '{"Action":"pass","Test":',
        '{"Action":"pass","Test":' + "[" * 200_000,
    ],
    ids=["build_failure", "invalid_target", "invalid_types", "truncated", "deeply_nested"],
)
def test_events_without_a_result_are_an_empty_report(tmp_path, line):
    with pytest.raises(InvalidJUnitReportError) as error_info:
        read_lines(tmp_path, [line])

    assert error_info.value.code == "report_empty"


def test_event_inside_xml_is_only_text(tmp_path):
    xml = f'<testcase classname="c" name="a"><failure>{build_go_event("pass", "TestA")}</failure></testcase>'

    assert read_lines(tmp_path, [xml]).statuses == {"c::a": FAILED}
