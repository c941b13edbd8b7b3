"""Parses the words and numbers in which result files state a run's outcome and cost."""

import math
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from gates.compare.database import ResultsDatabase
from harness.utils.csv_tables import parse_number

SCORE_PRECISION_DIGITS = 12
"""Scores are rounded before they are compared, so that 57% equals 0.57."""
CURRENCY_CHARACTERS = "$€£ \xa0"


class Outcome(IntEnum):
    """The meaning of an outcome cell. A member formats as its integer, so it can be interpolated into SQL."""

    RESOLVED = 0
    UNRESOLVED = 1
    ERROR = 2
    NOT_RUN = 3
    INVALID = 4


GRADED_OUTCOMES_SQL = f"({Outcome.RESOLVED}, {Outcome.UNRESOLVED})"
WORDS_BY_OUTCOME = {
    Outcome.RESOLVED: "true t yes y pass passed resolved solved success succeeded ok correct c ✓ ✔ ✅",
    Outcome.UNRESOLVED: "false f no n fail failed failure unresolved unsolved not_resolved incorrect i timeout ✗ ✘ ❌",
    Outcome.ERROR: "error errored",
    Outcome.NOT_RUN: "na n/a #n/a nan null none skipped - – —",
}
OUTCOMES_BY_WORD = {word: outcome for outcome, words in WORDS_BY_OUTCOME.items() for word in words.split()}
OUTCOMES_BY_SCORE: dict[float, Outcome] = {1: Outcome.RESOLVED, 0: Outcome.UNRESOLVED}


def parse_outcome(text: str, resolved_at: float | None) -> Outcome:
    """Return the outcome that `text` states.

    `resolved_at` is the lowest score that counts as resolved. Without it, a number other than 0 or 1 is invalid.
    """
    if not text:
        return Outcome.NOT_RUN
    word = text.casefold().replace(" ", "_")
    if word in OUTCOMES_BY_WORD:
        return OUTCOMES_BY_WORD[word]

    try:
        score = parse_number(text[:-1]) / 100 if text.endswith("%") else parse_number(text)
    except ValueError:
        return Outcome.INVALID
    if resolved_at is None:
        return OUTCOMES_BY_SCORE.get(score, Outcome.INVALID)
    is_resolved = round(score, SCORE_PRECISION_DIGITS) >= round(resolved_at, SCORE_PRECISION_DIGITS)
    return Outcome.RESOLVED if is_resolved else Outcome.UNRESOLVED


class ScaleConflict(NamedTuple):
    """A score with a percent sign, and a description of a number that seems to be a percentage without one."""

    percentage: str
    description: str


def find_scale_conflict(texts: Sequence[str], resolved_at: float) -> ScaleConflict | None:
    """Return a conflict if one of `texts` is a percentage, while `resolved_at` or another score is a number above 1."""
    percentage = next((text for text in texts if text.endswith("%")), None)
    if percentage is None:
        return None
    if resolved_at > 1:
        return ScaleConflict(percentage, f"--resolved-at {resolved_at:g}")
    for text in texts:
        with suppress(ValueError):
            if parse_number(text) > 1:
                return ScaleConflict(percentage, f"the score {text!r}")
    return None


def create_outcome_lookup(database: ResultsDatabase, text_query: str, resolved_at: float | None) -> str:
    """Create a table of `(text, value)` that holds the `Outcome` of each text that `text_query` selects."""
    return database.create_lookup_table(text_query, partial(parse_outcome, resolved_at=resolved_at), "tinyint")


def parse_cost(text: str) -> float:
    """Return the amount in `text`, or NaN. A cost does not affect the verdict, so an invalid one is not an error."""
    try:
        return parse_number(text.strip(CURRENCY_CHARACTERS))
    except ValueError:
        return math.nan
