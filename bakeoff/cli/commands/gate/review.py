"""`gate 2`."""

from typing import Annotated

import typer

from bakeoff.cli.options import JobsOption, JsonOption, RayOption
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.reviews import emit_review_results
from gates.review.gate import run_gate_2


def run_review_gate(
    context: typer.Context,
    jobs: JobsOption = None,
    ray: RayOption = None,
    anyway: Annotated[
        bool, typer.Option("--anyway", help="Send held-out tasks to a vendor that may still tune.")
    ] = False,
    remake: Annotated[bool, typer.Option("--remake", help="Blind the diffs again, before any is reviewed.")] = False,
    as_json: JsonOption = False,
) -> None:
    """What does each agent's output cost to review?

    Runs each agent once on held-out tasks and builds the blind review set. Run it again to see how many reviews are
    in and, once all are, the result. It exits 3 until then.
    """
    trial = open_trial(context, ray)
    with open_progress_display() as progress:
        results = run_gate_2(trial, jobs, progress, allow_exposure=anyway, rebuild_review_set=remake)
    emit_review_results(trial, results, as_json)
