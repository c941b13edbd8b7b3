"""Gate 2's result. It is computed from the ledger alone, so it can be verified without any private blob."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean, geometric_mean, median
from typing import Literal, NamedTuple, get_args

from gates.review.records import SECONDS_PER_MINUTE, ReviewVerdict, SubmittedReview, UnblindingKey
from gates.review.state import ReviewSetState, read_review_sets
from gates.review.statistics import (
    Ratio,
    compute_bang_index,
    compute_krippendorff_alpha,
    compute_raw_agreement,
    compute_review_time_ratio,
)
from harness.statistics.intervals import Interval, compute_rate_interval
from harness.storage.ledger import FrozenModel, Ledger

RANDOM_GUESS_PROBABILITY = 0.5

ConfigurationHashes = Mapping[str, str]
"""Configuration hashes, by agent name."""
ReviewTimeVerdict = Literal["pending", "not_worse", "worse", "not_measured"]

# The names and fields of the models below are part of the report's JSON Schema.


class VerdictShare(FrozenModel):
    """The number, share and median time of one agent's reviews that gave one verdict."""

    reviews: int
    share: float
    median_minutes: float | None


class Side(FrozenModel):
    """Statistics of one agent's diffs, over the reviews from which the ratio is computed."""

    agent: str
    reviews: int
    minutes: float
    """The geometric mean, with equal weight for each task. The ratio is the quotient of the two sides' values."""
    median_minutes: float
    mean_minutes: float
    verdicts: dict[ReviewVerdict, VerdictShare]
    median_lines: float
    folded_files: int
    treatments: dict[str, int]


class TaskMinutes(FrozenModel):
    """Each side's review time on one task, as the geometric mean over reviewers."""

    task: str
    incumbent: float
    challenger: float


class Agreement(FrozenModel):
    """Agreement between reviewers' verdicts. Both are null with one reviewer, and `alpha` is null if all agree."""

    alpha: float | None
    raw: float | None


class Blinding(FrozenModel):
    """The accuracy of the reviewers' guesses at the side that wrote each diff."""

    right: int
    wrong: int
    unsure: int
    bang_index: float
    rate: Interval | None
    """The share of correct guesses, among those that named a side."""
    unblinded: bool | None
    """Whether the interval of `rate` lies above one half."""


class Findings(FrozenModel):
    """The measurements of a closed review set, over the tasks of which a reviewer read both diffs."""

    ratio: Ratio
    incumbent: Side
    challenger: Side
    tasks: tuple[TaskMinutes, ...]
    agreement: Agreement
    blinding: Blinding


class ReviewResult(FrozenModel):
    """The progress and verdict of one review set, for one challenger."""

    review_set: str
    incumbent: str
    challenger: str
    configurations: dict[str, str]
    verdict: ReviewTimeVerdict
    """`not_measured` means that the set is closed, and that no reviewer read both diffs of any task."""
    not_worse_ratio: float
    reviewers: int
    reviews_done: int
    reviews_needed: int
    declared_reviews: int
    """The number of `reviews_done` whose time was imported from a sheet, not observed."""
    stepped_aside: int
    """The number of recusals."""
    tasks_drawn: int
    no_diff: dict[str, tuple[str, ...]]
    closed_early: bool
    first_review: int | None
    """The ledger entry number of the set's first review."""
    other_sets: int
    """The number of other review sets that include this challenger."""
    simulated: bool
    findings: Findings | None
    """None if not measured, and while pending, so that results by side stay hidden."""

    @property
    def not_worse(self) -> bool | None:
        """Whether the review time is not worse, or None if it is pending or was not measured."""
        return {"not_worse": True, "worse": False}.get(self.verdict)


class _ReviewPair(NamedTuple):
    """One reviewer's reviews of both diffs of one task."""

    challenger: SubmittedReview
    incumbent: SubmittedReview


def read_review_result(
    ledger: Ledger, challenger: str, configurations: ConfigurationHashes | None = None
) -> ReviewResult | None:
    """Return the result of the latest review set that includes `challenger`, or None if there is none.

    If `configurations` is given, consider only the sets in which both sides have those configuration hashes.
    """
    states = [state for state in read_review_sets(ledger) if challenger in state.review_set.challengers]
    matching_states = [
        state for state in states if configurations is None or matches_configurations(state, challenger, configurations)
    ]
    if not matching_states:
        return None

    state = matching_states[-1]
    first_review_number = _find_first_review_number(ledger, state.review_set.id)
    return _build_result(state, challenger, first_review_number, other_set_count=len(states) - 1)


def matches_configurations(state: ReviewSetState, challenger: str, configurations: ConfigurationHashes) -> bool:
    """Return whether the set includes `challenger`, and both it and the incumbent have the given hashes."""
    review_set = state.review_set
    if challenger not in review_set.challengers:
        return False
    agents = (review_set.incumbent, challenger)
    return all(configurations.get(agent) == review_set.configurations[agent] for agent in agents)


def _find_first_review_number(ledger: Ledger, review_set_id: str) -> int | None:
    for entry in ledger.read_entries(SubmittedReview):
        if entry.record.review_set == review_set_id:
            return entry.number
    return None


def _build_result(
    state: ReviewSetState, challenger: str, first_review_number: int | None, other_set_count: int
) -> ReviewResult:
    review_set = state.review_set
    agents = (review_set.incumbent, challenger)
    findings = _compute_findings(state, state.closing_record.key, challenger) if state.closing_record else None
    counted_reviews = [
        review
        for review in state.reviews.values()
        if (review.reviewer, state.items_by_id[review.item].task) not in state.recusals
    ]
    return ReviewResult(
        review_set=review_set.id,
        incumbent=review_set.incumbent,
        challenger=challenger,
        configurations={agent: review_set.configurations[agent] for agent in agents},
        verdict=_decide_verdict(state, findings),
        not_worse_ratio=review_set.not_worse_ratio,
        reviewers=len(review_set.queues),
        reviews_done=state.completed_review_count,
        reviews_needed=state.required_review_count,
        declared_reviews=sum(review.timing == "declared" for review in counted_reviews),
        stepped_aside=len(state.recusals),
        tasks_drawn=len(review_set.tasks),
        no_diff={agent: review_set.no_diff[agent] for agent in agents},
        closed_early=bool(state.closing_record and state.closing_record.why),
        first_review=first_review_number,
        other_sets=other_set_count,
        simulated=review_set.simulated or any(review.timing == "simulated" for review in state.reviews.values()),
        findings=findings,
    )


def _decide_verdict(state: ReviewSetState, findings: Findings | None) -> ReviewTimeVerdict:
    if not state.closing_record:
        return "pending"
    if not findings:
        return "not_measured"
    return "not_worse" if findings.ratio.is_at_most(state.review_set.not_worse_ratio) else "worse"


def _compute_findings(state: ReviewSetState, key: UnblindingKey, challenger: str) -> Findings | None:
    """Return None if no reviewer read both diffs of any task."""
    pairs_by_task = _collect_review_pairs(state, key, challenger)
    if not pairs_by_task:
        return None

    challenger_reviews_per_task = []
    incumbent_reviews_per_task = []
    seconds_per_task = []
    task_minutes = []
    for task_id, pairs in pairs_by_task.items():
        challenger_reviews = [pair.challenger for pair in pairs]
        incumbent_reviews = [pair.incumbent for pair in pairs]
        challenger_reviews_per_task.append(challenger_reviews)
        incumbent_reviews_per_task.append(incumbent_reviews)
        seconds_per_task.append([(pair.challenger.seconds, pair.incumbent.seconds) for pair in pairs])
        task_minutes.append(
            TaskMinutes(
                task=task_id,
                incumbent=geometric_mean(_list_minutes(incumbent_reviews)),
                challenger=geometric_mean(_list_minutes(challenger_reviews)),
            )
        )

    return Findings(
        ratio=compute_review_time_ratio(seconds_per_task),
        incumbent=_summarize_side(incumbent_reviews_per_task, key),
        challenger=_summarize_side(challenger_reviews_per_task, key),
        tasks=tuple(task_minutes),
        agreement=_compute_agreement(challenger_reviews_per_task + incumbent_reviews_per_task),
        blinding=_summarize_guesses(pairs_by_task.values()),
    )


def _collect_review_pairs(state: ReviewSetState, key: UnblindingKey, challenger: str) -> dict[str, list[_ReviewPair]]:
    """Return the pairs by task id, excluding recused reviewers. A task without pairs is omitted."""
    item_ids = {(item.task, key.origins[item.id].agent): item.id for item in state.review_set.items}
    pairs_by_task = defaultdict(list)
    for task_id in state.review_set.tasks:
        challenger_item_id = item_ids.get((task_id, challenger))
        incumbent_item_id = item_ids.get((task_id, state.review_set.incumbent))
        if challenger_item_id is None or incumbent_item_id is None:
            continue
        for reviewer_index in state.reviewer_indexes:
            challenger_review = state.reviews.get((reviewer_index, challenger_item_id))
            incumbent_review = state.reviews.get((reviewer_index, incumbent_item_id))
            if challenger_review and incumbent_review and (reviewer_index, task_id) not in state.recusals:
                pairs_by_task[task_id].append(_ReviewPair(challenger_review, incumbent_review))
    return pairs_by_task


def _list_minutes(reviews: Sequence[SubmittedReview]) -> list[float]:
    return [review.seconds / SECONDS_PER_MINUTE for review in reviews]


def _summarize_side(reviews_per_diff: Sequence[Sequence[SubmittedReview]], key: UnblindingKey) -> Side:
    all_reviews = [review for reviews in reviews_per_diff for review in reviews]
    all_minutes = _list_minutes(all_reviews)
    minutes_per_diff = [geometric_mean(_list_minutes(reviews)) for reviews in reviews_per_diff]
    origins = [key.origins[reviews[0].item] for reviews in reviews_per_diff]
    treatment_counts = sum((Counter(origin.treatments) for origin in origins), Counter[str]())
    return Side(
        agent=origins[0].agent,
        reviews=len(all_reviews),
        minutes=geometric_mean(minutes_per_diff),
        median_minutes=median(all_minutes),
        mean_minutes=fmean(all_minutes),
        verdicts={verdict: _summarize_verdict(all_reviews, verdict) for verdict in get_args(ReviewVerdict)},
        median_lines=median(origin.lines for origin in origins),
        folded_files=sum(origin.folded_files for origin in origins),
        treatments=dict(treatment_counts),
    )


def _summarize_verdict(reviews: Sequence[SubmittedReview], verdict: ReviewVerdict) -> VerdictShare:
    minutes = _list_minutes([review for review in reviews if review.verdict == verdict])
    return VerdictShare(
        reviews=len(minutes), share=len(minutes) / len(reviews), median_minutes=median(minutes) if minutes else None
    )


def _compute_agreement(reviews_per_diff: Sequence[Sequence[SubmittedReview]]) -> Agreement:
    verdicts_per_diff = [[review.verdict for review in reviews] for reviews in reviews_per_diff]
    return Agreement(alpha=compute_krippendorff_alpha(verdicts_per_diff), raw=compute_raw_agreement(verdicts_per_diff))


def _summarize_guesses(pairs_per_task: Collection[Sequence[_ReviewPair]]) -> Blinding:
    task_tallies = []  # (correct guesses, guesses that named a side)
    unsure_count = 0
    for pairs in pairs_per_task:
        challenger_guesses = Counter(pair.challenger.guess for pair in pairs)
        incumbent_guesses = Counter(pair.incumbent.guess for pair in pairs)
        task_correct_count = challenger_guesses["challenger"] + incumbent_guesses["incumbent"]
        task_incorrect_count = challenger_guesses["incumbent"] + incumbent_guesses["challenger"]
        unsure_count += challenger_guesses["unsure"] + incumbent_guesses["unsure"]
        if task_correct_count or task_incorrect_count:
            task_tallies.append((task_correct_count, task_correct_count + task_incorrect_count))

    correct_count = sum(correct for correct, _ in task_tallies)
    incorrect_count = sum(total - correct for correct, total in task_tallies)
    rate = compute_rate_interval(task_tallies) if task_tallies else None
    return Blinding(
        right=correct_count,
        wrong=incorrect_count,
        unsure=unsure_count,
        bang_index=compute_bang_index(correct_count, incorrect_count, unsure_count),
        rate=rate,
        unblinded=rate.low > RANDOM_GUESS_PROBABILITY if rate else None,
    )
