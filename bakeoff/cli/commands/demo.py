"""`demo`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, override

import typer

from bakeoff.cli.options import JobsOption, JsonOption, NoPdfOption, get_trial_directory
from bakeoff.cli.output import emit_result, print_stderr, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.views.reports import print_published_report, serialize_published_report
from bakeoff.demo.scenario import open_or_create_demo_trial, run_demo_steps
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from reports.publish import publish_report

DEFAULT_DEMO_DIRECTORY = "bakeoff-demo"


class _BarOnlyProgress(ProgressReporter):
    """Forwards counts and drops messages, since hundreds of lines would hide the demo's steps."""

    def __init__(self, delegate: ProgressReporter) -> None:
        self._delegate = delegate

    @override
    def begin(self, description: str, total: int) -> None:
        self._delegate.begin(description, total)

    @override
    def advance(self, message: str = "") -> None:
        self._delegate.advance()


def run_demo(
    context: typer.Context,
    directory: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A new directory. Default: bakeoff-demo.")
    ] = None,
    jobs: JobsOption = None,
    no_pdf: NoPdfOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a whole SIMULATED trial on a sample repository. It needs no network and no key."""
    trial = open_or_create_demo_trial(get_trial_directory(context) / (directory or DEFAULT_DEMO_DIRECTORY))
    print_stderr(
        "SIMULATED: the agents and reviewers are scripts. The git history, sandboxes, tests and ledger are real.\n"
    )
    with open_progress_display() as progress:
        step_progress = _BarOnlyProgress(progress) if sys.stderr.isatty() else NULL_PROGRESS
        for step in run_demo_steps(trial, jobs, step_progress):
            progress.log_message(f"bakeoff {step.command}\n    {step.summary}")

    print_stderr("bakeoff report --bundle\n")
    published = publish_report(trial, include_pdf=not no_pdf, include_bundle=True)

    def print_text() -> None:
        print_published_report(published)
        quoted_directory = shlex.quote(str(trial.directory))
        print_stdout(f"Next: bakeoff -C {quoted_directory} verify; or start your own with bakeoff init REPO")

    emit_result(as_json, serialize_published_report(published) | {"trial": trial.directory}, print_text)
