"""`agent install` and `agent check`."""

from typing import Annotated

import typer

from bakeoff.cli.options import AnywayOption, JsonOption
from bakeoff.cli.output import emit_result, print_stderr, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import find_trial, open_trial
from bakeoff.cli.views.compatibility import get_compatibility_exit_code, print_compatibility, serialize_compatibility
from gates.compatibility.gate import run_agent_smoke_test
from harness.agents.configuration import resolve_preset_to_install
from harness.agents.install import get_install_directory, install_preset


def install_agent(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="An agent in the protocol, a preset's name, or a preset file.")],
    as_json: JsonOption = False,
) -> None:
    """Fetch a preset's pinned version into the cache. A preset's name needs no trial."""
    trial = find_trial(context)
    preset = resolve_preset_to_install(trial.protocol if trial else None, name)
    if preset.package:
        print_stderr(f"Installing {preset.package} {preset.version}, unless it is in the cache.")
    package = install_preset(preset)
    result = package.model_dump() | {"folder": get_install_directory(preset)}
    emit_result(as_json, result, f"{package.name} {package.version} is installed, with the hash {package.hash}.")


def check_agent(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="An agent in the protocol.")],
    anyway: AnywayOption = False,
    as_json: JsonOption = False,
) -> None:
    """Try an agent on the oldest dev task, and explain any failure. It need not resolve the task."""
    trial = open_trial(context)
    with open_progress_display() as progress:
        compatibility = run_agent_smoke_test(trial, name, progress, anyway)
    attempt = compatibility.attempts[0]

    def print_text() -> None:
        print_compatibility(trial, name, compatibility)
        if compatibility.record and compatibility.record.passed:
            print_stdout(f"Task {attempt.start.task} is {attempt.outcome}. See `bakeoff attempt {attempt.id}`.")

    result = serialize_compatibility(trial, compatibility) | attempt.to_summary()
    emit_result(as_json, result, print_text, get_compatibility_exit_code(compatibility))
