"""Finds each agent's results in a table that is long (task, agent, run, resolved) or wide (a column per agent)."""

from collections.abc import Sequence
from dataclasses import replace

from gates.compare.database import ResultsDatabase
from gates.compare.outcomes import GRADED_OUTCOMES_SQL, Outcome, create_outcome_lookup, parse_outcome
from gates.compare.result_sets import ReadOptions, TableResults
from gates.compare.tables import Table, get_column_name
from harness.errors import InvalidInputError
from harness.utils.csv_tables import normalize_column_name

TOTAL_LABELS = ("total", "totals", "grand_total")
SUMMARY_LABELS = (*TOTAL_LABELS, "sum", "mean", "average")

# The accepted names of each column, in order of precedence.
TASK_COLUMNS = ("task", "task_id", "instance_id", "instance", "task_name", "problem_id", "problem", "sample_id", "id")
AGENT_COLUMNS = ("agent", "agent_name", "system", "model_name_or_path", "model", "model_name")
RUN_COLUMNS = ("run", "run_id", "run_number", "epoch", "trial", "attempt", "repeat", "seed")
COST_COLUMNS = ("cost", "cost_usd", "total_cost")
OUTCOME_COLUMNS = (
    "resolved",
    "outcome",
    "passed",
    "pass",
    "success",
    "solved",
    "result",
    "correct",
    "status",
    "reward",
    "score",
)
STANDARD_COLUMNS = (*TASK_COLUMNS, *AGENT_COLUMNS, *RUN_COLUMNS, *OUTCOME_COLUMNS)


def list_used_columns(options: ReadOptions) -> set[str]:
    """Return the normalized names of all columns whose cells can be read, apart from a table's first column."""
    names = [*STANDARD_COLUMNS, *COST_COLUMNS, *options.agent_names]
    if options.score_name:
        names.append(options.score_name)
    return set(map(normalize_column_name, names))


def extract_table_results(database: ResultsDatabase, table: Table, options: ReadOptions) -> list[TableResults]:
    """Return the results of each agent in `table`. Raise `InvalidInputError` if its layout is not recognized."""
    [(row_count, first_position)] = database.fetch_rows(f"select count(*), min(position) from {table.relation}")
    if not row_count:
        raise InvalidInputError(
            f"{table.path} has no rows of results.", "Check that it is the right file.", code="no_results"
        )

    task_column = table.find_column(TASK_COLUMNS)
    agent_column = table.find_column(AGENT_COLUMNS)
    run_column = table.find_column(RUN_COLUMNS)
    outcome_column = table.find_column([options.score_name] if options.score_name else OUTCOME_COLUMNS)
    has_column_for_agent = any(table.find_column([name]) not in (None, agent_column) for name in options.agent_names)
    is_wide = has_column_for_agent and (agent_column is None or outcome_column is None)

    if task_column is None:
        if not is_wide or table.header[0].casefold() in map(str.casefold, options.agent_names):
            raise _build_missing_column_error(table, "task")
        task_column = 0
    if outcome_column is None and not is_wide and (agent_column is not None or options.score_name):
        raise _build_missing_column_error(table, options.score_name or "resolved")

    all_rows = TableResults(
        agent=table.path.stem,
        table=table,
        task_column=task_column,
        run_column=run_column,
        outcome_column=outcome_column or 0,
        row_count=row_count,
        first_position=first_position,
    )
    if is_wide or outcome_column is None:
        return _split_by_column(all_rows)

    if not options.score_name:
        _require_unambiguous_outcome_column(database, table, outcome_column, options.resolved_at)
    all_rows = replace(all_rows, cost_column=table.find_column(COST_COLUMNS))
    return [all_rows] if agent_column is None else _split_by_agent(database, all_rows, agent_column)


def _build_missing_column_error(table: Table, column_name: str) -> InvalidInputError:
    column_names = ", ".join(filter(None, table.header))
    return InvalidInputError(
        f"{table.path} has no column `{column_name}`, only: {column_names[:300]}.",
        "Provide the columns task, agent, run and resolved; or a column `task` and a column for each agent.",
        code="column_not_found",
    )


def _split_by_column(all_rows: TableResults) -> list[TableResults]:
    return [
        replace(all_rows, agent=name, outcome_column=index)
        for index, name in enumerate(all_rows.table.header)
        if name and index not in (all_rows.task_column, all_rows.run_column)
    ]


def _split_by_agent(database: ResultsDatabase, all_rows: TableResults, agent_column: int) -> list[TableResults]:
    table = all_rows.table
    agent = get_column_name(agent_column)
    outcome = get_column_name(all_rows.outcome_column)
    position = database.fetch_value(
        f"select min(position) from {table.relation} where {agent} = '' and {outcome} != ''"
    )
    if position is not None:
        raise InvalidInputError(
            f"{table.format_location(position)}: the row has no agent.",
            "Add the agent's name, or remove the row.",
            code="row_without_agent",
        )

    groups = database.fetch_rows(
        f"select {agent}, count(*), min(position) from {table.relation} where {agent} != '' group by 1 order by 3"
    )
    return [
        replace(all_rows, agent=name, agent_column=agent_column, row_count=row_count, first_position=first_position)
        for name, row_count, first_position in groups
    ]


def _require_unambiguous_outcome_column(
    database: ResultsDatabase, table: Table, outcome_column: int, resolved_at: float | None
) -> None:
    """Raise `InvalidInputError` if another outcome column contradicts `outcome_column`, unless that is `resolved`."""
    name = table.header[outcome_column]
    if normalize_column_name(name) == "resolved":
        return

    for other_column, other_name in enumerate(table.header):
        if other_column == outcome_column or normalize_column_name(other_name) not in OUTCOME_COLUMNS:
            continue
        cell = get_column_name(outcome_column)
        other_cell = get_column_name(other_column)
        lookup = create_outcome_lookup(
            database, f"select unnest([{cell}, {other_cell}]) from {table.relation}", resolved_at
        )
        conflict = database.fetch_first_row(f"""
            select position, {cell}, {other_cell} from {table.relation}
            join {lookup} chosen on chosen.text = {cell}
            join {lookup} other on other.text = {other_cell}
            where {_build_conflict_condition(name, other_name)}
            order by position
        """)
        if conflict:
            position, text, other_text = conflict
            raise InvalidInputError(
                f"{table.format_location(position)}: `{name}` is {text!r} and `{other_name}` is {other_text[:60]!r}, "
                "so the outcome column is ambiguous.",
                "Specify the column with --score.",
                code="ambiguous_outcome_column",
            )


def _build_conflict_condition(chosen_name: str, other_name: str) -> str:
    """Return SQL that is true where the outcomes `chosen.value` and `other.value` contradict each other.

    A `status` of `success` may mean only that the run finished, while a `score` states whether it was correct.
    """
    if normalize_column_name(other_name) == "status":
        return f"chosen.value = {Outcome.RESOLVED} and other.value = {Outcome.UNRESOLVED}"

    are_graded = f"chosen.value in {GRADED_OUTCOMES_SQL} and other.value in {GRADED_OUTCOMES_SQL}"
    condition = f"({are_graded} and chosen.value != other.value)"
    if normalize_column_name(chosen_name) == "status":
        condition += f" or (chosen.value = {Outcome.RESOLVED} and other.value = {Outcome.INVALID})"
    return condition


def delete_summary_rows(database: ResultsDatabase, table: Table, agent_names: Sequence[str]) -> None:
    """Delete a spreadsheet's trailing rows such as `Total` and `Mean`.

    A task can be named `sum`, so raise `InvalidInputError` if such a row is also a valid result.
    """
    while last_row := database.fetch_first_row(f"select * from {table.relation} order by position desc"):
        position, *cells = last_row
        label = normalize_column_name(cells[0])
        if label not in SUMMARY_LABELS:
            return
        if label not in TOTAL_LABELS and _is_valid_result(table, cells, agent_names):
            raise InvalidInputError(
                f"{table.format_location(position)}: {cells[0]!r} could be a task, or a summary of the rows above.",
                "Remove the row or, if it is a task, move it away from the end of the file.",
                code="ambiguous_summary_row",
            )
        database.execute(f"delete from {table.relation} where position = ?", position)


def _is_valid_result(table: Table, cells: Sequence[str], agent_names: Sequence[str]) -> bool:
    agent_column = table.find_column(AGENT_COLUMNS)
    if agent_column is not None and not cells[agent_column]:
        return False

    columns = [table.find_column(OUTCOME_COLUMNS)]
    columns += [table.find_column([name]) for name in agent_names]
    outcomes = {parse_outcome(cells[column], None) for column in columns if column is not None}
    return Outcome.INVALID not in outcomes and bool(outcomes - {Outcome.NOT_RUN})
