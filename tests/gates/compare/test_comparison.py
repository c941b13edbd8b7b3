import json
import math
import subprocess
import sys

import pytest

from gates.resolution.formatting import format_comparison_headline
from tests.gates.compare.helpers import (
    EXPECTED_RUN_COUNTS,
    LONG_ROWS,
    capture_error,
    compare_files,
    get_run_counts,
    write_file,
)
from tests.support.cli import run_bakeoff

WIDE_HEADER = "task,alpha,vendor\n"
VALID_TABLES = {
    "wide.csv": WIDE_HEADER + "t0,1,1\nt1,0,1\nt2,0,1\nt3,0,0\nTotal,1,3\n",
    "spreadsheet.csv": (
        "Trial results\n\nTask;Repo;Alpha;VENDOR\nt0;x;TRUE;yes\nt1;x;false;Pass\n;;;\nt2;x;No;1,0\nt3;x;FAIL;0.0\n"
    ),
    "unnamed_task_column.tsv": "\talpha\tvendor\nt0\t1\t1\nt1\t0\t1\nt2\t0\t1\nt3\t0\t0\n",
    "long.csv": "task,agent,run,resolved\n" + "".join(",".join(map(str, row.values())) + "\n" for row in LONG_ROWS),
    "summary_rows.csv": WIDE_HEADER + "sum,1,1\nt1,0,1\nt2,0,1\nt3,0,0\nSum,1,3\nMean,0.25,0.75\n",
    "status.csv": "task,agent,status,passed\n"
    + "".join(f"{row['task']},{row['agent']},success,{row['resolved']}\n" for row in LONG_ROWS),
    "long.jsonl": "\n\n".join(map(json.dumps, LONG_ROWS)),
    "long.json": LONG_ROWS,
}


@pytest.mark.slow
@pytest.mark.parametrize("filename", VALID_TABLES)
def test_compare_reads_table_layouts(tmp_path, filename):
    comparison = compare_files(write_file(tmp_path / filename, VALID_TABLES[filename]))

    assert get_run_counts(comparison) == EXPECTED_RUN_COUNTS
    assert comparison.difference.estimate == 0.5
    assert comparison.label == "EXPLORATORY"


@pytest.mark.slow
def test_compare_names_agents_by_file_without_agent_column(tmp_path):
    incumbent_path = write_file(tmp_path / "alpha.csv", "task,resolved\na,1\nb,0\n")
    challenger_path = write_file(tmp_path / "vendor.jsonl", '{"id": "b", "passed": 1}\n{"id": "a", "passed": 1}')

    assert get_run_counts(compare_files(incumbent_path, challenger_path)) == [(1, 2, 0), (2, 2, 0)]


@pytest.mark.slow
def test_compare_excludes_and_names_tasks_that_one_agent_lacks(tmp_path):
    comparison = compare_files(write_file(tmp_path / "r.csv", WIDE_HEADER + "a,1,1\nb,1,\nc,N/A,0\nd,0,1\n"))

    assert get_run_counts(comparison) == [(1, 2, 0), (2, 2, 0)]
    assert comparison.lacking == {"alpha": ("c",), "vendor": ("b",)}


@pytest.mark.parametrize(
    ("content", "code", "expected_values"),
    [
        (WIDE_HEADER + "a,1,1\nb,1,maybe\n", "invalid_outcome", ["line 3", "'maybe'"]),
        (WIDE_HEADER + "a,1,1\nb,1,0.5\n", "invalid_outcome", ["line 3", "'0.5'"]),
        (WIDE_HEADER + "a,1,1\nb,0,0\na,1,1\n", "duplicate_run", ["line 4: alpha", "'a'", "line 2"]),
        ("task,agent,run,resolved\na,alpha,1,1\na,vendor,1,1\na,Alpha,01,0\n", "duplicate_run", ["line 4:"]),
        ("task,agent,run,resolved\na,alpha,1,1\na,vendor,1,1\na,alpha,1.0,0\n", "duplicate_run", ["line 4:"]),
        ("task,agent,resolved\na,alpha,1\nb,alpha,1\nc,alpha.,1\n", "misspelled_agent", ["line 4", "'alpha'"]),
        ("task,agent,resolved\na,alpha,1\na,,1\n", "row_without_agent", ["line 3"]),
        (WIDE_HEADER + "a,1,1\n,1,1\n", "row_without_task", ["line 3"]),
        ("task,alpha,rival\na,1,1\n", "agent_not_found", ["'vendor'", "alpha, rival"]),
        ("task,agent,run\na,alpha,1\n", "column_not_found", ["`resolved`"]),
        ("alpha,vendor\n1,1\n", "column_not_found", ["no column `task`"]),
        (WIDE_HEADER, "no_results", ["r.csv"]),
        (WIDE_HEADER + "a,1,1\nb,1,\nB,,0\n", "task_id_case_mismatch", ["'b'", "'B'"]),
        ("task,agent,run,resolved\na,alpha,1,1\nA,alpha,2,1\na,vendor,1,0\n", "task_id_case_mismatch", ["'A'"]),
        (WIDE_HEADER + "a,1,\nb,,1\n", "no_shared_tasks", ["'a'", "'b'"]),
        (WIDE_HEADER + "a,1,1\nsum,1,0\n", "ambiguous_summary_row", ["line 3", "'sum'"]),
        ("task,agent,resolved\nmean,alpha,1\nmean,vendor,0\n", "ambiguous_summary_row", ["line 3", "'mean'"]),
        (
            "task,agent,status,score\na,alpha,success,1\na,vendor,success,0\n",
            "ambiguous_outcome_column",
            ["line 3", "`status`", "'success'"],
        ),
        (
            "task,agent,status,score\na,alpha,ok,0.2\na,vendor,ok,0.9\n",
            "ambiguous_outcome_column",
            ["line 2", "--score"],
        ),
        (
            "task,agent,result,correct\na,alpha,ok,1\na,vendor,ok,0\n",
            "ambiguous_outcome_column",
            ["line 3", "`result`", "'ok'"],
        ),
    ],
)
def test_compare_rejects_invalid_table(tmp_path, content, code, expected_values):
    error = capture_error(write_file(tmp_path / "r.csv", content))

    assert error.code == code
    for value in expected_values:
        assert value in str(error)


@pytest.mark.parametrize("agent_name", ["<b>alpha</b>&nbsp;", "alpha\tsee note", "alpha\nsee note"])
def test_compare_rejects_agent_name_with_pasted_markup(tmp_path, agent_name):
    rows = "".join(f"t{index},alpha,1\nt{index},vendor,1\n" for index in range(4))
    path = write_file(tmp_path / "r.csv", f'task,agent,resolved\n{rows}t4,"{agent_name}",0\n')

    result = run_bakeoff(
        tmp_path, "compare", path, "--incumbent=alpha", "--challenger=vendor", expected_exit_code=2, in_process=True
    )

    assert repr(agent_name) in result.stderr
    assert capture_error(path).code == "misspelled_agent"


def test_compare_rejects_two_names_for_one_agent(tmp_path):
    path = write_file(tmp_path / "r.csv", WIDE_HEADER + "a,1,1\n")

    assert capture_error(path, challenger="ALPHA").code == "duplicate_agent"


@pytest.mark.slow
def test_compare_applies_resolved_at_to_scores(tmp_path):
    path = write_file(tmp_path / "r.csv", WIDE_HEADER + "a,0.5,0.9\nb,0.8,1\n")

    assert get_run_counts(compare_files(path, resolved_at=0.8)) == [(1, 2, 0), (2, 2, 0)]


def test_compare_resolves_percentage_equal_to_resolved_at(tmp_path):
    path = write_file(tmp_path / "r.csv", "task;alpha;vendor\na;28,9 %;29,9%\n")

    assert get_run_counts(compare_files(path, resolved_at=0.289)) == [(1, 1, 0), (1, 1, 0)]


@pytest.mark.parametrize(("rows", "resolved_at"), [("a,10%,90%\n", 50), ("a,10%,90%\nb,10,90%\n", 0.5)])
def test_compare_rejects_percentage_on_ambiguous_scale(tmp_path, rows, resolved_at):
    error = capture_error(write_file(tmp_path / "r.csv", WIDE_HEADER + rows), resolved_at=resolved_at)

    assert error.code == "ambiguous_score_scale"
    assert "line 2: '10%'" in error.cause


@pytest.mark.slow
@pytest.mark.parametrize("task", ["fix\u00a0it", "fix\u202fit", "\ufefffix it\u200b"])
def test_compare_matches_ids_that_differ_in_invisible_characters(tmp_path, task):
    path = write_file(tmp_path / "r.csv", f"task,agent,resolved\nfix it,alpha,0\n{task},new\u00a0vendor,1\n")
    task_list_path = write_file(tmp_path / "ids.txt", f"other\n{task}\n")

    comparison = compare_files(path, challenger="new vendor", task_list_path=task_list_path)

    assert get_run_counts(comparison) == [(0, 1, 0), (1, 1, 0)]


def test_compare_rejects_non_finite_resolved_at(tmp_path):
    error = capture_error(tmp_path / "r.csv", resolved_at=math.nan)

    assert error.code == "invalid_resolved_at"
    assert "nan" in error.cause


@pytest.mark.slow
def test_task_list_selects_tasks_and_names_those_without_results(tmp_path):
    path = write_file(tmp_path / "r.tsv", "task\talpha\tvendor\na\t1\t1\nb\t0\t1\nc[1,2]\t0\t1\nd\t0\t0\n")

    comparison = compare_files(path, task_list_path=write_file(tmp_path / "ids.txt", "a\nb\nc[1,2]\nabsent\n"))

    assert get_run_counts(comparison) == [(1, 3, 0), (3, 3, 0)]
    assert comparison.lacking == {"alpha": ("absent",), "vendor": ("absent",)}


@pytest.mark.slow
@pytest.mark.parametrize(("cost", "expected"), [("3", 4.5), ("$3,00", 4.5), ("", None), ("-3", None), ("inf", None)])
def test_cost_per_resolved_task_sums_graded_runs_of_shared_tasks(tmp_path, cost, expected):
    rows = f"a;alpha;1;1.5\nb;alpha;0;{cost}\nc;alpha;1;100\na;vendor;1;2\nb;vendor;1;4\nc;vendor;;\n"

    comparison = compare_files(write_file(tmp_path / "r.csv", f"task;agent;resolved;Cost (USD)\n{rows}"))

    assert comparison.agents["alpha"].cost_per_resolved == expected
    assert comparison.agents["vendor"].cost_per_resolved == 3


@pytest.fixture
def hundred_tasks_path(tmp_path):
    """A table in which alpha resolves 71 tasks, vendor 54 and other 70."""
    rows = "".join(f"t{index},{index < 71},{index < 54},{index < 70}\n" for index in range(100))
    return write_file(tmp_path / "r.csv", "task,alpha,vendor,other\n" + rows)


@pytest.mark.slow
def test_compare_labels_results_from_incumbent_harness_as_fit(hundred_tasks_path):
    comparison = compare_files(hundred_tasks_path, harness="alpha")

    assert comparison.verdict == "incumbent_holds"
    assert format_comparison_headline(comparison).startswith(
        "FIT: in the harness of alpha, alpha resolved 71% and vendor 54%"
    )


@pytest.mark.slow
def test_compare_command_corrects_level_for_several_challengers(hundred_tasks_path, tmp_path):
    agent_options = ("--incumbent", "alpha", "--challenger", "vendor", "--challenger", "other")

    result = run_bakeoff(tmp_path, "compare", hundred_tasks_path, *agent_options, "--json")

    comparisons = result.json["comparisons"]
    assert [comparison["verdict"] for comparison in comparisons] == ["incumbent_holds", "null_result"]
    assert [comparison["level"] for comparison in comparisons] == [0.975, 0.975]
    assert result.json["difference"]["low"] < compare_files(hundred_tasks_path).difference.low
    assert result.json["agents"]["vendor"]["rate"] == 0.54
    assert result.json["label"] == "EXPLORATORY"
    assert "CAPABILITY" not in result.stdout


@pytest.mark.slow
def test_import_loads_no_heavy_library():
    script = "import sys, gates.compare.comparison; print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert {"duckdb", "lark", "pandas", "pyarrow", "scipy", "statsmodels"}.isdisjoint(modules)


@pytest.mark.slow
def test_compare_reads_large_file_without_loading_rule_parser(tmp_path):
    write_file(tmp_path / "r.csv", WIDE_HEADER + "".join(f"t{index},0,1\n" for index in range(100_000)))
    script = (
        "import sys, pathlib; from gates.compare.comparison import *;"
        "[comparison] = compare_result_files(CompareRequest([pathlib.Path('r.csv')], 'alpha', ['vendor']));"
        "print(comparison.paired_tasks, *sys.modules)"
    )

    task_count, *modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()

    assert task_count == "100000"
    assert "lark" not in modules
