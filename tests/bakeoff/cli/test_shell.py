"""`shell`."""

import pytest

from harness.storage.tasks import read_tasks
from suites.statements.closing_request import format_statement
from tests.support.trials import TrialBuilder

pytestmark = pytest.mark.slow

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0"}


@pytest.fixture
def builder(tmp_path) -> TrialBuilder:
    return TrialBuilder.from_sample_repo(tmp_path, older_count=0, fresh_count=1).mine_tasks()


@pytest.fixture
def task_id(builder: TrialBuilder):
    [task_id] = read_tasks(builder.open_trial().ledger)
    return task_id


def test_shell_provides_the_statement_and_discards_changes(builder: TrialBuilder, task_id):
    script = "rm -r src; cat $BAKEOFF_STATEMENT; exit 7"
    first_result = builder.run_command("shell", task_id, "--", "sh", "-c", script, expected_exit_code=7)
    assert first_result.stdout.startswith("Make feature 1")

    second_result = builder.run_command("shell", task_id, stdin="ls src tests")
    assert second_result.stdout.split() == ["src:", "base.sh", "tests:", "test_base.sh"]


def test_statement_keeps_non_ascii_characters_in_an_ascii_locale(builder: TrialBuilder, task_id):
    builder.run_command("suite", "edit", task_id, "--statement", "Naïve", in_process=True)
    assert "Na\\xefve" in builder.run_command("suite", "show", task_id, env=ASCII_LOCALE).stdout
    result = builder.run_command("shell", task_id, stdin="cat $BAKEOFF_STATEMENT", env=ASCII_LOCALE)
    assert result.stdout == format_statement("Naïve")
