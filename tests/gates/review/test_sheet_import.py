"""Importing reviews from CSV sheets."""

import random

import pytest

from gates.review.records import SubmittedReview
from gates.review.sheet_import import import_review_sheets, parse_minutes
from gates.review.state import close_review_set_early, get_current_review_set
from harness.errors import InvalidInputError

HEADER = "reviewer,diff,minutes,verdict,guess,note\n"


def import_sheet(trial, template):
    """Import a sheet in which {0}, {1}, ... stand for the item ids of Ana's queue."""
    path = trial.directory / "sheet.csv"
    path.write_text(template.format(*get_current_review_set(trial.ledger).review_set.queues[0]))
    return import_review_sheets(trial, [path])


def test_import_accepts_spreadsheet_formatting(trial):
    lines = [
        "My reviews;;",
        "",
        "Diff;Reviewer;MINUTES;Verdict;Guess;Notes",
        "{0}; ana ;12,5;Merge With Changes;New;'=1",
        ";;",
        "{1};Ana;;;;",
        ";Total;12,5;;;",
    ]
    assert import_sheet(trial, "\n".join(lines) + "\n") == 1

    (review,) = trial.ledger.read_records(SubmittedReview)
    assert review.seconds == 750
    assert review.verdict == "merge_with_changes"
    assert review.guess == "challenger"
    assert trial.blobs.get_text(review.note) == "=1"


def test_import_records_one_recusal_for_both_items_of_task(trial):
    import_sheet(trial, HEADER + "Ana,{0},,step aside\nAna,{2},,Step aside\n")
    state = get_current_review_set(trial.ledger)
    assert len(state.recusals) == 1
    assert state.required_review_count == 10


@pytest.mark.parametrize(
    ("row", "expected_code"),
    [
        ("Zed,{1},5,merge", "reviewer_not_found"),
        ("Ana,nonsense,5,merge", "review_item_not_found"),
        ("Ana,{1},,merge", "invalid_review_minutes"),
        ("Ana,{1},-5,merge", "invalid_review_minutes"),
        ("Ana,{1},0,merge", "review_minutes_out_of_range"),
        ("Ana,{1},1:30,merge", "ambiguous_review_minutes"),
        ('Ana,{1},"1,250",merge', "invalid_review_minutes"),
        ("Ana,{1},5,", "invalid_review_verdict"),
        ("Ana,{1},5,merge,both", "invalid_review_guess"),
        ("Ana,{0},6,merge", "conflicting_review"),
    ],
)
def test_import_stores_nothing_if_any_row_is_invalid(trial, row, expected_code):
    original_blob_paths = set(trial.blobs.directory.iterdir())
    with pytest.raises(InvalidInputError) as raised:
        import_sheet(trial, HEADER + "Ana,{0},5,merge,,A private note\n" + row)
    assert raised.value.code == expected_code
    assert "line 3" in raised.value.cause
    assert trial.ledger.read_records(SubmittedReview) == []
    assert set(trial.blobs.directory.iterdir()) == original_blob_paths


@pytest.mark.parametrize(
    ("guess_columns", "expected_code"), [("My guess", "column_not_found"), ("guess,Guess", "duplicate_column")]
)
def test_import_rejects_renamed_or_duplicate_guess_column(trial, guess_columns, expected_code):
    with pytest.raises(InvalidInputError) as raised:
        import_sheet(trial, f"reviewer,diff,minutes,verdict,{guess_columns}\nAna,{{0}},5,merge,new\n")
    assert raised.value.code == expected_code
    assert "`guess`" in raised.value.cause


def test_import_stores_nothing_after_set_is_closed(trial):
    close_review_set_early(trial, "Done")
    original_blob_paths = set(trial.blobs.directory.iterdir())
    with pytest.raises(InvalidInputError) as raised:
        import_sheet(trial, HEADER + "Ana,{0},5,merge,,A private note\n")
    assert raised.value.code == "review_set_closed"
    assert set(trial.blobs.directory.iterdir()) == original_blob_paths


@pytest.mark.parametrize(
    ("text", "expected"), [("12", 12), ("1.25E+01", 12.5), ("12.5 min", 12.5), ("1h 5m", 65), ("1.5 Hours", 90)]
)
def test_parse_minutes_accepts_common_formats(text, expected):
    assert parse_minutes(text) == expected


def test_parse_minutes_returns_value_in_range_or_raises_invalid_input():
    fragments = [*"0129.,: hme-+٣", "min", "inf", "e99"]
    rng = random.Random(0)
    parsed_values = []
    for _ in range(3000):
        text = "".join(rng.choices(fragments, k=rng.randint(0, 6)))
        try:
            parsed_values.append(parse_minutes(text))
        except InvalidInputError as error:
            assert "12.5" in error.next_step
    assert len(parsed_values) > 100
    assert all(0 < minutes <= 24 * 60 for minutes in parsed_values)
