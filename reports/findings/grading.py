"""How a comparison was graded: the version of the rules, the controls, and tampering."""

from collections.abc import Iterator, Mapping

from gates.resolution.results import Comparison
from harness.storage.attempts import GRADING_RULES_VERSION, Attempt
from harness.storage.reasons import GradeReason
from reports.formatting import TASK_KIND_DISPLAY_NAMES, format_count, join_with_conjunction
from reports.model import Grading, Round, Runs

RULES_VERSION_WITHOUT_CONTROLS = 1


def summarize_grading(comparison: Comparison, attempts: Mapping[str, Attempt]) -> Grading | None:
    """Summarize the final grades that `comparison` counts, or return None if it counts none yet."""
    if "regrading" in comparison.waiting_for:
        return None

    rule_versions = set()
    task_ids_without_controls = set()
    for attempt_id in comparison.attempts:
        attempt = attempts[attempt_id].select_grade(comparison.grading_rules)
        if attempt.grade is None or not attempt.final:
            continue
        rule_versions.add(attempt.grade.rules)
        if attempt.grade.controls == 0:
            task_ids_without_controls.add(attempt.start.task)
    if not rule_versions:
        return None
    return Grading(rules=tuple(sorted(rule_versions)), tasks_without_controls=len(task_ids_without_controls))


def count_tampering_attempts(runs: Runs) -> int:
    """Return the number of the agent's attempts whose reason is `tampering`."""
    return runs.by_reason.get(GradeReason.TAMPERING, 0)


def describe_tampering(trial_round: Round) -> str:
    """Return a sentence with each agent's number of attempts in `trial_round` that tampered."""
    task_kind = TASK_KIND_DISPLAY_NAMES[trial_round.kind]
    counts = [f"{runs.agent}, {count_tampering_attempts(runs):,} of {runs.graded:,}" for runs in trial_round.agents]
    return f"Attempts at {task_kind} tasks that were caught tampering with the tests: {'; '.join(counts)}."


def describe_grading_limitations(grading: Grading) -> Iterator[str]:
    """Yield a sentence for rules that are not the current ones, and one for tasks that have no control."""
    if grading.rules != (GRADING_RULES_VERSION,):
        versions = join_with_conjunction(map(str, grading.rules))
        yield f"This was graded under version {versions} of the rules; the current version is {GRADING_RULES_VERSION}."
    if RULES_VERSION_WITHOUT_CONTROLS in grading.rules:
        yield "Version 1 had no controls (tests that must fail), so tampering could go unseen."
    if grading.tasks_without_controls:
        tasks = format_count(grading.tasks_without_controls, "task")
        yield f"For {tasks} no control (a test that must fail) could be made, so tampering there could go unseen."
