"""What every command shares: usage errors, internal errors, lazy loading, logging and completion."""

import subprocess
import sys
from importlib.metadata import version

import pytest

from bakeoff.cli.registry import COMMANDS, load_command
from tests.support.cli import BAKEOFF_EXECUTABLE, run_bakeoff, run_bakeoff_json
from tests.support.trials import TrialBuilder

HEAVY_LIBRARIES = {"aiohttp", "datasets", "duckdb", "lark", "matplotlib", "numpy", "rich", "scipy", "statsmodels"}


def list_imported_packages(directory, *arguments):
    """Run a command, and return the top-level packages that it imported."""
    result = run_bakeoff(directory, *arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    module_names = [line.rpartition("|")[2].strip() for line in result.stderr.splitlines()]
    return {name.partition(".")[0] for name in module_names}


def request_completions(*words):
    env = {
        "_BAKEOFF_COMPLETE": "complete_bash",
        "COMP_WORDS": " ".join(["bakeoff", *words]),
        "COMP_CWORD": str(len(words)),
    }
    return subprocess.check_output([BAKEOFF_EXECUTABLE], env=env, text=True).split()


@pytest.mark.parametrize(
    ("command_line", "expected_cause", "expected_next_step"),
    [
        ("stauts", "Did you mean 'status'?", "See `bakeoff --help`."),
        ("suite mine --limit many", "'--limit'", "See `bakeoff suite mine --help`."),
        ("grade", "Missing argument 'TASK'", "See `bakeoff grade --help`."),
        ("status -C trial", "-C", "Write `bakeoff -C DIR COMMAND --json`."),
    ],
)
def test_usage_error_is_printed_as_json(tmp_path, command_line, expected_cause, expected_next_step):
    error = run_bakeoff_json(tmp_path, *command_line.split(), expected_exit_code=2, in_process=True)
    assert error["code"] == "invalid_usage"
    assert expected_cause in error["error"]
    assert error["next"] == expected_next_step


def test_group_without_a_command_lists_its_commands(tmp_path):
    help_text = run_bakeoff(tmp_path, "cache", expected_exit_code=2, in_process=True).stderr
    assert help_text.startswith("Usage: bakeoff cache")
    assert "prune" in help_text


def test_help_lists_every_command_when_the_directory_is_named_like_one():
    help_text = run_bakeoff("demo", "--help", in_process=True).stdout
    listed_names = [line.split()[0] for line in help_text.partition("Commands:\n")[2].splitlines()]
    assert listed_names == [name for name in COMMANDS if " " not in name]


@pytest.mark.parametrize("name", [name for name, info in COMMANDS.items() if info.target])
def test_command_accepts_json_and_verbose(name):
    option_names = {parameter.opts[0] for parameter in load_command(name).params}
    assert option_names >= {"--json", "--verbose"}


def test_version_option_prints_the_version(tmp_path):
    assert run_bakeoff(tmp_path, "--version", in_process=True).stdout == f"bakeoff {version('bakeoff')}\n"


@pytest.mark.slow
def test_internal_error_exits_with_3():
    script = (
        "import harness.utils.cache_usage as cache_usage, bakeoff.cli.main as main;"
        "cache_usage.measure_cache_usage = lambda: 1 / 0; main.main()"
    )
    process = subprocess.run([sys.executable, "-c", script, "cache", "list"], capture_output=True, text=True)
    assert process.returncode == 3
    assert "ZeroDivisionError" in process.stderr


def test_help_imports_no_library_package(tmp_path):
    packages = list_imported_packages(tmp_path, "--help")
    assert "typer" in packages
    assert packages.isdisjoint(HEAVY_LIBRARIES | {"pydantic", "suites", "gates", "reports"})


@pytest.mark.slow
def test_status_imports_no_heavy_library(tmp_path):
    builder = TrialBuilder.from_sample_repo(tmp_path, gate_3={"tasks": 2, "null_result_means": "We keep ours."})
    builder.add_synthetic_tasks(dev_count=2, held_out_count=2, fresh_count=2).register()
    packages = list_imported_packages(builder.directory, "status")
    assert "pydantic" in packages
    assert packages.isdisjoint(HEAVY_LIBRARIES)


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [("--verbose", "suite", "mine"), ("suite", "mine", "--verbose")])
def test_verbose_option_logs_subprocesses_on_stderr(tmp_path, arguments):
    builder = TrialBuilder.from_sample_repo(tmp_path, older_count=0, fresh_count=1)
    result = builder.run_command(*arguments, "--json")
    assert "harness.utils.subprocesses:" in result.stderr
    assert result.json["tasks"] == 1


@pytest.mark.slow
def test_shell_completion_offers_commands_and_options():
    assert sorted(request_completions("suite", "s")) == ["show", "split"]
    assert request_completions("suite", "mine", "--li") == ["--limit"]
