"""Scripted reviews, for the demo and for rehearsals. Every result that uses one is labelled SIMULATED."""

import random
from collections.abc import Mapping
from typing import get_args

from gates.review.records import SECONDS_PER_MINUTE, ReviewVerdict, SideGuess, SubmittedReview
from gates.review.state import read_unblinding_key, record_reviewer_responses, require_open_review_set
from harness.errors import InvalidInputError
from harness.storage.attempts import read_attempts
from harness.trial import Trial

# The weights of merge, merge with changes, and reject.
RESOLVED_VERDICT_WEIGHTS = (7, 2.5, 0.5)
UNRESOLVED_VERDICT_WEIGHTS = (0.5, 2.5, 7)


def submit_simulated_reviews(trial: Trial, minutes: Mapping[str, float], *, spread: float = 0.1, seed: int = 0) -> int:
    """Submit every pending review of the open set, which closes it, and return the number submitted.

    A review of an agent's diff takes `minutes[agent]`, times log-normal noise with sigma `spread`, times a log-normal
    task difficulty with twice that sigma. Guesses are random. The same `seed` always gives the same result.
    Raise `InvalidInputError` if no set is open, or if `minutes` lacks a positive value for one of its agents.
    """
    state = require_open_review_set(trial.ledger)
    for agent in state.review_set.configurations:
        if not minutes.get(agent, 0) > 0:
            raise InvalidInputError(
                f"`minutes` has no positive value for {agent!r}.",
                "Give a positive time for each agent in the review set.",
                code="invalid_review_minutes",
            )

    origins = read_unblinding_key(trial, state.review_set).origins
    attempts = read_attempts(trial.ledger)
    reviews = []
    for reviewer_index in state.reviewer_indexes:
        for item in state.list_pending_items(reviewer_index):
            origin = origins[item.id]
            is_resolved = origin.attempt in attempts and attempts[origin.attempt].outcome == "resolved"
            verdict_weights = RESOLVED_VERDICT_WEIGHTS if is_resolved else UNRESOLVED_VERDICT_WEIGHTS

            # The seeds use the task and the agent, because item ids and queue positions are random.
            task_index = state.review_set.tasks.index(item.task)
            difficulty = random.Random(f"{seed} {task_index}").lognormvariate(0, 2 * spread)
            rng = random.Random(f"{seed} {reviewer_index} {task_index} {origin.agent}")
            review = SubmittedReview(
                review_set=state.review_set.id,
                reviewer=reviewer_index,
                item=item.id,
                seconds=SECONDS_PER_MINUTE * minutes[origin.agent] * difficulty * rng.lognormvariate(0, spread),
                timing="simulated",
                verdict=rng.choices(get_args(ReviewVerdict), verdict_weights)[0],
                guess=rng.choice(get_args(SideGuess)),
            )
            reviews.append(review)
    return record_reviewer_responses(trial, reviews)
