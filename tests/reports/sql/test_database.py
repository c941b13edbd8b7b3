"""User queries on the ledger's views."""

import re
from pathlib import Path

import pytest

from harness.errors import InvalidInputError
from harness.gateway.transcript import ModelCall, TokenCounts, Transcript
from harness.storage.attempts import AttemptUsage
from reports.sql.database import run_user_query
from reports.sql.views import VIEW_DEFINITIONS, ViewDataSource
from tests.support.reports import ReportTrialBuilder
from tests.support.trials import resolve_first

MANUAL_PATH = Path(__file__).parents[3] / "docs/report.md"


def fetch_rows(builder, query):
    trial = builder.open_trial()
    return run_user_query(ViewDataSource(trial.ledger, trial.blobs), query).rows


@pytest.mark.slow
def test_sql_command_converts_values_to_json(get_scenario):
    query = """
        select agent, sum((outcome = 'resolved')::int) n, 1.5 d, 'nan'::double x, timestamp '2027-01-02' t,
            map {date '2027-01-02': 1} m
        from Attempts group by all order by all;
    """
    constants = {"d": 1.5, "x": None, "t": "2027-01-02T00:00:00", "m": {"2027-01-02": 1}}

    result = get_scenario("hold").run_command_json("sql", query, in_process=True)

    assert result["rows"] == [{"agent": "ours", "n": 90, **constants}, {"agent": "vendor", "n": 48, **constants}]


@pytest.mark.slow
def test_reviews_view_has_row_per_review(get_scenario):
    rows = fetch_rows(get_scenario("review_time_worse"), "select count(*), count(distinct agent) from reviews")

    assert rows == [(80, 2)]


def test_reviews_view_is_empty_without_reviews(get_scenario):
    assert fetch_rows(get_scenario("declined"), "from reviews") == []


def test_model_calls_view_has_row_per_call(tmp_path):
    builder = ReportTrialBuilder(tmp_path)
    call = ModelCall(
        at=1,
        seconds=1,
        bytes_sent=1,
        bytes_received=1,
        api="",
        path="/",
        status=200,
        model="m",
        answered_by=["m"],
        faults=[],
        parts=[],
        cost=0.25,
        tokens=TokenCounts(input=7, output=3),
    )
    transcript_blob_id = builder.open_trial().blobs.put(Transcript(events=[call, call]).model_dump_json())
    builder.add_synthetic_attempts("ours", resolve_first(1), "dev", usage=AttemptUsage(transcript=transcript_blob_id))

    rows = fetch_rows(builder, "select count(*), sum(input_tokens), sum(cost) from model_calls")

    assert rows == [(8, 56, 2)]


def test_egress_view_has_row_per_task(tmp_path):
    builder = ReportTrialBuilder(tmp_path).record_egress("dev", "vendor")

    rows = fetch_rows(builder, "select t.split, count(*) from egress join tasks t on id = task group by 1")

    assert rows == [("dev", 4)]


@pytest.mark.parametrize(
    ("query", "expected_code"),
    [
        ("delete from attempts", "query_not_allowed"),
        ("select 1; drop table tasks", "query_not_allowed"),
        ("set threads = 2", "query_not_allowed"),
        ("", "query_not_allowed"),
        ("copy tasks to '{directory}/out.csv'", "query_not_allowed"),
        ("attach '{directory}/out.db'", "query_not_allowed"),
        ("selec 1", "query_failed"),
        ("from nowhere", "query_failed"),
        ("from '{directory}/input.csv'", "query_failed"),
        ("explain analyze delete from attempts", "query_failed"),
        ("explain analyze copy tasks to '{directory}/out.csv'", "query_failed"),
        ("from range(2000000)", "query_result_too_large"),
    ],
)
def test_run_user_query_rejects_writes_file_access_and_invalid_queries(get_scenario, tmp_path, query, expected_code):
    input_path = tmp_path / "input.csv"
    input_path.write_text("a\n1\n")

    with pytest.raises(InvalidInputError) as raised:
        fetch_rows(get_scenario("declined"), query.format(directory=tmp_path))

    assert raised.value.code == expected_code
    assert list(tmp_path.iterdir()) == [input_path]


def test_run_user_query_supports_timestamps_with_zone(get_scenario):
    builder = get_scenario("declined")

    assert fetch_rows(builder, "select count(*) from tasks where date < now() + interval 99 years") == [(64,)]
    assert len(fetch_rows(builder, "select now()")) == 1


@pytest.mark.parametrize("view_name", VIEW_DEFINITIONS)
def test_manual_lists_every_column(view_name):
    manual_lines = MANUAL_PATH.read_text().splitlines()

    table_row = next(line for line in manual_lines if line.startswith(f"| `{view_name}` |"))

    assert set(VIEW_DEFINITIONS[view_name].column_types) <= set(re.findall(r"`(\w+)`", table_row))
