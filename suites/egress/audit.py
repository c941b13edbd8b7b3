"""The search of files for confidential tasks, and the recording of leaks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.errors import InvalidInputError
from harness.runner.egress import record_egress
from harness.storage.egress import Egress
from harness.storage.ledger import LedgerEntry
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.utils.cache import get_cache_directory
from harness.utils.progress import NULL_PROGRESS, ProgressReporter
from harness.workspace.factory import WorkspaceFactory
from suites.egress.attribution import ConfidentialTaskIndex
from suites.egress.findings import LeakFinding, iter_leak_findings
from suites.egress.gateway_traffic import GatewayTraffic
from suites.egress.normalization import extract_ascii_alphanumerics
from suites.egress.search import PhraseMatcher, PhraseMatches
from suites.egress.streams import StreamWalker


@dataclass
class EgressAuditResult:
    """What an audit found, and how much it searched."""

    leaks: list[LeakFinding] = field(default_factory=list)
    gateway_findings: list[LeakFinding] = field(default_factory=list)
    """Text that this trial's attempts or curator sent through the gateway, which the ledger already records."""
    inconclusive_findings: list[LeakFinding] = field(default_factory=list)
    """Matches that are too short to rule out coincidence."""
    canaries: list[dict[str, object]] = field(default_factory=list)
    read_errors: dict[str, str] = field(default_factory=dict)
    skipped_symlinks: list[str] = field(default_factory=list)
    task_count: int = 0
    file_count: int = 0
    byte_count: int = 0


def audit_paths(
    trial: Trial, paths: Sequence[Path], recipient: str | None = None, progress: ProgressReporter = NULL_PROGRESS
) -> EgressAuditResult:
    """Search `paths` for confidential tasks and export canaries, without recording anything.

    Text that attempts sent to `recipient` (to anyone, if it is None) is not a leak.
    """
    for path in paths:
        _require_searchable_path(trial, path)
    if not trial.ledger.find_last_record(Task):
        next_step = "Run `bakeoff suite mine`, or select another trial with -C."
        raise InvalidInputError("This trial has no tasks to search for.", next_step, code="no_tasks")

    task_index = ConfidentialTaskIndex(trial, WorkspaceFactory.from_trial(trial))
    export_by_canary = _read_export_canaries(trial)
    matcher = task_index.matcher
    if export_by_canary:
        matcher = PhraseMatcher([*matcher.phrases, *export_by_canary])

    matches_by_location: dict[str, PhraseMatches] = {}
    walker = StreamWalker(partial(matcher.collect_matches, matches_by_location))
    progress.begin("Searching", len(paths))
    for path in paths:
        walker.walk_path(path, str(path))
        progress.advance(str(path))

    result = EgressAuditResult(
        canaries=list(_iter_canary_findings(export_by_canary, matches_by_location)),
        read_errors=walker.read_errors,
        skipped_symlinks=walker.skipped_symlinks,
        task_count=len(task_index.tasks),
        file_count=walker.file_count,
        byte_count=walker.byte_count,
    )
    _classify_findings(task_index, matches_by_location, recipient, result)
    return result


def _require_searchable_path(trial: Trial, path: Path) -> None:
    """Refuse a path that overlaps the trial's own copies of the tasks, since a recorded leak cannot be undone."""
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist.", "Check the path.", code="file_not_found")
    real_path = path.resolve()
    state_directories = [trial.state_directory, get_cache_directory().resolve()]
    sources = [Path(repository.source) for repository in trial.protocol.repositories.values()]
    source_directories = [source.resolve() for source in sources if source.exists()]

    for directory in (*state_directories, *source_directories):
        is_inside_state = directory in state_directories and real_path.is_relative_to(directory)
        if is_inside_state or directory.is_relative_to(real_path):
            raise InvalidInputError(
                f"{path} overlaps {directory}, which stores the tasks, so each would count as leaked.",
                "Specify only what left the network or came back: logs, a returned harness, an archive.",
                code="audit_path_overlaps_trial",
            )


def _read_export_canaries(trial: Trial) -> dict[bytes, LedgerEntry[Egress]]:
    """Return each export's ledger entry by its canary, normalized as a phrase."""
    return {
        extract_ascii_alphanumerics(trial.blobs.get(entry.record.canary)): entry
        for entry in trial.ledger.read_entries(Egress)
        if entry.record.canary
    }


def _iter_canary_findings(
    export_by_canary: Mapping[bytes, LedgerEntry[Egress]], matches_by_location: Mapping[str, PhraseMatches]
) -> Iterator[dict[str, object]]:
    for canary, entry in export_by_canary.items():
        locations = [
            f"{location}:{matches[canary]}" for location, matches in matches_by_location.items() if canary in matches
        ]
        if locations:
            yield {
                "recipient": entry.record.recipient,
                "exported": entry.time.isoformat(timespec="seconds"),
                "where": locations[0],
                "places": len(locations),
            }


def _classify_findings(
    task_index: ConfidentialTaskIndex,
    matches_by_location: Mapping[str, PhraseMatches],
    recipient: str | None,
    result: EgressAuditResult,
) -> None:
    """Add each finding to `result` as a leak, as gateway traffic or as inconclusive."""
    phrases_by_owner = task_index.find_confidential_phrases(matches_by_location)
    findings = iter_leak_findings(matches_by_location, phrases_by_owner)
    conclusive_findings = [finding for finding in findings if finding.is_conclusive]

    traffic = GatewayTraffic(task_index, recipient)
    matched_task_ids = {finding.task_id for finding in conclusive_findings}
    sent_phrases = {task_id: traffic.find_sent_phrases(task_index.tasks[task_id]) for task_id in matched_task_ids}
    unsent_phrases = {
        owner: phrases - sent_phrases.get(owner.task_id, set()) for owner, phrases in phrases_by_owner.items()
    }

    for finding in iter_leak_findings(matches_by_location, unsent_phrases):
        if finding.is_conclusive:
            result.leaks.append(finding)
        else:
            result.inconclusive_findings.append(finding)
    leak_keys = {(leak.task_id, leak.location) for leak in result.leaks}
    result.gateway_findings = [
        finding for finding in conclusive_findings if (finding.task_id, finding.location) not in leak_keys
    ]


def record_leaks(trial: Trial, leaks: Sequence[LeakFinding], recipient: str | None) -> None:
    """Append an `Egress` for each leaked task, with one location a line in its note. Identical records are skipped."""
    leaks_by_task: dict[str, list[LeakFinding]] = defaultdict(list)
    for leak in leaks:
        leaks_by_task[leak.task_id].append(leak)

    records = []
    for task_id, task_leaks in leaks_by_task.items():
        parts = {part for leak in task_leaks for part in leak.parts if part != "id"}
        locations = [" ".join(leak.location_with_line.splitlines()) for leak in task_leaks]
        note = trial.blobs.put("\n".join(locations))
        records.append(
            Egress(tasks=(task_id,), recipient=recipient, route="leak", parts=tuple(sorted(parts)), note=note)
        )

    with trial.ledger.acquire_write_lock():
        existing_records = set(trial.ledger.read_records(Egress))
        record_egress(trial, *(record for record in records if record not in existing_records))


def list_recorded_leaks(trial: Trial) -> list[dict[str, object]]:
    """Return the task, location and parts of each leak that `record_leaks` stored."""
    leaks: list[dict[str, object]] = []
    for egress in trial.ledger.read_records(Egress):
        if egress.route != "leak" or not egress.note:
            continue
        locations = trial.blobs.get_text(egress.note).splitlines()
        for task_id in egress.tasks:
            leaks += [{"task": task_id, "where": location, "parts": egress.parts} for location in locations]
    return leaks
