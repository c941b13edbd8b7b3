"""Finds and describes the differences between a seal and the trial's current state.

`status` imports this, so it must load neither numpy nor lark.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from gates.registration.records import SEALED_COMPARISON_KINDS, Registration, SealedTask, SealedTerms
from gates.registration.terms import build_current_terms, flatten_to_dotted_keys
from gates.text import format_truncated_list
from harness.errors import InvalidInputError
from harness.trial import Trial

MAX_LISTED_TASKS = 5
DISPLAYED_HASH_LENGTH = 12
UNSEALED_REPOSITORY_KEYS = {"source", "branch", "issues"}
SECRET_KEY_SEGMENTS = (".env.", ".headers.")
"""The value of a dotted key with one of these segments may be a credential, and is never shown."""
DESCRIBED_TASK_FIELDS = ("split", "statement", "oracle", "environment")


class _TaskChangeKind(Enum):
    ADDED = auto()
    REMOVED = auto()
    MODIFIED = auto()


@dataclass(frozen=True)
class _TaskChange:
    """How a task differs between two sets of terms. Tasks with equal changes are described in one line."""

    kind: _TaskChangeKind
    modified_fields: tuple[str, ...] = ()
    """Empty for a modified task if only its conditions hash differs, which covers the repository's settings."""


def require_registration(trial: Trial) -> Registration:
    """Return the latest registration. Raise `InvalidInputError` if there is none, or the trial differs from it."""
    registration = trial.ledger.find_last_record(Registration)
    if registration is None:
        raise InvalidInputError(
            "The protocol is not registered yet.", "Run `bakeoff register` first.", code="not_registered"
        )
    require_no_unsealed_changes(trial)
    return registration


def require_no_unsealed_changes(trial: Trial) -> None:
    """Raise `InvalidInputError` if the trial is registered and differs from its latest seal."""
    if changes := list_unsealed_changes(trial):
        raise InvalidInputError(
            "The trial differs from its seal:" + "".join(f"\n  - {change}" for change in changes),
            'Undo the change, or record it with `bakeoff amend --why "..."`.',
            code="unsealed_changes",
        )


def list_public_unsealed_changes(trial: Trial, registration: Registration) -> list[str]:
    """Return one line for each difference between `registration` and the trial. No line contains private data."""
    sealed_design = registration.terms.gate_3
    drawn_tasks = sealed_design.tasks if sealed_design else ()
    changes = describe_term_changes(registration.terms, build_current_terms(trial, drawn_tasks))

    # The current terms reuse the sealed sample, so they do not reflect a change of its size.
    section = trial.protocol.gate_3
    if section and drawn_tasks and section.tasks != len(drawn_tasks):
        changes.append(_describe_sample_size_change(len(drawn_tasks), section.tasks))
    return changes


def list_unsealed_changes(trial: Trial) -> list[str]:
    """Return one line for each difference from the latest seal, or no lines if the trial is not registered.

    The lines quote private settings, so they are for the trial's owner and must not be stored or published.
    """
    registration = trial.ledger.find_last_record(Registration)
    if registration is None:
        return []
    public_changes = list_public_unsealed_changes(trial, registration)
    if not public_changes:
        return []

    sealed_settings = json.loads(trial.blobs.get(registration.settings))
    private_changes = _describe_value_changes(sealed_settings, collect_private_settings(trial))
    return list(dict.fromkeys([*public_changes, *private_changes]))


def collect_private_settings(trial: Trial) -> dict[str, Any]:
    """Return the protocol's non-default settings that the seal covers only through hashes, by dotted key."""
    settings = trial.protocol.model_dump(
        mode="json", include={"agents", "repositories", "sandbox"}, exclude_defaults=True
    )
    for repository_settings in settings["repositories"].values():
        for key in UNSEALED_REPOSITORY_KEYS:
            repository_settings.pop(key, None)
    return dict(flatten_to_dotted_keys(settings))


def format_task_list(tasks: Sequence[str]) -> str:
    """Join the first few of `tasks` with commas, and count the rest."""
    return format_truncated_list(tasks, MAX_LISTED_TASKS)


# The lines that the functions below produce are stored as `Registration.changes`. Do not reword.


def describe_term_changes(old_terms: SealedTerms, new_terms: SealedTerms) -> list[str]:
    """Return one line for each difference between the two sets of terms. No line contains private data."""
    changes = [f"agents.{name}: removed" for name in old_terms.agents if name not in new_terms.agents]
    changes += [f"agents.{name}: added" for name in new_terms.agents if name not in old_terms.agents]

    common_agents = old_terms.agents.keys() & new_terms.agents.keys()
    changes += _describe_value_changes(
        _flatten_terms(old_terms, common_agents), _flatten_terms(new_terms, common_agents)
    )

    for task_change, task_ids in _group_tasks_by_change(old_terms.tasks, new_terms.tasks).items():
        changes.append(f"{_describe_task_change(task_change)}: {format_task_list(task_ids)}")

    changes += _describe_held_out_changes(old_terms, new_terms)
    if old_terms.gate_3 and new_terms.gate_3:
        changes += _describe_sample_changes(old_terms.gate_3.tasks, new_terms.gate_3.tasks)
    return changes


def _flatten_terms(terms: SealedTerms, agents: set[str]) -> dict[str, Any]:
    """Return the values of `terms` by dotted key, without the tasks and with only the facts of `agents`."""
    values: dict[str, Any] = {
        "agents": {name: terms.agents[name].model_dump(mode="json") for name in agents},
        "split": terms.model_dump(mode="json", include={"as_of", "fresh_from"}),
    }
    for kind in SEALED_COMPARISON_KINDS:
        if design := terms.get_comparison(kind):
            values[kind] = {
                "incumbent": design.incumbent,
                "challengers": sorted(design.challengers),
                "runs_per_task": design.runs,
                "decision": design.rule.model_dump(),
                "null_result_means": design.null_result_means,
            }
    return terms.sections | dict(flatten_to_dotted_keys(values))


def _describe_value_changes(old_values: Mapping[str, Any], new_values: Mapping[str, Any]) -> Iterator[str]:
    for key in sorted(old_values.keys() | new_values.keys()):
        old_value = old_values.get(key)
        new_value = new_values.get(key)
        if old_value == new_value:
            continue
        if any(segment in key for segment in SECRET_KEY_SEGMENTS):
            yield f"{key}: changed"
        else:
            yield f"{key}: {_format_value(key, old_value)} → {_format_value(key, new_value)}"


def _format_value(key: str, value: Any) -> str:
    if value is None:
        return "not set"
    if key.endswith(".configuration"):
        value = value[:DISPLAYED_HASH_LENGTH]
    return json.dumps(value, ensure_ascii=False)


def _group_tasks_by_change(
    old_tasks: dict[str, SealedTask], new_tasks: dict[str, SealedTask]
) -> dict[_TaskChange, list[str]]:
    task_ids_by_change = defaultdict(list)
    for task_id in old_tasks | new_tasks:
        if change := _compare_tasks(old_tasks.get(task_id), new_tasks.get(task_id)):
            task_ids_by_change[change].append(task_id)
    return task_ids_by_change


def _compare_tasks(old_task: SealedTask | None, new_task: SealedTask | None) -> _TaskChange | None:
    if old_task == new_task:
        return None
    if old_task is None:
        return _TaskChange(_TaskChangeKind.ADDED)
    if new_task is None:
        return _TaskChange(_TaskChangeKind.REMOVED)
    fields = tuple(field for field in DESCRIBED_TASK_FIELDS if getattr(old_task, field) != getattr(new_task, field))
    return _TaskChange(_TaskChangeKind.MODIFIED, fields)


def _describe_task_change(change: _TaskChange) -> str:
    match change.kind:
        case _TaskChangeKind.ADDED:
            return "joined the held-out or fresh split"
        case _TaskChangeKind.REMOVED:
            return "dropped or retired"
        case _TaskChangeKind.MODIFIED:
            return f"{' and '.join(change.modified_fields) or 'repository settings'} changed"


def _describe_held_out_changes(old_terms: SealedTerms, new_terms: SealedTerms) -> Iterator[str]:
    """Describe the tasks that stay in the held-out split, but whose eligibility or the size floor changed."""
    common_ids = old_terms.tasks.keys() & new_terms.tasks.keys()
    old_ids = common_ids.intersection(old_terms.held_out_tasks)
    new_ids = common_ids.intersection(new_terms.held_out_tasks)
    if excluded_ids := sorted(old_ids - new_ids):
        yield f"held-out tasks no longer used: {format_task_list(excluded_ids)}"
    if included_ids := sorted(new_ids - old_ids):
        yield f"held-out tasks now used: {format_task_list(included_ids)}"


def _describe_sample_changes(old_task_ids: Sequence[str], new_task_ids: Sequence[str]) -> Iterator[str]:
    if len(old_task_ids) != len(new_task_ids):
        yield _describe_sample_size_change(len(old_task_ids), len(new_task_ids))
    elif replaced_task_ids := sorted(set(old_task_ids) - set(new_task_ids)):
        yield f"replaced in gate 3: {format_task_list(replaced_task_ids)}"


def _describe_sample_size_change(old_count: int, new_count: int) -> str:
    return f"gate_3.tasks: {old_count} → {new_count}"
