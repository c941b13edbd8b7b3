"""`init`: creation of a trial, or addition of repositories to one."""

from collections.abc import Sequence
from datetime import date
from typing import Annotated, Literal

import typer

from bakeoff.cli.options import JsonOption, get_trial_directory
from bakeoff.cli.output import emit_result, print_stdout
from bakeoff.cli.progress import open_progress_display
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.forecasts import print_task_forecast, serialize_task_forecast
from bakeoff.cli.views.proofs import print_proof, print_repair, serialize_proof
from gates.settings_repair import repair_repository_settings
from harness.errors import InvalidInputError
from harness.protocol.fields import parse_date
from suites.mining.forecast import estimate_task_counts
from suites.scaffold.proof import PLACEHOLDER_TEST_COMMAND, RepositoryProver
from suites.scaffold.protocol_file import add_repositories


def init_trial(
    context: typer.Context,
    repositories: Annotated[
        list[str], typer.Argument(metavar="REPO...", help="A clone, a package's directory inside one, or a git URL.")
    ],
    as_of: Annotated[
        str | None, typer.Option(metavar="DAY", help="End the fresh window on this day, or at the `last` commit.")
    ] = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Write the best guess without installing or running anything.")
    ] = False,
    anyway: Annotated[
        bool, typer.Option(help="Let the curator repair commands even if that exposes the tasks to an agent.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Add these repositories to protocol.yaml with commands that are proved to work, and forecast their tasks.

    For a repository that the protocol already has, check its commands, and replace them only if they fail.
    """
    named_repositories = add_repositories(get_trial_directory(context), repositories, _parse_as_of(as_of))
    proofs = []
    repair_by_name = {}
    if not no_check:
        with open_progress_display() as progress:
            progress.begin("Checking repositories", len(named_repositories))
            for repository in named_repositories:
                prover = RepositoryProver(open_trial(context), repository.name, repository.eras, progress)
                proofs.append(prover.prove_settings())
                if not prover.proof.is_proved and prover.trial.protocol.curator and prover.can_replace_settings:
                    repair_by_name[repository.name] = repair_repository_settings(prover, allow_exposure=anyway)
                progress.advance(repository.name)

    trial = open_trial(context)
    forecast = estimate_task_counts(trial)
    names = [repository.name for repository in named_repositories]
    undetected_names = [name for name in names if trial.protocol.repositories[name].test == PLACEHOLDER_TEST_COMMAND]
    failed_names = [proof.name for proof in proofs if not proof.is_proved]
    next_step = _choose_next_step(undetected_names, failed_names)

    def print_text() -> None:
        for repository in named_repositories:
            verb = "now has" if repository.is_new else "already had"
            print_stdout(f"{trial.protocol_path} {verb} {repository.name}.")
        print_stdout()
        print_task_forecast(forecast)
        print_stdout()
        for proof in proofs:
            print_proof(proof)
            if proof.name in repair_by_name:
                print_repair(repair_by_name[proof.name], trial.protocol.costs.currency)
        for name in undetected_names if no_check else []:
            print_stdout(f"No known test runner was found in {name}.")
        print_stdout(f"Next: {next_step}")

    result = {
        "protocol": str(trial.protocol_path),
        "added": [repository.name for repository in named_repositories if repository.is_new],
        "undetected": undetected_names,
        "proofs": {proof.name: serialize_proof(proof, repair_by_name.get(proof.name)) for proof in proofs},
        "next": next_step,
        "forecast": serialize_task_forecast(forecast),
    }
    emit_result(as_json, result, print_text)


def _choose_next_step(undetected_names: Sequence[str], failed_names: Sequence[str]) -> str:
    names = ", ".join(dict.fromkeys([*undetected_names, *failed_names]))
    if not names:
        return "bakeoff suite mine"
    verb = "write" if undetected_names else "correct"
    return f"{verb} `setup` and `test` for {names} in protocol.yaml, then run this command again"


def _parse_as_of(text: str | None) -> date | Literal["last"] | None:
    if text is None:
        return None
    if text.lower() == "last":
        return "last"
    try:
        return parse_date(text)
    except ValueError as error:
        raise InvalidInputError(f"--as-of {text}: {error}.", "Give a date, or `last`.", code="invalid_option") from None
