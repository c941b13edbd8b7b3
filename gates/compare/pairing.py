"""Joins the run counts of two agents by task, and finds the tasks that one of them lacks."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gates.compare.database import ResultsDatabase
from gates.compare.tables import count_rows
from gates.compare.task_list import TaskSelection
from gates.resolution.analysis import AgentTotals, PairedRunCounts
from gates.resolution.results import RunCounts
from harness.errors import InvalidInputError


@dataclass(frozen=True)
class AgentCounts:
    """An agent, and the table that `count_runs_by_task` created for it."""

    name: str
    relation: str


@dataclass(frozen=True)
class PairedResults:
    """The results of two agents on the tasks that both ran."""

    pairs: PairedRunCounts
    incumbent: AgentTotals
    challenger: AgentTotals
    ungraded_tasks: Mapping[str, tuple[str, ...]]
    """By agent, the tasks that it did not run, followed by those on which all its runs ended in an error."""


def pair_results(
    database: ResultsDatabase, incumbent: AgentCounts, challenger: AgentCounts, tasks: TaskSelection
) -> PairedResults:
    """Pair two agents' results by task. Raise `InvalidInputError` if their task ids do not correspond."""
    shared_tasks = database.create_table(f"""
        select task, incumbent, challenger
        from {incumbent.relation} incumbent join {challenger.relation} challenger using (task)
    """)
    groups = database.fetch_rows(f"""
        select
            challenger.resolved, challenger.graded, challenger.errors,
            incumbent.resolved, incumbent.graded, incumbent.errors,
            count(*)
        from {shared_tasks} group by all order by all
    """)
    pairs = Counter({(RunCounts(*group[:3]), RunCounts(*group[3:6])): group[6] for group in groups})

    missing_tasks = _find_missing_tasks(database, (incumbent, challenger), pairs.total(), tasks)
    if not pairs:
        raise _build_no_shared_tasks_error(missing_tasks)

    ungraded_tasks = {}
    for side, agent in (("incumbent", incumbent), ("challenger", challenger)):
        errored_tasks = database.fetch_column(f"select task from {shared_tasks} where {side}.graded = 0")
        task_ids = (*missing_tasks[agent.name], *tasks.sort_task_ids(errored_tasks))
        if task_ids:
            ungraded_tasks[agent.name] = task_ids

    return PairedResults(
        pairs=pairs,
        incumbent=_compute_totals(database, shared_tasks, "incumbent", incumbent.name),
        challenger=_compute_totals(database, shared_tasks, "challenger", challenger.name),
        ungraded_tasks=ungraded_tasks,
    )


def _compute_totals(database: ResultsDatabase, shared_tasks: str, side: str, name: str) -> AgentTotals:
    [(resolved_count, graded_count, error_count, cost)] = database.fetch_rows(
        f"select sum({side}.resolved), sum({side}.graded), sum({side}.errors), fsum({side}.cost) from {shared_tasks}"
    )
    has_cost = cost is not None and math.isfinite(cost)
    return AgentTotals(name, RunCounts(resolved_count, graded_count, error_count), cost if has_cost else None)


def _find_missing_tasks(
    database: ResultsDatabase, agents: Sequence[AgentCounts], shared_task_count: int, tasks: TaskSelection
) -> dict[str, list[str]]:
    """Return, by agent, the tasks that it did not run, out of the task list or else out of those that either ran."""
    if tasks.task_list is None and all(count_rows(database, agent.relation) == shared_task_count for agent in agents):
        return {agent.name: [] for agent in agents}

    tasks_by_agent = {agent.name: set(database.fetch_column(f"select task from {agent.relation}")) for agent in agents}
    expected_tasks = tasks.task_list or tasks.sort_task_ids(set().union(*tasks_by_agent.values()))
    missing_tasks = {
        name: [task for task in expected_tasks if task not in agent_tasks]
        for name, agent_tasks in tasks_by_agent.items()
    }
    _require_no_case_mismatch(expected_tasks, missing_tasks)
    return missing_tasks


def _require_no_case_mismatch(task_ids: Sequence[str], missing_tasks: Mapping[str, Sequence[str]]) -> None:
    """Ids may differ only in letter case. If an agent lacks one of two such ids, a typing error is more likely."""
    missing_by_folded_id = {task.casefold(): task for agent_tasks in missing_tasks.values() for task in agent_tasks}
    for task in task_ids:
        missing_task = missing_by_folded_id.get(task.casefold(), task)
        if missing_task != task:
            raise InvalidInputError(
                f"The task ids {task!r} and {missing_task!r} differ only in letter case, and one agent lacks "
                f"{missing_task!r}.",
                "Use one spelling, or give the tasks clearly different ids.",
                code="task_id_case_mismatch",
            )


def _build_no_shared_tasks_error(missing_tasks: Mapping[str, Sequence[str]]) -> InvalidInputError:
    cause = f"{' and '.join(missing_tasks)} have no task in common"
    examples = [f"{name} lacks {task_ids[0]!r}" for name, task_ids in missing_tasks.items() if task_ids]
    if examples:
        cause += f": {', and '.join(examples)}"
    return InvalidInputError(f"{cause}.", "Check that both use the same task ids.", code="no_shared_tasks")
