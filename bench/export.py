"""Measure `suite export` on a real history: the first time, the second time, in another release, and the floor.

Usage: python -m bench.export CLONE [--directory DIRECTORY] [--other-release BAKEOFF] [--prepare-only]

The tasks are the newest commits of CLONE that change tests and source, recorded without running any test. DIRECTORY
keeps the trial and the mirror between runs. The floor is git alone: one pack of the history, and one read of it.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from bench.measurement import BAKEOFF_EXECUTABLE, ProcessUsage, create_scratch_directory, measure_process
from bench.releases import parse_release_options, print_usage_table
from harness.git.mirror import RepositoryMirror
from harness.oracles.tests import RequiredTests
from harness.storage.tasks import Split, Task, read_tasks_in_split
from harness.trial import Trial
from harness.utils.cache import get_cache_directory
from harness.utils.filesystem import remove_tree
from suites.tasks.validity import attach_current_settings

DEV_TASK_COUNT = 60
TASK_COUNT = 227
TESTS_PATHSPEC = "tests"
EXPORT_CACHE_KINDS = ("packs", "scans")
REFUSAL_CAUSE = "Nothing was written: the export would hold"
"""A real history has test keys. An export reads all of it before it refuses."""
FLOOR_SCRIPT = """git init -q --bare "$1" &&
echo "$2" | git pack-objects -q --revs --delta-base-offset "$1/objects/pack/pack" &&
git -C "$1" cat-file --batch-all-objects --unordered --batch"""


def record_newest_tasks(trial: Trial, mirror: RepositoryMirror) -> None:
    """Record `TASK_COUNT` tasks, of which the oldest `DEV_TASK_COUNT` are dev tasks and the others are held out."""

    def run_git(*arguments: str) -> bytes:
        return subprocess.check_output(["git", "-C", mirror.directory, *arguments])

    head = mirror.resolve_commit("HEAD")
    log = run_git("log", "--first-parent", f"-{4 * TASK_COUNT}", "--format=%H %cI %s", head, "--", TESTS_PATHSPEC)
    tasks: list[Task] = []
    for line in log.decode().splitlines():
        commit, date, subject = line.split(" ", 2)
        base_commit = run_git("rev-parse", f"{commit}^").decode().strip()
        diff_arguments = ["diff", "--binary", "--no-renames", base_commit, commit, "--"]
        solution = run_git(*diff_arguments, f":!{TESTS_PATHSPEC}")
        if not solution or len(tasks) == TASK_COUNT:
            continue
        task = Task(
            id=f"t{commit[:11]}",
            repository="sample",
            commit=commit,
            base_commit=base_commit,
            environment_commit=base_commit,
            date=date,
            depth=TASK_COUNT - len(tasks),
            statement=trial.blobs.put(subject),
            oracle=trial.blobs.put(RequiredTests(selection=(), fail_to_pass=("test",)).model_dump_json()),
            oracle_patch=trial.blobs.put(run_git(*diff_arguments, TESTS_PATHSPEC)),
            solution=trial.blobs.put(solution),
        )
        tasks.insert(0, attach_current_settings(trial, task))

    last_date = tasks[-1].date.date()
    splits = {task.id: "dev" if index < DEV_TASK_COUNT else "held_out" for index, task in enumerate(tasks)}
    trial.ledger.append(*tasks, Split(as_of=last_date, fresh_from=last_date, tasks=splits))


def get_or_create_trial(clone: Path, directory: Path) -> Trial:
    """Return the trial in `directory`, and create it and the mirror of `clone` if it has no tasks."""
    directory.mkdir(parents=True, exist_ok=True)
    protocol = {
        "repositories": {"sample": {"source": str(clone), "test": "true {junit}"}},
        "agents": {"theirs": {"side": "challenger", "command": "true", "simulated": True}},
    }
    (directory / "protocol.yaml").write_text(yaml.safe_dump(protocol))
    trial = Trial(directory)
    if not trial.ledger.read_records(Task):
        record_newest_tasks(trial, RepositoryMirror(str(clone)))
    return trial


def measure_export(executable: Path, trial_directory: Path) -> ProcessUsage:
    """Export a kit, and delete it. Exit if the command fails, other than by a refusal."""
    output_directory = trial_directory.with_name("kit")
    arguments = ["-C", trial_directory, "suite", "export", "--to", "theirs", "--out", output_directory, "--json"]
    with tempfile.TemporaryFile() as stdout_file:
        usage = measure_process([executable, *arguments], stdout=stdout_file)
        stdout_file.seek(0)
        output = json.load(stdout_file)
    if usage.exit_code != 0 and REFUSAL_CAUSE not in str(output):
        raise SystemExit(f"{executable} exited with {usage.exit_code}: {output}")
    remove_tree(output_directory)
    return usage


def measure_floor(trial: Trial, clone: Path, scratch_directory: Path) -> ProcessUsage:
    """Pack the history of the newest dev task, and read each of its objects."""
    base_commit = read_tasks_in_split(trial.ledger, "dev")[-1].base_commit
    command: list[str | Path] = ["sh", "-c", FLOOR_SCRIPT, "sh", scratch_directory / "floor", base_commit]
    usage = measure_process(command, cwd=RepositoryMirror(str(clone)).directory)
    assert usage.exit_code == 0
    return usage


def measure_exports(clone: Path, trial: Trial, other_release: Path | None) -> dict[str, ProcessUsage]:
    """Return the usage of the floor and of each export, by name. The exports use copies of `trial`."""
    for kind in EXPORT_CACHE_KINDS:
        remove_tree(get_cache_directory() / kind)
    with tempfile.TemporaryDirectory(dir=trial.directory.parent) as scratch_name:
        scratch_directory = Path(scratch_name)
        trial_directory = shutil.copytree(trial.directory, scratch_directory / "trial")
        usages = {"floor": measure_floor(trial, clone, scratch_directory)}
        usages["first export"] = measure_export(BAKEOFF_EXECUTABLE, trial_directory)
        usages["second export"] = measure_export(BAKEOFF_EXECUTABLE, trial_directory)
        if other_release:
            trial_directory = shutil.copytree(trial.directory, scratch_directory / "other-trial")
            usages["other release"] = measure_export(other_release, trial_directory)
    return usages


def main() -> None:
    """Print the wall-clock and CPU seconds of each export."""
    options = parse_release_options(argparse.ArgumentParser(description=__doc__))
    with create_scratch_directory(options.directory) as directory:
        trial = get_or_create_trial(options.clone, directory / "trial")
        if not options.prepare_only:
            print_usage_table(measure_exports(options.clone, trial, options.other_release))


if __name__ == "__main__":
    main()
