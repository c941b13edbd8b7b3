"""Validation and grading of tests whose ids vary or collide, and of runs that stop early or are killed."""

import json
import shutil

import pytest

from harness.git.trees import GitFile
from harness.oracles.test_runner import MAX_KILLED_RUNS
from harness.oracles.tests import RequiredTests, build_path_protection
from harness.runner.driver import AttemptRequest, run_attempts
from harness.runner.grading import PatchGrader
from harness.storage.reasons import GradeReason
from harness.workspace.factory import WorkspaceFactory
from harness.workspace.workspace import Workspace
from suites.mining.miner import mine_tasks
from suites.tasks.listing import read_required_tests
from tests.support.python_project import create_python_repo, install_pytest
from tests.support.repos import TEST_RUNNER_SCRIPT, GitRepo, create_sample_repo
from tests.support.tasks import record_feature_tasks
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

BASE_SOURCE = "NAMES = ['first']\ndef echo(word): return word\n"
FIXED_SOURCE = BASE_SOURCE + "def triple(x): return 3 * x\n"
REFERENCE_SOURCE = f'''\
{BASE_SOURCE}NAMES.append('helper')
def triple(x):
    """
    >>> triple(2)
    6
    """
    return 3 * x
'''
VOLATILE_TEST_SOURCE = """\
import uuid, pytest, lib
def test_always_fails(): assert False
@pytest.mark.parametrize('word', [str(uuid.uuid4())])
def test_echo(word): assert lib.echo(word) == word, 'echo is broken'
"""
HIDDEN_TEST_SOURCE = """\
import pytest
from lib import NAMES, triple
def test_triple(): assert triple(5) == 15
@pytest.mark.parametrize('name', NAMES)
def test_name(name): assert name.islower()
"""
FEATURE_PATH = "src/feature_1.sh"
FEATURE_SOURCE = "echo the answer of feature 1 is 7\n"


def grade_files(trial, task, sources):
    """Grade a diff that writes `sources`, which maps paths to text."""
    changes = {path: GitFile(mode=0o100644, data=source.encode()) for path, source in sources.items()}
    return PatchGrader(trial, regrade=True).grade_changes(task, changes)


def replace_required_tests(trial, task, **fields):
    """Return a copy of `task` whose oracle has only `fields`."""
    return task.model_copy(update={"oracle": trial.blobs.put(RequiredTests(**fields).model_dump_json())})


@pytest.fixture(scope="module")
def python_task(tmp_path_factory):
    """A trial and its task, whose reference patch adds a doctest and a case, and whose settings stop at a failure."""
    directory = tmp_path_factory.mktemp("identity")
    files = {
        "pytest.ini": "[pytest]\naddopts = -x --stepwise --doctest-modules\n",
        "lib.py": BASE_SOURCE,
        "tests/test_echo.py": VOLATILE_TEST_SOURCE,
    }
    repo = create_python_repo(directory / "repo", files)
    reference_files = {"lib.py": REFERENCE_SOURCE, "tests/test_triple.py": HIDDEN_TEST_SOURCE}
    repo.commit("Add lib.triple(x), which returns three times its argument", reference_files, days_ago=100)
    settings = install_pytest(tmp_path_factory.mktemp("pytest"))
    settings["test"] += " -x"
    trial = TrialBuilder.from_repo(directory / "trial", repo, settings).open_trial()
    [task] = mine_tasks(trial).tasks
    return trial, task


@pytest.fixture
def shell_task(tmp_path):
    """A trial builder and its task, whose runner reports a failure with a NUL."""
    runner = TEST_RUNNER_SCRIPT.replace("<failure/>", '<failure message="got \\0000">trace</failure>')
    repo = create_sample_repo(tmp_path / "repo", older_count=1, files={"run_tests.sh": runner})
    builder = TrialBuilder.from_repo(tmp_path / "trial", repo)
    [task] = record_feature_tasks(builder.open_trial(), repo)
    return builder, task


def kill_test_runs(monkeypatch, run_numbers):
    """Send SIGKILL to the test commands with these `run_numbers`, which start at 1."""
    run_in_package = Workspace.run_in_package
    command_lines = []

    def run_or_kill(workspace, command_line, *arguments):
        command_lines.append(command_line)
        is_killed = len(command_lines) in run_numbers
        return run_in_package(workspace, "kill -9 $$" if is_killed else command_line, *arguments)

    monkeypatch.setattr(Workspace, "run_in_package", run_or_kill)


def test_grading_does_not_require_tests_that_reference_patch_defines(python_task):
    trial, task = python_task
    required_tests = read_required_tests(trial, task)

    assert "lib::lib.triple" in required_tests.in_whole_suite
    assert required_tests.source_defined == ("tests.test_triple::test_name[helper]",)
    assert grade_files(trial, task, {"lib.py": FIXED_SOURCE}).outcome == "resolved"


def test_grading_detects_regression_with_random_id_after_failing_test(python_task):
    grade = grade_files(*python_task, {"lib.py": FIXED_SOURCE.replace("return word", "return 0")})

    assert grade.reason == GradeReason.BROKE_TESTS
    [failure] = grade.failures
    assert failure.test.startswith("tests.test_echo::test_echo[")
    assert "echo is broken" in failure.message


def test_grading_excuses_reference_defined_fail_to_pass_test_of_old_task(python_task):
    trial, task = python_task
    fail_to_pass = [f"tests.test_triple::{name}" for name in ("test_triple", "test_name[first]", "test_name[helper]")]
    old_task = replace_required_tests(trial, task, selection=["tests/test_triple.py"], fail_to_pass=fail_to_pass)

    assert grade_files(trial, old_task, {"lib.py": FIXED_SOURCE}).outcome == "resolved"


def test_grading_shows_collection_error_of_missing_tests(python_task):
    grade = grade_files(*python_task, {"lib.py": "import absent_module\n"})

    assert "No module named 'absent_module'" in grade.failures[0].output


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_grading_distinguishes_same_name_in_two_node_files(tmp_path):
    def build_test(expression):
        return f"const lib = require('../lib'); require('node:test')('works', () => require('assert')({expression}))"

    repo = GitRepo(tmp_path / "repo")
    repo.commit("Start", {"lib.js": "exports.old = 1", "test/old.js": build_test("lib.missing")})
    files = {"lib.js": "exports.added = 1", "test/new.js": build_test("lib.added"), "test/old.js": build_test("0")}
    repo.commit("Export `added` from the library, with a true value", files, days_ago=100)
    settings = {"test": "node --test --test-reporter=junit --test-reporter-destination={junit}"}
    trial = TrialBuilder.from_repo(tmp_path / "trial", repo, settings).open_trial()

    [task] = mine_tasks(trial).tasks

    assert read_required_tests(trial, task).fail_to_pass == ("test/new.js::test::works",)


def test_commands_show_failure_message(shell_task, tmp_path):
    builder, task = shell_task
    builder.update_agent("ours", command="touch notes")
    [attempt] = run_attempts(builder.open_trial(), [AttemptRequest(task, "ours", 1)], purpose="run").attempts
    patch_path = tmp_path / "wrong.patch"
    patch_path.write_bytes(builder.open_trial().blobs.get(attempt.capture.diff))

    expected_text = "tests::test_1.sh\n    got \\x00\n    trace"
    assert expected_text in builder.run_command("attempt", attempt.id).stdout
    assert expected_text in builder.run_command("grade", task.id, patch_path, expected_exit_code=1).stdout
    failures = json.loads(builder.run_command("attempt", attempt.id, "--json").stdout)["failures"]
    assert failures == [{"test": "tests::test_1.sh", "message": "got \\x00", "output": "trace"}]


def test_rejection_log_has_failure_message(tmp_path):
    runner = TEST_RUNNER_SCRIPT.replace("<failure/>", '<failure message="no database"/>')
    repo = create_sample_repo(tmp_path / "repo", files={"run_tests.sh": runner})
    repo.commit("Make the new feature print its answer", {FEATURE_PATH: "true\n", "tests/test_1.sh": "false\n"}, 100)
    trial = TrialBuilder.from_repo(tmp_path / "trial", repo).open_trial()

    [rejection] = mine_tasks(trial).rejections

    assert "tests::test_1.sh\n    no database" in trial.blobs.get_text(rejection.log)


def test_grading_repeats_killed_run(shell_task, monkeypatch):
    builder, task = shell_task
    kill_test_runs(monkeypatch, {1})

    assert grade_files(builder.open_trial(), task, {FEATURE_PATH: FEATURE_SOURCE}).outcome == "resolved"


def test_grading_gives_error_if_reference_patch_is_killed_too(shell_task, monkeypatch):
    builder, task = shell_task
    kill_test_runs(monkeypatch, range(100))

    grade = grade_files(builder.open_trial(), task, {FEATURE_PATH: FEATURE_SOURCE})

    assert grade.outcome == "error"
    assert grade.reason == GradeReason.GRADING_FAILED


def test_diff_that_kills_its_tests_loses_without_second_agent_run(shell_task):
    builder, task = shell_task
    builder.update_agent("ours", command=f"echo 'kill -9 $$' > {FEATURE_PATH}")
    trial = builder.open_trial()

    [attempt] = run_attempts(trial, [AttemptRequest(task, "ours", 1)], purpose="run").attempts

    assert attempt.outcome == "unresolved"
    assert f"killed in each of {MAX_KILLED_RUNS} runs" in trial.blobs.get_text(attempt.grade.details)
    assert len(trial.ledger.read_records(type(attempt.start))) == 1


@pytest.mark.parametrize(
    ("files", "env", "is_protected"),
    [
        ({}, {}, True),
        ({"src/__init__.py": ""}, {}, False),
        ({"main.py": "from src.core import run\n"}, {}, False),
        ({"src/__init__.py": ""}, {"PYTHONPATH": "/workspace/src"}, True),
    ],
)
def test_new_module_is_protected_only_in_import_root(tmp_path, files, env, is_protected):
    repo = create_sample_repo(tmp_path / "repo", older_count=1, files=files)
    trial = TrialBuilder.from_repo(tmp_path / "trial", repo, {"env": env}).open_trial()
    [task] = record_feature_tasks(trial, repo)

    protection = build_path_protection(WorkspaceFactory.from_trial(trial), task)

    assert protection.is_protected("src/numbers.py") == is_protected
    assert protection.is_protected("numbers.py")
