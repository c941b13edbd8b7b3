"""Measure `grade` for a diff that passes: a new diff, the same diff again, another release, and the floor.

Usage: python -m bench.grading CLONE [--commit SHA] [--directory DIRECTORY] [--other-release BAKEOFF] [--prepare-only]

CLONE is a repository that `init` can set up. Each release mines the same commit, and grades its reference patch with a
warm cache. A protocol.yaml in DIRECTORY/trial or DIRECTORY/other replaces `init`. The floor is one plain run of the
entire suite, in a fork. CPU time is the whole machine's, since a sandbox's is not reported to its parent.
"""

import argparse
import secrets
import subprocess
from dataclasses import replace
from pathlib import Path

from bench.measurement import BAKEOFF_EXECUTABLE, ProcessUsage, create_scratch_directory, measure_process
from bench.releases import parse_release_options, print_usage_table
from harness.oracles.base import TaskContents
from harness.oracles.tests import TestOracle
from harness.runner.grading import PatchGrader
from harness.sandbox.idle_cpus import read_busy_cpu_seconds
from harness.storage.tasks import Task, read_tasks
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory

CANDIDATE_LIMIT = 3
NEW_DOCUMENT_PATCH = "diff --git a/{0} b/{0}\nnew file mode 100644\n--- /dev/null\n+++ b/{0}\n@@ -0,0 +1 @@\n+A note.\n"


def run_bakeoff(executable: Path, trial_directory: Path, *arguments: str | Path) -> None:
    """Run a command that must succeed."""
    subprocess.run([executable, "-C", trial_directory, *arguments], check=True, stdout=subprocess.DEVNULL)


def get_or_prepare_task(executable: Path, trial_directory: Path, clone: Path, commit: str | None) -> Task:
    """Return the newest task of the trial. At the first call, create the trial, mine it and fill the cache."""
    patch_path = trial_directory / "reference.patch"
    is_prepared = patch_path.exists()
    if not is_prepared:
        if not (trial_directory / "protocol.yaml").exists():
            options = ["--no-check"] if executable == BAKEOFF_EXECUTABLE else []
            run_bakeoff(executable, trial_directory, "init", clone, *options)
        selection = ["--commit", commit] if commit else ["--limit", str(CANDIDATE_LIMIT)]
        run_bakeoff(executable, trial_directory, "suite", "mine", *selection)

    trial = Trial(trial_directory)
    *_, task = read_tasks(trial.ledger).values()
    if not is_prepared:
        if executable == BAKEOFF_EXECUTABLE:
            warm_up_patch = NEW_DOCUMENT_PATCH.format("note.md").encode()
            grader = PatchGrader(trial)
            grader.get_oracle(task)  # This makes the baseline, and grading selects the controls.
            assert grader.grade_patch(task, warm_up_patch).outcome == "unresolved"
        patch_path.write_bytes(trial.blobs.get(task.solution))
    return task


def write_new_patch(trial_directory: Path) -> Path:
    """Write the reference patch and a document with a random name, so that the diff was never graded."""
    path = trial_directory / "new.patch"
    document_patch = NEW_DOCUMENT_PATCH.format(f"note-{secrets.token_hex(8)}.md")
    path.write_bytes((trial_directory / "reference.patch").read_bytes() + document_patch.encode())
    return path


def measure_grade(executable: Path, task: Task, patch_path: Path) -> ProcessUsage:
    """Grade the patch in its trial's directory. It must be resolved. The command's output is printed."""
    initial_cpu_seconds = read_busy_cpu_seconds()
    usage = measure_process([executable, "-C", patch_path.parent, "grade", task.id, patch_path], stdout=None)
    assert usage.exit_code == 0
    return replace(usage, cpu_seconds=read_busy_cpu_seconds() - initial_cpu_seconds)


def measure_plain_suite(trial: Trial, task: Task) -> ProcessUsage:
    """Run the entire suite under the reference patch. The wall-clock time is that of the test command alone."""
    oracle = TestOracle(WorkspaceFactory.from_trial(trial), TaskContents.from_blobs(trial.blobs, task))
    initial_cpu_seconds = read_busy_cpu_seconds()
    test_run = oracle.test_runner.run_tests(oracle.reference_changes)
    assert not test_run.failure_reason, test_run.format_log()
    cpu_seconds = read_busy_cpu_seconds() - initial_cpu_seconds
    return ProcessUsage(0, test_run.command_result.seconds, cpu_seconds, peak_megabytes=0)


def main() -> None:
    """Print the wall-clock and CPU seconds of each grading."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", help="The task's commit. By default, the newest one that becomes a task.")
    options = parse_release_options(parser)

    with create_scratch_directory(options.directory) as directory:
        task = get_or_prepare_task(BAKEOFF_EXECUTABLE, directory / "trial", options.clone, options.commit)
        if options.other_release:
            other_task = get_or_prepare_task(options.other_release, directory / "other", options.clone, task.commit)
        if options.prepare_only:
            return

        usages = {"floor": measure_plain_suite(Trial(directory / "trial"), task)}
        patch_path = write_new_patch(directory / "trial")
        usages["a new diff"] = measure_grade(BAKEOFF_EXECUTABLE, task, patch_path)
        usages["the same diff"] = measure_grade(BAKEOFF_EXECUTABLE, task, patch_path)
        if options.other_release:
            patch_path = write_new_patch(directory / "other")
            usages["other release"] = measure_grade(options.other_release, other_task, patch_path)
    print_usage_table(usages)


if __name__ == "__main__":
    main()
