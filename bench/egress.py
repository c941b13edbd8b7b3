"""Measure `egress audit` on a proxy log, against `grep -F` for the same lines and a plain read of the file.

Usage: python -m bench.egress [MEGABYTES ...]

The repository, its 260 tasks and the log are generated from the lines of Python's standard library. The log contains
JSON requests full of code, including that of the dev tasks, and one held-out oracle at its end.
"""

import json
import os
import random
import sys
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

from bench.measurement import BAKEOFF_EXECUTABLE, Command, create_scratch_directory, measure_process
from suites.tasks.split import split_suite
from tests.support.repos import GitRepo, create_sample_repo
from tests.support.tasks import record_feature_tasks
from tests.support.trials import create_trial

DEFAULT_LOG_MEGABYTES = [10, 1000]
DEV_TASK_COUNT = 60
PRIVATE_TASK_COUNT = 200
LINES_PER_FILE = 60
MAX_REQUEST_CHARACTERS = 50_000
MIN_PATTERN_CHARACTERS = 20


class TaskFiles(NamedTuple):
    """The contents of the two files that a task's commit adds."""

    source: str
    test: str


def measure_command(command: Command, **popen_options: Any) -> str:
    """Run `command` in the C locale, and return its formatted wall time, CPU time and peak memory."""
    usage = measure_process(command, env=os.environ | {"LC_ALL": "C"}, **popen_options)
    return f"{usage.wall_seconds:6.1f} s, {usage.cpu_seconds:5.1f} s of CPU, {usage.peak_megabytes:4.0f} MB"


def read_stdlib_sources() -> list[str]:
    """Return the text of each top-level module of the standard library."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return [path.read_text(errors="replace") for path in paths]


def extract_template_lines(sources: list[str]) -> list[str]:
    """Return the distinct ASCII lines of `sources` that use an attribute of `self`, sorted."""
    lines: set[str] = set()
    for source in sources:
        lines.update(line for line in source.splitlines() if "self." in line and line.isascii())
    return sorted(lines)


def generate_file(template_lines: list[str], rng: random.Random) -> str:
    """Return a sample of `template_lines`, each made unique by a random name in place of `self`."""
    lines = []
    for line in rng.sample(template_lines, LINES_PER_FILE):
        variable_name = f"item{rng.randrange(10**6)}"
        lines.append(line.replace("self", variable_name) + "\n")
    return "".join(lines)


def commit_tasks(repo: GitRepo, template_lines: list[str], rng: random.Random) -> list[TaskFiles]:
    """Commit a source file and a test file for each task, and return their contents, oldest first."""
    task_files = []
    for index in range(DEV_TASK_COUNT + PRIVATE_TASK_COUNT):
        files = TaskFiles(source=generate_file(template_lines, rng), test=generate_file(template_lines, rng))
        repo.commit(f"Add part {index}", {f"src/part_{index}.py": files.source, f"tests/test_{index}.py": files.test})
        task_files.append(files)
    return task_files


def write_grep_patterns(path: Path, task_files: list[TaskFiles]) -> None:
    """Write each stripped line of `task_files` that has at least `MIN_PATTERN_CHARACTERS` characters."""
    with path.open("w") as patterns_file:
        for files in task_files:
            for line in (files.source + files.test).splitlines():
                pattern = line.strip()
                if len(pattern) >= MIN_PATTERN_CHARACTERS:
                    patterns_file.write(f"{pattern}\n")


def write_log(path: Path, megabytes: int, public_texts: list[str], leaked_text: str, rng: random.Random) -> None:
    """Write `megabytes` of requests that each quote one of `public_texts`, then one that quotes `leaked_text`."""
    requests = []
    for text in public_texts:
        message = {"role": "user", "content": text[:MAX_REQUEST_CHARACTERS]}
        requests.append(json.dumps({"messages": [message]}) + "\n")

    with path.open("w") as log_file:
        while log_file.tell() < megabytes * 10**6:
            log_file.write(rng.choice(requests))
        log_file.write(json.dumps({"content": leaked_text}) + "\n")


def measure_audit(trial_directory: Path, log_path: Path) -> tuple[str, list[str]]:
    """Audit `log_path`, and return the formatted usage and the ids of the leaked tasks."""
    output_path = log_path.with_name("audit.json")
    command: Command = [BAKEOFF_EXECUTABLE, "-C", trial_directory, "egress", "audit", log_path, "--dry-run", "--json"]
    with output_path.open("w") as output_file:
        usage = measure_command(command, stdout=output_file)
    leaks = json.loads(output_path.read_text())["leaks"]
    return usage, [leak["task"] for leak in leaks]


def measure_grep(patterns_path: Path, log_path: Path) -> str:
    """Count the lines of `log_path` that contain a pattern, and return the formatted usage."""
    # If its stdout is /dev/null, grep stops at the first match.
    with log_path.with_name("match-count").open("w") as output_file:
        return measure_command(["grep", "-cFf", patterns_path, log_path], stdout=output_file)


def main() -> None:
    """Print the usage of one export, then of the three searches at each log size."""
    log_sizes = [int(argument) for argument in sys.argv[1:]] or DEFAULT_LOG_MEGABYTES
    rng = random.Random(1)
    stdlib_sources = read_stdlib_sources()

    with create_scratch_directory() as directory:
        repo = create_sample_repo(directory / "repo")
        task_files = commit_tasks(repo, extract_template_lines(stdlib_sources), rng)
        trial = create_trial(directory / "trial", repo, suite={"dev": DEV_TASK_COUNT})
        leaked_task = record_feature_tasks(trial, repo)[-1]
        split_suite(trial)

        public_texts = list(stdlib_sources)
        for files in task_files[:DEV_TASK_COUNT]:
            public_texts += [files.source, files.test]
        patterns_path = directory / "patterns"
        write_grep_patterns(patterns_path, task_files[DEV_TASK_COUNT:])

        export_arguments: Command = ["suite", "export", "--to", "theirs", "--out", directory / "kit"]
        print("export of a kit     ", measure_command([BAKEOFF_EXECUTABLE, "-C", trial.directory, *export_arguments]))

        log_path = directory / "proxy.log"
        for megabytes in log_sizes:
            write_log(log_path, megabytes, public_texts, task_files[-1].test, rng)
            audit_usage, leaked_task_ids = measure_audit(trial.directory, log_path)
            is_correct = leaked_task_ids == [leaked_task.id]
            print(f"{megabytes} MB, {PRIVATE_TASK_COUNT} tasks; ", end="")
            print(f"the planted task, and no other, was found: {is_correct}")
            print("  egress audit      ", audit_usage)
            print("  grep -F, unescaped", measure_grep(patterns_path, log_path))
            print("  reading the file  ", measure_command(["cat", log_path]))


if __name__ == "__main__":
    main()
