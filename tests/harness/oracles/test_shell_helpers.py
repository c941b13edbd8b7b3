"""The shell scripts behind `{each_package}` and `{tap}`."""

import shlex
import subprocess

import pytest

from harness.oracles.junit import CaseStatus, read_junit_report
from harness.oracles.shell_helpers import expand_shell_helpers

TESTED_MANIFEST = '{"scripts": {"test": "runner"}}'
LIST_ARGUMENTS_COMMAND = """echo "<testcase classname=\\"c\\" name=\\"$*\\"/>" > "$JUNIT" """
TAP_OUTPUT = """\
TAP version 13
ok 1 - math › adds <1> & "2"
not ok 2 - math › subtracts
  ---
    message: 1 < 2
  ...
ok 3 - later # SKIP
not ok 4 - planned # TODO
# tape's test
ok 5 should be equal
not ok 6 should be equal
1..6
"""


@pytest.fixture
def workspace(tmp_path):
    manifests = dict.fromkeys([".", "packages/a", "packages/a/nested", "packages/a b"], TESTED_MANIFEST)
    manifests |= {"packages/untested": "{}", "packages/a/test": '{"type": "module"}'}
    for directory, text in manifests.items():
        (tmp_path / directory).mkdir(parents=True, exist_ok=True)
        (tmp_path / directory / "package.json").write_text(text)
    return tmp_path


def run_test_command(directory, command_line, stdin=""):
    """Return the exit code and the report of `command_line`."""
    report_path = directory / "report.xml"
    command_line = expand_shell_helpers(command_line).replace("{junit}", str(report_path))
    result = subprocess.run(command_line, shell=True, cwd=directory, input=stdin, text=True, capture_output=True)
    return result.returncode, read_junit_report(report_path)


def test_each_package_runs_every_package_with_test_script(workspace):
    command_line = f"{{each_package}} {{junit}} 'packages/* absent' {shlex.quote(LIST_ARGUMENTS_COMMAND)}"

    _, report = run_test_command(workspace, command_line)

    assert set(report.statuses) == {"packages/a/c::", "packages/a b/c::"}


def test_each_package_passes_each_file_to_innermost_package(workspace):
    paths = "packages/a/test/x.js packages/a/nested/y.js test/z.js packages/a/-w.js"
    patterns = ". packages/* packages/a/nested"
    command_line = f"{{each_package}} {{junit}} '{patterns}' {shlex.quote(LIST_ARGUMENTS_COMMAND)} {paths}"

    _, report = run_test_command(workspace, command_line)

    assert set(report.statuses) == {"c::test/z.js", "packages/a/c::test/x.js ./-w.js", "packages/a/nested/c::y.js"}


def test_each_package_reports_killed_runner_as_failure(workspace):
    command = f"[ -d nested ] && exit 137; {LIST_ARGUMENTS_COMMAND}"

    exit_code, report = run_test_command(workspace, f"{{each_package}} {{junit}} 'packages/*' {shlex.quote(command)}")

    assert exit_code == 137
    assert report.statuses == {"packages/a/::package": CaseStatus.FAILED, "packages/a b/c::": CaseStatus.PASSED}


def test_tap_ids_have_no_ordinal_or_file_prefix(tmp_path):
    _, report = run_test_command(tmp_path, "{tap} {junit}", TAP_OUTPUT)

    assert report.statuses == {
        '::adds <1> & "2"': CaseStatus.PASSED,
        "::subtracts": CaseStatus.FAILED,
        "::later": CaseStatus.SKIPPED,
        "::planned": CaseStatus.SKIPPED,
        "tape's test::should be equal": CaseStatus.FAILED,
    }
    assert "message: 1 < 2" in report.failure_texts["::subtracts"][1]


def test_tap_runs_inside_each_package(workspace):
    command = shlex.quote("""echo 'ok 1 - adds' | {tap} "$JUNIT" """)

    _, report = run_test_command(workspace, f"{{each_package}} {{junit}} packages/a {command}")

    assert report.statuses == {"packages/a/::adds": CaseStatus.PASSED}
