"""Tests that hang without the reference patch."""

import pytest

from harness.git.trees import GitFile
from harness.oracles import hangs
from harness.runner.grading import PatchGrader
from suites.mining.miner import mine_tasks
from suites.tasks.listing import read_required_tests
from tests.support.repos import create_sample_repo
from tests.support.trials import create_trial

pytestmark = pytest.mark.slow

SLOW_SOURCE = "sleep 60; echo done\n"
"""It passes within `test_timeout`, so only the short timeout tells it from the reference patch."""


def test_hang_gets_short_timeout_in_validation_and_grading(tmp_path, monkeypatch):
    repo = create_sample_repo(tmp_path / "repo", files={"src/job.sh": SLOW_SOURCE})
    repo.commit("Finish the job", {"src/job.sh": "echo done\n", "tests/test_job.sh": '[ "$(. src/job.sh)" = done ]\n'})
    trial = create_trial(tmp_path / "trial", repo)
    grader = PatchGrader(trial)

    with monkeypatch.context() as patch:
        patch.setattr(hangs, "GRADING_TIMEOUT_SLACK_SECONDS", 0.05)
        [task] = mine_tasks(trial).tasks
        unfixed_grade = grader.grade_changes(task, {"src/job.sh": GitFile(0o100644, f"{SLOW_SOURCE}\n".encode())})

    assert read_required_tests(trial, task).hangs_on_base
    assert unfixed_grade.reason == "test_limit"
    assert grader.grade_patch(task, trial.blobs.get(task.solution)).outcome == "resolved"
