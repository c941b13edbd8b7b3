"""Schedules a trial's remaining steps sequentially, on working days."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from harness.storage.ledger import FrozenModel

REVIEW_HOURS_PER_DAY = 2
DEFAULT_GATE_1_TASK_COUNT = 5
DEFAULT_GATE_2_TASK_COUNT = 20
REPORT_DAYS = 1


class ScheduleStep(FrozenModel):
    """One step of the trial, with its dates."""

    name: str
    attempts: int
    days: int
    """The duration in whole working days."""
    first_day: date
    last_day: date
    needs_vendor: bool
    """Whether the step requires access to the vendor's agent."""


class ScheduleDeadline(FrozenModel):
    """A date by which some of the steps must end."""

    name: str
    day: date
    needed_until: date
    """The last day of the steps that the deadline applies to."""
    spare_days: int
    """The working days from `needed_until` to `day`. It is negative if the schedule misses the deadline."""


class TrialSchedule(FrozenModel):
    """The remaining steps, and whether they meet every deadline."""

    steps: tuple[ScheduleStep, ...]
    limits: tuple[ScheduleDeadline, ...]
    fits: bool


@dataclass(frozen=True)
class _WorkItem:
    """A step that has no dates yet."""

    name: str
    days: float
    needs_vendor: bool
    attempt_count: int = 0


def build_trial_schedule(
    inputs: Mapping[str, float], gate_3_attempts: int, start: date, deadline: date | None, access_ends: date | None
) -> TrialSchedule:
    """Schedule the remaining work from `start`. `inputs` are the plan inputs that have a value.

    `deadline` applies to all steps, and `access_ends` to those that need the vendor. Attempts run 24 hours a day,
    and each reviewer reads every diff.
    """
    steps = _assign_dates(_list_work_items(inputs, gate_3_attempts), start)
    vendor_steps = [step for step in steps if step.needs_vendor]

    deadlines = []
    if deadline:
        deadlines.append(_build_deadline("deadline", deadline, steps[-1].last_day))
    if access_ends and vendor_steps:
        deadlines.append(_build_deadline("vendor's access", access_ends, vendor_steps[-1].last_day))
    fits = all(limit.spare_days >= 0 for limit in deadlines)
    return TrialSchedule(steps=tuple(steps), limits=tuple(deadlines), fits=fits)


def _list_work_items(inputs: Mapping[str, float], gate_3_attempts: int) -> list[_WorkItem]:
    def build_run_item(name: str, attempt_count: float) -> _WorkItem:
        days = attempt_count * inputs["minutes"] / inputs["jobs"] / 60 / 24
        return _WorkItem(name, days, needs_vendor=True, attempt_count=int(attempt_count))

    agent_count = inputs["challengers"] + 1
    default_diff_count = DEFAULT_GATE_2_TASK_COUNT * agent_count
    review_hours = inputs.get("review_diffs", default_diff_count) * inputs["review_minutes"] / 60
    return [
        build_run_item("gates 0 and 1", inputs.get("gate_1_attempts", DEFAULT_GATE_1_TASK_COUNT * agent_count)),
        _WorkItem("tuning on dev", inputs["tuning_days"], needs_vendor=True),
        build_run_item("held-out comparison", inputs["held_out_attempts"]),
        build_run_item("gate 2 attempts", inputs.get("gate_2_attempts", default_diff_count)),
        _WorkItem("gate 2 reviews", review_hours / REVIEW_HOURS_PER_DAY, needs_vendor=False),
        build_run_item("gate 3", max(0, gate_3_attempts - inputs["gate_3_done"])),
        _WorkItem("report", REPORT_DAYS, needs_vendor=False),
    ]


def _assign_dates(work_items: Sequence[_WorkItem], start: date) -> list[ScheduleStep]:
    """Give each item consecutive whole working days, omitting the items that take no time."""
    steps = []
    elapsed_days = 0
    for item in work_items:
        day_count = math.ceil(item.days)
        if not day_count:
            continue
        step = ScheduleStep(
            name=item.name,
            attempts=item.attempt_count,
            days=day_count,
            first_day=_add_working_days(start, elapsed_days),
            last_day=_add_working_days(start, elapsed_days + day_count - 1),
            needs_vendor=item.needs_vendor,
        )
        steps.append(step)
        elapsed_days += day_count
    return steps


def _add_working_days(start: date, day_count: int) -> date:
    return date.fromisoformat(str(np.busday_offset(start, day_count, roll="forward")))


def _build_deadline(name: str, day: date, needed_until: date) -> ScheduleDeadline:
    last_working_day = np.busday_offset(day, 0, roll="backward")
    spare_days = int(np.busday_count(needed_until, last_working_day))
    return ScheduleDeadline(name=name, day=day, needed_until=needed_until, spare_days=spare_days)
