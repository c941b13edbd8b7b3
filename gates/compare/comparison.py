"""Compares agents on imported results, using the tasks that both have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from gates.compare.agent_selection import select_agent_results
from gates.compare.aggregation import count_runs_by_task
from gates.compare.database import ResultsDatabase, open_results_database
from gates.compare.inspect_logs import drop_superseded_logs
from gates.compare.pairing import AgentCounts, PairedResults, pair_results
from gates.compare.result_sets import ReadOptions, list_task_ids
from gates.compare.sources import read_result_sets
from gates.compare.swe_bench_logs import require_no_unreported_instances
from gates.compare.task_list import TaskSelection, add_omitted_failures, read_task_list
from gates.labels import LabelFacts, SideFacts
from gates.resolution.analysis import analyze_paired_counts
from gates.resolution.results import Comparison, build_labeled_comparison
from gates.rule.decision import build_margin_rule
from harness.errors import InvalidInputError
from harness.statistics.score_intervals import compute_bonferroni_level


@dataclass(frozen=True)
class CompareRequest:
    """The arguments of `bakeoff compare`."""

    paths: Sequence[Path]
    incumbent: str
    challengers: Sequence[str]
    harness: str | None = None
    """The harness in which all agents are declared to have run."""
    score: str | None = None
    """The name of the column, reward or scorer that holds the outcome."""
    resolved_at: float | None = None
    """The lowest score that counts as resolved."""
    task_list_path: Path | None = None


def compare_result_files(request: CompareRequest) -> list[Comparison]:
    """Return a comparison of each challenger with the incumbent. Raise `InvalidInputError` for invalid input."""
    if not (request.paths and request.challengers):
        raise InvalidInputError(
            "There is nothing to compare.",
            "Specify at least one results file and one challenger.",
            code="nothing_to_compare",
        )
    if request.resolved_at is not None and not math.isfinite(request.resolved_at):
        raise InvalidInputError(
            f"--resolved-at is {request.resolved_at}, which is not a finite number.",
            "Specify the lowest score that counts as resolved, such as 0.8.",
            code="invalid_resolved_at",
        )

    with open_results_database() as database:
        paired_results = _read_paired_results(database, request)
    level = compute_bonferroni_level(len(request.challengers))
    return [_build_comparison(results, request.harness, level) for results in paired_results]


def _read_paired_results(database: ResultsDatabase, request: CompareRequest) -> list[PairedResults]:
    """Return the results of each challenger, paired with the incumbent's."""
    agent_names = [request.incumbent, *request.challengers]
    require_no_unreported_instances(request.paths)
    options = ReadOptions(agent_names, request.score, request.resolved_at)
    result_sets = [results for path in request.paths for results in read_result_sets(database, path, options)]
    selections = list(map(drop_superseded_logs, select_agent_results(result_sets, agent_names)))

    task_list = None
    if request.task_list_path:
        task_list = read_task_list(request.task_list_path, set(list_task_ids(database, result_sets)))
    tasks = TaskSelection(database, list(chain.from_iterable(selections)), task_list)
    selections = [[add_omitted_failures(results, tasks) for results in selection] for selection in selections]

    relations = [count_runs_by_task(database, selection, request.resolved_at) for selection in selections]
    tasks.delete_unlisted_tasks(relations)
    incumbent, *challengers = map(AgentCounts, agent_names, relations, strict=True)
    return [pair_results(database, incumbent, challenger, tasks) for challenger in challengers]


def _build_comparison(results: PairedResults, harness: str | None, level: float) -> Comparison:
    rule = build_margin_rule()
    analysis = analyze_paired_counts(results.pairs, results.incumbent, results.challenger, rule, level)
    label_facts = LabelFacts(
        incumbent=_build_side_facts(results.incumbent.name, harness),
        challenger=_build_side_facts(results.challenger.name, harness),
        tasks="other",
        sealed=False,
        imported=True,
    )
    totals = (results.incumbent.run_counts, results.challenger.run_counts)
    attempt_count = sum(counts.graded + counts.errors for counts in totals)
    return build_labeled_comparison(
        analysis.model_copy(update={"lacking": results.ungraded_tasks}),
        label_facts,
        rule,
        kind="imported",
        level=level,
        runs_per_task=max(counts.graded + counts.errors for counts in chain.from_iterable(results.pairs)),
        attempts_done=attempt_count,
        attempts_needed=attempt_count,
    )


def _build_side_facts(agent_name: str, harness: str | None) -> SideFacts:
    is_foreign_harness = harness and harness.casefold() != agent_name.casefold()
    return SideFacts(name=agent_name, harness=harness if is_foreign_harness else None)
