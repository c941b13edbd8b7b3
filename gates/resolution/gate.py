"""Runs gate 3: every sealed attempt, oldest task first, with the agents interleaved. There is no early stopping."""

from collections.abc import Sequence

from gates.compatibility.status import require_compatible_agents
from gates.exposure_guard import has_remaining_tuning_budget, require_no_sealed_task_exposure
from gates.registration.changes import format_task_list, require_registration
from gates.registration.freshness import find_staleness_reasons, has_gate_3_started
from gates.registration.records import SealedComparison, SealedTerms
from gates.registration.sealed_tasks import require_sealed_baselines, require_valid_sealed_tasks
from gates.resolution.comparisons import iter_sealed_comparisons
from gates.resolution.regrading import regrade_mixed_comparisons
from gates.resolution.results import Comparison
from gates.scheduling import interleave_attempts
from gates.trial_history import TrialHistory
from harness.errors import InvalidInputError
from harness.runner.driver import run_attempts
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from suites.egress.inheritance import inherit_exposure, synchronize_exposure
from suites.tasks.tuning import read_tuning_effort


def run_gate_3(
    trial: Trial, jobs: int | None = None, progress: ProgressReporter = NULL_PROGRESS, allow_exposure: bool = False
) -> tuple[list[Comparison], int]:
    """Run gate 3's missing attempts. Return each active challenger's comparison, and the number of attempts run.

    Raise `InvalidInputError` if gate 3 is not sealed as it is configured or an earlier gate is not passed. Unless
    `allow_exposure` is true, also raise it if a tuning budget is unspent, a sealed task is stale or the run would
    expose held-out tasks.
    """
    terms = require_registration(trial).terms if trial.protocol.gate_3 else None
    if terms is None or terms.gate_3 is None:
        raise InvalidInputError(
            "The protocol has no `gate_3` section.",
            "Add one, then run `bakeoff register`.",
            code="gate_3_not_configured",
        )
    design = terms.gate_3

    history = TrialHistory(trial.ledger)
    challengers = history.list_active_challengers(terms, design)
    if not challengers:
        raise InvalidInputError(
            "Every challenger failed gate 1.",
            "Run `bakeoff gate 1` to see why, or `bakeoff report`.",
            code="gate_1_failed",
        )
    agents = [design.incumbent, *challengers]
    require_compatible_agents(trial, agents)

    synchronize_exposure(trial)
    tasks = require_valid_sealed_tasks(trial, design.tasks, jobs, progress)
    if not history.find_first_grade_numbers("gate_3"):
        require_no_sealed_task_exposure(trial, agents, tasks, allow_exposure, protected_kinds=["held_out"])
    # The first attempt fixes the sample, so this is the last point at which a stale task can be replaced.
    if not allow_exposure and not has_gate_3_started(trial.ledger):
        _require_used_tuning_budgets(trial, agents)
        _require_fresh_tasks(trial, terms, design)

    require_sealed_baselines(trial, tasks, jobs, progress)
    requests = interleave_attempts(tasks, agents, design.runs)
    batch = run_attempts(trial, requests, purpose="gate_3", jobs=jobs, progress=progress)
    regrade_mixed_comparisons(trial, batch.attempts, jobs, progress)
    inherit_exposure(trial)  # Another trial may have sent these tasks during the run.

    comparisons = iter_sealed_comparisons(TrialHistory(trial.ledger), "gate_3")
    comparison_by_challenger = {comparison.challenger: comparison for comparison in comparisons}
    return [comparison_by_challenger[name] for name in challengers], batch.executed_count


def _require_used_tuning_budgets(trial: Trial, agents: Sequence[str]) -> None:
    for name in agents:
        if has_remaining_tuning_budget(trial, name):
            effort = read_tuning_effort(trial, name)
            raise InvalidInputError(
                f"Gate 3 spends the fresh tasks, and {name} has used {effort.days:g} of its {effort.budget_days:g} "
                "days of tuning. Once tuned, it could only get EXPLORATORY on them.",
                f"Finish the tuning first, and record it with `bakeoff tuning log {name} --days D`. "
                f"Or test {name} as it is, with --anyway.",
                code="tuning_budget_unspent",
            )


def _require_fresh_tasks(trial: Trial, terms: SealedTerms, design: SealedComparison) -> None:
    reason_by_task = find_staleness_reasons(trial, terms, design)
    descriptions = []
    for task_id in design.tasks:
        if reason := reason_by_task[task_id]:
            descriptions.append(f"{task_id} ({reason.describe_reason()})")

    if descriptions:
        raise InvalidInputError(
            "Gate 3 could only give EXPLORATORY, since these sealed tasks are no longer fresh: "
            f"{format_task_list(descriptions)}.",
            'Replace them with `bakeoff amend --why "..."`. Or accept that label, with --anyway.',
            code="sealed_tasks_stale",
        )
