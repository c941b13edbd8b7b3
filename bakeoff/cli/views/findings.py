"""Text for the findings of a task's check."""

from collections import defaultdict

from harness.storage.tasks import Task
from suites.tasks.findings import FindingAction, TaskCheck

PREFIX_BY_ACTION = {
    FindingAction.FLAGGED: "flagged",
    FindingAction.STATED: "stated",
    FindingAction.WAIVED: "not required",
    FindingAction.INELIGIBLE: "not eligible",
}


def format_findings(check: TaskCheck) -> list[str]:
    """Return a line for each distinct finding, with its first test, and one for each skipped check."""
    tests_by_finding: dict[tuple[FindingAction, str], list[str]] = defaultdict(list)
    for finding in check.findings:
        tests_by_finding[finding.action, finding.detail] += [finding.test] if finding.test else []

    lines = []
    for (action, detail), tests in tests_by_finding.items():
        other_tests = f" and {len(tests) - 1} more" if len(tests) > 1 else ""
        suffix = f" ({tests[0]}{other_tests})" if tests else ""
        lines.append(f"{PREFIX_BY_ACTION[action]}: {detail}{suffix}")
    return [*lines, *(f"skipped: {sentence}" for sentence in check.skipped_checks)]


def format_ineligibility(task: Task, check: TaskCheck) -> str:
    """Return why `task` is not eligible, and how to repair it."""
    reasons = " ".join(finding.detail for finding in check.findings if finding.action == FindingAction.INELIGIBLE)
    return (
        f"Not eligible {task.id}: {reasons} State the behaviour with `bakeoff suite edit {task.id}`, "
        f"or run `bakeoff suite curate {task.id}`."
    )
