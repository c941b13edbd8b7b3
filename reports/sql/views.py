"""The views that `bakeoff sql` and the report query.

They contain no source code, statement, oracle, note or person's name.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from gates.review.hidden_outcomes import summarize_attempt
from gates.review.state import read_review_sets
from harness.gateway.transcript import read_transcript
from harness.storage.attempts import Attempt, AttemptCaptured, read_attempts
from harness.storage.blobs import BlobStore
from harness.storage.egress import Egress
from harness.storage.ledger import Ledger
from harness.storage.tasks import SplitName, Task, read_split, read_tasks

ViewRow = dict[str, object]


@dataclass(frozen=True)
class ViewDataSource:
    """The storage that the views read, with cached lookups that several views share."""

    ledger: Ledger
    blobs: BlobStore | None = None
    """Only `model_calls` reads blobs. Without them, that view is empty."""
    hidden_attempt_ids: frozenset[str] = frozenset()
    """The attempts whose result is not shown."""

    @cached_property
    def attempts(self) -> dict[str, Attempt]:
        """Every attempt, by id."""
        return read_attempts(self.ledger)

    @cached_property
    def tasks(self) -> dict[str, Task]:
        """The latest version of every task, including dropped ones, by id."""
        return {task.id: task for task in self.ledger.read_records(Task)}

    @cached_property
    def split_by_task(self) -> dict[str, SplitName]:
        """The current split of each task that has one."""
        return read_split(self.ledger)

    @cached_property
    def time_by_record_number(self) -> dict[int, str]:
        """The ISO timestamp of each ledger record."""
        return {line["number"]: line["time"] for line in self.ledger.read_lines()}


@dataclass(frozen=True)
class ViewDefinition:
    """The row generator and the schema of one view."""

    iter_rows: Callable[[ViewDataSource], Iterator[ViewRow]]
    column_types: dict[str, str]
    """The SQL type of each column, by name. Any other key of a row is ignored."""


def _parse_column_types(declarations: str) -> dict[str, str]:
    """Parse `"a, b INTEGER"` into SQL types by column name. The default type is VARCHAR."""
    column_types = {}
    for declaration in declarations.split(","):
        name, _, sql_type = declaration.strip().partition(" ")
        column_types[name] = sql_type or "VARCHAR"
    return column_types


def _iter_task_rows(source: ViewDataSource) -> Iterator[ViewRow]:
    active_tasks = read_tasks(source.ledger)
    for task in source.tasks.values():
        yield task.model_dump(mode="json") | {
            "split": source.split_by_task.get(task.id),
            "dropped": task.id not in active_tasks,
        }


def _iter_attempt_rows(source: ViewDataSource) -> Iterator[ViewRow]:
    for attempt in source.attempts.values():
        start = attempt.start
        row = summarize_attempt(attempt, source.hidden_attempt_ids) | {
            "purpose": start.purpose,
            "split": start.split,
            "started": source.time_by_record_number[attempt.number],
            "starts": attempt.starts,
            "errors": attempt.errors,
            "simulated": start.simulated,
            "configuration": start.configuration,
            "rules": attempt.grade.rules if attempt.grade else None,
            "controls": attempt.grade.controls if attempt.grade else None,
            "void_tries": len(attempt.void_captures),
            "void_cost": _sum_capture_costs(attempt.void_captures),
        }
        # An imported attempt's capture holds placeholders, not measurements, so those columns stay null.
        if attempt.capture and start.purpose != "imported":
            row |= _get_capture_columns(attempt.capture)
        if attempt.id in source.hidden_attempt_ids:
            row |= {"exit_code": None, "stopped_by": None}
        yield row


def _sum_capture_costs(captures: Sequence[AttemptCaptured]) -> float | None:
    """Return the total model cost, which is 0 for no captures and None if any capture's cost is unknown."""
    costs = [capture.usage.cost for capture in captures if capture.usage.cost is not None]
    return sum(costs) if len(costs) == len(captures) else None


def _get_capture_columns(capture: AttemptCaptured) -> ViewRow:
    return {
        "seconds": capture.seconds,
        "exit_code": capture.exit_code,
        "stopped_by": capture.stopped_by,
        "model_calls": capture.usage.calls,
        "input_tokens": capture.usage.input_tokens,
        "cached_tokens": capture.usage.cached_tokens,
        "output_tokens": capture.usage.output_tokens,
        "cost": capture.usage.cost,
    }


def _iter_review_rows(source: ViewDataSource) -> Iterator[ViewRow]:
    for state in read_review_sets(source.ledger):
        origin_by_item = state.closing_record.key.origins if state.closing_record else {}
        for (reviewer_index, item_id), review in sorted(state.reviews.items()):
            task_id = state.items_by_id[item_id].task
            origin = origin_by_item.get(item_id)
            yield review.model_dump(mode="json") | {
                "reviewer": reviewer_index + 1,
                "task": task_id,
                "agent": origin.agent if origin else None,
                "attempt": origin.attempt if origin else None,
                "minutes": review.seconds / 60,
                "stepped_aside": (reviewer_index, task_id) in state.recusals,
            }


def _iter_egress_rows(source: ViewDataSource) -> Iterator[ViewRow]:
    for entry in source.ledger.read_entries(Egress):
        record_columns = entry.record.model_dump(mode="json", exclude={"tasks"}) | {
            "record": entry.number,
            "time": source.time_by_record_number[entry.number],
        }
        for task_id in entry.record.tasks:
            yield record_columns | {"task": task_id, "split": source.split_by_task.get(task_id)}


def _iter_model_call_rows(source: ViewDataSource) -> Iterator[ViewRow]:
    if source.blobs is None:
        return
    for attempt in source.attempts.values():
        if attempt.capture is None:
            continue
        transcript = read_transcript(source.blobs, attempt.capture.usage)
        attempt_columns = {"attempt": attempt.id, "task": attempt.start.task, "agent": attempt.start.agent}
        for number, call in enumerate(transcript.calls, start=1):
            token_columns = {f"{name}_tokens": count for name, count in call.tokens or ()}
            yield call.model_dump(mode="json", exclude={"parts"}) | token_columns | attempt_columns | {"number": number}


VIEW_DEFINITIONS = {
    "tasks": ViewDefinition(
        _iter_task_rows,
        _parse_column_types(
            "id, repository, split, date TIMESTAMPTZ, depth INTEGER, commit, base_commit, origin, oracle_kind,"
            "statement_by, flags VARCHAR[], files_changed INTEGER, lines_changed INTEGER, dropped BOOLEAN"
        ),
    ),
    "attempts": ViewDefinition(
        _iter_attempt_rows,
        _parse_column_types(
            "id, task, agent, run INTEGER, outcome, reason, purpose, split, started TIMESTAMPTZ, seconds DOUBLE,"
            "exit_code INTEGER, stopped_by, starts INTEGER, errors INTEGER, model_calls INTEGER, input_tokens BIGINT,"
            "cached_tokens BIGINT, output_tokens BIGINT, cost DOUBLE, simulated BOOLEAN, configuration,"
            "rules INTEGER, controls INTEGER, void_tries INTEGER, void_cost DOUBLE"
        ),
    ),
    "reviews": ViewDefinition(
        _iter_review_rows,
        _parse_column_types(
            "review_set, reviewer INTEGER, task, item, agent, attempt, minutes DOUBLE, timing, verdict, guess,"
            "stepped_aside BOOLEAN"
        ),
    ),
    "egress": ViewDefinition(
        _iter_egress_rows,
        _parse_column_types(
            "record INTEGER, time TIMESTAMPTZ, task, split, recipient, route, parts VARCHAR[], agent, hosts VARCHAR[]"
        ),
    ),
    "model_calls": ViewDefinition(
        _iter_model_call_rows,
        _parse_column_types(
            "attempt, task, agent, number INTEGER, api, model, answered_by VARCHAR[], status INTEGER, seconds DOUBLE,"
            "input_tokens BIGINT, cached_tokens BIGINT, cache_write_tokens BIGINT, output_tokens BIGINT, cost DOUBLE,"
            "bytes_sent BIGINT, bytes_received BIGINT"
        ),
    ),
}
