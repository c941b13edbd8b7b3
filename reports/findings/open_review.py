"""Removes from a report the results that would reveal which agent made a diff under review."""

from gates.review.state import read_review_sets
from harness.storage.ledger import Ledger
from reports.model import Report, Round
from reports.sql.database import QueryResult


def omit_results_under_review(
    ledger: Ledger, report: Report, attempts_table: QueryResult
) -> tuple[Report, QueryResult]:
    """Return `report` and `attempts_table` without the grid cells and the rows of the tasks of an open review set.

    Totals are kept.
    """
    review_sets = read_review_sets(ledger)
    if not review_sets or review_sets[-1].closing_record or not review_sets[-1].review_set.hidden_in_reports:
        return report, attempts_table

    task_ids = set(review_sets[-1].review_set.tasks)
    rounds = tuple(_omit_grid_cells(trial_round, task_ids) for trial_round in report.rounds)
    task_index = attempts_table.columns.index("task")
    rows = [row for row in attempts_table.rows if row[task_index] not in task_ids]
    return report.model_copy(update={"rounds": rounds}), QueryResult(attempts_table.columns, rows)


def _omit_grid_cells(trial_round: Round, task_ids: set[str]) -> Round:
    agents = []
    for runs in trial_round.agents:
        grid = {task_id: letters for task_id, letters in runs.grid.items() if task_id not in task_ids}
        agents.append(runs.model_copy(update={"grid": grid}))
    return trial_round.model_copy(update={"agents": tuple(agents)})
