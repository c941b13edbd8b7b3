"""Export blinded diffs and a CSV sheet for each reviewer, for reviewing without the server."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gates.review.blinding.blinded_diff import BlindedDiff, BlindedFile, get_line_text, read_blinded_diff
from gates.review.blinding.git_diff import format_unified_hunks
from gates.review.records import ReviewItem
from gates.review.state import read_reviewer_names, require_open_review_set
from harness.errors import InvalidInputError
from harness.trial import Trial
from harness.utils.csv_tables import to_csv
from harness.utils.filesystem import create_output_directory

PRIVATE_DIRECTORY_MODE = 0o700
REVIEWER_INPUT_COLUMNS = ("minutes", "verdict", "guess", "note")
REVIEW_SHEET_COLUMNS = ("reviewer", "order", "diff", *REVIEWER_INPUT_COLUMNS)
REVIEWER_INSTRUCTIONS = """\
Review each .diff file in the order of its number, as you would a pull request. Its task is at the top.
A coding agent wrote it. You are not told which one, or whether the tests pass. You will meet each task more than once:
judge each diff on its own, and do not compare notes until everyone is done.

For each diff, fill in its row of sheet.csv:

  minutes  the time from opening the diff to your verdict, without breaks, such as 12 or 12.5
  verdict  merge, merge with changes, or reject; or, if you wrote the real fix, step aside
  guess    which agent wrote it: current, new, or unsure
  note     anything that you wish to add

Save the sheet as CSV (UTF-8) and send it back. These files are confidential: give them to no coding agent or chat
service, and delete them when you are done.
"""


def export_review_sheets(trial: Trial, output_directory: Path) -> dict[str, Path]:
    """Write a subdirectory for each reviewer who has pending items, and return the subdirectories by reviewer name.

    Raise `InvalidInputError` if no review set is open, or if `output_directory` is not empty or cannot be created.
    """
    state = require_open_review_set(trial.ledger)
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InvalidInputError(
            f"{output_directory} is not an empty directory.",
            "Pass a new directory to `--out`, so that no filled sheet is overwritten.",
            code="output_directory_not_empty",
        )

    diff_texts = {item.id: _format_diff(read_blinded_diff(trial.blobs, item)) for item in state.review_set.items}
    create_output_directory(output_directory, PRIVATE_DIRECTORY_MODE)

    directories = {}
    for reviewer_index, reviewer_name in enumerate(read_reviewer_names(trial, state.review_set)):
        pending_items = state.list_pending_items(reviewer_index)
        if pending_items:
            directories[reviewer_name] = output_directory / reviewer_name
            _write_reviewer_directory(directories[reviewer_name], reviewer_name, pending_items, diff_texts)
    return directories


def _write_reviewer_directory(
    directory: Path, reviewer_name: str, items: Sequence[ReviewItem], diff_texts: Mapping[str, str]
) -> None:
    """Write the numbered diffs, the sheet and the instructions. `diff_texts` is keyed by item id."""
    directory.mkdir(mode=PRIVATE_DIRECTORY_MODE)
    empty_cells = [None] * len(REVIEWER_INPUT_COLUMNS)
    rows = []
    for position, item in enumerate(items, start=1):
        (directory / f"{position:03}-{item.id}.diff").write_bytes(diff_texts[item.id].encode())
        rows.append((reviewer_name, position, item.id, *empty_cells))

    (directory / "sheet.csv").write_bytes(to_csv(REVIEW_SHEET_COLUMNS, rows))
    (directory / "README.txt").write_bytes(REVIEWER_INSTRUCTIONS.encode())


def _format_diff(diff: BlindedDiff) -> str:
    """Return a unified diff, preceded by comments that hold the statement and list the folded files."""
    statement_lines = [f"# {line}".rstrip() for line in diff.statement.splitlines()]
    folded_file_lines = [
        f"# Folded away: {file.path!r} ({file.status}, {file.fold_reason})" for file in diff.files if file.fold_reason
    ]
    patch = "".join(_format_file_diff(file) for file in diff.files if not file.fold_reason)
    return "\n".join([*statement_lines, "", *folded_file_lines, "", patch])


def _format_file_diff(file: BlindedFile) -> str:
    old_path = "/dev/null" if file.status == "added" else f"a/{file.renamed_from or file.path}"
    new_path = "/dev/null" if file.status == "deleted" else f"b/{file.path}"
    before = [get_line_text(line) for line in file.before]
    after = [get_line_text(line) for line in file.after]
    header = f"--- {_quote_if_unprintable(old_path)}\n+++ {_quote_if_unprintable(new_path)}\n"
    return header + format_unified_hunks(before, after)


def _quote_if_unprintable(path: str) -> str:
    return path if path.isprintable() else repr(path)
