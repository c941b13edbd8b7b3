"""The trial lead's private HTML view of each task, with both sides' diffs, test results and transcripts."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gates.review.state import read_review_sets
from harness.agents.attempt_details import AttemptDetails
from harness.storage.attempts import Attempt, read_attempts
from harness.storage.blobs import BlobStore
from harness.storage.ledger import Ledger
from harness.storage.ledger_snapshot import LedgerSnapshot
from harness.storage.tasks import Task, read_split
from harness.trial import Trial
from harness.utils.filesystem import remove_tree
from harness.utils.hashing import hash_values
from reports.rendering.templating import HTML_TEMPLATE_ENVIRONMENT

MAX_DISPLAYED_CHARACTERS = 200_000
CSS_CLASS_BY_DIFF_PREFIX = {
    "diff ": "file",
    "+++ ": "head",
    "--- ": "head",
    "@@": "hunk",
    "+": "added",
    "-": "removed",
}
"""The first matching prefix applies."""
MINED_TASK_ID_PATTERN = re.compile(r"t[0-9a-f]+")


@dataclass(frozen=True)
class TaskEntry:
    """One task that has attempts, as the templates show it."""

    task: Task
    split: str
    statement: str
    attempts_by_agent: dict[str, list[Attempt]]
    is_in_open_review: bool
    """Such a task gets no page, because the page would unblind the review."""

    @property
    def file_name(self) -> str:
        """The name of the task's page. An imported id may not be a safe file name, so it is hashed."""
        stem = self.task.id if MINED_TASK_ID_PATTERN.fullmatch(self.task.id) else hash_values(self.task.id)[:16]
        return f"{stem}.html"


def write_internal_view(trial: Trial) -> Path:
    """Write the view, replacing any earlier one, and return the path of its index page.

    It contains source code and reference patches, so it goes in the private state directory, never next to the report.
    """
    ledger = LedgerSnapshot(trial.ledger)
    attempts = sorted(read_attempts(ledger).values(), key=lambda attempt: attempt.start.run)
    entries = _collect_task_entries(ledger, trial.blobs, attempts)
    context = {
        "title": trial.protocol.name,
        "simulated": any(attempt.start.simulated for attempt in attempts),
        "agents": _list_attempted_agents(trial, attempts),
        "classify_diff_lines": _classify_diff_lines,
        "truncate_text": _truncate_text,
    }

    output_directory = trial.state_directory / "internal"
    remove_tree(output_directory)
    trial.state_directory.mkdir(mode=0o700, exist_ok=True)
    output_directory.mkdir(mode=0o700)
    for entry in entries:
        if not entry.is_in_open_review:
            task_context = context | _read_task_context(trial.blobs, entry)
            _write_page(output_directory / entry.file_name, "task.html.j2", task_context)

    index_path = output_directory / "index.html"
    _write_page(index_path, "tasks.html.j2", context | {"entries": entries})
    return index_path


def _collect_task_entries(ledger: Ledger, blobs: BlobStore, attempts: Sequence[Attempt]) -> list[TaskEntry]:
    """Return an entry for each task of `attempts`, newest first."""
    attempts_by_task: dict[str, dict[str, list[Attempt]]] = defaultdict(dict)
    for attempt in attempts:
        attempts_by_task[attempt.start.task].setdefault(attempt.start.agent, []).append(attempt)

    tasks_by_id = {task.id: task for task in ledger.read_records(Task)}
    split_by_task = read_split(ledger)
    open_review_task_ids = _read_open_review_task_ids(ledger)
    entries = []
    for task_id, attempts_by_agent in attempts_by_task.items():
        task = tasks_by_id[task_id]
        entry = TaskEntry(
            task=task,
            split=split_by_task.get(task_id, "not placed"),
            statement=blobs.get_text(task.statement),
            attempts_by_agent=attempts_by_agent,
            is_in_open_review=task_id in open_review_task_ids,
        )
        entries.append(entry)
    return sorted(entries, key=lambda entry: (entry.task.date, entry.task.position), reverse=True)


def _read_open_review_task_ids(ledger: Ledger) -> set[str]:
    review_sets = read_review_sets(ledger)
    if not review_sets or review_sets[-1].closing_record:
        return set()
    return set(review_sets[-1].review_set.tasks)


def _list_attempted_agents(trial: Trial, attempts: Sequence[Attempt]) -> list[str]:
    """Return the names of the agents that have attempts, incumbents first."""
    attempted_agents = dict.fromkeys(attempt.start.agent for attempt in attempts)
    incumbents = [name for name in trial.protocol.list_agents_on_side("incumbent") if name in attempted_agents]
    return incumbents + [name for name in attempted_agents if name not in incumbents]


def _read_task_context(blobs: BlobStore, entry: TaskEntry) -> dict[str, object]:
    details_by_agent = {}
    for agent_name, attempts in entry.attempts_by_agent.items():
        details_by_agent[agent_name] = [AttemptDetails.from_blobs(blobs, attempt) for attempt in attempts]
    patches = {
        "The reference patch": blobs.get_text(entry.task.solution),
        "The oracle's files": blobs.get_text(entry.task.oracle_patch),
    }
    return {"entry": entry, "task": entry.task, "details_by_agent": details_by_agent, "patches": patches}


def _write_page(path: Path, template_name: str, context: dict[str, object]) -> None:
    path.write_text(HTML_TEMPLATE_ENVIRONMENT.get_template(template_name).render(context), encoding="utf-8")


def _truncate_text(text: str) -> str:
    displayed_text = text[:MAX_DISPLAYED_CHARACTERS].replace("\r\n", "\n").removesuffix("\n")
    omitted_count = len(text) - MAX_DISPLAYED_CHARACTERS
    if omitted_count > 0:
        displayed_text += f"\n[{omitted_count:,} more characters: see `bakeoff attempt ID --full`]"
    return displayed_text


def _classify_diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Yield the CSS class and the text of each displayed line of `diff`."""
    for line in _truncate_text(diff).split("\n"):
        css_classes = (css_class for prefix, css_class in CSS_CLASS_BY_DIFF_PREFIX.items() if line.startswith(prefix))
        yield next(css_classes, ""), line
