"""Measure how long a large diff takes to appear, and the review server's latency with many concurrent reviewers.

No comparable tool times reviews, so the baseline is the same number of lines as plain text in the same browser.
"""

import argparse
import inspect
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from bakeoff.cli.output import print_table
from gates.review.blinding.blinded_diff import read_blinded_diff
from gates.review.records import SubmittedReview
from gates.review.state import get_current_review_set
from tests.support.review import (
    CHALLENGER,
    INCUMBENT,
    commit_files,
    create_review_trial,
    launch_chromium,
    send_request,
    serve_reviews,
)

AGENTS = (INCUMBENT, CHALLENGER)
SAMPLE_COUNT = 7
CHANGED_LINES_PER_FILE = 2000
LOAD_TEST_TASK_COUNT = 20
FIRST_IDENTIFIER_PATTERN = re.compile(r"(?m)^(    +[a-z_]+)(?=[ .(])")
RENDERING_HEADER = ("changed lines", "median ms", "slowest ms", "plain text ms", "blinding s")
LOAD_TEST_HEADER = ("reviewers", "submitted", "stored", "total s", "median submit ms", "slowest submit ms")

# Each script returns the milliseconds from its start until the next paint.
WAIT_FOR_PAINT = "await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"
OPEN_DIFF_SCRIPT = f"""async () => {{
  const review = document.getElementById("review");
  const startedAt = performance.now();
  document.getElementById("resume").click();
  await new Promise((resolve) => new MutationObserver(resolve).observe(review, {{ attributes: true }}));
  {WAIT_FOR_PAINT};
  return performance.now() - startedAt;
}}"""
SHOW_PLAIN_TEXT_SCRIPT = f"""async (text) => {{
  const startedAt = performance.now();
  document.body.replaceChildren(Object.assign(document.createElement("pre"), {{ textContent: text }}));
  {WAIT_FOR_PAINT};
  return performance.now() - startedAt;
}}"""


def rename_identifiers(files: dict[str, str], line_count: int) -> dict[str, str]:
    """Return `files` with one word changed in each of `line_count` scattered lines, which is slowest to render."""
    changed_files = dict(files)
    remaining_count = line_count
    for path, text in files.items():
        if remaining_count:  # A count of 0 would replace every match.
            changed_files[path], replaced_count = FIRST_IDENTIFIER_PATTERN.subn(r"\1_2", text, count=remaining_count)
            remaining_count -= replaced_count
    return changed_files


def measure_diff_rendering(directory: Path, changed_line_count: int) -> tuple[str, ...]:
    """Blind and display a diff of real code with about `changed_line_count` lines. Return a row of RENDERING_HEADER."""
    file_count = changed_line_count // CHANGED_LINES_PER_FILE + 1
    base_files = {f"copy_{index}.py": inspect.getsource(argparse) for index in range(file_count)}
    # A modified line counts twice: once removed, and once added.
    changed_files = rename_identifiers(base_files, changed_line_count // 2)
    base_commit = commit_files(directory / "source", base_files)
    task_specs = [(base_commit, "Rename", dict.fromkeys(AGENTS, changed_files))]

    started_at = time.perf_counter()
    trial = create_review_trial(directory / "trial", directory / "source", task_specs, reviewers=SAMPLE_COUNT)
    blinding_seconds = (time.perf_counter() - started_at) / len(AGENTS)

    plain_text = "\n".join("".join(changed_files.values()).split("\n")[:changed_line_count])
    diff_times_ms = []
    plain_text_times_ms = []
    with serve_reviews(trial) as (links, _), launch_chromium() as browser:
        for link in links.values():
            with browser.new_page() as page:
                plain_text_times_ms.append(page.evaluate(SHOW_PLAIN_TEXT_SCRIPT, plain_text))
                page.goto(link)
                page.locator("#resume").wait_for()
                diff_times_ms.append(page.evaluate(OPEN_DIFF_SCRIPT))

    blinded_diff = read_blinded_diff(trial.blobs, get_current_review_set(trial.ledger).review_set.items[0])
    return (
        f"{sum(file.changed_line_count for file in blinded_diff.files):,}",
        f"{statistics.median(diff_times_ms):.0f}",
        f"{max(diff_times_ms):.0f}",
        f"{statistics.median(plain_text_times_ms):.0f}",
        f"{blinding_seconds:.1f}",
    )


def submit_all_reviews(link: str) -> list[float]:
    """Review every item of one queue without pausing, and return each submission's latency in milliseconds."""
    latencies_ms = []
    item_id = send_request(link + "status").content["item_id"]
    while item_id:
        body = {"item_id": item_id, "tab_id": "bench"}
        send_request(link + "start", body)
        send_request(f"{link}diff/{item_id}")

        started_at = time.perf_counter()
        response = send_request(link + "submit", body | {"verdict": "merge", "guess": "unsure"})
        latencies_ms.append(1000 * (time.perf_counter() - started_at))
        item_id = response.content["item_id"]
    return latencies_ms


def measure_concurrent_reviews(directory: Path, reviewer_count: int) -> tuple[str, ...]:
    """Complete a review set with `reviewer_count` concurrent clients. Return a row of LOAD_TEST_HEADER."""
    base_commit = commit_files(directory / "source", {"a.py": "x = 1\n"})
    task_specs = [(base_commit, "Fix", {agent: {"a.py": "x = 2\n"} for agent in AGENTS})] * LOAD_TEST_TASK_COUNT
    trial = create_review_trial(directory / "trial", directory / "source", task_specs, reviewers=reviewer_count)

    with serve_reviews(trial) as (links, _), ThreadPoolExecutor(reviewer_count) as executor:
        started_at = time.perf_counter()
        latencies_ms = list(chain.from_iterable(executor.map(submit_all_reviews, links.values())))
        total_seconds = time.perf_counter() - started_at

    return (
        str(reviewer_count),
        str(len(latencies_ms)),
        str(len(trial.ledger.read_records(SubmittedReview))),
        f"{total_seconds:.0f}",
        f"{statistics.median(latencies_ms):.0f}",
        f"{max(latencies_ms):.0f}",
    )


def main() -> None:
    """Run both benchmarks in a temporary directory, and print a table for each."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, nargs="*", default=[200, 2000, 20000], help="changed lines in each diff")
    parser.add_argument("--reviewers", type=int, default=50, help="the number of concurrent reviewers")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        os.environ["BAKEOFF_CACHE"] = f"{directory}/cache"
        os.environ["XDG_STATE_HOME"] = f"{directory}/state"
        rendering_rows = [measure_diff_rendering(Path(directory, str(count)), count) for count in options.lines]
        print_table(RENDERING_HEADER, rendering_rows)
        print()
        print_table(LOAD_TEST_HEADER, [measure_concurrent_reviews(Path(directory, "concurrent"), options.reviewers)])


if __name__ == "__main__":
    main()
