"""`gate 1`."""

import typer

from bakeoff.cli.options import JobsOption, JsonOption, RayOption
from bakeoff.cli.output import emit_result, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.compatibility import get_compatibility_exit_code, print_compatibility, serialize_compatibility
from gates.compatibility.gate import run_gate_1


def run_compatibility_gate(
    context: typer.Context, jobs: JobsOption = None, ray: RayOption = None, as_json: JsonOption = False
) -> None:
    """Does each agent run in our sandbox, pinned, on a local checkout, unattended? Runs a few dev tasks."""
    trial = open_trial(context, ray)
    with open_progress_display() as progress:
        results = run_gate_1(trial, jobs, progress)
    declined_names = [name for name in trial.protocol.agents if name not in results]

    def print_text() -> None:
        for name, result in results.items():
            print_compatibility(trial, name, result)
        for name in declined_names:
            print_stdout(f"{name}: not run, since gate 0 declines it.")

    agents = {name: serialize_compatibility(trial, result) for name, result in results.items()}
    exit_code = max(map(get_compatibility_exit_code, results.values()))
    emit_result(as_json, {"agents": agents, "declined": declined_names}, print_text, exit_code)
