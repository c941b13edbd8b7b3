"""Whether a comparison's rates are so high or so low that its tasks could not show the lead that the rule requires."""

from enum import StrEnum, auto
from typing import NamedTuple

from gates.resolution.results import Comparison

RATE_TOLERANCE = 1e-9
MAX_MARGIN = 0.5
"""A margin of this size or more leaves no room at middling rates either, so the tasks are not the cause."""


class TaskDifficulty(StrEnum):
    """Why a comparison's tasks cannot tell its agents apart."""

    TOO_EASY = auto()
    TOO_HARD = auto()


class Saturation(NamedTuple):
    """The `agent` whose rate leaves no room for a lead of more than `margin`, which is a fraction."""

    difficulty: TaskDifficulty
    agent: str
    margin: float


def find_saturation(comparison: Comparison) -> Saturation | None:
    """Return how the rates leave no room for the margin. None if they do, or if the tasks showed a lead anyway.

    Tasks are too easy if not even a perfect challenger would lead by more than its margin, and too hard if neither
    rate exceeds that margin. If only the incumbent needs a lead, the sides are exchanged.
    """
    difference = comparison.difference
    if difference is None:
        return None

    margin = max(comparison.challenger_margin or 0, 0)
    opponent = comparison.incumbent
    if not margin and (comparison.incumbent_margin or 0) > 0:
        margin = comparison.incumbent_margin or 0
        opponent = comparison.challenger

    if margin >= MAX_MARGIN:
        return None

    has_winner = comparison.verdict in ("challenger_wins", "incumbent_holds")
    is_lead_detected = difference.low > 0 or difference.high < 0
    if is_lead_detected and (has_winner or abs(difference.estimate) > margin + RATE_TOLERANCE):
        return None

    rate_by_agent = {name: side.rate for name, side in comparison.agents.items()}
    if 1 - rate_by_agent[opponent] <= margin + RATE_TOLERANCE:
        return Saturation(TaskDifficulty.TOO_EASY, opponent, margin)
    best_agent = max(rate_by_agent, key=rate_by_agent.__getitem__)
    if rate_by_agent[best_agent] <= margin + RATE_TOLERANCE:
        return Saturation(TaskDifficulty.TOO_HARD, best_agent, margin)
    return None
