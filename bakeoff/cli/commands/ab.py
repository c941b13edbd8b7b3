"""`ab`: keep or discard a change, by its scores."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel, ValidationError

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import ExitCode, emit_result, print_stdout, print_table
from bakeoff.cli.progress import open_progress_display
from harness.errors import InvalidInputError
from harness.protocol.repository import Repository
from harness.protocol.sandbox import SandboxSettings
from harness.scoring.ab_runner import AbRequest, AbResult, run_ab_comparison
from harness.scoring.formatting import METRIC_TABLE_COLUMNS, format_metric_row, iter_verdict_notes
from harness.scoring.settings import ScoringSettings

MAX_LOG_LINES = 20
MAX_LINE_CHARACTERS = 500


def run_ab(
    source: Annotated[str, typer.Argument(metavar="REPO", help="A path or a git URL. It is never written to.")],
    candidates: Annotated[
        list[str], typer.Argument(metavar="PATCH...", help="Patch files, git refs, or a working tree's directory.")
    ],
    score: Annotated[str, typer.Option(metavar="CMD", help="A shell line that prints one JSON object.")],
    run: Annotated[
        str | None,
        typer.Option(metavar="CMD", help="Executes each side without /hidden, for --score. Timed as run_seconds."),
    ] = None,
    generate: Annotated[
        str | None, typer.Option(metavar="CMD", help="Writes the inputs of --run to $BAKEOFF_DATA, once.")
    ] = None,
    quality: Annotated[list[str] | None, typer.Option(metavar="KEY", help="A key for which more is better.")] = None,
    speed: Annotated[list[str] | None, typer.Option(metavar="KEY", help="A key for which less is better.")] = None,
    control: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A key that must stay within 5%, or as in KEY=2% or KEY=+-3."),
    ] = None,
    protect: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Restored in each candidate, like the files that CMD names."),
    ] = None,
    base: Annotated[str, typer.Option(metavar="REF", help="What to compare with.")] = "HEAD",
    setup: Annotated[
        str | None, typer.Option(metavar="CMD", help="Runs once on the base, with network. Cached.")
    ] = None,
    build: Annotated[str | None, typer.Option(metavar="CMD", help="Runs once for each side, without network.")] = None,
    hidden: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A scorer or labels from outside, read-only at /hidden.")
    ] = None,
    rounds: Annotated[int, typer.Option(metavar="N", help="Scores of each side. At least 5.")] = 7,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="The limit of one command.")] = "10m",
    memory: Annotated[str, typer.Option(metavar="SIZE", help="The memory limit of one fork.")] = "4G",
    backend: Annotated[str, typer.Option(metavar="NAME", help="bubblewrap, podman or docker.")] = "bubblewrap",
    image: Annotated[
        str | None, typer.Option(metavar="NAME", help="An OCI image or root, instead of the host's.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the rounds, table, plot and kept diffs. Default: the cache.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score changes against their base, and say KEEP or DISCARD. It needs no trial.

    KEEP needs no worse quality, no worse speed, no control that moved, and something better by more than the base's
    own noise. The exit code is 0 if any candidate is kept, and 1 if none is.
    """
    scoring_settings = _validate_options(
        ScoringSettings,
        score=score,
        run=run,
        generate=generate,
        rounds=rounds,
        timeout=timeout,
        quality=quality,
        speed=speed,
        control=control,
        protect=protect,
    )
    repository = _validate_options(
        Repository,
        source=source,
        branch=base,
        image=image,
        dependency_paths="*",
        setup=setup,
        build=build,
        test="; ".join(scoring_settings.commands),
        test_timeout=timeout,
    )
    sandbox_settings = _validate_options(SandboxSettings, backend=backend, memory=memory)
    request = AbRequest(repository, candidates, scoring_settings, sandbox_settings, hidden, out)

    atexit.register(gc.freeze)  # Otherwise the interpreter's last collections traverse all of matplotlib's objects.
    with open_progress_display() as progress:
        result = run_ab_comparison(request, progress)

    should_keep_any = any(verdict.should_keep for verdict in result.comparison.verdicts)
    exit_code = ExitCode.SUCCESS if should_keep_any else ExitCode.NEGATIVE
    emit_result(as_json, result.build_summary(), lambda: _print_result(result), exit_code)


def _validate_options[M: BaseModel](model: type[M], **options: object) -> M:
    """Build `model` from the options that are not None. Raise `InvalidInputError` for the first invalid one."""
    values = {name: value for name, value in options.items() if value is not None}
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
        location = " ".join(map(str, details["loc"]))
        subject = f"--{location}" if location else "The options"
        message = details.get("ctx", {}).get("error", details["msg"])
        raise InvalidInputError(f"{subject}: {message}.", "See `bakeoff ab --help`.", code="invalid_option") from None


def _print_result(result: AbResult) -> None:
    named_verdicts = zip(result.candidate_names, result.comparison.verdicts, strict=True)
    for candidate_number, (name, verdict) in enumerate(named_verdicts, start=1):
        print_stdout(f"{verdict.label}  {name}\n{verdict.detail}")
        if verdict.metrics:
            print_table(METRIC_TABLE_COLUMNS, map(format_metric_row, verdict.metrics))
        log_lines = verdict.log.splitlines()[-MAX_LOG_LINES:]
        for line in (*iter_verdict_notes(verdict), *log_lines):
            print_stdout(line[:MAX_LINE_CHARACTERS])
        if artifact_path := result.get_artifact_path(candidate_number, verdict):
            artifact_name = "Kept diff" if verdict.should_keep else "Log"
            print_stdout(f"{artifact_name}: {artifact_path}")
        print_stdout()
    print_stdout(f"Medians of {result.comparison.scoring.rounds} rounds against {result.base_commit[:12]}.")
    print_stdout(f"Rounds, Markdown table and plot: {result.output_directory}")
