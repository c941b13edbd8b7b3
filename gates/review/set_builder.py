"""Build a review set from finished attempts."""

import json
import os
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from gates.review.blinding.file_edits import list_file_edits
from gates.review.blinding.formatter import RepositoryFormatter
from gates.review.blinding.git_diff import find_files_containing
from gates.review.blinding.name_redaction import collect_names_to_redact
from gates.review.blinding.pipeline import BlindingContext, blind_diff
from gates.review.queues import build_reviewer_queues
from gates.review.records import ItemOrigin, ReviewItem, ReviewSet, UnblindingKey
from gates.review.results import ConfigurationHashes
from harness.git.changes import apply_patch
from harness.git.trees import GitTree
from harness.protocol.gates import Gate2
from harness.storage.attempts import Attempt
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from harness.workspace.factory import WorkspaceFactory

RANDOM_ID_ALPHABET = "bcdfghjkmnpqrstvwxz"
"""No digits, so that a spreadsheet cannot parse an id as a number or a date; no vowels, so that none spells a word."""
RANDOM_ID_LENGTH = 12
MAX_BLINDING_THREADS = 8


class _BlindedAttempt(NamedTuple):
    item: ReviewItem
    origin: ItemOrigin


_BlindedAttemptsByAgent = dict[str, _BlindedAttempt]


def build_review_set(
    trial: Trial,
    settings: Gate2,
    tasks: Sequence[Task],
    attempts: Sequence[Attempt],
    configuration_hashes: ConfigurationHashes,
    progress: ProgressReporter = NULL_PROGRESS,
) -> ReviewSet:
    """Blind the diffs of `attempts`, store the blobs, and return the review set without appending it to the ledger.

    The first key of `configuration_hashes` is the incumbent. Raise `InfrastructureError` if a repository's formatter
    fails on every file.
    """
    incumbent, *challengers = configuration_hashes
    blinded_by_task = _blind_tasks(trial, settings, tasks, attempts, progress)
    empty_diff_task_ids = {
        agent: tuple(task_id for task_id, by_agent in blinded_by_task.items() if agent not in by_agent)
        for agent in configuration_hashes
    }

    included_attempts: list[_BlindedAttempt] = []
    item_ids_per_task = []
    for by_agent in blinded_by_task.values():
        # A diff without a counterpart would cost reviewers' time and enter no statistic.
        if incumbent in by_agent and len(by_agent) > 1:
            included_attempts += by_agent.values()
            item_ids_per_task.append({agent: blinded.item.id for agent, blinded in by_agent.items()})

    # Ids are random, so sorting by them hides the agent. Queues do not use the sealed seed, which reviewers may know.
    included_attempts.sort(key=lambda blinded: blinded.item.id)
    queues = build_reviewer_queues(item_ids_per_task, len(settings.reviewers), secrets.SystemRandom())
    key = UnblindingKey(origins={blinded.item.id: blinded.origin for blinded in included_attempts})
    return ReviewSet(
        id=_generate_random_id(),
        incumbent=incumbent,
        challengers=tuple(challengers),
        configurations=dict(configuration_hashes),
        tasks=tuple(blinded_by_task),
        no_diff=empty_diff_task_ids,
        items=tuple(blinded.item for blinded in included_attempts),
        queues=tuple(tuple(queue) for queue in queues),
        names=trial.blobs.put(json.dumps({"names": settings.reviewers, "salt": _generate_random_id()})),
        key=trial.blobs.put(key.model_dump_json()),
        not_worse_ratio=settings.not_worse_ratio,
        idle_seconds=settings.idle_after,
        simulated=any(attempt.start.simulated for attempt in attempts),
        hidden_in_reports=True,
    )


def _blind_tasks(
    trial: Trial, settings: Gate2, tasks: Sequence[Task], attempts: Sequence[Attempt], progress: ProgressReporter
) -> dict[str, _BlindedAttemptsByAgent]:
    """Blind the tasks in parallel. Return the attempts whose blinded diff has files, by task id and agent."""
    workspace_factory = WorkspaceFactory.from_trial(trial)
    repository_names = {task.repository for task in tasks}
    formatters = {
        name: RepositoryFormatter(workspace_factory, name, settings.format_files) for name in repository_names
    }

    def blind_task(task: Task) -> _BlindedAttemptsByAgent:
        base_tree = workspace_factory.get_base_tree(task)
        context = _build_blinding_context(trial, settings, task, base_tree, formatters[task.repository])
        task_attempts = (attempt for attempt in attempts if attempt.start.task == task.id)
        blinded_attempts = (_blind_attempt(trial, attempt, base_tree, context) for attempt in task_attempts)
        return {blinded.origin.agent: blinded for blinded in blinded_attempts if blinded}

    progress.begin("Blinding", len(tasks))
    blinded_by_task = {}
    with ThreadPoolExecutor(min(MAX_BLINDING_THREADS, os.cpu_count() or 1)) as executor:
        for task, by_agent in zip(tasks, executor.map(blind_task, tasks), strict=True):
            blinded_by_task[task.id] = by_agent
            progress.advance(task.id)

    for formatter in formatters.values():
        formatter.raise_if_all_runs_failed()
    return blinded_by_task


def _build_blinding_context(
    trial: Trial, settings: Gate2, task: Task, base_tree: GitTree, formatter: RepositoryFormatter
) -> BlindingContext:
    base_paths = list(base_tree.iter_file_paths())
    path_words = {word for path in base_paths for word in path.replace(".", "/").split("/")}

    def is_word_in_repository(word: str) -> bool:
        return word in path_words or bool(find_files_containing(base_tree, word, "--word-regexp"))

    return BlindingContext(
        settings=settings,
        names_to_redact=collect_names_to_redact(trial.protocol),
        statement=trial.blobs.get_text(task.statement),
        base_paths=base_paths,
        is_word_in_repository=is_word_in_repository,
        format_files=partial(formatter.format_files, task),
    )


def _blind_attempt(
    trial: Trial, attempt: Attempt, base_tree: GitTree, context: BlindingContext
) -> _BlindedAttempt | None:
    """Store the attempt's blinded diff as a blob, and return its item. Return None if that diff has no files."""
    changes = apply_patch(base_tree, trial.blobs.get(attempt.capture.diff)) if attempt.capture else {}
    blinded_diff, treatment_counts = blind_diff(list_file_edits(base_tree, changes), context)
    if not blinded_diff.files:
        return None

    blob_id = trial.blobs.put(blinded_diff.model_dump_json())
    unfolded_files = [file for file in blinded_diff.files if not file.fold_reason]
    origin = ItemOrigin(
        agent=attempt.start.agent,
        attempt=attempt.id,
        lines=sum(file.changed_line_count for file in unfolded_files),
        folded_files=len(blinded_diff.files) - len(unfolded_files),
        treatments={treatment.value: count for treatment, count in treatment_counts.items()},
    )
    return _BlindedAttempt(ReviewItem(id=_generate_random_id(), task=attempt.start.task, blinded_diff=blob_id), origin)


def _generate_random_id() -> str:
    return "".join(secrets.choice(RANDOM_ID_ALPHABET) for _ in range(RANDOM_ID_LENGTH))
