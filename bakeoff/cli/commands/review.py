"""The `review` commands that need no server: `export`, `import`, `close` and `notes`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result, print_stdout, print_table
from bakeoff.cli.trials import open_trial
from bakeoff.cli.views.reviews import emit_review_results
from gates.review.notes import ReviewerNote, read_reviewer_notes
from gates.review.results import read_review_result
from gates.review.sheet_export import export_review_sheets
from gates.review.sheet_import import import_review_sheets
from gates.review.state import close_review_set_early, get_current_review_set


def export_sheets(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty directory.")],
    as_json: JsonOption = False,
) -> None:
    """Write the blinded diffs and a sheet for each reviewer, to review without a server."""
    directory_by_reviewer = export_review_sheets(open_trial(context), out)

    def print_text() -> None:
        print_table(("reviewer", "directory"), directory_by_reviewer.items())
        print_stdout(
            "\nThese hold held-out tasks: keep them from every vendor. Next: `bakeoff review import SHEET...`."
        )

    emit_result(as_json, {"folders": directory_by_reviewer}, print_text)


def import_sheets(
    context: typer.Context,
    sheets: Annotated[list[Path], typer.Argument(help="Filled sheets, as CSV.")],
    as_json: JsonOption = False,
) -> None:
    """Import reviews from filled sheets. Their minutes are marked declared.

    Rows that are still empty are skipped. If any row is invalid, nothing is imported.
    """
    trial = open_trial(context)
    imported_count = import_review_sheets(trial, sheets)
    state = get_current_review_set(trial.ledger)
    completed_count = state.completed_review_count
    required_count = state.required_review_count
    result = {"imported": imported_count, "reviews_done": completed_count, "reviews_needed": required_count}
    text = f"New rows: {imported_count}. {completed_count} of {required_count} reviews are in. Next: `bakeoff gate 2`."
    emit_result(as_json, result, text)


def close_review(
    context: typer.Context,
    why: Annotated[str, typer.Option(help="The reason, which the trial keeps.")],
    as_json: JsonOption = False,
) -> None:
    """End gate 2 before all reviews are in, and show the result.

    No more reviews are accepted, and the report says that the gate was closed early.
    """
    trial = open_trial(context)
    close_review_set_early(trial, why)
    review_set = get_current_review_set(trial.ledger).review_set
    results = [read_review_result(trial.ledger, challenger) for challenger in review_set.challengers]
    emit_review_results(trial, [result for result in results if result], as_json)


def show_notes(context: typer.Context, as_json: JsonOption = False) -> None:
    """Print the reviewers' notes, by task and agent, once gate 2 is closed."""
    notes = read_reviewer_notes(open_trial(context))
    text = "\n\n".join(map(_format_note, notes)) or "No reviewer left a note."
    emit_result(as_json, {"notes": [note.model_dump() for note in notes]}, text)


def _format_note(note: ReviewerNote) -> str:
    verdict = note.verdict.replace("_", " ")
    return f"{note.task}, {note.agent}: {verdict} ({note.reviewer})\n{textwrap.indent(note.text, '    ')}"
