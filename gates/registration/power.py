"""Rejects a comparison that is too small to have a winner."""

from dataclasses import replace

from gates.registration.records import SPLIT_BY_COMPARISON_KIND, SealedComparison, SealedComparisonKind
from gates.rule.decision import parse_rule
from gates.rule.power_analysis import ExperimentDesign, can_give_winner
from harness.trial import Trial
from suites.tasks.availability import TaskAvailability

MAX_SUGGESTED_TASKS = 200


def get_experiment_design(design: SealedComparison) -> ExperimentDesign:
    """Return the size of `design`."""
    return ExperimentDesign(len(design.tasks), design.runs, len(design.challengers))


def require_possible_winner(trial: Trial, kind: SealedComparisonKind, design: SealedComparison) -> None:
    """Raise `InvalidInputError` if every outcome of `design` is a null result."""
    rule = parse_rule(design.rule, kind)
    experiment = get_experiment_design(design)
    if can_give_winner(rule, experiment):
        return

    larger_counts = range(experiment.task_count + 1, MAX_SUGGESTED_TASKS + 1)
    sufficient_counts = (
        count for count in larger_counts if can_give_winner(rule, replace(experiment, task_count=count))
    )
    min_count = next(sufficient_counts, None)
    remedy = f"Use at least {min_count} tasks" if min_count else "Use more tasks or a smaller margin"
    raise TaskAvailability.from_split(trial, SPLIT_BY_COMPARISON_KIND[kind]).build_shortage_error(
        f"`{kind}` can only give a null result: with {experiment.task_count} tasks × {design.runs}, "
        "no side wins even if it resolves every task and the other resolves none.",
        f"{remedy}, or remove the section. `bakeoff plan` shows what each size can detect.",
        code="no_possible_winner",
    )
