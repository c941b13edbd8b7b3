"""The second part of a round's section: the outcome grid, and each agent's outcomes, limits, time and cost."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from gates.labels import format_label
from harness.storage.reasons import GradeReason, Termination
from reports.declared import Declared, DeclaredAgent, Limits
from reports.formatting import (
    format_count,
    format_key_as_title,
    format_money,
    format_report_byte_size,
    format_report_duration,
    join_with_conjunction,
)
from reports.model import Report, Round, Runs
from reports.rendering.blocks import (
    UNKNOWN_VALUE_CELL,
    ChartBlock,
    HeadingBlock,
    ReportBlock,
    StyledCell,
    TableBlock,
    TableCell,
    TableRow,
    TextBlock,
)
from reports.rendering.charts.outcome_grid import AgentOutcomes, draw_outcome_grid_chart

MAX_GRID_COLUMNS = 64
OUTCOME_SYMBOL_TRANSLATION = str.maketrans("rue", "■□×")
UNRESOLVED_REASON_DESCRIPTIONS: dict[str, str] = {
    GradeReason.TESTS_FAILED: "The task's tests still failed",
    GradeReason.BROKE_TESTS: "It broke other tests",
    GradeReason.TAMPERING: "It tampered with the tests",
    GradeReason.EMPTY_DIFF: "It changed nothing",
    GradeReason.ONLY_PROTECTED: "It changed only protected files",
    GradeReason.BUILD_FAILED: "The build failed",
    GradeReason.NO_REPORT: "The tests did not report",
    GradeReason.TEST_LIMIT: "The tests ran into a limit",
    GradeReason.CRASHED: "The agent crashed",
    Termination.TIMEOUT: "It ran out of time",
    Termination.REQUESTS: "It made too many requests",
    Termination.WAITING_FOR_INPUT: "It waited for a person",
    Termination.MEMORY: "It reached its memory limit",
    Termination.PROCESSES: "It reached its processes limit",
    Termination.DISK: "It reached its disk limit",
    Termination.OUTPUT: "It reached its output limit",
    Termination.BUDGET: "It reached its budget limit",
}


class _LimitDefinition(NamedTuple):
    caption: str
    termination: Termination
    get_value: Callable[[Limits], float | None]
    format_value: Callable[[Any], str]


def iter_attempt_blocks(report: Report, trial_round: Round) -> Iterator[ReportBlock]:
    """Yield the blocks that describe the attempts of `trial_round`."""
    yield from _iter_grid_blocks(report, trial_round)
    yield from _iter_outcome_blocks(trial_round.agents)
    if trial_round.kind != "imported":  # Imported attempts did not run under the protocol's limits.
        yield from _iter_limit_blocks(trial_round.agents, report.declared)
    yield from _iter_cost_blocks(trial_round.agents, report.declared.costs.currency)


def _iter_grid_blocks(report: Report, trial_round: Round) -> Iterator[ReportBlock]:
    incumbent, challenger = trial_round.agents[:2]
    task_ids = _sort_tasks_by_advantage(trial_round.tasks, incumbent, challenger)
    claims = [report.get_claim(number) for number in trial_round.claims]
    label_names = " and ".join(dict.fromkeys(claim.label for claim in claims))
    label = format_label(label_names, any(claim.simulated for claim in claims))

    yield HeadingBlock("Every run of every task")
    yield TextBlock(
        "One column a task, and one row a run: ■ resolved, □ not resolved, × an error. "
        f"Tasks where {incumbent.agent} resolved more runs stand first, "
        f"and those where {challenger.agent} did stand last.",
        "note",
    )

    if hidden_count := len(trial_round.tasks) - len(task_ids):
        yield TextBlock(f"Not shown, as under blind review or not run: {format_count(hidden_count, 'task')}.", "note")
    if not task_ids:
        return

    chart_count = math.ceil(len(task_ids) / MAX_GRID_COLUMNS)
    column_count = math.ceil(len(task_ids) / chart_count)
    for offset in range(0, len(task_ids), column_count):
        chart_task_ids = task_ids[offset : offset + column_count]
        yield _build_grid_chart(trial_round.agents, chart_task_ids, offset + 1, column_count, label)
    yield _build_grid_table(trial_round.agents, task_ids)


def _sort_tasks_by_advantage(task_ids: Sequence[str], incumbent: Runs, challenger: Runs) -> list[str]:
    """Sort the incumbent's attempted tasks by the challenger's advantage, then by descending incumbent rate."""

    def get_sort_key(task_id: str) -> tuple[float, float]:
        incumbent_rate = _compute_task_rate(incumbent, task_id)
        return _compute_task_rate(challenger, task_id) - incumbent_rate, -incumbent_rate

    return sorted((task_id for task_id in task_ids if task_id in incumbent.grid), key=get_sort_key)


def _compute_task_rate(runs: Runs, task_id: str) -> float:
    graded_letters = runs.grid.get(task_id, "").replace("e", "")
    return graded_letters.count("r") / len(graded_letters) if graded_letters else 0


def _build_grid_chart(
    agents: Sequence[Runs], task_ids: Sequence[str], first_task_number: int, column_count: int, label: str
) -> ChartBlock:
    agent_outcomes = []
    totals = []
    for runs in agents:
        letters_by_task = [runs.grid.get(task_id, "") for task_id in task_ids]
        agent_outcomes.append(AgentOutcomes(runs.agent, letters_by_task))
        letters = "".join(letters_by_task)
        totals.append(f"{runs.agent} resolved {letters.count('r')} of {format_count(len(letters), 'run')}")

    last_task_number = first_task_number + len(task_ids) - 1
    return ChartBlock(
        partial(draw_outcome_grid_chart, agent_outcomes, first_task_number, column_count, label),
        alt_text=f"{label}. On tasks {first_task_number} to {last_task_number}, {join_with_conjunction(totals)}.",
    )


def _build_grid_table(agents: Sequence[Runs], task_ids: Sequence[str]) -> TableBlock:
    rows: list[TableRow] = []
    for number, task_id in enumerate(task_ids, start=1):
        symbols = [runs.grid.get(task_id, "").translate(OUTCOME_SYMBOL_TRANSLATION) for runs in agents]
        rows.append([str(number), StyledCell(task_id, "code"), *symbols])
    header = ["No.", "Task", *(runs.agent for runs in agents)]
    return TableBlock(header, rows, collapsed_title="The same, with each task's id")


def _build_agent_table(caption: str, agents: Sequence[Runs], rows: Sequence[TableRow]) -> TableBlock:
    """Return a table with one numeric column per agent. `caption` heads the first column."""
    header = [caption, *(runs.agent for runs in agents)]
    return TableBlock(header, rows, numeric_columns=range(1, len(header)), column_widths=(32,))


def _iter_outcome_blocks(agents: Sequence[Runs]) -> Iterator[ReportBlock]:
    count_by_reason: Counter[str] = Counter()
    for runs in agents:
        count_by_reason.update(runs.by_reason)
    reasons = sorted(count_by_reason, key=lambda reason: (-count_by_reason[reason], reason))

    rows: list[TableRow] = [["Resolved", *(StyledCell(f"{runs.resolved:,}", "strong") for runs in agents)]]
    for reason in reasons:
        rows.append([_describe_unresolved_reason(reason), *(f"{runs.by_reason.get(reason, 0):,}" for runs in agents)])
    rows.append(["An error that was not the agent's", *(f"{runs.errors:,}" for runs in agents)])
    rows.append(["All attempts", *(StyledCell(f"{runs.graded + runs.errors:,}", "strong") for runs in agents)])
    yield HeadingBlock("How the attempts ended")
    yield _build_agent_table("Outcome", agents, rows)

    retry_counts = [f"{runs.agent}, {runs.retried:,}" for runs in agents if runs.retried]
    if retry_counts:
        yield TextBlock(f"Attempts started again after an error or an interruption: {'; '.join(retry_counts)}.", "note")


def _describe_unresolved_reason(reason: str) -> str:
    return UNRESOLVED_REASON_DESCRIPTIONS.get(reason, f"Not resolved: {format_key_as_title(reason).lower()}")


def _iter_limit_blocks(agents: Sequence[Runs], declared: Declared) -> Iterator[ReportBlock]:
    format_cost = partial(format_money, currency=declared.costs.currency)
    definitions = (
        _LimitDefinition("Time", Termination.TIMEOUT, lambda limits: limits.seconds, format_report_duration),
        _LimitDefinition("Memory", Termination.MEMORY, lambda limits: limits.memory, format_report_byte_size),
        _LimitDefinition("Processes", Termination.PROCESSES, lambda limits: limits.processes, "{:,}".format),
        _LimitDefinition("Disk", Termination.DISK, lambda limits: limits.disk, format_report_byte_size),
        _LimitDefinition("Output", Termination.OUTPUT, lambda limits: limits.output, format_report_byte_size),
        _LimitDefinition("Spending", Termination.BUDGET, lambda limits: limits.spending, format_cost),
    )
    rows: list[TableRow] = []
    for definition in definitions:
        cells = [_build_limit_cell(definition, runs, declared.agents.get(runs.agent)) for runs in agents]
        rows.append([definition.caption, *cells])
    yield HeadingBlock("Each side's limits, and how often it hit them")
    yield _build_agent_table("Limit on one attempt", agents, rows)


def _build_limit_cell(definition: _LimitDefinition, runs: Runs, agent: DeclaredAgent | None) -> TableCell:
    """`agent` is None if it has been removed from the protocol since it ran."""
    limit = definition.get_value(agent.limits) if agent else None
    if limit:
        setting = definition.format_value(limit)
    elif agent:
        setting = "no limit"
    else:
        setting = "unknown"

    hit_count = runs.stopped_by.get(definition.termination, 0)
    if hit_count:
        return StyledCell(f"{setting}, hit {format_count(hit_count, 'time')}", "strong")
    return f"{setting}, never hit" if limit else setting.capitalize()


def _iter_cost_blocks(agents: Sequence[Runs], currency: str) -> Iterator[ReportBlock]:
    format_cost = partial(format_money, currency=currency)
    costs_per_resolved = [
        _format_if_known(runs.cost_per_resolved, format_cost) if runs.resolved else "None resolved" for runs in agents
    ]
    median_times = [_format_if_known(runs.median_seconds, format_report_duration) for runs in agents]
    rows: list[TableRow] = [
        ["Median time of an attempt", *median_times],
        ["Tokens", *(_format_if_known(runs.tokens, "{:,}".format) for runs in agents)],
        ["Model cost", *(_format_if_known(runs.cost, format_cost) for runs in agents)],
        ["Cost per resolved task", *costs_per_resolved],
        ["Void tries", *(f"{runs.void_tries:,}" for runs in agents)],
        ["Model cost of the void tries", *(_format_if_known(runs.void_cost, format_cost) for runs in agents)],
    ]
    yield HeadingBlock("Time and model cost")
    yield _build_agent_table("Measure", agents, rows)
    yield TextBlock(
        "Cost is observed tokens at declared prices, failed attempts included. It is unknown, and not zero, "
        "where a model was not called through bakeoff's gateway or has no price. A try is void when a fault of "
        "ours or of the model's provider occurred in it. It counts neither way, and the other rows leave it out.",
        "note",
    )


def _format_if_known(value: float | None, format_value: Callable[[float], str]) -> TableCell:
    return UNKNOWN_VALUE_CELL if value is None else format_value(value)
