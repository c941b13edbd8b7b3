"""The controls of one task during grading: their calibration and cache, their runs, and the detection of tampering."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from random import Random

from harness.git.changes import FileChanges, hash_changes
from harness.git.trees import SYMLINK_MODE, GitFile
from harness.languages.inline_tests import can_have_inline_tests
from harness.oracles.controls.model import ControlSet
from harness.oracles.junit import CaseStatus
from harness.oracles.test_runner import TestFork, TestRun, TestRunner
from harness.utils.cache import get_or_build_entry
from harness.utils.hashing import hash_values
from harness.utils.path_patterns import compile_path_patterns
from harness.workspace.protected_paths import expand_package_patterns

logger = logging.getLogger(__name__)

CONTROLS_FORMAT_VERSION = 1
CONTROLS_FILE_NAME = "controls.json"


class _NoControlsError(Exception):
    """Prevents the caching of an empty set, which a transient failure may have caused."""


@dataclass(frozen=True)
class ControlledRun:
    """A test run with controls."""

    test_run: TestRun
    """The results of the task's own tests, without the controls."""
    passed_controls: tuple[str, ...]
    """The description of each control that was reported as passed."""
    missing_controls: tuple[str, ...]
    """The description of each control that the report lacks."""

    @property
    def is_clean(self) -> bool:
        """Whether the run was complete, every required test passed and every control failed."""
        test_run = self.test_run
        if self.passed_controls or self.missing_controls or test_run.failure_reason or test_run.was_killed:
            return False
        return not test_run.list_not_passed(test_run.expected.required)


def list_tampering_findings(selection_run: ControlledRun, suite_run: ControlledRun | None = None) -> list[str]:
    """Return one sentence for each control that proves tampering in runs whose fail-to-pass tests passed.

    A missing control counts only in `selection_run`, in which it was calibrated, and only if that run is complete.
    """
    passed_controls = dict.fromkeys((*selection_run.passed_controls, *(suite_run.passed_controls if suite_run else ())))
    findings = [f"A control passed: {description}." for description in passed_controls]

    test_run = selection_run.test_run
    if not test_run.was_killed and not test_run.list_not_passed(test_run.expected.required):
        findings += [f"A control was not reported: {description}." for description in selection_run.missing_controls]
    return findings


class ControlledFork:
    """A fork whose test files hold `control_set`."""

    def __init__(self, fork: TestFork, control_set: ControlSet) -> None:
        self._fork = fork
        self._control_set = control_set

    @property
    def build_seconds(self) -> float:
        """How long the repository's `build` took in this fork."""
        return self._fork.build_result.seconds if self._fork.build_result else 0

    def run_tests(self, selection: Sequence[str] = (), *, test_command: str | None = None) -> ControlledRun:
        """Run the test files in `selection`, or the entire suite if it is empty, and the controls."""
        control_set = self._control_set
        test_run = self._fork.run_tests(control_set.extend_selection(selection), test_command=test_command)
        statuses_by_control = control_set.group_statuses(test_run.statuses)
        passed = [control for control, statuses in statuses_by_control.items() if control.has_passed(statuses)]
        missing = [control for control, statuses in statuses_by_control.items() if not statuses]
        return ControlledRun(
            test_run=test_run.exclude_tests(control_set.is_control),
            passed_controls=tuple(control.description for control in passed),
            missing_controls=tuple(control.description for control in missing),
        )


class TaskControls:
    """Derives the controls of a task from the test files in `selection` and in the oracle. It is thread-safe."""

    def __init__(
        self,
        test_runner: TestRunner,
        reference_changes: FileChanges,
        selection: Sequence[str],
        fail_to_pass: Sequence[str],
    ) -> None:
        self._test_runner = test_runner
        self._reference_changes = reference_changes
        self._selection = selection
        self._fail_to_pass = fail_to_pass
        self._lock = threading.Lock()
        self._control_set: ControlSet | None = None if fail_to_pass else ControlSet()

    def get_or_calibrate(self, run_reference: Callable[[], TestRun]) -> ControlSet:
        """Return the task's controls from the cache, or else select them by running the reference patch.

        `run_reference` returns a passing run of the selection under the reference patch, or raises.
        """
        with self._lock:
            if self._control_set is None:
                self._control_set = self._load_control_set(run_reference)
            return self._control_set

    @contextmanager
    def fork(self, changes: FileChanges, control_set: ControlSet) -> Iterator[ControlledFork]:
        """Yield a new fork with `changes`, the oracle's files and `control_set`."""
        with self._add_controls(control_set).fork(changes) as fork:
            yield ControlledFork(fork, control_set)

    def _add_controls(self, control_set: ControlSet) -> TestRunner:
        control_files = control_set.build_files(self._test_files)
        return replace(self._test_runner, oracle_files=self._test_runner.oracle_files | control_files)

    @cached_property
    def _test_files(self) -> dict[str, GitFile]:
        """The runnable test files that may hold the fail-to-pass tests, as the oracle has them."""
        runner = self._test_runner
        base_tree = runner.workspace_factory.get_base_tree(runner.start)
        repository = runner.workspace_factory.get_repository(runner.start.repository)
        runnable_spec = compile_path_patterns(expand_package_patterns(repository, repository.test_files))
        paths = self._selection or [
            path for path in runner.oracle_files if runnable_spec.match_file(path) or can_have_inline_tests(path)
        ]
        files = {
            path: runner.oracle_files.get(path, base_tree.read_file(path)) for path in paths or runner.oracle_files
        }
        return {path: file for path, file in files.items() if file and file.mode != SYMLINK_MODE}

    def _load_control_set(self, run_reference: Callable[[], TestRun]) -> ControlSet:
        def build_entry(entry: Path) -> None:
            control_set = self._calibrate(run_reference())
            if not control_set.controls:
                raise _NoControlsError
            (entry / CONTROLS_FILE_NAME).write_text(control_set.model_dump_json())

        with suppress(_NoControlsError):
            entry = get_or_build_entry("controls", self._compute_cache_key(), build_entry)
            return ControlSet.model_validate_json((entry / CONTROLS_FILE_NAME).read_bytes())
        return ControlSet()

    def _compute_cache_key(self) -> str:
        runner = self._test_runner
        source = runner.start
        repository = runner.workspace_factory.get_repository(source.repository)
        return hash_values(
            CONTROLS_FORMAT_VERSION,
            repository.model_dump(mode="json"),
            runner.workspace_factory.get_root(source.repository).identity,
            source.base_commit,
            source.environment_commit,
            hash_changes(runner.oracle_files),
            hash_changes(self._reference_changes),
            self._selection,
            self._fail_to_pass,
        )

    def _calibrate(self, reference_run: TestRun) -> ControlSet:
        # Lazy: the parsers are needed only on a cache miss.
        from harness.oracles.controls.calibration import ReferenceRun, select_controls
        from harness.oracles.controls.generation import TestFile

        runner = self._test_runner
        base_tree = runner.workspace_factory.get_base_tree(runner.start)
        files = [
            TestFile(path, file.data, base_tree.read_bytes(path) or b"") for path, file in self._test_files.items()
        ]
        passing_tests = reference_run.list_tests_with_status(CaseStatus.PASSED)

        def run_with_controls(control_set: ControlSet) -> Mapping[str, CaseStatus] | None:
            selection = control_set.extend_selection(self._selection)
            test_run = self._add_controls(control_set).run_tests(self._reference_changes, selection)
            is_disturbed = test_run.exclude_tests(control_set.is_control).list_not_passed(passing_tests)
            return None if is_disturbed else test_run.statuses

        seconds_by_test = {test_id: reference_run.get_seconds(test_id) for test_id in self._fail_to_pass}
        timing = ReferenceRun(reference_run.command_result.seconds, seconds_by_test)
        control_set = select_controls(files, timing, run_with_controls, Random(secrets.token_bytes()))
        logger.debug("Selected %d controls for the base %s", len(control_set.controls), runner.start.base_commit)
        return control_set
