"""Copies into a trial's ledger what the user's exposure record says about its tasks."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from harness.errors import InvalidInputError
from harness.git.mirror import FULL_OBJECT_ID_PATTERN, RepositoryMirror
from harness.runner.egress import build_snapshot_disclosure, is_demo_trial, publish_missing_egress
from harness.storage.egress import Egress, EgressPart, InheritedEgress, SnapshotSent
from harness.storage.exposure_record import Disclosure, read_disclosures
from harness.storage.tasks import Task
from harness.trial import Trial
from suites.egress.recipients import list_recipients
from suites.tasks.exposure import UNDATED_ROUTES, normalize_recipient

logger = logging.getLogger(__name__)

ANCESTOR_PARTS: tuple[EgressPart, ...] = ("oracle", "solution")
"""The parts of an earlier task that a snapshot contains."""


class _Destination(NamedTuple):
    """Who received a task, and how. Only the first disclosure of a task to each destination is copied."""

    recipient: str | None
    route: str
    agent: str | None
    configuration: str | None


class _TaskMatch(NamedTuple):
    """Tasks of this trial of which `disclosure` sent `parts`."""

    disclosure: Disclosure
    parts: tuple[EgressPart, ...]
    task_ids: list[str]


def synchronize_exposure(trial: Trial) -> None:
    """Add the trial's egress to the user's exposure record, and then call `inherit_exposure`."""
    disclosures = read_disclosures()
    publish_missing_egress(trial, {disclosure.origin for disclosure in disclosures})
    _copy_disclosures(trial, disclosures)


def inherit_exposure(trial: Trial) -> None:
    """Append an `Egress` for the tasks that other trials sent to a recipient of this one, or to an unknown recipient.

    Nothing is written if the ledger already has them.
    """
    _copy_disclosures(trial, read_disclosures())


def find_unnamed_recipients(trial: Trial) -> dict[str, set[str]]:
    """Return the ids of the tasks that other trials sent to each recipient that the protocol does not name."""
    named_recipients = {None, *map(normalize_recipient, list_recipients(trial.protocol))}
    disclosures = [
        disclosure
        for disclosure in _select_foreign_disclosures(trial, read_disclosures())
        if normalize_recipient(disclosure.recipient) not in named_recipients
    ]
    task_ids_by_recipient: dict[str, set[str]] = defaultdict(set)
    for match in _iter_matches(trial, disclosures):
        task_ids_by_recipient[str(match.disclosure.recipient)].update(match.task_ids)
    return dict(task_ids_by_recipient)


def find_tasks_curated_elsewhere(trial: Trial) -> dict[str, set[str]]:
    """Return the ids of the tasks that the curators of other trials sent to each host."""
    disclosures_by_host = defaultdict(list)
    for disclosure in _select_foreign_disclosures(trial, read_disclosures()):
        if disclosure.route == "rewrite":
            for host in disclosure.hosts:
                disclosures_by_host[host].append(disclosure)
    return {
        host: {task_id for match in _iter_matches(trial, disclosures) for task_id in match.task_ids}
        for host, disclosures in disclosures_by_host.items()
    }


def _select_foreign_disclosures(trial: Trial, disclosures: Sequence[Disclosure]) -> list[Disclosure]:
    """Return the disclosures that the trial did not make itself. The demo, whose commits never change, has none."""
    if not disclosures or is_demo_trial(trial):
        return []
    own_origins = {entry.hash for entry in trial.ledger.read_entries(Egress)}
    own_origins |= {entry.hash for entry in trial.ledger.read_entries(SnapshotSent)}
    return [disclosure for disclosure in disclosures if disclosure.origin not in own_origins]


def _attribute_sent_snapshots(trial: Trial) -> None:
    """Append an `Egress` for the tasks that a `SnapshotSent` of this trial contains, and that have none for it yet."""
    disclosures = list(map(build_snapshot_disclosure, trial.ledger.read_entries(SnapshotSent)))
    for disclosure, _, task_ids in _iter_matches(trial, disclosures):
        recorded_ids = {
            task_id
            for egress in trial.ledger.read_records(Egress)
            if _get_destination(egress) == _get_destination(disclosure) and not egress.inherited
            for task_id in egress.tasks
        }
        if new_task_ids := tuple(task_id for task_id in task_ids if task_id not in recorded_ids):
            fields = disclosure.model_dump(include={"recipient", "route", "agent", "configuration", "hosts"})
            trial.ledger.append(Egress(tasks=new_task_ids, parts=("snapshot", *ANCESTOR_PARTS), **fields))


def _copy_disclosures(trial: Trial, disclosures: Sequence[Disclosure]) -> None:
    _attribute_sent_snapshots(trial)
    recipient_by_key: dict[str | None, str | None] = {None: None}
    recipient_by_key |= {normalize_recipient(name): name for name in list_recipients(trial.protocol)}
    applicable_disclosures = [
        disclosure
        for disclosure in _select_foreign_disclosures(trial, disclosures)
        if normalize_recipient(disclosure.recipient) in recipient_by_key
    ]
    matches = list(_iter_matches(trial, applicable_disclosures))
    # The check without the lock keeps a trial that is up to date usable on a read-only file system.
    if _build_new_records(trial, matches, recipient_by_key):
        with trial.ledger.acquire_write_lock():
            if records := _build_new_records(trial, matches, recipient_by_key):
                trial.ledger.append(*records)


def _build_new_records(
    trial: Trial, matches: Sequence[_TaskMatch], recipient_by_key: Mapping[str | None, str | None]
) -> list[Egress]:
    """Return a record for each match, without the tasks that the ledger has from the same or an earlier time."""
    first_times: dict[tuple[_Destination, tuple[EgressPart, ...], str], datetime] = {}
    for egress in trial.ledger.read_records(Egress):
        if egress.inherited:
            for task_id in egress.tasks:
                first_times[_get_destination(egress), egress.parts, task_id] = egress.inherited.time

    records = []
    for disclosure, parts, task_ids in matches:
        new_task_ids = []
        for task_id in task_ids:
            key = (_get_destination(disclosure), parts, task_id)
            if key not in first_times or disclosure.time < first_times[key]:
                first_times[key] = disclosure.time
                new_task_ids.append(task_id)
        if not new_task_ids:
            continue
        inherited = InheritedEgress(time=disclosure.time, after_record=_find_preceding_entry_number(trial, disclosure))
        egress = Egress(
            tasks=tuple(new_task_ids),
            recipient=recipient_by_key[normalize_recipient(disclosure.recipient)],
            route=disclosure.route,
            parts=parts,
            agent=disclosure.agent,
            configuration=disclosure.configuration,
            hosts=disclosure.hosts,
            inherited=inherited,
        )
        records.append(egress)
    return records


def _get_destination(record: Egress | Disclosure) -> _Destination:
    return _Destination(normalize_recipient(record.recipient), record.route, record.agent, record.configuration)


def _find_preceding_entry_number(trial: Trial, disclosure: Disclosure) -> int:
    """Return the number of entries that were appended before `disclosure` happened, or 0 if that time is unknown."""
    if disclosure.route in UNDATED_ROUTES:
        return 0
    lines = trial.ledger.read_lines()
    later_indexes = (
        index for index, line in enumerate(lines) if datetime.fromisoformat(line["time"]) >= disclosure.time
    )
    return next(later_indexes, len(lines))


def _iter_matches(trial: Trial, disclosures: Sequence[Disclosure]) -> Iterator[_TaskMatch]:
    """Yield the tasks that each disclosure sent, or that its snapshots contain. `disclosures` is oldest first."""
    if not disclosures:
        return
    tasks = list({task.id: task for task in trial.ledger.read_records(Task)}.values())
    snapshot_commits = {commit for disclosure in disclosures for commit in _list_snapshot_commits(disclosure)}
    parents_by_commit = _read_commit_graph(trial, {task.repository for task in tasks}, snapshot_commits)
    sent_commits_by_destination: dict[_Destination, set[str]] = defaultdict(set)

    for disclosure in disclosures:
        commits = {task.commit for task in disclosure.tasks} - {""}
        changes = {(task.base_commit, task.fingerprint) for task in disclosure.tasks}
        fingerprints = {task.fingerprint for task in disclosure.tasks} - {""}
        sent_commits = sent_commits_by_destination[_get_destination(disclosure)]
        new_commits = _add_ancestors(sent_commits, _list_snapshot_commits(disclosure), parents_by_commit)
        new_parents = {parent for commit in new_commits for parent in parents_by_commit.get(commit, ())}

        task_ids_by_parts = defaultdict(list)
        for task in tasks:
            has_same_change = task.base_commit and (task.base_commit, task.fingerprint) in changes
            if task.commit in commits or (has_same_change and (task.fingerprint or not task.commit)):
                task_ids_by_parts[disclosure.parts].append(task.id)
            elif task.commit in new_commits or (not task.commit and task.base_commit in new_parents):
                task_ids_by_parts[ANCESTOR_PARTS].append(task.id)
            elif task.fingerprint in fingerprints:
                # The same change on another base, as after a rebase. This task's snapshot was not sent.
                task_ids_by_parts[tuple(part for part in disclosure.parts if part != "snapshot")].append(task.id)
        for parts, task_ids in task_ids_by_parts.items():
            yield _TaskMatch(disclosure, parts, task_ids)


def _list_snapshot_commits(disclosure: Disclosure) -> list[str]:
    """Return the commits that `disclosure` names as sent together with their history."""
    if "snapshot" not in disclosure.parts:
        return []
    commits = [*(task.base_commit for task in disclosure.tasks), *disclosure.ancestors]
    return [commit for commit in commits if FULL_OBJECT_ID_PATTERN.fullmatch(commit)]


def _add_ancestors(visited: set[str], tips: Iterable[str], parents_by_commit: Mapping[str, list[str]]) -> set[str]:
    """Add `tips` and their ancestors to `visited`, and return the commits that it lacked."""
    new_commits = set()
    pending_commits = list(tips)
    while pending_commits:
        commit = pending_commits.pop()
        if commit not in visited:
            visited.add(commit)
            new_commits.add(commit)
            pending_commits += parents_by_commit.get(commit, ())
    return new_commits


def _read_commit_graph(trial: Trial, repository_names: Collection[str], tips: set[str]) -> dict[str, list[str]]:
    """Return the parents of each commit that is reachable from `tips` in the named repositories."""
    parents_by_commit: dict[str, list[str]] = {}
    repositories = trial.protocol.repositories
    for source in {repositories[name].source for name in repository_names if name in repositories}:
        if tips <= parents_by_commit.keys():
            break
        try:
            mirror = RepositoryMirror(source)
            parents_by_commit |= _list_parents(mirror, tips)
            if not tips <= parents_by_commit.keys():
                mirror.fetch_updates()
                parents_by_commit |= _list_parents(mirror, tips)
        except InvalidInputError as error:
            # The commits that the disclosures name still match, and the next command reads the source again.
            logger.debug("Cannot read a repository to find exposed ancestors: %s", error.cause)
    return parents_by_commit


def _list_parents(mirror: RepositoryMirror, tips: Iterable[str]) -> dict[str, list[str]]:
    stdin = "".join(f"{commit}\n" for commit in tips).encode()
    output = mirror.run_git("rev-list", "--parents", "--ignore-missing", "--stdin", stdin=stdin)
    return {commit: parents for commit, *parents in map(str.split, output.decode().splitlines())}
