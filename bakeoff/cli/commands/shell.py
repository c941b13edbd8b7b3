"""`shell`: an interactive fork of a task."""

import shlex
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import ExitCode, emit_result
from bakeoff.cli.trials import open_trial
from harness.errors import InvalidInputError
from harness.runner.interactive import open_interactive_workspace
from harness.storage.tasks import get_task

DEFAULT_SHELL_COMMAND = ("/bin/sh", "-c", 'exec "$(command -v bash || echo sh)"')


def open_shell(
    context: typer.Context,
    task_id: Annotated[str, typer.Argument(metavar="TASK", help="A task's id.")],
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- CMD]", help="Default: a shell.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Open a temporary fork of a task, exactly as an agent gets it. The exit code is the command's."""
    if as_json and not command:
        cause = "With --json there is no terminal for a shell."
        raise InvalidInputError(cause, "Give a command after `--`.", code="invalid_usage")

    trial = open_trial(context)
    task = get_task(trial.ledger, task_id)
    with open_interactive_workspace(trial, task) as (workspace, env):
        if not as_json:
            raise SystemExit(workspace.attach(command or DEFAULT_SHELL_COMMAND, env=env))
        command_result = workspace.run(shlex.join(command or ()), env=env, timeout=workspace.repository.test_timeout)

    result = {
        "exit_code": command_result.exit_code,
        "stopped_by": command_result.stopped_by,
        "stdout": command_result.stdout.decode(errors="replace"),
        "stderr": command_result.stderr.decode(errors="replace"),
    }
    exit_code = ExitCode.UNFINISHED if command_result.exit_code is None else command_result.exit_code
    emit_result(as_json, result, "", exit_code)
