"""Tests of the statement that mining composes for a commit."""

import json

import pytest

from suites.mining.miner import mine_tasks
from suites.statements.closing_request import CLOSING_REQUEST
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder

SOURCE_CODE = "def net_price(refund): ...\n"
TEST_SCRIPT = "grep -q net_price src/lib.py\n"
OLD_CHANGELOG = "# 1.0\n\n- First\n"
NEW_CHANGELOG = f"# 1.1\n\n- Refunds leave out tax,\n  2.5 percent as a rule.\n\n{OLD_CHANGELOG}"


@pytest.mark.slow
def test_statement_combines_message_issue_changelog_and_closing_request(tmp_path):
    repo = create_sample_repo(tmp_path / "repo", files={"src/lib.py": "", "CHANGES.md": OLD_CHANGELOG})
    files = {"src/lib.py": SOURCE_CODE, "tests/test_net.sh": TEST_SCRIPT, "CHANGES.md": NEW_CHANGELOG}
    repo.commit("Fix refunds (#7)", files)
    (tmp_path / "issues.json").write_text(json.dumps([{"number": 7, "title": "Too much is paid back", "body": None}]))
    trial = TrialBuilder.from_repo(tmp_path / "trial", repo, {"issues": "../issues.json"}).open_trial()

    [task] = mine_tasks(trial).tasks

    assert trial.blobs.get_text(task.statement).split("\n\n") == [
        "Fix refunds",
        "Too much is paid back",
        "- Refunds leave out tax,\n  2.5 percent as a rule.",
        f"{CLOSING_REQUEST}\n",
    ]
