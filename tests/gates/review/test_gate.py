"""Gate 2 and its commands, with real attempts."""

from collections import Counter

import pytest

from gates.resolution.gate import run_gate_3
from gates.review.gate import run_gate_2
from gates.review.simulation import submit_simulated_reviews
from gates.review.state import get_current_review_set
from harness.errors import InvalidInputError
from harness.storage.attempts import read_attempts
from harness.storage.tasks import read_split
from tests.support.trials import TrialBuilder, build_scripted_agent

pytestmark = pytest.mark.slow

DECISION_RULE = "resolution advantage > 13 points AND review time not worse"
FAILING_INCUMBENT = {"side": "incumbent", "simulated": True, "command": "echo 'echo wrong' > src/guess.sh"}
PROTOCOL_SECTIONS = {
    "agents": {"ours": FAILING_INCUMBENT, "theirs": build_scripted_agent("challenger")},
    "suite": {"dev": 1},
    "gate_2": {"tasks": 3, "reviewers": 2},
    "gate_3": {
        "tasks": 10,
        "runs_per_task": 1,
        "decision": {"challenger_wins": DECISION_RULE},
        "null_result_means": "Stay.",
    },
}


@pytest.fixture(scope="module")
def unregistered_builder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gate")
    builder = TrialBuilder.from_sample_repo(directory, older_count=6, fresh_count=10, **PROTOCOL_SECTIONS)
    return builder.mine_tasks().split_tasks()


@pytest.fixture(scope="module")
def template_builder(unregistered_builder, tmp_path_factory):
    return unregistered_builder.copy_to(tmp_path_factory.mktemp("registered") / "trial").register()


@pytest.fixture(scope="module")
def first_run_output(template_builder):
    """The JSON output of the first `bakeoff gate 2`, which creates the review set."""
    return template_builder.run_command_json("gate", "2", expected_exit_code=3)


@pytest.fixture
def builder(template_builder, first_run_output, tmp_path):
    """A copy of the trial, with an open review set that has no reviews."""
    return template_builder.copy_to(tmp_path / "trial")


@pytest.fixture
def trial(builder):
    return builder.open_trial()


def amend_challenger(builder, solve_condition):
    """Change the challenger's command, seal the change, and return the reopened trial."""
    builder.agents["theirs"] = build_scripted_agent("challenger", solve_condition)
    return builder.amend_registration("A test").open_trial()


def assert_rebuild_rejected(trial):
    with pytest.raises(InvalidInputError) as raised:
        run_gate_2(trial, rebuild_review_set=True)
    assert raised.value.code == "review_set_has_reviews"


def test_gate_2_requires_registration(unregistered_builder):
    with pytest.raises(InvalidInputError) as raised:
        run_gate_2(unregistered_builder.open_trial())
    assert raised.value.code == "not_registered"


def test_gate_2_reports_pending_reviews(first_run_output):
    assert first_run_output["verdict"] == "pending"
    assert first_run_output["reviews_done"] == 0
    assert first_run_output["reviews_needed"] == 12
    assert first_run_output["findings"] is None


def test_gate_2_runs_each_agent_once_on_drawn_held_out_tasks(trial):
    attempts = read_attempts(trial.ledger).values()
    split_by_task = read_split(trial.ledger)
    assert Counter(attempt.outcome for attempt in attempts) == {"resolved": 3, "unresolved": 3}
    assert {split_by_task[attempt.start.task] for attempt in attempts} == {"held_out"}


def test_gate_2_appends_nothing_when_repeated(trial):
    head_hash = trial.ledger.read_head_hash()
    (result,) = run_gate_2(trial)
    assert result.verdict == "pending"
    assert trial.ledger.read_head_hash() == head_hash


@pytest.mark.parametrize(
    ("challenger_minutes", "gate_2_verdict", "gate_3_verdict"),
    [(35, "worse", "null_result"), (18, "not worse", "challenger_wins")],
)
def test_gate_2_verdict_decides_gate_3_rule(builder, trial, challenger_minutes, gate_2_verdict, gate_3_verdict):
    submit_simulated_reviews(trial, {"ours": 18, "theirs": challenger_minutes})

    stdout = builder.run_command("gate", "2", in_process=True).stdout
    assert stdout.startswith("SIMULATED")
    assert f"review time is {gate_2_verdict}" in stdout

    (comparison,), _ = run_gate_3(trial)
    assert comparison.difference.estimate == 1
    assert comparison.verdict == gate_3_verdict
    assert_rebuild_rejected(trial)


def test_gate_2_creates_new_review_set_after_agent_changes(builder, trial):
    submit_simulated_reviews(trial, {"ours": 18, "theirs": 18})
    amended_trial = amend_challenger(builder, "true && true")

    (result,) = run_gate_2(amended_trial)

    assert result.verdict == "pending"
    assert result.other_sets == 1
    assert len(read_attempts(amended_trial.ledger)) == 9
    (comparison,), _ = run_gate_3(amended_trial)
    assert comparison.verdict == "pending"


def test_gate_2_is_not_measured_if_one_side_has_only_empty_diffs(builder):
    (result,) = run_gate_2(amend_challenger(builder, "false"))
    assert result.verdict == "not_measured"
    assert result.reviews_needed == 0
    assert len(result.no_diff["theirs"]) == 3


def test_review_commands_rename_export_import_close_and_list_notes(builder, tmp_path):
    trial = builder.update_protocol(gate_2={"tasks": 3, "reviewers": "Ana, Bo"}).open_trial()
    review_set_id = get_current_review_set(trial.ledger).review_set.id
    (result,) = run_gate_2(trial)
    assert result.review_set == review_set_id

    export_output = builder.run_command_json("review", "export", "--out", tmp_path / "out", in_process=True)
    assert list(export_output["folders"]) == ["Ana", "Bo"]

    sheet_path = tmp_path / "out/Ana/sheet.csv"
    sheet_path.write_bytes(sheet_path.read_bytes().replace(b",,,,", b",7,reject,,Too clever"))
    assert builder.run_command_json("review", "import", sheet_path, in_process=True)["reviews_done"] == 6
    assert_rebuild_rejected(trial)

    notes_error = builder.run_command_json("review", "notes", expected_exit_code=2, in_process=True)
    assert notes_error["code"] == "review_set_open"

    close_stdout = builder.run_command("review", "close", "--why", "Bo is away", in_process=True).stdout
    assert "closed the gate after 6 of 12" in close_stdout
    assert "declared" in close_stdout

    notes = builder.run_command_json("review", "notes", in_process=True)["notes"]
    assert {(note["agent"], note["text"]) for note in notes} == {("ours", "Too clever"), ("theirs", "Too clever")}


def test_gate_2_rebuilds_review_set_from_existing_attempts(trial):
    original_set = get_current_review_set(trial.ledger).review_set
    run_gate_2(trial, rebuild_review_set=True)
    rebuilt_set = get_current_review_set(trial.ledger).review_set
    assert rebuilt_set.id != original_set.id
    assert rebuilt_set.tasks == original_set.tasks
    assert len(read_attempts(trial.ledger)) == 6
