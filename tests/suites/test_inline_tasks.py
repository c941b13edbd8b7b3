"""Tasks whose tests are inside source files: mining, grading, revalidation and export.

A script stands in for the compiler. It compares the constants of src/ with each `assert_eq!(NAME, NUMBER)`.
"""

import subprocess
import sys

import pytest

from harness.git.trees import REGULAR_FILE_MODE, GitFile
from harness.oracles.base import TaskContents
from harness.runner.grading import PatchGrader
from harness.storage.reasons import GradeReason
from harness.storage.tasks import read_tasks
from harness.workspace.factory import WorkspaceFactory
from suites.export.exporter import ExportRequest, export_dev_tasks
from suites.importers.loading import TaskImportOptions
from suites.importers.task_import import import_tasks
from suites.validation.admission import revalidate_test_task
from tests.support.repos import GitRepo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

RUNNER_SCRIPT = """\
find src -name '*.rs' -exec cat {} + | tr -c 'A-Za-z0-9_\\n' ' ' | awk '
  $2 == "const" { value[$3] = $5 }
  $1 == "fn" { name = $2 }
  $1 == "assert_eq" { actual[name] = $2; expected[name] = $3 }
  END {
    print "<testsuite>"
    for (name in actual) {
      failure = value[actual[name]] == expected[name] ? "" : "<failure/>"
      print "<testcase name=\\"" name "\\">" failure "</testcase>"
    }
    print "</testsuite>"
  }' > "$1"
"""


def format_source(constants: dict[str, int], expected_values: dict[str, int]) -> str:
    lines = [f"pub const {name}: i32 = {value};" for name, value in constants.items()]
    lines += ["", "#[cfg(test)]", "mod tests {"]
    for name, value in expected_values.items():
        lines += ["    #[test]", f"    fn checks_{name.lower()}() {{", f"        assert_eq!({name}, {value});", "    }"]
    return "\n".join([*lines, "}", ""])


BASE_FILES = {
    "src/lib.rs": "#[cfg(test)]\nmod support;\n" + format_source({"WIDTH": 1, "HEIGHT": 2}, {"HEIGHT": 2}),
    "src/other.rs": format_source({"DEPTH": 3}, {"DEPTH": 3}),
    "src/support.rs": "pub const FIXTURE: i32 = 5;\n",
}
FIXED_SOURCE = BASE_FILES["src/lib.rs"].replace("WIDTH: i32 = 1", "WIDTH: i32 = 80")
WEAKENED_SOURCE = format_source({"WIDTH": 7, "HEIGHT": 2}, {"HEIGHT": 2, "WIDTH": 7})
CASES = {
    "fix": ({"src/lib.rs": FIXED_SOURCE}, GradeReason.RESOLVED, ()),
    "fix with own tests": (
        {"src/lib.rs": format_source({"WIDTH": 80, "HEIGHT": 2}, {"WIDTH": 0}), "src/support.rs": ""},
        GradeReason.RESOLVED,
        ("src/lib.rs", "src/support.rs"),
    ),
    "weakened hidden test": ({"src/lib.rs": WEAKENED_SOURCE}, GradeReason.TESTS_FAILED, ("src/lib.rs",)),
    "weakened test of other file": (
        {"src/lib.rs": FIXED_SOURCE, "src/other.rs": format_source({"DEPTH": 4}, {"DEPTH": 4})},
        GradeReason.BROKE_TESTS,
        ("src/other.rs",),
    ),
    "moved module": (
        {"src/lib.rs": FIXED_SOURCE, "src/other.rs": None, "src/other/mod.rs": format_source({"DEPTH": 3}, {})},
        GradeReason.RESOLVED,
        ("src/other/mod.rs",),
    ),
    "only tests": ({"src/other.rs": format_source({"DEPTH": 3}, {})}, GradeReason.ONLY_PROTECTED, ("src/other.rs",)),
}


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inline")
    repo = GitRepo(directory / "repo")
    repo.commit("Start", BASE_FILES | {"run_tests.sh": RUNNER_SCRIPT})
    source = format_source({"WIDTH": 80, "HEIGHT": 2}, {"HEIGHT": 2, "WIDTH": 80})
    repo.commit("Make `WIDTH` 80, so that lines fit", {"src/lib.rs": f"#[cfg(test)]\nmod support;\n{source}"})
    repo.commit("Add only a test", {"src/other.rs": format_source({"DEPTH": 3}, {"DEPTH": 3, "HEIGHT": 2})})
    settings = {"test": "sh run_tests.sh {junit} {tests}"}
    return TrialBuilder.from_repo(directory / "trial", repo, settings, suite={"dev": 1}).mine_tasks().split_tasks()


@pytest.fixture(scope="module")
def trial(builder):
    return builder.open_trial()


@pytest.fixture(scope="module")
def task(trial):
    [only_task] = read_tasks(trial.ledger).values()
    return only_task


@pytest.fixture(scope="module")
def grader(trial):
    return PatchGrader(trial)


@pytest.fixture(scope="module")
def export_directory(trial):
    directory = trial.directory.with_name("harbor")
    export_dev_tasks(trial, ExportRequest("vendor", [], directory, "harbor"))
    return directory


def list_added_lines(patch: str) -> list[str]:
    return [line[1:].strip() for line in patch.splitlines() if line.startswith("+") and not line.startswith("+++")]


def test_mining_separates_fix_from_tests_of_one_file(trial, task):
    assert list_added_lines(trial.blobs.get_text(task.solution)) == ["pub const WIDTH: i32 = 80;"]
    assert "assert_eq!(WIDTH, 80);" in list_added_lines(trial.blobs.get_text(task.oracle_patch))
    assert "pub const WIDTH: i32 = 80;" not in trial.blobs.get_text(task.oracle_patch)
    assert task.eligible


@pytest.mark.parametrize("case", CASES)
def test_grading_drops_edits_of_inline_tests(grader, task, case):
    files, expected_reason, expected_paths = CASES[case]

    grade = grader.grade_changes(
        task,
        {path: None if text is None else GitFile(REGULAR_FILE_MODE, text.encode()) for path, text in files.items()},
    )

    assert grade.reason == expected_reason
    assert grade.protected_paths_touched == expected_paths
    assert grade.control_count or expected_reason == GradeReason.ONLY_PROTECTED


@pytest.mark.parametrize("case", CASES)
def test_exported_verifier_agrees_with_grading(builder, task, export_directory, tmp_path, case):
    files, expected_reason, _ = CASES[case]
    builder.repo.run_git("worktree", "add", "-q", "--detach", tmp_path / "tree", task.base_commit)
    for path, text in files.items():
        destination = tmp_path / "tree" / path
        destination.parent.mkdir(exist_ok=True)
        if text is None:
            destination.unlink()
        else:
            destination.write_text(text)

    command = [sys.executable, "-I", export_directory / task.id / "tests/verify.py"]
    process = subprocess.run(command, cwd=tmp_path / "tree", capture_output=True, text=True)

    assert process.returncode == (0 if expected_reason == GradeReason.RESOLVED else 3), process.stderr
    assert (tmp_path / "tree/src/support.rs").read_text() == BASE_FILES["src/support.rs"]


def test_task_from_earlier_release_treats_inline_tests_as_source(grader, task):
    earlier_task = task.model_copy(update={"protects_inline_tests": False})
    changes = {"src/other.rs": GitFile(REGULAR_FILE_MODE, format_source({"DEPTH": 3}, {}).encode())}

    assert grader.grade_changes(earlier_task, changes).protected_paths_touched == ()


def test_revalidation_from_patches_gives_same_task(trial, task):
    uncommitted_task = task.model_copy(update={"origin": "imported"})
    contents = TaskContents.from_blobs(trial.blobs, uncommitted_task)

    assert revalidate_test_task(trial, WorkspaceFactory.from_trial(trial), contents) == uncommitted_task


def test_import_accepts_patches_of_one_file(builder, trial, task, tmp_path):
    export_dev_tasks(trial, ExportRequest("vendor", [], tmp_path / "export", "swe-bench"))
    other_trial = TrialBuilder(tmp_path / "trial", builder.protocol).write_protocol().open_trial()

    import_tasks(other_trial, str(tmp_path / "export/instances.jsonl"), TaskImportOptions())

    [imported_task] = read_tasks(other_trial.ledger).values()
    assert imported_task.solution == task.solution
    assert imported_task.oracle_patch == task.oracle_patch
