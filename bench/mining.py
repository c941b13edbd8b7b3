"""Measure mining against another release and the floor, and the listing of candidates in a long history.

Usage: python -m bench.mining [CLONE] [--other BAKEOFF] [--tasks 10] [--concurrent] [--commits 100000]

CLONE is a Python repository that `init` can set up, and BAKEOFF is the executable of another release. Each release
starts with an empty cache, and mines with one job: first one task, which also pays for the environment, and then
`--tasks` more. The floor runs the changed tests of the same tasks before and after, and repeats their fail-to-pass
tests, in one plain clone that keeps its bytecode.
"""

import argparse
import ctypes
import os
import resource
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from bakeoff.cli.output import print_stderr, print_stdout, print_table
from bench.measurement import BAKEOFF_EXECUTABLE, create_scratch_directory, format_fast_import_commit
from harness.git.changes import apply_patch
from harness.git.mirror import RepositoryMirror
from harness.oracles.test_runner import build_test_variables
from harness.storage.tasks import Task
from harness.trial import Trial
from suites.mining.candidates import CandidateFinder
from suites.tasks.listing import read_required_tests
from suites.validation.selection import resolve_pytest_node_ids

DATA_LIMIT_KILOBYTES = 4_000_000
FIRST_COMMIT_TIMESTAMP = 1_500_000_000
COMMIT_INTERVAL_SECONDS = 2000
PR_SET_CHILD_SUBREAPER = 36
TEST_TIMEOUT = "2h"
"""Long enough that load on the machine causes no rejection."""
PROJECTED_TASK_COUNT = 40
"""The default size of gate 3."""


@dataclass(frozen=True)
class MiningTimes:
    """The seconds of one side, by one clock."""

    first_task: float
    """With the environment."""
    later_tasks: float
    later_task_count: int

    @property
    def per_task(self) -> float:
        return self.later_tasks / self.later_task_count

    @property
    def per_environment(self) -> float:
        """An estimate, which assumes that the first task is of average cost."""
        return self.first_task - self.per_task

    def project_total(self, task_count: int) -> float:
        """Return the seconds for `task_count` tasks in one environment."""
        return self.first_task + (task_count - 1) * self.per_task


@dataclass(frozen=True)
class SideResult:
    """What one side took for the tasks of `commits`."""

    name: str
    commits: list[str]
    times_by_clock: dict[str, MiningTimes]


def run_command(*command: str | Path, cwd: Path | None = None, check: bool = True, stdin: bytes = b"") -> bytes:
    """Run `command`, and return its stdout. If `check` is true, raise `CalledProcessError` if it fails."""
    process = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True)
    if check and process.returncode:
        print_stderr(process.stderr.decode(errors="replace"))
        process.check_returncode()
    return process.stdout


def init_trial(trial_directory: Path, repository_directory: Path, executable: Path = BAKEOFF_EXECUTABLE) -> None:
    """Run `bakeoff init` without its check, with the date of the repository's last commit as the suite's date."""
    options = ["--no-check"] if b"--no-check" in run_command(executable, "init", "--help") else []
    run_command(executable, "-C", trial_directory, "init", repository_directory, "--as-of", "last", *options)


def create_candidate_finder(trial_directory: Path) -> CandidateFinder:
    """Return the finder for the trial's only repository."""
    [(name, repository)] = Trial(trial_directory).protocol.repositories.items()
    return CandidateFinder(name, repository, RepositoryMirror(repository.source))


def measure_phase(run_phase: Callable[[], object]) -> dict[str, float]:
    """Call `run_phase`, and return the wall seconds and the CPU seconds of all the processes that it started."""
    # A sandbox's init process can outlive its parent. Its CPU time is counted only if this process reaps it.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    initial_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    started_at = time.perf_counter()
    run_phase()
    wall_seconds = time.perf_counter() - started_at

    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime - initial_usage.ru_utime - initial_usage.ru_stime
    return {"wall": wall_seconds, "CPU": cpu_seconds}


def build_side_result(
    name: str, tasks: Sequence[Task], first_seconds: dict[str, float], later_seconds: dict[str, float]
) -> SideResult:
    """Combine the results of `measure_phase` for the first of `tasks` and for the others."""
    times = {clock: MiningTimes(first_seconds[clock], later_seconds[clock], len(tasks) - 1) for clock in first_seconds}
    return SideResult(name, [task.commit for task in tasks], times)


def measure_release(name: str, executable: Path, trial_directory: Path, later_task_count: int) -> SideResult:
    """Mine the trial with `executable`, from an empty cache."""
    os.environ["BAKEOFF_CACHE"] = f"{trial_directory}-cache"
    mine_tasks = partial(run_command, executable, "-C", trial_directory, "suite", "mine", "--jobs=1")
    first_seconds = measure_phase(partial(mine_tasks, "--limit=1"))
    later_seconds = measure_phase(partial(mine_tasks, f"--limit={later_task_count + 1}"))
    return build_side_result(name, Trial(trial_directory).ledger.read_records(Task), first_seconds, later_seconds)


def measure_floor(trial_directory: Path) -> SideResult:
    """Run the changed tests of the mined trial's tasks in one plain clone, with no isolation."""
    trial = Trial(trial_directory)
    [repository] = trial.protocol.repositories.values()
    tasks = trial.ledger.read_records(Task)
    directory = trial_directory.with_name("floor")
    clone = directory / "clone"
    mirror = RepositoryMirror(repository.source)
    oracle_paths_by_task = {
        task.id: list(apply_patch(mirror.get_tree(task.base_commit), trial.blobs.get(task.oracle_patch)))
        for task in tasks
    }

    def run_protocol_command(template: str, selection: Sequence[str] = (), hash_seed: int = 0) -> None:
        script = template.replace("/env", f"{directory}/env").replace("{junit}", f"{directory}/report.xml")
        script = script.replace("{tests}", shlex.join(selection))
        variables = repository.env | build_test_variables(repository, hash_seed)
        assignments = [f"{name}={value}" for name, value in variables.items()]
        preamble = f"PATH={BAKEOFF_EXECUTABLE.parent}:$PATH; ulimit -d {DATA_LIMIT_KILOBYTES}"
        run_command("env", *assignments, "sh", "-c", f"{preamble}; {script}", cwd=clone, check=not selection)

    def run_changed_tests(task: Task) -> None:
        required_tests = read_required_tests(trial, task)
        selection = required_tests.selection or (".",)
        repeated_selection = resolve_pytest_node_ids(selection, required_tests.fail_to_pass) or selection
        for commit in (task.base_commit, task.commit):
            run_command("git", "checkout", "-f", commit, cwd=clone)
            restore_options = ("--source", task.commit, "--staged", "--worktree")
            run_command(
                "git", "restore", *restore_options, "--", *oracle_paths_by_task[task.id], cwd=clone, check=False
            )
            run_protocol_command(repository.build or "true")
            for hash_seed in range(trial.protocol.suite.repeats):
                run_protocol_command(repository.test, repeated_selection if hash_seed else selection, hash_seed)

    def run_first_task() -> None:
        run_command("git", "clone", repository.source, clone)
        run_protocol_command(repository.setup or "true")
        run_changed_tests(tasks[0])

    first_seconds = measure_phase(run_first_task)
    later_seconds = measure_phase(lambda: list(map(run_changed_tests, tasks[1:])))
    return build_side_result("floor", tasks, first_seconds, later_seconds)


def print_results(results: Sequence[SideResult]) -> None:
    """Print the seconds of each side, and the ratios of the first side's to the others'."""
    task_count = len(results[0].commits)

    def list_seconds(times: MiningTimes) -> list[float]:
        totals = [times.project_total(count) for count in (task_count, PROJECTED_TASK_COUNT)]
        return [times.first_task, times.per_environment, times.per_task, *totals]

    rows = []
    for clock, own_times in results[0].times_by_clock.items():
        for result in results:
            seconds = list_seconds(result.times_by_clock[clock])
            rows.append([f"{result.name}, {clock} s", *(f"{value:.0f}" for value in seconds)])
        for result in results[1:]:
            pairs = zip(list_seconds(own_times), list_seconds(result.times_by_clock[clock]), strict=True)
            ratios = [f"{own / other:.2f}" if min(own, other) > 0 else "-" for own, other in pairs]
            rows.append([f"over {result.name}, {clock}", *ratios])

    header = ("", "first task", "per environment", "per task", f"{task_count} tasks")
    print_table((*header, f"{PROJECTED_TASK_COUNT} tasks, projected"), rows)
    for result in results:
        if result.commits != results[0].commits:
            print_stdout(f"{result.name} mined other commits, so its ratios do not compare the same tasks.")


def measure_mining(
    directory: Path, clone: Path, other_executable: Path | None, later_task_count: int, concurrent: bool
) -> None:
    """Print the times of this release, of `other_executable` and of the floor, under one protocol."""
    own_trial = directory / "own"
    other_trial = directory / "other"
    init_trial(own_trial, clone, other_executable or BAKEOFF_EXECUTABLE)
    protocol = yaml.safe_load((own_trial / "protocol.yaml").read_text())
    for repository in protocol["repositories"].values():
        repository["test_timeout"] = TEST_TIMEOUT
    (own_trial / "protocol.yaml").write_text(yaml.safe_dump(protocol))
    shutil.copytree(own_trial, other_trial)

    # Each side has its own process, so that it is the subreaper of only its own descendants.
    with ProcessPoolExecutor(2 if concurrent else 1, max_tasks_per_child=1) as executor:
        other_futures = []
        if other_executable:
            arguments = ("other release", other_executable, other_trial, later_task_count)
            other_futures.append(executor.submit(measure_release, *arguments))
        own_future = executor.submit(measure_release, "this release", BAKEOFF_EXECUTABLE, own_trial, later_task_count)
        results = [own_future.result(), executor.submit(measure_floor, own_trial).result()]
        print_results([*results, *(future.result() for future in other_futures)])


def create_long_history(directory: Path, commit_count: int) -> None:
    """Create a repository of `commit_count` commits. Every third one also changes a test, and so is a candidate."""
    commits = []
    for index in range(commit_count):
        paths = [f"src/part_{index % 50}/file_{index % 2000}.py"]
        if index % 3 == 0:
            paths.append(f"tests/test_{index % 100}.py")
        files = dict.fromkeys(paths, f"value = {index}")
        timestamp = FIRST_COMMIT_TIMESTAMP + index * COMMIT_INTERVAL_SECONDS
        commits.append(format_fast_import_commit("main", timestamp, f"Change {index}", files))

    run_command("git", "init", "-b", "main", directory)
    run_command("git", "fast-import", cwd=directory, stdin="".join(commits).encode())


def measure_long_history(directory: Path, commit_count: int) -> None:
    """Print the time of `init`, and of listing every candidate, on a history of `commit_count` commits."""
    repository_directory = directory / "long"
    trial_directory = directory / "long-trial"
    create_long_history(repository_directory, commit_count)

    started_at = time.perf_counter()
    init_trial(trial_directory, repository_directory)
    init_seconds = time.perf_counter() - started_at

    started_at = time.perf_counter()
    candidate_count = sum(1 for _ in create_candidate_finder(trial_directory))
    listing_seconds = time.perf_counter() - started_at

    row = (f"{commit_count:,}", f"{init_seconds:.1f}", f"{candidate_count:,}", f"{listing_seconds:.1f}")
    print_table(("commits", "init and forecast, s", "candidates", "listing them all, s"), [row])


def main() -> None:
    """Run the measurements that the options select."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, nargs="?")
    parser.add_argument("--other", type=Path, metavar="BAKEOFF")
    parser.add_argument("--tasks", type=int, default=10)
    parser.add_argument("--concurrent", action="store_true", help="Run the releases at once, under the same load.")
    parser.add_argument("--commits", type=int, default=100_000)
    options = parser.parse_args()

    with create_scratch_directory() as directory:
        if options.clone:
            measure_mining(directory, options.clone.resolve(), options.other, options.tasks, options.concurrent)
        if options.commits:
            measure_long_history(directory, options.commits)


if __name__ == "__main__":
    main()
