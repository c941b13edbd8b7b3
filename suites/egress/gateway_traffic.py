"""Separation of leaks from the trial's own model calls, which a proxy logs too.

An agent reads its snapshot, which holds the fixes and tests of earlier tasks, and may write the reference patch of its
own task. The ledger already records those attempts. Recording them again as leaks would lower a valid trial's label.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple, get_args

from harness.gateway.transcript import MAX_PART_CHARACTERS, read_transcript
from harness.storage.attempts import AttemptUsage, read_attempts
from harness.storage.curation import CuratorRun
from harness.storage.egress import Egress
from harness.storage.ledger import Ledger
from harness.storage.tasks import Task
from suites.egress.attribution import ConfidentialTaskIndex
from suites.egress.base64_scanner import Base64Scanner
from suites.egress.phrases import PhraseOwner, SearchableTaskPart
from suites.tasks.ancestry import TaskAncestry


class _GatewayRun(NamedTuple):
    """An attempt, or a run of the curator."""

    task_id: str
    usage: AttemptUsage | None
    """None if it was interrupted or retried, so that no transcript has all its calls."""
    has_oracle: bool


class GatewayTraffic:
    """The attempts and the curator's runs that sent data to `recipient`, or to anyone if it is None."""

    def __init__(self, task_index: ConfidentialTaskIndex, recipient: str | None) -> None:
        ledger = task_index.trial.ledger
        self._task_index = task_index
        self._ancestry = TaskAncestry(ledger)
        self._phrases_by_usage: dict[AttemptUsage, set[bytes] | None] = {}

        records = [
            egress
            for egress in ledger.read_records(Egress)
            if not egress.inherited and recipient in (None, egress.recipient)
        ]
        self._runs_by_task: dict[str, list[_GatewayRun]] = defaultdict(list)
        for run in (*_iter_attempt_runs(ledger, records), *_iter_curator_runs(ledger, records)):
            self._runs_by_task[run.task_id].append(run)

    def find_sent_phrases(self, task: Task) -> set[bytes]:
        """Return the task's phrases that runs sent, or could have sent if their transcripts are incomplete."""
        phrases_by_part = {
            part: set(self._task_index.phrases_by_owner[PhraseOwner(task.id, part)])
            for part in get_args(SearchableTaskPart)
        }
        task_phrases = set[bytes]().union(*phrases_by_part.values())

        sent_phrases: set[bytes] = set()
        for run_task_id, runs in self._runs_by_task.items():
            is_own_task = run_task_id == task.id
            if not is_own_task and not self._is_descendant(self._ancestry.tasks[run_task_id], task):
                continue
            for run in runs:
                transcript_phrases = self._get_transcript_phrases(run.usage) if run.usage else None
                if transcript_phrases is not None:
                    sent_phrases |= task_phrases & transcript_phrases
                elif is_own_task and not run.has_oracle:
                    sent_phrases |= task_phrases - phrases_by_part["oracle"]
                else:
                    sent_phrases |= task_phrases
        return sent_phrases

    def _is_descendant(self, task: Task, ancestor: Task) -> bool:
        has_same_history = self._ancestry.get_history_name(task) == self._ancestry.get_history_name(ancestor)
        return has_same_history and task.position > ancestor.position

    def _get_transcript_phrases(self, usage: AttemptUsage) -> set[bytes] | None:
        if usage not in self._phrases_by_usage:
            self._phrases_by_usage[usage] = self._search_transcript(usage)
        return self._phrases_by_usage[usage]

    def _search_transcript(self, usage: AttemptUsage) -> set[bytes] | None:
        """Return the phrases in the transcript of `usage`, or None if it is missing or truncated."""
        transcript = read_transcript(self._task_index.trial.blobs, usage)
        calls = [event for event in transcript.events if event.kind != "refusal"]
        if not calls or not all(call.parts for call in calls):
            return None
        texts = [part.text for call in calls for part in call.parts]
        if max(map(len, texts)) > MAX_PART_CHARACTERS:
            return None

        contents = "".join(f"{text}\n" for text in texts).encode()
        scanner = Base64Scanner()
        decoded_runs = [decoded for chunk in (contents, b"") for _, decoded in scanner.feed(chunk)]
        return set(self._task_index.matcher.find_matches([contents, b"".join(decoded_runs)]))


def _iter_attempt_runs(ledger: Ledger, records: list[Egress]) -> Iterator[_GatewayRun]:
    sender_keys = set()
    for egress in records:
        if egress.route == "model_api":
            sender_keys |= {(task_id, egress.agent, egress.configuration) for task_id in egress.tasks}
    for attempt in read_attempts(ledger).values():
        start = attempt.start
        if (start.task, start.agent, start.configuration) in sender_keys:
            usage = attempt.capture.usage if attempt.capture and attempt.starts == 1 else None
            yield _GatewayRun(start.task, usage, has_oracle=False)


def _iter_curator_runs(ledger: Ledger, records: list[Egress]) -> Iterator[_GatewayRun]:
    """A run records egress once for each destination, so a surplus of such records shows an interrupted run."""
    runs_by_key = defaultdict(list)
    for run in ledger.read_records(CuratorRun):
        runs_by_key[run.task, run.configuration].append(run)

    destination_counts = Counter(
        (task_id, egress.configuration or "", egress.recipient, egress.hosts)
        for egress in records
        if egress.is_from_curator
        for task_id in egress.tasks
    )
    for (task_id, configuration, _, _), egress_count in destination_counts.items():
        usages = [run.usage for run in runs_by_key[task_id, configuration] if run.usage.calls]
        for usage in usages if len(usages) >= egress_count else [None]:
            yield _GatewayRun(task_id, usage, has_oracle=True)
