"""What a comparison was measured on: its tasks' size, how many separated the sides, and the doubtful ones."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import median_low

from gates.resolution.comparisons import compute_trial_comparisons
from gates.resolution.results import Comparison
from gates.resolution.task_difficulty import find_saturation
from harness.storage.attempts import Attempt
from harness.storage.index_ranges import has_common_index
from harness.storage.ledger import Ledger
from harness.storage.task_sizes import SizeBand, get_size_band
from harness.storage.tasks import MODEL_WRITTEN_TESTS_FLAG, Task
from reports.formatting import format_count, format_difference_with_interval
from reports.model import TaskProfile, WithoutFlagged
from suites.tasks.oracle_strength import read_oracle_checks

UNSEALED_VIEW_NOTE = "A result without some tasks was not sealed, and decides nothing."


@dataclass(frozen=True)
class _TaskRuns:
    """A task as it was attempted, and the graded attempts that a comparison counts for it."""

    task: Task
    attempts: Sequence[Attempt]
    has_one_oracle: bool
    """False if the required tests changed between the attempts, as they can for imported ones."""

    def compute_rate(self, agent: str) -> Fraction:
        outcomes = [attempt.outcome for attempt in self.attempts if attempt.start.agent == agent]
        return Fraction(outcomes.count("resolved"), len(outcomes))

    def has_only_outcome(self, outcome: str) -> bool:
        return all(attempt.outcome == outcome for attempt in self.attempts)

    def has_common_failure(self) -> bool | None:
        """Return whether every run failed the same test, or None if the ledger does not show it."""
        if self.task.oracle_kind != "tests" or not self.has_only_outcome("unresolved"):
            return False
        if not self.has_one_oracle:
            return None
        failures = [attempt.grade.failed_tests for attempt in self.attempts if attempt.grade]
        known_failures = [ranges for ranges in failures if ranges is not None]
        if known_failures and not has_common_index(known_failures):
            return False
        return True if len(known_failures) == len(failures) else None


class TaskProfiler:
    """Describes the tasks of the comparisons of one ledger. It reads no blob, so a bundle suffices."""

    def __init__(self, ledger: Ledger, incumbent: str | None, attempts: Mapping[str, Attempt]) -> None:
        self._ledger = ledger
        self._incumbent = incumbent
        self._attempts = attempts
        self._comparisons_by_excluded_ids: dict[frozenset[str], list[Comparison]] = {}
        self._versions_by_task: dict[str, list[tuple[int, Task]]] = defaultdict(list)
        for entry in ledger.read_entries(Task):
            self._versions_by_task[entry.record.id].append((entry.number, entry.record))

    def compare_without_tasks(self, comparison: Comparison, task_ids: Collection[str]) -> WithoutFlagged | None:
        """Return `comparison` without `task_ids`, or None if it has no result or none of those tasks."""
        omitted_count = sum(task_id in task_ids for task_id in comparison.tasks)
        if not comparison.difference or not omitted_count:
            return None

        excluded_ids = frozenset(task_ids)
        if excluded_ids not in self._comparisons_by_excluded_ids:
            self._comparisons_by_excluded_ids[excluded_ids] = compute_trial_comparisons(
                self._ledger, incumbent=self._incumbent, excluded_tasks=excluded_ids
            )
        for subset in self._comparisons_by_excluded_ids[excluded_ids]:
            if (subset.kind, subset.challenger, subset.seal) == (
                comparison.kind,
                comparison.challenger,
                comparison.seal,
            ):
                return WithoutFlagged(
                    flagged_tasks=omitted_count,
                    tasks=subset.paired_tasks,
                    rates={name: side.rate for name, side in subset.agents.items()},
                    difference=subset.difference,
                    verdict=subset.verdict,
                )
        return WithoutFlagged(flagged_tasks=omitted_count, tasks=0, rates={}, difference=None, verdict=None)

    def build_profile(self, comparison: Comparison) -> TaskProfile | None:
        """Return the profile of the tasks that both rates count, or None if `comparison` has no result."""
        if not comparison.difference:
            return None

        all_runs = list(self._iter_task_runs(comparison))
        tasks = [runs.task for runs in all_runs]
        sized_tasks = [task for task in tasks if task.lines_changed]
        band_counts = Counter(map(get_size_band, sized_tasks))
        leads = [
            runs.compute_rate(comparison.challenger) - runs.compute_rate(comparison.incumbent) for runs in all_runs
        ]
        saturation = find_saturation(comparison)

        oracle_checks = read_oracle_checks(self._ledger, tasks).values()
        weak_ids = {record.task for record in oracle_checks if record.undetected_hunks}
        model_written_ids = {task.id for task in tasks if MODEL_WRITTEN_TESTS_FLAG in task.flags}
        common_failure_by_task = {runs.task.id: runs.has_common_failure() for runs in all_runs}
        common_failure_ids = {task_id for task_id, is_common in common_failure_by_task.items() if is_common}
        return TaskProfile(
            median_lines=median_low(task.lines_changed for task in sized_tasks) if sized_tasks else None,
            size_bands={band: band_counts[band] for band in SizeBand},
            challenger_ahead=sum(lead > 0 for lead in leads),
            incumbent_ahead=sum(lead < 0 for lead in leads),
            always_resolved=sum(runs.has_only_outcome("resolved") for runs in all_runs),
            never_resolved=sum(runs.has_only_outcome("unresolved") for runs in all_runs),
            difficulty=saturation.difficulty if saturation else None,
            oracles_checked=len(oracle_checks),
            oracles_partly_checked=sum(record.tried_hunks < record.hunks for record in oracle_checks),
            oracles_unchecked=sum(task.oracle_kind == "tests" for task in tasks) - len(oracle_checks),
            weak_oracles=len(weak_ids) if oracle_checks else None,
            without_weak_oracles=self.compare_without_tasks(comparison, weak_ids),
            without_model_written_tests=self.compare_without_tasks(comparison, model_written_ids),
            without_common_failures=self.compare_without_tasks(comparison, common_failure_ids),
            common_failures_unknown=list(common_failure_by_task.values()).count(None),
        )

    def _iter_task_runs(self, comparison: Comparison) -> Iterator[_TaskRuns]:
        attempts_by_task = defaultdict(list)
        for attempt_id in comparison.attempts:
            attempt = self._attempts[attempt_id].select_grade(comparison.grading_rules)
            if attempt.final:
                attempts_by_task[attempt.start.task].append(attempt)

        for attempts in attempts_by_task.values():
            if {attempt.start.agent for attempt in attempts} == {comparison.incumbent, comparison.challenger}:
                versions = [self._get_attempted_version(attempt) for attempt in attempts]
                yield _TaskRuns(versions[-1], attempts, len({task.oracle for task in versions}) == 1)

    def _get_attempted_version(self, attempt: Attempt) -> Task:
        """A task may have been edited or dropped since."""
        versions = self._versions_by_task[attempt.start.task]
        return next((task for number, task in reversed(versions) if number < attempt.number), versions[0][1])


def describe_task_separation(comparison: Comparison, profile: TaskProfile) -> Iterator[str]:
    """Yield a sentence on the tasks' typical size, if it is known, and one on how many separated the sides."""
    if profile.median_lines is not None:
        yield f"The typical (median) task was a change of {format_count(profile.median_lines, 'line')}."

    separated_count = profile.challenger_ahead + profile.incumbent_ahead
    sentence = f"{separated_count:,} of {format_count(comparison.paired_tasks, 'task')} separated the sides"
    if separated_count:
        sentence += (
            f": {profile.challenger_ahead:,} in favour of {comparison.challenger}, "
            f"and {profile.incumbent_ahead:,} in favour of {comparison.incumbent}"
        )
    yield f"{sentence}."


def describe_task_distribution(profile: TaskProfile) -> Iterator[str]:
    """Yield the number of tasks in each size band, and the number on which all runs had one outcome."""
    if bands := [f"{band.describe_range()}, {count:,}" for band, count in profile.size_bands.items() if count]:
        yield f"Tasks by the size of their change: {'; '.join(bands)}."
    yield (
        f"Tasks that every run resolved: {profile.always_resolved:,}. "
        f"Tasks that no run resolved: {profile.never_resolved:,}."
    )


def describe_doubtful_tasks(profile: TaskProfile) -> Iterator[str]:
    """Yield the sentences on each kind of doubtful test, each with the result without those tasks."""
    if profile.weak_oracles is not None:
        yield (
            f"Weak tests, which pass without part of the real fix: {profile.weak_oracles:,} of "
            f"{format_count(profile.oracles_checked, 'task')} checked."
        )
    if profile.without_weak_oracles:
        yield describe_result_without_tasks(profile.without_weak_oracles)
    if profile.oracles_partly_checked:
        yield f"For {format_count(profile.oracles_partly_checked, 'task')}, only the fix's largest parts were tried."
    if profile.oracles_unchecked:
        yield f"Not checked for weak tests: {format_count(profile.oracles_unchecked, 'task')}."

    if subset := profile.without_model_written_tests:
        yield f"A model wrote the tests of {format_count(subset.flagged_tasks, 'task')}, where the real fix had none."
        yield describe_result_without_tasks(subset)
    if subset := profile.without_common_failures:
        tasks = format_count(subset.flagged_tasks, "task")
        yield f"On {tasks} every run failed the same test, which may be unfair."
        yield describe_result_without_tasks(subset)
    if profile.common_failures_unknown:
        tasks = format_count(profile.common_failures_unknown, "task")
        yield f"For {tasks} that no run resolved, the records do not show whether the same test failed."


def describe_result_without_tasks(subset: WithoutFlagged) -> str:
    """Return a sentence with the difference that remains, to follow one that names the omitted tasks."""
    pronoun = "it" if subset.flagged_tasks == 1 else "them"
    if not subset.difference:
        return f"Without {pronoun}, no task is left."
    difference = format_difference_with_interval(subset.difference)
    return f"Without {pronoun}, the difference on the other {subset.tasks:,} is {difference}."
