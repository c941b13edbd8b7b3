"""Tests of adding, running and grading metric tasks."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.errors import InvalidInputError
from harness.oracles import metric
from harness.oracles.timing_lock import acquire_timing_lock
from harness.runner.driver import AttemptRequest, run_attempts
from harness.storage.reasons import GradeReason
from harness.storage.tasks import read_tasks
from suites.editing.edits import drop_task
from tests.support.metrics import BASELINE_CODE, SCORER_SCRIPT, SCORING_SETTINGS, build_code_patch, build_patch

TASK = {"statement": "Make it faster.", "reference": "fix.patch", "metric": SCORING_SETTINGS}
REFERENCE_FILES = {"fix.patch": build_code_patch("ms=50")}
FASTER_PATCH = build_code_patch("ms=1")
TEST_BREAKING_PATCH = build_patch("src/base.sh", "echo base\n", "echo broken\n")
TEST_WEAKENING_PATCH = build_patch("tests/test_base.sh", '[ "$(. src/base.sh)" = base ]\n', "true\n")
SCORER_TAMPERING_PATCH = build_patch("score.sh", SCORER_SCRIPT, SCORER_SCRIPT.replace("$ms", "1"))


@pytest.mark.slow
def test_metric_task_requires_better_score_and_passing_tests(add_task, grader):
    task = add_task(TASK, REFERENCE_FILES).task

    def grade_patch(patch):
        return grader.grade_patch(task, patch.encode()).reason

    assert grade_patch(build_code_patch("ms=70")) == GradeReason.RESOLVED
    assert grade_patch(build_code_patch("ms=1 quality=0.4")) == GradeReason.QUALITY_WORSE
    assert grade_patch(FASTER_PATCH + TEST_BREAKING_PATCH + TEST_WEAKENING_PATCH) == GradeReason.BROKE_TESTS
    assert grade_patch(build_code_patch("exit 1")) == GradeReason.SCORER_FAILED
    assert grade_patch(SCORER_TAMPERING_PATCH) == GradeReason.ONLY_PROTECTED
    assert grade_patch("") == GradeReason.EMPTY_DIFF


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scoring_overrides", "reference_patch", "expected_code", "expected_pattern"),
    [
        pytest.param({}, build_code_patch("ms=100"), "reference_unresolved", "Nothing is better", id="no_gain"),
        pytest.param(
            {}, FASTER_PATCH + TEST_BREAKING_PATCH, "reference_breaks_tests", r"\b1\b.*test_base", id="broken_test"
        ),
        pytest.param({"speed": "time"}, FASTER_PATCH, "task_not_gradable", "`time`", id="missing_metric"),
        pytest.param(
            {"score": "sh score.sh | sed s/100/$((100 - 50 * $(git status -s | wc -l)))/"},
            build_code_patch("ms=50"),
            "unstable_score",
            "`rounds`",
            id="score_rewards_any_change",
        ),
    ],
)
def test_add_custom_task_rejects_failed_metric_check(
    builder, add_task, scoring_overrides, reference_patch, expected_code, expected_pattern
):
    with pytest.raises(InvalidInputError, match=expected_pattern) as raised:
        add_task(TASK | {"metric": SCORING_SETTINGS | scoring_overrides}, {"fix.patch": reference_patch})

    assert raised.value.code == expected_code
    assert builder.open_trial().ledger.read_lines() == []


@pytest.mark.parametrize(
    ("overrides", "expected_code", "expected_pattern"),
    [
        ({"metric": SCORING_SETTINGS | {"sped": "x"}}, "invalid_setting", r"line \d+:.*`metric.sped`.*`speed`"),
        ({"metric": None}, "invalid_setting", "`metric`.*`answer`"),
        ({"reference": None}, "invalid_setting", "`reference`"),
        ({"statement": " "}, "invalid_setting", "`statement`"),
        ({"repository": "other"}, "repository_not_found", "'other'"),
        ({"base": "nowhere"}, "commit_not_found", "'nowhere'"),
        ({"hidden": "labels"}, "file_not_found", "`hidden`.*labels"),
    ],
)
def test_add_custom_task_rejects_invalid_task_file(builder, add_task, overrides, expected_code, expected_pattern):
    with pytest.raises(InvalidInputError, match=expected_pattern) as raised:
        add_task(TASK | overrides, {"fix.patch": ""})

    assert raised.value.code == expected_code
    assert builder.open_trial().ledger.read_lines() == []


def test_add_custom_task_rejects_hidden_file_in_base_commit(repo, add_task):
    with pytest.raises(InvalidInputError, match=r"score\.sh") as raised:
        add_task(TASK | {"hidden": str(repo.directory / "score.sh")}, REFERENCE_FILES)

    assert raised.value.code == "private_path_in_base"


def test_add_custom_task_rejects_reference_inside_agent_mount(builder, add_task, tmp_path):
    builder.agents = {"mounting-agent": {"side": "challenger", "command": "true", "mounts": [str(tmp_path)]}}

    with pytest.raises(InvalidInputError, match=r"mounting-agent.*fix\.patch") as raised:
        add_task(TASK, REFERENCE_FILES)

    assert raised.value.code == "private_path_mounted"


@pytest.mark.slow
def test_add_custom_task_keeps_id_and_split_until_dropped(builder, add_task):
    trial = builder.mine_tasks().split_tasks().open_trial()

    added = add_task(TASK | {"reference": "new"}, {"new/code.sh": BASELINE_CODE + "ms=5\n"})
    assert added.status == "added"
    assert added.split == "fresh"
    assert add_task(TASK, REFERENCE_FILES).status == "unchanged"

    stricter_task = TASK | {"metric": SCORING_SETTINGS | {"control": "rows=exact"}}
    with pytest.raises(InvalidInputError, match="--replace") as raised:
        add_task(stricter_task)
    assert raised.value.code == "task_already_exists"

    replaced = add_task(stricter_task, replace=True)
    assert replaced.task.id == added.task.id
    assert replaced.split == "fresh"
    assert len(read_tasks(trial.ledger)) == 2

    drop_task(trial, added.task.id, "")
    with pytest.raises(InvalidInputError) as raised:
        add_task(TASK)
    assert raised.value.code == "task_dropped"


def record_scoring_intervals(monkeypatch) -> list[tuple[float, float]]:
    """Return a list to which the start and end time of each candidate's scoring is appended."""
    intervals = []
    compare_candidates = metric.compare_candidates

    def compare_and_record(workspace_factory, source, scoring, candidates, *arguments, **options):
        start_time = time.time()
        comparison = compare_candidates(workspace_factory, source, scoring, candidates, *arguments, **options)
        intervals.extend([(start_time, time.time())] * len(candidates))
        return comparison

    monkeypatch.setattr(metric, "compare_candidates", compare_and_record)
    return intervals


@pytest.mark.slow
def test_metric_task_hides_scorer_and_scores_exclusively(builder, add_task, monkeypatch):
    command = "date +%s.%N; find /hidden /bakeoff /workspace -name 'secret*' >&2; sleep {}; date +%s.%N"
    command += "; echo ms=9 >> code.sh"
    builder.agents = {
        "fast": {"side": "incumbent", "command": command.format(0)},
        "slow": {"side": "challenger", "command": command.format(0.4)},
    }
    overrides = {"hidden": "secret.sh", "metric": SCORING_SETTINGS | {"score": "sh /hidden/secret.sh"}}
    task = add_task(TASK | overrides, REFERENCE_FILES | {"secret.sh": SCORER_SCRIPT}).task
    trial = builder.open_trial()
    scoring_intervals = record_scoring_intervals(monkeypatch)
    requests = [AttemptRequest(task, agent, run) for run in (1, 2) for agent in builder.agents]

    attempts = run_attempts(trial, requests, purpose="run", jobs=3).attempts

    assert [attempt.outcome for attempt in attempts] == ["resolved"] * 4
    assert len(scoring_intervals) == 4
    all_intervals = list(scoring_intervals)
    for attempt in attempts:
        assert "secret" not in trial.blobs.get_text(attempt.capture.stderr)
        agent_start, agent_end = trial.blobs.get_text(attempt.capture.stdout).split()
        all_intervals.append((float(agent_start), float(agent_end)))
    for scoring_start, scoring_end in scoring_intervals:
        overlaps = [(start, end) for start, end in all_intervals if start < scoring_end and scoring_start < end]
        assert overlaps == [(scoring_start, scoring_end)]


def test_timing_lock_is_shared_by_default():
    barrier = threading.Barrier(2, timeout=20)

    def wait_while_locked(_):
        with acquire_timing_lock("a run"):
            return barrier.wait()

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(wait_while_locked, range(2))) == [0, 1]
