"""The entry point: runs a command, and converts each failure to a message and an exit code."""

import gc
import io
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from bakeoff.cli.output import print_stderr
from bakeoff.cli.registry import LazyCommandGroup
from bakeoff.cli.verbosity import VerboseOption
from harness.errors import BakeoffError, InfrastructureError, InvalidInputError, convert_os_error

GC_THRESHOLD = 50_000
"""Imports create many objects and almost no garbage, so frequent collections only delay start-up."""

app = typer.Typer(cls=LazyCommandGroup, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(is_requested: bool) -> None:
    if not is_requested:
        return
    from importlib.metadata import version  # Lazy: it is slow to import.

    print(f"bakeoff {version('bakeoff')}")
    raise typer.Exit


@app.callback()
def parse_global_options(
    context: typer.Context,
    trial_directory: Annotated[Path, typer.Option("-C", metavar="DIR", help="The trial directory.")] = Path(),
    verbose: VerboseOption = False,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Run a fair, pre-registered trial of coding agents on your own repositories.

    New here? Try `bakeoff demo`, then `bakeoff init REPO`. `bakeoff status` always gives the next step.
    """
    context.obj = trial_directory


def main() -> None:
    """Run the command in `sys.argv`, and exit with its exit code."""
    _configure_process()
    try:
        sys.exit(app(prog_name="bakeoff", standalone_mode=False))
    except typer.TyperException as error:
        _exit_with_usage_error(error)
    except BakeoffError as error:
        _exit_with_error(error)
    except OSError as error:
        _exit_with_error(convert_os_error(error))
    except Exception:
        # Python would exit with 1, which a script reads as "unresolved", "DISCARD" or "a leak".
        print_stderr(traceback.format_exc())
        next_step = "Report it, with the traceback above."
        _exit_with_error(InfrastructureError("This is a bug in bakeoff.", next_step, code="internal_error"))


def _configure_process() -> None:
    """Apply the process-wide settings that suit the command, and that the Python API must not impose on its caller."""
    gc.set_threshold(GC_THRESHOLD)
    # Plugin discovery reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may lack a character of the output.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _handle_interrupt)
    signal.signal(signal.SIGINT, _handle_interrupt)


def _handle_interrupt(_signal_number: int, _frame: object) -> NoReturn:
    raise InfrastructureError("Interrupted.", "Run the same command again to resume.", code="interrupted")


def _exit_with_error(error: BakeoffError) -> NoReturn:
    print_stderr(f"bakeoff: {error.cause}\nNext: {error.next_step}")
    if "--json" in sys.argv:
        print(json.dumps({"error": error.cause, "next": error.next_step, "code": error.code}))
    sys.exit(error.exit_code)


def _exit_with_usage_error(error: typer.TyperException) -> NoReturn:
    message = error.format_message()
    # typer reports a group without a command as an error whose message is the group's help.
    if message.startswith("Usage:"):
        print_stderr(message)
        sys.exit(InvalidInputError.exit_code)

    if getattr(error, "option_name", None) in ("-C", "--json"):
        next_step = "Write `bakeoff -C DIR COMMAND --json`."
    else:
        context = getattr(error, "ctx", None)
        command_path = context.command_path if context else "bakeoff"
        next_step = f"See `{command_path} --help`."
    _exit_with_error(InvalidInputError(message, next_step, code="invalid_usage"))
