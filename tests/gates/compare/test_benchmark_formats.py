import json
import shutil
import zipfile

import pytest

from tests.gates.compare.helpers import (
    EXPECTED_RUN_COUNTS,
    LONG_ROWS,
    capture_error,
    compare_files,
    get_run_counts,
    write_file,
)


@pytest.mark.parametrize(
    ("filename", "content", "code"),
    [
        ("r.json", {"task_name": "a", "agent_info": 3}, "invalid_result_file"),
        ("r.json", {"other": 1}, "no_results"),
        ("r.eval", "text", "invalid_inspect_log"),
    ],
)
def test_compare_rejects_malformed_benchmark_file(tmp_path, filename, content, code):
    path = write_file(tmp_path / filename, content)

    error = capture_error(path)

    assert error.code == code
    assert str(path) in error.cause


@pytest.mark.slow
def test_compare_reads_swe_bench_run_reports(tmp_path):
    write_file(
        tmp_path / "org__alpha-4.1.run1.json",
        {"resolved_ids": ["a"], "unresolved_ids": ["b"], "empty_patch_ids": ["c"], "incomplete_ids": ["d"]},
    )
    write_file(
        tmp_path / "vendor.run1.json",
        {"resolved_ids": ["a", "d"], "unresolved_ids": [], "error_ids": ["b", "c"], "infra_failure_ids": ["c"]},
    )

    comparison = compare_files(tmp_path, incumbent="org/alpha-4.1")

    assert get_run_counts(comparison) == [(1, 3, 0), (1, 3, 0)]
    assert comparison.lacking == {"org/alpha-4.1": ("d",)}


@pytest.mark.slow
def test_compare_reads_swe_bench_instance_reports(tmp_path):
    for row in LONG_ROWS:
        path = tmp_path / "run1" / row["agent"] / row["task"] / "report.json"
        write_file(path, {row["task"]: {"resolved": row["resolved"]}})

    assert get_run_counts(compare_files(tmp_path)) == EXPECTED_RUN_COUNTS


@pytest.fixture
def log_directory(tmp_path):
    """Only the resolved instances have a valid report.json."""
    for row in LONG_ROWS:
        instance_directory = tmp_path / "logs/run1" / row["agent"] / row["task"]
        write_file(instance_directory / "run_instance.log", "")
        if row["resolved"]:
            write_file(instance_directory / "report.json", {row["task"]: {"resolved": True}})
    write_file(tmp_path / "logs/run1/alpha/t1/report.json", "")
    return tmp_path / "logs"


@pytest.mark.slow
def test_swe_bench_instance_without_report_is_unresolved(log_directory):
    assert get_run_counts(compare_files(log_directory)) == EXPECTED_RUN_COUNTS
    assert get_run_counts(compare_files(*log_directory.glob("run1/*"))) == EXPECTED_RUN_COUNTS


def test_swe_bench_report_files_that_omit_an_instance_are_rejected(log_directory):
    assert capture_error(*log_directory.glob("*/*/*/report.json")).code == "instance_report_missing"


@pytest.mark.slow
def test_swe_bench_instance_without_log_requires_task_list(log_directory, tmp_path):
    shutil.rmtree(log_directory / "run1/alpha/t2")
    task_list_path = write_file(tmp_path / "ids.txt", "t0\nt1\nt2\nt3\n")

    assert capture_error(log_directory).code == "task_list_required"
    assert get_run_counts(compare_files(log_directory, task_list_path=task_list_path)) == EXPECTED_RUN_COUNTS


@pytest.fixture
def leaderboard_directory(tmp_path):
    write_file(tmp_path / "alpha/results/results.json", {"resolved": ["t0"], "no_generation": ["t1"]})
    write_file(tmp_path / "vendor/results/results.json", {"resolved": ["t0", "t1", "t2"], "no_logs": []})
    return tmp_path


def test_leaderboard_results_require_task_list(leaderboard_directory):
    error = capture_error(leaderboard_directory)

    assert error.code == "task_list_required"
    assert "--tasks" in error.next_step


def test_leaderboard_results_reject_unrelated_task_list(leaderboard_directory, tmp_path):
    task_list_path = write_file(tmp_path / "ids.txt", "another\nbenchmark\n")

    assert capture_error(leaderboard_directory, task_list_path=task_list_path).code == "task_list_mismatch"


@pytest.mark.slow
def test_leaderboard_results_count_omitted_tasks_as_unresolved(leaderboard_directory, tmp_path):
    task_list_path = write_file(tmp_path / "ids.txt", "t0\nt1\nt2\nt3\n")

    assert get_run_counts(compare_files(leaderboard_directory, task_list_path=task_list_path)) == EXPECTED_RUN_COUNTS


def write_harbor_trial(job_directory, trial_id, agent, reward, exception_type=None, **fields):
    """The task is the first letter of `trial_id`."""
    result = {
        "id": trial_id,
        "task_name": trial_id[0],
        "agent_info": {"name": agent, "model_info": {"name": "shared-model"}},
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "agent_result": {"cost_usd": 0.5},
        "exception_info": {"exception_type": exception_type} if exception_type else None,
    }
    write_file(job_directory / trial_id / "result.json", result | fields)


@pytest.fixture
def harbor_job_directory(tmp_path):
    write_file(tmp_path / "result.json", {"n_total_trials": 6, "stats": {}})
    write_harbor_trial(tmp_path, "a1", "alpha", 1.0)
    write_harbor_trial(tmp_path, "a2", "alpha", None, "AgentTimeoutError")
    write_harbor_trial(tmp_path, "b1", "alpha", 0)
    write_harbor_trial(tmp_path, "a3", "vendor", 1)
    write_harbor_trial(tmp_path, "b2", "vendor", 0, "ApiRateLimitError")
    write_harbor_trial(tmp_path, "b3", "vendor", 1, "AgentTimeoutError")
    return tmp_path


def test_compare_reads_harbor_job(harbor_job_directory):
    comparison = compare_files(harbor_job_directory)

    assert get_run_counts(comparison) == [(1, 3, 0), (2, 2, 1)]
    assert [side.cost_per_resolved for side in comparison.agents.values()] == [1.5, 0.5]


@pytest.mark.parametrize(
    ("reward", "exception_type", "fields", "expected"),
    [
        (0, "ContextWindowExceededError", {}, (1, 2, 0)),
        (1, "ContextLengthExceededError", {}, (2, 2, 0)),
        (None, "ContextLengthExceededError", {}, (1, 2, 0)),
        (None, "ContextLengthExceededError", {"reward_valid": False}, (1, 1, 1)),
        (0, "ApiRateLimitError", {"reward_valid": True}, (1, 2, 0)),
        (0, None, {"step_results": [{"exception_info": {"exception_type": "ApiRateLimitError"}}]}, (1, 1, 1)),
        (None, None, {}, (1, 1, 1)),
    ],
)
def test_harbor_trial_counts_if_its_reward_is_valid(tmp_path, reward, exception_type, fields, expected):
    write_harbor_trial(tmp_path, "a1", "alpha", 1)
    write_harbor_trial(tmp_path, "a2", "vendor", 1)
    write_harbor_trial(tmp_path, "a3", "vendor", reward, exception_type, **fields)

    assert get_run_counts(compare_files(tmp_path))[1] == expected


def test_compare_rejects_alias_of_several_agents(harbor_job_directory):
    assert capture_error(harbor_job_directory, challenger="shared-model").code == "ambiguous_agent"


def build_inspect_header(model, created="2026-01-01T12:00:00+00:00"):
    return {"status": "success", "eval": {"task": "suite", "task_id": model, "model": model, "created": created}}


def build_inspect_samples(grades):
    return [{"id": index, "epoch": 1, "scores": {"match": {"value": grade}}} for index, grade in enumerate(grades)]


def test_compare_reads_inspect_logs_in_both_formats(tmp_path):
    write_file(tmp_path / "first.json", build_inspect_header("mock/alpha") | {"samples": build_inspect_samples("CIII")})
    with zipfile.ZipFile(tmp_path / "second.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", json.dumps(build_inspect_header("mock/vendor")))
        archive.writestr("summaries.json", json.dumps(build_inspect_samples("CCCI")))

    assert get_run_counts(compare_files(tmp_path)) == EXPECTED_RUN_COUNTS


def write_inspect_archive(path, documents_by_name):
    with zipfile.ZipFile(path, "w") as archive:
        for name, document in documents_by_name.items():
            archive.writestr(name, json.dumps(document))


def test_inspect_invalidated_sample_is_an_error(tmp_path):
    invalidation = {"invalidation": {"reason": "The sandbox had the answer."}}
    samples = build_inspect_samples("CCI")
    samples[0] |= invalidation
    samples[2] |= {"error": "Scored despite this error."}
    write_file(tmp_path / "first.json", build_inspect_header("alpha") | {"samples": samples})
    members = {
        "header.json": build_inspect_header("vendor") | {"invalidated": True},
        "summaries.json": build_inspect_samples("CCC"),
        "samples/0_epoch_1.json": invalidation,
        "samples/1_epoch_1.json": {},
        "samples/2_epoch_1/sample.json": invalidation,
    }
    write_inspect_archive(tmp_path / "second.eval", members)

    assert [side.errors for side in compare_files(tmp_path).agents.values()] == [1, 2]


def test_inspect_retry_replaces_earlier_logs(tmp_path):
    write_file(tmp_path / "alpha.json", build_inspect_header("alpha") | {"samples": build_inspect_samples("CIII")})
    write_inspect_archive(tmp_path / "interrupted.eval", {"_journal/start.json": build_inspect_header("vendor")})
    assert capture_error(tmp_path).code == "no_results"

    retry_header = build_inspect_header("vendor", created="2026-01-01T12:30:00+00:00")
    write_file(tmp_path / "retry.json", retry_header | {"samples": build_inspect_samples("CCCI")})
    failed_header = build_inspect_header("vendor", created="2026-01-01T13:10:00+01:00") | {"status": "error"}
    write_file(tmp_path / "failed.json", failed_header | {"samples": build_inspect_samples("CI")})

    assert get_run_counts(compare_files(tmp_path)) == EXPECTED_RUN_COUNTS
