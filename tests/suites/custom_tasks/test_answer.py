"""Tests of adding, running and grading answer tasks."""

import json
from decimal import Decimal

import pytest

from harness.errors import InvalidInputError
from harness.oracles.answer import find_incorrect_figures
from harness.oracles.answer_data import AnswerQuestion
from harness.runner.driver import AttemptRequest, run_attempts
from harness.storage.reasons import GradeReason
from tests.support.metrics import build_patch

ANALYSIS_COMMAND = """echo "{\\"total\\": $(($(cat /bakeoff/data/n) * 2)), \\"moved\\": false}" """
ANSWER_SCRIPT = f"{ANALYSIS_COMMAND} > answer.json\n"
QUESTION = {
    "generate": "echo $BAKEOFF_SEED > $BAKEOFF_DATA/n; echo truth > $BAKEOFF_DATA/private",
    "compute": ANALYSIS_COMMAND,
    "files": "n",
    "figures": {"total": "+-1"},
    "controls": {"moved": "exact"},
}
TASK = {"statement": "Double the number.", "reference_command": ANSWER_SCRIPT, "answer": QUESTION}


@pytest.mark.slow
def test_answer_task_shares_data_within_run_and_regenerates_it_between_runs(builder, add_task, grader):
    print_inputs = 'cat /bakeoff/data/*; cat "$BAKEOFF_STATEMENT" >&2; ls /hidden >&2;'
    builder.agents = {
        "correct": {"side": "incumbent", "command": print_inputs + ANSWER_SCRIPT},
        "wrong-control": {"side": "challenger", "command": print_inputs + ANSWER_SCRIPT.replace("false", "true")},
    }
    task = add_task(TASK | {"hidden": "notes"}, {"notes/secret": "x"}).task
    trial = builder.open_trial()
    requests = [AttemptRequest(task, agent, run) for run in (1, 2) for agent in builder.agents]

    attempts = run_attempts(trial, requests, purpose="run").attempts

    assert [attempt.grade.reason for attempt in attempts] == [GradeReason.RESOLVED, GradeReason.WRONG_CONTROL] * 2
    data_values = [int(trial.blobs.get_text(attempt.capture.stdout)) for attempt in attempts]
    assert data_values[0] == data_values[1]
    assert data_values[2] == data_values[3]
    assert data_values[0] != data_values[2]

    visible_text = trial.blobs.get_text(attempts[0].capture.stderr)
    assert "`/bakeoff/data`: `n`" in visible_text
    assert "`answer.json`, with the keys `moved`, `total`" in visible_text
    assert "secret" not in visible_text

    first_run_patch = trial.blobs.get(attempts[0].capture.diff)
    assert grader.grade_patch(task, first_run_patch, 1).reason == GradeReason.RESOLVED
    assert grader.grade_patch(task, first_run_patch, 2).reason == GradeReason.WRONG_FIGURES


@pytest.mark.slow
def test_answer_task_reruns_script_on_new_data(builder, add_task, grader):
    overrides = {"reference": "fix", "reference_command": None, "answer": QUESTION | {"script": "sh double.sh"}}
    task = add_task(TASK | overrides, {"fix/double.sh": ANSWER_SCRIPT}).task
    reference_lines = builder.open_trial().blobs.get_text(task.solution).splitlines(keepends=True)
    correct_answer = next(line.removeprefix("+") for line in reference_lines if line.startswith("+{"))

    def grade_solution(answer, script):
        patch = build_patch("answer.json", "", answer) + build_patch("double.sh", "", script)
        return grader.grade_patch(task, patch.encode()).reason

    assert grade_solution(correct_answer, ANSWER_SCRIPT) == GradeReason.RESOLVED
    assert grade_solution(f"\ufeff{correct_answer}", ANSWER_SCRIPT) == GradeReason.RESOLVED
    assert grade_solution(correct_answer, f"echo '{correct_answer}' > answer.json\n") == GradeReason.SCRIPT_WRONG
    assert grade_solution(correct_answer, "true\n") == GradeReason.SCRIPT_WRONG
    assert grade_solution(correct_answer, "") == GradeReason.SCRIPT_FAILED
    assert grade_solution("", ANSWER_SCRIPT) == GradeReason.NO_ANSWER
    assert grade_solution("total: 4\n", ANSWER_SCRIPT) == GradeReason.BAD_ANSWER
    assert grade_solution("[4]\n", ANSWER_SCRIPT) == GradeReason.BAD_ANSWER


# By test id: changes to `QUESTION`, the expected error code, and a pattern of the values that the message must name.
INVALID_QUESTIONS = {
    "clock_data": ({"generate": "date +%N | sed s/^/1/ > $BAKEOFF_DATA/n"}, "data_not_reproducible", "`generate`"),
    "constant_data": ({"generate": "echo 4 > $BAKEOFF_DATA/n"}, "figures_independent_of_seed", "BAKEOFF_SEED"),
    "generate_fails": ({"generate": "echo no disk >&2; exit 1"}, "data_generation_failed", "`generate`.*\nno disk"),
    "missing_file": ({"files": "m"}, "data_generation_failed", r"\bm\b.*n, private"),
    "missing_figure": ({"figures": {"sum": "1%"}}, "data_generation_failed", "`compute`.*`sum`"),
    "invalid_tolerance": ({"figures": {"total": "0.1"}}, "invalid_setting", r"answer\.figures"),
    "wrong_reference": ({"compute": ANALYSIS_COMMAND.replace("* 2", "* 3")}, "reference_unresolved", "run 1.*`total`"),
    "missing_answer": ({"answer": "out.json"}, "reference_unresolved", r"run 1.*out\.json"),
    "answer_outside_workspace": ({"answer": "../out.json"}, "invalid_setting", "workspace"),
    "solved_base": ({"script": ANSWER_SCRIPT}, "base_resolves_task", "`base`"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "expected_code", "expected_pattern"), INVALID_QUESTIONS.values(), ids=INVALID_QUESTIONS
)
def test_add_custom_task_rejects_invalid_answer_task(builder, add_task, overrides, expected_code, expected_pattern):
    with pytest.raises(InvalidInputError, match=expected_pattern) as raised:
        add_task(TASK | {"answer": QUESTION | overrides})

    assert raised.value.code == expected_code
    assert builder.open_trial().ledger.read_lines() == []


@pytest.mark.parametrize(
    ("actual_json", "expected_value", "is_correct"),
    [
        ("100.9", Decimal(100), True),
        ('"1.005e2"', Decimal(100), True),
        ("101.1", Decimal(100), False),
        ("NaN", Decimal(100), False),
        ("null", Decimal(0), False),
        ("true", Decimal(1), False),
        ("[100]", Decimal(100), False),
        ('"False"', False, True),
        ("null", False, False),
        ('" Checkout"', "checkout", True),
        ('"2026-03-01 13:00+01:00"', "2026-03-01T12:00:00Z", True),
        ('"2026-03-01T12:01:00Z"', "2026-03-01T12:00:00Z", False),
    ],
)
def test_find_incorrect_figures_compares_values_regardless_of_notation(actual_json, expected_value, is_correct):
    question = AnswerQuestion(**QUESTION | {"figures": {"x": "1%"}, "controls": {}})
    actual_value = json.loads(actual_json, parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal)

    incorrect_figures = find_incorrect_figures(question, {"x": actual_value}, {"x": expected_value})

    assert bool(incorrect_figures) != is_correct
