"""Validates one agent's results, and counts its runs on each task."""

from collections.abc import Sequence

from gates.compare.database import ResultsDatabase
from gates.compare.outcomes import GRADED_OUTCOMES_SQL, Outcome, create_outcome_lookup, find_scale_conflict, parse_cost
from gates.compare.result_sets import BenchmarkResults, ResultSet, TableResults
from gates.compare.tables import get_column_name
from harness.errors import InvalidInputError

RUN_COLUMN_TYPES = {
    "set_index": "integer",
    "position": "bigint",
    "task": "varchar",
    "run": "varchar",
    "outcome": "varchar",
    "cost": "varchar",
}
NORMALIZED_RUN_SQL = r"regexp_replace(lower(run), '^0*(.*?)(\.0)?$', '\1')"
"""`1`, `01` and `1.0` are the same run."""


def count_runs_by_task(database: ResultsDatabase, result_sets: Sequence[ResultSet], resolved_at: float | None) -> str:
    """Create a table of `(task, resolved, graded, errors, cost)` for one agent's `result_sets`, and return its name.

    `cost` is the sum over the graded runs, and NaN if one of them has no valid cost. Raise `InvalidInputError` for a
    row without a task, an invalid outcome, a percentage on an ambiguous scale, or a duplicate run.
    """
    runs = _load_runs(database, result_sets)
    outcomes = create_outcome_lookup(database, f"select outcome from {runs}", resolved_at)
    _require_valid_rows(database, result_sets, runs, outcomes)
    if resolved_at is not None:
        _require_consistent_scale(database, result_sets, runs, resolved_at)
    _require_distinct_runs(database, result_sets, runs)

    costs = database.create_lookup_table(
        f"select cost from {runs} where try_cast(cost as double) is null", parse_cost, "double"
    )
    task_counts = database.create_table(f"""
        select
            task,
            count(*) filter (outcome = {Outcome.RESOLVED}) as resolved,
            count(*) filter (outcome in {GRADED_OUTCOMES_SQL}) as graded,
            count(*) filter (outcome = {Outcome.ERROR}) as errors,
            sum(if(cost >= 0, cost, 'nan'::double)) filter (outcome in {GRADED_OUTCOMES_SQL}) as cost
        from (
            select task, outcomes.value as outcome, coalesce(costs.value, try_cast(cost as double)) as cost
            from {runs}
            join {outcomes} outcomes on outcomes.text = outcome
            left join {costs} costs on costs.text = cost
        )
        where outcome != {Outcome.NOT_RUN}
        group by task
    """)
    database.drop_table(runs)
    return task_counts


def _load_runs(database: ResultsDatabase, result_sets: Sequence[ResultSet]) -> str:
    """Create a table with `RUN_COLUMN_TYPES`. `set_index` is an index into `result_sets`."""
    benchmark_rows = []
    for set_index, results in enumerate(result_sets):
        if isinstance(results, BenchmarkResults):
            benchmark_rows += [
                (set_index, position, row.task, row.run, row.outcome, row.cost)
                for position, row in enumerate(results.rows)
            ]
    runs = database.create_table_from_rows(RUN_COLUMN_TYPES, benchmark_rows)

    for set_index, results in enumerate(result_sets):
        if isinstance(results, TableResults):
            _insert_table_rows(database, runs, set_index, results)
    return runs


def _insert_table_rows(database: ResultsDatabase, runs: str, set_index: int, results: TableResults) -> None:
    columns = (results.task_column, results.run_column, results.outcome_column, results.cost_column)
    cells = ", ".join("''" if column is None else get_column_name(column) for column in columns)
    statement = f"insert into {runs} select {set_index}, position, {cells} from {results.table.relation}"
    if results.agent_column is None:
        database.execute(statement)
    else:
        database.execute(f"{statement} where {get_column_name(results.agent_column)} = ?", results.agent)


def _require_valid_rows(database: ResultsDatabase, result_sets: Sequence[ResultSet], runs: str, outcomes: str) -> None:
    invalid_row = database.fetch_first_row(f"""
        select set_index, position, task, outcome from {runs}
        where task = '' or outcome in (select text from {outcomes} where value = {Outcome.INVALID})
        order by set_index, task != '', position
    """)
    if not invalid_row:
        return

    set_index, position, task, outcome = invalid_row
    location = result_sets[set_index].format_location(position)
    if not task:
        raise InvalidInputError(
            f"{location}: the row has no task.", "Add the task's id, or remove the row.", code="row_without_task"
        )
    raise InvalidInputError(
        f"{location}: cannot read the outcome {outcome[:60]!r}.",
        "Write 1 or 0, true or false, yes or no, pass or fail, or error. For partial scores, specify --resolved-at.",
        code="invalid_outcome",
    )


def _require_consistent_scale(
    database: ResultsDatabase, result_sets: Sequence[ResultSet], runs: str, resolved_at: float
) -> None:
    texts = database.fetch_column(f"select outcome from {runs} group by outcome order by min((set_index, position))")
    conflict = find_scale_conflict(texts, resolved_at)
    if not conflict:
        return

    [(set_index, position)] = database.fetch_rows(
        f"select set_index, position from {runs} where outcome = ? order by all limit 1", conflict.percentage
    )
    raise InvalidInputError(
        f"{result_sets[set_index].format_location(position)}: {conflict.percentage!r} is read as a fraction of 1, but "
        f"{conflict.description} is above 1.",
        "Use one scale: with percent signs on all scores, 50% is --resolved-at 0.5.",
        code="ambiguous_score_scale",
    )


def _require_distinct_runs(database: ResultsDatabase, result_sets: Sequence[ResultSet], runs: str) -> None:
    duplicate = database.fetch_first_row(f"""
        select task, set_index, position, lag(set_index) over same_run, lag(position) over same_run
        from {runs}
        where task in (select task from {runs} group by task, {NORMALIZED_RUN_SQL} having count(*) > 1)
        window same_run as (partition by task, {NORMALIZED_RUN_SQL} order by set_index, position)
        qualify row_number() over same_run = 2
        order by set_index, position
    """)
    if not duplicate:
        return

    task, set_index, position, first_set_index, first_position = duplicate
    results = result_sets[set_index]
    first_location = result_sets[first_set_index].format_location(first_position)
    raise InvalidInputError(
        f"{results.format_location(position)}: {results.agent} on task {task!r} repeats {first_location}.",
        "Remove one of the two rows or, if they are separate runs, number them in a `run` column.",
        code="duplicate_run",
    )
