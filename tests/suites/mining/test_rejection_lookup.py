"""What `suite show` says about a commit that is not a task."""

import pytest

from harness.errors import InfrastructureError, InvalidInputError
from suites.mining.miner import mine_tasks
from suites.mining.rejection_lookup import find_rejection
from suites.tasks.rejections import CandidateRejected, RejectionReason
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder, create_trial


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    """A repository with one feature, followed by a commit that changes no test."""
    repo = create_sample_repo(tmp_path_factory.mktemp("rejections") / "repo", older_count=1)
    repo.commit("Change the base", {"src/base.sh": "echo 'base'\n"})
    return repo


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected_step"),
    [
        ({"setup": "false"}, "`setup`, at commit "),
        ({"build": "false"}, "`build`, before running tests/test_1.sh under the reference patch"),
        ({"test": "false"}, "`test`, running the entire suite under the reference patch"),
    ],
)
def test_show_names_failed_step_after_mining_stops(repo, tmp_path, settings, expected_step):
    builder = TrialBuilder.from_repo(tmp_path, repo, settings)
    with pytest.raises(InfrastructureError, match=expected_step):
        builder.mine_tasks()

    result = builder.run_command_json("suite", "show", repo.run_git("rev-parse", "--short", "HEAD^"), in_process=True)

    assert result["log"].startswith(f"Step: {expected_step}")
    assert "Command: false" in result["log"]
    with pytest.raises(InfrastructureError, match=expected_step):  # The rejection was not final.
        mine_tasks(builder.open_trial())


def test_find_rejection_screens_commit_that_was_never_tried(repo, tmp_path):
    trial = create_trial(tmp_path, repo)

    assert find_rejection(trial, repo.run_git("rev-parse", "HEAD")).reason == RejectionReason.NO_TEST_CHANGE
    for identifier, expected_code in [
        (repo.run_git("rev-parse", "HEAD^"), "commit_not_mined"),
        ("0" * 12, "task_not_found"),
    ]:
        with pytest.raises(InvalidInputError) as raised:
            find_rejection(trial, identifier)
        assert raised.value.code == expected_code


def test_find_rejection_accepts_source_id_of_imported_row(repo, tmp_path):
    trial = create_trial(tmp_path, repo)
    trial.ledger.append(CandidateRejected(repository="sample", commit="Acme-1", reason="unstable", settings=""))

    assert find_rejection(trial, "Acme-1").reason == RejectionReason.UNSTABLE
