"""Selects the tasks that gates 2 and 3 can use, and draws their samples."""

import logging
from collections import Counter
from collections.abc import Sequence

from gates.registration.draws import draw_tasks, get_sealed_sample
from gates.registration.freshness import StalenessReason, find_staleness_reasons, has_gate_3_started
from gates.registration.records import DrawPurpose, Registration, SealedComparison, SealedDraw, SealedTerms
from gates.rule.decision import parse_rule
from gates.rule.power_analysis import ExperimentDesign, can_give_winner, estimate_half_width
from harness.errors import InvalidInputError
from harness.statistics.simulation import SimulationParameters
from harness.storage.tasks import Task, read_tasks, read_tasks_in_split
from harness.trial import Trial
from suites.tasks.availability import TaskAvailability, is_drawable

logger = logging.getLogger(__name__)


def draw_gate_samples(
    trial: Trial, terms: SealedTerms, seed: str, previous: Registration | None
) -> dict[DrawPurpose, SealedDraw]:
    """Return the draw of each gate in the protocol, for the seal that follows `previous`.

    Raise `InvalidInputError` if gate 3 has too few tasks. Gate 2 takes as many as there are.
    """
    protocol = trial.protocol
    draws: dict[DrawPurpose, SealedDraw] = {}
    if protocol.gate_2:
        task_by_id = read_tasks(trial.ledger)
        held_out_tasks = [task_by_id[task_id] for task_id in terms.held_out_tasks]
        draws["gate_2"] = draw_tasks(seed, "gate_2", held_out_tasks, protocol.gate_2.tasks, previous)
    if protocol.gate_3 and terms.gate_3:
        previous_ids = get_sealed_sample(previous, "gate_3")
        fresh_tasks = _require_fresh_tasks(trial, terms, terms.gate_3, protocol.gate_3.tasks, previous_ids)
        draws["gate_3"] = draw_tasks(seed, "gate_3", fresh_tasks, protocol.gate_3.tasks, previous)
    return draws


def _require_fresh_tasks(
    trial: Trial, terms: SealedTerms, design: SealedComparison, min_count: int, previous_ids: Sequence[str]
) -> list[Task]:
    """Return the drawable tasks that are fresh for the agents of `design`, oldest first, if there are `min_count`.

    Once gate 3 has started, the previous seal's sample, `previous_ids`, is included even if it is stale or not
    drawable, so that no amendment can exchange a known result for another.
    """
    reason_by_task = find_staleness_reasons(trial, terms, design)
    fixed_ids = set(previous_ids) if has_gate_3_started(trial.ledger) else set()

    available_tasks = []
    excluded_tasks = []
    stale_counts: Counter[StalenessReason] = Counter()
    for task in read_tasks_in_split(trial.ledger, "fresh"):
        if task.id in fixed_ids:
            available_tasks.append(task)
        elif reason := reason_by_task[task.id]:
            stale_counts[reason] += 1
        elif is_drawable(trial.protocol, task):
            available_tasks.append(task)
        else:
            excluded_tasks.append(task)
    logger.debug(
        "Fresh split: %d available, %d excluded and %d stale tasks",
        len(available_tasks),
        len(excluded_tasks),
        stale_counts.total(),
    )

    if len(available_tasks) < min_count:
        exclusions = TaskAvailability.from_tasks(trial.protocol, "fresh", excluded_tasks)
        raise _build_shortage_error(design, len(available_tasks), min_count, stale_counts, exclusions)
    return available_tasks


def _build_shortage_error(
    design: SealedComparison,
    available_count: int,
    required_count: int,
    stale_counts: Counter[StalenessReason],
    exclusions: TaskAvailability,
) -> InvalidInputError:
    verb = "is" if available_count == 1 else "are"
    cause = f"Gate 3 requires {required_count} fresh tasks, and there {verb} {available_count}."
    for reason, count in stale_counts.items():
        cause += f" {count} more: {reason.describe_reason()}."

    next_step = "Add a repository, or wait for more commits; then run `bakeoff suite mine` and `bakeoff suite split`."
    available_design = ExperimentDesign(available_count, design.runs, len(design.challengers))
    if available_count and can_give_winner(parse_rule(design.rule), available_design):
        cause += (
            f" They would give an interval of about {_format_half_width(design, available_count)} on the difference, "
            f"where {required_count} would give {_format_half_width(design, required_count)}."
        )
        next_step += f" Or accept the wider interval: set `gate_3.tasks: {available_count}`."
    return exclusions.build_shortage_error(cause, next_step, code="too_few_fresh_tasks")


def _format_half_width(design: SealedComparison, task_count: int) -> str:
    experiment = ExperimentDesign(task_count, design.runs, len(design.challengers))
    half_width = estimate_half_width(SimulationParameters(), experiment)
    return f"±{half_width * 100:.0f} points"
