"""`run`."""

from typing import Annotated

import typer

from bakeoff.cli.options import AnywayOption, JobsOption, JsonOption, RayOption
from bakeoff.cli.output import emit_result, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.attempts import get_attempts_exit_code, print_attempt_table
from bakeoff.cli.views.comparisons import print_comparisons, serialize_comparisons
from gates.resolution.run import RunAgentsRequest, run_agents
from gates.review.hidden_outcomes import read_hidden_attempt_ids, summarize_attempt


def run_selected_agents(
    context: typer.Context,
    agent: Annotated[list[str], typer.Option(metavar="A", help="An agent to run. Repeatable.")],
    split: Annotated[str | None, typer.Option(metavar="S", help="dev (the default) or held_out.")] = None,
    task: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this task. Repeatable.")] = None,
    runs: Annotated[int | None, typer.Option(min=1, max=100, help="Runs a task. Default: as sealed, or 1.")] = None,
    jobs: JobsOption = None,
    ray: RayOption = None,
    anyway: AnywayOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run agents on dev tasks or, once registered, on held-out tasks. Only missing attempts are run."""
    trial = open_trial(context, ray)
    request = RunAgentsRequest(agent, split, task or (), runs, jobs, anyway)
    with open_progress_display() as progress:
        result = run_agents(trial, request, progress)
    hidden_ids = read_hidden_attempt_ids(trial.ledger)
    comparisons = [comparison for comparison in result.comparisons if hidden_ids.isdisjoint(comparison.attempts)]

    def print_text() -> None:
        print_attempt_table(result.attempts, hidden_ids)
        earlier_count = len(result.attempts) - result.executed_count
        print_stdout(f"Ran {result.executed_count} now, and {earlier_count} earlier. `bakeoff attempt ID` shows one.")
        if any(attempt.id in hidden_ids for attempt in result.attempts):
            print_stdout("Results on the tasks under blind review are hidden. Run this again once gate 2 is closed.")
        if comparisons:
            print_stdout()
            print_comparisons(comparisons)

    values = serialize_comparisons(comparisons) if comparisons else {"comparisons": []}
    values["attempts"] = [summarize_attempt(attempt, hidden_ids) for attempt in result.attempts]
    values["attempts_run"] = result.executed_count
    emit_result(as_json, values, print_text, get_attempts_exit_code(result.attempts))
