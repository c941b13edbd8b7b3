"""Execution of a repository's tests on a changed tree, for both mining and grading."""

import logging
import math
import os
import re
import secrets
import shlex
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.resources import files

from harness.git.changes import FileChanges
from harness.oracles import fail_fast, matching
from harness.oracles.failures import MAX_PREVIEW_LINES, MAX_STORED_FAILURES, TestFailure, format_failures
from harness.oracles.inline_protection import combine_changes
from harness.oracles.junit import CaseStatus, CaseStatuses, InvalidJUnitReportError, JUnitReport, read_junit_report
from harness.oracles.matching import CaseMatches, ExpectedTests
from harness.oracles.shell_helpers import expand_shell_helpers
from harness.oracles.suite_timing import record_suite_timing
from harness.protocol.repository import UNITTEST_PLACEHOLDER, Repository
from harness.sandbox.base import EXCHANGE_PATH, WORKSPACE_PATH, CommandResult
from harness.storage.reasons import GradeReason, Termination
from harness.workspace.extension_modules import ExtensionModule, format_checked_build_command
from harness.workspace.factory import WorkspaceFactory, WorkspaceSource
from harness.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

MAX_KILLED_RUNS = 3
"""A run whose process was killed is repeated in a new fork, until this many have been killed."""
KILL_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
KILLED_EXIT_CODES = frozenset(code for number in KILL_SIGNALS for code in (-number, 128 + number))
KILLED_CHILD_PATTERN = re.compile(
    r"^(?:Killed|Terminated)$|: line \d+: +\d+ (?:Killed|Terminated)"  # sh, bash
    r"|^make.*\*\*\* .*(?:Killed|Terminated)$"
    r"|signal(?:: |=)'?(?:\d+, )?(?:SIGKILL|SIGTERM|killed|terminated)\b"  # cargo, Go, Jest, node:test
    r"|^!+ KeyboardInterrupt !+$"  # pytest
    r"|worker '\w+' crashed|Worker exited unexpectedly"  # pytest-xdist, Vitest
    r"|(?:Process Exit Code:|non-zero exit value) (?:137|143)\b",  # Maven, Gradle
    re.MULTILINE,
)
"""Matches what a shell or a runner prints when one of its child processes is killed."""

type ExpectedTestsProvider = Callable[[Sequence[str]], ExpectedTests]
"""Returns the expected tests of a run, given its selection."""


@dataclass(frozen=True)
class TestRun:
    """The result of one run of the test command, or of the failed build that prevented it."""

    statuses: CaseStatuses
    """The status of each reported id. The methods match expected ids to these, and ignore cases removed from it."""
    command_result: CommandResult
    failure_reason: GradeReason | None = None
    """Why `statuses` is empty: `BUILD_FAILED`, `NO_REPORT` or `TEST_LIMIT`. None if a report was read."""
    error_message: str = ""
    report: JUnitReport = field(default_factory=JUnitReport)
    """The report as it was read, with each case's `seconds`."""
    expected: ExpectedTests = field(default_factory=ExpectedTests)
    """The tests that are matched to their counterparts. Any other id matches only itself."""

    @cached_property
    def matches(self) -> CaseMatches:
        """The correspondence between `expected` and `statuses`."""
        return matching.match_cases(self.expected, self.statuses, self.report.unqualified_ids)

    @cached_property
    def was_killed(self) -> bool:
        """Whether a signal that no sandbox limit sent ended the command or one of its processes."""
        result = self.command_result
        if result.stopped_by:
            return False
        if result.exit_code in KILLED_EXIT_CODES:
            return True
        has_failure = self.failure_reason or CaseStatus.FAILED in self.statuses.values()
        if not has_failure and not self.list_not_passed(self.expected.required):
            return False
        texts = [result.format_log(), *(text for texts in self.report.failure_texts.values() for text in texts)]
        return any(map(KILLED_CHILD_PATTERN.search, texts))

    @property
    def has_timed_out(self) -> bool:
        """Whether the test command, and not the build, exceeded its timeout."""
        return self.failure_reason == GradeReason.TEST_LIMIT and self.command_result.stopped_by == Termination.TIMEOUT

    def with_expected(self, expected: ExpectedTests) -> TestRun:
        """Return a copy that is matched to `expected`."""
        return replace(self, expected=expected)

    def exclude_tests(self, is_excluded: Callable[[str], bool]) -> TestRun:
        """Return a copy without the reported ids for which `is_excluded` is true."""
        statuses = {test_id: status for test_id, status in self.statuses.items() if not is_excluded(test_id)}
        return replace(self, statuses=statuses)

    def get_seconds(self, test_id: str) -> float:
        """Return the reported duration of `test_id` or of its counterpart, or 0 if the report has none."""
        return self.report.seconds.get(self.matches.case_by_test.get(test_id, test_id), 0.0)

    def get_status(self, test_id: str) -> CaseStatus | None:
        """Return the status of `test_id` or of its counterpart, or None if the report has neither."""
        case_id = self.matches.case_by_test.get(test_id)
        return None if case_id is None else self.statuses[case_id]

    def list_tests_with_status(self, status: CaseStatus) -> list[str]:
        """Return the reported ids that have `status`, in report order."""
        return [test_id for test_id, test_status in self.statuses.items() if test_status == status]

    def list_not_passed(self, test_ids: Iterable[str]) -> list[str]:
        """Return the `test_ids` that failed or were skipped, or that are missing and not source-defined."""
        return matching.list_not_passed(test_ids, self.expected, self.statuses, self.matches)

    def list_missing(self, test_ids: Iterable[str]) -> list[str]:
        """Return the `test_ids` that are not in the report, and have no counterpart in it."""
        return [test_id for test_id in test_ids if test_id not in self.matches.case_by_test]

    def list_unexpected_failures(self) -> list[str]:
        """Return the failed cases that correspond to no expected test, such as collection errors."""
        return [case_id for case_id in self.matches.unexpected_cases if self.statuses[case_id] == CaseStatus.FAILED]

    def list_failures(self, test_ids: Sequence[str]) -> tuple[TestFailure, ...]:
        """Return up to `MAX_STORED_FAILURES` failures of `test_ids`. If one is missing, add the unexpected failures."""
        case_ids = [self.matches.case_by_test.get(test_id) for test_id in test_ids]
        if None in case_ids:
            case_ids += self.list_unexpected_failures()

        failures: list[TestFailure] = []
        for case_id in dict.fromkeys(case_ids):
            if case_id in self.report.failure_texts and len(failures) < MAX_STORED_FAILURES:
                message, output = self.report.failure_texts[case_id]
                failures.append(TestFailure(test=case_id, message=message, output=output))
        return tuple(failures)

    def format_log(self) -> str:
        """Return the command's log, followed by `error_message` if there is one."""
        log = self.command_result.format_log()
        return f"{log}\n{self.error_message}" if self.error_message else log

    def format_log_with_failures(self) -> str:
        """Return `format_log`, followed by the message and output of the first failed tests."""
        failures = self.list_failures(self.list_tests_with_status(CaseStatus.FAILED))
        if not failures:
            return self.format_log()
        return f"{self.format_log()}\n\nFailures:\n{format_failures(failures, MAX_PREVIEW_LINES)}"


def _expect_no_tests(selection: Sequence[str]) -> ExpectedTests:
    return ExpectedTests()


class TestFork:
    """A workspace in which tests can run repeatedly. The constructor runs the repository's `build` command."""

    def __init__(
        self,
        workspace: Workspace,
        get_expected_tests: ExpectedTestsProvider = _expect_no_tests,
        extension_modules: Sequence[ExtensionModule] = (),
    ) -> None:
        self.workspace = workspace
        self.get_expected_tests = get_expected_tests
        build_command = format_checked_build_command(workspace.repository.build, extension_modules)
        self.build_result = workspace.run_in_package(build_command) if build_command else None

    def run_tests(
        self,
        selection: Sequence[str] = (),
        *,
        hash_seed: int = 0,
        allocation_limit_bytes: int | None = None,
        timeout: float = math.inf,
        test_command: str | None = None,
    ) -> TestRun:
        """Run the test files in `selection`, or the entire suite if it is empty.

        `hash_seed` is PYTHONHASHSEED, unless the repository sets it. `allocation_limit_bytes` limits each process's
        data segment, so that a larger allocation fails in the test instead of terminating the command. `timeout` can
        only shorten the repository's `test_timeout`. `test_command` replaces its `test`.
        """
        if self.build_result and not self.build_result.ok:
            return TestRun({}, self.build_result, GradeReason.BUILD_FAILED, "The build failed.")

        repository = self.workspace.repository
        if test_command:
            repository = repository.model_copy(update={"test": test_command})
        report_name = f"{secrets.token_hex(8)}.xml"
        command_line = _build_test_command(repository, selection, f"{EXCHANGE_PATH}/{report_name}")
        if allocation_limit_bytes:
            command_line = f"ulimit -d {allocation_limit_bytes // 1024}; {command_line}"

        result = self.workspace.run_in_package(command_line, build_test_variables(repository, hash_seed), timeout)
        if result.stopped_by:
            return TestRun({}, result, GradeReason.TEST_LIMIT, f"The tests passed the {result.stopped_by} limit.")
        try:
            report = read_junit_report(self.workspace.exchange_directory / report_name, WORKSPACE_PATH)
        except InvalidJUnitReportError as error:
            return TestRun({}, result, GradeReason.NO_REPORT, f"No test was seen to pass: {error}.")
        if not selection:
            record_suite_timing(repository, result, report.seconds)
        return TestRun(report.statuses, result, report=report, expected=self.get_expected_tests(selection))


@dataclass(frozen=True)
class TestRunner:
    """Tests changes to the base commit of `start`. `oracle_files` are applied last, so they override the changes."""

    workspace_factory: WorkspaceFactory
    start: WorkspaceSource
    oracle_files: FileChanges
    get_expected_tests: ExpectedTestsProvider = _expect_no_tests
    extension_modules: Sequence[ExtensionModule] = ()
    """A build that does not make these modules has failed."""

    @cached_property
    def _base_settings_overrides(self) -> FileChanges:
        repository = self.workspace_factory.get_repository(self.start.repository)
        return fail_fast.disable_fail_fast_in_tree(repository, self.workspace_factory.get_base_tree(self.start))

    def build_settings_overrides(self, changes: FileChanges) -> FileChanges:
        """Return the files to apply after `changes`, so that the tests do not stop at the first failure."""
        repository = self.workspace_factory.get_repository(self.start.repository)
        overrides = {path: file for path, file in self._base_settings_overrides.items() if path not in changes}
        return overrides | fail_fast.disable_fail_fast_in_files(repository, changes)

    @contextmanager
    def fork(self, changes: FileChanges) -> Iterator[TestFork]:
        """Yield a new fork with `changes` and the oracle's files, built without the base's build outputs."""
        combined_changes = combine_changes(changes, self.oracle_files)
        combined_changes |= self.build_settings_overrides(combined_changes)
        with self.workspace_factory.open_workspace(
            self.start, changes=combined_changes, with_build_outputs=False
        ) as workspace:
            yield TestFork(workspace, self.get_expected_tests, self.extension_modules)

    def run_tests(
        self,
        changes: FileChanges,
        selection: Sequence[str] = (),
        *,
        hash_seed: int = 0,
        allocation_limit_bytes: int | None = None,
        timeout: float = math.inf,
    ) -> TestRun:
        """Run the tests in a new fork with `changes`, and again if they are killed, up to `MAX_KILLED_RUNS` times.

        The other parameters are those of `TestFork.run_tests`.
        """
        for _ in range(MAX_KILLED_RUNS):
            with self.fork(changes) as fork:
                test_run = fork.run_tests(
                    selection, hash_seed=hash_seed, allocation_limit_bytes=allocation_limit_bytes, timeout=timeout
                )
            if not test_run.was_killed:
                break
            logger.debug("A test process was killed; the exit code is %s", test_run.command_result.exit_code)
        return test_run


def prepare_test_command(repository: Repository) -> str:
    """Return the repository's `test` command as it is run, except that `{junit}` and `{tests}` remain."""
    command_line = expand_shell_helpers(fail_fast.disable_fail_fast_in_command(repository.test))
    if UNITTEST_PLACEHOLDER not in command_line:
        return command_line
    source = files(__package__).joinpath("unittest_junit.py").read_text("utf-8")
    return command_line.replace(UNITTEST_PLACEHOLDER, f"-c {shlex.quote(source)}")


def _build_test_command(repository: Repository, selection: Sequence[str], report_path: str) -> str:
    """Return the repository's `test` command, with `{junit}` and `{tests}` substituted."""
    relative_paths = [os.path.relpath(path, repository.package or ".") for path in selection]
    arguments = [f"./{path}" if path.startswith("-") else path for path in relative_paths]
    command_line = prepare_test_command(repository)
    return command_line.replace("{junit}", report_path).replace("{tests}", shlex.join(arguments))


def build_test_variables(repository: Repository, hash_seed: int = 0) -> dict[str, str]:
    """Return the variables that the test command gets in addition to the repository's `env`."""
    variables = fail_fast.disable_fail_fast_in_env(repository.env)
    # An import error in one file must not hide the results of all the other files.
    variables["PYTEST_ADDOPTS"] = f"--continue-on-collection-errors {variables['PYTEST_ADDOPTS']}"
    variables["PYTHONHASHSEED"] = repository.env.get("PYTHONHASHSEED", str(hash_seed))
    return variables
