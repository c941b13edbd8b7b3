"""Import of a CSV table of commits."""

import pytest

from harness.storage.tasks import read_tasks
from suites.importers.commit_table import read_commit_rows
from suites.importers.loading import TaskImportOptions
from suites.importers.task_import import import_tasks
from suites.statements.closing_request import format_statement

SPREADSHEET_TEMPLATE = (
    "\ufeffOur old suite\r\n\r\nSHA;Prompt;Owner\r\n{first:.9};Do the first;x\r\n;;\r\n"
    "https://git.test/a/b/commit/{second};;\r\n{root};;\r\n"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "table_template",
    [
        pytest.param("commit,statement\n{first},Do the first\n{second},\n{root},\n", id="plain"),
        pytest.param(SPREADSHEET_TEMPLATE, id="spreadsheet"),
        pytest.param("{first}\tDo the first\n{second}\t\n{root}\t\n", id="no header"),
    ],
)
def test_import_tasks_reads_commit_table(trial, commits, tmp_path, table_template):
    path = tmp_path / "suite.csv"
    path.write_text(table_template.format(root=commits[0], first=commits[1], second=commits[2]))

    result = import_tasks(trial, str(path), TaskImportOptions())

    tasks = list(read_tasks(trial.ledger).values())
    assert [task.commit for task in tasks] == commits[1:3]
    assert result.rejection_reasons == {commits[0]: "no_parent"}
    assert trial.blobs.get_text(tasks[0].statement) == format_statement("Do the first")
    assert trial.blobs.get_text(tasks[1].statement).startswith("Make feature 2")


def test_read_commit_rows_keeps_headerless_first_row_without_statement(tmp_path):
    path = tmp_path / "suite.csv"
    path.write_text('Our suite\naaaaaa1,\nbbbbbb2,"Say ""two"""\ncccccc3,Three\n')

    rows = read_commit_rows(path)

    assert [row.get_text("commit") for row in rows] == ["aaaaaa1", "bbbbbb2", "cccccc3"]
    assert [row.get_text("statement") for row in rows] == ["", 'Say "two"', "Three"]
