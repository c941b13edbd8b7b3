"""Inspection of every byte of a staged export, git objects and archives included."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from harness.errors import BakeoffError, InfrastructureError
from harness.utils.text import truncate_list
from suites.egress.attribution import ConfidentialTaskIndex
from suites.egress.findings import iter_leak_findings
from suites.egress.phrases import PhraseOwner
from suites.egress.search import PhraseMatches
from suites.egress.streams import StreamWalker
from suites.export.context import ExportContext
from suites.export.history_scan import scan_histories
from suites.export.object_scanner import SearchTerms
from suites.export.secret_scanner import DetectedSecret, SecretScanner, read_api_keys

MIN_COPY_FRACTION = 0.8
"""The fraction of a test or a fix that counts as a copy of it. Any history has single lines of later commits."""
MIN_COPY_PHRASES = 3
"""A fix with fewer phrases often restores old lines, which an agent's snapshot shows too."""
MAX_LISTED_EXPORT_ERRORS = 20
GENERATED_ARCHIVE_PATTERN = re.compile(
    r"(history|environments)/[^!]*\.(pack|tar\.gz)|[^!]*/history\.bundle|test\.parquet"
)
"""The archives that the export writes, which must be readable. A repository may hold corrupt ones as test data."""


class ExportRefusedError(BakeoffError):
    """An export would disclose a confidential task or a secret."""

    exit_code = 1


def inspect_export(
    export: ExportContext, directory: Path, accepted_secret_ids: Collection[str]
) -> list[DetectedSecret]:
    """Return the secrets in the staged `directory`, all of which are in `accepted_secret_ids`.

    Raise `ExportRefusedError` if it holds a confidential task or another secret.
    """
    task_index = ConfidentialTaskIndex(export.trial, export.workspace_factory)
    api_keys = read_api_keys(export.trial.protocol)
    secret_scanner = SecretScanner(api_keys)
    matches_by_location: dict[str, PhraseMatches] = {}

    def scan_stream(location: str, chunks: Iterator[bytes]) -> None:
        task_index.matcher.collect_matches(matches_by_location, location, secret_scanner.scan_chunks(location, chunks))

    histories = export.histories
    # The index of a pack holds only ids and offsets.
    history_paths = {path for item in histories.items for path in (item.path, item.path.with_suffix(".idx"))}
    walker = StreamWalker(scan_stream, excluded_paths=history_paths)
    walker.walk_path(directory, "")
    walker.walk_objects((f"{history.path.relative_to(directory)}!refs", history.refs) for history in histories.items)
    secret_scanner.scan_protocol_text("protocol.yaml", export.render_protocol())
    secrets_by_id = {secret.id: secret for secret in secret_scanner.list_secrets()}

    history_findings = scan_histories(export, directory, SearchTerms(task_index.matcher.phrases, api_keys))
    for location, phrases in history_findings.phrases_by_location.items():
        matches_by_location[location] = dict.fromkeys(phrases, 1)
    for secret in history_findings.secrets:
        secrets_by_id.setdefault(secret.id, secret)
    git_object_ids = histories.object_ids | walker.git_object_ids | history_findings.nested_object_ids

    _require_no_confidential_tasks(export, task_index, matches_by_location, git_object_ids)
    _require_readable_archives(walker.read_errors)
    detected_secrets = list(secrets_by_id.values())
    _require_no_secrets([secret for secret in detected_secrets if secret.id not in accepted_secret_ids])
    return detected_secrets


def _require_no_confidential_tasks(
    export: ExportContext,
    task_index: ConfidentialTaskIndex,
    matches_by_location: Mapping[str, PhraseMatches],
    git_object_ids: Collection[str],
) -> None:
    matched_phrases = {phrase for matches in matches_by_location.values() for phrase in matches}
    phrases_by_owner = task_index.find_added_phrases(matched_phrases)

    # Each check is more specific than the one before it, and replaces its description.
    description_by_task = dict(_iter_copied_tasks(matches_by_location, phrases_by_owner, matched_phrases))
    description_by_task.update(_iter_quoted_tasks(export, task_index, matches_by_location, phrases_by_owner))
    for task in task_index.tasks.values():
        if task.commit in git_object_ids:
            description_by_task[task.id] = "its own commit is in the history"

    if description_by_task:
        lines = [f"{task_id}: {description}" for task_id, description in description_by_task.items()]
        raise ExportRefusedError(
            _format_refusal(
                "the export would hold text of later tasks.", truncate_list(lines, MAX_LISTED_EXPORT_ERRORS)
            ),
            "Remove each from the trial with `bakeoff suite drop ID`; or, if it is in a dev statement, edit that.",
            code="export_contains_later_tasks",
        )


def _iter_copied_tasks(
    matches_by_location: Mapping[str, PhraseMatches],
    phrases_by_owner: Mapping[PhraseOwner, set[bytes]],
    matched_phrases: set[bytes],
) -> Iterator[tuple[str, str]]:
    """Yield the id and a description of each task of which the export holds most of a part."""
    for owner, phrases in phrases_by_owner.items():
        if _is_copy(owner, phrases, phrases & matched_phrases):
            yield owner.task_id, f"its {owner.part} is in {_find_best_location(matches_by_location, phrases)}"


def _is_copy(owner: PhraseOwner, all_phrases: set[bytes], matched_phrases: set[bytes]) -> bool:
    min_phrase_count = 1 if owner.part in ("id", "oracle") else MIN_COPY_PHRASES
    if len(matched_phrases) < min_phrase_count:
        return False
    return sum(map(len, matched_phrases)) >= MIN_COPY_FRACTION * sum(map(len, all_phrases))


def _find_best_location(matches_by_location: Mapping[str, PhraseMatches], phrases: set[bytes]) -> str:
    """Return the location with most of `phrases`, preferring one that is not hidden."""

    def rank_location(location: str) -> tuple[int, bool]:
        return len(phrases.intersection(matches_by_location[location])), not location.startswith(".")

    return max(matches_by_location, key=rank_location)


def _iter_quoted_tasks(
    export: ExportContext,
    task_index: ConfidentialTaskIndex,
    matches_by_location: Mapping[str, PhraseMatches],
    phrases_by_owner: Mapping[PhraseOwner, set[bytes]],
) -> Iterator[tuple[str, str]]:
    """Yield the id and a description of each task that an environment, the protocol or an edited statement quotes.

    These are not dev code, so the audit's lower threshold applies, except to phrases that the dev code has too.
    """
    non_code_matches = {}
    dev_code_phrases: set[bytes] = set()
    for location, matches in matches_by_location.items():
        if location.startswith("environments/"):
            non_code_matches[location] = matches
        elif "!" in location or location.endswith(".patch"):
            dev_code_phrases.update(matches)

    matcher = task_index.matcher
    for task in export.tasks:
        if task.statement_by != "history":
            statement = export.trial.blobs.get(task.statement)
            non_code_matches[f"the statement of {task.id}"] = matcher.find_matches([statement])
    non_code_matches["protocol.yaml"] = matcher.find_matches([export.render_protocol().encode()])

    confidential_phrases = {owner: phrases - dev_code_phrases for owner, phrases in phrases_by_owner.items()}
    for finding in iter_leak_findings(non_code_matches, confidential_phrases):
        if finding.is_conclusive:
            yield finding.task_id, f"its {' and '.join(finding.parts)} is in {finding.location}"


def _require_readable_archives(read_errors: Mapping[str, str]) -> None:
    lines = [
        f"{location}: {message}"
        for location, message in read_errors.items()
        if GENERATED_ARCHIVE_PATTERN.fullmatch(location)
    ]
    if lines:
        cause = _format_refusal("the export could not be checked.", truncate_list(lines, MAX_LISTED_EXPORT_ERRORS))
        raise InfrastructureError(cause, "Run the same command again.", code="export_not_readable")


def _require_no_secrets(secrets: list[DetectedSecret]) -> None:
    if not secrets:
        return
    lines = [f"{secret.id}  {secret.kind}, in {secret.location}" for secret in secrets]
    raise ExportRefusedError(
        _format_refusal("the export would hold what looks like secrets.", lines),
        "Remove them from protocol.yaml, or revoke those that are in the history. For those that are revoked or "
        f"harmless, add: --accept {','.join(secret.id for secret in secrets)}",
        code="export_contains_secrets",
    )


def _format_refusal(reason: str, lines: list[str]) -> str:
    return "\n  ".join([f"Nothing was written: {reason}", *lines])
