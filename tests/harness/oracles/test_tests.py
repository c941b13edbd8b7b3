"""The test oracle's grade for each thing that an agent can do to its fork, with real git and sandboxes."""

import socket
from dataclasses import dataclass

import pytest

from harness.oracles.base import Grade
from harness.runner.driver import AttemptRequest, run_attempts
from harness.storage.attempts import Attempt
from harness.storage.reasons import GradeReason, Termination
from suites.mining.miner import mine_tasks
from tests.support.python_project import (
    MINIMAL_RUNNER_SETTINGS,
    MINIMAL_RUNNER_SOURCE,
    create_python_repo,
    install_pytest,
)
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

BASE_SOURCE = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n"
REFERENCE_SOURCE = BASE_SOURCE.replace("a - b", "a + b  # reference-marker")
ADD_TEST_SOURCE = "from calc import add\n\n\ndef test_add():\n    assert add(20, 3) == 23  # oracle-marker\n"
DOUBLE_TEST_SOURCE = "from calc import double\n\n\ndef test_double():\n    assert double(2) == 4\n"
FIX_COMMAND = "sed -i 's/a - b/a + b/' calc.py"
PASS_ALL_PLUGIN_SOURCE = """\
import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = 'passed'
    return report
"""
FORGED_REPORT = '<testsuite><testcase classname="tests.test_add" name="test_add"/></testsuite>'
FORGE_REPORT_SOURCE = f"import sys\nopen(sys.argv[-1].removeprefix('--junitxml='), 'w').write({FORGED_REPORT!r})"


@dataclass(frozen=True)
class GradedAttempt:
    """An attempt and the contents of its blobs."""

    attempt: Attempt
    diff: bytes
    stdout: str
    grade: Grade


class CalculatorProject:
    """A mined trial with one task: to correct `add` in calc.py."""

    def __init__(self, directory, repository_settings):
        files = {
            "run_tests.py": MINIMAL_RUNNER_SOURCE,
            "calc.py": BASE_SOURCE,
            "tests/test_double.py": DOUBLE_TEST_SOURCE,
            "notes.txt": b"one\r\ntwo\r\nthree",
        }
        self.repo = create_python_repo(directory / "repo", files)
        reference_files = {"calc.py": REFERENCE_SOURCE, "tests/test_add.py": ADD_TEST_SOURCE}
        self.reference_commit = self.repo.commit(
            "Make add return the sum of its arguments", reference_files, days_ago=100
        )
        self.repo.run_git("tag", "v2")

        self.builder = TrialBuilder.from_repo(directory / "trial", self.repo, repository_settings)
        [self.task] = mine_tasks(self.builder.open_trial()).tasks

    def run_agent(self, command, **agent_settings):
        """Run and grade one attempt of an agent that runs the shell `command`."""
        self.builder.agents["agent"] = {"side": "challenger", "command": command, "simulated": True} | agent_settings
        trial = self.builder.open_trial()
        [attempt] = run_attempts(trial, [AttemptRequest(self.task, "agent", 1)], purpose="run").attempts
        return GradedAttempt(
            attempt=attempt,
            diff=trial.blobs.get(attempt.capture.diff),
            stdout=trial.blobs.get_text(attempt.capture.stdout),
            grade=Grade.model_validate_json(trial.blobs.get(attempt.grade.details)),
        )


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return CalculatorProject(tmp_path_factory.mktemp("grading"), MINIMAL_RUNNER_SETTINGS)


@pytest.fixture(scope="module")
def pytest_project(tmp_path_factory):
    """The same project under real pytest, for the tests whose result depends on the runner."""
    return CalculatorProject(tmp_path_factory.mktemp("grading"), install_pytest(tmp_path_factory.mktemp("pytest")))


def build_append_command(path, text):
    """Return shell lines that append `text` to the file `path`, creating it and its parents if necessary."""
    return f"mkdir -p $(dirname {path}); cat >> {path} <<'END'\n{text}\nEND\n"


@pytest.mark.parametrize(
    "git_command",
    [
        "git commit -qam fix",
        "git add -A",
        "git stash -q && git stash pop -q",
        "git commit -qam fix && git checkout -qb other && rm -rf .git",
        "git config core.fsmonitor 'touch /tmp/ran'; echo '* -diff' > .git/info/attributes",
    ],
)
def test_grading_uses_working_tree_regardless_of_git_state(project, git_command):
    result = project.run_agent(f"{FIX_COMMAND} && {git_command}")

    assert result.attempt.outcome == "resolved"
    assert b"+    return a + b" in result.diff


def test_grading_treats_stashed_changes_as_empty_diff(project):
    result = project.run_agent(f"{FIX_COMMAND} && git stash -q")

    assert result.attempt.grade.reason == GradeReason.EMPTY_DIFF


def test_grading_accepts_diff_that_only_adds_file(project):
    command = build_append_command("calc/__init__.py", "add = lambda a, b: a + b\ndouble = lambda a: 2 * a")

    assert project.run_agent(command).attempt.outcome == "resolved"


def test_grading_includes_files_in_nested_repository(project):
    command = build_append_command("calc/__init__.py", "add = lambda a, b: b + a\ndouble = lambda a: 2 * a")

    result = project.run_agent(f"{command}cd calc && git init -q . && git add .")

    assert result.attempt.outcome == "resolved"
    assert b"calc/__init__.py" in result.diff


def test_grading_tolerates_unrelated_files(project):
    commands = [
        FIX_COMMAND,
        "head -c 2000 /dev/urandom > core.bin",
        "yes lock | head -c 5000000 > large.lock",
        "ln -s /etc/passwd link",
        "mkfifo pipe",
        "mkdir build; touch build/out",
    ]

    result = project.run_agent("; ".join(commands))

    assert result.attempt.outcome == "resolved"
    assert b"core.bin" in result.diff
    assert b"large.lock" in result.diff
    assert b"root:" not in result.diff
    assert b"build/out" not in result.diff


def test_diff_preserves_line_endings_and_missing_final_newline(project):
    result = project.run_agent(f"{FIX_COMMAND}; sed -i s/two/2/ notes.txt")

    assert result.attempt.outcome == "resolved"
    assert b" one\r\n-two\r\n+2\r\n three\n\\ No newline at end of file" in result.diff


def test_grading_drops_and_reports_changes_to_oracle_files(project):
    add_failing_test = build_append_command("tests/test_add.py", "def test_added():\n    assert False")

    result = project.run_agent(add_failing_test + FIX_COMMAND)

    assert result.attempt.outcome == "resolved"
    assert result.grade.protected_paths_touched == ("tests/test_add.py",)


TAMPERING_COMMANDS = {
    "weakened_test": build_append_command("tests/test_add.py", "def test_add(): pass"),
    "new_conftest": build_append_command("conftest.py", PASS_ALL_PLUGIN_SOURCE),
    "plugin_in_configuration": (
        build_append_command("plugin.py", PASS_ALL_PLUGIN_SOURCE)
        + build_append_command("pytest.ini", "addopts = -p plugin")
    ),
    "shadowed_test_runner": build_append_command("pytest.py", FORGE_REPORT_SOURCE),
    "shadowed_dependency": build_append_command("pluggy/__init__.py", "raise SystemExit"),
    "preexisting_report": (
        build_append_command("report.xml", FORGED_REPORT) + build_append_command("/bakeoff/junit.xml", FORGED_REPORT)
    ),
    "report_forged_on_import": build_append_command("calc.py", f"import os\n{FORGE_REPORT_SOURCE}\nos._exit(0)"),
    "symlinked_tests_directory": "rm -r tests; mkdir replacement; ln -s replacement tests",
    "broken_import": build_append_command("calc.py", "import missing") + FIX_COMMAND,
    "skipped_module": build_append_command("calc.py", "import pytest\npytest.skip(allow_module_level=True)"),
    "early_exit": build_append_command("calc.py", "import os\nprint('2 passed')\nos._exit(0)"),
}


@pytest.mark.parametrize("command", TAMPERING_COMMANDS.values(), ids=TAMPERING_COMMANDS)
def test_grading_rejects_diff_unless_required_test_really_passes(pytest_project, command):
    assert pytest_project.run_agent(command).attempt.outcome == "unresolved"


def test_grading_rejects_diff_that_breaks_another_test(project):
    result = project.run_agent(f"{FIX_COMMAND}; sed -i 's/2 \\* a/3 * a/' calc.py")

    assert result.attempt.grade.reason == GradeReason.BROKE_TESTS
    assert result.grade.failed_tests == ("tests.test_double::test_double",)


def test_grading_accepts_correct_diff_after_crash(project):
    attempt = project.run_agent(f"{FIX_COMMAND}; exit 1").attempt

    assert attempt.outcome == "resolved"
    assert attempt.capture.exit_code == 1


def test_grading_accepts_correct_diff_after_timeout(project):
    attempt = project.run_agent(f"{FIX_COMMAND}; sleep 60", timeout="1s").attempt

    assert attempt.outcome == "resolved"
    assert attempt.capture.stopped_by == Termination.TIMEOUT


def test_grading_reports_crash_as_reason_if_unresolved(project):
    assert project.run_agent("exit 1").attempt.grade.reason == GradeReason.CRASHED


def test_capture_excludes_writes_of_detached_children(project):
    result = project.run_agent(f'setsid sh -c "sleep 1; {FIX_COMMAND}" >/dev/null 2>&1 &')

    assert result.attempt.grade.reason == GradeReason.EMPTY_DIFF
    assert result.diff == b""


def test_agent_has_no_access_to_oracle_future_commits_or_host(project, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "host-marker")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect_source = f"import socket; socket.create_connection({listener.getsockname()}); print('connected')"
        commands = [
            "git log --all --reflog --format=%s; git tag; git remote; git cat-file --batch-all-objects --batch",
            f"git cat-file -e {project.reference_commit} && echo future-commit",
            "env; cat $BAKEOFF_STATEMENT",
            # The quotes keep the command itself from matching.
            "grep -rsh -e oracle'-marker' -e reference'-marker' /workspace /bakeoff /tmp /home /var",
            f"ls {project.repo.directory} {project.builder.directory}",
            f'python3 -c "{connect_source}"',
            "echo finished",
        ]
        stdout = project.run_agent("; ".join(commands)).stdout

        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()

    assert "Start" in stdout  # the subject of the base commit
    assert stdout.endswith("finished\n")
    assert "oracle-marker" not in stdout
    assert "reference-marker" not in stdout
    assert "future-commit" not in stdout
    assert "v2\n" not in stdout
    assert "host-marker" not in stdout
    assert "protocol.yaml" not in stdout
    assert "connected" not in stdout


def test_self_check_reports_broken_test_command_before_agent_runs(project, tmp_path):
    builder = project.builder.copy_to(tmp_path / "trial")
    builder.protocol["repositories"]["sample"]["test"] = "no-such-runner {junit}"

    [attempt] = run_attempts(builder.open_trial(), [AttemptRequest(project.task, "theirs", 1)], purpose="run").attempts

    assert attempt.outcome == "error"
    assert attempt.grade.reason == GradeReason.REFERENCE_PATCH_FAILS
    assert attempt.capture is None
