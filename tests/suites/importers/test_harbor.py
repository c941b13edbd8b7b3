"""Import of Harbor task directories."""

from pathlib import Path

import pytest

from harness.errors import InvalidInputError
from harness.storage.tasks import read_tasks
from suites.importers.harbor_files import read_harbor_row
from suites.importers.loading import TaskImportOptions
from suites.importers.task_import import import_tasks
from suites.statements.closing_request import format_statement


def write_harbor_task(directory: Path, base_revision: str, file_overrides=None) -> Path:
    """Write a task whose Dockerfile checks out `base_revision`, and return `directory`."""
    default_files = {
        "task.toml": 'schema_version = "1.4"\n',
        "instruction.md": "<!-- canary 1234 -->\n\nAdd a greeting.",
        "environment/Dockerfile": f"FROM base\nWORKDIR /app\nRUN git clone URL . && git checkout {base_revision}\n",
        "solution/solve.sh": "cd /app && git status --short && echo 'echo hello' > src/greeting.sh\n",
        "tests/test.sh": "sh /tests/test_greeting.sh && echo 1 > /logs/verifier/reward.txt\n",
        "tests/test_greeting.sh": '[ "$(. /app/src/greeting.sh)" = hello ]\n',
    }
    for relative_path, text in (default_files | (file_overrides or {})).items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return directory


@pytest.mark.slow
def test_import_tasks_runs_harbor_scripts_only_in_fork(trial, commits, tmp_path):
    marker_path = tmp_path / "written-on-host"
    generating_scripts = {
        "tests/test.sh": f"touch {marker_path}; echo '[ \"$(. src/greeting.sh)\" = hi ]' > tests/test_generated.sh\n",
        "solution/solve.sh": "echo 'echo hi' > src/greeting.sh",
    }
    write_harbor_task(tmp_path / "suite/static", commits[0])
    write_harbor_task(tmp_path / "suite/generated", commits[0], generating_scripts)

    result = import_tasks(trial, str(tmp_path / "suite"), TaskImportOptions())

    tasks = read_tasks(trial.ledger)
    static_task = tasks[result.new_tasks["static"]]
    generated_task = tasks[result.new_tasks["generated"]]
    assert "tests/test_greeting.sh" in trial.blobs.get_text(static_task.oracle_patch)
    assert "tests/test_generated.sh" in trial.blobs.get_text(generated_task.oracle_patch)
    assert trial.blobs.get_text(static_task.statement) == format_statement("Add a greeting.")
    assert not marker_path.exists()


def test_import_tasks_rejects_harbor_task_without_base_commit(trial, tmp_path):
    directory = write_harbor_task(tmp_path / "task", "main")

    with pytest.raises(InvalidInputError) as raised:
        import_tasks(trial, str(directory), TaskImportOptions())

    assert raised.value.code == "invalid_rows"
    assert "field `metadata.base_commit`" in raised.value.cause
    assert "--base" in raised.value.cause


def test_import_tasks_rejects_symlink_out_of_harbor_task(trial, commits, tmp_path):
    directory = write_harbor_task(tmp_path / "task", "main")
    (directory / "solution/key").symlink_to(trial.protocol_path)

    with pytest.raises(InvalidInputError) as raised:
        import_tasks(trial, str(directory), TaskImportOptions(base_commit=commits[0]))

    assert raised.value.code == "invalid_rows"
    assert "field `solution/key`" in raised.value.cause


@pytest.mark.parametrize(
    ("instruction", "expected_first_line"),
    [
        ("<!-- canary 1234 -->\r\nGreet.", "Greet."),
        ("# Repair the canary release\nNow.", "# Repair the canary release"),
    ],
)
def test_read_harbor_row_removes_only_canary_header(tmp_path, instruction, expected_first_line):
    write_harbor_task(tmp_path, "main", {"instruction.md": instruction})
    statement = read_harbor_row(tmp_path, None).get_text("problem_statement")
    assert statement.splitlines()[0] == expected_first_line


def test_read_harbor_row_rejects_statement_that_is_not_utf8(tmp_path):
    write_harbor_task(tmp_path, "main")
    (tmp_path / "instruction.md").write_text("Grüße", "cp1252")

    with pytest.raises(InvalidInputError) as raised:
        read_harbor_row(tmp_path, None)

    assert raised.value.code == "file_not_utf8"
    assert "instruction.md" in raised.value.cause
