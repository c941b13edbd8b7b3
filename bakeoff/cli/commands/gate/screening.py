"""`gate 0`."""

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import ExitCode, emit_result, print_stdout
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.checks import print_checks
from gates.screening import screen_agents
from harness.errors import InvalidInputError


def run_screening_gate(context: typer.Context, as_json: JsonOption = False) -> None:
    """May we run each agent at all? Checks its declared terms against the policy."""
    protocol = open_trial(context).protocol
    screenings = screen_agents(protocol)
    if not screenings:
        raise InvalidInputError(
            "The protocol has no agents.", "Add them under `agents` in protocol.yaml.", code="no_agents"
        )

    def print_text() -> None:
        for name, screening in screenings.items():
            verdict = "may run" if screening.passed else "DECLINED"
            if screening.is_unanswered:
                verdict = "UNANSWERED, so it may not run yet"
            print_stdout(f"{name}: {verdict}")
            print_checks(screening.checks)
        if protocol.policy is None:
            print_stdout("There is no `policy`, so terms were not checked, and no outside host may receive source.")

    result = {"agents": {name: screening.model_dump() for name, screening in screenings.items()}}
    all_passed = all(screening.passed for screening in screenings.values())
    emit_result(as_json, result, print_text, ExitCode.SUCCESS if all_passed else ExitCode.NEGATIVE)
