"""Metric and answer tasks whose settings change after they were added."""

import pytest

from suites.revalidation import select_valid_tasks
from suites.tasks.validity import TaskValidityIndex
from tests.support.metrics import SCORING_SETTINGS, build_code_patch

pytestmark = pytest.mark.slow

ANALYSIS_COMMAND = """echo "{\\"twice\\": $(($(cat /bakeoff/data/n) * ${FACTOR:-2}))}" """
ANSWER_TASK = {
    "statement": "Double the number.",
    "reference_command": f"{ANALYSIS_COMMAND} > answer.json",
    "answer": {
        "generate": "echo $BAKEOFF_SEED > $BAKEOFF_DATA/n",
        "compute": ANALYSIS_COMMAND,
        "files": "n",
        "figures": {"twice": "exact"},
    },
}
METRIC_TASK = {"statement": "Make it faster.", "reference": "fix.patch", "metric": SCORING_SETTINGS}


@pytest.mark.parametrize(
    ("definition", "breaking_settings", "expected_reason"),
    [
        (ANSWER_TASK, {"env": {"FACTOR": "3"}}, "reference_unresolved"),
        (METRIC_TASK, {"test": "true {junit}"}, "no_passing_tests"),
    ],
    ids=["answer", "metric"],
)
def test_custom_task_is_validated_under_new_settings(builder, add_task, definition, breaking_settings, expected_reason):
    task = add_task(definition, {"fix.patch": build_code_patch("ms=50")}).task
    settings = builder.protocol["repositories"]["sample"]
    assert TaskValidityIndex(builder.open_trial()).find_current_version(task) == task

    settings["env"] = {"UNUSED": "1"}
    [valid_task] = select_valid_tasks(builder.open_trial(), [task])
    assert valid_task.oracle == task.oracle
    assert valid_task.settings != task.settings

    settings.update(breaking_settings)
    assert select_valid_tasks(builder.open_trial(), [task]) == []
    assert builder.run_command_json("suite", "show", task.id, in_process=True)["invalid_reason"] == expected_reason
