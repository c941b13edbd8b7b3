"""`sql`."""

from typing import Annotated

import typer

from bakeoff.cli.options import JsonOption
from bakeoff.cli.output import emit_result, print_table
from bakeoff.cli.trials import open_trial
from gates.review.hidden_outcomes import read_hidden_attempt_ids
from harness.storage.ledger_snapshot import LedgerSnapshot
from reports.sql.csv_output import format_query_result_csv
from reports.sql.database import run_user_query
from reports.sql.views import ViewDataSource


def query_ledger(
    context: typer.Context,
    query: Annotated[
        str, typer.Argument(help="One DuckDB query. Views: tasks, attempts, reviews, egress, model_calls.")
    ],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Query the ledger. Nothing can be changed, and no file or host can be reached."""
    trial = open_trial(context)
    ledger = LedgerSnapshot(trial.ledger)
    source = ViewDataSource(ledger, trial.blobs, read_hidden_attempt_ids(ledger))
    result = run_user_query(source, query)

    def print_text() -> None:
        if as_csv:
            print(format_query_result_csv(result), end="")
        else:
            rows = (["" if value is None else value for value in row] for row in result.rows)
            print_table(result.columns, rows)

    json_rows = result.to_json_value() if as_json else []
    emit_result(as_json, {"columns": result.columns, "rows": json_rows}, print_text)
