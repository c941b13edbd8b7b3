"""The origin and the egress of the tasks, and the trial's limitations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from gates.resolution.formatting import format_percentage_points
from harness.storage.ledger import Ledger
from reports.declared import Declared
from reports.findings.curation import describe_curator
from reports.formatting import format_count, join_with_conjunction
from reports.model import Claim, Curator, Delivery, Pool, ReviewClaim
from reports.sql.database import LedgerDatabase
from suites.egress.receipts import EGRESS_PARTS, UNKNOWN_RECIPIENT, list_egress_receipts

SUITE_SUMMARY_QUERY = """
    select repository, split, count(*) as tasks, min(date)::date as first, max(date)::date as last,
        count(*) filter (flags <> []) flagged, count(*) filter (statement_by = 'model') model_written,
        median(lines_changed) median_lines
    from tasks where not dropped group by repository, split
    order by repository, list_position(['dev', 'held_out', 'fresh', 'retired'], split)
"""
EGRESS_HOSTS_QUERY = "select recipient, route, list_sort(list_distinct(flatten(list(hosts)))) from egress group by all"


def summarize_task_pools(database: LedgerDatabase) -> tuple[Pool, ...]:
    """Return the statistics of each repository and split, without dropped tasks."""
    rows = database.execute_query(SUITE_SUMMARY_QUERY).to_dicts()
    return tuple(Pool.model_validate(row) for row in rows)


def summarize_deliveries(ledger: Ledger, database: LedgerDatabase) -> Iterator[Delivery]:
    """Yield one delivery per recipient and route.

    As in `egress audit`, a task also counts if it was sent only as part of a later task's snapshot.
    """
    hosts_by_destination = {
        (recipient or UNKNOWN_RECIPIENT, route): hosts
        for recipient, route, hosts in database.execute_query(EGRESS_HOSTS_QUERY).rows
    }
    for (recipient, route), receipts in groupby(list_egress_receipts(ledger), key=attrgetter("recipient", "route")):
        task_ids_by_split = defaultdict(list)
        sent_parts: set[str] = set()
        for receipt in receipts:
            task_ids_by_split[receipt.split or "unplaced"].append(receipt.task)
            sent_parts.update(receipt.parts)
        yield Delivery(
            recipient=None if recipient == UNKNOWN_RECIPIENT else recipient,
            route=route,
            parts=tuple(part for part in EGRESS_PARTS if part in sent_parts),
            hosts=hosts_by_destination[recipient, route],
            tasks={split: tuple(task_ids) for split, task_ids in task_ids_by_split.items()},
        )


def describe_trial_limitations(
    deciding_claim: Claim | None,
    reviews: Sequence[ReviewClaim],
    pools: Sequence[Pool],
    declared: Declared,
    curators: Sequence[Curator],
) -> Iterator[str]:
    """Yield the items of the section "What this trial cannot show"."""
    comparison = deciding_claim.comparison if deciding_claim else None
    if comparison and comparison.difference:
        half_width = format_percentage_points((comparison.difference.high - comparison.difference.low) / 2)
        yield (
            f"With {format_count(comparison.paired_tasks, 'task')} and {format_count(comparison.runs_per_task, 'run')} "
            f"of each, the interval reaches about {half_width} to either side. "
            "A smaller true gap will usually go undetected."
        )
    yield from _describe_task_limitations(pools, declared)
    for curator in curators:
        yield describe_curator(curator, declared)

    for review in reviews:
        if review.result.findings and review.result.findings.blinding.unblinded:
            yield f"Reviewers could tell which changes {review.result.challenger} made, which may bias their times."
    yield "Prices, terms and tuning effort are declared by people. bakeoff cannot observe them."
    yield "Tasks that left by a way that nobody recorded are not in the ledger."
    yield "The results hold for the sealed versions of the agents and their models, and not for later ones."


def _describe_task_limitations(pools: Sequence[Pool], declared: Declared) -> Iterator[str]:
    if pools:
        repositories = join_with_conjunction(dict.fromkeys(pool.repository for pool in pools))
        yield (
            f"The tasks come from {repositories}, and are changes that can be checked automatically. "
            "Design, debugging in production and work with a person were not measured."
        )
    yield "A resolved task passed its checks. That does not show that the change is one that the team would merge."

    if declared.public_repositories:
        yield (
            f"A model may have been trained on public code ({join_with_conjunction(declared.public_repositories)}). "
            "Training cut-offs are the vendors' word."
        )
    model_written_count = sum(pool.model_written for pool in pools)
    if model_written_count:
        yield (
            f"A model wrote the statement of {format_count(model_written_count, 'task')}, "
            "which may suit some agents more than others."
        )
