"""The input and the output of every reader: its options, and the results of one agent in one file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from gates.compare.database import ResultsDatabase, replace_surrogates
from gates.compare.tables import Table, get_column_name


@dataclass(frozen=True)
class ReadOptions:
    """The options of `compare` that affect how a file is read."""

    agent_names: Sequence[str]
    score_name: str | None
    resolved_at: float | None


class ResultRow(NamedTuple):
    """One run in a benchmark's result file, as unparsed text."""

    location: str
    """Identifies the run within its file, such as "sample 7"."""
    task: str
    run: str
    outcome: str
    cost: str = ""


class Omission(Enum):
    """The unresolved tasks that a benchmark's results do not list."""

    FAILURES = auto()
    EMPTY_PATCHES = auto()


class LogVersion(NamedTuple):
    """Orders the Inspect logs of one task. A retry keeps the `task_id`, and a rescored log also keeps `created_at`."""

    task_id: str
    created_at: datetime
    modified_at: float


@dataclass(frozen=True, eq=False, kw_only=True)
class BenchmarkResults:
    """The results in one SWE-bench, Harbor or Inspect file. A row's position is its index."""

    agent: str
    path: Path
    rows: Sequence[ResultRow]
    aliases: tuple[str, ...] = ()
    """Other names that select these results, such as the model or the file."""
    omission: Omission | None = None
    log_version: LogVersion | None = None

    def format_location(self, position: int) -> str:
        """Return the path and location of a row, for an error message."""
        return f"{self.path}, {self.rows[position].location}"


@dataclass(frozen=True, eq=False, kw_only=True)
class TableResults:
    """The results of one agent in a table. The `*_column` fields are indexes into the table's header."""

    agent: str
    table: Table
    task_column: int
    run_column: int | None
    outcome_column: int
    cost_column: int | None = None
    agent_column: int | None = None
    """If set, only the rows that have `agent` in this column belong to these results."""
    row_count: int
    first_position: int
    aliases: tuple[str, ...] = ()

    def format_location(self, position: int) -> str:
        """Return the path and position of a row, for an error message."""
        return self.table.format_location(position)


ResultSet = BenchmarkResults | TableResults


def build_single_run_rows(outcomes_by_task: Mapping[str, str], run: str) -> list[ResultRow]:
    """Return the rows of a SWE-bench file, which holds one run of each task."""
    return [ResultRow(f"instance {task}", task, run, outcome) for task, outcome in outcomes_by_task.items()]


def list_task_ids(database: ResultsDatabase, result_sets: Iterable[ResultSet]) -> list[str]:
    """Return the distinct task ids in the files of `result_sets`, in order of first occurrence."""
    task_ids: list[str] = []
    visited_tables = set()
    for results in result_sets:
        if isinstance(results, BenchmarkResults):
            task_ids += [replace_surrogates(row.task) for row in results.rows]
        elif results.table not in visited_tables:
            visited_tables.add(results.table)
            column = get_column_name(results.task_column)
            task_ids += database.fetch_column(
                f"select {column} from {results.table.relation} group by all order by min(position)"
            )
    return list(dict.fromkeys(task_ids))
