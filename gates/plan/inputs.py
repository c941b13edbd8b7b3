"""The inputs of a plan, each with its source."""

from collections.abc import Mapping, Sequence

from gates.compatibility.status import read_compatibility_records
from gates.plan.dev_estimates import DevRuns
from gates.registration.terms import select_default_challengers
from gates.review.results import read_review_result
from gates.screening import list_admitted_agents
from gates.trial_history import TrialHistory
from harness.statistics.simulation import SimulationParameters
from harness.storage.ledger import FrozenModel
from harness.storage.tasks import read_split
from harness.trial import Trial
from suites.tasks.availability import TaskAvailability
from suites.tasks.tuning import sum_tuning_days

DEFAULT_PLAN_INPUTS: Mapping[str, float | None] = {
    "tasks": 40,
    "runs": 3,
    "challengers": 1,
    "rate": SimulationParameters.rate,
    "correlation": SimulationParameters.run_correlation,
    "shared": SimulationParameters.difficulty_correlation,
    "minutes": 15,
    "cost": None,
    "jobs": 2,
    "tuning_days": 8,
    "gate_1_attempts": None,
    "held_out_attempts": 0,
    "gate_2_attempts": None,
    "review_diffs": None,
    "review_minutes": 25,
    "gate_3_done": 0,
    "fresh_tasks": None,
}
"""Every input with its assumed value, if it has one. The names are keys of `plan --json`."""


class PlanInput(FrozenModel):
    """The value of one input, and its source."""

    value: float | None
    source: str
    """`option`, `dev runs`, `trial` or `assumed`; or `unknown` if `value` is None."""


def collect_plan_inputs(trial: Trial | None, options: Mapping[str, float | None]) -> dict[str, PlanInput]:
    """Return every input by name, from the first source that has it: `options`, dev runs, the trial, the defaults."""
    values_by_source = {"assumed": DEFAULT_PLAN_INPUTS}
    if trial:
        history = TrialHistory(trial.ledger)
        values_by_source["trial"] = _read_trial_inputs(trial, history)
        values_by_source["dev runs"] = DevRuns(trial.protocol, history).estimate_plan_inputs()
    values_by_source["option"] = options

    inputs = {name: PlanInput(value=None, source="unknown") for name in DEFAULT_PLAN_INPUTS}
    for source, values in values_by_source.items():
        inputs |= {name: PlanInput(value=value, source=source) for name, value in values.items() if value is not None}
    return inputs


def _read_trial_inputs(trial: Trial, history: TrialHistory) -> dict[str, float | None]:
    """Return the size of gate 3, and the remaining work of each step."""
    protocol = trial.protocol
    admitted_agents = list_admitted_agents(protocol)
    challengers = [name for name in protocol.list_agents_on_side("challenger") if name in admitted_agents]
    default_challengers = select_default_challengers(protocol, challengers)

    gate_3 = protocol.gate_3
    gate_3_challengers = gate_3.challengers if gate_3 and gate_3.challengers else default_challengers
    gate_3_progress = history.get_comparison_progress("gate_3")
    gate_2_attempt_count, review_diff_count = _count_remaining_gate_2_work(trial, default_challengers)
    is_split = bool(read_split(trial.ledger))
    return {
        "tasks": gate_3.tasks if gate_3 else None,
        "runs": gate_3.runs_per_task if gate_3 else None,
        "challengers": len(gate_3_challengers) or None,
        "tuning_days": _compute_remaining_tuning_days(trial, challengers),
        "gate_1_attempts": _count_remaining_gate_1_attempts(trial, challengers),
        "held_out_attempts": _count_remaining_held_out_attempts(trial, history, challengers),
        "gate_2_attempts": gate_2_attempt_count,
        "review_diffs": review_diff_count,
        "gate_3_done": gate_3_progress.graded_count if gate_3_progress else 0,
        "fresh_tasks": len(TaskAvailability.from_split(trial, "fresh").tasks) if is_split else None,
    }


def _compute_remaining_tuning_days(trial: Trial, challengers: Sequence[str]) -> float:
    """Return the largest unused tuning budget, since challengers are tuned concurrently."""
    remaining_days = 0.0
    for name in challengers:
        budget_days = trial.protocol.get_agent(name).tuning.budget_days or 0
        remaining_days = max(remaining_days, budget_days - sum_tuning_days(trial.ledger, name))
    return remaining_days


def _count_remaining_gate_1_attempts(trial: Trial, challengers: Sequence[str]) -> int:
    protocol = trial.protocol
    if protocol.gate_1 is None:
        return 0
    records = read_compatibility_records(trial)
    agents = [*protocol.list_agents_on_side("incumbent"), *challengers]
    return protocol.gate_1.tasks * sum(name not in records for name in agents)


def _count_remaining_held_out_attempts(trial: Trial, history: TrialHistory, challengers: Sequence[str]) -> int:
    if progress := history.get_comparison_progress("held_out"):
        return progress.required_count - progress.graded_count
    section = trial.protocol.held_out
    if section is None:
        return 0
    task_count = len(TaskAvailability.from_split(trial, "held_out").tasks)
    return section.runs_per_task * task_count * (len(challengers) + 1)


def _count_remaining_gate_2_work(trial: Trial, challengers: Sequence[str]) -> tuple[int, int]:
    """Return the number of attempts that gate 2 has yet to run, and the number of diffs that await review."""
    protocol = trial.protocol
    reviews = [read_review_result(trial.ledger, name) for name in challengers]
    unreviewed_count = sum(review is None or review.verdict == "pending" for review in reviews)
    if protocol.gate_2 is None or not unreviewed_count:
        return 0, 0

    diff_count = protocol.gate_2.tasks * (unreviewed_count + 1)
    # Gate 2 reuses the attempts of a held-out comparison, and an existing review set already has its diffs.
    needs_attempts = protocol.held_out is None and any(review is None for review in reviews)
    attempt_count = diff_count if needs_attempts else 0
    return attempt_count, diff_count
