"""Measure one graded attempt, whose agent edits one line and whose test is trivial, against the floor and the peers.

Usage: python -m bench.attempt [--backend docker] [--inspect VENV] [--harbor VENV]

The floor is two bare forks (bubblewrap overlays, or containers on an engine) and `cp -a` of the tree, since an agent
gets a real one.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from itertools import count, pairwise
from pathlib import Path
from typing import override

from bench.measurement import create_scratch_directory
from bench.peers import EDIT_COMMAND, IMAGE_NAME, measure_harbor_attempts, measure_inspect_attempts
from harness.runner.driver import AttemptRequest, run_attempts
from harness.trial import Trial
from harness.utils.progress import ProgressReporter
from suites.mining.miner import mine_tasks
from tests.support.engines import create_busybox_root
from tests.support.repos import GitRepo
from tests.support.trials import create_trial

AGENT_NAME = "a"
SAMPLES_PER_ROUND = 4
SYSTEM_DIRECTORIES = ("/usr", "/bin", "/lib", "/lib64")
TEST_COMMAND = "sh tests/test_answer.sh report.xml"
TEST_SCRIPT = """read answer _ < answer; [ $answer = new ] || failure='<failure/>'
echo "<testsuite><testcase name='answer'>$failure</testcase></testsuite>" > $1
"""


class CompletionTimeRecorder(ProgressReporter):
    """Records the time at which each attempt completes."""

    def __init__(self) -> None:
        self.completion_times: list[float] = []

    @override
    def advance(self, line: str = "") -> None:
        self.completion_times.append(time.perf_counter())


def create_repository(directory: Path, file_count: int) -> GitRepo:
    """Create a repository with `file_count` filler files and one commit that can be mined."""
    filler_files = {f"src/{index // 100}/{index}.py": f"value = {index}\n" * 20 for index in range(file_count)}
    base_files = {"answer": "old\n", "tests/test_answer.sh": TEST_SCRIPT.replace("new", "old")}
    repo = GitRepo(directory)
    repo.commit("Start", filler_files | base_files)
    repo.commit("Give the new answer", {"answer": "new\n", "tests/test_answer.sh": TEST_SCRIPT}, days_ago=1)
    return repo


def copy_unsolved_tree(repo: GitRepo, destination: Path) -> Path:
    """Copy the working tree with the new test and the old answer, for the floor and the peers. Return `destination`."""
    shutil.copytree(repo.directory, destination, ignore=shutil.ignore_patterns(".git"))
    (destination / "answer").write_text("old\n")
    return destination


def run_in_overlay(tree: Path, script: str, initial_files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Run `script` under bubblewrap in an overlay on `tree`, and return the files of the upper layer.

    The upper layer starts with `initial_files`.
    """
    with tempfile.TemporaryDirectory(dir=tree.parent) as directory:
        upper_directory = Path(directory, "upper")
        work_directory = Path(directory, "work")
        upper_directory.mkdir()
        work_directory.mkdir()
        for name, content in initial_files.items():
            (upper_directory / name).write_bytes(content)

        command: list[str | Path] = ["bwrap", "--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
        for system_directory in SYSTEM_DIRECTORIES:
            command += ["--ro-bind-try", system_directory, system_directory]
        command += ["--overlay-src", tree, "--overlay", upper_directory, work_directory, "/workspace"]
        command += ["--chdir", "/workspace", "/bin/sh", "-c", script]
        subprocess.run(command, check=True, capture_output=True)
        return {path.name: path.read_bytes() for path in upper_directory.iterdir()}


def run_in_container(engine: str, script: str) -> None:
    """Run `script` in a new container of the benchmark's image."""
    options = ["--rm", "--pull=never", "--network=none", "--workdir=/workspace"]
    subprocess.run([engine, "run", *options, IMAGE_NAME, "sh", "-c", script], check=True)


def measure_floor(backend: str, tree: Path) -> float:
    """Return the seconds that a copy of `tree` and two bare forks take: one for the edit, and one for the test."""
    copy_directory = tree.with_name("copy")
    shutil.rmtree(copy_directory, ignore_errors=True)
    started_at = time.perf_counter()
    subprocess.run(["cp", "-a", tree, copy_directory], check=True)
    if backend == "bubblewrap":
        edited_files = run_in_overlay(tree, EDIT_COMMAND, initial_files={})
        tested_files = run_in_overlay(tree, TEST_COMMAND, initial_files=edited_files)
        assert b"failure" not in tested_files["report.xml"]
    else:
        run_in_container(backend, EDIT_COMMAND)
        run_in_container(backend, f"{EDIT_COMMAND}; {TEST_COMMAND}")
    return time.perf_counter() - started_at


def measure_bakeoff_attempts(trial: Trial, requests: list[AttemptRequest]) -> list[float]:
    """Run `requests` one at a time, and return the seconds between consecutive results."""
    recorder = CompletionTimeRecorder()
    batch = run_attempts(trial, requests, purpose="run", jobs=1, progress=recorder)
    assert {attempt.outcome for attempt in batch.attempts} == {"resolved"}
    return [later - earlier for earlier, later in pairwise(recorder.completion_times)]


def import_image(engine: str, tree: Path, root_directory: Path) -> None:
    """Build a BusyBox root in `root_directory`, with `tree` at /workspace, and import it as `IMAGE_NAME`."""
    files_required_by_harbor = {"bin/bash": '#!/bin/sh\nexec sh "$@"\n', "etc/passwd": "root:x:0:0::/:/bin/sh\n"}
    create_busybox_root(root_directory, files_required_by_harbor)
    (root_directory / "bin/bash").chmod(0o755)
    shutil.copytree(tree, root_directory / "workspace")

    archive = subprocess.check_output(["tar", "-cC", root_directory, "."])
    subprocess.run([engine, "import", "-", IMAGE_NAME], input=archive, check=True, capture_output=True)


def measure_attempts(directory: Path, file_count: int, options: argparse.Namespace) -> dict[str, float]:
    """Return the median milliseconds of an attempt, by column name.

    The rounds interleave the floor, bakeoff and the peers, so that a change in system load affects them equally.
    """
    backend = options.backend
    uses_containers = backend != "bubblewrap"

    repo = create_repository(directory / "repo", file_count)
    agents = {AGENT_NAME: {"side": "challenger", "command": EDIT_COMMAND, "simulated": True}}
    repository_settings = {"test": "sh tests/test_answer.sh {junit}"}
    trial = create_trial(directory / "trial", repo, repository_settings, agents=agents, sandbox={"backend": backend})
    [task] = mine_tasks(trial).tasks
    tree = copy_unsolved_tree(repo, directory / "tree")
    if uses_containers:
        import_image(backend, tree, directory / "image")
    os.sync()

    run_numbers = count(1)
    durations: dict[str, list[float]] = defaultdict(list)
    for _ in range(options.rounds):
        durations["floor"] += [measure_floor(backend, tree) for _ in range(SAMPLES_PER_ROUND)]
        # A sample is the interval between two results, so one more attempt is needed.
        requests = [AttemptRequest(task, AGENT_NAME, next(run_numbers)) for _ in range(SAMPLES_PER_ROUND + 1)]
        durations["bakeoff"] += measure_bakeoff_attempts(trial, requests)
        if options.inspect:
            durations["Inspect"] += measure_inspect_attempts(options.inspect, backend, tree, directory)
        if options.harbor:
            durations["Harbor"] += measure_harbor_attempts(options.harbor, directory)
        os.sync()

    if uses_containers:
        subprocess.run([backend, "rmi", IMAGE_NAME], check=True, capture_output=True)
    return {name: statistics.median(samples) * 1000 for name, samples in durations.items()}


def parse_options() -> argparse.Namespace:
    """Parse the command line. Exit if a peer does not support the selected backend."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["bubblewrap", "podman", "docker"], default="bubblewrap")
    parser.add_argument("--inspect", type=Path, help="Inspect's virtual environment. It is not isolated on bubblewrap.")
    parser.add_argument("--harbor", type=Path, help="Harbor's virtual environment. Requires --backend docker.")
    parser.add_argument("--files", type=int, nargs="+", default=[200, 20_000])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    if options.inspect and options.backend == "podman":
        parser.error("--inspect requires --backend bubblewrap or docker: Inspect has no built-in Podman sandbox.")
    if options.harbor and options.backend != "docker":
        parser.error(f"--harbor requires --backend docker, not {options.backend}.")
    return options


def main() -> None:
    """Print one line of medians for each repository size."""
    options = parse_options()
    for file_count in options.files:
        with create_scratch_directory() as directory:
            medians = measure_attempts(directory, file_count, options)

        columns = []
        for name, milliseconds in medians.items():
            floor_ratio = milliseconds / medians["floor"]
            columns.append(f"{name} {milliseconds:,.1f} ms ({floor_ratio:.2f} × the floor)")
        print(f"{options.backend}, {file_count:,} files: {', '.join(columns)}", flush=True)


if __name__ == "__main__":
    main()
