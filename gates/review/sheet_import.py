"""Import reviews from filled CSV sheets."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from gates.review.records import (
    MAX_NOTE_LENGTH,
    SECONDS_PER_MINUTE,
    ReviewerRecusal,
    ReviewVerdict,
    SideGuess,
    SubmittedReview,
)
from gates.review.sheet_export import REVIEW_SHEET_COLUMNS, REVIEWER_INPUT_COLUMNS
from gates.review.state import (
    ReviewerResponse,
    ReviewSetState,
    find_reviewer_index,
    get_current_review_set,
    read_reviewer_names,
    record_reviewer_responses,
    require_open_review_set,
)
from harness.errors import InvalidInputError
from harness.trial import Trial
from harness.utils.csv_tables import normalize_column_name, parse_number, read_csv_table
from harness.utils.hashing import hash_bytes

REQUIRED_COLUMNS = ("reviewer", "diff", "minutes", "verdict")
VERDICT_BY_SHEET_VALUE: dict[str, ReviewVerdict] = {
    **dict.fromkeys(("merge", "merged", "approve", "approved"), "merge"),
    **dict.fromkeys(("merge_with_changes", "merge_w_changes", "with_changes", "changes"), "merge_with_changes"),
    **dict.fromkeys(("reject", "rejected"), "reject"),
}
GUESS_BY_SHEET_VALUE: dict[str, SideGuess] = {
    **dict.fromkeys(("current", "current_agent", "incumbent"), "incumbent"),
    **dict.fromkeys(("new", "new_agent", "challenger"), "challenger"),
    **dict.fromkeys(("", "unsure", "can_t_tell", "cant_tell", "cannot_tell", "don_t_know", "not_sure"), "unsure"),
}
RECUSAL_SHEET_VALUES = ("step_aside", "stepped_aside", "aside")
DIFF_FILE_AFFIX_PATTERN = re.compile(r"^\d+-|\.diff$")
"""The parts of an exported diff's file name that surround the item id."""
DURATION_PATTERN = re.compile(
    r"(?:(?P<hours>[\d.,]+) ?h(?:rs?|ours?)? ?)?(?:(?P<minutes>[\d.,]+(?:e[+-]?\d+)?) ?(?:m|mins?|minutes?)?\.?)?"
)
MINUTES_PER_HOUR = 60
MAX_REVIEW_MINUTES = 24 * MINUTES_PER_HOUR
MAX_DURATION_LENGTH = 59
MAX_QUOTED_CELL_LENGTH = 60
MAX_SHEET_BYTES = 32 * 1024**2


@dataclass(frozen=True)
class _SheetRow:
    """A parsed row. `location` is its file and line. `note` is the content of the review's note blob, or empty."""

    location: str
    response: ReviewerResponse
    note: bytes


def import_review_sheets(trial: Trial, paths: Sequence[Path]) -> int:
    """Record the reviews and recusals in the sheets at `paths`, and return the number that were new.

    Raise `InvalidInputError`, and store nothing, if a row is invalid or conflicts with another review, or if a row is
    new and the review set is closed.
    """
    with trial.ledger.acquire_write_lock():
        state = get_current_review_set(trial.ledger)
        reviewer_names = read_reviewer_names(trial, state.review_set)
        rows = chain.from_iterable(_read_sheet(path, state, reviewer_names) for path in paths)
        new_rows = _select_new_rows(rows, state)
        if new_rows:
            require_open_review_set(trial.ledger)

        for row in new_rows:
            if row.note:
                trial.blobs.put(row.note)
        return record_reviewer_responses(trial, [row.response for row in new_rows])


def _select_new_rows(rows: Iterable[_SheetRow], state: ReviewSetState) -> list[_SheetRow]:
    """Return the rows that are not yet recorded, without duplicates. Raise if two reviews of one item conflict."""
    first_reviews = dict(state.reviews)
    new_rows: dict[ReviewerResponse, _SheetRow] = {}
    for row in rows:
        response = row.response
        if isinstance(response, SubmittedReview):
            first_review = first_reviews.setdefault((response.reviewer, response.item), response)
            if response != first_review:
                raise InvalidInputError(
                    f"{row.location}: this reviewer has already submitted a different review of {response.item}.",
                    "A submitted review is final. Remove the row, or restore its earlier values.",
                    code="conflicting_review",
                )
        if state.is_new_response(response):
            new_rows.setdefault(response, row)
    return list(new_rows.values())


def _read_sheet(path: Path, state: ReviewSetState, reviewer_names: Sequence[str]) -> Iterator[_SheetRow]:
    """Yield the filled rows. An error in a row is raised with the row's file and line."""
    table = read_csv_table(path, "review sheet", expected_columns=REVIEW_SHEET_COLUMNS, max_bytes=MAX_SHEET_BYTES)
    for column in REQUIRED_COLUMNS:
        table.require_column(column)
    # `guess` is optional, but if the column were renamed, every guess would silently become "unsure".
    if any("guess" in normalize_column_name(name) for name in table.header):
        table.require_column("guess")

    for line_number, cells in table.iter_records():
        is_filled = any(cells.get(column) for column in REVIEWER_INPUT_COLUMNS)
        if not is_filled or _is_total_row(cells, reviewer_names):
            continue

        location = f"{path}, line {line_number}"
        try:
            row = _parse_row(location, cells, state, reviewer_names)
        except InvalidInputError as error:
            raise InvalidInputError(f"{location}: {error.cause}", error.next_step, code=error.code) from None
        yield row


def _is_total_row(cells: Mapping[str, str], reviewer_names: Sequence[str]) -> bool:
    """Return whether the row has no diff, verdict or reviewer, like a sum of minutes added below the reviews."""
    has_reviewer = cells["reviewer"].casefold() in map(str.casefold, reviewer_names)
    return not (cells["diff"] or cells["verdict"] or has_reviewer)


def _parse_row(
    location: str, cells: Mapping[str, str], state: ReviewSetState, reviewer_names: Sequence[str]
) -> _SheetRow:
    reviewer_index = find_reviewer_index(reviewer_names, cells["reviewer"])
    item = state.items_by_id.get(DIFF_FILE_AFFIX_PATTERN.sub("", cells["diff"].lower()))
    if item is None:
        raise InvalidInputError(
            f"The review set has no diff {_quote_cell(cells['diff'])}.",
            "Use a sheet from `bakeoff review export`.",
            code="review_item_not_found",
        )

    if normalize_column_name(cells["verdict"]) in RECUSAL_SHEET_VALUES:
        recusal = ReviewerRecusal(review_set=state.review_set.id, reviewer=reviewer_index, task=item.task)
        return _SheetRow(location, recusal, note=b"")

    note = _parse_note(cells.get("note", cells.get("notes", "")))
    review = SubmittedReview(
        review_set=state.review_set.id,
        reviewer=reviewer_index,
        item=item.id,
        seconds=SECONDS_PER_MINUTE * parse_minutes(cells["minutes"]),
        timing="declared",
        verdict=_parse_verdict(cells["verdict"]),
        guess=_parse_guess(cells.get("guess", "")),
        note=hash_bytes(note) if note else None,  # A blob's id is its hash. It is stored once all rows are valid.
    )
    return _SheetRow(location, review, note)


def _parse_note(text: str) -> bytes:
    if len(text) > MAX_NOTE_LENGTH:
        raise InvalidInputError(
            f"The note has {len(text):,} characters; the limit is {MAX_NOTE_LENGTH:,}.",
            "Shorten it.",
            code="review_note_too_long",
        )
    return text.encode()


def _parse_verdict(text: str) -> ReviewVerdict:
    verdict = VERDICT_BY_SHEET_VALUE.get(normalize_column_name(text))
    if verdict is None:
        raise InvalidInputError(
            f"{_quote_cell(text)} is not a verdict.",
            "Write merge, merge with changes, reject or step aside.",
            code="invalid_review_verdict",
        )
    return verdict


def _parse_guess(text: str) -> SideGuess:
    guess = GUESS_BY_SHEET_VALUE.get(normalize_column_name(text))
    if guess is None:
        raise InvalidInputError(
            f"{_quote_cell(text)} is not a guess.", "Write current, new or unsure.", code="invalid_review_guess"
        )
    return guess


def parse_minutes(text: str) -> float:
    """Return the minutes in a duration such as `12`, `12,5`, `12 min` or `1h 5m`.

    Raise `InvalidInputError` if `text` is malformed, ambiguous (`1:30`, `1,250`), not positive, or longer than a day.
    """
    next_step = "Write the minutes as a number, such as 12 or 12.5."
    if ":" in text:
        raise InvalidInputError(
            f"{_quote_cell(text)} could mean hours:minutes or minutes:seconds.",
            next_step,
            code="ambiguous_review_minutes",
        )

    match = DURATION_PATTERN.fullmatch(text.lower()) if 0 < len(text) <= MAX_DURATION_LENGTH else None
    if match is None:
        raise InvalidInputError(
            f"{_quote_cell(text)} is not a number of minutes.", next_step, code="invalid_review_minutes"
        )

    try:
        minutes = MINUTES_PER_HOUR * parse_number(match["hours"] or "0") + parse_number(match["minutes"] or "0")
    except ValueError as error:
        raise InvalidInputError(f"{error}.", next_step, code="invalid_review_minutes") from None

    if not 0 < minutes <= MAX_REVIEW_MINUTES:
        raise InvalidInputError(
            f"{text!r} is out of range: a review takes more than 0 and at most {MAX_REVIEW_MINUTES} minutes.",
            next_step,
            code="review_minutes_out_of_range",
        )
    return minutes


def _quote_cell(text: str) -> str:
    return repr(text[:MAX_QUOTED_CELL_LENGTH])
