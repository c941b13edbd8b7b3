"""Measure bakeoff's overhead in one `ab`, and how often `ab` keeps unchanged code under CPU load.

Usage: python -m bench.ab [--files 200 20000] [--unchanged 200]

The floor is the same 19 runs of the scorer with no sandbox. The script is what a team would write instead: two git
worktrees, the same runs, and no isolation.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from bakeoff.cli.output import print_table
from bench.measurement import BAKEOFF_EXECUTABLE, create_scratch_directory, measure_seconds, write_files

SCORER_RUN_COUNT = 19
ROUND_COUNT = 5
VERDICT_EXIT_CODES = (0, 1)
SCORERS = {
    "instant.sh": """. ./code.sh; echo "{\\"ms\\": $ms}"\n""",
    "timed.sh": """start=$(date +%s%N); . ./code.sh; i=0; while [ $i -lt 3000 ]; do i=$((i + 1)); done
echo "{\\"ms\\": $(($(date +%s%N) - start))e-6}"\n""",
}
PATCH_TEMPLATE = "--- a/code.sh\n+++ b/code.sh\n@@ -1 +1,2 @@\n ms=100\n+{added_line}\n"
FLOOR_SCRIPT = f"for run in $(seq {SCORER_RUN_COUNT}); do sh instant.sh; done"
WORKTREE_SCRIPT = f"""\
git worktree add -q --detach ../a && git worktree add -q --detach ../b && git -C ../b apply ../faster.patch
(cd ../b; {FLOOR_SCRIPT})
git worktree remove --force ../a
git worktree remove --force ../b
"""
CPU_LOAD_SCRIPT = """\
import os, random, time

parent_pid = os.getppid()
while os.getppid() == parent_pid:
    sum(range(random.randrange(10**7)))
    time.sleep(random.random() / 20)
"""


def create_repository(parent_directory: Path, file_count: int) -> Path:
    """Create a repository with `file_count` filler files, write both patches beside it, and return its path."""
    repository = parent_directory / "repository"
    filler_files = {f"src/{index // 100}/{index}.txt": f"{index}\n" * 200 for index in range(file_count)}
    write_files(repository, SCORERS | filler_files | {"code.sh": "ms=100\n"})
    commit_command = "git -c user.name=Bench -c user.email=bench@example.com -c gc.auto=0 commit -qm Start"
    run_shell(f"git init -q && git add . && {commit_command}", repository)

    (parent_directory / "faster.patch").write_text(PATCH_TEMPLATE.format(added_line="ms=50"))
    (parent_directory / "comment.patch").write_text(PATCH_TEMPLATE.format(added_line="# a comment"))
    return repository


def run_shell(script: str, directory: Path) -> None:
    """Run `script` in `directory`. Raise `CalledProcessError` if it fails."""
    subprocess.run(script, shell=True, cwd=directory, check=True, capture_output=True)


def run_ab(repository: Path, patch_name: str, scorer_name: str) -> str:
    """Run `bakeoff ab` on one patch, and return the reason for its verdict. Exit if there is no verdict."""
    options = ["--setup", "true", "--score", f"sh {scorer_name}", "--speed", "ms", "--json"]
    command = [str(BAKEOFF_EXECUTABLE), "ab", ".", f"../{patch_name}", *options]
    result = subprocess.run(command, cwd=repository, capture_output=True, text=True)
    if result.returncode not in VERDICT_EXIT_CODES or not result.stdout:
        sys.exit(result.stderr)
    return str(json.loads(result.stdout)["candidates"][0]["reason"])


def measure_overhead(file_count: int) -> list[str]:
    """Return the table row for a repository of `file_count` files. Every time except the first `ab`'s is a median."""
    cached_times = []
    floor_times = []
    script_times = []
    with create_scratch_directory() as directory:
        repository = create_repository(directory, file_count)
        compare_faster_patch = partial(run_ab, repository, "faster.patch", "instant.sh")
        first_seconds = measure_seconds(compare_faster_patch)
        for _ in range(ROUND_COUNT):
            cached_times.append(measure_seconds(compare_faster_patch))
            floor_times.append(measure_seconds(partial(run_shell, FLOOR_SCRIPT, repository)))
            script_times.append(measure_seconds(partial(run_shell, WORKTREE_SCRIPT, repository)))

    cached_seconds = median(cached_times)
    floor_seconds = median(floor_times)
    overhead_seconds = cached_seconds - floor_seconds
    columns = [first_seconds, cached_seconds, floor_seconds, overhead_seconds, median(script_times)]
    return [str(file_count), *(f"{seconds:.2f}" for seconds in columns)]


def count_reasons_for_unchanged_code(comparison_count: int) -> Counter[str]:
    """Run `ab` repeatedly on a patch that only adds a comment, and count the reasons for its verdicts.

    Meanwhile, one process for each core loads the CPU in independent random bursts.
    """
    with create_scratch_directory() as directory, ExitStack() as stack:
        repository = create_repository(directory, file_count=0)
        for _ in os.sched_getaffinity(0):
            load_process = stack.enter_context(subprocess.Popen([sys.executable, "-c", CPU_LOAD_SCRIPT]))
            stack.callback(load_process.kill)
        return Counter(run_ab(repository, "comment.patch", "timed.sh") for _ in range(comparison_count))


def main() -> None:
    """Run the measurements that the options select, and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="*", default=[200, 20_000])
    parser.add_argument("--unchanged", type=int, default=0, metavar="N")
    options = parser.parse_args()

    if options.files:
        rows = [measure_overhead(file_count) for file_count in options.files]
        print_table(("files", "first ab, s", "ab", "floor", "own share", "script"), rows)
    if options.unchanged:
        reason_counts = count_reasons_for_unchanged_code(options.unchanged)
        improved_count = reason_counts["improved"]
        print(f"Unchanged code was kept {improved_count} times in {options.unchanged}: {dict(reason_counts)}")


if __name__ == "__main__":
    main()
