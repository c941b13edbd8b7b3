"""Tests of which commits become tasks, in histories of different shapes."""

import re

import pytest

from harness.errors import InfrastructureError, InvalidInputError
from harness.storage.tasks import read_tasks
from suites.egress.recipients import record_declared_egress
from suites.mining.miner import mine_tasks
from suites.mining.recorder import MAX_FAILURES_BEFORE_FIRST_TASK
from suites.tasks.exposure import compute_exposures
from suites.tasks.rejections import REJECTION_DESCRIPTIONS, RejectionReason
from tests.support.repos import TEST_COMMAND, TEST_RUNNER_SCRIPT, GitRepo, create_sample_repo
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

ADMITTED = "admitted"


@pytest.fixture
def builder(tmp_path):
    """A trial on a sample repository that has only its root commit."""
    return TrialBuilder.from_sample_repo(tmp_path, older_count=0)


def mine_outcomes(builder: TrialBuilder, **options) -> dict[str, str]:
    """Mine the trial, and return `ADMITTED` or the rejection reason for each commit that this run examined."""
    result = mine_tasks(builder.open_trial(), **options)
    outcomes = {task.commit: ADMITTED for task in result.tasks}
    return outcomes | {rejection.commit: rejection.reason for rejection in result.rejections}


def merge_into_main(repo: GitRepo, branch: str, message: str) -> str:
    """Create a merge commit on main, and return its id."""
    repo.run_git("checkout", "-q", "main")
    repo.run_git("merge", "-q", "--no-ff", "-m", message, branch)
    return repo.run_git("rev-parse", "HEAD")


def read_modification_times(directory) -> dict:
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_mine_tasks_makes_one_task_from_merge_with_branch_statement(builder):
    repo = builder.repo
    repo.run_git("checkout", "-qb", "topic")
    repo.add_feature(1)
    repo.commit("fix typo", {"README.md": "hello"})
    merge_commit = merge_into_main(repo, "topic", "Merge pull request #12 from team/topic")
    trial = builder.open_trial()

    [task] = mine_tasks(trial).tasks

    assert task.commit == merge_commit
    assert task.base_commit == repo.run_git("rev-parse", "HEAD^")
    assert trial.blobs.get_text(task.statement).startswith("Make feature 1 print its answer")
    assert task.commit[:4] not in task.id
    assert task.base_commit[:4] not in task.id


def test_mine_tasks_rejects_branch_syncs_reverts_and_duplicates(builder):
    repo = builder.repo
    repo.run_git("checkout", "-qb", "stable")
    stable_commit = repo.add_feature(1)
    sync_commit = merge_into_main(repo, "stable", "Merge branch 'stable'")
    reverted_commit = repo.add_feature(2)
    repo.run_git("revert", "--no-edit", "HEAD")
    revert_commit = repo.run_git("rev-parse", "HEAD")
    reapplied_commit = repo.add_feature(2)
    valid_commit = repo.add_feature(3)

    outcomes = mine_outcomes(builder)

    assert outcomes.pop(reapplied_commit) in (RejectionReason.DUPLICATE, RejectionReason.REVERT)
    assert outcomes == {
        stable_commit: ADMITTED,
        sync_commit: RejectionReason.BRANCH_SYNC,
        reverted_commit: RejectionReason.REVERTED,
        revert_commit: RejectionReason.REVERT,
        valid_commit: ADMITTED,
    }


def test_mine_tasks_deduplicates_across_repositories(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=2)
    other_repo = create_sample_repo(tmp_path / "other")
    other_repo.add_feature(1, days_ago=20)
    other_repo.add_feature(9, days_ago=10)
    builder.protocol["repositories"]["other"] = {"source": str(other_repo.directory), "test": TEST_COMMAND}

    result = mine_tasks(builder.open_trial())

    assert len(result.tasks) == 3
    assert {task.repository for task in result.tasks} == {"sample", "other"}
    assert [rejection.reason for rejection in result.rejections] == [RejectionReason.DUPLICATE]


def test_mine_tasks_ignores_other_packages_of_monorepo(tmp_path):
    repo = GitRepo(tmp_path / "repo")
    repo.commit("Start", {"api/run_tests.sh": TEST_RUNNER_SCRIPT, "web/run_tests.sh": TEST_RUNNER_SCRIPT})
    test_script = '[ "$(. src/hello.sh)" = hello ]\n'
    api_commit = repo.commit("Say hello", {"api/src/hello.sh": "echo hello\n", "api/tests/test_a.sh": test_script})
    repo.commit("Say hello", {"web/src/hello.sh": "echo hello\n", "web/tests/test_a.sh": test_script})
    builder = TrialBuilder.from_repo(tmp_path / "trial", repo, {"package": "api"})

    assert mine_outcomes(builder) == {api_commit: ADMITTED}


def test_mine_tasks_is_incremental_and_leaves_repository_unmodified(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=3)
    repo = builder.repo
    refactoring_commit = repo.commit("Tidy", {"src/base.sh": "echo 'base'\n", "tests/test_more.sh": "true\n"})
    modification_times = read_modification_times(repo.directory)

    assert list(mine_outcomes(builder, limit=1).values()) == [ADMITTED, RejectionReason.NO_FAILING_TEST]
    assert refactoring_commit not in mine_outcomes(builder)
    assert read_modification_times(repo.directory) == modification_times

    new_commit = repo.add_feature(4)
    assert mine_outcomes(builder) == {new_commit: ADMITTED}
    assert mine_outcomes(builder) == {}


def test_mine_tasks_gives_identical_tasks_in_every_trial(tmp_path):
    repo = create_sample_repo(tmp_path / "repo", older_count=2)

    first_trial = TrialBuilder.from_repo(tmp_path / "first", repo).mine_tasks().open_trial()
    second_trial = TrialBuilder.from_repo(tmp_path / "second", repo).mine_tasks().open_trial()

    assert len(read_tasks(first_trial.ledger)) == 2
    assert read_tasks(first_trial.ledger) == read_tasks(second_trial.ledger)


def test_mine_tasks_continues_after_broken_commit(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=1)
    builder.repo.commit("Break the runner", {"run_tests.sh": "exit 1"})
    broken_commit = builder.repo.add_feature(2)
    builder.repo.commit("Repair the runner", {"run_tests.sh": TEST_RUNNER_SCRIPT})
    builder.repo.add_feature(3)

    outcomes = mine_outcomes(builder)

    assert outcomes.pop(broken_commit) == RejectionReason.NO_REPORT
    assert list(outcomes.values()) == [ADMITTED, ADMITTED]


@pytest.mark.parametrize(
    ("broken_settings", "expected_reason", "expected_log"),
    [
        ({"setup": "echo no compiler; false"}, RejectionReason.SETUP_FAILED, "no compiler"),
        ({"test": "true"}, RejectionReason.NO_REPORT, ""),
    ],
)
def test_mine_tasks_stops_early_on_misconfiguration(tmp_path, broken_settings, expected_reason, expected_log):
    repo = create_sample_repo(tmp_path / "repo", older_count=MAX_FAILURES_BEFORE_FIRST_TASK + 4)

    with pytest.raises(InfrastructureError) as raised:
        TrialBuilder.from_repo(tmp_path / "trial", repo, broken_settings).mine_tasks(jobs=1)

    assert raised.value.code == "no_tasks_mined"
    assert REJECTION_DESCRIPTIONS[expected_reason] in raised.value.cause
    assert expected_log in raised.value.cause
    candidate_count = int(re.search(r"of (\d+) candidates", raised.value.cause)[1])
    assert MAX_FAILURES_BEFORE_FIRST_TASK <= candidate_count <= MAX_FAILURES_BEFORE_FIRST_TASK + 2

    corrected_builder = TrialBuilder.from_repo(tmp_path / "trial", repo)
    assert list(mine_outcomes(corrected_builder, limit=1).values()) == [ADMITTED]


@pytest.mark.parametrize(
    ("source", "expected_code"),
    [
        ("shallow", "shallow_clone"),
        ("plain", "not_a_git_repository"),
        ("missing", "source_not_found"),
        ("repo/src", "source_is_subdirectory"),
    ],
)
def test_mine_tasks_rejects_source_that_is_not_full_repository(tmp_path, source, expected_code):
    repo = create_sample_repo(tmp_path / "repo", older_count=2)
    repo.run_git("clone", "-q", "--depth=1", f"file://{repo.directory}", tmp_path / "shallow")
    (tmp_path / "plain").mkdir()

    with pytest.raises(InvalidInputError) as raised:
        TrialBuilder.from_repo(tmp_path / "trial", repo, {"source": str(tmp_path / source)}).mine_tasks()

    assert raised.value.code == expected_code


def test_mine_tasks_flags_commits_by_coding_agents(builder):
    trailers = ["Co-authored-by: Claude <noreply@anthropic.com>", "Assisted-by: Housebot", ""]
    for number, trailer in enumerate(trailers, start=1):
        builder.repo.add_feature(number)
        builder.repo.run_git("commit", "-q", "--amend", "-m", f"Make feature {number} print its answer\n\n{trailer}")
    builder.protocol["suite"]["agent_authors"] = ["housebot"]

    tasks = read_tasks(builder.mine_tasks().open_trial().ledger).values()

    assert ["agent_written" in task.flags for task in tasks] == [True, True, False]


def test_mine_tasks_rejects_merge_of_already_mined_branch_commit(builder):
    builder.repo.run_git("checkout", "-qb", "topic")
    branch_commit = builder.repo.add_feature(1)
    merge_commit = merge_into_main(builder.repo, "topic", "Merge pull request #12 from team/topic")

    assert mine_outcomes(builder, commits=[branch_commit]) == {branch_commit: ADMITTED}
    assert mine_outcomes(builder) == {merge_commit: RejectionReason.DUPLICATE}


def test_mine_tasks_orders_side_branch_after_mainline_it_merged(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=3)
    repo = builder.repo
    repo.run_git("checkout", "-qb", "topic", "HEAD~3")
    repo.run_git("merge", "-q", "--no-ff", "-m", "Catch up", "main")
    branch_commit = repo.add_feature(4)
    repo.run_git("checkout", "-q", "main")
    trial = builder.open_trial()

    [mainline_task] = mine_tasks(trial, limit=1).tasks
    [branch_task] = mine_tasks(trial, commits=[branch_commit]).tasks
    record_declared_egress(trial, "theirs", [branch_task.id], None, ["snapshot"], "")

    exposures = compute_exposures(trial.ledger, agent="a", recipient="theirs", side="challenger", configuration="")
    assert mainline_task.id in exposures
