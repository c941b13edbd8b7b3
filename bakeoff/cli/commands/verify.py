"""`verify`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from bakeoff.cli.options import JobsOption, JsonOption, get_trial_directory
from bakeoff.cli.output import ExitCode, emit_result, print_stdout
from bakeoff.cli.progress import open_progress_display
from harness.utils.text import truncate_list
from reports.verification.verifier import VerificationResult, verify_evidence

MAX_LISTED_CHECKS = 20


def verify_trial(
    context: typer.Context,
    bundle: Annotated[
        Path | None,
        typer.Argument(metavar="[BUNDLE]", help="evidence.zip, or a report's directory. Default: the trial."),
    ] = None,
    seal: Annotated[str | None, typer.Option(metavar="HASH", help="A seal that was kept elsewhere.")] = None,
    fingerprint: Annotated[
        str | None, typer.Option(metavar="HASH", help="A report's fingerprint that was kept elsewhere.")
    ] = None,
    regrade: Annotated[bool, typer.Option("--regrade", help="Grade the stored diffs again.")] = False,
    rebuild: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the report again from the verified evidence.")
    ] = None,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check each file, the chain and the seal, and recompute every number and label."""
    trial_directory = get_trial_directory(context)
    with open_progress_display() as progress:
        result = verify_evidence(
            trial_directory,
            bundle,
            seal,
            fingerprint=fingerprint,
            regrade=regrade,
            jobs=jobs,
            progress=progress,
            rebuild_directory=rebuild,
        )

    exit_code = ExitCode.SUCCESS
    conclusion = "Verified."
    if result.problems:
        exit_code = ExitCode.NEGATIVE
        conclusion = "NOT verified."
    elif result.unfinished:
        exit_code = ExitCode.UNFINISHED
        conclusion = "Not finished. Run `bakeoff doctor`, then this again."
    elif result.fingerprint and not result.pages_checked:
        conclusion = "The evidence is verified. The report's pages were NOT checked."

    values = {"ok": exit_code == ExitCode.SUCCESS} | asdict(result)
    emit_result(as_json, values, lambda: _print_result(result, conclusion), exit_code)


def _print_result(result: VerificationResult, conclusion: str) -> None:
    messages_by_status = {
        "ok": result.checked,
        "PROBLEM": result.problems,
        "unfinished": result.unfinished,
        "not checked": result.not_checked,
    }
    for status, messages in messages_by_status.items():
        for message in truncate_list(messages, MAX_LISTED_CHECKS):
            print_stdout(f"{status:<12} {message}")
    print_stdout()

    facts = {"The ledger gives": result.decision, "Seal": result.seal, "Report fingerprint": result.fingerprint}
    for name, value in facts.items():
        if value:
            print_stdout(f"{name}: {value}")
    print_stdout(conclusion)
