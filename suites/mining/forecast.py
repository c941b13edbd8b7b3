"""A forecast of how many tasks mining will give, computed from the commit log alone."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from harness.git.mirror import RepositoryMirror
from harness.protocol.gates import Gate3
from harness.protocol.model import Protocol
from harness.trial import Trial
from suites.mining.candidates import CandidateFinder, create_candidate_finders
from suites.tasks.rejections import RejectionReason
from suites.tasks.split import DEFAULT_DEV_FRACTION, FreshWindow, compute_fresh_window

ASSUMED_TASK_YIELD = 0.75
"""The fraction of candidates that is assumed to become tasks."""
MIN_GATE_3_TASKS = 2


@dataclass(frozen=True)
class TaskForecast:
    """The candidate counts, and whether they suffice for gate 3. The field names are `--json` keys."""

    window: FreshWindow
    candidates: dict[str, dict[str, int]]
    """Counts by repository and split. Those before the window are counted only as far back as mining would go."""
    left_out: dict[str, dict[RejectionReason, int]]
    """By repository and reason, the number of changes in the window that are not candidates."""
    needed: int
    """The number of fresh tasks that gate 3 requires."""
    expected_fresh: int
    """The number of fresh candidates that are expected to become tasks."""
    choices: list[str]
    """The user's options if there are too few fresh candidates, a sentence each. Otherwise empty."""

    @property
    def fresh_candidate_count(self) -> int:
        """The number of fresh candidates in all repositories."""
        return sum(counts["fresh"] for counts in self.candidates.values())


class _DatedCandidate(NamedTuple):
    commit_date: date
    repository: str


def estimate_task_counts(trial: Trial) -> TaskForecast:
    """Return the forecast for the trial's repositories. It may update their cached mirrors, and runs no tests."""
    protocol = trial.protocol
    window = compute_fresh_window(protocol, trial.ledger)
    required_task_count = (protocol.gate_3 or Gate3.model_construct()).tasks
    required_candidate_count = _estimate_candidates_needed(required_task_count)
    max_older_count = _estimate_candidates_needed(protocol.suite.older_tasks)

    # Enough older candidates are listed to tell how long a window would fill gate 3.
    finders = create_candidate_finders(trial, lambda name: RepositoryMirror(protocol.get_repository(name).source))
    candidates = _list_candidates(finders.values(), window, max(max_older_count, required_candidate_count))
    fresh_candidates = [candidate for candidate in candidates if candidate.commit_date >= window.fresh_from]
    fresh_count = len(fresh_candidates)
    older_candidates = candidates[fresh_count : fresh_count + max_older_count]
    expected_fresh_count = math.floor(fresh_count * ASSUMED_TASK_YIELD)
    left_out = {name: _count_left_out_changes(finder, window) for name, finder in finders.items()}

    choices = []
    if fresh_count < required_candidate_count:
        choices = _list_choices(candidates, window, fresh_count, required_candidate_count, expected_fresh_count)
        if untested_count := sum(counts.get(RejectionReason.NO_TEST_CHANGE, 0) for counts in left_out.values()):
            choices.append(
                "Model-written tests: with a `curator`, `bakeoff suite curate --write-tests` tries the fresh changes "
                f"that have no test ({untested_count})."
            )
    return TaskForecast(
        window=window,
        candidates=_count_candidates(protocol, older_candidates, fresh_candidates),
        left_out=left_out,
        needed=required_task_count,
        expected_fresh=expected_fresh_count,
        choices=choices,
    )


def _count_left_out_changes(finder: CandidateFinder, window: FreshWindow) -> dict[RejectionReason, int]:
    """Return how many changes in `window` are not candidates, by reason, most frequent first."""
    reasons = map(finder.find_screening_reason, finder.iter_changes_in_window(window))
    return dict(Counter(filter(None, reasons)).most_common())


def _estimate_candidates_needed(task_count: int) -> int:
    return math.ceil(task_count / ASSUMED_TASK_YIELD)


def _list_candidates(
    finders: Collection[CandidateFinder], window: FreshWindow, max_older_count: int
) -> list[_DatedCandidate]:
    """Return each repository's candidates in `window`, and up to `max_older_count` before it, newest first."""
    candidates = []
    for finder in finders:
        older_count = 0
        for candidate in finder:
            commit_date = candidate.commit.date.date()
            if commit_date > window.as_of or finder.find_metadata_rejection_reason(candidate):
                continue
            if commit_date < window.fresh_from:
                older_count += 1
            if older_count > max_older_count:
                break
            candidates.append(_DatedCandidate(commit_date, candidate.repository))
    return sorted(candidates, reverse=True)


def _count_candidates(
    protocol: Protocol, older_candidates: Sequence[_DatedCandidate], fresh_candidates: Sequence[_DatedCandidate]
) -> dict[str, dict[str, int]]:
    """Return the candidate counts by repository and split. `older_candidates` are ordered newest first."""
    dev_setting = DEFAULT_DEV_FRACTION if protocol.suite.dev is None else protocol.suite.dev
    if isinstance(dev_setting, int):
        dev_count = _estimate_candidates_needed(dev_setting)
    else:
        dev_count = round(dev_setting * len(older_candidates))
    held_out_count = max(0, len(older_candidates) - dev_count)

    candidates_by_split = {
        "dev": older_candidates[held_out_count:],
        "held_out": older_candidates[:held_out_count],
        "fresh": fresh_candidates,
    }
    counts = {name: dict.fromkeys(candidates_by_split, 0) for name in protocol.repositories}
    for split, candidates in candidates_by_split.items():
        for candidate in candidates:
            counts[candidate.repository][split] += 1
    return counts


def _list_choices(
    candidates: Sequence[_DatedCandidate],
    window: FreshWindow,
    fresh_count: int,
    required_candidate_count: int,
    expected_task_count: int,
) -> list[str]:
    """Return the ways to make up for too few fresh candidates. `candidates` are ordered newest first."""
    choices = [f"More repositories: about {required_candidate_count - fresh_count} more fresh candidates are needed."]

    if candidates and fresh_count == 0:
        newest_date = candidates[0].commit_date
        choices.append(
            f"An earlier window: the newest candidate is from {newest_date}. Set `suite.as_of: {newest_date}`."
        )

    if len(candidates) >= required_candidate_count:
        oldest_required_date = candidates[required_candidate_count - 1].commit_date
        week_count = (window.as_of - oldest_required_date).days // 7 + 1
        choices.append(
            f"A longer window: `suite.fresh_weeks: {week_count}` would hold enough. Older tasks are less fresh."
        )
    else:
        choices.append(f"A longer window: but the whole history has only {len(candidates)} candidates.")

    if expected_task_count >= MIN_GATE_3_TASKS:
        choices.append(
            f"A wider interval: set `gate_3.tasks: {expected_task_count}`. "
            f"`bakeoff plan --tasks {expected_task_count}` shows its power."
        )
    return choices
