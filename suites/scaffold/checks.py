"""One check of a repository's settings: `setup`, `build` and `test` at one commit, in the forks that mining uses."""

import time
from collections import Counter
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from harness.oracles.junit import CaseStatus, CaseStatuses
from harness.oracles.test_runner import TestRun, TestRunner
from harness.protocol.repository import Repository
from harness.storage.reasons import GradeReason, Termination
from harness.trial import Trial
from harness.utils.activity import set_current_step
from harness.workspace.environments import PreparationError
from harness.workspace.factory import WorkspaceBase, WorkspaceFactory
from suites.scaffold.eras import SELECTED_TEST_FILE_COUNT, Probe
from suites.tasks.path_roles import PathClassifier
from suites.validation.admission import list_setup_commits

MAX_FAILED_FRACTION = 0.05
MAX_SKIPPED_FRACTION = 0.2
SELECTION_TIMEOUT_SECONDS = 1200


class CheckStep(StrEnum):
    """The protocol keys whose commands a check runs, in their order."""

    SETUP = auto()
    SERVICES = auto()
    BUILD = auto()
    TEST = auto()


class CheckScope(Enum):
    """What a check runs after a few test files. If the command has no `{tests}`, it always runs the whole suite."""

    SELECTION = auto()
    """Nothing more."""
    SUITE_IF_SELECTION_RUNS = auto()
    """The whole suite, unless one of those files failed whole, so that another recipe should be tried first."""
    SUITE = auto()
    """The whole suite, unless those files gave no report."""


@dataclass(frozen=True)
class CaseCounts:
    """The number of test cases with each status."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    has_failed_group: bool = False
    """Whether a file or class has failures and no pass, as when it cannot be imported and its tests go uncounted."""

    @property
    def total(self) -> int:
        """The number of cases."""
        return self.passed + self.failed + self.skipped


@dataclass(frozen=True)
class CheckResult:
    """What the settings `repository`, labelled `recipe_name`, did at `probe`."""

    recipe_name: str
    repository: Repository
    probe: Probe
    failed_step: CheckStep | None
    """None if the settings work: the tests wrote a report, in which more passed than failed."""
    log: str
    """The output of the last step that ran."""
    counts: CaseCounts = CaseCounts()
    is_whole_suite: bool = False
    omitted_test_count: int = 0
    """How many of the counted tests ran when `{tests}` named their files, but not in the whole suite."""
    setup_seconds: float = 0
    build_seconds: float = 0
    test_seconds: float = 0
    has_timed_out: bool = False

    @property
    def is_working(self) -> bool:
        """Whether no step failed."""
        return self.failed_step is None

    @property
    def has_environment(self) -> bool:
        """Whether `setup` succeeded."""
        return self.failed_step != CheckStep.SETUP

    @property
    def runs_every_file(self) -> bool:
        """Whether the settings work, and no file or class failed whole."""
        return self.is_working and not self.counts.has_failed_group

    @property
    def is_conclusive(self) -> bool:
        """Whether the settings work so well that no others need to be tried."""
        counts = self.counts
        has_few_failures = counts.failed <= MAX_FAILED_FRACTION * counts.total
        has_few_skips = counts.skipped <= MAX_SKIPPED_FRACTION * counts.total
        return self.runs_every_file and has_few_failures and has_few_skips and not self.omitted_test_count

    @property
    def score(self) -> tuple[int, int, int]:
        """A sort key that is higher if the check got further, more tests passed, or the whole suite omitted fewer."""
        return [*CheckStep, None].index(self.failed_step), self.counts.passed, -self.omitted_test_count


def create_workspace_factory(trial: Trial, name: str, repository: Repository) -> WorkspaceFactory:
    """Return the trial's factory, with `repository` in place of the settings of `name`."""
    workspace_factory = WorkspaceFactory.from_trial(trial)
    workspace_factory.repositories = {**trial.protocol.repositories, name: repository}
    return workspace_factory


def check_settings(
    workspace_factory: WorkspaceFactory, name: str, recipe_name: str, probe: Probe, scope: CheckScope
) -> CheckResult:
    """Run a few test files of the repository `name` at `probe`, and then what `scope` adds.

    `setup` runs at the commits that mining would choose, so mining finds the environment in the cache.
    """
    results = []
    for environment_commit in list_setup_commits(workspace_factory, name, probe.commit):
        base = WorkspaceBase(name, probe.commit, environment_commit)
        try:
            result = _check_on_base(workspace_factory, base, recipe_name, probe, scope)
        except PreparationError as error:
            has_timed_out = error.stopped_by == Termination.TIMEOUT
            repository = workspace_factory.get_repository(name)
            failed_step = CheckStep(error.step)
            result = CheckResult(recipe_name, repository, probe, failed_step, error.log, has_timed_out=has_timed_out)
        results.append(result)
        if result.is_working or result.has_timed_out:
            break
    return max(results, key=lambda result: result.score)


def count_cases(statuses: CaseStatuses) -> CaseCounts:
    """Return the counts of a report's `statuses`."""
    counts = Counter(statuses.values())
    groups_by_status: dict[CaseStatus, set[str]] = {status: set() for status in CaseStatus}
    for test_id, status in statuses.items():
        groups_by_status[status].add(_get_case_group(test_id))
    return CaseCounts(
        passed=counts[CaseStatus.PASSED],
        failed=counts[CaseStatus.FAILED],
        skipped=counts[CaseStatus.SKIPPED],
        has_failed_group=bool(groups_by_status[CaseStatus.FAILED] - groups_by_status[CaseStatus.PASSED]),
    )


def _get_case_group(test_id: str) -> str:
    """Return the file or class of `test_id`."""
    return test_id.partition("::")[0]


def _check_on_base(
    workspace_factory: WorkspaceFactory, base: WorkspaceBase, recipe_name: str, probe: Probe, scope: CheckScope
) -> CheckResult:
    set_current_step("running `setup`")
    started_at = time.monotonic()
    workspace_factory.get_or_build_environment(base)
    setup_seconds = time.monotonic() - started_at

    selection = []
    repository = workspace_factory.get_repository(base.repository)
    if "{tests}" in repository.test:
        existing_paths = filter(workspace_factory.get_base_tree(base).has_file, probe.changed_test_paths)
        selection = list(filter(PathClassifier(repository).is_runnable_test, existing_paths))[:SELECTED_TEST_FILE_COUNT]

    set_current_step("running `build`" if repository.build else "creating a fork")
    selected_statuses: CaseStatuses = {}
    with TestRunner(workspace_factory, base, {}).fork({}) as fork:
        if selection:
            set_current_step("running a few test files")
            test_run = fork.run_tests(selection, timeout=SELECTION_TIMEOUT_SECONDS)
            selected_statuses = test_run.statuses
        if not selection or _needs_whole_suite(scope, test_run):
            set_current_step("running the whole suite")
            selection = []
            test_run = fork.run_tests()

    # A runner's own discovery can miss files that mining will name, such as tests.py under pytest.
    suite_groups = set(map(_get_case_group, test_run.statuses))
    omitted_statuses = {
        test_id: status
        for test_id, status in selected_statuses.items()
        if suite_groups and _get_case_group(test_id) not in suite_groups
    }
    counts = count_cases(test_run.statuses | omitted_statuses)
    return CheckResult(
        recipe_name=recipe_name,
        repository=repository,
        probe=probe,
        failed_step=_find_failed_step(test_run, counts),
        log=test_run.format_log_with_failures(),
        counts=counts,
        is_whole_suite=not selection,
        omitted_test_count=len(omitted_statuses),
        setup_seconds=setup_seconds,
        build_seconds=fork.build_result.seconds if fork.build_result else 0,
        test_seconds=test_run.command_result.seconds,
        has_timed_out=test_run.command_result.stopped_by == Termination.TIMEOUT,
    )


def _needs_whole_suite(scope: CheckScope, selection_run: TestRun) -> bool:
    if scope == CheckScope.SELECTION or selection_run.failure_reason:
        return False
    return scope == CheckScope.SUITE or not count_cases(selection_run.statuses).has_failed_group


def _find_failed_step(test_run: TestRun, counts: CaseCounts) -> CheckStep | None:
    if test_run.failure_reason == GradeReason.BUILD_FAILED:
        return CheckStep.BUILD
    return None if counts.passed > counts.failed else CheckStep.TEST
