"""Measure the time and peak memory of every command, over one complete SIMULATED trial at each size.

Usage: python -m bench.commands [--sizes small usual tenfold] [--real CLONE...]

Agents edit one line and the test is trivial, so only bakeoff's overhead is measured. With --real, the tasks of the
usual size are committed on top of a real repository's files, history and tags.
"""

import argparse
import json
import shlex
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from bakeoff.cli.output import print_stderr, print_table
from bench.measurement import BAKEOFF_EXECUTABLE, create_scratch_directory, format_fast_import_commit, measure_process
from gates.review.simulation import submit_simulated_reviews
from harness.trial import Trial

SECONDS_PER_DAY = 86_400
BRANCH = "trial"
FIRST_ANSWER = 1000
TEST_SCRIPT = """[ "$(cat src/answer)" = "$(cat tests/expected)" ] || failure='<failure/>'
echo "<testsuite><testcase name='answer'>$failure</testcase></testsuite>" > "$1"
"""


class TrialSize(NamedTuple):
    """The numbers of tasks and generated files. If `clone` is set, they are committed on top of its history."""

    older_task_count: int
    fresh_task_count: int
    file_count: int
    clone: Path | None = None


SIZES = {
    "small": TrialSize(older_task_count=16, fresh_task_count=4, file_count=200),
    "usual": TrialSize(older_task_count=187, fresh_task_count=40, file_count=20_000),
    "tenfold": TrialSize(older_task_count=1870, fresh_task_count=400, file_count=20_000),
}


class CommandRecorder:
    """Runs commands on the trial in `trial_directory`. `cells` maps each row's label to its time and peak memory."""

    def __init__(self, trial_directory: Path) -> None:
        self.trial_directory = trial_directory
        self.cells: dict[str, str] = {}

    def measure(self, subcommand: str, *arguments: str | Path, note: str | None = None) -> Any:
        """Run `bakeoff subcommand arguments... --json`, record its usage, and return its parsed output.

        `note` is appended to the row's label. Exit if the command fails unexpectedly.
        """
        label = f"{subcommand}, {note}" if note else subcommand
        command_arguments = ["-C", str(self.trial_directory), *subcommand.split(), *map(str, arguments), "--json"]
        exit_code, stdout = self.measure_arguments(label, command_arguments)

        output = json.loads(stdout) if stdout else {}
        if exit_code != 0 and not is_expected_failure(subcommand, output):
            raise SystemExit(f"`bakeoff {shlex.join(command_arguments)}` exited with {exit_code}: {stdout[-2000:]!r}")
        return output

    def measure_help(self) -> None:
        """Run `bakeoff --help`, and record its usage. Exit if it fails."""
        exit_code, _ = self.measure_arguments("--help", ["--help"])
        if exit_code != 0:
            raise SystemExit(f"`bakeoff --help` exited with {exit_code}.")

    def measure_arguments(self, label: str, arguments: list[str]) -> tuple[int, bytes]:
        """Run `bakeoff arguments...`, record its usage under `label`, and return its exit code and stdout."""
        with tempfile.TemporaryFile() as stdout_file:
            usage = measure_process([BAKEOFF_EXECUTABLE, *arguments], stdout=stdout_file)
            stdout_file.seek(0)
            stdout = stdout_file.read()

        self.cells[label] = f"{usage.wall_seconds:.2f} s, {int(usage.peak_megabytes)} MB"
        print_stderr(f"{label}: {self.cells[label]}")
        return usage.exit_code, stdout


def is_expected_failure(subcommand: str, output: dict[str, Any]) -> bool:
    """Return whether `subcommand` did all the work that is measured, despite a nonzero exit code."""
    if subcommand == "gate 2":
        return output.get("verdict") == "pending"
    if subcommand == "suite export":
        # A real history often contains test keys. The export reads the entire history before it refuses.
        return output.get("code") == "export_contains_secrets"
    return False


def build_fast_import_stream(size: TrialSize, parent: str | None) -> str:
    """Return the `git fast-import` input for one commit of filler files on `parent`, then one commit for each task."""
    now = time.time()

    def compute_timestamp(age_days: float) -> int:
        return int(now - age_days * SECONDS_PER_DAY)

    files = {f"src/part_{index % 140}/file_{index}.py": f"value = {index}\n" * 20 for index in range(size.file_count)}
    files |= {"run_tests.sh": TEST_SCRIPT, "src/answer": "", "tests/expected": ""}
    commits = [format_fast_import_commit(BRANCH, compute_timestamp(101), "Start", files, parent)]

    # Older tasks are 60 to 100 days old, and fresh tasks 2 to 50: either side of the eight-week boundary.
    older_ages = [100 - 40 * index / size.older_task_count for index in range(size.older_task_count)]
    fresh_ages = [50 - 48 * index / size.fresh_task_count for index in range(size.fresh_task_count)]
    for answer, age_days in enumerate(older_ages + fresh_ages, start=FIRST_ANSWER):
        changed_files = dict.fromkeys(("src/answer", "tests/expected"), f"the answer is {answer}")
        message = f"Make the stored answer become {answer}"
        commits.append(format_fast_import_commit(BRANCH, compute_timestamp(age_days), message, changed_files))
    return "".join(commits)


def create_repository(directory: Path, size: TrialSize) -> None:
    """Create a bare repository in `directory`, whose HEAD has one commit for each task."""

    def run_git(*arguments: str | Path, stdin: str = "") -> str:
        return subprocess.check_output(["git", "-C", directory, *arguments], input=stdin, text=True).strip()

    directory.mkdir()
    if size.clone:
        run_git("clone", "-q", "--bare", size.clone.resolve(), ".")
        parent = run_git("rev-parse", "HEAD")
    else:
        run_git("init", "-q", "--bare")
        parent = None

    run_git("fast-import", "--quiet", stdin=build_fast_import_stream(size, parent))
    run_git("symbolic-ref", "HEAD", f"refs/heads/{BRANCH}")


def build_agent(side: str, failure_period: int) -> dict[str, object]:
    """Return the settings of an agent that fails one task in every `failure_period`, and resolves the others."""
    read_answer = 'n=$(sed -n "1s/[^0-9]//gp" $BAKEOFF_STATEMENT)'
    write_answer = f'echo "the answer is $((n % {failure_period} ? n : 0))" > src/answer'
    return {"side": side, "command": f"{read_answer}; {write_answer}", "simulated": True}


def write_protocol(trial_directory: Path, size: TrialSize) -> None:
    """Overwrite the protocol that `init` wrote with one for a trial of `size`."""
    protocol = {
        "repositories": {"sample": {"source": "../repo", "test": "sh run_tests.sh {junit}"}},
        "suite": {"older_tasks": size.older_task_count},
        "agents": {
            "ours": build_agent("incumbent", failure_period=2),
            "theirs": build_agent("challenger", failure_period=5),
        },
        "held_out": {"runs_per_task": 1},
        "gate_1": {"tasks": 5},
        "gate_2": {"tasks": size.fresh_task_count // 2, "reviewers": 3},
        "gate_3": {"tasks": size.fresh_task_count, "runs_per_task": 3, "null_result_means": "We keep ours."},
    }
    (trial_directory / "protocol.yaml").write_text(yaml.safe_dump(protocol))


def measure_suite_commands(recorder: CommandRecorder, scratch_directory: Path) -> None:
    """Measure the commands that build, inspect and export the suite."""
    recorder.measure("doctor")
    recorder.measure("status", note="with the forecast")
    recorder.measure("suite mine")
    recorder.measure("suite mine", note="again")
    task_id = recorder.measure("suite split")["dev"][0]
    recorder.measure("suite list")

    patch_path = scratch_directory / "fix.patch"
    patch_path.write_text(recorder.measure("suite show", task_id)["solution"])
    recorder.measure("grade", task_id, patch_path)
    recorder.measure("shell", task_id, "true")

    export_directory = scratch_directory / "kit"
    recorder.measure("suite export", "--to", "theirs", "--out", export_directory)
    if export_directory.exists():
        recorder.measure("egress audit", export_directory)
    recorder.measure("tuning log", "theirs", "--days", "1")


def measure_gate_commands(recorder: CommandRecorder, scratch_directory: Path) -> None:
    """Measure the commands that register the trial, run its gates and show its attempts."""
    for subcommand in ("plan", "register", "gate 0", "gate 1"):
        recorder.measure(subcommand)
    run_output = recorder.measure("run", "--split", "held_out", "--agent", "ours", "--agent", "theirs", note="held-out")

    recorder.measure("gate 2")
    recorder.measure("review export", "--out", scratch_directory / "sheets")
    submit_simulated_reviews(Trial(recorder.trial_directory), {"ours": 5, "theirs": 5})

    recorder.measure("gate 3")
    recorder.measure("gate 3", note="again")
    recorder.measure("status")
    recorder.measure("attempt", run_output["attempts"][0]["id"])


def measure_report_commands(recorder: CommandRecorder) -> None:
    """Measure the commands that query, report and verify the results."""
    recorder.measure("sql", "from attempts")
    recorder.measure("report", "--no-pdf", note="without the PDF")
    recorder.measure("report", "--bundle")
    recorder.measure("verify")


def measure_trial(scratch_directory: Path, size: TrialSize) -> dict[str, str]:
    """Run a trial of `size` from `init` to `cache prune`, and return its table column by row label."""
    repository_directory = scratch_directory / "repo"
    # Every command inherits this process's peak memory, so a worker process generates the repository.
    with ProcessPoolExecutor(max_workers=1) as executor:
        executor.submit(create_repository, repository_directory, size).result()

    recorder = CommandRecorder(scratch_directory / "trial")
    recorder.measure_help()
    recorder.measure("init", repository_directory, "--no-check")
    write_protocol(recorder.trial_directory, size)

    measure_suite_commands(recorder, scratch_directory)
    measure_gate_commands(recorder, scratch_directory)
    measure_report_commands(recorder)

    recorder.measure("cache list")
    freed_bytes = recorder.measure("cache prune")["bytes"]
    return recorder.cells | {"disk freed by that": f"{freed_bytes // 2**20} MB"}


def main() -> None:
    """Print a table with one row for each command and one column for each trial."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=list(SIZES))
    parser.add_argument("--real", nargs="+", type=Path, default=[], metavar="CLONE")
    options = parser.parse_args()

    sizes = {name: SIZES[name] for name in options.sizes}
    for clone in options.real:
        sizes[clone.resolve().name] = SIZES["usual"]._replace(file_count=0, clone=clone)

    columns = {}
    for name, size in sizes.items():
        with create_scratch_directory() as directory:
            columns[name] = measure_trial(directory, size)

    # A trial whose export was refused has no `egress audit` row, so the longest column supplies the labels.
    rows = []
    for label in max(columns.values(), key=len):
        cells = [column.get(label, "") for column in columns.values()]
        rows.append([label, *cells])
    print_table(("command", *columns), rows)


if __name__ == "__main__":
    main()
