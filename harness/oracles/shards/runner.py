"""Sharded runs of a task's entire suite. They can only accept a diff: any failure is decided by an ordinary run."""

import logging
import re
import shlex
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from harness.git.changes import FileChanges
from harness.oracles.controls.model import ControlSet
from harness.oracles.controls.task_controls import ControlledFork, TaskControls
from harness.oracles.matching import ExpectedTests
from harness.oracles.shards.locations import TestLocation, locate_tests
from harness.oracles.shards.packages import PackageGraph
from harness.oracles.shards.planning import Shard, estimate_seconds, plan_shards
from harness.oracles.suite_timing import SuiteTiming, find_suite_timing
from harness.oracles.test_runner import TestRunner
from harness.protocol.repository import Repository
from harness.sandbox.backends import get_fork_capacity
from harness.sandbox.base import cancellation_event
from harness.sandbox.idle_cpus import count_idle_cpus
from harness.utils.path_patterns import compile_path_patterns
from harness.workspace.factory import WorkspaceFactory
from harness.workspace.protected_paths import expand_package_patterns

logger = logging.getLogger(__name__)

MAX_SHARD_COUNT = 16
MAX_TIME_FRACTION = 0.75
"""Shards are used only if they should take at most this fraction of an ordinary run's time."""
MAX_CONSECUTIVE_MISSES = 2
MAX_ARGUMENT_CHARACTERS = 100_000
"""The test command is one argument of the shell, which Linux limits to 128 KiB."""
CARGO_WORKSPACE_PATTERN = re.compile(r"\bcargo\b[^|;&\n]*?\s--workspace(?!\S)")


@dataclass(frozen=True)
class SuiteRequest:
    """The run of a task's entire suite under `changes`."""

    test_runner: TestRunner
    task_controls: TaskControls
    control_set: ControlSet
    changes: FileChanges
    reference_changes: FileChanges
    expected: ExpectedTests
    idle_fork: ControlledFork | None = None
    """The fork that the caller holds for an ordinary run. It is already built, and no shard uses it."""

    @property
    def repository(self) -> Repository:
        return self.test_runner.workspace_factory.get_repository(self.test_runner.start.repository)


@dataclass(frozen=True)
class ShardedResult:
    """The result of shards that were run. `passed` is whether every test passed and every control failed."""

    passed: bool
    shard_count: int
    omitted_test_count: int

    def describe(self) -> str:
        """Return the sentences for the detail of a grade."""
        sentences = []
        if self.shard_count > 1:
            sentences.append(f"The suite ran in {self.shard_count} shards.")
        if self.omitted_test_count:
            sentences.append(f"Tests not run, in packages that the diff cannot affect: {self.omitted_test_count}.")
        return " ".join(sentences)


class ShardedSuiteRunner:
    """Runs shards on the CPUs that the other forks of `workspace_factory`, and other programs, leave idle.

    It is thread-safe. It stops for a repository after `MAX_CONSECUTIVE_MISSES` runs that were of no use.
    """

    def __init__(self, workspace_factory: WorkspaceFactory) -> None:
        self._workspace_factory = workspace_factory
        self._lock = threading.Lock()
        self._reserved_fork_count = 0
        self._miss_counts: Counter[str] = Counter()

    def run_suite(self, request: SuiteRequest) -> ShardedResult | None:
        """Run the suite in shards, each in a new fork. Return None if that is not possible or would not be faster."""
        repository = request.repository
        repository_name = request.test_runner.start.repository
        is_divisible = "{tests}" in repository.test
        if not is_divisible and not CARGO_WORKSPACE_PATTERN.search(repository.test):
            return None
        timing = find_suite_timing(repository)
        if not timing or self._miss_counts[repository_name] >= MAX_CONSECUTIVE_MISSES:
            return None
        all_tests = _locate_required_tests(request)
        if not all_tests:
            return None

        seconds_by_location = estimate_seconds(all_tests, timing)
        omitted_locations, test_command = _omit_unaffected_packages(request, all_tests)
        tests = {location: test_ids for location, test_ids in all_tests.items() if location not in omitted_locations}
        # Code under test can patch the runner of only its own process, so every shard needs the controls.
        control_paths = {control.source_path for control in request.control_set.controls}

        with self._reserve_forks(request, timing, MAX_SHARD_COUNT if is_divisible else 1) as fork_count:
            shards = plan_shards(tests, seconds_by_location, control_paths, fork_count)
            if not _is_worthwhile(shards, request, timing):
                return None
            shard_seconds = _run_concurrently(partial(_run_shard, request, test_command), shards)

        # A diff that makes an ordinary run exceed its timeout must not pass because of idle CPUs.
        omitted_seconds = sum(seconds_by_location[location] for location in omitted_locations)
        passed_seconds = [seconds for seconds in shard_seconds if seconds is not None]
        passed = len(passed_seconds) == len(shards) and sum(passed_seconds) + omitted_seconds < repository.test_timeout
        if passed:
            is_faster = max(passed_seconds) < timing.seconds
            self._miss_counts[repository_name] = 0 if is_faster else self._miss_counts[repository_name] + 1
        return ShardedResult(passed, len(shards), sum(len(all_tests[location]) for location in omitted_locations))

    def record_false_failure(self, repository_name: str) -> None:
        """Record that shards failed under a diff that is resolved, as when tests depend on their order."""
        self._miss_counts[repository_name] += 1

    @contextmanager
    def _reserve_forks(self, request: SuiteRequest, timing: SuiteTiming, max_count: int) -> Iterator[int]:
        """Yield how many forks can run the suite at once. One always can, in place of the ordinary run."""
        factory = self._workspace_factory
        with self._lock:
            fork_count = 1
            if not factory.ray_address:
                busy_count = factory.count_open_workspaces() - bool(request.idle_fork) + self._reserved_fork_count
                fork_count = min(max_count, get_fork_capacity(factory.sandbox_settings, None) - busy_count)
            if fork_count > 1:
                fork_count = min(fork_count, count_idle_cpus() // timing.cpu_count)
            fork_count = max(1, fork_count)
            self._reserved_fork_count += fork_count
        try:
            yield fork_count
        finally:
            with self._lock:
                self._reserved_fork_count -= fork_count


def _locate_required_tests(request: SuiteRequest) -> dict[TestLocation, list[str]] | None:
    runner = request.test_runner
    base_tree = runner.workspace_factory.get_base_tree(runner.start)
    all_paths = {*base_tree.iter_file_paths(), *runner.oracle_files, *request.reference_changes}
    paths = [path for path in all_paths if runner.oracle_files.get(path, True)]
    test_file_spec = compile_path_patterns(expand_package_patterns(request.repository, request.repository.test_files))
    return locate_tests(request.expected.required, base_tree, paths, test_file_spec.match_file)


def _omit_unaffected_packages(
    request: SuiteRequest, locations: Collection[TestLocation]
) -> tuple[set[TestLocation], str | None]:
    """Return the `locations` that need not run, and the test command if it must change in order to omit them.

    The required tests pass under the reference patch, so what matters is how the diff differs from that patch.
    """
    runner = request.test_runner
    graph = PackageGraph(runner.workspace_factory.get_base_tree(runner.start))
    changed_paths = {*request.changes, *request.reference_changes}
    unaffected_paths = graph.find_unaffected_packages(changed_paths, runner.oracle_files)
    if "{tests}" in request.repository.test:
        test_command = None
    else:
        unaffected_paths = {path for path in unaffected_paths if graph.packages[path].crate_name}
        options = [f"--exclude={graph.packages[path].crate_name}" for path in sorted(unaffected_paths)]
        test_command = CARGO_WORKSPACE_PATTERN.sub(
            lambda match: f"{match[0]} {shlex.join(options)}", request.repository.test
        )
    omitted_locations = {
        location for location in locations if all(graph.get_owner(path).path in unaffected_paths for path in location)
    }
    return omitted_locations, test_command


def _is_worthwhile(shards: Sequence[Shard], request: SuiteRequest, timing: SuiteTiming) -> bool:
    if any(not 0 < len(shlex.join(shard.paths)) <= MAX_ARGUMENT_CHARACTERS for shard in shards):
        return False
    build_seconds = request.idle_fork.build_seconds if request.idle_fork else 0
    return max(shards).seconds + build_seconds <= MAX_TIME_FRACTION * timing.seconds


def _run_shard(request: SuiteRequest, test_command: str | None, shard: Shard) -> float | None:
    """Return the seconds that the shard's tests took, or None unless all of them passed and every control failed."""
    with request.task_controls.fork(request.changes, request.control_set) as fork:
        controlled_run = fork.run_tests(sorted(shard.paths), test_command=test_command)

    # The runner may have run other required tests too.
    reported_tests = controlled_run.test_run.statuses.keys() & request.expected.required
    expected = replace(request.expected, required=sorted({*shard.test_ids, *reported_tests}))
    test_run = controlled_run.test_run.with_expected(expected)
    if not replace(controlled_run, test_run=test_run).is_clean:
        logger.debug("A shard of %d files failed", len(shard.paths))
        return None
    return test_run.command_result.seconds


def _run_concurrently(run_shard: Callable[[Shard], float | None], shards: Sequence[Shard]) -> list[float | None]:
    with ThreadPoolExecutor(len(shards)) as executor:
        try:
            return list(executor.map(run_shard, shards))
        except KeyboardInterrupt:
            cancellation_event.set()
            executor.shutdown()
            cancellation_event.clear()
            raise
