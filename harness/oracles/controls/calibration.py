"""Selection of a task's controls: only those that are seen to fail under the reference patch are kept."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from harness.oracles.controls.generation import Candidate, TestFile, generate_candidates
from harness.oracles.controls.model import Control, ControlSet
from harness.oracles.junit import CaseStatus

logger = logging.getLogger(__name__)

MAX_CONTRADICTIONS = 24
MAX_COPIED_CONTRADICTIONS = 1
"""A copy runs all the tests of its file again."""
MAX_TIME_FRACTION = 0.15
"""The estimated time of the contradictions beyond the first, as a fraction of the time of a run without controls."""


@dataclass(frozen=True)
class ReferenceRun:
    """The run of a task's selected test files under the reference patch, without controls."""

    seconds: float
    seconds_by_fail_to_pass_test: Mapping[str, float]


RunWithControls = Callable[[ControlSet], Mapping[str, CaseStatus] | None]
"""Runs the reference patch with controls. Returns the report's statuses, or None if a required test did not pass."""


def select_controls(
    files: Sequence[TestFile], reference_run: ReferenceRun, run_with_controls: RunWithControls, rng: Random
) -> ControlSet:
    """Return the controls from `files` that fail under the reference patch and disturb no required test.

    Tests inside the files are tried first, and then copies of the files. The set is empty if neither works.
    """
    for as_copies in (False, True):
        groups = generate_candidates(files, reference_run.seconds_by_fail_to_pass_test, rng, as_copies=as_copies)
        failing = [candidate.control for candidate in groups.failing]
        max_count = MAX_COPIED_CONTRADICTIONS if as_copies else MAX_CONTRADICTIONS
        contradictions = _fit_to_budget(groups.contradictions, max_count, reference_run.seconds * MAX_TIME_FRACTION)

        # One control that does not compile breaks the whole run, so smaller sets are tried next.
        attempts = dict.fromkeys([(*failing, *contradictions), (*failing, *contradictions[:1]), (*failing,)])
        for controls in filter(None, attempts):
            control_set = ControlSet(controls=controls)
            statuses = run_with_controls(control_set)
            if statuses is None:
                logger.debug("A set of %d controls disturbs the required tests", len(controls))
                continue
            if failed_controls := _list_failed_controls(control_set, statuses):
                return ControlSet(controls=failed_controls)
            break
    return ControlSet()


def _fit_to_budget(candidates: Sequence[Candidate], max_count: int, budget_seconds: float) -> list[Control]:
    """Return the first candidate, and the later ones that fit into `budget_seconds`."""
    controls = [candidate.control for candidate in candidates[:1]]
    for candidate in candidates[1:]:
        if len(controls) < max_count and candidate.estimated_seconds <= budget_seconds:
            controls.append(candidate.control)
            budget_seconds -= candidate.estimated_seconds
    return controls


def _list_failed_controls(control_set: ControlSet, statuses: Mapping[str, CaseStatus]) -> tuple[Control, ...]:
    return tuple(
        control
        for control, case_statuses in control_set.group_statuses(statuses).items()
        if CaseStatus.FAILED in case_statuses and not control.has_passed(case_statuses)
    )
