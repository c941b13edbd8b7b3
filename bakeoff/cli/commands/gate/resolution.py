"""`gate 3`."""

import typer

from bakeoff.cli.options import AnywayOption, JobsOption, JsonOption, RayOption
from bakeoff.cli.output import emit_result, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.comparisons import get_comparison_exit_code, print_comparisons, serialize_comparisons
from gates.resolution.gate import run_gate_3

NEXT_STEP_BY_PENDING_CAUSE = {
    "attempts": "run `bakeoff gate 3` again",
    "regrading": "correct the cause of the grading errors, and run `bakeoff gate 3` again",
    "errors": "correct the cause of the errors, and run `bakeoff gate 3` again to retry them",
    "reviews": "run `bakeoff gate 2` until it has a result, then `bakeoff gate 3` again",
    "cost": "remove cost from the rule with `bakeoff amend`, which lowers the label",
    "wall_time": "remove wall time from the rule with `bakeoff amend`, which lowers the label",
}


def run_resolution_gate(
    context: typer.Context,
    jobs: JobsOption = None,
    ray: RayOption = None,
    anyway: AnywayOption = False,
    as_json: JsonOption = False,
) -> None:
    """Does the challenger resolve more? Run the sealed fresh tasks, and give the verdict under the sealed rule."""
    trial = open_trial(context, ray)
    with open_progress_display() as progress:
        comparisons, executed_count = run_gate_3(trial, jobs, progress, anyway)

    def print_text() -> None:
        print_comparisons(comparisons)
        pending_causes = [cause for comparison in comparisons for cause in comparison.waiting_for]
        for cause in dict.fromkeys(pending_causes):
            print_stdout(f"Next: {NEXT_STEP_BY_PENDING_CAUSE[cause]}.")

    result = serialize_comparisons(comparisons) | {"attempts_run": executed_count}
    emit_result(as_json, result, print_text, get_comparison_exit_code(comparisons))
