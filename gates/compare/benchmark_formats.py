"""Parses the result files of SWE-bench, Harbor and Inspect."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gates.compare.result_sets import BenchmarkResults, LogVersion, Omission, ResultRow, build_single_run_rows
from gates.compare.tables import normalize_spaces
from harness.errors import InvalidInputError

JsonObject = Mapping[str, Any]

SWE_BENCH_KEYS_BY_OUTCOME = {
    "unresolved": (
        *("unresolved_ids", "empty_patch_ids", "error_ids", "infra_failure_ids"),
        *("generated", "no_generation", "no_logs", "install_fail", "reset_failed"),
    ),
    "resolved": ("resolved_ids", "resolved"),
}
"""A task under several keys gets the outcome of the last. SWE-bench keeps its errors in the denominator: a patch that
does not apply is one."""
HARBOR_AGENT_EXCEPTIONS = (
    "AgentSafetyRefusalError",
    "AgentTimeoutError",
    "ContentPolicyViolationError",
    "ContextLengthExceededError",
    "ContextWindowExceededError",
    "NonZeroAgentExitCodeError",
    "OutputLengthExceededError",
    "OutputTokenExceededError",
)
"""The exceptions that the agent causes: those that Harbor's `error_policy` lists with a valid reward."""
INSPECT_PARTIAL_GRADE = "P"
INSPECT_PARTIAL_SCORE = "0.5"


def parse_benchmark_results(path: Path, document: JsonObject, score_name: str | None) -> BenchmarkResults | None:
    """Return the results in `document`, or None if it has none of the supported formats.

    A malformed document raises `KeyError`, `TypeError`, `ValueError` or `AttributeError`.
    """
    if "resolved_ids" in document or isinstance(document.get("resolved"), list):
        return _parse_swe_bench_summary(path, document)
    if "task_name" in document and "agent_info" in document:
        return _parse_harbor_trial(path, document, score_name)
    if "eval" in document and "status" in document:
        return _parse_inspect_log(path, document, score_name)
    if document and all(isinstance(value, dict) and "resolved" in value for value in document.values()):
        return _parse_swe_bench_instances(path, document)
    return None


def _parse_swe_bench_summary(path: Path, document: JsonObject) -> BenchmarkResults:
    """Parse the harness's MODEL.RUN.json, or the leaderboard's SUBMISSION/results/results.json."""
    outcomes_by_task: dict[str, str] = {}
    for outcome, keys in SWE_BENCH_KEYS_BY_OUTCOME.items():
        for key in keys:
            outcomes_by_task |= dict.fromkeys(map(_format_value, document.get(key) or ()), outcome)

    run = _get_submission_name(path) if path.stem == "results" else path.stem
    model = run.rsplit(".", 1)[0] if "resolved_ids" in document else run
    lists_failures = "unresolved_ids" in document or "generated" in document
    return BenchmarkResults(
        agent=model,
        path=path,
        rows=build_single_run_rows(outcomes_by_task, run),
        aliases=(run, model.replace("__", "/")),
        omission=None if lists_failures else Omission.FAILURES,
    )


def _parse_swe_bench_instances(path: Path, document: JsonObject) -> BenchmarkResults:
    """Parse RUN/MODEL/INSTANCE/report.json, or the leaderboard's SUBMISSION/per_instance_details.json."""
    directory = path.absolute().parent
    if directory.name in document:
        agent = directory.parent.name
        run = directory.parent.parent.name
    else:
        agent = _get_submission_name(path) if path.stem == "per_instance_details" else path.stem
        run = agent

    outcomes_by_task = {task: _format_value(instance["resolved"]) for task, instance in document.items()}
    return BenchmarkResults(agent=agent, path=path, rows=build_single_run_rows(outcomes_by_task, run), aliases=(run,))


def _get_submission_name(path: Path) -> str:
    return next((directory.name for directory in path.absolute().parents if directory.name != "results"), path.stem)


def _parse_harbor_trial(path: Path, trial: JsonObject, score_name: str | None) -> BenchmarkResults:
    agent_info = trial["agent_info"]
    agent = _format_value(agent_info["name"])
    model = _format_value(_get_optional_object(agent_info, "model_info").get("name"))
    job = path.absolute().parent.parent.name

    task = _format_value(trial["task_name"])
    row = ResultRow(
        location=f"task {task}",
        task=task,
        run=str(trial.get("id") or path),
        outcome=_get_harbor_outcome(path, trial, score_name),
        cost=_format_value(_get_optional_object(trial, "agent_result").get("cost_usd")),
    )
    return BenchmarkResults(
        agent=f"{agent}/{model}" if model else agent, path=path, rows=[row], aliases=(agent, model or agent, job)
    )


def _get_harbor_outcome(path: Path, trial: JsonObject, score_name: str | None) -> str:
    """A trial counts if its `reward_valid` is true. Without that field, it counts if only the agent failed."""
    rewards = _get_optional_object(trial, "verifier_result").get("rewards")
    steps = [trial, *(trial.get("step_results") or ())]
    exception_types = [step["exception_info"].get("exception_type") for step in steps if step.get("exception_info")]
    is_valid = bool(rewards or exception_types) and set(exception_types) <= set(HARBOR_AGENT_EXCEPTIONS)
    if not trial.get("reward_valid", is_valid):
        return "error"
    if not rewards:
        return "unresolved"

    default_score_name = "reward" if "reward" in rewards else None
    return _format_value(_select_score(path, rewards, score_name or default_score_name))


def _parse_inspect_log(path: Path, log: JsonObject, score_name: str | None) -> BenchmarkResults:
    eval_spec = log["eval"]
    task_id = str(eval_spec.get("task_id") or path)
    rows = [
        ResultRow(
            location=f"sample {sample['id']}",
            task=_format_value(f"{eval_spec['task']}/{sample['id']}"),
            run=f"{task_id} {sample['epoch']}",
            outcome=_get_inspect_outcome(path, sample, score_name),
        )
        for sample in log.get("samples") or ()
    ]
    modified_at = path.stat().st_mtime
    created_at = datetime.fromisoformat(eval_spec.get("created") or "1970-01-01").astimezone(UTC)
    model = _format_value(eval_spec["model"])
    solver = _format_value(eval_spec.get("solver"))
    return BenchmarkResults(
        agent=f"{solver}/{model}" if solver else model,
        path=path,
        rows=rows,
        aliases=(model, model.rsplit("/", 1)[-1], solver or model, path.stem),
        log_version=LogVersion(task_id, created_at, modified_at),
    )


def _get_inspect_outcome(path: Path, sample: JsonObject, score_name: str | None) -> str:
    """Inspect runs an invalidated sample again, and counts a sample with an error if it has a score."""
    if sample.get("invalidation") or not sample.get("scores"):
        return "error"

    scores: dict[str, Any] = {}
    for scorer_name, score in sample["scores"].items():
        value = score["value"]
        scores |= value if isinstance(value, dict) else {scorer_name: value}
    selected_score = _select_score(path, scores, score_name)
    return INSPECT_PARTIAL_SCORE if selected_score == INSPECT_PARTIAL_GRADE else _format_value(selected_score)


def _select_score(path: Path, scores: JsonObject, score_name: str | None) -> object:
    """Return the score named `score_name` or, if that is None, the only score."""
    if score_name is None and len(scores) == 1:
        return next(iter(scores.values()))
    if score_name is not None and score_name in scores:
        return scores[score_name]
    raise InvalidInputError(
        f"{path} has these scores: {', '.join(scores)}.", "Select one of them with --score.", code="score_not_selected"
    )


def _get_optional_object(parent: JsonObject, key: str) -> JsonObject:
    return parent.get(key) or {}


def _format_value(value: object) -> str:
    """Return a JSON value as the text of a table cell."""
    if value is None:
        return ""
    if isinstance(value, str):
        return normalize_spaces(value)
    if isinstance(value, int | float):
        return str(value)
    return json.dumps(value)
