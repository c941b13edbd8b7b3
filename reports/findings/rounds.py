"""Per-agent totals of the counted attempts: outcomes, terminations, time and cost."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from harness.storage.attempts import Attempt
from reports.model import Claim, Round, Runs
from reports.sql.database import LedgerDatabase, QueryResult
from reports.sql.views import ViewRow

COUNTED_ATTEMPTS_CLAUSE = (
    "from (select * exclude (outcome, reason) from attempts) join counted using (id) where round = ?"
)
ROUND_TOTALS_QUERY = f"""
    select agent, count(*) filter (outcome = 'resolved') resolved, count(*) filter (outcome <> 'error') graded,
        count(*) filter (outcome = 'error') errors, count(*) filter (starts > 1) retried,
        coalesce(histogram(reason) filter (outcome = 'unresolved'), map {{}}) by_reason,
        coalesce(histogram(stopped_by) filter (outcome <> 'error'), map {{}}) stopped_by,
        median(seconds) filter (outcome <> 'error') median_seconds,
        list(input_tokens + cached_tokens + output_tokens) filter (outcome <> 'error') tokens,
        list(cost order by id) filter (outcome <> 'error') cost,
        sum(void_tries) void_tries, list(void_cost order by id) void_cost
    {COUNTED_ATTEMPTS_CLAUSE} group by agent
"""
OUTCOME_GRID_QUERY = (
    f"select agent, task, string_agg(outcome[1], '' order by run) {COUNTED_ATTEMPTS_CLAUSE} group by all order by all"
)


def build_rounds(
    database: LedgerDatabase, claims: Sequence[Claim], attempts: Mapping[str, Attempt]
) -> tuple[Round, ...]:
    """Group the claims into rounds, and total each round's attempts. Creates the table `counted` in `database`.

    A comparison that still lacks attempts is in no round, so that the report shows no running total.
    """
    claims_by_round = _group_claims_by_round(claims, attempts)
    counted_rows: list[ViewRow] = []
    for round_index, round_claims in enumerate(claims_by_round):
        attempt_ids: set[str] = set()
        for claim in round_claims:
            attempt_ids.update(claim.comparison.attempts)
        grading_rules = round_claims[0].comparison.grading_rules
        for attempt_id in attempt_ids:
            counted_rows.append(attempts[attempt_id].select_grade(grading_rules).to_summary() | {"round": round_index})
    column_types = {"round": "INTEGER", "id": "VARCHAR", "outcome": "VARCHAR", "reason": "VARCHAR"}
    database.create_table("counted", column_types, counted_rows)

    return tuple(_build_round(database, index, round_claims) for index, round_claims in enumerate(claims_by_round))


def _group_claims_by_round(claims: Sequence[Claim], attempts: Mapping[str, Attempt]) -> list[list[Claim]]:
    claims_by_key: dict[object, list[Claim]] = defaultdict(list)
    for claim in claims:
        comparison = claim.comparison
        if not comparison.attempts or "regrading" in comparison.waiting_for:
            continue
        incumbent_attempt_ids = frozenset(
            attempt_id for attempt_id in comparison.attempts if attempts[attempt_id].start.agent == comparison.incumbent
        )
        is_sealed = comparison.seal is not None
        claims_by_key[comparison.kind, is_sealed, comparison.grading_rules, incumbent_attempt_ids].append(claim)
    return list(claims_by_key.values())


def _build_round(database: LedgerDatabase, round_index: int, claims: Sequence[Claim]) -> Round:
    totals_by_agent = {row["agent"]: row for row in database.execute_query(ROUND_TOTALS_QUERY, round_index).to_dicts()}
    grid_by_agent: dict[str, dict[str, str]] = defaultdict(dict)
    for agent_name, task_id, outcome_letters in database.execute_query(OUTCOME_GRID_QUERY, round_index).rows:
        grid_by_agent[agent_name][task_id] = outcome_letters

    comparison = claims[0].comparison
    agent_names = [comparison.incumbent, *(claim.comparison.challenger for claim in claims)]
    return Round(
        kind=comparison.kind,
        sealed=comparison.seal is not None,
        claims=tuple(claim.number for claim in claims),
        tasks=comparison.tasks,
        agents=tuple(_build_agent_runs(totals_by_agent[name], grid_by_agent[name]) for name in agent_names),
    )


def _build_agent_runs(totals: dict[str, Any], grid: dict[str, str]) -> Runs:
    """Convert a row of `ROUND_TOTALS_QUERY`, in which `tokens` and the costs are lists with one item per attempt."""
    cost = _sum_if_complete(totals["cost"])
    resolved_count = totals["resolved"]
    computed_fields = {
        "tokens": _sum_if_complete(totals["tokens"]),
        "cost": cost,
        "cost_per_resolved": cost / resolved_count if cost is not None and resolved_count else None,
        "void_cost": _sum_if_complete(totals["void_cost"]),
        "grid": grid,
    }
    return Runs.model_validate(totals | computed_fields)


def _sum_if_complete(values: Sequence[Any] | None) -> float | None:
    """Return the sum, or None if there are no values or any of them is unknown."""
    if not values or None in values:
        return None
    total: float = sum(values)
    return total


def build_attempts_table(
    database: LedgerDatabase, claims: Sequence[Claim], attempts: Mapping[str, Attempt]
) -> QueryResult:
    """Return the `attempts` view with a column `claims`: the numbers of the claims that count each attempt.

    The attempts of an unfinished comparison are omitted, because they would reveal its running total.
    """
    claim_numbers_by_attempt: dict[str, list[str]] = defaultdict(list)
    unfinished_pairs: set[tuple[str, str]] = set()
    for claim in claims:
        comparison = claim.comparison
        for attempt_id in comparison.attempts:
            claim_numbers_by_attempt[attempt_id].append(str(claim.number))
        if "attempts" in comparison.waiting_for:
            unfinished_pairs.update(product(comparison.tasks, (comparison.incumbent, comparison.challenger)))

    table = database.execute_query("from attempts")
    id_index = table.columns.index("id")
    rows = []
    for row in table.rows:
        start = attempts[row[id_index]].start
        claim_numbers = claim_numbers_by_attempt.get(start.attempt, [])
        if claim_numbers or (start.task, start.agent) not in unfinished_pairs:
            rows.append((*row, " ".join(claim_numbers)))
    return QueryResult([*table.columns, "claims"], rows)
