"""The repository's formatter, in a real sandbox."""

import pytest

from gates.review.blinding.blinded_diff import get_line_text, read_blinded_diff
from gates.review.state import get_current_review_set
from harness.errors import InfrastructureError
from tests.support.review import CHALLENGER, INCUMBENT, commit_files, create_review_trial, read_agent_by_item

pytestmark = pytest.mark.slow

FORMATTER_SCRIPT = 'for f; do grep -q BROKEN "$f" && exit 1; sed -i "s/\'/\\"/g" "$f"; done\n'
"""Replaces single quotes with double quotes, and fails on a file that contains BROKEN."""


def create_formatted_trial(directory, files_by_agent, format_command, **gate_2):
    source = directory / "source"
    base_commit = commit_files(source, {"a.py": "old = 'kept'\nx = 1\n", "format.sh": FORMATTER_SCRIPT})
    task_specs = [(base_commit, "Fix", files_by_agent)]
    repository_settings = {"format": format_command}
    return create_review_trial(
        directory / "trial", source, task_specs, repository_settings=repository_settings, **gate_2
    )


def read_blinded_files(trial, agent):
    """Return the files of the agent's only diff, by path."""
    agent_by_item = read_agent_by_item(trial)
    items = get_current_review_set(trial.ledger).review_set.items
    (item,) = (item for item in items if agent_by_item[item.id] == agent)
    return {file.path: file for file in read_blinded_diff(trial.blobs, item).files}


def list_line_texts(file):
    return [get_line_text(line) for line in file.after]


def test_formatter_formats_both_sides_and_base(tmp_path):
    files_by_agent = {
        INCUMBENT: {"a.py": "old = 'kept'\nx = 'new'\n"},
        CHALLENGER: {
            "a.py": 'old = "kept"\nx = "new"\n',
            "-b c.py": "BROKEN'\n",
            "c.txt": "it's\n",
            "format.sh": "exit 1\n",
        },
    }
    trial = create_formatted_trial(tmp_path, files_by_agent, "sh format.sh {files}", format_files="*.py")

    incumbent_files = read_blinded_files(trial, INCUMBENT)
    challenger_files = read_blinded_files(trial, CHALLENGER)
    assert incumbent_files["a.py"] == challenger_files["a.py"]
    assert list_line_texts(incumbent_files["a.py"]) == ['old = "kept"', 'x = "new"']
    assert incumbent_files["a.py"].changed_ranges == ((1, 2, 1, 2),)
    assert list_line_texts(challenger_files["-b c.py"]) == ["BROKEN'"]
    assert list_line_texts(challenger_files["c.txt"]) == ["it's"]


def test_formatter_raises_if_every_run_fails(tmp_path):
    files_by_agent = {agent: {"a.py": "x = 2\n"} for agent in (INCUMBENT, CHALLENGER)}
    with pytest.raises(InfrastructureError) as raised:
        create_formatted_trial(tmp_path, files_by_agent, "no-such-formatter {files}")
    assert raised.value.code == "formatter_failed"
