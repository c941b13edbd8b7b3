"""CSV output of query results."""

import csv
import io

from reports.sql.csv_output import format_query_result_csv
from reports.sql.database import QueryResult


def test_csv_escapes_formulas_in_strings_only():
    result = QueryResult(["-name", "n"], [("=1+1", -3), (" @SUM(A1)", None), ("\t+x", 1.5), ('a,"b"\n=c', 0)])

    rows = list(csv.reader(io.StringIO(format_query_result_csv(result))))

    assert rows == [["'-name", "n"], ["'=1+1", "-3"], ["' @SUM(A1)", ""], ["'\t+x", "1.5"], ['a,"b"\n=c', "0"]]
