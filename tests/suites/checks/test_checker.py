"""Tests of the check as mining, editing and revalidation apply it."""

import pytest

from harness.git.trees import REGULAR_FILE_MODE, GitFile
from harness.runner.grading import PatchGrader
from harness.storage.tasks import read_tasks
from suites.editing.edits import edit_statement
from suites.revalidation import require_valid_tasks
from suites.statements.closing_request import CLOSING_REQUEST
from suites.tasks.listing import read_required_tests
from tests.support.repos import GitRepo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

RUNNER = """\
import glob, runpy, sys
sys.path.insert(0, ".")
cases = ""
for path in glob.glob("tests/test_*.py"):
    for name, test in runpy.run_path(path).items():
        if name.startswith("test_"):
            try:
                test()
                cases += f"<testcase name='{name}'/>"
            except Exception:
                cases += f"<testcase name='{name}'><failure/></testcase>"
open(sys.argv[1], "w").write(f"<testsuite>{cases}</testsuite>")
"""
SOURCE = "def _scale(x):\n    return x + x\n\ndef double(x):\n    return _scale(x)\n"
PUBLIC_TEST = "import core\n\ndef test_double():\n    assert core.double(4) == 8\n"
PRIVATE_TEST = "import core\n\ndef test_scale():\n    assert core._scale(4) == 8\n"
MESSAGE = "Make double return twice its argument"


def mine_commit(directory, message, test_source):
    repo = GitRepo(directory / "repo")
    repo.commit("Start", {"core.py": "def double(x):\n    return x\n", "tests/run.py": RUNNER})
    repo.commit(message, {"core.py": SOURCE, "tests/test_core.py": test_source})
    builder = TrialBuilder.from_repo(directory / "trial", repo, {"test": "python3 -IS tests/run.py {junit}"})
    [task] = read_tasks(builder.mine_tasks().open_trial().ledger).values()
    return builder, task


def grade_source(builder, task, source):
    changes = {"core.py": GitFile(REGULAR_FILE_MODE, source.encode())}
    return PatchGrader(builder.open_trial()).grade_changes(task, changes).outcome


def test_waived_test_stays_waived_after_revalidation_and_returns_when_it_is_stated(tmp_path):
    builder, task = mine_commit(tmp_path, MESSAGE, PUBLIC_TEST + PRIVATE_TEST)
    assert task.eligible
    assert grade_source(builder, task, "def double(x):\n    return 2 * x\n") == "resolved"

    builder.protocol["repositories"][task.repository]["build"] = "true"
    trial = builder.write_protocol().open_trial()
    [task] = require_valid_tasks(trial, [task])
    assert task.revalidated
    assert len(read_required_tests(trial, task).fail_to_pass) == 1

    task = edit_statement(trial, task, f"{MESSAGE}, through a new function _scale.")
    assert len(read_required_tests(trial, task).fail_to_pass) == 2
    assert trial.blobs.get_text(task.statement).endswith(f"{CLOSING_REQUEST}\n")


def test_task_without_a_fair_test_is_not_eligible_and_still_fails_a_wrong_diff(tmp_path):
    builder, task = mine_commit(tmp_path, MESSAGE, PRIVATE_TEST)

    assert not task.eligible
    assert task.flags == ("no_fair_test",)
    assert grade_source(builder, task, "wrong = 1\n") == "unresolved"


def test_statement_without_behaviour_is_not_eligible_until_it_is_edited(tmp_path):
    builder, task = mine_commit(tmp_path, "Finish the autumn tidying before winter", PUBLIC_TEST)
    assert not task.eligible
    assert f"suite edit {task.id}" in builder.run_command("suite", "list", in_process=True).stdout

    builder.run_command("suite", "edit", task.id, "--statement", MESSAGE, in_process=True)

    [result] = builder.run_command_json("suite", "check", "--static", in_process=True)["tasks"]
    assert result["eligible"]
    assert result["findings"] == []
