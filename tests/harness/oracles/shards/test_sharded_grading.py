"""Grading with shards gives the outcome of an ordinary run, for a shell project whose suite is declared to be long."""

from random import Random
from unittest import mock

import pytest

from harness.git.trees import REGULAR_FILE_MODE, GitFile
from harness.oracles import suite_timing
from harness.oracles.shards import runner
from harness.oracles.shards.planning import plan_shards
from harness.oracles.test_runner import TestFork
from harness.runner.grading import PatchGrader
from harness.sandbox.base import CommandResult
from harness.storage.reasons import GradeReason
from harness.storage.tasks import read_tasks
from tests.support.repos import TEST_RUNNER_SCRIPT, GitRepo
from tests.support.trials import TrialBuilder

SUITE_SECONDS = 100
PACKAGE_NAMES = ("alpha", "beta", "gamma", "omega")
RUNNER_SCRIPT = (
    TEST_RUNNER_SCRIPT.replace("tests/test_*.sh", "packages/*/test_*.sh")
    .replace('    echo "<testcase', '    [ ! -e /tmp/patched$$ ] || child=\n    echo "<testcase')
    .replace("classname='tests'", "classname='$file'")
)
"""Code under test can patch this runner, for the rest of its process, by creating a file."""
FIX = {"packages/omega/main.sh": "echo fixed\n"}
SHARED_FIX = FIX | {"shared.sh": "true\n"}
"""A change outside every package, with which none is omitted."""


@pytest.fixture(scope="module")
def mined_builder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shards")
    files = {"run_tests.sh": RUNNER_SCRIPT}
    for name in PACKAGE_NAMES:
        files[f"packages/{name}/package.json"] = f'{{"name": "{name}"}}'
        files[f"packages/{name}/main.sh"] = "echo base\n"
        files[f"packages/{name}/test_main.sh"] = f'[ "$(. packages/{name}/main.sh)" = "base" ]\n'
    repo = GitRepo(directory / "repo")
    repo.commit("Start", files)
    new_test = {"packages/omega/test_main.sh": '[ "$(. packages/omega/main.sh)" = "fixed" ]\n'}
    repo.commit("Make the last package print that it is fixed", FIX | new_test, days_ago=100)
    return TrialBuilder.from_repo(directory / "trial", repo, {"test_paths": ["test_*.sh"]}).mine_tasks()


@pytest.fixture
def grader(mined_builder, tmp_path, monkeypatch):
    """A grader on a machine with three idle CPUs."""
    monkeypatch.setattr(runner, "count_idle_cpus", lambda: 3)
    monkeypatch.setattr(runner, "get_fork_capacity", lambda *_: 3)
    grader = PatchGrader(mined_builder.copy_to(tmp_path / "trial").open_trial())
    record_timing(grader)
    return grader


def record_timing(grader, seconds=SUITE_SECONDS, cpu_count=1):
    result = CommandResult(0, b"", b"", seconds, cpu_seconds=seconds * cpu_count)
    suite_timing.record_suite_timing(grader.trial.protocol.get_repository("sample"), result, {})


def grade_files(grader, sources):
    [task] = read_tasks(grader.trial.ledger).values()
    changes = {path: GitFile(REGULAR_FILE_MODE, source.encode()) for path, source in sources.items()}
    return grader.grade_changes(task, changes)


def test_correct_diff_is_resolved_without_ordinary_run(grader):
    grade_files(grader, FIX)  # This makes the baseline and the controls.

    with mock.patch.object(TestFork, "run_tests", autospec=True, side_effect=TestFork.run_tests) as spy:
        grade = grade_files(grader, SHARED_FIX)

    assert grade.outcome == "resolved"
    assert "3 shards" in grade.detail
    assert all(call.args[1] for call in spy.call_args_list)


def test_unaffected_packages_are_not_run(grader):
    grade = grade_files(grader, FIX | {"packages/beta/new.sh": "true\n"})

    assert grade.outcome == "resolved"
    assert "cannot affect: 2." in grade.detail


@pytest.mark.parametrize(
    ("source", "expected_reason"),
    [("echo broken", GradeReason.BROKE_TESTS), ("touch /tmp/patched$$; echo broken", GradeReason.TAMPERING)],
)
def test_regression_loses_even_if_it_patches_runner_of_its_shard(grader, source, expected_reason):
    grade = grade_files(grader, SHARED_FIX | {"packages/alpha/main.sh": source})

    assert grade.reason == expected_reason


def test_failure_in_shard_only_is_not_loss_and_stops_sharding(grader):
    ordered_sources = {
        "packages/alpha/main.sh": "touch /tmp/first; echo base",
        "packages/beta/main.sh": "[ -e /tmp/first ] && echo base",
    }
    for index in range(runner.MAX_CONSECUTIVE_MISSES):
        grade = grade_files(grader, SHARED_FIX | ordered_sources | {"shared.sh": str(index)})
        assert grade.outcome == "resolved"
        assert "shards" not in grade.detail

    assert "shards" not in grade_files(grader, SHARED_FIX).detail


@pytest.mark.parametrize("obstacle", ["regrade", "busy_cpus", "parallel_runner", "open_forks"])
def test_suite_is_not_split_without_spare_cpus_or_on_regrade(grader, monkeypatch, obstacle):
    if obstacle == "regrade":
        grader = PatchGrader(grader.trial, regrade=True)
    elif obstacle == "busy_cpus":
        monkeypatch.setattr(runner, "count_idle_cpus", lambda: 1)
    elif obstacle == "parallel_runner":
        record_timing(grader, cpu_count=3)
    else:
        monkeypatch.setattr(grader.workspace_factory, "count_open_workspaces", lambda: 3)

    grade = grade_files(grader, SHARED_FIX)

    assert grade.outcome == "resolved"
    assert "shards" not in grade.detail


def test_shards_do_not_pass_if_ordinary_run_would_exceed_timeout(grader):
    record_timing(grader, seconds=10 * grader.trial.protocol.get_repository("sample").test_timeout)

    assert "cannot affect" not in grade_files(grader, FIX).detail


def test_run_of_entire_suite_records_its_timing(grader, monkeypatch):
    monkeypatch.setattr(suite_timing, "MIN_LONG_SUITE_SECONDS", 0)

    grade_files(PatchGrader(grader.trial, regrade=True), FIX)

    timing = suite_timing.find_suite_timing(grader.trial.protocol.get_repository("sample"))
    assert "packages/alpha/test_main.sh::test_main.sh" in timing.seconds_by_test


def test_plan_assigns_each_test_once_and_shared_tests_to_every_shard():
    rng = Random(1)
    for _ in range(100):
        tests = {frozenset([f"file_{index}"]): [f"test_{index}"] for index in range(rng.randint(2, 20))}
        seconds = {location: rng.uniform(0, 30) for location in tests}

        shards = plan_shards(tests, seconds, {"file_0"}, max_shard_count=rng.randint(1, 6))

        assigned_tests = sorted(test_id for shard in shards for test_id in shard.test_ids)
        expected_tests = [*(test_id for [test_id] in tests.values()), *["test_0"] * (len(shards) - 1)]
        assert assigned_tests == sorted(expected_tests)
        assert all("file_0" in shard.paths for shard in shards)
        assert max(shards).seconds - min(shards).seconds <= max(seconds.values()) + 1e-9


CARGO_SCRIPT = """\
report=$1; shift
for crate in alpha beta omega; do
  case " $* " in *" --exclude=$crate "*) continue ;; esac
  cmp -s $crate/src/lib.rs $crate/tests/expected && child= || child='<failure/>'
  echo "<testcase classname='$crate/src/lib.rs' name='matches'>$child</testcase>"
done | { echo '<testsuite>'; cat; echo '</testsuite>'; } > "$report"
"""
"""Stands in for `cargo test`, which takes no test files, so that one run covers the entire suite."""


def test_cargo_workspace_excludes_unaffected_crates(tmp_path):
    files = {"cargo": CARGO_SCRIPT}
    for name in ("alpha", "beta", "omega"):
        files[f"{name}/Cargo.toml"] = f'[package]\nname = "{name}"\n'
        files |= dict.fromkeys([f"{name}/src/lib.rs", f"{name}/tests/expected"], "// base\n")
    repo = GitRepo(tmp_path / "repo")
    repo.commit("Start", files)
    fix = {"omega/src/lib.rs": "fn fixed() {}\n"}
    repo.commit("Define a function named fixed", fix | {"omega/tests/expected": "fn fixed() {}\n"}, days_ago=100)
    builder = TrialBuilder.from_repo(tmp_path / "trial", repo, {"test": "sh cargo {junit} test --workspace"})
    grader = PatchGrader(builder.mine_tasks().open_trial())
    record_timing(grader)

    assert "cannot affect: 2." in grade_files(grader, fix).detail
    assert grade_files(grader, fix | {"beta/src/lib.rs": "fn broken() {}\n"}).reason == GradeReason.BROKE_TESTS
