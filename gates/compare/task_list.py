"""Which tasks are compared: those in the `--tasks` file, or else all that have results."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gates.compare.database import ResultsDatabase
from gates.compare.result_sets import BenchmarkResults, Omission, ResultSet, build_single_run_rows, list_task_ids
from gates.compare.table_layouts import TASK_COLUMNS
from gates.compare.tables import normalize_spaces
from harness.errors import InvalidInputError
from harness.utils.csv_tables import read_csv_table


@dataclass(frozen=True)
class TaskSelection:
    """The tasks that are compared, and the order in which they are reported."""

    database: ResultsDatabase
    result_sets: Sequence[ResultSet]
    task_list: Sequence[str] | None

    def delete_unlisted_tasks(self, relations: Sequence[str]) -> None:
        """Delete the rows whose `task` is not in the task list, if there is one, from each table in `relations`."""
        if self.task_list is None:
            return
        listed_tasks = self.database.create_table_from_rows({"task": "varchar"}, zip(self.task_list))
        for relation in relations:
            self.database.execute(f"delete from {relation} where task not in (select task from {listed_tasks})")

    def sort_task_ids(self, task_ids: Collection[str]) -> list[str]:
        """Return `task_ids` in the order of the task list, or else of the result files."""
        if not task_ids:
            return []
        return list(filter(set(task_ids).__contains__, self.ordered_task_ids))

    @cached_property
    def ordered_task_ids(self) -> Sequence[str]:
        """The ids in the task list, or else in the result files."""
        return self.task_list or list_task_ids(self.database, self.result_sets)


def read_task_list(path: Path, result_task_ids: set[str]) -> list[str]:
    """Return the distinct ids in a table with a task column, or in a file with one id per line.

    A line that is not in `result_task_ids` is truncated to its first cell. Raise `InvalidInputError` if no listed id is
    in `result_task_ids`.
    """
    table = read_csv_table(path, "task list", expected_columns=TASK_COLUMNS)
    task_column = table.find_column(*TASK_COLUMNS)
    if task_column is not None:
        entries = [normalize_spaces(cells[task_column]) for _, cells in table.iter_rows()]
    else:
        lines = (normalize_spaces(line.decode()) for line in table.data.splitlines())
        entries = [line if line in result_task_ids else line.split(table.delimiter)[0].strip(' "') for line in lines]

    task_ids = list(dict.fromkeys(filter(None, entries)))
    if result_task_ids.isdisjoint(task_ids):
        example = f", such as {task_ids[0][:80]!r}" if task_ids else ""
        raise InvalidInputError(
            f"The results have none of the tasks in {path}{example}.",
            "List the ids that the results use.",
            code="task_list_mismatch",
        )
    return task_ids


def add_omitted_failures(results: ResultSet, tasks: TaskSelection) -> ResultSet:
    """If `results` omits failures, add an unresolved run for each listed task that it lacks.

    Raise `InvalidInputError` if there is no task list, and an omitted failure could change the comparison.
    """
    if not (isinstance(results, BenchmarkResults) and results.omission):
        return results
    outcomes_by_task = {row.task: row.outcome for row in results.rows}
    if tasks.task_list is not None:
        outcomes_by_task = dict.fromkeys(tasks.task_list, "unresolved") | outcomes_by_task
        return replace(results, rows=build_single_run_rows(outcomes_by_task, str(results.path)), omission=None)

    if results.omission is Omission.FAILURES:
        cause = f"{results.path} lists the resolved tasks but not all the others, so no rate can be computed."
    elif missing_task := next((task for task in tasks.ordered_task_ids if task not in outcomes_by_task), None):
        cause = f"{results.path} has no log of {missing_task!r}, which is a loss if its patch was empty."
    else:
        return results
    raise InvalidInputError(cause, "Specify the benchmark's task ids with --tasks FILE.", code="task_list_required")
