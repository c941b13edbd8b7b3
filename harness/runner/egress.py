"""Records egress in the trial's ledger and in the user's exposure record."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from harness.protocol.agent import CURATOR_NAME
from harness.storage.attempts import AttemptStarted
from harness.storage.curation import CuratorStarted
from harness.storage.egress import Egress, SnapshotSent
from harness.storage.exposure_record import DisclosedTask, Disclosure, append_disclosures, require_writable_record
from harness.storage.ledger import LedgerEntry
from harness.storage.tasks import HistoryPosition, Task
from harness.trial import Trial

DEMO_PROTOCOL_MARKER = b"# Written by `bakeoff demo`."
"""The first line of the demo's protocol.yaml."""
DEMO_REPOSITORY_NAME = "shipping"
MAX_ANCESTORS_PER_SOURCE = 32
"""Limits the size of a disclosure. A reader finds older ancestors in its own clone."""


def record_egress(trial: Trial, *records: Egress) -> None:
    """Append `records` to the ledger and to the user's exposure record. Call it before any byte is sent.

    Raise `InfrastructureError` if the exposure record cannot be written.
    """
    if not records:
        return
    if any(_outlives_trial(trial, egress) for egress in records):
        require_writable_record()
    with trial.ledger.acquire_write_lock():
        trial.ledger.append(*records)
        entries = trial.ledger.read_entries(Egress)[-len(records) :]
    append_disclosures(_iter_disclosures(trial, entries))


def record_sent_snapshots(trial: Trial, records: Sequence[SnapshotSent], *, is_simulated: bool) -> None:
    """Append `records` as `record_egress` does. Those of a simulated curator stay out of the user's exposure record."""
    if not is_simulated:
        require_writable_record()
    with trial.ledger.acquire_write_lock():
        trial.ledger.append(*records)
        entries = trial.ledger.read_entries(SnapshotSent)[-len(records) :]
    if not is_simulated:
        append_disclosures(map(build_snapshot_disclosure, entries))


def build_snapshot_disclosure(entry: LedgerEntry[SnapshotSent]) -> Disclosure:
    """Return `entry` as the disclosure of a snapshot that belongs to no task."""
    record = entry.record
    return Disclosure(
        origin=entry.hash,
        time=entry.time,
        recipient=record.recipient,
        route="rewrite",
        parts=("snapshot",),
        agent=CURATOR_NAME,
        configuration=record.configuration,
        hosts=record.hosts,
        tasks=(DisclosedTask(commit="", base_commit=record.commit, fingerprint=""),),
    )


def publish_missing_egress(trial: Trial, recorded_origins: Collection[str]) -> None:
    """Add the ledger's egress to the user's exposure record, except the entries whose hash is in `recorded_origins`.

    This covers a trial that an earlier release or another user started.
    """
    entries = [entry for entry in trial.ledger.read_entries(Egress) if entry.hash not in recorded_origins]
    append_disclosures(_iter_disclosures(trial, entries))


def is_demo_trial(trial: Trial) -> bool:
    """Return whether `bakeoff demo` wrote the protocol, and it names no repository but the demo's own."""
    sources = {Path(repository.source) for repository in trial.protocol.repositories.values()}
    if sources != {trial.directory / DEMO_REPOSITORY_NAME}:
        return False
    return trial.protocol_path.read_bytes().startswith(DEMO_PROTOCOL_MARKER)


def _outlives_trial(trial: Trial, egress: Egress) -> bool:
    """Return whether `egress` belongs in the user's exposure record."""
    if egress.inherited:
        return False
    if egress.route == "declared":
        return True
    return not is_demo_trial(trial) and not _is_from_simulated_agent(trial, egress)


def _is_from_simulated_agent(trial: Trial, egress: Egress) -> bool:
    if egress.is_from_curator:
        curators = trial.ledger.read_records(CuratorStarted)
        return any(curator.simulated for curator in curators if curator.configuration == egress.configuration)
    if egress.route != "model_api":
        return False
    for start in reversed(trial.ledger.read_records(AttemptStarted)):
        if start.agent == egress.agent and start.configuration == egress.configuration:
            return start.simulated
    return False


def _iter_disclosures(trial: Trial, entries: Iterable[LedgerEntry[Egress]]) -> Iterator[Disclosure]:
    task_by_id = {task.id: task for task in trial.ledger.read_records(Task)}
    for entry in entries:
        egress = entry.record
        if not _outlives_trial(trial, egress):
            continue
        tasks = [task_by_id[task_id] for task_id in egress.tasks if task_id in task_by_id]
        yield Disclosure(
            origin=entry.hash,
            time=entry.time,
            recipient=egress.recipient,
            route=egress.route,
            parts=egress.parts,
            agent=egress.agent,
            configuration=egress.configuration,
            hosts=egress.hosts,
            tasks=tuple(
                DisclosedTask(commit=task.commit, base_commit=task.base_commit, fingerprint=task.fingerprint)
                for task in tasks
            ),
            ancestors=_list_ancestor_commits(trial, task_by_id, tasks) if "snapshot" in egress.parts else (),
        )


def _list_ancestor_commits(trial: Trial, task_by_id: Mapping[str, Task], sent_tasks: Iterable[Task]) -> tuple[str, ...]:
    """Return the commits of the latest tasks that precede one of `sent_tasks` in the same source, newest first."""
    source_by_repository = {name: repository.source for name, repository in trial.protocol.repositories.items()}

    def get_source(task: Task) -> str:
        return source_by_repository.get(task.repository, task.repository)

    max_position_by_source: dict[str, HistoryPosition] = {}
    for task in sent_tasks:
        source = get_source(task)
        max_position_by_source[source] = max(task.position, max_position_by_source.get(source, task.position))

    commits_by_source = defaultdict(list)
    for task in sorted(task_by_id.values(), key=lambda task: task.position, reverse=True):
        source = get_source(task)
        if task.commit and task.position < max_position_by_source.get(source, task.position):
            commits_by_source[source].append(task.commit)
    return tuple(commit for commits in commits_by_source.values() for commit in commits[:MAX_ANCESTORS_PER_SOURCE])
